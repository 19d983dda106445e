import csv
import json
import math
import shutil

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import estimator_kit as kit
from estimator_kit.compat import tf
from estimator_kit.inputs.generated import generated_folder
from estimator_kit.inputs.source import Facts
from estimator_kit.inputs.text.generated import captioned_shapes, spans
from estimator_kit.model_fns.base import with_facts
from estimator_kit.model_fns.text import bert
from estimator_kit.model_fns.text.label_scores import LabelScores
from estimator_kit.model_fns.text.retrieval import Retrieval
from estimator_kit.networks.scope import ForwardContext, Scope, Weights
from estimator_kit.run_dir import tensors
from tests.support import CONFIGS, assert_same, weights, write_records

PIECES = ["[PAD]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", *"abcdxyrst", "##s", "[", "]"]
SHAPE = bert.Architecture(layers=2, width=8, heads=2, feed_forward=12, pieces=len(PIECES), positions=16)


def text_model(name, **options):
    studied = {"vocabulary": "\n".join(PIECES), "lower_case": True, "architecture": vars(SHAPE)}
    return with_facts(kit.Model.model_validate({"class": name, "max_length": 8, **options}), Facts(studied=studied))


@pytest.mark.parametrize(
    ("texts", "stand_in", "expected"),
    [
        ("a|x y|r", None, "[CLS] [PAD] [PAD] a x y r [SEP]"),
        ("a b c d|x y|r", "[unused1]", "[CLS] b c d [unused1] r [SEP] [PAD]"),
        ("|x|r s t", None, "[CLS] [PAD] [PAD] [PAD] x r s [SEP]"),
        ("[SEP]|Ás|", None, "[CLS] [ [UNK] ] a ##s [SEP] [PAD]"),
    ],
)
def test_the_span_starts_in_the_middle(texts, stand_in, expected):
    example = dict(zip(("left", "span", "right"), texts.split("|"), strict=True))
    tokens = text_model("SpanClassifier", replace_span=stand_in).encode(example)["tokens"]
    assert " ".join(PIECES[token] for token in tokens) == expected


def test_an_empty_span_is_refused():
    with pytest.raises(kit.UserError, match="dev.tsv:3: the span is empty"):
        text_model("SpanClassifier").encode({"span": " ", "right": "a", "place": "dev.tsv:3"})


def plain_bert(values, tokens):
    """Every layer's output for one text, from the formulas."""

    def dense(name, x):
        return x @ values[f"{name}/kernel"] + values[f"{name}/bias"]

    def norm(name, x):
        unit = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return unit * values[f"{name}/LayerNorm/gamma"] + values[f"{name}/LayerNorm/beta"]

    tables = [values[f"embeddings/{name}_embeddings"] for name in ("word", "position", "token_type")]
    x = norm("embeddings", tables[0][tokens] + tables[1][: len(tokens)] + tables[2][0])
    for own in ("encoder/layer_0", "encoder/layer_1"):
        q, k, v = (dense(f"{own}/attention/self/{name}", x).reshape(-1, 2, 4) for name in ("query", "key", "value"))
        shares = np.exp(np.einsum("qhd,khd->hqk", q, k) / 2) * (tokens != 0)
        mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v).reshape(-1, 8)
        x = norm(f"{own}/attention/output", x + dense(f"{own}/attention/output/dense", mixed))
        hidden = dense(f"{own}/intermediate/dense", x)
        hidden *= (1 + np.vectorize(math.erf)(hidden / 2**0.5)) / 2
        yield (x := norm(f"{own}/output", x + dense(f"{own}/output/dense", hidden)))


@pytest.fixture(scope="module")
def network():
    stored, random = Weights(), np.random.RandomState(0)
    bert.read_at(Scope(stored, ForwardContext()), tf.ones([1, 8], tf.int32), 0, 0, SHAPE)
    for variable in stored.variables.values():
        variable.assign(random.normal(0, 0.5, variable.shape))
    return stored, {name: variable.numpy() for name, variable in stored.variables.items()}


