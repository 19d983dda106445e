"""Every built-in model learns generated data, through the shipped config that uses it."""

import pytest

import estimator_kit as kit
from tests.support import records
from tests.test_conformance import MODELS, shipped_config

COMMON = [
    *("checkpoint.warm_start=null", "runtime.precision=float32", "export.checkpoint=none", "data.generate=300"),
    *("checkpoint.save_steps=1000", "evaluation={at_start: true, every_steps: 1000}"),
    "learning_rate={base: 5e-3, warmup_steps: 5, schedule: Cosine}",
]
VGG = "model.encoder={class: VGG, units: [1, 1, 1], width: 8, dense_units: 0}"
RESNET = "model.encoder={class: ResNet, depth: 10, units: [1, 1], width: 8}"
BERT = "model.bert={layers: 1, width: 32}"
VIEWS = "data.transforms=[{class: Views, count: 2, transforms: [{class: RandomShift, pixels: 2}]}]"
PATCHES = [VGG, "model.embed_dim=16", "model.head_units=64", "batch_size=16", "train_steps=80"]
CASES = {  # model: (metric, a value that training must take it past, settings)
    "Align": ("mean_recall", 0.4, [VGG, BERT, "batch_size=32", "train_steps=300"]),
    "EmptyMask": ("accuracy", 0.8, [RESNET, "train_steps=80"]),
    "Exemplar": ("loss", 0.35, [VGG, VIEWS, "batch_size=8", "train_steps=200"]),
    "Jigsaw": ("accuracy", 0.5, [*PATCHES, "model.permutations=10"]),
    "LinearEval": ("top1_accuracy", 0.5, ["batch_size=32", "train_steps=60"]),
    "Pillars": ("bev_ap", 0.5, ["data.generate=8", "model.grid=64", "model.max_points=4000", "train_steps=120"]),
    "RelativePatchLocation": ("accuracy", 0.3, PATCHES),
    "ResnetUnet": ("mean_iou", 0.6, [RESNET, "model.decoder={class: Unet, widths: [8, 8, 8]}", "train_steps=80"]),
    "Rotation": ("accuracy", 0.7, [VGG, "batch_size=8", "train_steps=60"]),
    "SpanClassifier": ("accuracy", 0.65, [BERT, "train_steps=160"]),
    "Supervised": ("top1_accuracy", 0.5, [VGG, "batch_size=32", "train_steps=200"]),
}


def train(model, run, *more):
    return kit.train(shipped_config(model), run, [*COMMON, *CASES[model][2], *more])


def test_every_built_in_model_has_a_case():
    assert sorted(CASES) == MODELS


@pytest.mark.exhaustive
@pytest.mark.parametrize("model", CASES)
def test_it_learns(model, run, tmp_path):
    metric, bar, _ = CASES[model]
    more = []
    if model == "LinearEval":
        more = [f"model.hub_module={train('Supervised', tmp_path / 'module', 'export.checkpoint=latest').export}"]
    train(model, run, *more)
    before, after = (record.metrics[metric] for record in records(run))
    assert after < bar < before if metric == "loss" else before < bar < after
