"""Times the nuclei job, from start to export, beside a plain `tf.estimator` script on TensorFlow 2.15.1.

python benchmarks/whole_job.py --root stage1_train --peer_python .venv-tf215/bin/python
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
CONFIG = HERE.parent / "configs/resnetunet_nuclei.yaml"
ENVIRONMENT = dict(os.environ)  # before the kit's import adds its settings


def peer_job(overrides, model_dir):
    """The same files, split and settings as the kit's config."""
    from estimator_kit.config.loading import load_config

    config = load_config(CONFIG, overrides)
    root, rate = Path(config.data.root), config.learning_rate
    splits = {
        split: [
            {
                "image": str(next((root / name).glob("images/*.png"))),
                "masks": [*map(str, (root / name).glob("masks/*.png"))],
            }
            for name in source.ids
        ]
        for split, source in config.data.prepare().splits.items()
    }
    params = {"steps": config.train_steps, "rate": rate.base, "warmup_steps": rate.warmup_steps}
    return splits | {
        "model_dir": model_dir,
        "params": params | {"weight_decay": config.optimizer.weight_decay},
        "crop": config.data.transforms[0].size,
        "batch_size": config.batch_size,
        "eval_batch_size": config.evaluation.batch_size,
        "save_steps": config.checkpoint.save_steps,
    }


def timed(command):
    """(seconds, peak gigabytes, mean_iou)."""
    start = time.perf_counter()
    process = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20, json.loads(output)["metrics"]["mean_iou"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--set", action="append", default=[])
    flags = parser.parse_args()
    overrides = [f"data.root={flags.root}", *flags.set]
    results = {"estimator_kit": [], "plain Estimator": []}
    for _ in range(flags.runs):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "job.json").write_text(json.dumps(peer_job(overrides, f"{scratch}/plain")))
            kit = [
                sys.executable,
                "-m",
                "estimator_kit",
                "train",
                "--json",
                "--config",
                CONFIG,
                "--model_dir",
                f"{scratch}/kit",
            ]
            results["plain Estimator"].append(
                timed([flags.peer_python, HERE / "plain_estimator.py", f"{scratch}/job.json"])
            )
            results["estimator_kit"].append(timed([*kit, *(f"--set={each}" for each in overrides)]))
    medians = {
        name: [statistics.median(column) for column in zip(*runs, strict=True)] for name, runs in results.items()
    }
    for name, (seconds, gigabytes, iou) in medians.items():
        print(f"{name:16} {seconds:6.1f} s  {gigabytes:.2f} GB  mean_iou {iou:.3f}")
    print(f"{medians['plain Estimator'][0] / medians['estimator_kit'][0]:.2f} times as fast")


if __name__ == "__main__":
    main()
