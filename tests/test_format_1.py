"""`format_1/` holds a run and its export as release 0.1.0 wrote them, on TensorFlow 2.15.1, with their data.

`predicted/` and `continued.json` are what that release made of them. Never rewrite any of it.
"""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import estimator_kit as kit
from tests.support import ROOT, records


@pytest.fixture
def old(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_it_evaluates_as_it_did(old):
    found = kit.evaluate("run", "latest", {"data.root": "data"})
    assert found.metrics == pytest.approx(records("run")[-1].metrics, abs=1e-4)


@pytest.mark.parametrize("source", [{"model_dir": "run"}, {"module": "run/export/hub/30"}])
def test_it_predicts_as_it_did(old, source):
    assert kit.predict(**source, input="data/images", output="now").examples == 8
    for path in (old / "predicted").iterdir():
        then = np.asarray(Image.open(path))
        assert 0 < then.mean() < 255 and np.array_equal(Image.open(old / "now" / path.name), then)


def test_it_resumes_as_it_would_have(old):
    result = kit.train("run/config.yaml", "run", {"data.root": "data", "train_steps": 33})
    assert result.last_step == 33 and result.export
    assert records("run")[-1].metrics["loss"] == pytest.approx(
        json.loads((old / "continued.json").read_text())["loss"], 1e-3
    )
