"""Layers as functions. Each creates its variables in the `Scope` that it gets, and computes in its input's dtype."""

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
    """Applies a 2-D convolution. Both sides are padded equally at any stride, as in PyTorch and slim.

    Args:
        scope: Holds the variables `kernel` and `bias`.
        x: [batch, height, width, channels].
        filters: The number of output channels.
        size: The kernel's size, or its (height, width). Use odd sizes.
        stride: The stride along both axes.
        bias: The initial value of the bias, or None for no bias.
        initializer: For the kernel; by default normal, with standard deviation `0.6 / sqrt(fan_in)`.

    Returns:
        [batch, ceil(height / stride), ceil(width / stride), filters].
    """
    shape = [*(size if isinstance(size, tuple) else (size, size)), x.shape[-1], filters]
    kernel = scope.variable("kernel", shape, initializer or _fan_in(shape))
    return _add_bias(scope, convolve(x, tf.cast(kernel, x.dtype), stride, scope.run.static_shapes), bias)


def depthwise_conv(scope: Scope, x: tf.Tensor, size: int, stride: int) -> tf.Tensor:
    """Convolves each channel with its own kernel, without a bias. It pads as `conv` does.

    Args:
        scope: Holds the variable `depthwise_kernel`.
        x: [batch, height, width, channels].
        size: The kernel's size.
        stride: The stride along both axes.

    Returns:
        [batch, ceil(height / stride), ceil(width / stride), channels].
    """
    kernel = scope.variable("depthwise_kernel", [size, size, x.shape[-1], 1], _fan_in([size, size, 1]))
    padded = tf.pad(x, [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]])
    return tf.nn.depthwise_conv2d(padded, tf.cast(kernel, x.dtype), [1, stride, stride, 1], "VALID")


def dense(
    scope: Scope, x: tf.Tensor, units: int, bias: float | None = 0.0, initializer: Initializer | None = None
) -> tf.Tensor:
    """Applies a fully connected layer to the last axis, without an activation.

    Args:
        scope: Holds the variables `kernel` and `bias`.
        x: [..., channels].
        units: The number of outputs.
        bias: The initial value of the bias, or None for no bias.
        initializer: For the kernel; by default normal, with standard deviation `0.6 / sqrt(channels)`.

    Returns:
        [..., units].
    """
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
    """Applies batch normalisation to the last axis.

    Training uses the statistics of the batch, over all replicas by default, and updates the moving statistics.
    Evaluation and frozen layers use the moving statistics.

    Args:
        scope: Holds the variables `gamma`, `beta`, `moving_mean` and `moving_variance`.
        x: [..., channels].
        momentum: The decay of the moving statistics.
        epsilon: Added to the variance.
        gamma: The initial scale, or None for no learned scale and shift.
        valid: [..., 1]. Positions where it is 0, such as padding, are left out of the statistics.

    Returns:
        A tensor like `x`.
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
    """Applies `batch_norm` with parameters that the caller has created.

    Args:
        scope: The scope of `moving_mean` and `moving_variance`, which training updates.
        x: [..., channels].
        parameters: Gamma, beta, the moving mean and the moving variance, each [channels].
        momentum: The decay of the moving statistics.
        epsilon: Added to the variance.
        valid: [..., 1]. Positions where it is 0 are left out of the statistics.

    Returns:
        A tensor like `x`.
    """
    run, use_batch = scope.run, uses_batch_statistics(scope)
    if use_batch and (valid is not None or (run.sync_batch_norm and run.replicas.count > 1)):
        mean, variance, count = moments(scope, tf.cast(x, tf.float32), valid)
        scale = parameters[0] * tf.math.rsqrt(variance + epsilon)
        y = tf.cast((tf.cast(x, tf.float32) - mean) * scale + parameters[1], x.dtype)
        variance *= count / tf.maximum(count - 1, 1)
    else:
        images = x if x.shape.rank == 4 else tf.reshape(x, [-1, 1, 1, x.shape[-1]])
        used = parameters[:2] if use_batch else parameters
        y, mean, variance = tf1.nn.fused_batch_norm(images, *used, epsilon=epsilon, is_training=use_batch)
        y, count = y if x.shape.rank == 4 else tf.reshape(y, dimensions(x)), dimensions(x)[0]
    if use_batch:
        for leaf, value, old in [("moving_mean", mean, parameters[2]), ("moving_variance", variance, parameters[3])]:
            value = value if isinstance(count, int) else tf.where(count > 0, value, old)  # a batch without rows
            run.statistics.setdefault(scope.name(leaf), []).append(Statistic(value, momentum))
    return y


def uses_batch_statistics(scope: Scope) -> bool:
    """Whether the batch norm in `scope` uses the batch's statistics: in training, unless it is frozen."""
    return scope.run.training and not any(scope.run.is_frozen(scope.name(leaf)) for leaf in ("gamma", "moving_mean"))


