"""The rules of the layout that import-linter's contracts cannot state."""

import shutil
import subprocess
import sys

import grimp
import pytest

import estimator_kit as kit
from tests.support import CONFIGS, ROOT, TOYS

PACKAGE = ROOT / "estimator_kit"
TASKS = {  # by the config that runs each: its folders
    "resnetunet": ["model_fns/segmentation", "inputs/masks"],
    "supervised": ["model_fns/classification"],
    "rotation": ["model_fns/pretext"],
    "linear_eval": ["model_fns/linear_eval"],
    "span_classifier": ["model_fns/text", "inputs/text"],
    "pillars": ["model_fns/detection", "inputs/lidar"],
}


def test_nothing_outside_a_task_imports_it():
    assert {f"model_fns/{each.parent.name}" for each in PACKAGE.glob("model_fns/*/__init__.py")} == {
        folders[0] for folders in TASKS.values()
    }
    graph = grimp.build_graph("estimator_kit", cache_dir=None)
    for folders in TASKS.values():
        packages = tuple(f"estimator_kit.{folder.replace('/', '.')}" for folder in folders)
        inside = {name for name in graph.modules if name.startswith(packages)}
        assert {user for name in inside for user in graph.find_modules_that_directly_import(name)} <= inside


@pytest.mark.parametrize("kept", [None, "supervised"])
def test_the_rest_works_with_the_tasks_deleted(tmp_path, kept):
    copy = shutil.copytree(PACKAGE, tmp_path / "estimator_kit", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in (folder for name, folders in TASKS.items() if name != kept for folder in folders):
        shutil.rmtree(copy / folder)
    config = f"--config={CONFIGS}/supervised.yaml"
    own = [f"--set=imports=[{TOYS}]", "--set=model=Line", "--set=data=Points", "--set=evaluation.monitor=loss"]
    command = [sys.executable, "-m", "estimator_kit", "train", config, "--dry_run"]
    settings = ["--set=data.generate=20", "--set=model.encoder={units: [1], width: 4}"] if kept else own
    done = subprocess.run([*command, *settings], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    gone = subprocess.run([*command, "--set=model=Pillars"], cwd=tmp_path, capture_output=True, text=True)
    assert "no model class is named 'Pillars'" in gone.stderr


def test_folders_and_the_model_base_class_stay_small():
    for marker in PACKAGE.rglob("__init__.py"):
        assert len(list(marker.parent.glob("*.py"))) <= 16, marker.parent
    members = [name for name in vars(kit.Model) if not name.startswith(("_", "model_"))]
    assert "network" in members and len(members) <= 22
