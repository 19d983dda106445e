"""ResNet v1 and v2, laid out as the published ImageNet weights expect, and RevNet."""

import itertools
import operator
from typing import Any, Literal

from pydantic import create_model

from estimator_kit.compat import tf
from estimator_kit.config.options import PositiveInt
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.layers import batch_norm, conv, conv_norm_relu
from estimator_kit.networks.scope import Scope
from estimator_kit.registry import register

_UNITS = {
    10: [1, 1, 1, 1],
    18: [2, 2, 2, 2],
    34: [3, 4, 6, 3],
    50: [3, 4, 6, 3],
    101: [3, 4, 23, 3],
    152: [3, 8, 36, 3],
    200: [3, 24, 36, 3],
}


class _Residual(Encoder):
    """A stem, then blocks of units. `units` lists any other depth; `width` is 64 in the papers."""

    depth: Literal[10, 18, 34, 50, 101, 152, 200] = 50
    units: list[PositiveInt] | None = None
    """The number of units in each block. It overrides those of `depth`."""
    width: PositiveInt = 64
    stem: Literal["standard", "unstrided", "small"] = "standard"
    """`standard` has stride 4, `unstrided` 2, and `small`, for tiny pictures, 1."""
    block_strides: list[Literal[1, 2]] | None = None
    last_relu: bool = True

    def conflicts(self) -> dict[str, str]:
        blocks, strides = len(self.units or _UNITS[self.depth]), self.block_strides
        if strides and len(strides) != blocks:
            return {"block_strides": f"needs one stride for each of {blocks} blocks."}
        return {}

    def _blocks(self) -> list[tuple[int, int]]:
        """(units, stride) of each block."""
        units = self.units or _UNITS[self.depth]
        return list(zip(units, self.block_strides or [1] + [2] * (len(units) - 1), strict=True))

    def strides(self) -> list[int]:
        root, pooled = {"standard": (2, 4), "unstrided": (1, 2), "small": (1, 1)}[self.stem]
        steps = (stride for _, stride in self._blocks())
        return [root, *list(itertools.accumulate(steps, operator.mul, initial=pooled))[1:]]

    def _stem_shape(self) -> tuple[int, int]:
        """(kernel size, stride)."""
        return 3 if self.stem == "small" else 7, self.strides()[0]

    def _pool(self, x: tf.Tensor) -> tf.Tensor:
        if self.stem == "small":
            return x
        return tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")

    def _layers(self, width: int, stride: int) -> list[tuple[int, int, int]]:
        """(filters, kernel size, stride) of each convolution in a unit."""
        if self.depth < 50:
            return [(width, 3, stride), (width, 3, 1)]
        return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]

    def _finish(self, scope: Scope, x: tf.Tensor) -> tf.Tensor:
        x = batch_norm(scope / "final_norm", x)
        return tf.nn.relu(x) if self.last_relu else x


@register
class ResNet(_Residual):
    """A residual network: `version` 1 normalises after each convolution, 2 before it."""

    version: Literal[1, 2] = 1

    def conflicts(self) -> dict[str, str]:
        if self.version == 1 and not self.last_relu:
            return super().conflicts() | {"last_relu": "can be false only with version 2."}
        return super().conflicts()

    def endpoints(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        stem = conv_norm_relu if self.version == 1 else lambda scope, *rest: conv(scope / "conv", *rest)
        endpoints = {"after_root": stem(scope / "stem", x, self.width, *self._stem_shape())}
        x = self._pool(endpoints["after_root"])
        unit = residual_unit if self.version == 1 else _unit_v2
        for block, (units, stride) in enumerate(self._blocks(), 1):
            for index in range(units):
                layers = self._layers(self.width * 2 ** (block - 1), stride if index == 0 else 1)
                x = unit(scope / f"block{block}" / f"unit{index}", x, layers)
            endpoints[f"block{block}"] = x
        if self.version == 2:
            endpoints[f"block{block}"] = self._finish(scope, x)
        return endpoints


@register
class RevNet(_Residual):
    """A reversible residual network: each unit updates one half of the channels from the other."""

    def endpoints(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        width = self.width if self.depth >= 50 else self.width // 2 * 2
        x = conv(scope / "stem" / "conv", x, self._layers(width, 1)[-1][0], *self._stem_shape())
        endpoints = {"after_root": x}
        x = self._pool(x)
        for block, (units, stride) in enumerate(self._blocks(), 1):
            if stride > 1:
                x = tf.nn.avg_pool2d(x, stride, stride, "SAME")
            if block > 1:
                x = tf.pad(x, [[0, 0]] * 3 + [[x.shape[-1] // 2] * 2])
            a, b = tf.split(x, 2, axis=-1)
            *inner, (_, size, _) = self._layers(max(1, width * 2 ** (block - 1) // 2), 1)
            for index in range(units):
                branch, _ = _branch_v2(scope / f"block{block}" / f"unit{index}", b, [*inner, (a.shape[-1], size, 1)])
                a, b = b, a + branch
            x = endpoints[f"block{block}"] = tf.concat([a, b], -1)
        endpoints[f"block{block}"] = self._finish(scope, x)
        return endpoints


def _projection(x: tf.Tensor, layers: list[tuple[int, int, int]]) -> tuple[int, int, int] | None:
    """The shortcut's convolution, if the unit changes shape."""
    filters, stride = layers[-1][0], max(stride for _, _, stride in layers)
    return (filters, 1, stride) if stride > 1 or filters != x.shape[-1] else None


def residual_unit(scope: Scope, x: tf.Tensor, layers: list[tuple[int, int, int]]) -> tf.Tensor:
    """Applies a ResNet v1 unit to `x`. `layers` has (filters, kernel size, stride) for each convolution."""
    y = x
    for index, layer in enumerate(layers, 1):
        y = batch_norm(scope / f"norm{index}", conv(scope / f"conv{index}", y, *layer))
        y = tf.nn.relu(y) if index < len(layers) else y
    if projection := _projection(x, layers):
        x = batch_norm(scope / "shortcut" / "norm", conv(scope / "shortcut" / "conv", x, *projection))
    return tf.nn.relu(x + y)


def _unit_v2(scope: Scope, x: tf.Tensor, layers: list[tuple[int, int, int]]) -> tf.Tensor:
    y, activated = _branch_v2(scope, x, layers)
    if projection := _projection(x, layers):
        x = conv(scope / "shortcut" / "conv", activated, *projection)
    return x + y


def _branch_v2(scope: Scope, x: tf.Tensor, layers: list[tuple[int, int, int]]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a pre-activation unit's residual, and its input after batch norm and ReLU."""
    activated = []
    for index, layer in enumerate(layers, 1):
        activated.append(tf.nn.relu(batch_norm(scope / f"norm{index}", x)))
        x = conv(scope / f"conv{index}", activated[-1], *layer)
    return x, activated[0]


for _depth in (18, 34, 50):
    _doc = f"ResNet-{_depth}: `ResNet` at that depth."
    _only: dict[str, Any] = {"depth": (Literal[_depth], _depth)}
    register(create_model(f"resnet{_depth}", __base__=ResNet, __doc__=_doc, **_only))
