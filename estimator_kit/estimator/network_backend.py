"""The backend of model classes: the kit's own train step, evaluator and export."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from estimator_kit.estimator import specs
from estimator_kit.estimator.backend import Backend
from estimator_kit.estimator.graph import TrainStepGraph
from estimator_kit.estimator.probe import BATCH_SIZE, Probe, probe_model, user_classes
from estimator_kit.estimator.train_step import Recipe
from estimator_kit.evaluation.scoring import Scores
from estimator_kit.export.predictor import LoadedModel
from estimator_kit.export.saved_model import ModuleWriter
from estimator_kit.export.serving import Serving
from estimator_kit.metrics.base import Metric
from estimator_kit.model_fns.base import Model
from estimator_kit.run_dir.directory import Checkpoint
from estimator_kit.runtime import hardware, strategy
from estimator_kit.runtime.options import Runtime


class NetworkBackend(Backend):
    graph_class = TrainStepGraph

    @classmethod
    def auto_precision(cls, runtime: Runtime) -> str:
        return hardware.fastest_precision(runtime.use_tpu and strategy.wants_tpu(runtime))

    def describe(self) -> str:
        return f"{self.model.name} in {self.recipe.dtype.name}"

    def metric_directions(self) -> dict[str, bool]:
        return {name: metric.higher_is_better for metric in self.model.metrics() for name in metric.names}

    def spec(self, features: Any, labels: Any, mode: str, params: dict[str, Any], config: Any, recipe: Recipe) -> Any:
        return specs.estimator_spec(self.model, features, mode, recipe, params.get("context"))

    def run_config(self, placement: strategy.Placement) -> dict[str, Any]:
        return {"one_op_at_a_time": placement.strategy == "single", "summary_steps": 0}

    def probe(self, saved: Probe | None = None) -> Probe | None:
        if not any(user_classes(self.model, self.data.transforms)):
            return None
        return probe_model(self.model, self.datasets.dummy_batch(BATCH_SIZE, self.datasets.chain))

    def score(self, prefix: str, split: str, extra_metrics: Sequence[Metric] = ()) -> Scores:
        if strategy.evaluation_placement(self.runtime).strategy == "tpu":
            return super().score(prefix, split, extra_metrics)
        return self.evaluator.score(prefix, split, extra_metrics)

    def write_module(self, model: Model, prefix: str, folder: str) -> dict[str, Any]:
        return self._writer.write(model, prefix, folder)

    def load(self, model: Model, checkpoint: Checkpoint) -> LoadedModel:
        serving = Serving(model, self.datasets)
        serving.load(checkpoint.prefix)
        batch_size = self.datasets.eval_batch_size
        return LoadedModel(model, self.data, checkpoint.step, batch_size, serving.signatures, serving)

    @cached_property
    def _writer(self) -> ModuleWriter:
        return ModuleWriter(self.evaluator, {"imports": self.imports, "data": self.data.plain()})
