import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from estimator_kit import registry
from estimator_kit.compat import tf
from estimator_kit.transforms.base import INPUT_SIZES, Chain, Transform

OPTIONS = {"size": 12, "transforms": ["FlipLeftRight"]}
BUILT_IN = {
    name: each
    for name, each in registry.registered("transform").items()
    if each.__module__.startswith("estimator_kit") and each.needs == "image"
}


def chain(*transforms):
    return Chain([Transform.model_validate(each) for each in transforms])


def seed(number):
    return tf.constant([7, number], tf.int64)


def picture(height, width):
    return {"image": tf.constant(np.random.RandomState(0).uniform(0, 255, (height, width, 3)), tf.float32)}


@pytest.mark.parametrize("name", sorted(BUILT_IN))
def test_a_transform_follows_its_seed_and_moves_the_mask_with_the_image(name):
    required = {key: OPTIONS[key] for key, field in BUILT_IN[name].model_fields.items() if field.is_required()}
    own = chain({"class": name, **required})
    mask = np.pad(np.ones((9, 7), np.int32), [(1, 8), (2, 9)])[..., None]
    example = {"image": tf.constant(mask * [255.0] * np.ones(3), tf.float32), "mask": tf.constant(mask)}
    for number in range(6):
        first, second = (own.augment(example, seed(number)) for _ in range(2))
        np.testing.assert_array_equal(first["image"], second["image"])
        assert set(np.unique(first["mask"])) <= {0, 1}
        if not (own.transforms[0].stacks or own.transforms[0].normalizes):
            assert np.mean((first["image"][..., 0] > 127) == (first["mask"][..., 0] > 0)) > 0.9
    np.testing.assert_array_equal(own.apply(example)["image"], own.apply(example)["image"])


@given(st.integers(1, 20), st.integers(1, 20))
def test_padding_mirrors_and_is_undone(height, width):
    example, pad = picture(height, width), chain({"class": "Pad", "size": 15})
    padded = pad.apply(example)
    margins = [(gap // 2, gap - gap // 2) for gap in (max(0, 15 - height), max(0, 15 - width), 0)]
    np.testing.assert_array_equal(padded["image"], np.pad(example["image"], margins, "reflect"))
    np.testing.assert_array_equal(pad.undo(padded["image"], padded[INPUT_SIZES]), example["image"])


def test_resize_then_pad_is_undone_border_and_all():
    example = picture(5, 7)
    own = chain({"class": "Resize", "size": [10, 14], "method": "nearest"}, {"class": "Pad", "size": 21})
    framed = own.apply(example)
    np.testing.assert_allclose(own.undo(framed["image"], framed[INPUT_SIZES]), example["image"], rtol=1e-6)


def test_stacks_against_numpy():
    example = picture(12, 12)
    image = example["image"].numpy()
    np.testing.assert_array_equal(chain("Rotations").apply(example)["image"], [np.rot90(image, k) for k in range(4)])
    patches = chain({"class": "Patches", "jitter": 2}, "Standardize").apply(example)["image"]
    sixth = image[5:7, 9:11]
    np.testing.assert_allclose(patches[5], (sixth - sixth.mean()) / sixth.std(), atol=1e-5)
    views = chain({"class": "Views", "count": 4, "transforms": [{"class": "InceptionPreprocess", "size": 8}]}).apply(
        example
    )
    assert len(np.unique(views["image"], axis=0)) == 4


def test_value_transforms_against_numpy():
    example = picture(4, 6)
    grey, depth = example["image"].numpy().mean(-1), np.array([[0.25], [0.5], [0.75], [1]]) * np.ones(6)
    np.testing.assert_allclose(
        chain("DepthChannels").apply(example)["image"], np.stack([grey, 255 * depth, grey * depth], -1), 1e-5
    )
    np.testing.assert_allclose(chain("RandomGrey").apply(example)["image"][..., 2], grey, 1e-5)
    np.testing.assert_allclose(
        chain({"class": "Rescale", "low": -1}).apply(example)["image"], example["image"] / 127.5 - 1, atol=1e-5
    )
    assert chain({"class": "ResizeShorterSide", "size": 3}).apply(picture(4, 7))["image"].shape == (3, 5, 3)
