"""EfficientNet B0 to B7, without the final 1x1 expansion."""

import math
from typing import Annotated

from pydantic import Field

from estimator_kit.compat import tf
from estimator_kit.config.options import BelowOne
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.layers import batch_norm, conv, dense, depthwise_conv, dimensions, dropout
from estimator_kit.networks.scope import Scope
from estimator_kit.registry import register

_STAGES = [  # kernel size, stride, expansion, channels, blocks
    (3, 1, 1, 16, 1),
    (3, 2, 6, 24, 2),
    (5, 2, 6, 40, 2),
    (3, 2, 6, 80, 3),
    (5, 1, 6, 112, 3),
    (5, 2, 6, 192, 4),
    (3, 1, 6, 320, 1),
]
_WIDTHS_AND_DEPTHS = [(1.0, 1.0), (1.0, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2), (1.8, 2.6), (2.0, 3.1)]


@register
class EfficientNet(Encoder):
    """`variant` 0 to 7 is B0 to B7. Stochastic depth grows from 0 in the first block to about `drop_rate`."""

    variant: Annotated[int, Field(ge=0, le=7)] = 0
    drop_rate: BelowOne = 0.2

    def strides(self) -> list[int]:
        return [2, 4, 8, 16, 32]

    def endpoints(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        width, depth = _WIDTHS_AND_DEPTHS[self.variant]
        blocks = [(stage, unit) for stage, row in enumerate(_STAGES) for unit in range(math.ceil(row[-1] * depth))]
        x = _swish(scope / "stem/norm", conv(scope / "stem/conv", x, _channels(32 * width), stride=2))
        endpoints, level = {}, 1
        for index, (stage, unit) in enumerate(blocks):
            size, stride, expansion, channels, _ = _STAGES[stage]
            unit_scope, stride = scope / f"stage{stage + 1}/unit{unit}", stride if unit == 0 else 1
            y = _branch(unit_scope, x, size, stride, expansion, _channels(channels * width))
            if stride == 1 and y.shape[-1] == x.shape[-1]:
                y = x + dropout(unit_scope, y, self.drop_rate * index / len(blocks), [dimensions(y)[0], 1, 1, 1])
            level += 1 if stride > 1 else 0
            x = endpoints[f"block{level}"] = y
        return endpoints


def _channels(exact: float) -> int:
    rounded = max(8, int(exact + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * exact else rounded


def _swish(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    x = batch_norm(scope, x, epsilon=1e-3)
    return x * tf.sigmoid(x)


def _branch(scope: Scope, x: tf.Tensor, size: int, stride: int, expansion: int, channels: int) -> tf.Tensor:
    y = x
    if expansion > 1:
        y = _swish(scope / "expand/norm", conv(scope / "expand/conv", x, x.shape[-1] * expansion, 1))
    y = _swish(scope / "depthwise/norm", depthwise_conv(scope / "depthwise/conv", y, size, stride))
    summary = dense(scope / "squeeze", tf.reduce_mean(y, [1, 2]), max(1, x.shape[-1] // 4))
    y *= tf.sigmoid(dense(scope / "excite", summary * tf.sigmoid(summary), y.shape[-1]))[:, None, None]
    return batch_norm(scope / "project/norm", conv(scope / "project/conv", y, channels, 1), epsilon=1e-3)
