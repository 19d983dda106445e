"""The names under which checkpoints hold variables."""

import types
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import trackable_object_graph_pb2

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def variable_names(reader: Any) -> dict[str, str]:
    """The name that each variable had when it was saved, by its key in the checkpoint."""
    graph = trackable_object_graph_pb2.TrackableObjectGraph.FromString(reader.get_tensor(OBJECT_GRAPH))
    return {value.checkpoint_key: value.full_name for node in graph.nodes for value in node.attributes}


def whole_variables() -> dict[str, Any]:
    """The graph's weights and statistics, without slots or the step. A partitioned variable counts as one."""
    v1 = tf.compat.v1
    weights = {id(each) for each in v1.trainable_variables() + v1.model_variables()}
    found = {}
    for variable in v1.global_variables():
        part = getattr(variable, "_save_slice_info", None)
        name = part.full_name if part else variable.name.removesuffix(":0")
        if id(variable) in weights or name.endswith(("/moving_mean", "/moving_variance")):
            shape = part.full_shape if part else variable.shape.as_list()
            found[name] = types.SimpleNamespace(name=name, shape=shape, dtype=variable.dtype.base_dtype)
    return found


def saver_for(variables: dict[str, tf.Variable]) -> Any:
    """A saver under the given names. Given a plain dict, TensorFlow's restores only the first replica's copies."""
    saveables = {
        name: each._gather_saveables_for_checkpoint()["VARIABLE_VALUE"](name)
        if isinstance(each, tf.distribute.DistributedValues)
        else each
        for name, each in variables.items()
    }
    return tf.compat.v1.train.Saver(saveables, save_relative_paths=True)
