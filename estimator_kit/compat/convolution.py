"""2-D convolution, in whichever equivalent form oneDNN computes quickly and correctly.

- Tiny feature maps use a matrix product: on 2x2, oneDNN is 60 times slower. Used on 2.15 and 2.22.
- Strided 1x1 kernels subsample first, because of the wrong gradient in `onednn`. 2.15 and 2.22 need it.
- A batch that may hold one image uses Conv3D, which lacks the slow path in `batch_of_one`. 2.22 needs it.
- In bfloat16, the filter gradient on small maps is a matrix product, which is faster. Used on 2.15 and 2.22.
"""

import numpy as np

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.onednn import may_go_wrong_strided

_TINY_MAP, _SMALL_MAP = 16, 144
"""Up to so many output pixels, a matrix product is faster: for a wide convolution, and for a filter's gradient."""
_BY_PRODUCT = "EstimatorKitByProduct"


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int, is_compiled: bool) -> tf.Tensor:
    """Convolves `x` with `kernel`, padding both sides equally at any stride.

    Args:
        x: [batch, height, width, channels].
        kernel: [kernel height, kernel width, channels, filters].
        stride: The same along both axes.
        is_compiled: Whether XLA compiles the graph, in which case the gradient is left to it.

    Returns:
        [batch, ceil(height / stride), ceil(width / stride), filters].
    """
    k_height, k_width, channels, filters = kernel.shape
    batch, height, width, _ = x.shape
    pads = [[k_height // 2] * 2, [k_width // 2] * 2]
    pixels = -(-height // stride) * -(-width // stride) if k_height * k_width > 1 and height and width else np.inf
    if pixels <= _TINY_MAP and (height < k_height or width < k_width or filters >= 512):
        windows = _windows(np.pad(_pixel_indices(x), pads, constant_values=-1), kernel, stride)
        selection = tf.one_hot(windows.ravel(), height * width, dtype=x.dtype)
        patches = tf.matmul(selection[None], tf.reshape(x, [-1, height * width, channels]))
        rows = tf.matmul(tf.reshape(patches, [-1, k_height * k_width * channels]), tf.reshape(kernel, [-1, filters]))
        return tf.reshape(rows, [-1, *windows.shape[:2], filters])
    if stride > 1 and may_go_wrong_strided(kernel.shape):
        x, stride = x[:, ::stride, ::stride], 1
    padding = "SAME" if stride == 1 or k_height * k_width == 1 else "VALID"
    if padding == "VALID":
        x = tf.pad(x, [[0, 0], *pads, [0, 0]])
    on_cpu = not tf.config.list_physical_devices("GPU")
    if on_cpu and batch in (1, None):
        volumes = tf.nn.conv3d(tf.expand_dims(x, 1), tf.expand_dims(kernel, 0), [1, 1, stride, stride, 1], padding)
        return tf.squeeze(volumes, 1)
    by_product = on_cpu and not is_compiled and pixels <= _SMALL_MAP and channels >= 64 and x.dtype == tf.bfloat16
    with tf1.get_default_graph().gradient_override_map({"Conv2D": _BY_PRODUCT} if by_product else {}):
        return tf.nn.conv2d(x, kernel, stride, padding)


@tf.RegisterGradient(_BY_PRODUCT)
def _gradients_by_product(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    (x, kernel), strides, padding = op.inputs, op.get_attr("strides"), op.get_attr("padding").decode()
    k_height, k_width, channels, filters = kernel.shape
    padded = tf.pad(x, [[0, 0], [k_height // 2] * 2, [k_width // 2] * 2, [0, 0]]) if padding == "SAME" else x
    windows = _windows(_pixel_indices(padded), kernel, strides[1])
    patches = tf.gather(tf.reshape(padded, [x.shape[0], -1, channels]), windows.ravel(), axis=1)
    rows = tf.reshape(patches, [-1, k_height * k_width * channels]), tf.reshape(upstream, [-1, filters])
    by_input = tf1.nn.conv2d_backprop_input(x.shape, kernel, upstream, strides, padding)
    return by_input, tf.reshape(tf.matmul(*rows, transpose_a=True), kernel.shape)


def _pixel_indices(x: tf.Tensor) -> np.ndarray:
    """Returns the flat index of each pixel: [height, width]."""
    return np.arange(x.shape[1] * x.shape[2], dtype=np.int32).reshape(x.shape[1:3])


def _windows(indices: np.ndarray, kernel: tf.Tensor, stride: int) -> np.ndarray:
    """Returns the pixel indices that each output pixel reads: [rows, columns, kernel height, kernel width]."""
    return np.lib.stride_tricks.sliding_window_view(indices, tuple(kernel.shape[:2]))[::stride, ::stride]