@given(st.lists(st.lists(st.integers(0, 3), min_size=8, max_size=8), min_size=1, max_size=3), st.booleans())
def test_bert_follows_the_formulas_with_padding_anywhere(network, rows, static):
    tokens = np.array(rows, np.int32)
    tokens[:, 4] = 5
    found = bert.read_at(Scope(network[0], ForwardContext(static_shapes=static)), tf.constant(tokens), 4, 0, SHAPE)
    expected = [[layer[4] for layer in plain_bert(network[1], row)] for row in tokens]
    np.testing.assert_allclose(np.stack(found, 1), expected, atol=1e-4)


def save_pretrained(folder, values, form):
    folder.mkdir()
    config = {"num_hidden_layers": 2, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 12}
    config |= {"vocab_size": len(PIECES), "max_position_embeddings": 16}
    (folder / ("bert_config.json" if form == "google" else "config.json")).write_text(json.dumps(config))
    (folder / "vocab.txt").write_bytes("\r\n".join(PIECES).encode())
    if form == "google":
        tensors.write(f"{folder}/bert_model.ckpt", {f"bert/{name}": value for name, value in values.items()})
        return
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    state = {}
    for name, value in values.items():
        own = name.replace("layer_", "layer.").replace("/", ".").replace("_embeddings", "_embeddings.weight")
        own = own.replace("kernel", "weight").replace("gamma", "weight").replace("beta", "bias")
        state[form + own] = np.ascontiguousarray(value.T if name.endswith("kernel") else value)
    safetensors.numpy.save_file(state, folder / "model.safetensors")


def spans_from(source, *more):
    return [f"checkpoint.warm_start.checkpoint_path={source}", "model.max_length=8", "train_steps=0", *more]


@pytest.mark.parametrize("form", ["google", "bert.", ""])
def test_size_vocabulary_and_casing_come_with_the_weights(network, form, tmp_path, run):
    save_pretrained(tmp_path / "bert", network[1], form)
    settings = spans_from(tmp_path / "bert", "data.generate=20", "export.checkpoint=none", "evaluation.mode=none")
    kit.train(CONFIGS / "span_classifier.yaml", run, settings)
    loaded = {name.removeprefix("bert/"): value for name, value in weights(run).items() if "bert" in name}
    assert_same(loaded, network[1])
    studied = json.loads((run / "run.json").read_text())["facts"]["studied"]
    assert studied["vocabulary"].split() == PIECES and studied["lower_case"] == (form == "google")


def test_records_train_resume_without_the_source_and_the_export_reads_raw_text(network, tmp_path, run):
    save_pretrained(tmp_path / "bert", network[1], "google")
    rows = [
        {"Input-Token": [3, 0, 0, 0, 5 + n % 2, 4, 0, 0], "Input-Segment": [0] * 8, "label": [n % 2]} for n in range(8)
    ]
    for split in ("train", "dev"):
        write_records(tmp_path / f"{split}.tfrecord", rows)
    (tmp_path / "labels.txt").write_text("first\n=second\n")
    settings = spans_from(
        tmp_path / "bert", f"data.root={tmp_path}", "learning_rate.base=0.03", "evaluation.every_steps=40"
    )
    config = CONFIGS / "span_classifier.yaml"
    with pytest.raises(kit.UserError, match="record 0.* was not encoded with model.replace_span"):
        kit.train(config, run, [*settings, "model.replace_span='[unused1]'"])
    kit.train(config, run, [*settings, "export.checkpoint=none"])
    shutil.rmtree(tmp_path / "bert")
    result = kit.train(config, run, [*settings, "train_steps=40"])
    assert result.metrics["accuracy"] == 1

    module = shutil.move(result.export, tmp_path / "module")
    shutil.rmtree(run)
    (tmp_path / "new.tsv").write_text("\tB\t\n\ta\t\n")
    kit.predict(module=module, input=tmp_path / "new.tsv", output=tmp_path / "out.csv")
    assert [row["label"] for row in csv.DictReader((tmp_path / "out.csv").open())] == ["'=second", "first"]
    assert (module / "assets.extra/vocab.txt").read_text().split() == PIECES


