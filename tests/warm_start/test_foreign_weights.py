"""Weights and tokenisers are loaded as their authors meant them, or refused."""

import http.server
import json
import threading

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

from estimator_kit.errors import UserError
from estimator_kit.model_fns.text.wordpiece import WordPiece
from estimator_kit.networks.resnet import ResNet
from estimator_kit.pretrained import sources
from estimator_kit.pretrained.tokenizer_files import read_tokenizer
from estimator_kit.report.warm_starts import describe
from estimator_kit.warm_start import WarmStart, make_plan
from tests.support import TINY_UNET, train, weights
from tests.warm_start.test_warm_start import torch_resnet

SQUARE = np.arange(9.0).reshape(3, 3)
STEM = {"encoder/stem/conv/kernel": (7, 7, 3, 4)}


def plan_for(path, shapes, encoder=None, **settings):
    return make_plan(WarmStart(checkpoint_path=str(path), **settings), shapes, False, [], encoder)


@pytest.mark.parametrize("metadata", [None, {"format": "np"}])
def test_a_square_kernel_of_unknown_origin_is_refused(tmp_path, metadata):
    save_file({"a/kernel": SQUARE}, tmp_path / "model.safetensors", metadata)
    with pytest.raises(UserError, match=r"a/kernel would fit either way.*warm_start\.layout"):
        plan_for(tmp_path, {"a/kernel": (3, 3)})


@pytest.mark.parametrize("transposed", [True, False])
@pytest.mark.parametrize("evidence", ["setting", "metadata", "shape"])
def test_the_layout_follows_the_evidence_and_is_reported(tmp_path, evidence, transposed):
    values, shapes = {"a/kernel": SQUARE}, {"a/kernel": (3, 3)}
    if evidence == "shape":
        values["b/kernel"], shapes["b/kernel"] = np.ones((2, 3) if transposed else (3, 2)), (3, 2)
    metadata = {"format": "pt" if transposed else "tf"} if evidence == "metadata" else None
    save_file(values, tmp_path / "model.safetensors", metadata)
    layout = ("pytorch" if transposed else "tensorflow") if evidence == "setting" else "auto"
    plan = plan_for(tmp_path, shapes, layout=layout)
    np.testing.assert_array_equal(plan.value("a/kernel"), SQUARE.T if transposed else SQUARE)
    assert ("transposed from PyTorch's layout: a/kernel" in describe(plan.report())) == transposed


@pytest.mark.parametrize(
    ("config", "extra", "named"),
    [
        ({"architecture": "resnetblur50"}, None, "resnetblur50"),
        ({"architecture": "resnet50_gn"}, None, "resnet50_gn"),
        ({"architecture": "resnet50", "model_args": {"act_layer": "silu"}}, None, "act_layer"),
        ({}, "layer1.0.se.fc1.weight", "se.fc1"),
        ({}, "maxpool.1.filt", "maxpool"),
    ],
)
def test_variants_with_resnets_names_are_refused(tmp_path, config, extra, named):
    values = torch_resnet(np.random.RandomState(0)) | ({extra: np.ones(1)} if extra else {})
    save_file(values, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=named):
        plan_for(tmp_path, STEM, var_init="encoder")
    assert plan_for(tmp_path, STEM, var_map={"encoder/stem/conv/kernel": "conv1.weight"}).loaded


def test_the_sources_stem_is_not_dropped_by_default(run):
    result = train(run, "model.encoder.stem=unstrided", "train_steps=0", "export.checkpoint=best", base=TINY_UNET)
    shapes = {name: value.shape for name, value in weights(run).items()}
    for source in (run, result.export):
        with pytest.raises(UserError, match=r"model\.encoder\.stem: unstrided"):
            plan_for(source, shapes, ResNet())
        for stem in ("unstrided", "standard"):
            assert plan_for(source, shapes, ResNet(stem=stem)).loaded


class Missing(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


def test_offline_a_file_counts_as_absent_only_if_the_hub_has_said_so(tmp_path, monkeypatch):
    def look_up(name, offline):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        sources._download.cache_clear()
        return sources.companion("hf://owner/model", name)

    with http.server.HTTPServer(("127.0.0.1", 0), Missing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "assets"))
        assert look_up("tokenizer.json", offline=False) is None
        server.shutdown()
    assert look_up("tokenizer.json", offline=True) is None
    with pytest.raises(UserError, match="Cannot download config.json.*run once online"):
        look_up("config.json", offline=True)


PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "中", "文", "##文", "a", "##a"]


def tokenizer_in(folder, name, content):
    (folder / "vocab.txt").write_text("\n".join(PIECES), "utf-8")
    (folder / f"{name}.json").write_text(json.dumps(content))
    return WordPiece(**{"lower_case": True, "strip_accents": None} | read_tokenizer(str(folder)))


@pytest.mark.parametrize(
    ("name", "content", "text", "ids"),
    [
        ("tokenizer_config", {}, "中文", [4, 5]),
        ("tokenizer_config", {"tokenize_chinese_chars": False}, "中文", [4, 6]),
        ("tokenizer", {"normalizer": {"type": "BertNormalizer", "handle_chinese_chars": False}}, "中文", [4, 6]),
        ("tokenizer", {"normalizer": {"type": "BertNormalizer", "clean_text": False}}, "a\x01a", [1]),
        ("tokenizer", {"model": {"max_input_chars_per_word": 2}}, "aa aaa", [7, 8, 1]),
    ],
)
def test_tokeniser_settings_are_followed(tmp_path, name, content, text, ids):
    assert tokenizer_in(tmp_path, name, content)(text) == ids


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("tokenizer_config", {"never_split": ["a-a"]}, "never_split: a-a"),
        ("tokenizer_config", {"do_basic_tokenize": False}, "do_basic_tokenize"),
        ("tokenizer_config", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        ("config", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        ("tokenizer_config", {"added_tokens_decoder": {"9": {"content": "covid"}}}, "added tokens: covid"),
        ("special_tokens_map", {"cls_token": {"content": "<s>"}}, "cls_token: <s>"),
        ("special_tokens_map", {"additional_special_tokens": ["[E1]"]}, "E1"),
        ("added_tokens", {"covid": 9}, "covid"),
        ("tokenizer", {"added_tokens": [{"content": "covid"}]}, "covid"),
        ("tokenizer", {"normalizer": {"type": "NFKC"}}, "normalizer: NFKC"),
        ("tokenizer", {"pre_tokenizer": {"type": "Whitespace"}}, "pre_tokenizer: Whitespace"),
        ("tokenizer", {"post_processor": {"type": "RobertaProcessing"}}, "RobertaProcessing"),
        ("tokenizer", {"model": {"continuing_subword_prefix": "@@"}}, "continuing_subword_prefix"),
        ("tokenizer", {"model": {"vocab": {"a": 0}}}, "other ids"),
    ],
)
def test_other_tokeniser_settings_are_refused_by_name(tmp_path, name, content, named):
    with pytest.raises(UserError, match=named):
        tokenizer_in(tmp_path, name, content)
