from hypothesis import given
from hypothesis import strategies as st

from estimator_kit.evaluation.options import EarlyStop
from estimator_kit.optimization.learning_rate import Plateau
from estimator_kit.run_dir.records import CheckpointInfo, EvalRecord, Monitor
from estimator_kit.training import decisions
from estimator_kit.training.options import Checkpointing

LOSS = Monitor("loss", higher_is_better=False)


def history(losses, multipliers=None):
    pairs = zip(losses, multipliers or [1.0] * len(losses), strict=True)
    return [
        EvalRecord(step, {"loss": loss}, 1, multiplier=multiplier) for step, (loss, multiplier) in enumerate(pairs, 1)
    ]


def inline(losses, **rule):
    """The decays of a trainer that hears of each evaluation at once."""
    multipliers, decays = [], []
    for count in range(1, len(losses) + 1):
        multipliers.append(decays[-1].multiplier if decays else 1.0)
        decays = decisions.plateau_decays(history(losses[:count], multipliers), LOSS, Plateau(factor=0.5, **rule), 1.0)
    return [(decay.step, decay.multiplier) for decay in decays]


def test_best_is_the_earliest_and_never_nan():
    assert LOSS.best(history([float("nan"), 2, 1, 1])).step == 3
    assert Monitor("loss", True).best(history([1, 2, 2])).step == 2


def test_patience_threshold_cooldown_and_floor():
    assert inline([5, 6, 4, 6, 6, 6, 6], patience=2) == [(5, 0.5), (7, 0.25)]
    assert inline([5, 4.95, 4.91], patience=2, threshold=0.1) == [(3, 0.5)]
    assert inline([5] * 6, patience=1, cooldown=2) == [(2, 0.5), (5, 0.25)]
    assert inline([5] * 6, patience=1, floor=0.3) == [(2, 0.5), (3, 0.3)]


@given(st.lists(st.floats(0, 9), max_size=30), st.integers(1, 3))
def test_checkpoints_trained_at_one_rate_cause_one_decay_at_most(losses, patience):
    assert len(decisions.plateau_decays(history(losses), LOSS, Plateau(patience=patience, factor=0.5), 1.0)) <= 1


def test_an_early_stop_stands_when_later_records_improve():
    assert decisions.early_stop(history([3, 4, 2, 4]), LOSS, EarlyStop(patience=2)) is None
    assert decisions.early_stop(history([3, 4, 4, 1]), LOSS, EarlyStop(patience=2)).step == 3


def test_retention_keeps_newest_best_unscored_and_hourly():
    checkpoints = [CheckpointInfo(step, saved_at=step * 1000.0) for step in range(1, 11)]
    for hours, kept in [(None, {3, 6, 7, 9, 10}), (1.0, {1, 3, 4, 6, 7, 8, 9, 10})]:
        rule = Checkpointing(keep=2, max_unscored=2, keep_every_hours=hours)
        assert decisions.retained(checkpoints, rule, best_step=3, unscored=[5, 6, 7]) == kept
