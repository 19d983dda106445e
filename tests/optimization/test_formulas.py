"""Optimisers and schedules against NumPy versions of their formulas."""

import math

import numpy as np
import pytest

from estimator_kit.compat import tf
from estimator_kit.optimization.learning_rate import LearningRate
from estimator_kit.optimization.optimizers import Optimizer, VariableUpdate
from estimator_kit.optimization.timeline import Timeline
from estimator_kit.optimization.update import Update


def follow(name, options, w, gradients, rate, decays):
    m = v = top = np.zeros_like(w)
    decay = options.get("weight_decay", 0) * decays
    for t, g in enumerate(gradients, 1):
        if name == "SGD":
            m = 0.9 * m + g
            w = w * (1 - rate * decay) - rate * (g + 0.9 * m if options.get("nesterov") else m)
            continue
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        top = np.maximum(top, v) if name == "AMSGrad" else v
        if name == "LAMB":
            r = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-3) + decay * w
            w = w - rate * (np.linalg.norm(w) / np.linalg.norm(r) if decays else 1) * r
        else:
            w = w * (1 - rate * decay) - rate * math.sqrt(1 - 0.99**t) / (1 - 0.9**t) * m / (np.sqrt(top) + 1e-3)
    return w


ADAM = {"beta2": 0.99, "epsilon": 1e-3}


@pytest.mark.parametrize("decays", [True, False])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"nesterov": True}),
        ("Adam", ADAM),
        *[(name, ADAM | {"weight_decay": 0.1}) for name in ("AdamW", "AMSGrad", "LAMB")],
    ],
)
def test_optimizer(name, options, decays):
    random = np.random.RandomState(0)
    start, gradients = random.randn(3, 2), random.randn(100, 3, 2) * np.linspace(2, 0.1, 100)[:, None, None]
    optimizer = Optimizer.model_validate({"class": name, **options})
    variable, slots = tf.Variable(start, dtype=tf.float32), [tf.Variable(tf.zeros([3, 2])) for _ in optimizer.slots]
    for count, gradient in enumerate(gradients.astype(np.float32), 1):
        optimizer.apply(
            VariableUpdate(variable, tf.constant(gradient), slots, tf.constant(0.01), tf.constant(count * 1.0), decays)
        )
    np.testing.assert_allclose(variable, follow(name, options, start, gradients, 0.01, decays), atol=2e-5)


def wave(x):
    return (1 + math.cos(math.pi * x)) / 2


SCHEDULES = [  # (options, share at step t of the run, s steps after the warm-up, n steps from there to the end)
    ({"class": "Constant"}, lambda t, s, n: 1),
    ({"class": "Step", "at_epochs": [1.5, 3], "factor": 0.5}, lambda t, s, n: 0.5 ** ((t >= 15) + (t >= 30))),
    ({"class": "Exponential", "decay_steps": 7, "factor": 0.8}, lambda t, s, n: 0.8 ** (s // 7)),
    ({"class": "Exponential", "decay_epochs": 1, "staircase": False}, lambda t, s, n: 0.1 ** (s / 10)),
    ({"class": "Cosine", "floor": 0.1}, lambda t, s, n: 0.1 + 0.9 * wave(s / n)),
    (
        {"class": "Cosine", "decay_steps": 12, "restarts": True, "restart_factor": 0.6, "floor": 0.01},
        lambda t, s, n: 0.01 + 0.99 * 0.6 ** (s // 12) * wave(s % 12 / 12),
    ),
    ({"class": "Polynomial", "power": 2, "decay_steps": 20}, lambda t, s, n: max(0, 1 - s / 20) ** 2),
    ({"class": "Polynomial"}, lambda t, s, n: 1 - s / n),
]


@pytest.mark.parametrize(("total", "warmup"), [(50, 0), (50, 20), (50, 50), (1, 0), (1, 1)])
@pytest.mark.parametrize(("schedule", "share"), SCHEDULES)
def test_schedule(schedule, share, total, warmup):
    settings = {"base": 0.1, "reference_batch_size": 8, "warmup_steps": warmup, "warmup_from": 0.01}
    rate = LearningRate.model_validate({**settings, "schedule": schedule})
    left = max(1, total - warmup)
    joint = 0.4 * share(warmup, 0, left)
    expected = [
        0.01 + (joint - 0.01) * (t + 1) / warmup if t < warmup else 0.4 * share(t, t - warmup, left)
        for t in range(total)
    ]
    np.testing.assert_allclose([rate.at(t, Timeline(total, 10, 32)) for t in range(total)], expected, rtol=1e-6)


def test_clipping_by_tensor_and_by_global_norm():
    gradients = [tf.constant([3.0, 0.0]), tf.constant([0.0, 4.0])]
    np.testing.assert_allclose(Update(clip_tensor_norm=3.5).clip(gradients), [[3, 0], [0, 3.5]])
    np.testing.assert_allclose(Update(clip_global_norm=1.0).clip(gradients), [[0.6, 0], [0, 0.8]], rtol=1e-6)
