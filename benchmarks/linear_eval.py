"""Linear evaluation on cached features, beside running the frozen module in every epoch and beside scikit-learn.

python benchmarks/linear_eval.py --root CLASS_FOLDERS --module RUN --sklearn_python PYTHON_WITH_SCIKIT_LEARN
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CONFIG = Path(__file__).parent.parent / "configs/linear_eval.yaml"


def logistic_regression(file):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    data = np.load(file)
    for strength in (1.0, 0.01):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=200)).fit(data["x"], data["y"])
        print(f"scikit-learn, C={strength}: {model.score(data['held_x'], data['held_y']):.4f}")


def main():
    from estimator_kit import train
    from estimator_kit.experiment.experiment import reopen
    from estimator_kit.run_dir.directory import RunDir

    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--root", "--module", "--sklearn_python"):
        parser.add_argument(flag, required=True)
    flags = parser.parse_args()
    settings = {"data.root": flags.root, "model.hub_module": flags.module, "export.checkpoint": "none"}
    with tempfile.TemporaryDirectory() as scratch:
        seconds = {}
        for fresh in (True, False):
            start = time.perf_counter()
            metrics = train(CONFIG, f"{scratch}/{fresh}", settings | {"model.fresh_augmentation": fresh}).metrics
            seconds[fresh] = time.perf_counter() - start
        print(
            f"every epoch {seconds[True]:.1f} s, cached {seconds[False]:.1f} s: "
            f"{seconds[True] / seconds[False]:.1f} times as fast"
        )

        best = max((name for name in metrics if name.startswith("top1_accuracy_")), key=metrics.get)
        print(f"estimator_kit, {best}: {metrics[best]:.4f}; knn_accuracy {metrics['knn_accuracy']:.4f}", flush=True)
        loaders, arrays = reopen(RunDir(f"{scratch}/False")).datasets, {}
        for prefix, loader in [("", loaders.training()), ("held_", loaders.evaluation("validation"))]:
            rows = loader.stack(loader[number] for number in range(len(loader)))
            arrays |= {f"{prefix}x": rows[best.replace("top1_accuracy_", "image/")], f"{prefix}y": rows["label"]}
        np.savez(f"{scratch}/features.npz", **arrays)
        subprocess.run([flags.sklearn_python, __file__, "sklearn", f"{scratch}/features.npz"], check=True)


if __name__ == "__main__":
    logistic_regression(sys.argv[2]) if sys.argv[1:2] == ["sklearn"] else main()
