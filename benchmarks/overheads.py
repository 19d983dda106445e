"""What the kit's machinery costs around a ResNet-18 U-Net: the controls, an evaluation, a late resume.

python benchmarks/overheads.py
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from estimator_kit import build  # noqa: F401  (loads TensorFlow with the kit's settings)
from estimator_kit.compat import tf, tf1
from estimator_kit.estimator.train_step import TrainStep
from estimator_kit.evaluation.evaluator import Inference
from estimator_kit.experiment.config import load_config
from estimator_kit.experiment.experiment import resolve
from estimator_kit.experiment.trainer import Trainer
from estimator_kit.inputs.pipeline import SEED
from estimator_kit.model_fns.base import forward, loss_terms
from estimator_kit.networks.replicas import Replicas
from estimator_kit.networks.scope import ForwardContext, Scope, Weights
from estimator_kit.run_dir import tensors
from estimator_kit.run_dir.directory import RunDir
from estimator_kit.runtime import hardware

CONFIG = Path(__file__).parent.parent / "configs/resnetunet.yaml"


def experiment(folder, *overrides):
    return resolve(load_config(CONFIG, ["export.checkpoint=none", *overrides]), RunDir(folder))


def bare_step(model, batch, recipe):
    """The least that AdamW needs: no schedule, no logging and no controls."""
    weights, run = Weights(), ForwardContext(training=True, dtype=recipe.dtype)
    terms = loss_terms(model, forward(model, Scope(weights, run), batch), batch).values()
    loss = sum(tf.reduce_sum(total) / tf.reduce_sum(weight) for total, weight in terms)
    trained = list(weights.trainable().values())
    with tf.control_dependencies([tf1.train.AdamOptimizer().minimize(loss, var_list=trained)]):
        decay = [each.assign_sub(1e-5 * each) for each in trained if each.shape.rank > 1]
    moving = [(weights.variables[name], seen.value) for name, seen in run.mean_statistics().items()]
    return tf.group(decay, [variable.assign_sub(0.1 * (variable - value)) for variable, value in moving])


def kit_step(model, batch, recipe):
    return TrainStep(model, batch, recipe, Replicas(), static_shapes=False).op


def time_steps(scratch):
    cases = {"bare AdamW step": (bare_step, []), "kit, controls off": (kit_step, [])}
    cases["kit, frozen encoder"] = kit_step, ["update.freeze=encoder"]
    sessions = {}
    for name, (make, overrides) in cases.items():
        own = experiment(scratch, *overrides)
        with tf.Graph().as_default():
            tf1.train.create_global_step()
            image = tf.random.uniform([16, 64, 64, 3], 0, 255)
            batch = {"image": image, "mask": tf.cast(image[..., :1] > 127, tf.int32), SEED: tf.range(16)}
            op, session = make(own.model, batch, own.backend.recipe), tf1.Session(config=hardware.session_config())
            session.run([tf1.global_variables_initializer(), tf1.local_variables_initializer()])
            sessions[name] = session, op, []
    for _ in range(21):  # in turn, so that drift hits all alike
        for session, op, seconds in sessions.values():
            start = time.perf_counter()
            session.run(op)
            seconds.append(time.perf_counter() - start)
    for name, (_, _, seconds) in sessions.items():
        print(f"{name:22} {1000 * statistics.median(seconds[1:]):.0f} ms a step")


def train(folder, steps):
    start, trainer = time.perf_counter(), Trainer(experiment(folder, f"train_steps={steps}", "evaluation.mode=none"))
    with trainer.running():
        trainer.recover()
        trainer.train(trainer.build())
    return time.perf_counter() - start


def time_resumes(scratch):
    train(f"{scratch}/first", 1)
    first = RunDir(f"{scratch}/first")
    values = dict(tensors.read(first.checkpoints.prefix(1)))
    for step in (10, 1_000_000):
        first.checkpoints.remove(first.checkpoints.steps()[-1])
        tensors.write(first.checkpoints.prefix(step), values | {"global_step": np.int64(step)})
        first.mark_done(False)
        print(f"resume at step {step:>9,} and take one step: {train(first.path, step + 1):.1f} s")


def time_evaluations(scratch):
    own, forward_seconds = experiment(f"{scratch}/first"), []
    run_batch = Inference.__call__

    def timed_batch(self, batch):
        start = time.perf_counter()
        rows = run_batch(self, batch)
        forward_seconds.append(time.perf_counter() - start)
        return rows

    Inference.__call__ = timed_batch
    for number in range(1, 4):
        forward_seconds.clear()
        start = time.perf_counter()
        own.evaluate(own.run.choose("latest"))
        print(
            f"evaluation {number}: {time.perf_counter() - start:.2f} s, "
            f"of which forward passes {sum(forward_seconds):.2f} s"
        )


if __name__ == "__main__":
    hardware.reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        time_steps(folder)
        time_resumes(folder)
        time_evaluations(folder)
