"""The base of image encoders: raw pixels in, named feature maps out."""

from collections.abc import Sequence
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


def for_channels(rgb: Sequence[float], channels: int) -> list[float]:
    """Extends a value for each of red, green and blue to any channels: repeated in turn, or their mean for under 3."""
    return [rgb[index % 3] if channels >= 3 else sum(rgb) / 3 for index in range(channels)]


class Encoder(Component):
    """The base class of image encoders, which turn raw pixels into named feature maps.

    A model declares the option `encoder: Encoder`, and calls it in `network` in one of two ways:

        maps = self.encoder(scope / "encoder", images)  # by name, each [batch, rows, columns, channels]
        vector = self.encoder.summary(scope / "encoder", images)  # [batch, features]

    The feature maps are ordered from the finest to the coarsest, and `strides()` gives their strides. A subclass
    implements `endpoints` and `strides`. The input's mean and standard deviation are variables, so checkpoints, exports
    and warm starts carry them.
    """

    kind: ClassVar[str] = "encoder"

    normalization: Literal["imagenet", "inception", "vgg", "none"] = "imagenet"
    """How raw pixels are normalised. A warm start loads the source's normalisation instead."""

    def __call__(self, scope: Scope, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Normalises the images and runs the network.

        Args:
            scope: Holds the encoder's variables.
            images: [batch, height, width, channels] of float32, from 0 to 255.

        Returns:
            Feature maps by name, from the finest to the coarsest, each [batch, rows, columns, channels].
        """
        shape = dimensions(images)
        channels, initial = shape[3], _NORMALIZATIONS[self.normalization]
        mean, deviation = (
            tf.tile(
                (scope / "input").variable(name, [channels], constant(for_channels(rgb, channels)), trainable=False),
                [shape[2]],
            )
            for name, rgb in zip(("mean", "deviation"), initial, strict=True)
        )
        rows = (tf.reshape(images, [-1, shape[2] * channels]) - mean) / deviation  # one pixel at a time is slow
        return self.endpoints(scope, tf.reshape(tf.cast(rows, scope.run.dtype), shape))

    def endpoints(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        """Runs the network. A subclass implements this, and `__call__` calls it.

        Args:
            scope: Holds the encoder's variables.
            x: Normalised images, [batch, height, width, 3], in the compute dtype.

        Returns:
            Feature maps by name, from the finest to the coarsest, each [batch, rows, columns, channels].
        """
        raise NotImplementedError

    def vectors(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        """Turns the coarsest feature map into feature vectors; by default by global average pooling.

        Args:
            scope: Holds the encoder's variables.
            x: The last of the feature maps, [batch, rows, columns, channels].

        Returns:
            [batch, features] tensors by name. The last is `pre_logits`.
        """
        return {"pre_logits": tf.reduce_mean(x, [1, 2])}

    def summary(self, scope: Scope, images: tf.Tensor) -> tf.Tensor:
        """Computes one feature vector for each image: the `pre_logits` of `vectors`.

        Args:
            scope: Holds the encoder's variables.
            images: [batch, height, width, 3] of float32, from 0 to 255.

        Returns:
            [batch, features], in the compute dtype.
        """
        return self.vectors(scope, list(self(scope, images).values())[-1])["pre_logits"]

    def strides(self) -> list[int]:
        """Returns the stride of each feature map relative to the input, in the order of `endpoints`."""
        raise NotImplementedError
