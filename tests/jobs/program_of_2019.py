"""An Estimator program as people wrote them for TensorFlow 1.14."""

import json
import sys

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow import estimator

COLUMNS = [
    tf.feature_column.numeric_column("x", [3]),
    tf.feature_column.indicator_column(tf.feature_column.categorical_column_with_identity("kind", 2)),
]


def examples():
    x = np.random.RandomState(0).randn(64, 3).astype(np.float32)
    return tf.data.Dataset.from_tensor_slices(({"x": x, "kind": np.arange(64) % 2}, (x.sum(1) > 0).astype(np.int64)))


def train_fn(params):
    return examples().repeat().batch(params.get("batch_size", 16))


def eval_fn():
    return examples().batch(16)


def predict_fn(params):
    return tf.data.Dataset.from_tensor_slices({"x": np.load(params["input"]), "kind": [0, 1]}).batch(2)


def serving_fn():
    inputs = {"x": tf.placeholder(tf.float32, [None, 3]), "kind": tf.placeholder(tf.int64, [None])}
    return estimator.export.ServingInputReceiver(inputs, inputs)


def model_fn(features, labels, mode, params):
    net = tf.feature_column.input_layer(features, COLUMNS)
    start = tf.constant_initializer(np.random.RandomState(1).randn(5, 8))
    net = tf.layers.dense(net, 8, tf.nn.relu, kernel_initializer=start, name="hidden")
    net = tf.layers.batch_normalization(net, momentum=0.5, training=mode == estimator.ModeKeys.TRAIN)
    logits = tf.layers.dense(net, 2, kernel_initializer=tf.zeros_initializer(), name="logits")
    if mode == estimator.ModeKeys.PREDICT:
        return estimator.EstimatorSpec(mode, predictions={"label": tf.argmax(logits, 1)})
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        train_op = tf.train.AdamOptimizer(params["rate"]).minimize(loss, tf.train.get_global_step())
    metrics = {"accuracy": tf.metrics.accuracy(labels, tf.argmax(logits, 1))}
    return estimator.EstimatorSpec(mode, loss=loss, train_op=train_op, eval_metric_ops=metrics)


def main(folder, steps):
    own = estimator.Estimator(model_fn, f"{folder}/own", params={"rate": 0.05})
    canned = estimator.LinearClassifier(COLUMNS, f"{folder}/canned", optimizer="SGD")
    losses = [float(each.train(train_fn, max_steps=steps).evaluate(eval_fn)["loss"]) for each in (own, canned)]
    print(json.dumps(losses))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
