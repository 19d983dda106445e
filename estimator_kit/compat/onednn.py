"""Avoids oneDNN's wrong filter gradient in every convolution of the process. TensorFlow 2.15 and 2.22 need it.

With AVX2, the filter gradient of a strided 1x1 convolution on few channels is wrong, and can corrupt the heap. At
stride 1 it is right, and such a convolution equals an unstrided one on `x[:, ::stride, ::stride]`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import importer, tensor_util
from tensorflow.python.ops import gen_nn_ops

_AttrValue = tf.compat.v1.AttrValue
_OP = "Conv2DBackpropFilter"
_ZERO_PADDING = {"padding": _AttrValue(s=b"EXPLICIT"), "explicit_paddings": _AttrValue(list={"i": [0] * 8})}
"""The same result for a 1x1 kernel, but from TensorFlow's own code: oneDNN is given no op with explicit padding."""


def install() -> None:
    """Patches the op wherever it is built, as by the gradients of `conv2d` and `conv2d_transpose`, or imported."""
    gen_nn_ops.conv2d_backprop_filter = _unstriding(gen_nn_ops.conv2d_backprop_filter)
    for raw_ops in (tf.raw_ops, tf.compat.v1.raw_ops):
        setattr(raw_ops, _OP, gen_nn_ops.conv2d_backprop_filter)
    importer._import_graph_def_internal = _bypassing(importer._import_graph_def_internal)


def may_go_wrong_strided(kernel: tf.TensorShape) -> bool:
    """Whether a kernel of this shape, [height, width, channels, filters], is affected. Unknown sizes may be."""
    height, width, channels, _ = kernel.with_rank(4).as_list()
    return height in (1, None) and width in (1, None) and (channels is None or channels % 8 > 0)


def _unstriding(filter_gradient: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    signature = inspect.signature(filter_gradient)

    @functools.wraps(filter_gradient)
    def guarded(*args: Any, **kwargs: Any) -> tf.Tensor:
        arguments = signature.bind(*args, **kwargs).arguments
        if max(arguments["strides"]) == 1 or tf.compat.as_bytes(arguments["padding"]) == b"EXPLICIT":
            return filter_gradient(**arguments)
        sizes = tf.convert_to_tensor(arguments["filter_sizes"])
        kernel = _as_shape(sizes)
        if not may_go_wrong_strided(kernel):
            return filter_gradient(**arguments)

        def unstrided() -> tf.Tensor:
            sampled = arguments["input"][tuple(slice(None, None, step) for step in arguments["strides"])]
            return filter_gradient(**arguments | {"input": sampled, "strides": [1] * 4})

        if kernel[:2].is_fully_defined():
            return unstrided()
        return tf.cond(tf.reduce_all(tf.equal(sizes[:2], 1)), unstrided, lambda: filter_gradient(**arguments))

    return guarded


def _as_shape(sizes: tf.Tensor) -> tf.TensorShape:
    """What is known of a shape vector while the graph is built."""
    if tf.is_symbolic_tensor(sizes) and sizes.op.type == "ShapeN":
        return sizes.op.inputs[sizes.value_index].shape
    return tensor_util.constant_value_as_shape(sizes)


def _bypassing(import_graph: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps graph import, so that affected ops in a SavedModel or meta graph do not go to oneDNN."""

    @functools.wraps(import_graph)
    def guarded(graph_def: Any, *args: Any, **kwargs: Any) -> Any:
        for function in graph_def.library.function if isinstance(graph_def, tf.compat.v1.GraphDef) else ():
            for node in function.node_def:
                shapes = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else [None]
                if node.op == _OP and _needs_bypass(node, tf.TensorShape(shapes[0])):
                    for name, value in _ZERO_PADDING.items():
                        node.attr[name].CopyFrom(value)
        graph = tf.compat.v1.get_default_graph()
        before = len(graph.get_operations())
        imported = import_graph(graph_def, *args, **kwargs)
        for op in graph.get_operations()[before:]:
            if op.type == _OP and _needs_bypass(op.node_def, op.outputs[0].shape):
                for name, value in _ZERO_PADDING.items():
                    op._set_attr(name, value)
        return imported

    return guarded


def _needs_bypass(node: Any, kernel: tf.TensorShape) -> bool:
    """Whether an imported op is affected: it is strided, float32, channels-last and has such a kernel."""
    attributes = dict(node.attr)
    is_strided = max(attributes["strides"].list.i) > 1
    is_channels_last = attributes.get("data_format", _AttrValue(s=b"NHWC")).s == b"NHWC"
    if not (is_strided and is_channels_last and attributes["T"].type == tf.float32 and may_go_wrong_strided(kernel)):
        return False
    padding = attributes["padding"].s
    return padding == b"VALID" or (padding == b"SAME" and kernel[:2].is_fully_defined())
