import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from estimator_kit.compat import tf
from estimator_kit.model_fns.segmentation import losses
from estimator_kit.model_fns.segmentation.metrics import ClassIou, ImageIou


@st.composite
def cases(draw):
    """(logits [pixels, 1 or 3], mask [pixels]), with empty, full and void masks among them."""
    random, width = np.random.RandomState(draw(st.integers(0, 999))), draw(st.sampled_from([1, 3]))
    mask = np.array(draw(st.lists(st.integers(-1, max(1, width - 1)), min_size=1, max_size=12)))
    return random.standard_normal((len(mask), width)) * 3, mask


def lovasz_extension(errors, truth):
    """By its definition: each error, largest first, times what getting that pixel wrong adds to 1 - IoU."""
    total, before, wrong = 0.0, 0.0, np.zeros(len(truth), bool)
    for pixel in np.argsort(-errors):
        wrong[pixel] = True
        now = 1 - (truth & ~wrong).sum() / (truth | wrong).sum()
        total, before = total + errors[pixel] * (now - before), now
    return total


def expected_losses(logits, mask):
    logits, mask = logits[mask >= 0], mask[mask >= 0]
    if logits.shape[1] == 1:
        p, truth = 1 / (1 + np.exp(-logits)), (mask > 0)[:, None]
        right, alpha = np.where(truth, p, 1 - p)[:, 0], np.where(mask > 0, 0.75, 0.25)
        hinge = 1 - logits[:, 0] * (2 * mask - 1)
        lovasz = lovasz_extension(np.where(hinge > 0, hinge + 1, np.exp(hinge)), mask > 0)
    else:
        p, truth = np.exp(logits) / np.exp(logits).sum(1, keepdims=True), np.eye(3, dtype=bool)[mask]
        right, alpha = p[truth], 1
        lovasz = np.mean([lovasz_extension(abs(truth[:, c] - p[:, c]), truth[:, c]) for c in set(mask)])
    return {
        "cross_entropy": -np.log(right).mean(),
        "focal": -(alpha * (1 - right) ** 2 * np.log(right)).mean(),
        "dice": 1 - ((2 * (p * truth).sum(0) + 1) / (p.sum(0) + truth.sum(0) + 1)).mean(),
        "lovasz": lovasz,
    }


@given(cases())
def test_losses_agree_with_numpy(case):
    logits, mask = case
    for name, loss in losses.LOSSES.items():
        total, weight = loss(tf.constant(logits[None], tf.float32), tf.constant(mask[None], tf.int32))
        if (mask < 0).all():
            assert total == 0 and weight == 0
        else:
            assert float(total[0] / weight[0]) == pytest.approx(expected_losses(logits, mask)[name], abs=1e-4), name


def test_class_weights_weigh_pixels():
    total, weight = losses.cross_entropy(tf.constant([[[0.0], [2.0]]]), tf.constant([[0, 1]]), [1.0, 3.0])
    assert float(total[0] / weight[0]) == pytest.approx((np.log(2) + 3 * np.log1p(np.exp(-2))) / 4)


def score(metric, pairs):
    for number, (truth, found) in enumerate(pairs):
        metric.update(
            {"id": str(number), "mask": truth[..., None], "image": np.zeros((*truth.shape, 3))}, {"mask": found}
        )
    return metric.result()


def test_map_iou_of_a_case_worked_by_hand():
    def first(count):
        return (np.arange(100) < count).reshape(10, 10).astype(int)

    result = score(ImageIou(), [(first(36), first(16)), (first(4), first(16)), (first(0), first(0))])
    assert result == pytest.approx({"map_iou": 1 / 3, "mean_iou": (16 / 36 + 4 / 16 + 1) / 3})
    assert score(ImageIou(), [(first(10), first(6))])["map_iou"] == 0.2  # 0.6 exceeds 0.5 and 0.55, not 0.6


def test_a_pixel_of_the_wrong_class_is_wrong():
    truth = np.array([[0, 1, 1, 1, 2, 2, 2, 2]])
    assert score(ImageIou(), [(truth, -truth % 3)]) == {"map_iou": 0, "mean_iou": 0}
    one_wrong = np.array([[0, 1, 1, 2, 2, 2, 2, 2]])  # class 1 has 2 of 3 pixels, and class 2 has 4 of 5
    assert score(ImageIou(), [(truth, one_wrong)]) == {"map_iou": 0.5, "mean_iou": 6 / 8}


@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 7))
def test_iou_agrees_with_sets(seed, height, width):
    random = np.random.RandomState(seed)
    pairs = [(random.randint(-1, 3, (height, width)), random.randint(0, 3, (height, width))) for _ in range(3)]
    pixels = [(n, t, f) for n, pair in enumerate(pairs) for t, f in zip(*map(np.ravel, pair), strict=True) if t >= 0]
    by_class = [[t == f for _, t, f in pixels if c in (t, f)] for c in range(3)]
    by_image = [[t == f for c in (1, 2) for m, t, f in pixels if m == n and c in (t, f)] for n in range(3)]
    expected = np.mean([np.mean(hits) for hits in by_class if hits] or [0])
    assert score(ClassIou("abc"), pairs)["class_mean_iou"] == pytest.approx(expected)
    assert score(ImageIou(), pairs)["mean_iou"] == pytest.approx(np.mean([np.mean(hits or [1]) for hits in by_image]))
