import itertools

import numpy as np
import pytest

from estimator_kit.compat import tf
from estimator_kit.optimization.loss_scale import LossScale
from estimator_kit.run_dir.tensors import TRAINING_STATE
from tests.support import assert_same, everything, records, train

SCALE = TRAINING_STATE + "loss_scale"


def test_an_overflow_skips_the_step_and_halves_the_scale_until_training_recovers(run):
    """The toy's first gradients are above 2, and times 2**15 they exceed float16's largest number, 65,504."""
    settings = [
        "train_steps=40",
        "checkpoint={save_steps: 1, keep: 50}",
        "evaluation={at_start: true, every_steps: 40}",
    ]
    train(run, "runtime.precision=float16", *settings)
    states = [everything(run, step) for step in range(41)]
    scales = [float(state.pop(SCALE)) for state in states]
    assert scales[:2] == [2**15, 2**14]
    for step, (before, after) in enumerate(itertools.pairwise(states)):
        if scales[step + 1] == scales[step]:
            assert (before["head/kernel"] != after["head/kernel"]).any()
        else:
            assert scales[step + 1] == scales[step] / 2
            counters = {name: after[name] for name in ("global_step", TRAINING_STATE + "calm_steps")}
            assert_same(before | counters, after)  # weights, optimiser slots and batch-norm statistics
    first, last = (record.metrics["loss"] for record in records(run))
    assert last < first / 4


@pytest.mark.parametrize(
    ("before", "norm", "after", "updates"),
    [  # (scale, steps since it last changed)
        ((8, 5), 1.0, (8, 6), 1),
        ((8, 1999), 1.0, (16, 0), 1),
        ((8, 1999), np.inf, (4, 0), 0),
        ((8, 5), np.nan, (4, 0), 0),
        ((1, 5), np.nan, (1, 6), 1),
    ],
)
def test_the_scale_follows_its_rule(before, norm, after, updates):
    state = {"loss_scale": tf.Variable(float(before[0])), "calm_steps": tf.Variable(float(before[1]))}
    count = tf.Variable(0)

    @tf.function(autograph=False)
    def step():
        LossScale(lambda name, _: state[name]).unless_overflow(tf.constant(norm), lambda: tf.group(count.assign_add(1)))

    step()
    assert tuple(map(float, state.values())) == after and int(count) == updates
