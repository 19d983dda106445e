"""Prints the relative error of a strided 1x1 convolution's filter gradient, for each way to come by it."""

import sys

import numpy as np
import tensorflow as tf

tf1 = tf.compat.v1
X = np.random.RandomState(0).randn(4, 32, 32, 3).astype(np.float32)
UPSTREAM = np.random.RandomState(1).randn(4, 16, 16, 64).astype(np.float32)
KERNEL = np.zeros([1, 1, 3, 64], np.float32)
TRUE = np.einsum("nhwc,nhwf->cf", X[:, ::2, ::2], UPSTREAM)
SPECS = [tf.TensorSpec([None, 32, 32, 3]), tf.TensorSpec(KERNEL.shape)]


def conv(x, kernel):
    return tf.nn.conv2d(x, kernel, 2, "SAME")


def gradient(forward, x, kernel):
    with tf.GradientTape() as tape:
        tape.watch(kernel)
        loss = tf.reduce_sum(forward(x, kernel) * UPSTREAM)
    return tape.gradient(loss, kernel)


def show(name, found):
    print(name, np.linalg.norm(np.reshape(found, TRUE.shape) - TRUE) / np.linalg.norm(TRUE), flush=True)


def show_in_graph(name, build, shape=KERNEL.shape):
    with tf.Graph().as_default(), tf1.Session() as session:
        x, kernel = tf1.placeholder(tf.float32, X.shape), tf1.placeholder(tf.float32, shape)
        show(name, session.run(build(x, kernel), {x: X, kernel: KERNEL}))


def through(forward):
    return lambda x, kernel: tf.gradients(forward(x, kernel), kernel, tf.constant(UPSTREAM))[0]


def graph_def_of(function):
    with tf.Graph().as_default() as graph:
        tf.identity(function(tf1.placeholder(tf.float32, X.shape, "x"), tf.constant(KERNEL)), "gradient")
    return graph.as_graph_def(add_shapes=bool(graph.as_graph_def().library.function))


def imported(graph_def):
    return lambda x, kernel: tf1.import_graph_def(graph_def, {"x": x}, ["gradient:0"])[0]


# Written before the kit is imported, as by someone else's TensorFlow.
module = tf.Module()
module.forward = tf.function(conv, SPECS, autograph=False)
module.backward = tf.function(lambda x, kernel: gradient(conv, x, kernel), SPECS, autograph=False)
tf.saved_model.save(module, sys.argv[1])
flat, nested = graph_def_of(through(conv)), graph_def_of(module.backward)

import estimator_kit.compat  # noqa: E402, F401

FORWARD = {
    "plain": conv,
    "function": tf.function(conv),
    "cond": lambda x, kernel: tf.cond(tf.reduce_max(x) > 0, lambda: conv(x, kernel), lambda: -conv(x, kernel)),
    "module": lambda x, kernel: tf.saved_model.load(sys.argv[1]).forward(x, kernel),
    "explicit": lambda x, kernel: tf.nn.conv2d(x, kernel, 2, [[0, 0]] * 4),
    "one_axis": lambda x, kernel: tf.nn.conv2d(x[:, :, ::2], kernel, [2, 1], "VALID"),
    "3d": lambda x, kernel: tf.nn.conv3d(x[:, None], kernel[None], [1, 1, 2, 2, 1], "SAME")[:, 0],
}
for name, forward in FORWARD.items():
    show_in_graph(name, through(forward))
show_in_graph("unknown_channels", through(conv), [1, 1, None, 64])
show_in_graph("unknown_kernel", through(conv), [None] * 4)
show_in_graph("transpose", lambda x, k: tf.gradients(tf.nn.conv2d_transpose(UPSTREAM, k, X.shape, 2), k, x)[0])
show_in_graph("saved_gradient", lambda x, kernel: tf.saved_model.load(sys.argv[1]).backward(x, kernel))
show_in_graph("imported_graph", imported(flat))
show_in_graph("imported_function", imported(nested))
show("eager", gradient(conv, tf.constant(X), tf.constant(KERNEL)))
show("eager_saved_gradient", tf.saved_model.load(sys.argv[1]).backward(X, KERNEL))
options = {"filter_sizes": KERNEL.shape, "strides": [1, 2, 2, 1], "padding": "SAME"}
show("raw_op", tf.raw_ops.Conv2DBackpropFilter(input=X, out_backprop=UPSTREAM, **options))
