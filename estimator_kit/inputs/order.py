"""The order of training examples, as a function of the seed and the position in the stream."""

import functools

import numpy as np

WINDOW_BLOCKS = 64


def examples_at(positions: np.ndarray, count: int, seed: int, block: int = 1) -> np.ndarray:
    """Returns the index of the example at each position. Every run of `count` positions is one epoch."""
    epochs, in_epoch = np.divmod(positions, count)
    indices = np.empty_like(in_epoch)
    for epoch in np.unique(epochs):
        chosen = epochs == epoch
        indices[chosen] = _permutation(count, seed, int(epoch), block)[in_epoch[chosen]]
    return indices


@functools.lru_cache(maxsize=4)
def _permutation(count: int, seed: int, epoch: int, block: int) -> np.ndarray:
    """Shuffles blocks of neighbours, then examples within windows of blocks, so that reads stay long."""
    random = np.random.RandomState([seed, epoch])  # unlike Generator's, its stream is fixed for all NumPy versions
    blocks = random.permutation(-(-count // block)).astype(np.int32)
    order = (blocks[:, None] * block + np.arange(block, dtype=np.int32)).ravel()
    order = order[order < count]
    if block > 1:
        for start in range(0, count, WINDOW_BLOCKS * block):
            random.shuffle(order[start : start + WINDOW_BLOCKS * block])
    return order
