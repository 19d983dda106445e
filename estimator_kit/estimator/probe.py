"""Notices edits to a user's code that change what the network computes.

A probe runs the network once, on a dummy input and with dummy weights that follow from the variables' names. It
keeps the variables' shapes and a few values of each output and loss. An edited comment or a new metric changes none.
"""

import contextlib
import hashlib
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import estimator_kit
from estimator_kit import files
from estimator_kit.compat import tf, tf1
from estimator_kit.compat.checkpoints import whole_variables
from estimator_kit.config import importing, paths
from estimator_kit.config.options import Options
from estimator_kit.errors import listing
from estimator_kit.inputs.loader import Arrays
from estimator_kit.inputs.source import spread
from estimator_kit.model_fns.base import Model, forward, loss_terms
from estimator_kit.networks.scope import ForwardContext, Scope, Weights, name_hash
from estimator_kit.transforms.base import Tensors

Probe = dict[str, Any]
BATCH_SIZE, _OPEN_SIDE, _KEPT_VALUES = 2, 32, 16
_TOLERANCE = 1e-3
"""Of an output's largest value. It covers the rounding of other processors and TensorFlow versions."""


def probe_model(model: Model, dummy_batch: Arrays) -> Probe:
    """Probes a model class, in evaluation and in training."""
    weights = Weights(restored=True)
    with tf.Graph().as_default(), tf.device("/cpu:0"):
        batch = {name: tf.constant(rows) for name, rows in dummy_batch.items()}
        outputs = forward(model, Scope(weights, ForwardContext()), batch)
        watched = _named("output", outputs) | _named("prediction", model.predictions(outputs))
        watched |= {f"loss '{name}'": term.total for name, term in loss_terms(model, outputs, batch).items()}
        training = ForwardContext(
            training=True, step_seed=tf.constant(0, tf.int64), example_seeds=tf.range(BATCH_SIZE) * 7919 + 1
        )
        watched |= _named("training output", forward(model, Scope(weights, training), batch))
        return _measure(watched, weights.variables, list(weights.variables.values()))


def probe_estimator(estimator: Any, input_fn: Callable[..., Any], inputs: Any = None) -> Probe:
    """Probes a user's own `model_fn`. `inputs` are those of an earlier probe, which spares calling `input_fn`."""
    mode = tf.estimator.ModeKeys.TRAIN
    if inputs is None:
        with tf.Graph().as_default():
            tf1.train.create_global_step()
            inputs = paths.map_text(str, tf.nest.map_structure(_described, first_batch(estimator, input_fn)))
    try:
        with tf.Graph().as_default(), tf.device("/cpu:0"):
            tf1.train.create_global_step()
            features, labels = (paths.map_text(_dummy_tensor, each) for each in inputs)
            spec = estimator.model_fn(features, labels, mode, estimator.config)
            watched = {"loss": spec.loss} | _named("prediction", spec.predictions or {})
            weights = [each for each in tf1.global_variables() if each.dtype.is_floating]
            return _measure(watched, whole_variables(), weights) | {"inputs": inputs}
    except (ValueError, TypeError, AttributeError, LookupError):  # training itself reports what is really wrong
        return {"variables": {}, "values": {}, "inputs": inputs}


def first_batch(estimator: Any, input_fn: Callable[..., Any]) -> tuple[Any, Any]:
    """Calls a training input function as Estimator does, and returns the tensors of (features, labels)."""
    offered = {"params": estimator.params, "config": estimator.config, "mode": tf.estimator.ModeKeys.TRAIN}
    batch = importing.call_with(input_fn, offered)
    if isinstance(batch, tf.data.Dataset):
        batch = tf1.data.make_initializable_iterator(batch).get_next()
    return (batch[0], batch[1]) if isinstance(batch, tuple | list) else (batch, None)


def probe_changes(old: Probe, new: Probe | None) -> list[str]:
    """Describes how two probes differ. An output that only one of them has is no difference."""
    if not (new and old["variables"]):
        return []
    before, after = old["variables"], new["variables"]
    if differing := [name for name in before | after if before.get(name) != after.get(name)]:
        return [f"the code has changed the variables {listing(differing)}"]
    moved = [name for name, values in old["values"].items() if not _agree(values, new["values"].get(name, values))]
    return [f"the code has changed the {listing(moved)}"] if moved else []


