"""Segmentation decoders, which turn an encoder's feature maps into per-pixel logits."""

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
SIDE_PREFIX = "side"
"""Starts the name of an auxiliary output. `side8` holds logits at stride 8."""
Widths = Annotated[list[PositiveInt], Field(min_length=1)]


class Decoder(Component):
    """The base class of segmentation decoders. A subclass implements `__call__`."""

    kind: ClassVar[str] = "decoder"
    side_loss_weight: ClassVar[float] = 1.0
    """The weight of the auxiliary loss on each `side<stride>` output."""
    side_losses_skip_empty: ClassVar[bool] = False
    """Whether those losses ignore images without foreground."""
    foreground_loss_weight: ClassVar[float] = 0.05
    """The weight of the loss on the `has_foreground` output."""

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        """Computes per-pixel logits.

        Args:
            scope: Holds the decoder's variables.
            features: The encoder's feature maps by stride, each [batch, height / stride, width / stride, channels].
            classes: The number of logits per pixel; 1 for binary segmentation.

        Returns:
            `logits`: [batch, height, width, classes]. For auxiliary losses it may add `side<stride>`, the logits at
                that stride, and `has_foreground`, a [batch] logit.
        """
        raise NotImplementedError


def _skip_connections(features: Features, widths: list[int]) -> list[tuple[int, tf.Tensor, int]]:
    """Returns (stride, feature map, decoder width) for each level but the coarsest, from coarse to fine.

    The last of `widths` goes to the finest level. If there are too few, the first is repeated.
    """
    strides = sorted(features, reverse=True)[1:]
    widths = ([widths[0]] * len(strides) + widths)[-len(strides) :]
    return [(stride, features[stride], width) for stride, width in zip(strides, widths, strict=False)]


def _pixel_logits(scope: Scope, x: tf.Tensor, classes: int, stride: int) -> tf.Tensor:
    """Predicts full-resolution logits from a feature map at `stride`, by a sub-pixel convolution.

    This replaces decoder layers at full resolution, which are slow and add little.
    """
    logits = conv(scope, x, classes * stride**2, bias=0.0)
    return logits if stride == 1 else tf.nn.depth_to_space(logits, stride)


