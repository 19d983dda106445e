"""Which metric picks the best checkpoint, decays the rate and stops the run, and in which direction."""

import re
from dataclasses import dataclass

from estimator_kit.errors import UserError, suggest
from estimator_kit.evaluation.options import Evaluation
from estimator_kit.optimization.learning_rate import Plateau
from estimator_kit.run_dir.records import Monitor

_LOWER = re.compile(r"(^|[_/])(loss|error|mse|mae|rmse|perplexity)($|[_/])")
_HIGHER = re.compile(r"(^|[_/])(accuracy|auc|precision|recall|f1|iou)($|[_/])")


@dataclass(frozen=True)
class Monitors:
    best: Monitor
    plateau: Monitor
    early_stop: Monitor

    @property
    def names(self) -> set[str]:
        return {self.best.name, self.plateau.name, self.early_stop.name}

    def require_in(self, metrics: dict[str, float]) -> None:
        """Refuses an evaluation that lacks a monitored metric."""
        for name in sorted(self.names - metrics.keys()):
            raise UserError(f"monitor: the evaluation has no metric '{name}'. {suggest(name, metrics)}")


def find_monitors(evaluation: Evaluation, plateau: Plateau | None, metrics: dict[str, bool] | None) -> Monitors:
    """Resolves the three monitors. `metrics` tells whether more of each is better; None if only evaluating tells."""
    known = {"loss": False} | (metrics or {})

    def monitor(key: str, name: str) -> Monitor:
        if name not in known and metrics is not None:
            raise UserError(f"{key}: the model has no metric '{name}'. {suggest(name, known)}")
        if name in evaluation.directions:
            return Monitor(name, evaluation.directions[name] == "higher")
        if name not in known and bool(_LOWER.search(name)) == bool(_HIGHER.search(name)):
            raise UserError(
                f"{key}: is more or less of '{name}' better? Set evaluation.directions: {{{name}: higher}} or lower."
            )
        return Monitor(name, known.get(name, bool(_HIGHER.search(name))))

    best = monitor("evaluation.monitor", evaluation.monitor)
    return Monitors(
        best,
        monitor("learning_rate.plateau.monitor", (plateau and plateau.monitor) or best.name),
        monitor(
            "evaluation.early_stop.monitor", (evaluation.early_stop and evaluation.early_stop.monitor) or best.name
        ),
    )
