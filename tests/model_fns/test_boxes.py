import math

import numpy as np
import pytest
import shapely
import shapely.affinity
from hypothesis import example, given
from hypothesis import strategies as st

from estimator_kit.compat import tf
from estimator_kit.inputs.lidar.boxes import COUNTED, IGNORED
from estimator_kit.inputs.lidar.transforms import FlipScene, JitterPoints, RotateScene
from estimator_kit.model_fns.detection import grid, overlap

PLACES, SIZES = st.floats(-4, 4) | st.integers(-2, 2), st.floats(0.3, 6) | st.integers(1, 4)
HEADINGS = st.floats(-math.pi, math.pi) | st.sampled_from([0, math.pi / 2, math.pi])
BOXES = st.tuples(PLACES, PLACES, PLACES, SIZES, SIZES, SIZES, HEADINGS)


def tensor(values):
    return tf.constant(np.array(values, np.float32))


def footprint(box):
    x, y, _, length, width, _, heading = box
    upright = shapely.box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
    return shapely.affinity.rotate(upright, heading, use_radians=True)


@given(st.lists(BOXES, min_size=1, max_size=4), st.sampled_from([0, 70]))
@example([(0, 0, 0, 2, 2, 2, 0), (2, 0, 0, 2, 2, 2, 0), (0, 0, 1, 2, 2, 2, math.pi / 4)], 0)
def test_iou_agrees_with_shapely(boxes, distance):
    boxes = np.array(boxes, float) + [distance, 0, 0, 0, 0, 0, 0]
    flat, solid = overlap.ious(tensor(boxes), tensor(boxes))
    for (i, j), found in np.ndenumerate(flat):
        a, b = boxes[i], boxes[j]
        area = shapely.intersection(footprint(a), footprint(b), grid_size=1e-9).area
        volume = area * max(0, min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2))
        assert found == pytest.approx(area / (a[3:5].prod() + b[3:5].prod() - area), abs=1e-4)
        assert solid[i, j].numpy() == pytest.approx(volume / (a[3:6].prod() + b[3:6].prod() - volume), abs=1e-4)


def test_suppression_minds_the_heading():
    boxes = [(0, 0, 0, 6, 1, 1, turn) for turn in (0.8, 0.85, -0.8, 0)]
    kept = overlap.suppress(tensor(boxes), tensor([0.6, 0.9, 0.5, 0.01]), iou=0.3, min_score=0.05, most=3)
    assert kept["count"] == 2 and kept["boxes"][:, 6].numpy() == pytest.approx([0.85, -0.8, 0])


@given(BOXES, st.tuples(PLACES, PLACES, PLACES))
def test_decoding_returns_the_encoded_box_front_and_back_apart(box, centre):
    prior = [4.5, 2.0, 1.6]
    found = grid.decode(grid.encode(tensor(box), tensor(centre), prior), tensor(centre), prior).numpy()
    assert found[:6] == pytest.approx(box[:6], abs=1e-4)
    assert math.remainder(found[6] - box[6], math.tau) == pytest.approx(0, abs=1e-4)


@given(st.lists(st.tuples(BOXES, st.sampled_from([COUNTED, IGNORED])), max_size=3))
def test_a_cell_belongs_to_the_first_counted_box_that_holds_it(pairs):
    cells = grid.Grid((-3.0137, -2.0137, -1.0), (2.9863, 1.9863, 1.0), (6, 8))
    boxes, kinds = np.reshape([box for box, _ in pairs], [-1, 7]), [kind for _, kind in pairs]
    owners = cells.assign_boxes(tensor(boxes), tf.constant(kinds, tf.int32)).numpy().reshape(6, 8)
    for (row, column), owner in np.ndenumerate(owners):
        cell = shapely.box(-3.0137 + row, -2.0137 + column / 2, -2.0137 + row, -1.5137 + column / 2)
        holding = [
            number
            for number, box in enumerate(boxes)
            if footprint(box).covers(cell.centroid) or cell.covers(shapely.Point(box[:2]))
        ]
        counted = [number for number in holding if kinds[number] == COUNTED]
        assert owner == (counted[0] if counted else grid.IGNORE if holding else grid.BACKGROUND)


@given(BOXES, st.integers(0, 99))
def test_points_and_boxes_move_together(box, seed):
    def nose(box):
        return [box[0] + box[3] / 2 * math.cos(box[6]), box[1] + box[3] / 2 * math.sin(box[6]), box[2], 0.7]

    scene = {"points": tensor([nose(box)]), "boxes": tensor([box])}
    for transform in (FlipScene(probability=1.0), RotateScene(degrees=180.0)):
        scene = transform.augment(scene, tf.constant([seed, 1], tf.int64))
        assert scene["points"][0].numpy() == pytest.approx(nose(scene["boxes"][0].numpy()), abs=1e-4)


def test_jitter_follows_its_seed_and_moves_only_the_coordinates():
    scene, jitter = {"points": tf.zeros([4000, 4])}, JitterPoints(metres=0.1)
    first, again, other = (jitter.augment(scene, tf.constant([7, n], tf.int64))["points"].numpy() for n in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    np.testing.assert_allclose(first.std(0), [0.1, 0.1, 0.1, 0], rtol=0.05)
