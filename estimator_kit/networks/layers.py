"""The layers that networks are made of. Each computes in the precision of its input."""

import math
from collections.abc import Sequence

from estimator_kit.compat import tf, tf1
from estimator_kit.compat.convolution import convolve
from estimator_kit.networks.scope import Initializer, Scope, Statistic, constant, normal


def conv(
    scope: Scope,
    x: tf.Tensor,
    filters: int,
    size: int | tuple[int, int] = 3,
    stride: int = 1,
    bias: float | None = None,
    initializer: Initializer | None = None,
) -> tf.Tensor:
    """[batch, height, width, channels] -> [batch, height / stride, width / stride, filters].

    Pads both sides equally at any stride, as PyTorch and slim do. `bias` is the bias's initial value.
    """
    shape = [*(size if isinstance(size, tuple) else (size, size)), x.shape[-1], filters]
    kernel = scope.variable("kernel", shape, initializer or _fan_in(shape))
    return _add_bias(scope, convolve(x, tf.cast(kernel, x.dtype), stride, scope.run.static_shapes), bias)


def depthwise_conv(scope: Scope, x: tf.Tensor, size: int, stride: int) -> tf.Tensor:
    kernel = scope.variable("depthwise_kernel", [size, size, x.shape[-1], 1], _fan_in([size, size, 1]))
    padded = tf.pad(x, [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]])
    return tf.nn.depthwise_conv2d(padded, tf.cast(kernel, x.dtype), [1, stride, stride, 1], "VALID")


def dense(
    scope: Scope, x: tf.Tensor, units: int, bias: float | None = 0.0, initializer: Initializer | None = None
) -> tf.Tensor:
    """[..., channels] -> [..., units]."""
    shape = [x.shape[-1], units]
    kernel = scope.variable("kernel", shape, initializer or _fan_in(shape))
    rows = x if x.shape.rank == 2 else tf.reshape(x, [-1, shape[0]])
    rows = _add_bias(scope, tf.matmul(rows, tf.cast(kernel, x.dtype)), bias)
    return rows if x.shape.rank == 2 else tf.reshape(rows, [*dimensions(x)[:-1], units])


def _fan_in(shape: Sequence[int]) -> Initializer:
    return normal(math.prod(shape[:-1]) ** -0.5 * 0.6)


def _add_bias(scope: Scope, x: tf.Tensor, initial: float | None) -> tf.Tensor:
    if initial is None:
        return x
    return tf.nn.bias_add(x, tf.cast(scope.variable("bias", [x.shape[-1]], constant(initial)), x.dtype))


def batch_norm(
    scope: Scope,
    x: tf.Tensor,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    gamma: float | None = 1.0,
    valid: tf.Tensor | None = None,
) -> tf.Tensor:
    """Normalises the last axis over the global batch. Rows where `valid` [..., 1] is 0 touch no statistic.

    `gamma` is the initial scale; None leaves out the learned scale and shift.
    """
    shape = [x.shape[-1]]
    parameters = [
        tf.ones(shape) if gamma is None else scope.variable("gamma", shape, constant(gamma)),
        tf.zeros(shape) if gamma is None else scope.variable("beta", shape, constant(0)),
        scope.variable("moving_mean", shape, constant(0), trainable=False),
        scope.variable("moving_variance", shape, constant(1), trainable=False),
    ]
    return normalize(scope, x, parameters, momentum, epsilon, valid)


