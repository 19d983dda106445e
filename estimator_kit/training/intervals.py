"""When to save, evaluate and log."""

from dataclasses import dataclass

from estimator_kit.experiment.experiment import Experiment

_SAFETY_SECONDS = 600.0


@dataclass(frozen=True)
class Intervals:
    """With nothing configured: ten evaluated checkpoints in a run, and one at least every ten minutes."""

    save_steps: int | None
    save_seconds: float | None
    evaluate_steps: int | None
    log_steps: int

    @classmethod
    def of(cls, experiment: Experiment) -> "Intervals":
        config, timeline = experiment.config, experiment.timeline
        saving, evaluation = config.checkpoint, config.evaluation
        tenth = max(1, -(-timeline.total_steps // 10))
        save = timeline.steps(saving.save_steps, saving.save_epochs)
        evaluate = timeline.steps(evaluation.every_steps, evaluation.every_epochs) or save or tenth
        return cls(
            save_steps=save or (None if saving.save_seconds else evaluate),
            save_seconds=saving.save_seconds or (None if save else _SAFETY_SECONDS),
            evaluate_steps=None if experiment.evaluation_mode == "none" else evaluate,
            log_steps=config.log_steps or min(100, max(1, timeline.total_steps // 20)),
        )


def is_due(every: int | None, previous: int, step: int) -> bool:
    """Whether a multiple of `every` was reached. One session call may take several steps."""
    return every is not None and step // every > previous // every
