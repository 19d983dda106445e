"""Inception-ResNet-v2, padded throughout so that every stride halves the size exactly."""

from typing import Annotated

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import Positive, PositiveInt
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.layers import conv, conv_norm_relu
from estimator_kit.networks.scope import Scope
from estimator_kit.registry import register

Tower = list[tuple]
"""The arguments of each convolution: filters, kernel size, and a stride if it is not 1."""
_MIXED: list[Tower] = [[(96, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)]]
_REDUCTIONS: list[list[Tower]] = [
    [[(384, 3, 2)], [(256, 1), (256, 3), (384, 3, 2)]],
    [[(256, 1), (384, 3, 2)], [(256, 1), (288, 3, 2)], [(256, 1), (288, 3), (320, 3, 2)]],
]
_RESIDUALS: list[tuple[float, list[Tower]]] = [
    (0.17, [[(32, 1)], [(32, 1), (32, 3)], [(32, 1), (48, 3), (64, 3)]]),
    (0.1, [[(192, 1)], [(128, 1), (160, (1, 7)), (192, (7, 1))]]),
    (0.2, [[(192, 1)], [(192, 1), (224, (1, 3)), (256, (3, 1))]]),
]


@register
class InceptionResNetV2(Encoder):
    """`units` counts the residual units of the three blocks; `width` scales every layer."""

    units: Annotated[list[PositiveInt], Field(min_length=3, max_length=3)] = [10, 20, 10]
    width: Positive = 1.0

    def strides(self) -> list[int]:
        return [2, 4, 8, 16, 32]

    def endpoints(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        endpoints = {"after_root": self._tower(scope / "stem", x, [(32, 3, 2), (32, 3), (64, 3)])}
        endpoints["block1"] = self._tower(scope / "block1", _halved(endpoints["after_root"]), [(80, 1), (192, 3)])
        x = _halved(endpoints["block1"])
        pooled = self._tower(scope / "mixed/pool", tf.nn.avg_pool2d(x, 3, 1, "SAME"), [(64, 1)])
        x = tf.concat([*self._towers(scope / "mixed", x, _MIXED), pooled], -1)
        for index, (units, (scale, towers)) in enumerate(zip(self.units, _RESIDUALS, strict=True)):
            block = scope / f"block{index + 2}"
            if index:
                x = tf.concat([*self._towers(block / "reduction", x, _REDUCTIONS[index - 1]), _halved(x)], -1)
            for unit in range(units):
                joined = tf.concat(self._towers(block / f"unit{unit}", x, towers), -1)
                residual = conv(block / f"unit{unit}/project", joined, x.shape[-1], 1, bias=0.0)
                x = x + residual if (index, unit) == (2, units - 1) else tf.nn.relu(x + scale * residual)
            endpoints[f"block{index + 2}"] = x
        return endpoints | {"block4": self._tower(scope / "top", x, [(1536, 1)])}

    def _towers(self, scope: Scope, x: tf.Tensor, towers: list[Tower]) -> list[tf.Tensor]:
        return [self._tower(scope / f"tower{index}", x, tower) for index, tower in enumerate(towers)]

    def _tower(self, scope: Scope, x: tf.Tensor, tower: Tower) -> tf.Tensor:
        for index, (filters, *rest) in enumerate(tower):
            x = conv_norm_relu(scope / f"layer{index}", x, max(1, round(filters * self.width)), *rest)
        return x


def _halved(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 3, 2, "SAME")
