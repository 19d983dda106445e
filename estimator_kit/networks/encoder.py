"""The base of image encoders: raw pixels in, named feature maps out."""

from typing import ClassVar, Literal

from estimator_kit.compat import tf
from estimator_kit.networks.layers import dimensions
from estimator_kit.networks.scope import Scope, constant
from estimator_kit.registry import Component

_NORMALIZATIONS = {
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "inception": ((127.5,) * 3, (127.5,) * 3),
    "vgg": ((123.68, 116.78, 103.94), (1.0,) * 3),
    "none": ((0.0,) * 3, (1.0,) * 3),
}


class Encoder(Component):
    """The input normalisation is a pair of variables, so checkpoints, exports and warm starts carry it."""

    kind: ClassVar[str] = "encoder"

    normalization: Literal["imagenet", "inception", "vgg", "none"] = "imagenet"
    """Of the raw pixels. A warm start brings its own."""

    def __call__(self, scope: Scope, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """images: [batch, height, width, 3], 0 to 255 -> feature maps from the finest to the coarsest."""
        shape = dimensions(images)
        mean, deviation = (
            tf.tile((scope / "input").variable(name, [3], constant(values), trainable=False), [shape[2]])
            for name, values in zip(("mean", "deviation"), _NORMALIZATIONS[self.normalization], strict=True)
        )
        rows = (tf.reshape(images, [-1, shape[2] * 3]) - mean) / deviation  # three values at a time are slow
        return self.endpoints(scope, tf.reshape(tf.cast(rows, scope.run.dtype), shape))

    def endpoints(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        raise NotImplementedError

    def vectors(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        """The coarsest feature map -> one or more vectors for each image, the last called `pre_logits`."""
        return {"pre_logits": tf.reduce_mean(x, [1, 2])}

    def summary(self, scope: Scope, images: tf.Tensor) -> tf.Tensor:
        """images -> `pre_logits`: [batch, features]."""
        return self.vectors(scope, list(self(scope, images).values())[-1])["pre_logits"]

    def strides(self) -> list[int]:
        """How many input pixels each endpoint's pixel spans, along one side."""
        raise NotImplementedError
