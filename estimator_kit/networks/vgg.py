"""VGG with batch norm."""

from estimator_kit.compat import tf
from estimator_kit.config.options import NonNegativeInt, PositiveInt
from estimator_kit.errors import UserError
from estimator_kit.networks.encoder import Encoder
from estimator_kit.networks.layers import batch_norm, conv, dense
from estimator_kit.networks.scope import Scope
from estimator_kit.registry import register


@register
class VGG(Encoder):
    """VGG-19 by default. `dense_units: 0` replaces the two dense layers with global average pooling, for any image
    size.
    """

    units: list[PositiveInt] = [2, 2, 4, 4, 4]
    width: PositiveInt = 64
    dense_units: NonNegativeInt = 4096

    def strides(self) -> list[int]:
        return [2**block for block in range(len(self.units))]

    def endpoints(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = {}
        for block, units in enumerate(self.units):
            x = tf.nn.max_pool2d(x, 2, 2, "SAME") if block else x  # the ReLU after it has fewer pixels to do
            for index in range(units):
                unit, x = scope / f"block{block + 1}" / f"unit{index}", tf.nn.relu(x) if block or index else x
                x = batch_norm(unit / "norm", conv(unit / "conv", x, self.width * 2 ** min(block, 3)))
            outputs[f"block{block + 1}"] = tf.nn.relu(x)
        return outputs

    def vectors(self, scope: Scope, x: tf.Tensor) -> dict[str, tf.Tensor]:
        if not self.dense_units:
            return super().vectors(scope, x)
        if not x.shape[1:].is_fully_defined():
            raise UserError(
                "VGG's dense layers need images of one size: use Resize, or set model.encoder.dense_units=0."
            )
        x = tf.nn.max_pool2d(x, 2, 2, "SAME")
        x, outputs = tf.reshape(x, [-1, x.shape[1:].num_elements()]), {}
        for name in ("fc6", "pre_logits"):
            x = dense(scope / name, x, self.dense_units, None)
            x = outputs[name] = tf.nn.relu(batch_norm(scope / name / "norm", x))
        return outputs