@pytest.mark.parametrize(
    ("choice", "mix"), [(-1, [[0, 1]]), (1, [[1, 0]]), ("avg", [[0.5, 0.5]]), ("concat", np.eye(2))]
)
def test_the_chosen_layers_feed_the_classifier(network, choice, mix):
    model = text_model("SpanClassifier", output_layer=choice)
    model = with_facts(model, model.facts.model_copy(update={"labels": ["a", "b"]}))
    stored, tokens = (
        Weights(variables={f"bert/{name}": each for name, each in network[0].variables.items()}),
        np.arange(8),
    )
    logits = model.network(Scope(stored, ForwardContext()), {"tokens": tf.constant(tokens[None], tf.int32)})
    vector = np.ravel(mix @ np.array([layer[4] for layer in plain_bert(network[1], tokens)]))
    np.testing.assert_allclose(logits[0], vector @ stored.variables["logits/kernel"].numpy(), atol=1e-5)


def test_label_scores_by_hand():
    metric = LabelScores(["a", "b", "unused"])
    for label, answer in [(0, 0), (0, 0), (0, 1), (1, 1)]:
        metric.update({"label": label}, {"probabilities": np.eye(3)[answer]})
    assert metric.result() == pytest.approx({"accuracy": 0.75, "macro_f1": 11 / 15, "f1/a": 0.8, "f1/b": 2 / 3})
    assert metric.details()[1].rows == [["a", 2, 1], ["b", 0, 1]]


@given(st.integers(1, 9), st.integers(0, 99), st.booleans())
def test_the_contrastive_loss(count, seed, equal):
    images, texts = np.random.RandomState(seed).normal(size=(2, count, 3)).astype(np.float32) * (not equal)
    outputs = {"image_embedding": images, "text_embedding": texts, "temperature": np.full(count, 0.5, np.float32)}
    loss = sum(map(np.mean, text_model("Align").losses(outputs, {}).values()))
    logits, targets = images @ texts.T / 0.5, 0.9 * np.eye(count) + 0.1 / count
    expected = sum(-(targets * (x - np.log(np.exp(x).sum(1, keepdims=True)))).sum() / count for x in (logits, logits.T))
    assert loss == pytest.approx(2 * math.log(count) if equal else expected, abs=1e-4)


def recalls(triples, captions=None):
    metric = Retrieval()
    for (name, *angles), caption in zip(triples, captions or range(len(triples)), strict=True):
        image, text = ([math.cos(angle), math.sin(angle)] for angle in angles)
        example = {"id": name, "caption": caption, "image": np.zeros((2, 2, 3))}
        metric.update(example, {"image_embedding": image, "text_embedding": text, "temperature": 1})
    return [metric.result()[f"{direction}_recall_at_1"] for direction in ("image_to_text", "text_to_image")]


def test_an_image_is_found_by_any_of_its_captions_and_a_tie_is_a_miss():
    assert recalls([("a", 0, 0.1), ("b", 1, 1.3), ("a", 0, 1.1)]) == pytest.approx([1 / 2, 2 / 3])
    assert recalls([("a", 0, 0), ("b", 0, 0)]) == [0, 0]


def test_a_caption_that_two_images_have_is_right_for_both():
    assert recalls([("a", 0, 0.1), ("b", 0.3, 0.1), ("c", 1, 0.45)], ["cat", "cat", "dog"]) == pytest.approx(
        [2 / 3] * 2
    )


def test_recall_over_several_chunks():
    angles = np.linspace(0, 3, 600)
    assert recalls([(n, angle, angle + 3.1 * (n >= 450)) for n, angle in enumerate(angles)]) == [0.75, 0.75]


