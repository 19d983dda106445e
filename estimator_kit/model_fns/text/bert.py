"""BERT, under the variable names of Google's checkpoints. It computes nothing for padding where shapes may vary."""

import math
from dataclasses import dataclass, replace

from estimator_kit.compat import tf
from estimator_kit.networks.layers import dense, dimensions, dropout, layer_norm
from estimator_kit.networks.scope import Scope, normal

ACTIVATIONS = {
    "gelu": lambda x: 0.5 * x * (1 + tf.math.erf(x * math.sqrt(0.5))),
    "gelu_new": lambda x: tf.nn.gelu(x, approximate=True),
    "relu": tf.nn.relu,
}
_INITIAL = normal(0.02)


@dataclass(frozen=True)
class Architecture:
    layers: int
    width: int
    heads: int
    feed_forward: int
    pieces: int
    """The rows of the table of word pieces."""
    positions: int = 512
    segments: int = 2
    activation: str = "gelu"
    epsilon: float = 1e-12


class _Packing:
    """Moves between a grid [batch, longest, ...], with each text's tokens first, and rows [tokens, ...].

    With static shapes the grid keeps its length, and its padding becomes rows too.
    """

    def __init__(self, real: tf.Tensor, static: bool) -> None:
        self.batch, length = dimensions(real)
        counts = tf.reduce_sum(tf.cast(real, tf.int32), 1)
        self.longest = length if static else tf.minimum(_rounded_up(tf.reduce_max(counts), 4), length)
        self.positions = tf.argsort(tf.range(length) + length * tf.cast(~real, tf.int32))[:, : self.longest]
        self.real = tf.range(self.longest) < counts[:, None]
        self._cells = None
        if not static:
            cells = tf.cast(tf.reshape(self.real, [-1]), tf.int32)
            rows = tf.minimum(_rounded_up(tf.reduce_sum(cells), 32), tf.size(cells))
            self._cells = tf.math.top_k(cells, rows).indices  # ties keep their order

    def rows(self, grid: tf.Tensor) -> tf.Tensor:
        cells = tf.reshape(grid, [-1, *grid.shape[2:]])
        return cells if self._cells is None else tf.gather(cells, self._cells)

    def grid(self, rows: tf.Tensor) -> tf.Tensor:
        width = rows.shape[-1]
        if self._cells is not None:
            rows = tf.scatter_nd(self._cells[:, None], rows, [self.batch * self.longest, width])
        return tf.reshape(rows, [self.batch, self.longest, width])


def _rounded_up(count: tf.Tensor, unit: int) -> tf.Tensor:
    """oneDNN compiles a kernel for each new shape, which costs more than a few spare rows."""
    return (count + unit - 1) // unit * unit


def read_at(
    scope: Scope, tokens: tf.Tensor, position: int, padding: int, shape: Architecture, drop_rate: float = 0.0
) -> list[tf.Tensor]:
    """tokens: [batch, length] -> each layer's output at one position: [batch, width].

    Attention ignores tokens equal to `padding`, but positions count them. The last layer computes that position alone.
    """
    real = tf.not_equal(tokens, padding) | tf.equal(tf.range(tokens.shape[1]), position)
    packing = _Packing(real, scope.run.static_shapes)
    is_read = tf.equal(packing.positions, position)
    _, wanted = tf.math.top_k(tf.cast(packing.rows(is_read), tf.int32), packing.batch)  # ties keep their order
    seeds = _token_seeds(scope, packing.positions, tokens.shape[1])

    own = scope / "embeddings"
    words = own.variable("word_embeddings", [shape.pieces, shape.width], _INITIAL)
    places = own.variable("position_embeddings", [shape.positions, shape.width], _INITIAL)[: tokens.shape[1]]
    places += own.variable("token_type_embeddings", [shape.segments, shape.width], _INITIAL)[0]
    x = tf.gather(words, packing.rows(tf.gather(tokens, packing.positions, batch_dims=1)))
    x = layer_norm(own / "LayerNorm", x + tf.gather(places, packing.rows(packing.positions)), shape.epsilon)
    x = dropout(_seeded(own, packing.rows(seeds)), tf.cast(x, scope.run.dtype), drop_rate)

    found = []
    for number in range(shape.layers):
        only = wanted if number == shape.layers - 1 else None
        x = _layer(scope / f"encoder/layer_{number}", x, only, packing, seeds, shape, drop_rate)
        found.append(tf.gather(x, wanted) if only is None else x)
    return found


