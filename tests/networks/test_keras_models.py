"""`call_keras` in the graph that trains, against NumPy and against Keras in eager mode."""

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.compat import keras, tf, tf1
from estimator_kit.networks.scope import ForwardContext, Scope, Weights
from tests.support import TOY, assert_same, everything, train, weights

L = keras.layers
X = np.random.RandomState(0).normal(3, 2, [8, 5, 4]).astype(np.float32)


class NormRelu(L.BatchNormalization):
    def call(self, x, training=None):
        return tf.nn.relu(super().call(x, training=training))


class AlwaysDropout(L.Dropout):
    def call(self, x, training=None):
        return -super().call(x, training=True)


class Counter(L.Layer):
    def build(self, shape):
        self.count = self.add_weight("count", [], initializer="zeros", trainable=False)

    def call(self, x):
        self.add_update(lambda: self.count.assign_add(1.0))
        return x


def stack():
    limited = {"kernel_constraint": keras.constraints.UnitNorm(), "activity_regularizer": keras.regularizers.L2(0.01)}
    return keras.Sequential(
        [
            L.Dense(8, use_bias=False, name="dense", **limited),
            L.experimental.SyncBatchNormalization(name="sync", gamma_constraint=lambda x: tf.minimum(x, 0.5)),
            L.Dropout(0.2),
            NormRelu(name="renorm", renorm=True, beta_initializer="ones"),  # keeps dropped units off the kink
        ]
    )


@kit.register
class KerasStack(kit.Model):
    inputs, targets = ("x",), ("y",)
    noisy: bool = False

    def network(self, scope, inputs):
        x = kit.call_keras(scope / "noise", lambda: L.GaussianNoise(0.3 * self.noisy), inputs["x"])
        return tf.reduce_sum(kit.call_keras(scope / "net", stack, x), 1)

    def losses(self, outputs, batch):
        return {"square": (outputs - batch["y"]) ** 2}


STACK = TOY | {"imports": [*TOY["imports"], "tests.networks.test_keras_models"], "model": {"class": "KerasStack"}}


def in_graph(make, x=X, training=True, step=0, calls=1):
    """(outputs, statistics by name, sum of the penalties) of one pass."""
    with tf.Graph().as_default(), tf1.Session() as session:
        run = ForwardContext(
            training, step_seed=tf.constant(step, tf.int64), example_seeds=tf.range(len(x)) * 987654321
        )
        scope = Scope(Weights(), run) / "net"
        outputs = [kit.call_keras(scope, make, tf.constant(x)) for _ in range(calls)][-1]
        session.run(tf1.global_variables_initializer())
        statistics = {name: each.value for name, each in run.mean_statistics().items()}
        return session.run((outputs, statistics, tf.reduce_sum(run.penalties)))


