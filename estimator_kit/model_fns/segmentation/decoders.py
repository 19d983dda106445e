"""Decoders: an encoder's feature maps to a logit for each pixel."""

import itertools
from typing import Annotated, ClassVar

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne, PositiveInt
from estimator_kit.networks.layers import batch_norm, conv, conv_norm_relu, dense, dimensions, dropout, upsample
from estimator_kit.networks.scope import Scope, normal
from estimator_kit.registry import Component, register

Features = dict[int, tf.Tensor]
"""Feature maps by their stride, finest first."""
SIDE = "side"
Widths = Annotated[list[PositiveInt], Field(min_length=1)]


class Decoder(Component):
    """Beside `logits` it may give `side<stride>` logits and a `has_foreground` logit, for extra loss terms."""

    kind: ClassVar[str] = "decoder"
    side_share: ClassVar[float] = 1.0
    sides_skip_empty: ClassVar[bool] = False
    image_share: ClassVar[float] = 0.05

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
    """From coarse to fine."""
    convolutions: PositiveInt = 1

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


def _bilinear(x: tf.Tensor, factor: int) -> tf.Tensor:
    _, height, width, _ = dimensions(x)
    return x if factor == 1 else tf.cast(tf.image.resize(x, [height * factor, width * factor]), x.dtype)


@register
class Pyramid(Decoder):
    """A feature pyramid from `finest_stride` down. Each level predicts all pixels, and the logits are their sum."""

    width: PositiveInt = 128
    finest_stride: PositiveInt = 4

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        strides = [
            stride for stride in sorted(features, reverse=True) if stride >= min(self.finest_stride, max(features))
        ]
        logits, merged = [], None
        for below, stride in zip([None, *strides], strides, strict=False):
            level = scope / f"stride{stride}"
            x = conv_norm_relu(level / "lateral", features[stride], self.width, size=1)
            merged = conv_norm_relu(level / "merge", x + upsample(merged, below // stride), self.width) if below else x
            x = merged + conv_norm_relu(
                level / "layer2", conv_norm_relu(level / "layer1", merged, self.width), self.width
            )
            kernel = (level / "logits").variable("kernel", [2 * stride, 2 * stride, classes, self.width], normal(0.01))
            count, height, width, _ = dimensions(x)
            size = [count, height * stride, width * stride, classes]
            logits.append(tf.nn.conv2d_transpose(x, tf.cast(kernel, x.dtype), size, stride))
        bias = (scope / "logits").variable("bias", [classes], normal(0.0))
        return {"logits": tf.cast(tf.add_n(logits), tf.float32) + bias}


def _squeeze_and_excite(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    """scSE: one gate for each channel, and one for each pixel."""
    summary = tf.nn.relu(dense(scope / "squeeze", tf.reduce_mean(x, [1, 2]), max(1, x.shape[-1] // 2)))
    channels = tf.sigmoid(dense(scope / "excite", summary, x.shape[-1]))[:, None, None]
    return x * (channels + tf.sigmoid(conv(scope / "spatial", x, 1, size=1, bias=0.0)))


@register
class Hypercolumn(Decoder):
    """A U-Net whose levels, each `width` wide, are all enlarged and read together."""

    widths: Widths = [256, 128, 64, 32]
    width: PositiveInt = 64
    scse: bool = True
    dropout: BelowOne = 0.5

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        return {"logits": self._read(scope, self._levels(scope, features), [], classes)}

    def _levels(self, scope: Scope, features: Features) -> Features:
        below = max(features)
        x = conv_norm_relu(scope / "centre/layer1", features[below], self.widths[0])
        levels = {below: conv_norm_relu(scope / "centre/layer2", x, self.width)}
        for stride, skip, width in _skips(features, self.widths):
            level = scope / f"stride{stride}"
            x = conv_norm_relu(
                level / "layer1", tf.concat([_bilinear(levels[below], below // stride), skip], -1), width
            )
            x, below = conv_norm_relu(level / "layer2", x, self.width), stride
            levels[stride] = _squeeze_and_excite(level / "scse", x) if self.scse else x
        return levels

    def _read(self, scope: Scope, levels: Features, context: list[tf.Tensor], classes: int) -> tf.Tensor:
        finest = min(levels)
        column = tf.concat([_bilinear(x, stride // finest) for stride, x in levels.items()], -1)
        x = conv_norm_relu(scope / "column", dropout(scope, column, self.dropout), self.width)
        for vector in context:
            x = conv_norm_relu(
                scope / "fusion", tf.concat([x, tf.zeros_like(x) + vector[:, None, None]], -1), self.width
            )
        return _pixel_logits(scope / "logits", x, classes, finest)


@register
class DeepSupervision(Hypercolumn):
    """A hypercolumn with a loss on every level of images that are not empty, and a branch that tells if they are."""

    side_share = 0.4
    sides_skip_empty = True

    scse: bool = False
    dropout: BelowOne = 0.0

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        levels = self._levels(scope, features)
        summary = tf.nn.relu(dense(scope / "image/hidden", tf.reduce_mean(features[max(features)], [1, 2]), self.width))
        sides = {
            f"{SIDE}{stride}": conv(scope / f"stride{stride}/side", x, classes, 1, bias=0.0)
            for stride, x in levels.items()
        }
        has_foreground = dense(scope / "image/logit", summary, 1)[:, 0]
        return {"logits": self._read(scope, levels, [summary], classes), "has_foreground": has_foreground, **sides}


@register
class GatedRefinement(Decoder):
    """Refines coarse logits level by level, through features that the coarser level gates. Each level has a loss."""

    width: PositiveInt = 128

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        strides = sorted(features, reverse=True)
        logits, sides = conv(scope / "coarse", features[strides[0]], classes, bias=0.0), {}
        for number, (below, stride) in enumerate(itertools.pairwise(strides)):
            sides[f"{SIDE}{below}"] = logits
            level, width = scope / f"stride{stride}", max(1, self.width >> number)
            gate = _bilinear(conv_norm_relu(level / "gate", features[below], width), below // stride)
            gated = conv(
                level / "reduce/conv", gate * conv_norm_relu(level / "features", features[stride], width), classes
            )
            x = tf.concat([batch_norm(level / "reduce/norm", gated), _bilinear(logits, below // stride)], -1)
            logits = conv(level / "logits", x, classes, bias=0.0)
        return {"logits": _bilinear(logits, strides[-1]), **sides}
