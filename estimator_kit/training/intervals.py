"""How often to save, evaluate and log."""

from dataclasses import dataclass

from estimator_kit.evaluation.options import Evaluation
from estimator_kit.optimization.timeline import Timeline
from estimator_kit.training.options import Checkpointing

_SAFETY_SECONDS = 600.0


@dataclass(frozen=True)
class Intervals:
    """The steps and times at which the training hook acts."""

    total_steps: int
    save_steps: int | None
    save_seconds: float | None
    evaluate_steps: int | None
    log_steps: int
    save_step_0: bool
    score_step_0: bool
    has_evaluator_job: bool


def find_intervals(
    timeline: Timeline, saving: Checkpointing, evaluation: Evaluation, mode: str, log_steps: int | None
) -> Intervals:
    """Fills in the defaults: ten evaluated checkpoints in a run, and a checkpoint at least every ten minutes."""
    tenth = max(1, -(-timeline.total_steps // 10))
    save = timeline.steps(saving.save_steps, saving.save_epochs)
    evaluate = timeline.steps(evaluation.every_steps, evaluation.every_epochs) or save or tenth
    return Intervals(
        total_steps=timeline.total_steps,
        save_steps=save or (None if saving.save_seconds else evaluate),
        save_seconds=saving.save_seconds or (None if save else _SAFETY_SECONDS),
        evaluate_steps=evaluate if mode != "none" else None,
        log_steps=log_steps or min(100, max(1, timeline.total_steps // 20)),
        save_step_0=evaluation.at_start or saving.warm_start is not None,
        score_step_0=evaluation.at_start,
        has_evaluator_job=mode == "external",
    )


def is_due(every: int | None, previous: int, step: int) -> bool:
    """Whether a multiple of `every` lies in (previous, step]. One session call may take several steps."""
    return every is not None and step // every > previous // every