def moments(scope: Scope, x: tf.Tensor, valid: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Computes batch statistics, in two passes, since E[x²] - E[x]² is imprecise in float32.

    Args:
        scope: Decides whether the statistics cover all replicas.
        x: [..., channels] of float32.
        valid: [..., 1], 0 at positions to leave out; or None.

    Returns:
        The mean and the biased variance, each [channels], and the number of positions.
    """
    total = scope.run.replicas.sum if scope.run.sync_batch_norm else list
    axes = list(range(x.shape.rank - 1))
    weight = tf.ones_like(x[..., :1]) if valid is None else tf.cast(valid, tf.float32)
    (sums,) = total([tf.concat([tf.reduce_sum(weight, axes), tf.reduce_sum(x * weight, axes)], 0)])
    count = tf.stop_gradient(sums[0])
    mean = sums[1:] / tf.maximum(count, 1)
    (squares,) = total([tf.reduce_sum(tf.square(x - tf.stop_gradient(mean)) * weight, axes)])
    return mean, squares / tf.maximum(count, 1), count


def layer_norm(scope: Scope, x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Applies layer normalisation, computed in float32.

    Args:
        scope: Holds the variables `gamma` and `beta`.
        x: [rows, channels].
        epsilon: Added to the variance.

    Returns:
        A tensor like `x`.
    """
    gamma, beta = (scope.variable(name, x.shape[1:], constant(start)) for name, start in [("gamma", 1), ("beta", 0)])
    centred = tf.cast(x, tf.float32)
    centred -= tf.reduce_mean(centred, -1, keepdims=True)
    unit = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
    return tf.cast(tf.nn.bias_add(unit * gamma, beta), x.dtype)


def conv_norm_relu(
    scope: Scope, x: tf.Tensor, filters: int, size: int | tuple[int, int] = 3, stride: int = 1
) -> tf.Tensor:
    """Applies `conv` without a bias, `batch_norm` and ReLU.

    Args:
        scope: The variables go into its scopes `conv` and `norm`.
        x: [batch, height, width, channels].
        filters: The number of output channels.
        size: The kernel's size, or its (height, width).
        stride: The stride along both axes.

    Returns:
        [batch, ceil(height / stride), ceil(width / stride), filters].
    """
    return tf.nn.relu(batch_norm(scope / "norm", conv(scope / "conv", x, filters, size, stride)))


def dropout(scope: Scope, x: tf.Tensor, rate: float, noise_shape: Sequence[int] | None = None) -> tf.Tensor:
    """Applies dropout in training. The mask depends only on the step and the example, not on replicas or restarts.

    Args:
        scope: Seeds the mask.
        x: [batch, ...]. If the first axis has several rows for each example, those must be adjacent.
        rate: The probability of dropping a value. The others are scaled by `1 / (1 - rate)`.
        noise_shape: The shape of the mask, which is broadcast to `x`; by default that of `x`.

    Returns:
        A tensor like `x`.
    """
    run = scope.run
    if not (run.training and rate):
        return x
    shape = tf.shape(x) if noise_shape is None else tf.stack(noise_shape)
    assert run.example_seeds is not None
    width = tf.reduce_prod(shape) // tf.size(run.example_seeds)
    # One row of random integers is drawn per step. Each example scrambles it by multiplying with its own odd seed.
    row = tf.random.stateless_uniform([1, width], scope.seed(), minval=None, maxval=None, dtype=tf.int32)
    noise = row * tf.bitwise.bitwise_or(run.example_seeds, 1)[:, None]
    keep = tf.reshape(noise >= round(rate * (2**32 - 1)) - 2**31, shape)
    return tf.ensure_shape(x * (tf.cast(keep, x.dtype) * (1 / (1 - rate))), x.shape)


def upsample(x: tf.Tensor, factor: int = 2) -> tf.Tensor:
    """Enlarges by repeating pixels. Unlike `tf.image.resize`, it compiles under XLA and has a fast gradient.

    Args:
        x: [batch, height, width, channels].
        factor: The scale along both axes.

    Returns:
        [batch, height * factor, width * factor, channels].
    """
    return x if factor == 1 else tf.nn.depth_to_space(tf.tile(x, [1, 1, 1, factor**2]), factor)


def dimensions(x: tf.Tensor) -> list[tf.Tensor | int]:
    """Returns the shape of `x` as a list: an int for each static size, and a scalar tensor for each dynamic one."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]
