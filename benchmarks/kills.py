"""Kills a run again and again, then compares it bit for bit with one that was left alone.

python benchmarks/kills.py [--kills 30]
"""

import argparse
import collections
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.directory import RunDir

CONFIG = Path(__file__).parent.parent / "configs/resnetunet.yaml"
SAVE_STEPS = 6
SETTINGS = [
    "model.encoder={class: ResNet, depth: 10, units: [1, 1], width: 8}",
    *("data.generate=100", "batch_size=8", f"checkpoint.save_steps={SAVE_STEPS}", "checkpoint.keep=2"),
    *("update.moving_average=0.9", "learning_rate.plateau={patience: 1, factor: 0.9}", "export.checkpoint=every"),
]


def start(run, steps):
    command = [sys.executable, "-m", "estimator_kit", "train", "--config", CONFIG, "--model_dir", run]
    command += [f"--set={each}" for each in [*SETTINGS, f"train_steps={steps}"]]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def phase(run):
    """What the trainer is doing, as far as its files tell."""
    notes = {int(path.stem.rpartition("-")[2]) for path in run.glob("model.ckpt-*.json")}
    newest = max(notes, default=None)
    if newest is None or (run / f"evals/{newest}.json").exists():
        return "training"
    if not (run / f"model.ckpt-{newest}.index").exists():
        return "saving"
    if newest % SAVE_STEPS:
        return "training"
    return (
        "exporting"
        if any(time.time() - each.stat().st_mtime < 1 for each in run.glob("export/hub/.partial*"))
        else "evaluating"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    kills = parser.parse_args().kills
    chance, struck, steps = random.Random(0), collections.Counter(), SAVE_STEPS * (2 + 3 * kills // 5)
    with tempfile.TemporaryDirectory() as scratch:
        calm, rough = Path(scratch, "calm"), Path(scratch, "rough")
        for number in range(kills):
            trainer, aim = start(rough, steps), ("training", "saving", "evaluating", "exporting")[number % 4]
            assert any(line.startswith("Run directory") for line in trainer.stderr), "a restart failed"
            time.sleep(chance.uniform(0, 0.5))
            while trainer.poll() is None:
                try:
                    if phase(rough) == aim:
                        break
                except FileNotFoundError:  # it moved on while we looked
                    continue
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.003 if aim == "saving" else 0.1))
            sent = chance.choice([signal.SIGKILL, signal.SIGTERM])
            trainer.send_signal(sent)
            message = trainer.communicate()[1]
            assert trainer.returncode in (-sent, 128 + sent), message
            struck[f"{sent.name} while {aim}"] += 1
        for run in (rough, calm):
            trainer = start(run, steps)
            message = trainer.communicate()[1]
            assert trainer.returncode == 0, message

        runs = RunDir(calm), RunDir(rough)
        left, right = (dict(tensors.read(run.choose("latest").prefix)) for run in runs)
        assert left.keys() == right.keys() and all(np.array_equal(left[name], right[name]) for name in left)
        assert runs[0].records() == runs[1].records() and runs[0].records()[-1].multiplier < 1
        assert all(runs[1].is_exported(record.step) for record in runs[1].records())
        print(dict(sorted(struck.items())))
        print(f"{len(left)} tensors and {len(runs[0].records())} records are identical.")
        print(f"Plateau decay left the rate at {runs[0].records()[-1].multiplier:.2f} of its schedule.")


if __name__ == "__main__":
    main()