NORMS = {
    "subclass": NormRelu,
    "sync": L.experimental.SyncBatchNormalization,
    "renorm": lambda: L.BatchNormalization(renorm=True),
    "clipped renorm": lambda: L.BatchNormalization(renorm=True, renorm_clipping={"rmax": 1.5, "dmax": 1}),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kind", NORMS)
def test_batch_norms_compute_what_keras_does_and_report_their_statistics(kind, training):
    outputs, statistics, _ = in_graph(NORMS[kind], training=training)
    np.testing.assert_allclose(outputs, NORMS[kind]()(X, training=training), atol=1e-4)
    if training:
        np.testing.assert_allclose(statistics["net/moving_mean"], X.mean((0, 1)), atol=1e-5)


def test_masked_rows_touch_no_statistic():
    x = X * (np.arange(5) < 3)[:, None].astype(np.float32)
    _, statistics, _ = in_graph(lambda: keras.Sequential([L.Masking(), L.BatchNormalization(name="norm")]), x)
    np.testing.assert_allclose(statistics["net/norm/moving_mean"], X[:, :3].mean((0, 1)), atol=1e-5)


def test_a_shared_batch_norm_updates_the_variable_that_it_has():
    def make():
        norm = L.BatchNormalization(name="norm")
        return keras.Sequential([keras.Sequential([norm], name=name) for name in "ab"])

    assert set(in_graph(make)[1]) == {"net/a/norm/moving_mean", "net/a/norm/moving_variance"}


@pytest.mark.parametrize("training", [True, False])
def test_a_subclass_of_dropout_keeps_its_call(training):
    outputs, _, _ = in_graph(lambda: AlwaysDropout(0.5), training=training)
    assert set(np.unique(outputs / X)) == {0, -2}


@pytest.mark.parametrize(("shape", "shared"), [([1, 5, 1], (0, 2)), ([5, 1], (0, 2)), ([None, 1, None], 1)])
def test_a_noise_shape_shares_the_mask(shape, shared):
    kept = in_graph(lambda: L.Dropout(0.5, shape))[0] != 0
    np.testing.assert_array_equal(kept.all(shared), kept.any(shared))


class SelfAttention(L.Attention):
    def build(self, shape):
        super().build([shape, shape])

    def call(self, x, training=None):
        return super().call([x, x], training=training)

    def compute_mask(self, inputs, mask=None):
        return None


RANDOM = {
    "spatial": lambda: L.SpatialDropout1D(0.5),
    "noise": lambda: L.GaussianNoise(1),
    "alpha": lambda: L.AlphaDropout(0.5),
    "flip": lambda: keras.Sequential([L.Reshape([5, 4, 1]), L.RandomFlip()]),
    "attention": lambda: SelfAttention(dropout=0.5),
    "recurrent": lambda: L.LSTM(3, dropout=0.5, recurrent_dropout=0.5),
}


@pytest.mark.parametrize("kind", RANDOM)
def test_random_layers_depend_on_the_step_alone(kind):
    first, again, later = (in_graph(RANDOM[kind], step=step)[0] for step in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, later)


def test_each_call_adds_its_activity_penalty_and_a_weight_is_penalised_once():
    def make():
        penalties = {f"{what}_regularizer": keras.regularizers.L2(1) for what in ("kernel", "activity")}
        return keras.Sequential([L.Dense(1, kernel_initializer="ones", **penalties)])

    assert in_graph(make, calls=2)[2] == pytest.approx(4 + 2 * (X.sum(-1) ** 2).sum() / len(X))


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: L.BatchNormalization(virtual_batch_size=2), "virtual_batch_size"),
        (lambda: L.BatchNormalization(adjustment=lambda shape: (1.0, 0.0)), "adjustment"),
        (lambda: L.BatchNormalization(axis=[1, 2]), "more than one axis"),
        (Counter, "net/count"),
        (lambda: L.GRU(2, stateful=True, batch_input_shape=X.shape), "stateful"),
        (lambda: L.SpectralNormalization(L.Dense(2)), "SpectralNormalization"),
        (lambda: tf.nn.relu, "Use a layer"),
    ],
)
def test_what_cannot_work_is_refused_by_name(make, named):
    with pytest.raises(kit.UserError, match=named):
        in_graph(make)


def test_training_applies_constraints_learns_statistics_and_resumes_exactly(tmp_path):
    settings = ["model.noisy=true", "update.accumulate=4"]
    train(tmp_path / "whole", *settings, "train_steps=10", "export.checkpoint=best", base=STACK)
    found = weights(tmp_path / "whole")
    np.testing.assert_allclose(np.linalg.norm(found["net/dense/kernel"], axis=0), 1, atol=1e-5)
    assert found["net/sync/gamma"].max() <= 0.5
    assert found["net/sync/moving_mean"].all() and found["net/renorm/renorm_mean"].all()
    assert (found["net/renorm/renorm_stddev"] != 1).all()
    for steps in (5, 10):
        train(tmp_path / "resumed", *settings, f"train_steps={steps}", base=STACK)
    assert_same(everything(tmp_path / "whole"), everything(tmp_path / "resumed"))


def test_two_replicas_equal_one_device(tmp_path):
    settings = ["optimizer.class=SGD", "learning_rate.base=0.005", "train_steps=5"]
    train(tmp_path / "one", *settings, base=STACK)
    train(tmp_path / "two", *settings, "runtime.replicas=2", base=STACK)
    assert_same(weights(tmp_path / "one"), weights(tmp_path / "two"), 1e-4)
