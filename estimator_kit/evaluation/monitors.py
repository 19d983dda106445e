"""Which metric picks the best checkpoint, decays the rate and stops the run, and in which direction."""

import re
from dataclasses import dataclass

from estimator_kit.errors import UserError, suggest
from estimator_kit.experiment.config import Config
from estimator_kit.model_fns.base import Model
from estimator_kit.run_dir.records import Monitor

_LOWER = re.compile(r"(^|[_/])(loss|error|mse|mae|rmse|perplexity)($|[_/])")
_HIGHER = re.compile(r"(^|[_/])(accuracy|auc|precision|recall|f1|iou)($|[_/])")


@dataclass(frozen=True)
class Monitors:
    best: Monitor
    plateau: Monitor
    early_stop: Monitor


def find_monitors(config: Config, model: Model, evaluation_mode: str) -> Monitors:
    evaluation, plateau = config.evaluation, config.learning_rate.plateau
    known = {"loss": False} | {name: metric.higher_is_better for metric in model.metrics() for name in metric.names}

    def monitor(key: str, name: str) -> Monitor:
        if name not in known and not model.has_own_model_fn:
            raise UserError(f"{key}: {model.name} has no metric '{name}'. {suggest(name, known)}")
        if name in evaluation.directions:
            return Monitor(name, evaluation.directions[name] == "higher")
        if name not in known and bool(_LOWER.search(name)) == bool(_HIGHER.search(name)):
            raise UserError(
                f"{key}: is more or less of '{name}' better? Set evaluation.directions: {{{name}: higher}} or lower."
            )
        return Monitor(name, known.get(name, bool(_HIGHER.search(name))))

    if evaluation_mode == "none" and evaluation.early_stop:
        raise UserError(
            "evaluation.early_stop needs evaluations, and this run has none. Set evaluation.early_stop=null."
        )
    best = monitor("evaluation.monitor", evaluation.monitor)
    return Monitors(
        best,
        monitor("learning_rate.plateau.monitor", (plateau and plateau.monitor) or best.name),
        monitor(
            "evaluation.early_stop.monitor", (evaluation.early_stop and evaluation.early_stop.monitor) or best.name
        ),
    )