ALIGN = [
    *("checkpoint.warm_start=null", "model.encoder={units: [1, 1, 1], width: 8}", "model.bert={layers: 1, width: 16}"),
    *("data.generate=60", "data.holdout=0.3", "batch_size=8", "runtime.precision=float32"),
]


def test_two_replicas_give_one_devices_loss_and_gradients(tmp_path):
    """After one step of plain SGD at rate 1, equal weights are equal gradients."""
    step = [
        "train_steps=1",
        "optimizer={class: SGD}",
        "learning_rate={base: 1, warmup_steps: 0, multipliers: {bert: 1}}",
    ]
    step += ["evaluation.mode=none", "export.checkpoint=none"]
    for count in (1, 2):
        kit.train(CONFIGS / "align.yaml", tmp_path / str(count), [*ALIGN, *step, f"runtime.replicas={count}"])
    assert_same(weights(tmp_path / "1"), weights(tmp_path / "2"), 2e-4)
    losses = [(tmp_path / name / "train.log").read_text().partition("Step 1/1")[2].split()[1] for name in "12"]
    assert float(losses[0]) == pytest.approx(float(losses[1]), abs=2e-4)


def test_accumulation_is_refused():
    with pytest.raises(kit.UserError, match="update.accumulate: the loss of Align compares"):
        kit.config(CONFIGS / "align.yaml", ["update.accumulate=2"])


def test_an_align_run_serves_both_signatures_zero_shot_and_linear_evaluation(tmp_path, run):
    labelled = ["data.label_column=shape", "model.prompts=['a {}', '{}']", "train_steps=3", "evaluation.every_steps=3"]
    result = kit.train(CONFIGS / "align.yaml", run, [*ALIGN, *labelled])
    predictor, data = kit.Predictor(module=result.export), kit.config(run / "config.yaml")["data"]
    splits = kit.Data.model_validate(data).prepare()
    train, held = (
        [(predictor(image=row["image"])["image_embedding"], row["label"]) for row in map(own.read, range(len(own)))]
        for own in splits.splits.values()
    )
    classes = [sum(predictor(caption=text)["text_embedding"] for text in (f"a {name}", name)) for name in splits.labels]
    classes /= np.linalg.norm(classes, axis=1, keepdims=True)
    assert result.metrics["zero_shot_accuracy"] == np.mean([(classes @ x).argmax() == label for x, label in held])
    nearest = [max(train, key=lambda pair: pair[0] @ x)[1] == label for x, label in held]
    assert result.metrics["knn_accuracy"] == np.mean(nearest)
    assert {"image", "text"} <= set(tf.saved_model.load(result.export).signatures)

    small = ["data.generate=20", "export.checkpoint=none"]
    source = [*ALIGN[1:3], f"checkpoint.warm_start.checkpoint_path={run}"]
    assert "zero_shot_accuracy" in kit.train(CONFIGS / "zero_shot.yaml", tmp_path / "zero", [*small, *source]).metrics
    assert_same(weights(run), weights(tmp_path / "zero"))
    linear = kit.train(
        CONFIGS / "linear_eval.yaml", tmp_path / "linear", [*small, f"model.hub_module={run}", "epochs=1"]
    )
    assert "top1_accuracy_image_embedding" in linear.metrics


def test_two_sources_start_the_two_encoders(network, tmp_path, run):
    save_pretrained(tmp_path / "bert", network[1], "google")
    brief = ["data.generate=20", "train_steps=0", "export.checkpoint=none", "evaluation.mode=none", ALIGN[1]]
    kit.train(CONFIGS / "supervised.yaml", tmp_path / "images", [*brief, "seed=1"])
    both = f"{{checkpoint_path: {tmp_path}/images, var_init: encoder, also: {{checkpoint_path: {tmp_path}/bert}}}}"
    kit.train(CONFIGS / "align.yaml", run, [*brief, "model.max_length=8", f"checkpoint.warm_start={both}"])
    expected = {name: value for name, value in weights(tmp_path / "images").items() if name.startswith("encoder")}
    expected |= {f"bert/{name}": value for name, value in network[1].items()}
    assert_same({name: weights(run)[name] for name in expected}, expected)


