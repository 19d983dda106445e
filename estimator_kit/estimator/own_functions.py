"""Runs a user's own Estimator functions unchanged: the classes `ModelFn` and `InputFn`, and their backend."""

import copy
import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from estimator_kit import files
from estimator_kit.compat import tf
from estimator_kit.compat.checkpoints import drop_asset_folders, whole_variables
from estimator_kit.compat.paths import literal_prefix
from estimator_kit.config import importing
from estimator_kit.errors import UserError
from estimator_kit.estimator.backend import Backend, Conflicts
from estimator_kit.estimator.graph import TrainingGraph
from estimator_kit.estimator.probe import Probe, probe_estimator
from estimator_kit.estimator.train_step import Recipe
from estimator_kit.export.predictor import LoadedModel
from estimator_kit.inputs.base import TRAIN, VALIDATION, Data, Prepared
from estimator_kit.inputs.formats import writers
from estimator_kit.inputs.source import Example, Facts, Source
from estimator_kit.metrics.base import Row
from estimator_kit.model_fns.base import Accepts, ExportSpec, Model
from estimator_kit.registry import register
from estimator_kit.run_dir import modules
from estimator_kit.run_dir.directory import Checkpoint
from estimator_kit.runtime.strategy import Placement

_MODES = tf.estimator.ModeKeys


@register
class ModelFn(Model):
    """Runs an Estimator `model_fn` unchanged."""

    inputs = ()
    accepts = Accepts(stacks=None)

    function: importing.Reference
    """`package.module:name` or `file.py:name`."""
    params: dict[str, Any] = {}
    """What the functions find in `params`."""
    serving_input_fn: importing.Reference | None = None
    """Without it, nothing is exported."""
    labels: str | None = None
    """With one of the kit's data classes, the field that the function gets as its labels."""

    def export_spec(self) -> ExportSpec:
        return ExportSpec()

    def write(self, output: str, results: Iterable[tuple[Example, Row]], data: Data) -> None:
        writers.write_table(output, (row for _, row in results))


@register
class InputFn(Data):
    """Runs Estimator input functions unchanged. Each is `package.module:name` or `file.py:name`."""

    train: importing.Reference
    """It must last for `train_steps`."""
    eval: importing.Reference | None = None
    """It must come to an end, or be capped by `evaluation.max_batches`."""
    predict: importing.Reference | None = None
    """It finds the `--input` path in `params["input"]`."""

    def conflicts(self) -> dict[str, str]:
        return {"transforms": "cannot take effect: the input functions make the batches."} if self.transforms else {}

    def prepare(self) -> Prepared:
        return Prepared({})


def _input_functions(data: Data) -> dict[str, Callable[..., Any]]:
    named = {TRAIN: data.train, VALIDATION: data.eval, "predict": data.predict} if isinstance(data, InputFn) else {}
    return {split: importing.resolve(reference) for split, reference in named.items() if reference}