def _layer(
    scope: Scope,
    x: tf.Tensor,
    only: tf.Tensor | None,
    packing: _Packing,
    seeds: tf.Tensor,
    shape: Architecture,
    drop_rate: float,
) -> tf.Tensor:
    """x: [tokens, width] -> the same; or with `only`, one row's number for each text, [batch, width]."""

    def project(name: str, rows: tf.Tensor, width: int = shape.width) -> tf.Tensor:
        return dense(scope / name, rows, width, initializer=_INITIAL)

    def add_and_normalize(name: str, rows: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
        change = dropout(_seeded(scope / name, row_seeds), project(f"{name}/dense", change), drop_rate)
        return layer_norm(scope / name / "LayerNorm", rows + change, shape.epsilon)

    keys, values = (packing.grid(project(f"attention/self/{name}", x)) for name in ("key", "value"))
    row_seeds = packing.rows(seeds)
    if only is not None:
        x, row_seeds = tf.gather(x, only), tf.gather(row_seeds, only)
    queries = project("attention/self/query", x) * (shape.width // shape.heads) ** -0.5
    queries, seeds = (packing.grid(queries), seeds) if only is None else (queries[:, None], row_seeds[:, None])
    mixed = _attend(scope / "attention", [queries, keys, values], packing.real, seeds, shape.heads, drop_rate)
    x = add_and_normalize("attention/output", x, packing.rows(mixed) if only is None else mixed[:, 0])
    hidden = ACTIVATIONS[shape.activation](project("intermediate/dense", x, shape.feed_forward))
    return add_and_normalize("output", x, hidden)


def _attend(
    scope: Scope, grids: list[tf.Tensor], real: tf.Tensor, seeds: tf.Tensor, heads: int, drop_rate: float
) -> tf.Tensor:
    """grids: queries, keys and values, each [batch, tokens, width] -> [batch, queries, width]."""
    batch, count, width = dimensions(grids[0])
    queries, keys, values = (
        tf.transpose(tf.reshape(grid, [batch, -1, heads, width // heads]), [0, 2, 1, 3]) for grid in grids
    )
    scores = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
    shares = tf.cast(tf.nn.softmax(scores + tf.where(real, 0.0, -1e9)[:, None, None]), values.dtype)
    by_head = _token_seeds(scope, tf.range(heads)[None], heads, mixed_with=1)[..., None] * seeds[:, None]
    mixed = tf.matmul(dropout(_seeded(scope, tf.reshape(by_head, [-1])), shares, drop_rate), values)
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [batch, count, width])


def _token_seeds(scope: Scope, places: tf.Tensor, count: int, mixed_with: int | None = None) -> tf.Tensor:
    """An odd number for each of `places` [batch, n] below `count`, so that dropout does not depend on the packing."""
    if not scope.run.training:
        return tf.ones_like(places)
    draws = tf.random.stateless_uniform([count], scope.seed(), minval=None, maxval=None, dtype=tf.int32)
    factor = mixed_with or tf.bitwise.bitwise_or(scope.run.example_seeds, 1)[:, None]
    return tf.gather(tf.bitwise.bitwise_or(draws, 1), places) * factor


def _seeded(scope: Scope, seeds: tf.Tensor) -> Scope:
    """Makes dropout treat each row as an example."""
    return replace(scope, run=replace(scope.run, example_seeds=seeds))