@pytest.mark.parametrize(
    ("config", "draw", "source", "target"),
    [
        ("align", captioned_shapes, "images", "captions.csv"),
        ("span_classifier", spans, "new.tsv", "train.tsv"),
        ("span_classifier", spans, "new*.tsv", "newer.tsv"),
    ],
)
def test_predictions_never_replace_labels_or_inputs_in_another_root(config, draw, source, target, tmp_path, run):
    root = shutil.copytree(generated_folder(draw, 12), tmp_path / "other")
    for name in ("new.tsv", "newer.tsv"):
        (root / name).write_text("a\tb\tc\n")
    brief = ["checkpoint.warm_start=null", "data.generate=12", "train_steps=0", "export.checkpoint=none"]
    kit.train(CONFIGS / f"{config}.yaml", run, brief)
    with pytest.raises(kit.UserError, match="did not write"):
        kit.predict(run, input=root / source, output=root / target)


UNTRAINED = [
    "checkpoint.warm_start=null",
    "train_steps=0",
    "export.checkpoint=none",
    "model.bert={layers: 1, width: 8}",
]


@pytest.fixture
def scored(tmp_path):
    """A root with labels, and settings for a run that only scores the run `source`."""
    root = shutil.copytree(generated_folder(spans, 12), tmp_path / "root")
    (root / "labels.txt").write_text("tool\nfood\nanimal\n")
    settings = [*UNTRAINED, f"data.root={root}"]
    kit.train(CONFIGS / "span_classifier.yaml", tmp_path / "source", settings)
    return root, [*settings, f"checkpoint.warm_start.checkpoint_path={tmp_path}/source"]


def test_a_warm_start_with_the_classes_in_another_order_is_refused(scored, run):
    root, settings = scored
    (root / "labels.txt").write_text("animal\nfood\ntool\n")
    with pytest.raises(kit.UserError, match="another order: tool, food, animal"):
        kit.train(CONFIGS / "span_classifier.yaml", run, settings)
    assert kit.train(CONFIGS / "span_classifier.yaml", run, [*settings, "checkpoint.warm_start.exclude=logits"]).metrics


def test_a_run_that_only_scores_its_source_does_not_outlive_it(scored, tmp_path, run):
    config, (_, settings) = CONFIGS / "span_classifier.yaml", scored
    assert kit.train(config, run, settings) == kit.train(config, run, settings)
    kit.train(config, tmp_path / "source", [*settings[:-1], "seed=1"], fresh=True)
    with pytest.raises(kit.UserError, match="source's weights have changed"):
        kit.train(config, run, settings)


def test_a_predictor_refuses_what_it_would_misread(scored, tmp_path):
    predictor = kit.Predictor(tmp_path / "source")
    for example, cause in [
        ({"lefts": "a", "span": "b"}, "Did you mean 'left'"),
        ({"span": ["a", "b"]}, "span: expected the text of one example"),
    ]:
        with pytest.raises(kit.UserError, match=cause):
            predictor(**example)


def test_a_run_on_converted_spans_predicts_from_rows_and_keeps_their_ids(tmp_path, run):
    config, rows = CONFIGS / "span_classifier.yaml", tmp_path / "root/train.tsv"
    rows.parent.mkdir()
    rows.write_text("".join(f"doc\t{n}\t{'ab'[n % 2]}\tleft {n}\tspan\tright\n" for n in range(12)))
    shards = kit.convert(config, [f"data.root={rows.parent}"], output=tmp_path / "shards").output
    kit.train(config, run, [*UNTRAINED, f"data={{class: Records, root: {shards}}}"])
    (tmp_path / "new.tsv").write_text("n1\tWe saw \tit\t today\n")
    kit.predict(run, input=tmp_path / "new.tsv", output=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("n1,it,")
