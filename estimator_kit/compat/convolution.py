"""Convolution, in whichever of its equal forms oneDNN computes quickly and rightly."""

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.onednn import may_go_wrong_strided

_TINY_MAP, _SMALL_MAP = 16, 144
"""Up to so many output pixels, a matrix product is faster: for a wide convolution, and for a filter's gradient."""
_BY_PRODUCT = "EstimatorKitByProduct"


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int, is_compiled: bool) -> tf.Tensor:
    """Pads both sides equally, at any stride."""
    tall, wide, channels, filters = kernel.shape
    count, height, width, _ = x.shape
    margins = [[tall // 2] * 2, [wide // 2] * 2]
    pixels = -(-height // stride) * -(-width // stride) if tall * wide > 1 and height and width else np.inf
    if pixels <= _TINY_MAP and (height < tall or width < wide or filters >= 512):  # on 2x2, oneDNN is 60 times slower
        windows = _windows(np.pad(_cells(x), margins, constant_values=-1), kernel, stride)
        choose = tf.one_hot(windows.ravel(), height * width, dtype=x.dtype)
        patches = tf.matmul(choose[None], tf.reshape(x, [-1, height * width, channels]))
        rows = tf.matmul(tf.reshape(patches, [-1, tall * wide * channels]), tf.reshape(kernel, [-1, filters]))
        return tf.reshape(rows, [-1, *windows.shape[:2], filters])
    if stride > 1 and may_go_wrong_strided(kernel.shape):
        x, stride = x[:, ::stride, ::stride], 1
    padding = "SAME" if stride == 1 or tall * wide == 1 else "VALID"
    if padding == "VALID":
        x = tf.pad(x, [[0, 0], *margins, [0, 0]])
    on_cpu = not tf.config.list_physical_devices("GPU")
    if on_cpu and count in (1, None):  # see `with_batch_of_two`; 3-D has no such fault
        volumes = tf.nn.conv3d(tf.expand_dims(x, 1), tf.expand_dims(kernel, 0), [1, 1, stride, stride, 1], padding)
        return tf.squeeze(volumes, 1)
    by_product = on_cpu and not is_compiled and pixels <= _SMALL_MAP and channels >= 64 and x.dtype == tf.bfloat16
    with tf1.get_default_graph().gradient_override_map({"Conv2D": _BY_PRODUCT} if by_product else {}):
        return tf.nn.conv2d(x, kernel, stride, padding)


@tf.RegisterGradient(_BY_PRODUCT)
def _gradients_by_product(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    (x, kernel), strides, padding = op.inputs, op.get_attr("strides"), op.get_attr("padding").decode()
    tall, wide, channels, filters = kernel.shape
    padded = tf.pad(x, [[0, 0], [tall // 2] * 2, [wide // 2] * 2, [0, 0]]) if padding == "SAME" else x
    windows = _windows(_cells(padded), kernel, strides[1])
    patches = tf.gather(tf.reshape(padded, [x.shape[0], -1, channels]), windows.ravel(), axis=1)
    rows = tf.reshape(patches, [-1, tall * wide * channels]), tf.reshape(upstream, [-1, filters])
    by_input = tf1.nn.conv2d_backprop_input(x.shape, kernel, upstream, strides, padding)
    return by_input, tf.reshape(tf.matmul(*rows, transpose_a=True), kernel.shape)


def _cells(x: tf.Tensor) -> np.ndarray:
    """[height, width]: each pixel's number."""
    return np.arange(x.shape[1] * x.shape[2], dtype=np.int32).reshape(x.shape[1:3])


def _windows(cells: np.ndarray, kernel: tf.Tensor, stride: int) -> np.ndarray:
    """[rows, columns, tall, wide]: the cells that each output pixel reads."""
    return np.lib.stride_tricks.sliding_window_view(cells, tuple(kernel.shape[:2]))[::stride, ::stride]
