import math

import numpy as np
import pytest

import estimator_kit as kit
from estimator_kit.compat import tf
from estimator_kit.inputs.lidar.boxes import COUNTED, IGNORED, UNLABELLED
from estimator_kit.model_fns.detection.grid import BACKGROUND, IGNORE, Grid
from estimator_kit.model_fns.detection.metrics import AveragePrecision
from estimator_kit.model_fns.detection.network import _View
from estimator_kit.networks.scope import ForwardContext, Scope, Weights

SMALL = {"grid": 8, "cylinder_grid": [8, 4], "point_width": 4, "widths": [4], "depths": [1], "strides": [2]}
MODEL = kit.Model.model_validate({"class": "Pillars", "head_width": 4, "head_depth": 0, "max_points": 50, **SMALL})


def car(x, heading=0.0, z=0.0):
    return [x, 0, z, 4, 2, 2, heading]


def scores(true, found):
    """`true` holds (box, kind); `found`, (box, score)."""
    metric = AveragePrecision(0.5, Grid((0, 0, 0), (1, 1, 1), (1, 1)))
    boxes = [np.reshape([box for box, _ in pairs], [-1, 7]) for pairs in (true, found)]
    example = {"id": "", "boxes": boxes[0], "box_kinds": [kind for _, kind in true]}
    metric.update(example, {"boxes": boxes[1], "scores": np.array([score for _, score in found])})
    return metric.result()


def test_average_precision_by_hand():
    true = [(car(10), COUNTED), (car(20), COUNTED), (car(40), COUNTED)]
    # Right; a duplicate; right from above, but too high and backwards. The far car is missed.
    found = scores(true, [(car(10), 0.9), (car(10.1), 0.8), (car(20, math.pi, z=1.5), 0.7)])
    expected = {"bev_ap": (1 + 2 / 3) / 3, "3d_ap": 1 / 3, "bev_ap_ha_weighted": (1 + 1 / 3) / 3}
    expected |= {"bev_ap/0-30m": (1 + 2 / 3) / 2, "bev_ap/30-50m": 0}
    assert {name: found[name] for name in expected} == pytest.approx(expected) and "bev_ap/50m+" not in found


def test_ignored_boxes_and_unlabelled_regions_count_neither_way():
    true = [(car(10), COUNTED), (car(20), IGNORED), (car(30), IGNORED), ([50, 0, 0, 20, 9, 2, 0], UNLABELLED)]
    assert scores(true, [(car(20), 0.9), (car(55), 0.8), (car(10), 0.7)])["bev_ap"] == 1
    assert scores(true, [(car(70), 0.7), (car(10), 0.7)])["bev_ap"] == 0.5
    assert scores(true, [])["bev_ap"] == scores([], [(car(10), 1.0)])["bev_ap"] == 0


def test_losses_by_hand():
    outputs = {"logits": tf.zeros([1, 4]), "codes": tf.zeros([1, 4, 2])}
    batch = {
        "cell_owners": tf.constant([[0, 1, BACKGROUND, IGNORE]]),
        "cell_codes": tf.fill([1, 4, 1], 1.0) * [0.1, 1],
    }
    found = {name: float(total[0] / weight[0]) for name, (total, weight) in MODEL.losses(outputs, batch).items()}
    assert found == pytest.approx({"score": (2 * 0.25 + 0.75) * math.log(2) / 4 / 2, "box": 0.045 + 17 / 18})


def test_too_many_points_are_sampled_from_all_that_are_in_range():
    points = tf.constant(np.c_[np.linspace(-200, 75, 1000), np.zeros((1000, 3))], tf.float32)
    (transform,) = MODEL.closing_transforms()
    first, second = (
        transform.augment({"points": points}, tf.constant([n, 0], tf.int64))["points"][:, 0] for n in (1, 2)
    )
    assert len(set(first.numpy())) == 50 and -75.2 <= min(first) < -50 and max(first) > 50 and any(first != second)


def test_padding_touches_no_output_or_statistic():
    points, weights, found = np.random.RandomState(0).uniform(-4, 4, (2, 30, 4)) * [18, 18, 1, 1], Weights(), []
    for padding, static in [(0, False), (20, False), (20, True)]:
        padded = np.pad(points, [(0, 0), (0, padding), (0, 0)], constant_values=math.nan)
        run = ForwardContext(training=True, static_shapes=static)
        outputs = MODEL.network(Scope(weights, run), {"points": tf.constant(padded, tf.float32)})
        values = [outputs["codes"], *(each.value for each in run.mean_statistics().values())]
        found.append(np.concatenate([np.ravel(each) for each in values]))
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-3, atol=1e-4)


def view(places, wraps=False):
    grid, count = Grid((0.0, 0.0, 0.0), (4.0, 2.0, 2.0), (4, 2), wraps), len(places)
    return _View(grid, tf.constant(places, tf.float32), tf.zeros(count, tf.int32), 1, tf.ones(count, tf.bool))


def test_sampling_is_bilinear_between_centres_and_wraps_around_a_circle():
    picture = tf.reshape(tf.range(8.0), [1, 4, 2, 1])
    places = [[0.5, 0.5, 1], [1, 1, 1], [0, 0.5, 1], [1, 1, 3]]
    assert view(places).interpolate(picture)[:, 0].numpy().tolist() == [0, 1.5, 0, 0]
    assert view(places, wraps=True).interpolate(picture)[2, 0] == 3


def test_a_points_features_by_hand():
    found = view([[1.25, 0.5, 1], [1.75, 0.5, 2], [-0.5, 0.5, 1]]).statistics().numpy()
    covariance = [1 / 16, 0, 1 / 8, 0, 0, 0, 1 / 8, 0, 1 / 4]
    assert found[0] == pytest.approx(
        [1.25, 0.5, 1, -0.25, 0, 0, math.log(2), -0.25, 0, -0.5, *covariance, 1.5, 0.5, 1.5]
    )
    assert not found[2].any()
