"""Segmentation losses.

logits: [batch, pixels, 1] for two classes, else [batch, pixels, classes].
mask: [batch, pixels] of class numbers, -1 where void.
"""

from estimator_kit.compat import tf
from estimator_kit.optimization.loss import Loss


def probabilities(logits: tf.Tensor) -> tf.Tensor:
    return tf.sigmoid(logits) if logits.shape[-1] == 1 else tf.nn.softmax(logits)


def mean_logits(views: tf.Tensor) -> tf.Tensor:
    """[views, ..., classes] -> the logits of the views' mean probabilities."""
    if views.shape[-1] > 1:
        return tf.reduce_logsumexp(tf.nn.log_softmax(views), 0)
    return tf.reduce_logsumexp(tf.math.log_sigmoid(views), 0) - tf.reduce_logsumexp(tf.math.log_sigmoid(-views), 0)


def _truth(logits: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """0 or 1 for each logit; 0 where void."""
    return tf.cast(mask > 0, tf.float32)[..., None] if logits.shape[-1] == 1 else tf.one_hot(mask, logits.shape[-1])


def _pixel_entropy(logits: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    if logits.shape[-1] == 1:
        return tf.nn.sigmoid_cross_entropy_with_logits(_truth(logits, mask), logits)[..., 0]
    return -tf.reduce_sum(_truth(logits, mask) * tf.nn.log_softmax(logits), -1)


def _over_pixels(values: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None) -> Loss:
    weight = tf.cast(mask >= 0, tf.float32)
    if class_weights:
        weight *= tf.gather(tf.constant(class_weights, tf.float32), tf.maximum(mask, 0))
    return Loss(tf.reduce_sum(values * weight, 1), tf.reduce_sum(weight, 1))


def _over_images(values: tf.Tensor, mask: tf.Tensor) -> Loss:
    labelled = tf.cast(tf.reduce_any(mask >= 0, 1), tf.float32)
    return Loss(values * labelled, labelled)


def cross_entropy(logits: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None = None) -> Loss:
    return _over_pixels(_pixel_entropy(logits, mask), mask, class_weights)


def focal(logits: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None = None) -> Loss:
    """Gamma 2. With two classes and no class weights, foreground counts 0.75 and background 0.25."""
    entropy = _pixel_entropy(logits, mask)
    alpha = tf.where(mask > 0, 0.75, 0.25) if logits.shape[-1] == 1 and not class_weights else 1.0
    return _over_pixels(alpha * tf.square(1 - tf.exp(-entropy)) * entropy, mask, class_weights)


def dice(logits: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None = None) -> Loss:
    """1 - (2 overlap + 1) / (sizes + 1) of each image, averaged over the logits' classes."""
    truth, found = _truth(logits, mask), probabilities(logits) * tf.cast(mask >= 0, tf.float32)[..., None]
    scores = (2 * tf.reduce_sum(truth * found, 1) + 1) / (tf.reduce_sum(truth + found, 1) + 1)
    return _over_images(1 - tf.reduce_mean(scores, -1), mask)


def lovasz(logits: tf.Tensor, mask: tf.Tensor, class_weights: list[float] | None = None) -> Loss:
    """The Lovász hinge with `elu + 1`; for several classes, Lovász-softmax over those in each image."""
    truth = tf.transpose(_truth(logits, mask), [0, 2, 1])
    valid = tf.cast(mask >= 0, tf.float32)[:, None]
    if logits.shape[-1] == 1:
        errors = tf.nn.elu(1 - tf.transpose(logits, [0, 2, 1]) * (2 * truth - 1)) + 1
        return _over_images(_extension(errors, truth, valid)[:, 0], mask)
    errors = tf.abs(truth - tf.transpose(probabilities(logits), [0, 2, 1]))
    present = tf.reduce_max(truth, -1)
    total = tf.reduce_sum(_extension(errors, truth, valid) * present, -1)
    return _over_images(tf.math.divide_no_nan(total, tf.reduce_sum(present, -1)), mask)


def _extension(errors: tf.Tensor, truth: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """Errors [batch, classes, pixels], largest first, each times the rise in 1 - IoU that it causes."""
    ordered, order = tf.math.top_k(errors * valid + (valid - 1), tf.shape(errors)[-1])  # void pixels go last
    hits = tf.gather(truth, order, batch_dims=2)
    positives = tf.reduce_sum(hits, -1, keepdims=True)
    jaccard = 1 - (positives - tf.cumsum(hits, -1)) / (positives + tf.cumsum(1 - hits, -1))
    rises = tf.concat([jaccard[..., :1], jaccard[..., 1:] - jaccard[..., :-1]], -1)
    return tf.reduce_sum(tf.nn.relu(ordered) * tf.stop_gradient(rises), -1)


LOSSES = {"cross_entropy": cross_entropy, "lovasz": lovasz, "focal": focal, "dice": dice}