@register
class Unet(Decoder):
    """A U-Net decoder. Each level upsamples, concatenates the encoder's skip connection and applies 3x3 layers."""

    widths: Widths = [128, 64, 32, 32]
    """The channels of each level, coarse to fine. The last is the finest level's; the first repeats if needed."""
    convolutions: PositiveInt = 1
    """The number of 3x3 layers at each level."""

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        coarser = max(features)
        x = features[coarser]
        for stride, skip, width in _skip_connections(features, self.widths):
            level = scope / f"stride{stride}"
            if x.shape[-1] > width:
                x = conv_norm_relu(level / "narrow", x, width, size=1)
            if skip.shape[-1] > width:
                skip = conv_norm_relu(level / "skip", skip, width, size=1)
            x, coarser = tf.concat([upsample(x, coarser // stride), skip], -1), stride
            for index in range(1, self.convolutions + 1):
                x = conv_norm_relu(level / f"layer{index}", x, width)
        return {"logits": _pixel_logits(scope / "logits", x, classes, coarser)}


def _bilinear(x: tf.Tensor, factor: int) -> tf.Tensor:
    """Upsamples [batch, height, width, channels] bilinearly by `factor`."""
    _, height, width, _ = dimensions(x)
    return x if factor == 1 else tf.cast(tf.image.resize(x, [height * factor, width * factor]), x.dtype)


@register
class Pyramid(Decoder):
    """A feature pyramid network (FPN). Each level predicts full-resolution logits, and these are summed."""

    width: PositiveInt = 128
    """The channels of every level."""
    finest_stride: PositiveInt = 4
    """The stride of the finest feature map that is used."""

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        strides = sorted((each for each in features if each >= min(self.finest_stride, max(features))), reverse=True)
        logits, merged = [], None
        for coarser, stride in zip([None, *strides], strides, strict=False):
            level = scope / f"stride{stride}"
            x = conv_norm_relu(level / "lateral", features[stride], self.width, size=1)
            if coarser:
                x = conv_norm_relu(level / "merge", x + upsample(merged, coarser // stride), self.width)
            merged, hidden = x, conv_norm_relu(level / "layer1", x, self.width)
            x = merged + conv_norm_relu(level / "layer2", hidden, self.width)
            kernel = (level / "logits").variable("kernel", [2 * stride, 2 * stride, classes, self.width], normal(0.01))
            count, height, width, _ = dimensions(x)
            size = [count, height * stride, width * stride, classes]
            logits.append(tf.nn.conv2d_transpose(x, tf.cast(kernel, x.dtype), size, stride))
        bias = (scope / "logits").variable("bias", [classes], normal(0.0))
        return {"logits": tf.cast(tf.add_n(logits), tf.float32) + bias}


def _squeeze_and_excite(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    """Applies concurrent spatial and channel squeeze-and-excitation (scSE)."""
    pooled = tf.nn.relu(dense(scope / "squeeze", tf.reduce_mean(x, [1, 2]), max(1, x.shape[-1] // 2)))
    channels = tf.sigmoid(dense(scope / "excite", pooled, x.shape[-1]))[:, None, None]
    return x * (channels + tf.sigmoid(conv(scope / "spatial", x, 1, size=1, bias=0.0)))


@register
class Hypercolumn(Decoder):
    """A U-Net decoder that predicts from the outputs of all its levels, upsampled and concatenated."""

    widths: Widths = [256, 128, 64, 32]
    """The channels of each level's first layer, from coarse to fine."""
    width: PositiveInt = 64
    """The channels of each level's output."""
    scse: bool = True
    """Whether each level ends with spatial and channel squeeze-and-excitation."""
    dropout: BelowOne = 0.5
    """The dropout rate on the concatenated levels."""

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        return {"logits": self._head(scope, self._levels(scope, features), classes)}

    def _levels(self, scope: Scope, features: Features) -> Features:
        """Runs the U-Net, and returns each level's output by stride."""
        coarser = max(features)
        x = conv_norm_relu(scope / "centre/layer1", features[coarser], self.widths[0])
        levels = {coarser: conv_norm_relu(scope / "centre/layer2", x, self.width)}
        for stride, skip, width in _skip_connections(features, self.widths):
            level = scope / f"stride{stride}"
            x = tf.concat([_bilinear(levels[coarser], coarser // stride), skip], -1)
            x = conv_norm_relu(level / "layer1", x, width)
            x, coarser = conv_norm_relu(level / "layer2", x, self.width), stride
            levels[stride] = _squeeze_and_excite(level / "scse", x) if self.scse else x
        return levels

    def _head(self, scope: Scope, levels: Features, classes: int, context: tf.Tensor | None = None) -> tf.Tensor:
        """Predicts logits from all levels, and from an image-level `context` vector [batch, width] if given."""
        finest = min(levels)
        column = tf.concat([_bilinear(x, stride // finest) for stride, x in levels.items()], -1)
        x = conv_norm_relu(scope / "column", dropout(scope, column, self.dropout), self.width)
        if context is not None:
            x = tf.concat([x, tf.zeros_like(x) + context[:, None, None]], -1)
            x = conv_norm_relu(scope / "fusion", x, self.width)
        return _pixel_logits(scope / "logits", x, classes, finest)


@register
class DeepSupervision(Hypercolumn):
    """`Hypercolumn` with auxiliary losses: one on each level, for non-empty masks, and an "is empty" classifier."""

    side_loss_weight = 0.4
    side_losses_skip_empty = True

    scse: bool = False
    """Whether each level ends with spatial and channel squeeze-and-excitation."""
    dropout: BelowOne = 0.0
    """The dropout rate on the concatenated levels."""

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        levels = self._levels(scope, features)
        pooled = tf.nn.relu(dense(scope / "image/hidden", tf.reduce_mean(features[max(features)], [1, 2]), self.width))
        sides = {
            f"{SIDE_PREFIX}{stride}": conv(scope / f"stride{stride}/side", x, classes, 1, bias=0.0)
            for stride, x in levels.items()
        }
        has_foreground = dense(scope / "image/logit", pooled, 1)[:, 0]
        return {"logits": self._head(scope, levels, classes, pooled), "has_foreground": has_foreground, **sides}


@register
class GatedRefinement(Decoder):
    """Refines coarse logits level by level, with encoder features gated by the coarser level. Each level has a loss."""

    width: PositiveInt = 128
    """The channels of the coarsest gate. They halve at each finer level."""

    def __call__(self, scope: Scope, features: Features, classes: int) -> dict[str, tf.Tensor]:
        strides = sorted(features, reverse=True)
        logits, sides = conv(scope / "coarse", features[strides[0]], classes, bias=0.0), {}
        for index, (coarser, stride) in enumerate(itertools.pairwise(strides)):
            sides[f"{SIDE_PREFIX}{coarser}"] = logits
            level, width = scope / f"stride{stride}", max(1, self.width >> index)
            gate = _bilinear(conv_norm_relu(level / "gate", features[coarser], width), coarser // stride)
            gated = gate * conv_norm_relu(level / "features", features[stride], width)
            gated = conv(level / "reduce/conv", gated, classes)
            x = tf.concat([batch_norm(level / "reduce/norm", gated), _bilinear(logits, coarser // stride)], -1)
            logits = conv(level / "logits", x, classes, bias=0.0)
        return {"logits": _bilinear(logits, strides[-1]), **sides}
