"""Products with the design matrix, which is never built whole: entry (e, t) is hyperedge e's spin product on row t.

A hyperedge is a row of variables padded with n. Loops run over the edges and rows in use, so a small model in large
arrays costs little.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.annealing.engine import entry, gather, rows_of, with_rows
from jbsa.annealing.parities import odd_overlaps
from jbsa.core.platform import edge_chunk, is_wide
from jbsa.hypergraph import bits
from jbsa.hypergraph.bits import WORD
from jbsa.learning.archive import BLOCK_WORDS, Data

CHUNK = 128  # tables hold a whole number of these
T = TypeVar("T")
_PLACES = np.arange(WORD, dtype=np.int32)[:, None]
_UNROLLED = 8  # on the CPU, sums written out in a loop vectorise, and are eight times faster than reductions


def over_chunks(
    edges: Array, count: Array | int, step: Callable[[Callable[[Array], Array], Array, T], T], start: T
) -> T:
    """Fold `step(part, first_edge, carry)` over the first `count` edges. `part` cuts the chunk out of any array."""
    size = edge_chunk(len(edges))

    def visit(chunk: Array, carry: T) -> T:
        return step(lambda array: rows_of(array, chunk * size, size), chunk * size, carry)

    if size == len(edges):
        return visit(jnp.int32(0), start)
    return lax.fori_loop(jnp.int32(0), jnp.asarray(-(-count // size), jnp.int32), visit, start)


def negative(zeros: Array, edges: Array) -> Array:
    """Packed (edges, words): the rows on which each spin product is -1."""
    return lax.reduce(gather(zeros, edges), zeros.dtype.type(0), lax.bitwise_xor, (1,))


def _signed(words: Array, place: Any, values: Any) -> Array:
    """The values, negated where bit `place` of the words is set: that bit is moved onto the float's sign."""
    sign = (words << (WORD - 1 - place).astype(jnp.uint32)) & np.uint32(2**31)
    return lax.bitcast_convert_type(sign ^ lax.bitcast_convert_type(values, jnp.uint32), jnp.float32)


def _signs(zeros: Array, edges: Array) -> Array:
    """One block of the design matrix."""
    return _signed(negative(zeros, edges)[:, None], _PLACES, jnp.float32(1)).reshape(len(edges), -1)


def predict(data: Data, edges: Array, count: Array, weights: Array) -> Array:
    """The model's value on each valid row."""
    lanes = 8 * BLOCK_WORDS

    def block(index: Array, predicted: Array) -> Array:
        if is_wide():
            return with_rows(
                predicted, index, dot(weights, _signs(entry(data.zeros, index), edges)).reshape(1, WORD, -1)
            )

        def add_chunk(part: Any, first: Array, totals: Array) -> Array:
            words = negative(entry(data.zeros, index), part(edges))
            words = words.reshape(-1, _UNROLLED, lanes)
            factors = jnp.repeat(part(weights), BLOCK_WORDS).reshape(words.shape)

            def add(step: Array, totals: Array) -> Array:
                parts = zip(entry(words, step), entry(factors, step), strict=True)
                return sum((_signed(word, _PLACES, factor) for word, factor in parts), totals)

            return lax.fori_loop(0, len(words), add, totals)

        totals = over_chunks(edges, count, add_chunk, jnp.zeros((WORD, lanes), jnp.float32))
        return with_rows(predicted, index, totals.reshape(WORD, -1, BLOCK_WORDS).sum(1)[None])

    return jnp.where(data.valid, lax.fori_loop(jnp.int32(0), data.blocks, block, jnp.zeros_like(data.y)), 0)


def correlate(data: Data, edges: Array, count: Array | int, rows: Array) -> Array:
    """The design matrix times a vector shaped like `data.y`."""

    if is_wide():

        def add_product(index: Array, totals: Array) -> Array:
            return totals + dot(_signs(entry(data.zeros, index), edges), entry(rows, index).ravel())

        return lax.fori_loop(jnp.int32(0), data.blocks, add_product, jnp.zeros(len(edges), jnp.float32))

    def chunk(part: Any, first: Array, products: Array) -> Array:
        def add_block(index: Array, totals: Array) -> Array:
            words, values = negative(entry(data.zeros, index), part(edges)), entry(rows, index)

            def add(step: Array, totals: Array) -> Array:
                places = (step * _UNROLLED + k for k in range(_UNROLLED))
                return sum((_signed(words, place, entry(values, place)) for place in places), totals)

            return lax.fori_loop(0, WORD // _UNROLLED, add, totals)

        totals = lax.fori_loop(
            jnp.int32(0), data.blocks, add_block, jnp.zeros((len(part(edges)), BLOCK_WORDS), jnp.float32)
        )
        return with_rows(products, first, totals.sum(1))

    return over_chunks(edges, count, chunk, jnp.zeros(len(edges), jnp.float32))


def correlate_neighbours(data: Data, edges: Array, count: Array, rows: Array) -> Array:
    """(edges, n): `correlate` for every hyperedge with every variable added or removed, by matmuls."""
    n = data.zeros.shape[1] - 1

    def block(index: Array, totals: Array) -> Array:
        zeros = entry(data.zeros, index)
        columns = _signed(zeros[:n, None], _PLACES, entry(rows, index)).reshape(n, -1).T

        def add(part: Any, first: Array, totals: Array) -> Array:
            return with_rows(totals, first, part(totals) + dot(_signs(zeros, part(edges)), columns))

        return over_chunks(edges, count, add, totals)

    return lax.fori_loop(jnp.int32(0), data.blocks, block, jnp.zeros((len(edges), n), jnp.float32))


def gram(data: Data, left: Array, right: Array) -> Array:
    """Inner products of two lists of hyperedges over the valid rows."""
    zeros, valid = (
        data.zeros.swapaxes(0, 1).reshape(data.zeros.shape[1], -1),
        bits.pack(data.valid.swapaxes(0, 1)).ravel(),
    )
    others = negative(zeros, right) & valid
    return lax.map(
        lambda row: data.rows - 2 * bits.count_ones(row ^ others).sum(1, dtype=jnp.int32),
        negative(zeros, left) & valid,
    )


def dot(a: Array, b: Array) -> Array:
    """At full precision, which GPUs and TPUs do not use by default."""
    return jnp.matmul(a, b, precision="highest")


def spin_products(x: Array, edges: Array) -> Array:
    """Float (edges, points) for Boolean (n, points)."""
    return jnp.where(odd_overlaps(~x, edges), jnp.float32(-1), jnp.float32(1))


def members(edges: Array, n: int) -> Array:
    """Float (edges, n): 1 where the hyperedge holds the variable."""
    return (edges[:, :, None] == jnp.arange(n, dtype=edges.dtype)).any(1).astype(jnp.float32)
