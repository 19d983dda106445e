import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from estimator_kit.compat import tf
from estimator_kit.inputs.holdout import held_out
from estimator_kit.inputs.loader import Loader
from estimator_kit.inputs.order import examples_at
from estimator_kit.inputs.pipeline import SEED, Stream, training_batches
from estimator_kit.inputs.source import Source
from estimator_kit.transforms.base import Chain
from estimator_kit.transforms.colour import RandomBrightness
from estimator_kit.transforms.framing import RandomCrop


@given(st.integers(1, 300), st.integers(0, 9), st.integers(0, 10**6), st.sampled_from([1, 4]))
def test_every_epoch_shows_every_example_once(count, seed, epoch, block):
    assert sorted(examples_at(np.arange(count) + epoch * count, count, seed, block)) == list(range(count))


def batches(count, cached=True, **stream):
    source = Source(list("abcdefg"), lambda n: {"image": np.random.RandomState(n).uniform(0, 255, (6, 6, 3))})
    loader = Loader(source, Chain([]), {"image": tf.TensorSpec([None, None, 3])}, keep_examples=False)
    loader.cache_within(1e9 if cached else 0)
    assert bool(loader.cached_bytes) == cached
    chain = Chain([RandomCrop(size=4), RandomBrightness()])
    dataset = training_batches(loader, chain, Stream(**{"seed": 0, "first_step": 0, "batch_size": 4} | stream))
    rows = [
        np.c_[each["image"].reshape(len(each[SEED]), -1), each[SEED]]
        for each in dataset.take(count).as_numpy_iterator()
    ]
    return np.concatenate(rows)


def test_the_stream_depends_only_on_seed_and_position():
    whole = batches(6)
    assert len(np.unique(whole, axis=0)) == 24
    np.testing.assert_array_equal(batches(2, first_step=4), whole[16:])
    np.testing.assert_array_equal(batches(6, cached=False), whole)
    np.testing.assert_array_equal(batches(12, replicas=2), whole)
    np.testing.assert_array_equal(batches(3, accumulate=2), whole)
    second_worker = batches(6, replicas=2, pipelines=2, pipeline=1)
    np.testing.assert_array_equal(second_worker, whole.reshape(6, 2, 2, -1)[:, 1].reshape(12, -1))
    assert not np.array_equal(batches(6, seed=1), whole)


@given(st.integers(40, 200), st.integers(1, 50))
def test_adding_files_moves_none_between_splits(count, more):
    names = [f"file{number}" for number in range(count + more)]
    assert held_out(names[:count], 0, 0.2, 0, None) == held_out(names, 0, 0.2, 0, None) & set(names[:count])


@pytest.mark.parametrize("stratified", [False, True])
def test_folds_part_the_data(stratified):
    names, strata = [f"file{number}" for number in range(100)], [number % 10 == 0 for number in range(100)]
    folds = [held_out(names, k / 5, (k + 1) / 5, 0, strata if stratified else None) for k in range(5)]
    assert sorted(name for fold in folds for name in fold) == sorted(names)
    assert not stratified or all(len(fold & set(names[::10])) == 2 and len(fold) == 20 for fold in folds)
