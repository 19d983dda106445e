"""Checkpoint and SavedModel operations that need private parts of TensorFlow, on both 2.15 and 2.22."""

import types
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2, trackable_object_graph_pb2

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def variable_names(reader: Any) -> dict[str, str]:
    """Returns the original name of each variable in an object-based checkpoint, by its checkpoint key."""
    graph = trackable_object_graph_pb2.TrackableObjectGraph.FromString(reader.get_tensor(OBJECT_GRAPH))
    return {value.checkpoint_key: value.full_name for node in graph.nodes for value in node.attributes}


def whole_variables() -> dict[str, Any]:
    """Returns the name, shape and dtype of the graph's weights and statistics. Partitions count as one variable."""
    v1 = tf.compat.v1
    weights = {id(each) for each in v1.trainable_variables() + v1.model_variables()}
    variables = {}
    for variable in v1.global_variables():
        part = getattr(variable, "_save_slice_info", None)
        name = part.full_name if part else variable.name.removesuffix(":0")
        if id(variable) in weights or name.endswith(("/moving_mean", "/moving_variance")):
            shape = part.full_shape if part else variable.shape.as_list()
            variables[name] = types.SimpleNamespace(name=name, shape=shape, dtype=variable.dtype.base_dtype)
    return variables


def saver_for(variables: dict[str, tf.Variable]) -> Any:
    """Returns a `Saver` for `variables` under the given names. A plain one would restore only the first replica."""
    saveables = {
        name: each._gather_saveables_for_checkpoint()["VARIABLE_VALUE"](name)
        if isinstance(each, tf.distribute.DistributedValues)
        else each
        for name, each in variables.items()
    }
    return tf.compat.v1.train.Saver(saveables, save_relative_paths=True)


def drop_asset_folders(path: str) -> None:
    """Rewrites a `saved_model.pb` without the original paths of its assets. Loaders feed the real ones."""
    with tf.io.gfile.GFile(path, "rb") as file:
        model = saved_model_pb2.SavedModel.FromString(file.read())
    for graph in model.meta_graphs:
        names = {asset.tensor_info.name.partition(":")[0]: asset.filename for asset in graph.asset_file_def}
        for node in graph.graph_def.node:
            if node.name in names and node.op == "Const":
                node.attr["value"].tensor.string_val[:] = [names[node.name].encode()]
    with tf.io.gfile.GFile(path, "wb") as file:
        file.write(model.SerializeToString())
