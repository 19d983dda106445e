"""Helpers that many test files share."""

import atexit
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

import estimator_kit as kit
from estimator_kit.compat import tf
from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.directory import RunDir

ROOT = Path(__file__).parent.parent
CONFIGS = ROOT / "configs"
TOYS = str(ROOT / "tests/toys.py")
TOY = {
    "imports": [TOYS],
    "model": {"class": "Line"},
    "data": {"class": "Points", "transforms": ["Jitter"]},
    "batch_size": 8,
    "train_steps": 20,
    "learning_rate": {"base": 0.05},
    "checkpoint": {"save_steps": 5},
    "export": {"checkpoint": "none"},
    "runtime": {"precision": "float32"},
}
STALLING = ["learning_rate.plateau={monitor: constant, patience: 2, factor: 0.5}"]
TINY_UNET = {
    "model": {"class": "ResnetUnet", "encoder": {"class": "ResNet", "depth": 10, "units": [1, 1], "width": 4}},
    "data": {"class": "ImageMasks", "generate": 24},
    "batch_size": 4,
    "train_steps": 2,
    "checkpoint": {"save_steps": 2},
    "export": {"checkpoint": "none"},
    "runtime": {"precision": "float32"},
}


def train(run, *overrides, base=TOY, **flags):
    return kit.train(base, run, overrides, **flags)


def at(step, **what):
    """An override that adds the `At` hook."""
    return f"hooks={json.dumps([{'function': f'{TOYS}:At', 'arguments': {'step': step, **what}}])}"


def everything(run, step="latest"):
    return dict(tensors.read(RunDir(run).choose(step).prefix))


def weights(run, step="latest"):
    return tensors.evaluated_weights(RunDir(run).choose(step).prefix)


def records(run):
    return RunDir(run).eval_records()


def assert_same(left, right, tolerance=0.0, relative=0.0):
    assert left.keys() == right.keys()
    for name in left:
        np.testing.assert_allclose(left[name], right[name], rtol=relative, atol=tolerance, err_msg=name)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def config_file(folder, config=TOY):
    path = Path(folder) / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


def start(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "estimator_kit", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
    atexit.register(process.kill)  # in case its test fails first
    return process


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def write_pairs(root, count=6, size=(12, 10)):
    """Noise images whose bright pixels are the mask."""
    for number in range(count):
        image = np.random.RandomState(number).randint(0, 256, size, np.uint8)
        save(root / f"images/{number}.png", image)
        save(root / f"masks/{number}.png", (image > 127).astype(np.uint8) * 255)
    return root


def examples(source):
    return [{"id": name, **source.read(number)} for number, name in enumerate(source.ids)]


def write_records(path, rows):
    """Each row holds lists of bytes, floats or integers by name."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            record = tf.train.Example()
            for name, values in row.items():
                kind = "bytes" if isinstance(values[0], bytes) else "float" if isinstance(values[0], float) else "int64"
                getattr(record.features.feature[name], f"{kind}_list").value.extend(values)
            writer.write(record.SerializeToString())
