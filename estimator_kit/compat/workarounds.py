"""Small workarounds for TensorFlow and Estimator. Each says which versions need it."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import Any

from estimator_kit.compat import tf, tf1


class SharedList(list[str]):
    """A list that `deepcopy` does not copy.

    TensorFlow 2.15 deep-copies a cluster's Estimator before the warm start has listed its variables.
    """

    def __deepcopy__(self, memo: object) -> "SharedList":
        return self


def unbatch_single(*batch: Any) -> Any:
    """Drops the batch axis of a batch of one. TensorFlow 2.15's `Dataset.unbatch` crashes on an empty array."""
    return tf.nest.map_structure(lambda rows: tf.squeeze(rows, 0), batch)


@contextlib.contextmanager
def single_process_tf_config(is_evaluator: bool) -> Iterator[None]:
    """Replaces `TF_CONFIG`, so that a `RunConfig` made in this block runs in this process only.

    Given the real one, Estimator (on 2.15 and 2.22) waits for a server that nobody starts, or refuses a cluster
    without a chief.
    """
    original = os.environ.get("TF_CONFIG")
    evaluator = {"cluster": {"chief": ["unused:0"]}, "task": {"type": "evaluator", "index": 0}}
    if original:
        os.environ["TF_CONFIG"] = json.dumps(evaluator if is_evaluator else {})
    try:
        yield
    finally:
        if original:
            os.environ["TF_CONFIG"] = original


def event_writer(folder: str, suffix: str) -> Any:
    """Returns a `FileWriter` on a new event file whose name ends in `suffix`.

    On 2.15 and 2.22 it cannot be made in eager mode, and two that are made in the same second share a file name.
    """
    with tf.Graph().as_default():
        return tf1.summary.FileWriter(folder, flush_secs=10, filename_suffix=f".{time.time_ns()}{suffix}")


def all_reduce_sum(context: Any, tensors: list[tf.Tensor], differentiable: bool) -> list[tf.Tensor]:
    """Sums each tensor over the replicas of a `tf.distribute.ReplicaContext`.

    In graph mode on 2.15 and 2.22, `context.all_reduce` mistakes the other replicas' variables for its arguments.
    """

    def add_up(strategy: Any, *values: Any) -> Any:
        return strategy.extended.batch_reduce_to("sum", [(value, value) for value in values])

    @tf.custom_gradient
    def with_gradient(local: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return tf.identity(total), lambda grad: (all_reduce_sum(context, [tf.convert_to_tensor(grad)], False)[0], None)

    totals = [tf.stop_gradient(total) for total in context.merge_call(add_up, args=tuple(tensors))]
    return list(map(with_gradient, tensors, totals)) if differentiable else totals
