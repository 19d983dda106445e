"""BERT, with the variable names of Google's checkpoints. With dynamic shapes, it skips the work on padding."""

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
_INIT = normal(0.02)


@dataclass(frozen=True)
class Architecture:
    """BERT's hyperparameters, as a run saves them."""

    layers: int
    width: int
    heads: int
    feed_forward: int
    pieces: int
    """The vocabulary size: the number of rows of the word embeddings."""
    positions: int = 512
    segments: int = 2
    activation: str = "gelu"
    epsilon: float = 1e-12


class _Packing:
    """Converts between padded tensors, [batch, longest, ...], and packed ones without padding, [tokens, ...].

    Dense layers run on the packed form, and attention on the padded form, in which each text's tokens come first. With
    static shapes no padding is removed, so packing is only a reshape.

    Attributes:
        positions: [batch, longest], each slot's position in the original sequence.
        mask: [batch, longest], False for padding.
        seeds: [batch, longest], each token's dropout seed.
    """

    def __init__(self, scope: Scope, mask: tf.Tensor) -> None:
        static = scope.run.static_shapes
        self.batch, length = dimensions(mask)
        counts = tf.reduce_sum(tf.cast(mask, tf.int32), 1)
        self.longest = length if static else tf.minimum(_round_up(tf.reduce_max(counts), 4), length)
        self.positions = tf.argsort(tf.range(length) + length * tf.cast(~mask, tf.int32))[:, : self.longest]
        self.mask = tf.range(self.longest) < counts[:, None]
        self.seeds = _token_seeds(scope, self.positions, length)
        self._slots = None
        if not static:
            slots = tf.cast(tf.reshape(self.mask, [-1]), tf.int32)
            rows = tf.minimum(_round_up(tf.reduce_sum(slots), 32), tf.size(slots))
            self._slots = tf.math.top_k(slots, rows).indices  # ties keep their order

    def pack(self, padded: tf.Tensor) -> tf.Tensor:
        slots = tf.reshape(padded, [-1, *padded.shape[2:]])
        return slots if self._slots is None else tf.gather(slots, self._slots)

    def unpack(self, rows: tf.Tensor) -> tf.Tensor:
        width = rows.shape[-1]
        if self._slots is not None:
            rows = tf.scatter_nd(self._slots[:, None], rows, [self.batch * self.longest, width])
        return tf.reshape(rows, [self.batch, self.longest, width])


def _round_up(count: tf.Tensor, unit: int) -> tf.Tensor:
    """Rounds up to a multiple of `unit`. oneDNN compiles a kernel per shape, which costs more than spare rows."""
    return (count + unit - 1) // unit * unit


def hidden_states(
    scope: Scope, tokens: tf.Tensor, position: int, padding: int, config: Architecture, drop_rate: float = 0.0
) -> list[tf.Tensor]:
    """Runs BERT, and returns each layer's output at one position. The last layer computes only that position.

    Args:
        scope: Holds BERT's variables.
        tokens: [batch, length] of token ids.
        position: The index along `length` to return.
        padding: The id of `[PAD]`. Attention ignores these tokens, but they count for the position embeddings.
        config: The sizes of the network.
        drop_rate: The dropout rate in training.

    Returns:
        One [batch, width] tensor for each layer.
    """
    is_token = tf.not_equal(tokens, padding) | tf.equal(tf.range(tokens.shape[1]), position)
    packing = _Packing(scope, is_token)
    is_output = tf.equal(packing.positions, position)
    _, output_rows = tf.math.top_k(tf.cast(packing.pack(is_output), tf.int32), packing.batch)  # ties keep their order

    embeddings = scope / "embeddings"
    words = embeddings.variable("word_embeddings", [config.pieces, config.width], _INIT)
    offsets = embeddings.variable("position_embeddings", [config.positions, config.width], _INIT)[: tokens.shape[1]]
    offsets += embeddings.variable("token_type_embeddings", [config.segments, config.width], _INIT)[0]
    x = tf.gather(words, packing.pack(tf.gather(tokens, packing.positions, batch_dims=1)))
    x = layer_norm(embeddings / "LayerNorm", x + tf.gather(offsets, packing.pack(packing.positions)), config.epsilon)
    x = dropout(_seeded(embeddings, packing.pack(packing.seeds)), tf.cast(x, scope.run.dtype), drop_rate)

    states = []
    for index in range(config.layers):
        query_rows = output_rows if index == config.layers - 1 else None
        x = _layer(scope / f"encoder/layer_{index}", x, query_rows, packing, config, drop_rate)
        states.append(tf.gather(x, output_rows) if query_rows is None else x)
    return states