class FunctionBackend(Backend):
    """Trains, evaluates, exports and predicts with Estimator's own methods."""

    model: ModelFn
    graph_class = TrainingGraph
    unused_sections = ("optimizer", "learning_rate", "update")

    @classmethod
    def conflicts(cls, model: Model, data: Data, is_set: Callable[[str], Any]) -> Conflicts:
        if not isinstance(model, ModelFn):
            yield "data.class", f"{model.name} needs listed examples; input functions go with ModelFn."
            return
        decided = (*cls.unused_sections, "runtime.precision", "runtime.sync_batch_norm", "runtime.xla")
        for key in filter(is_set, decided):
            yield key, "cannot take effect: the model's own model_fn decides how it trains."
        if not model.serving_input_fn and is_set("export.checkpoint") in ("latest", "every"):
            yield "export.checkpoint", "cannot take effect without model.serving_input_fn."
        if functions := _input_functions(data):
            for key in filter(is_set, ("epochs", "checkpoint.save_epochs", "evaluation.every_epochs")):
                yield key, "needs the number of examples, which an input function does not tell. Give steps."
            for key in filter(is_set, ("evaluation.batch_size", "runtime.cache_gigabytes")):
                yield key, "cannot take effect: the input functions make the batches."
            is_passed = "params" in inspect.signature(functions[TRAIN]).parameters and "batch_size" not in model.params
            if is_set("batch_size") and not is_passed:
                yield "batch_size", "cannot take effect unless data.train takes params, and model.params lacks it."

    @classmethod
    def facts(cls, data: Data, find: Callable[[], Facts]) -> Facts:
        return Facts(counts=dict.fromkeys(_input_functions(data))) if isinstance(data, InputFn) else find()

    def can_export(self) -> bool:
        return self.model.serving_input_fn is not None

    def spec(self, features: Any, labels: Any, mode: str, params: dict[str, Any], config: Any, recipe: Recipe) -> Any:
        if self.model.labels and mode != _MODES.PREDICT:
            features = dict(features)
            labels = features.pop(self.model.labels)
        offered = {"labels": labels, "mode": mode, "params": params, "config": config}
        spec = importing.call_with(importing.resolve(self.model.function), offered, features=features)
        if recipe.warm_starter and mode == _MODES.TRAIN:
            recipe.warm_starter(whole_variables())
        return spec

    def params(self) -> dict[str, Any]:
        return copy.deepcopy(self.model.params)

    def run_config(self, placement: Placement) -> dict[str, Any]:
        return {"one_op_at_a_time": False, "summary_steps": self.recipe.log_steps}

    def probe(self, saved: Probe | None = None) -> Probe:
        estimator = self.estimator(tempfile.gettempdir(), Placement())
        return probe_estimator(estimator, self.train_input(), (saved or {}).get("inputs"))

    def code(self) -> list[Any]:
        return [importing.resolve(self.model.function), *_input_functions(self.data).values()]

    def preload(self, splits: Sequence[str]) -> None:
        if not isinstance(self.data, InputFn):
            super().preload(splits)

    def train_input(self) -> Callable[..., Any]:
        return _input_functions(self.data).get(TRAIN) or super().train_input()

    def eval_input(self, split: str, placement: Placement) -> tuple[Callable[..., Any], int | None]:
        if function := _input_functions(self.data).get(split):
            limit = self.datasets.eval_limit
            return function, limit and limit // self.datasets.eval_batch_size
        return super().eval_input(split, placement)

    def write_module(self, model: Model, prefix: str, folder: str) -> dict[str, Any]:
        if not self.model.serving_input_fn:
            raise UserError("A ModelFn is exported through model.serving_input_fn, which is not set.")
        receiver, scratch = importing.resolve(self.model.serving_input_fn), f"{folder}/new"
        estimator = self.estimator(tempfile.gettempdir(), Placement())
        with files.writing(folder):
            written = estimator.export_saved_model(scratch, receiver, checkpoint_path=literal_prefix(prefix))
        files.move(os.fsdecode(written), folder)
        files.remove(scratch)
        drop_asset_folders(os.path.join(folder, modules.GRAPH))
        tf.saved_model.load(folder)
        return {"variables": []}

    def load(self, model: Model, checkpoint: Checkpoint) -> LoadedModel:
        if "predict" not in _input_functions(self.data):
            raise UserError("A ModelFn predicts through the input function data.predict, which is not set.")
        owner = self.estimator(tempfile.gettempdir(), Placement()), checkpoint
        return _LoadedEstimator(model, self.data, checkpoint.step, self.datasets.eval_batch_size, owner=owner)


class _LoadedEstimator(LoadedModel):
    """Predicts with `Estimator.predict`, for whatever the input function `data.predict` reads at a path."""

    def predict(self, example: Example) -> Row:
        raise UserError("A ModelFn predicts through its input function: use predict, or load its export.")

    def open(self, path: str) -> Source:
        return Source([], lambda index: {}, [path])

    def over(self, source: Source, bad: dict[int, str] | None = None) -> Iterator[tuple[Example, Row]]:
        def input_fn(params: dict[str, Any], config: Any) -> Any:
            offered = {"params": params | {"input": source.files[0]}, "config": config, "mode": _MODES.PREDICT}
            return importing.call_with(_input_functions(self.data)["predict"], offered)

        estimator, checkpoint = self.owner
        for row in estimator.predict(input_fn, checkpoint_path=literal_prefix(checkpoint.prefix)):
            yield {}, row if isinstance(row, dict) else {"outputs": row}
