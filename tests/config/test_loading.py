import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import estimator_kit as kit
from estimator_kit import registry
from estimator_kit.config import yaml_text
from estimator_kit.errors import UserError
from estimator_kit.experiment.config import load_config
from tests.support import ROOT, TOY

BASE = "model: {class: ResnetUnet}\ndata: {class: ImageMasks, root: somewhere}\ntrain_steps: 10\n"


@pytest.fixture
def load(tmp_path):
    (tmp_path / "base.yaml").write_text(BASE)

    def load(text, *overrides):
        (tmp_path / "own.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "own.yaml", overrides)

    return load


def test_all_mistakes_come_at_once_with_line_and_nearest_name(load):
    with pytest.raises(UserError) as caught:
        load(
            "model:\n  class: ResnetUnet\n  encodr: resnet18\n"
            "data: {class: ImageMask}\nbatch_size: 0\nseed: one\nseed: true\ntrain_steps: 5\nepochs: 2\n"
            "evaluation: {mode: inlin}\n"
        )
    for expected in [
        "own.yaml:3: model.encodr: unknown key. Did you mean 'encoder'?",
        "own.yaml:4: data.class: no data class is named 'ImageMask'. Did you mean 'ImageMasks'?",
        "own.yaml:5: batch_size: should be greater than 0, got 0",
        "own.yaml:7: 'seed' is repeated",
        "own.yaml:7: seed: should be a valid integer, got True",
        "own.yaml:9: epochs: cannot be given together with 'train_steps'",
        "own.yaml:10: evaluation.mode: 'inlin' is not allowed. Did you mean 'inline'?",
    ]:
        assert expected in str(caught.value)


def test_later_layers_win_and_replace_their_rivals(load):
    config = load("extends: base.yaml\nepochs: 1.5\ncheckpoint: {save_steps: 3, keep: 2}", "checkpoint.save_seconds=9")
    assert (config.train_steps, config.epochs) == (None, 1.5)
    assert (config.checkpoint.save_steps, config.checkpoint.save_seconds, config.checkpoint.keep) == (None, 9, 2)


def test_another_class_drops_the_old_options_and_a_bare_name_takes_new_ones(load):
    text = "extends: base.yaml\noptimizer: {class: Adam, beta1: 0.5}\nmodel: {encoder: resnet34}"
    config = load(text, "optimizer.class=SGD", "model.encoder.width=8")
    assert (config.optimizer.name, config.model.encoder.depth, config.model.encoder.width) == ("SGD", 34, 8)


def test_numbers_and_blanks_are_read_as_people_mean_them(load):
    config = load("extends: base.yaml\nlearning_rate: {base: 1e-3}\nseed: 010\nbatch_size:\n", "train_steps=1e5")
    assert (config.learning_rate.base, config.seed, config.batch_size, config.train_steps) == (0.001, 10, 32, 100000)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_give_the_same_config(load, encoding):
    assert load(BASE.replace("\n", "\r\n").encode(encoding)) == load(BASE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: own.yaml", "in a circle"),
        ("extends: absent.yaml", "absent.yaml, which"),
        ("a: [1,\nb: 2", "own.yaml:2: not valid YAML"),
        ("a: !!python/object/apply:os.getcwd []", "not supported"),
        ("a: &a [*a]", "limit"),
        ("a: " + "[" * 5000 + "]" * 5000, "limit"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)), "limit"),
        ("#" * 2**21, "limit"),
        ("- a", "expected keys and values"),
        (BASE + "imports: [no_such_module]", "cannot import no_such_module"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_files_are_refused(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.yaml")), ids=lambda path: path.stem)
def test_a_resolved_config_resolves_to_itself(path):
    config = load_config(path)
    assert load_config(yaml.safe_load(yaml_text.dump(config.plain(brief=True)))).plain() == config.plain()


_leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()


@given(st.recursive(_leaves | st.sampled_from(["1e3", "No", "010"]), lambda inner: st.lists(inner, max_size=3)))
def test_written_yaml_reads_back(value):
    assert yaml_text.parse(yaml_text.dump({"key": value}).encode(), "text", []) == {"key": value}


def test_entry_points_register_classes(tmp_path, monkeypatch):
    (tmp_path / "kit_plugin.py").write_text(
        "from estimator_kit import register\nfrom estimator_kit.optimization.optimizers import SGD\n"
        "@register\nclass PluggedIn(SGD): ...\n"
    )
    (info := tmp_path / "kit_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: kit-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[estimator_kit]\nplugin = kit_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert kit.config(TOY, {"optimizer.class": "PluggedIn"})["optimizer"]["momentum"] == 0.9


def test_two_modules_cannot_take_one_name():
    adam = registry.lookup("optimizer", "Adam")
    with pytest.raises(UserError, match="both register"):
        kit.register(type("Adam", (adam,), {"__module__": "elsewhere"}))


def test_options_without_a_class_keep_the_default_class(load):
    config = load(BASE, "optimizer.weight_decay=0.1", "model.encoder.width=8", "model.decoder.convolutions=2")
    assert (config.optimizer.name, config.optimizer.weight_decay) == ("AdamW", 0.1)
    assert (config.model.encoder.depth, config.model.encoder.width, config.model.decoder.name) == (18, 8, "Unet")


def test_a_users_default_may_be_the_name_of_a_class():
    class WithEncoder(kit.Model):
        encoder: kit.Encoder = "resnet34"

    assert WithEncoder.model_validate({}).encoder.depth == 34
    assert WithEncoder.model_validate({"encoder": {"width": 8}}).encoder.depth == 34


def test_overrides_take_numpy_values():
    overrides = {"learning_rate.base": np.float64(0.25), "batch_size": np.int64(4), "update.freeze": np.array(["a"])}
    config = load_config(TOY | {"seed": np.int32(3)}, overrides)
    assert (config.learning_rate.base, config.batch_size, config.update.freeze, config.seed) == (0.25, 4, ["a"], 3)
    with pytest.raises(UserError, match="numbers, text, lists and mappings"):
        load_config(TOY, {"seed": object()})
