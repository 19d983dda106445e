"""Decoders: an encoder's feature maps to a logit for each pixel."""

from typing import Annotated, ClassVar

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.networks.layers import conv, conv_norm_relu, upsample
from estimator_kit.networks.scope import Scope
from estimator_kit.options import Count
from estimator_kit.registry import Component, register

Features = dict[int, tf.Tensor]
"""Feature maps by their stride, finest first."""
Widths = Annotated[list[Count], Field(min_length=1)]


class Decoder(Component):
    kind: ClassVar[str] = "decoder"

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        """Gives `logits`: [batch, height, width, classes], at the size of the encoder's input."""
        raise NotImplementedError


def _skips(features: Features, widths: list[int]) -> list[tuple[int, tf.Tensor, int]]:
    """(stride, features, width) of each level above the coarsest, coarse to fine. Widths align at the finest."""
    strides = sorted(features, reverse=True)[1:]
    widths = ([widths[0]] * len(strides) + widths)[-len(strides) :]
    return [(stride, features[stride], width) for stride, width in zip(strides, widths, strict=False)]


def _pixel_logits(scope: Scope, x: tf.Tensor, classes: int, stride: int) -> tf.Tensor:
    """Each cell predicts its stride x stride pixels: narrow layers at full resolution are slow and add little."""
    logits = conv(scope, x, classes * stride**2, bias=0.0)
    return logits if stride == 1 else tf.nn.depth_to_space(logits, stride)


@register
class Unet(Decoder):
    """At each level: narrow, enlarge, join the encoder's features, and apply `convolutions` 3x3 layers."""

    widths: Widths = [128, 64, 32, 32]
    convolutions: Count = 1

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        below = max(features)
        x = features[below]
        for stride, skip, width in _skips(features, self.widths):
            level = scope / f"stride{stride}"
            if x.shape[-1] > width:
                x = conv_norm_relu(level / "narrow", x, width, size=1)
            if skip.shape[-1] > width:
                skip = conv_norm_relu(level / "skip", skip, width, size=1)
            x, below = tf.concat([upsample(x, below // stride), skip], -1), stride
            for number in range(1, self.convolutions + 1):
                x = conv_norm_relu(level / f"layer{number}", x, width)
        return {"logits": _pixel_logits(scope / "logits", x, classes, below)}
