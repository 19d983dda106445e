import numpy as np
import pytest

from estimator_kit.compat import tf
from estimator_kit.compat.convolution import convolve
from estimator_kit.model_fns.segmentation.tiles import in_tiles
from estimator_kit.networks import layers
from estimator_kit.networks.scope import ForwardContext, Scope, Weights


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("batch", "height", "width", "filters"), [(2, 2, 5, 3), (2, 4, 4, 512), (1, 6, 7, 3), (3, 6, 7, 3)]
)
def test_every_form_of_convolution_is_the_same_sum(batch, height, width, filters, stride):
    x, weights = np.random.RandomState(0).randn(batch, height, width, 2).astype(np.float32), Weights()
    found = layers.conv(Scope(weights, ForwardContext()), tf.constant(x), filters, stride=stride)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    expected = np.einsum("bhwcij,ijcf->bhwf", windows[:, ::stride, ::stride], weights.variables["kernel"].numpy())
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("size", "stride", "channels"), [(1, 2, 3), (1, 2, 4), (1, 2, 8), (1, 1, 3), (3, 2, 3), (7, 2, 3)]
)
def test_convolution_gradients_agree_with_float64(size, stride, channels):
    random = np.random.RandomState(0)
    values, found = [random.randn(4, 8, 8, channels), random.randn(size, size, channels, 8)], []
    for dtype in ("float64", *["float32"] * 5):
        x, kernel = (tf.Variable(each.astype(dtype)) for each in values)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(convolve(x, kernel, stride, False) ** 2)
        found.append(tape.gradient(loss, kernel).numpy())
    np.testing.assert_allclose(found[1:], [found[0]] * 5, atol=1e-4)


@pytest.mark.parametrize(("size", "stride"), [((3, 3), 1), ((3, 3), 2), ((1, 7), 1), ((5, 5), 2)])
def test_the_gradients_on_a_small_map_in_bfloat16_agree_with_float64(size, stride):
    @tf.function(autograph=False)
    def gradients(x, kernel):
        return tf.gradients(tf.reduce_sum(convolve(x, kernel, stride, False) ** 2), [x, kernel])

    random = np.random.RandomState(0)
    values = [tf.cast(each, tf.bfloat16) for each in (random.randn(2, 7, 10, 64), random.randn(*size, 64, 8))]
    assert "MatMul" in {op.type for op in gradients.get_concrete_function(*values).graph.get_operations()}
    for found, exact in zip(gradients(*values), gradients(*(tf.cast(x, tf.float64) for x in values)), strict=True):
        np.testing.assert_allclose(tf.cast(found, tf.float64), exact, atol=0.03 * np.abs(exact).max())


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    seeds = np.random.RandomState(0).randint(-(2**31), 2**31, 16).astype(np.int32)
    scope = Scope(
        Weights(), ForwardContext(training=True, step_seed=tf.constant(5, tf.int64), example_seeds=tf.constant(seeds))
    )
    first, second = (layers.dropout(scope, tf.ones([16, 20000]), 0.3).numpy() for _ in range(2))
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.01) and first.mean() == pytest.approx(1, abs=0.01)
    assert np.abs(np.corrcoef(np.r_[first, second]) - np.eye(32)).max() < 0.04


@pytest.mark.parametrize("shape", [(1, 50, 37), (3, 16, 70), (1, 9, 9)])
def test_tiles_put_every_pixel_back_in_its_place(shape):
    images = tf.random.stateless_uniform([*shape, 3], [0, 0])
    tiled = tf.function(lambda x: in_tiles(lambda y: y[..., :2] * 2, x, 16, 4), [tf.TensorSpec([None] * 3 + [3])])
    np.testing.assert_allclose(tiled(images), images[..., :2] * 2, atol=1e-5)
