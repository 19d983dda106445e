"""Segmentation losses. Each takes the same arguments, and returns a `Loss`.

- logits: [batch, pixels, 1] for two classes, else [batch, pixels, classes].
- mask: [batch, pixels] of class indices, -1 at pixels to ignore.
- class_weights: One for each class, or None. The region losses, Dice and Lovász, do not use them.
"""

from estimator_kit.compat import tf
from estimator_kit.optimization.loss import Loss


def probabilities(logits: tf.Tensor) -> tf.Tensor:
    """Applies a sigmoid to a single logit, or a softmax to several, along the last axis."""
    return tf.sigmoid(logits) if logits.shape[-1] == 1 else tf.nn.softmax(logits)


def mean_logits(views: tf.Tensor) -> tf.Tensor:
    """Averages logits [views, ..., classes] in probability space, and returns logits [..., classes]."""
    if views.shape[-1] > 1:
        return tf.reduce_logsumexp(tf.nn.log_softmax(views), 0)
    return tf.reduce_logsumexp(tf.math.log_sigmoid(views), 0) - tf.reduce_logsumexp(tf.math.log_sigmoid(-views), 0)


def _one_hot(logits: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns 0/1 targets in the shape of `logits`. Ignored pixels are all 0."""
    return tf.cast(mask > 0, tf.float32)[..., None] if logits.shape[-1] == 1 else tf.one_hot(mask, logits.shape[-1])


def _pixel_cross_entropy(logits: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns the cross-entropy of each pixel: [batch, pixels]."""
    if logits.shape[-1] == 1:
        return tf.nn.sigmoid_cross_entropy_with_logits(_one_hot(logits, mask), logits)[..., 0]
    return -tf.reduce_sum(_one_hot(logits, mask) * tf.nn.log_softmax(logits), -1)


def _mean_over_pixels(values: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None) -> Loss:
    """Averages `values`, [batch, pixels], over the labelled pixels, weighted by class."""
    weight = tf.cast(mask >= 0, tf.float32)
    if class_weights:
        weight *= tf.gather(tf.constant(class_weights, tf.float32), tf.maximum(mask, 0))
    return Loss(tf.reduce_sum(values * weight, 1), tf.reduce_sum(weight, 1))


def _mean_over_images(values: tf.Tensor, mask: tf.Tensor) -> Loss:
    """Averages `values`, [batch], over the images that have a labelled pixel."""
    labelled = tf.cast(tf.reduce_any(mask >= 0, 1), tf.float32)
    return Loss(values * labelled, labelled)


def cross_entropy(logits: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None = None) -> Loss:
    """Cross-entropy, averaged over pixels."""
    return _mean_over_pixels(_pixel_cross_entropy(logits, mask), mask, class_weights)


def focal(logits: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None = None) -> Loss:
    """Focal loss with gamma 2. With two classes and no class weights, the foreground's alpha is 0.75."""
    entropy = _pixel_cross_entropy(logits, mask)
    alpha = tf.where(mask > 0, 0.75, 0.25) if logits.shape[-1] == 1 and not class_weights else 1.0
    return _mean_over_pixels(alpha * tf.square(1 - tf.exp(-entropy)) * entropy, mask, class_weights)


def dice(logits: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None = None) -> Loss:
    """Soft Dice loss per image, averaged over classes: `1 - (2 * sum(p * y) + 1) / (sum(p + y) + 1)`."""
    targets, predicted = _one_hot(logits, mask), probabilities(logits) * tf.cast(mask >= 0, tf.float32)[..., None]
    scores = (2 * tf.reduce_sum(targets * predicted, 1) + 1) / (tf.reduce_sum(targets + predicted, 1) + 1)
    return _mean_over_images(1 - tf.reduce_mean(scores, -1), mask)


def lovasz(logits: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None = None) -> Loss:
    """Lovász loss per image: the hinge, with `elu + 1`, or Lovász-softmax over the classes present in the mask."""
    targets = tf.transpose(_one_hot(logits, mask), [0, 2, 1])
    valid = tf.cast(mask >= 0, tf.float32)[:, None]
    if logits.shape[-1] == 1:
        errors = tf.nn.elu(1 - tf.transpose(logits, [0, 2, 1]) * (2 * targets - 1)) + 1
        return _mean_over_images(_lovasz_extension(errors, targets, valid)[:, 0], mask)
    errors = tf.abs(targets - tf.transpose(probabilities(logits), [0, 2, 1]))
    present = tf.reduce_max(targets, -1)
    total = tf.reduce_sum(_lovasz_extension(errors, targets, valid) * present, -1)
    return _mean_over_images(tf.math.divide_no_nan(total, tf.reduce_sum(present, -1)), mask)


def _lovasz_extension(errors: tf.Tensor, targets: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """Computes the Lovász extension of the Jaccard loss: [batch, classes, pixels] -> [batch, classes].

    The errors are sorted, largest first, and each is weighted by the increase in `1 - IoU` that its pixel causes.
    """
    ordered, order = tf.math.top_k(errors * valid + (valid - 1), tf.shape(errors)[-1])  # void pixels go last
    hits = tf.gather(targets, order, batch_dims=2)
    positives = tf.reduce_sum(hits, -1, keepdims=True)
    jaccard = 1 - (positives - tf.cumsum(hits, -1)) / (positives + tf.cumsum(1 - hits, -1))
    increments = tf.concat([jaccard[..., :1], jaccard[..., 1:] - jaccard[..., :-1]], -1)
    return tf.reduce_sum(tf.nn.relu(ordered) * tf.stop_gradient(increments), -1)


LOSSES = {"cross_entropy": cross_entropy, "lovasz": lovasz, "focal": focal, "dice": dice}