def user_classes(*parts: Any) -> Iterator[type]:
    """Yields the classes of these options, and of those within them, that are not the kit's."""
    for part in parts:
        if isinstance(part, Options):
            bases = (each for each in type(part).__mro__ if issubclass(each, Options))
            yield from (each for each in bases if each.__module__.partition(".")[0] != "estimator_kit")
            yield from user_classes(*vars(part).values())
        elif isinstance(part, list):
            yield from user_classes(*part)


def code_digest(config: Options, functions: list[Any]) -> str:
    """Hashes the kit's version and the Python files beside the user's code, to tell whether old scores need a check."""
    named = {inspect.getmodule(each) for each in (*user_classes(config), *functions)}
    folders = {Path(path).parent for each in named if (path := getattr(each, "__file__", None))}
    modules = list(sys.modules.values()) if folders else []
    loaded = {Path(getattr(each, "__dict__", {}).get("__file__") or "") for each in modules}
    contents = sorted({files.digest(str(path)) for path in loaded if path.parent in folders and path.is_file()})
    return hashlib.sha256(repr([estimator_kit.__version__, contents]).encode()).hexdigest()[:32]


def _measure(watched: Tensors, variables: dict[str, Any], weights: list[tf.Variable]) -> Probe:
    """Runs the graph twice, and keeps the outputs that do not depend on stateful randomness."""
    watched = {name: each for name, each in watched.items() if isinstance(each, tf.Tensor) and each.dtype.is_floating}
    names = {id(each): name for name, each in variables.items()}
    feeds = {each.initializer.inputs[1]: _weight(names.get(id(each), each.op.name), each) for each in weights}
    config = tf1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    runs: list[dict[str, list[Any]]] = [{}, {}]
    with tf1.Session(config=config) as session, contextlib.suppress(tf.errors.OpError):  # it may refuse dummy input
        session.run(tf1.tables_initializer())
        for run in runs:
            session.run([tf1.global_variables_initializer(), tf1.local_variables_initializer()], feeds)
            run |= {name: _sample(values) for name, values in session.run(watched).items()}
    return {
        "variables": {name: [int(side) for side in each.shape] for name, each in variables.items()},
        "values": {name: values for name, values in runs[1].items() if _agree(values, runs[0][name], 1e-5)},
    }


def _weight(name: str, variable: tf.Variable) -> np.ndarray:
    """Positive vectors, since they may be variances, and kernels that keep the scale of their input."""
    shape, random = variable.shape.as_list(), np.random.RandomState(name_hash(name))
    values = random.uniform(0.25, 1, shape) if len(shape) < 2 else random.uniform(-1.7, 1.7, shape)
    return (values / math.sqrt(max(1, math.prod(shape[:-1])))).astype(variable.dtype.base_dtype.as_numpy_dtype)


def _sample(values: np.ndarray) -> list[Any]:
    flat = np.ravel(values).astype(float)
    flat = np.where(np.isfinite(flat), flat, 0)
    return [np.abs(flat).mean(), *flat[spread(len(flat), _KEPT_VALUES)]] if len(flat) else []


def _agree(left: list[float], right: list[float], tolerance: float = _TOLERANCE) -> bool:
    scale = max(map(abs, left), default=0)
    return len(left) == len(right) and np.allclose(left, right, 0, tolerance * scale + 1e-6)


def _named(kind: str, outputs: Any) -> Tensors:
    return {f"{kind} '{key}'": each for key, each in outputs.items()} if isinstance(outputs, dict) else {kind: outputs}


def _described(tensor: Any) -> str | None:
    """Writes a tensor's type and shape as text, such as `sparse int64:2,32`."""
    if tensor is None:
        return None
    sides = tensor.shape.as_list() if tensor.shape.rank is not None else [None]
    shape = ",".join(str(side or (_OPEN_SIDE if axis else BATCH_SIZE)) for axis, side in enumerate(sides))
    kind = {tf.SparseTensor: "sparse ", tf.RaggedTensor: "ragged "}.get(type(tensor), "")
    return f"{kind}{tensor.dtype.name}:{shape}"


def _dummy_tensor(description: str) -> Any:
    kind, _, rest = description.rpartition(" ")
    dtype, _, sides = rest.partition(":")
    noise = np.random.RandomState(0).uniform(0, 1, [int(side) for side in sides.split(",") if side])
    if dtype == "string":
        dense = tf.fill(noise.shape, "1")
    else:
        dense = tf.cast(noise if tf.as_dtype(dtype).is_floating else noise.round(), dtype)
    return {"sparse": tf.sparse.from_dense, "ragged": tf.RaggedTensor.from_tensor}.get(kind, tf.identity)(dense)
