"""Google's Estimator on today's TensorFlow: importing this package makes `tf.estimator` work.

It is the only part of the kit that touches TensorFlow's private modules. The rest of the kit takes
`tf`, `tf1` and `keras` from here, so TensorFlow always loads with the right settings.
"""

from typing import Any

from estimator_kit.compat import loading

with loading.tensorflow_settings():
    import tensorflow as tf
    import tf_keras as keras

    from estimator_kit.compat import bridge, onednn

    bridge.install()
    onednn.install()

tf1: Any = tf.compat.v1

__all__ = ["keras", "tf", "tf1"]
