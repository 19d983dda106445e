"""A model and a data class small enough to train in a second, and hooks that make trouble."""

import os
import time

import numpy as np

import estimator_kit as kit
from estimator_kit.compat import keras, tf
from estimator_kit.networks import layers


class Jitter(kit.Transform):
    needs = "x"

    def augment(self, example, seed):
        return example | {"x": example["x"] + tf.random.stateless_normal([4], seed, stddev=0.1)}


@kit.register
class Points(kit.HoldoutData):
    count: int = 60
    shift: float = 0.0

    def prepare(self):
        xs = np.random.RandomState(0).standard_normal((self.count, 4)) + self.shift

        def read(number):
            return {"x": xs[number], "y": xs[number] @ [1, -2, 0, 3], "weight": 1.0 + number % 3}

        return kit.Prepared(self.hold_out({"train": kit.Source([f"p{n}" for n in range(self.count)], read)}))


class Error(kit.MeanOverExamples):
    names = ("error", "constant")
    higher_is_better = False

    def score(self, example, prediction):
        return abs(float(prediction["outputs"]) - example["y"]), 1.0

    def result(self):
        time.sleep(float(os.environ.get("TOY_EVALUATION_SECONDS", 0)))
        return super().result()


@kit.register
class Line(kit.Model):
    inputs = ("x",)
    targets = ("y", "weight")

    norm: bool = True
    dropout: float = 0.2
    in_keras: bool = False

    def network(self, scope, inputs):
        x = tf.cast(inputs["x"], scope.run.dtype)
        if self.in_keras:
            stack = [keras.layers.Dense, keras.layers.BatchNormalization, keras.layers.Dropout]
            x = kit.call_keras(scope / "body", lambda: keras.Sequential([stack[0](8), stack[1](), stack[2](0.2)]), x)
        else:
            x = layers.dense(scope / "body", x, 8, bias=None if self.norm else 0.0)
            x = layers.batch_norm(scope / "body/norm", x, momentum=0.99) if self.norm else x
            x = layers.dropout(scope, x, self.dropout)
        return layers.dense(scope / "head", x, 1)[:, 0]

    def losses(self, outputs, batch):
        return {"square": kit.Loss(batch["weight"] * (outputs - tf.cast(batch["y"], tf.float32)) ** 2, batch["weight"])}

    def metrics(self):
        return [Error()]


kit.register(Jitter)


class At(tf.estimator.SessionRunHook):
    """Does something after the session's nth step."""

    def __init__(self, step, signal=None, poison=None, pause=0.0):
        self._left, self._signal, self._poison, self._pause = step, signal, poison, pause

    def begin(self):
        if self._poison:
            (variable,) = [each for each in tf.compat.v1.global_variables() if each.op.name == self._poison]
            self._poison = variable.assign(variable * np.nan)

    def after_run(self, run_context, run_values):
        self._left -= 1
        time.sleep(self._pause)
        if self._left == 0 and self._signal:
            os.kill(os.getpid(), self._signal)
        if self._left == 0 and self._poison is not None:
            run_context.session.run(self._poison)