def normalize(
    scope: Scope,
    x: tf.Tensor,
    parameters: Sequence[tf.Tensor],
    momentum: float,
    epsilon: float,
    valid: tf.Tensor | None = None,
) -> tf.Tensor:
    """Batch norm with given (gamma, beta, moving mean, moving variance)."""
    run, learning = scope.run, uses_batch_statistics(scope)
    if learning and (valid is not None or (run.sync_batch_norm and run.replicas.count > 1)):
        mean, variance, count = moments(scope, tf.cast(x, tf.float32), valid)
        scale = parameters[0] * tf.math.rsqrt(variance + epsilon)
        y = tf.cast((tf.cast(x, tf.float32) - mean) * scale + parameters[1], x.dtype)
        variance *= count / tf.maximum(count - 1, 1)
    else:
        pictures = x if x.shape.rank == 4 else tf.reshape(x, [-1, 1, 1, x.shape[-1]])
        used = parameters[:2] if learning else parameters
        y, mean, variance = tf1.nn.fused_batch_norm(pictures, *used, epsilon=epsilon, is_training=learning)
        y, count = y if x.shape.rank == 4 else tf.reshape(y, dimensions(x)), dimensions(x)[0]
    if learning:
        for leaf, value, old in [("moving_mean", mean, parameters[2]), ("moving_variance", variance, parameters[3])]:
            value = value if isinstance(count, int) else tf.where(count > 0, value, old)  # a batch without rows
            run.statistics.setdefault(scope.name(leaf), []).append(Statistic(value, momentum))
    return y


def uses_batch_statistics(scope: Scope) -> bool:
    """A batch norm does so in training, unless it is frozen."""
    return scope.run.training and not any(scope.run.is_frozen(scope.name(leaf)) for leaf in ("gamma", "moving_mean"))


def moments(scope: Scope, x: tf.Tensor, valid: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Mean, variance and count. Two passes, since E[x²] - E[x]² loses its digits in float32."""
    total = scope.run.replicas.sum if scope.run.sync_batch_norm else list
    axes = list(range(x.shape.rank - 1))
    weight = tf.ones_like(x[..., :1]) if valid is None else tf.cast(valid, tf.float32)
    (sums,) = total([tf.concat([tf.reduce_sum(weight, axes), tf.reduce_sum(x * weight, axes)], 0)])
    count = tf.stop_gradient(sums[0])
    mean = sums[1:] / tf.maximum(count, 1)
    (squares,) = total([tf.reduce_sum(tf.square(x - tf.stop_gradient(mean)) * weight, axes)])
    return mean, squares / tf.maximum(count, 1), count


def layer_norm(scope: Scope, x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Normalises each row of [rows, channels], in float32."""
    gamma, beta = (scope.variable(name, x.shape[1:], constant(start)) for name, start in [("gamma", 1), ("beta", 0)])
    centred = tf.cast(x, tf.float32)
    centred -= tf.reduce_mean(centred, -1, keepdims=True)
    unit = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
    return tf.cast(tf.nn.bias_add(unit * gamma, beta), x.dtype)


def conv_norm_relu(
    scope: Scope, x: tf.Tensor, filters: int, size: int | tuple[int, int] = 3, stride: int = 1
) -> tf.Tensor:
    return tf.nn.relu(batch_norm(scope / "norm", conv(scope / "conv", x, filters, size, stride)))


def dropout(scope: Scope, x: tf.Tensor, rate: float, noise_shape: Sequence[int] | None = None) -> tf.Tensor:
    """Dropout that depends on the step and the example alone, not on its replica or on restarts.

    One row of random integers is drawn for the step, and each example scrambles it by multiplying
    with an odd number of its own. Rows folded into the batch must keep an example's rows together.
    """
    run = scope.run
    if not (run.training and rate):
        return x
    shape = tf.shape(x) if noise_shape is None else tf.stack(noise_shape)
    assert run.example_seeds is not None
    width = tf.reduce_prod(shape) // tf.size(run.example_seeds)
    row = tf.random.stateless_uniform([1, width], scope.seed(), minval=None, maxval=None, dtype=tf.int32)
    noise = row * tf.bitwise.bitwise_or(run.example_seeds, 1)[:, None]
    keep = tf.reshape(noise >= round(rate * (2**32 - 1)) - 2**31, shape)
    return tf.ensure_shape(x * (tf.cast(keep, x.dtype) * (1 / (1 - rate))), x.shape)


def upsample(x: tf.Tensor, factor: int = 2) -> tf.Tensor:
    """Nearest-neighbour enlargement that compiles under XLA and has a fast gradient."""
    return x if factor == 1 else tf.nn.depth_to_space(tf.tile(x, [1, 1, 1, factor**2]), factor)


def dimensions(x: tf.Tensor) -> list[tf.Tensor | int]:
    """The shape, as plain numbers wherever it is known while the graph is built."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]