def _layer(
    scope: Scope, x: tf.Tensor, query_rows: tf.Tensor | None, packing: _Packing, config: Architecture, drop_rate: float
) -> tf.Tensor:
    """Applies one Transformer layer to packed `x`, [tokens, width].

    With `query_rows`, one row index per text, only those outputs are computed: [batch, width].
    """

    def project(name: str, rows: tf.Tensor, width: int = config.width) -> tf.Tensor:
        return dense(scope / name, rows, width, initializer=_INIT)

    def add_and_normalize(name: str, rows: tf.Tensor, branch: tf.Tensor) -> tf.Tensor:
        branch = dropout(_seeded(scope / name, row_seeds), project(f"{name}/dense", branch), drop_rate)
        return layer_norm(scope / name / "LayerNorm", rows + branch, config.epsilon)

    keys, values = (packing.unpack(project(f"attention/self/{name}", x)) for name in ("key", "value"))
    row_seeds = packing.pack(packing.seeds)
    if query_rows is not None:
        x, row_seeds = tf.gather(x, query_rows), tf.gather(row_seeds, query_rows)
    queries = project("attention/self/query", x) * (config.width // config.heads) ** -0.5
    queries = packing.unpack(queries) if query_rows is None else queries[:, None]
    seeds = packing.seeds if query_rows is None else row_seeds[:, None]
    context = _attend(scope / "attention", [queries, keys, values], packing.mask, seeds, config.heads, drop_rate)
    x = add_and_normalize("attention/output", x, packing.pack(context) if query_rows is None else context[:, 0])
    hidden = ACTIVATIONS[config.activation](project("intermediate/dense", x, config.feed_forward))
    return add_and_normalize("output", x, hidden)


def _attend(
    scope: Scope, inputs: list[tf.Tensor], mask: tf.Tensor, seeds: tf.Tensor, heads: int, drop_rate: float
) -> tf.Tensor:
    """Multi-head attention over (queries, keys, values), each [batch, n, width]. Returns [batch, queries, width]."""
    batch, count, width = dimensions(inputs[0])
    queries, keys, values = (
        tf.transpose(tf.reshape(padded, [batch, -1, heads, width // heads]), [0, 2, 1, 3]) for padded in inputs
    )
    scores = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
    weights = tf.cast(tf.nn.softmax(scores + tf.where(mask, 0.0, -1e9)[:, None, None]), values.dtype)
    by_head = _token_seeds(scope, tf.range(heads)[None], heads, multiplier=1)[..., None] * seeds[:, None]
    context = tf.matmul(dropout(_seeded(scope, tf.reshape(by_head, [-1])), weights, drop_rate), values)
    return tf.reshape(tf.transpose(context, [0, 2, 1, 3]), [batch, count, width])


def _token_seeds(scope: Scope, positions: tf.Tensor, count: int, multiplier: int | None = None) -> tf.Tensor:
    """Returns an odd dropout seed for each of `positions`, [batch, n], which are below `count`.

    A seed is a random number for the position times the example's seed, or times `multiplier` if given. So the dropout
    mask does not depend on how the batch is packed.
    """
    if not scope.run.training:
        return tf.ones_like(positions)
    draws = tf.random.stateless_uniform([count], scope.seed(), minval=None, maxval=None, dtype=tf.int32)
    factor = multiplier or tf.bitwise.bitwise_or(scope.run.example_seeds, 1)[:, None]
    return tf.gather(tf.bitwise.bitwise_or(draws, 1), positions) * factor


def _seeded(scope: Scope, seeds: tf.Tensor) -> Scope:
    """Returns a scope in which `dropout` uses one of `seeds` for each row, instead of one for each example."""
    return replace(scope, run=replace(scope.run, example_seeds=seeds))
