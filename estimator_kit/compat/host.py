"""Runs TensorFlow code from Python whether or not the caller is inside an Estimator's graph."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from estimator_kit.compat import tf, tf1

T = TypeVar("T")


def eagerly(function: Callable[[], T]) -> T:
    """Returns `function()`, run in eager mode. In graph mode, which is per thread, it runs in a new thread."""
    if tf.executing_eagerly():
        return function()
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function).result()
    finally:
        pool.shutdown(wait=False)


def host_function(function: Callable[[dict[str, Any]], Any], specs: dict[str, Any]) -> Callable[[Any], Any]:
    """Builds `function` once for inputs like `specs`. Returns a thread-safe function of a dict of NumPy arrays."""
    with tf.Graph().as_default() as graph:
        inputs = {name: tf1.placeholder(spec.dtype, spec.shape) for name, spec in specs.items()}
        outputs = function(dict(inputs))
    config = tf1.ConfigProto(inter_op_parallelism_threads=-1, device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    session = tf1.Session(graph=graph, config=config)
    return lambda arrays: session.run(outputs, {tensor: arrays[name] for name, tensor in inputs.items()})
