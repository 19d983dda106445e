"""`Supervised` on one label, several labels and numbers."""

import csv

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.model_fns.classification.multi_label import MultiLabelScores
from estimator_kit.model_fns.classification.regression import RegressionErrors, RSquared
from tests.support import save

CELLS = {
    "label": lambda red, blue: "red" if red else "dark",
    "tags": lambda red, blue: " ".join(name for name, is_on in [("blue", blue), ("red", red)] if is_on),
    "price": lambda red, blue: str(5000 + 300 * red - 100 * blue),
}


def config(root, column):
    lines = [f"image,{column}"]
    for index in range(32):
        red, blue = index % 2, index // 2 % 2
        noise = np.random.RandomState(index).randint(0, 20, (8, 8, 3))
        save(root / f"{index:02}.png", (noise + [200 * red, 0, 200 * blue]).astype(np.uint8))
        lines.append(f"{index:02},{CELLS[column](red, blue)}")
    (root / "labels.csv").write_text("\n".join(lines))
    return {
        "model": {"class": "Supervised", "encoder": {"class": "ResNet", "depth": 10, "units": [1], "width": 8}},
        "data": {"class": "ImageTable", "root": str(root), "stratify": True, "holdout": 0.25},
        "batch_size": 24,
        "train_steps": 120,
        "learning_rate": {"base": 0.02, "schedule": "Cosine"},
        "runtime": {"precision": "float32"},
    }


@pytest.mark.parametrize(("column", "metric"), [("label", "top1_accuracy"), ("tags", "exact_match"), ("price", "r2")])
def test_each_kind_is_learned_exported_and_predicted(tmp_path, column, metric):
    result = kit.train(config(tmp_path / "data", column), tmp_path / "run")
    assert result.metrics[metric] > 0.9
    scored = kit.evaluate(tmp_path / "run", input=tmp_path / "data")
    assert scored.examples == 32 and scored.metrics[metric] > 0.9
    kit.predict(module=result.export, input=tmp_path / "data", output=tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))[:4]
    if column == "price":
        assert [float(row["price"]) for row in rows] == pytest.approx([5000, 5300, 4900, 5200], abs=45)
    elif column == "tags":
        assert [row["labels"] for row in rows] == ["", "red", "blue", "blue|red"]
    else:
        assert [row["label"] for row in rows] == ["dark", "red"] * 2


@pytest.mark.parametrize(("column", "target"), [("tags", "labels"), ("price", "numbers")])
def test_linear_evaluation_refuses_other_targets_by_name(tmp_path, column, target):
    settings = config(tmp_path / "data", column) | {"model": {"class": "LinearEval", "hub_module": str(tmp_path)}}
    with pytest.raises(kit.UserError, match=f"LinearEval learns one label .* data.target: {target}"):
        kit.train(settings, tmp_path / "run")


def test_multi_label_scores_by_hand():
    metric = MultiLabelScores(["a", "b", "absent"])
    for truth, scores in [([1, 0, 0], [0.9, 0.6, 0]), ([0, 1, 0], [0.4, 0.6, 0]), ([1, 0, 0], [0.3, 0.1, 0])]:
        metric.update({"labels": truth}, {"probabilities": np.array(scores)})
    precision = ((1 + 2 / 3) / 2 + 1 / 2) / 2
    expected = {"mean_average_precision": precision, "macro_f1": 2 / 3, "micro_f1": 2 / 3, "exact_match": 1 / 3}
    assert metric.result() == pytest.approx(expected)


def test_regression_scores_by_hand():
    found = {}
    for metric in (RegressionErrors(["x", "y"]), RSquared(["x", "y"])):
        for truth, predicted in [([0, 1], [1, 1]), ([10, 3], [3, 3])]:
            metric.update({"values": truth}, {"values": predicted})
        found |= metric.result()
    assert [found[name] for name in ("mae/x", "rmse/x", "r2/x", "mae", "rmse", "r2")] == [4, 5, 0, 2, 2.5, 0.5]
