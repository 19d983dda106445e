"""Pads a batch of one image to two. TensorFlow 2.22 needs it.

That version gives a single image to oneDNN's reference convolution, which is 800 times slower.
"""

from collections.abc import Callable
from typing import Any

from estimator_kit.compat import tf, tf1


def pad_batch_of_one(network: Callable[[Any], Any], inputs: Any) -> Any:
    """Returns `network(inputs)`, through `with_batch_of_two` if the batch size is unknown and it has 2-D convolutions.

    The kit's own `conv` avoids the slow path by itself, so a network made only of it is not padded.
    """
    if tf.nest.flatten(inputs)[0].shape[0] is not None:
        return network(inputs)
    graph = tf1.get_default_graph()
    before, outputs = len(graph.get_operations()), network(inputs)
    is_at_risk = any(op.type in ("Conv2D", "DepthwiseConv2dNative") for op in graph.get_operations()[before:])
    return with_batch_of_two(network, inputs) if is_at_risk else outputs


def with_batch_of_two(network: Callable[[Any], Any], inputs: Any) -> Any:
    """Returns `network(inputs)`. A batch that holds one example at run time is computed as two copies of it."""
    count = tf.shape(tf.nest.flatten(inputs)[0])[0]
    outputs = network(tf.nest.map_structure(lambda x: tf.gather(x, tf.range(tf.maximum(count, 2)) % count), inputs))
    return tf.nest.map_structure(lambda x: x[:count], outputs)
