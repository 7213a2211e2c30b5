"""Products with the design matrix of the terms' signs on the rows, which is never built whole.

On a CPU, loops run over the terms and rows in use, so a small model in large arrays costs little. An accelerator takes
all terms at once, and rows in large blocks.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, UInt32

from jbsa.core.indexing import entry, rows_of, with_rows
from jbsa.core.platform import on_accelerator
from jbsa.core.pytrees import largest_lane
from jbsa.core.types import Count, Mask, Rows, Scalar
from jbsa.hypergraph import bits
from jbsa.hypergraph.bits import WORD
from jbsa.models.hyperedges.terms import PerTerm, Terms, lacking, negative
from jbsa.space.splits import Splits

CHUNK = 128  # lists hold a whole number of these terms
BLOCK = 16 * WORD  # and data a whole number of these rows
_ACCELERATOR_BLOCK = 8 * BLOCK
_PLACES = np.arange(WORD, dtype=np.int32)[:, None]
_UNROLLED = 8  # on a CPU, sums written out in a loop vectorise, and are eight times faster than reductions

T = TypeVar("T")
PerRow = Float[Array, "blocks 32 words"]


class Data(NamedTuple):
    """Rows and their values, in blocks. Within a block, bit b of word w belongs to the entry [b, w] of `y`.

    Attributes:
        lacks: For each answer, the rows that do not give it, as `terms.lacking` has them.
        y: The values; 0 where a row is not valid.
        num_rows: The number of valid rows.
        num_blocks: The number of blocks in use.
    """

    lacks: UInt32[Array, "blocks answers words"]
    y: PerRow
    valid: Bool[Array, "blocks 32 words"]
    num_rows: Scalar
    num_blocks: Count

    @classmethod
    def of(cls, splits: Splits, rows: Rows, y: Float[Array, " rows"], valid: Mask, capacity: int) -> "Data":
        """With room for at least `capacity` rows."""
        size = min(_ACCELERATOR_BLOCK, -(-capacity // BLOCK) * BLOCK) if on_accelerator() else BLOCK
        blocks = -(-capacity // size)
        yes = bits.pack(splits.answers(rows))
        yes = jnp.pad(yes, [(0, blocks * size // WORD - len(yes)), (0, 0)]).reshape(blocks, -1, splits.size)
        return cls(
            lacks=lacking(yes.transpose(2, 0, 1)).swapaxes(0, 1),
            y=_in_blocks(jnp.where(valid, y, 0), blocks, size),
            valid=_in_blocks(valid, blocks, size),
            num_rows=jnp.maximum(valid.sum(dtype=jnp.float32), 1),
            num_blocks=jnp.where(valid, jnp.arange(len(rows), dtype=jnp.int32) // size + 1, 0).max(),
        )

    def blocked(self, vector: Array) -> Array:
        """A vector with an entry for each row, in the layout of `y`."""
        return _in_blocks(vector, len(self.y), self.y[0].size)


def _in_blocks(vector: Array, blocks: int, size: int) -> Array:
    return jnp.pad(vector, (0, blocks * size - len(vector))).reshape(blocks, -1, WORD).swapaxes(1, 2)


def unblocked(array: Array) -> Array:
    """The inverse of `Data.blocked`, with its padding."""
    return array.swapaxes(1, 2).ravel()


class Chunk(NamedTuple):
    """Some consecutive terms of a list."""

    first: Count | int
    size: int

    def of(self, tree: T) -> T:
        """This chunk of every array that has an entry for each term."""
        return jax.tree.map(lambda leaf: rows_of(leaf, self.first, self.size), tree)

    def write(self, array: Array, entries: Array) -> Array:
        return with_rows(array, self.first, entries)


def over_chunks(size: int, used: Count | int, step: Callable[[Chunk, T], T], start: T) -> T:
    """Fold `step` over the first `used` of `size` terms."""
    if on_accelerator():
        return step(Chunk(0, size), start)
    count = -(-(used if isinstance(used, int) else largest_lane(used)) // CHUNK)
    count = jnp.asarray(count, jnp.int32)
    return lax.fori_loop(jnp.int32(0), count, lambda index, carry: step(Chunk(index * CHUNK, CHUNK), carry), start)


def _over_blocks(data: Data, step: Callable[[Count, T], T], start: T) -> T:
    if len(data.y) == 1:
        return step(jnp.int32(0), start)
    return lax.fori_loop(jnp.int32(0), largest_lane(data.num_blocks), step, start)


def _signed(words: Array, place: Array | np.ndarray, values: Array) -> Array:
    """The values, negated where bit `place` of the words is set: that bit is moved onto the float's sign."""
    sign = (words << (WORD - 1 - place).astype(jnp.uint32)) & np.uint32(2**31)
    return lax.bitcast_convert_type(sign ^ lax.bitcast_convert_type(values, jnp.uint32), jnp.float32)


def predict(data: Data, terms: Terms, used: Count, weights: PerTerm) -> PerRow:
    """The weighted sum of the signs on each valid row."""
    width = BLOCK // WORD

    def at_once(lacks: Array) -> Array:
        return _signed(negative(lacks, terms)[:, None], _PLACES, weights[:, None, None]).sum(0)

    def chunk_by_chunk(lacks: Array) -> Array:
        def add_chunk(chunk: Chunk, totals: Array) -> Array:
            words = negative(lacks, chunk.of(terms)).reshape(-1, _UNROLLED, 8 * width)
            factors = jnp.repeat(chunk.of(weights), width).reshape(words.shape)

            def add(step: Count, totals: Array) -> Array:
                parts = zip(entry(words, step), entry(factors, step), strict=True)
                return sum((_signed(word, _PLACES, factor) for word, factor in parts), totals)

            return lax.fori_loop(0, len(words), add, totals)

        totals = over_chunks(terms.size, used, add_chunk, jnp.zeros((WORD, 8 * width), jnp.float32))
        return totals.reshape(WORD, -1, width).sum(1)

    def add_block(index: Count, predicted: PerRow) -> PerRow:
        own = (at_once if on_accelerator() else chunk_by_chunk)(entry(data.lacks, index))
        return with_rows(predicted, index, own[None])

    return jnp.where(data.valid, _over_blocks(data, add_block, jnp.zeros_like(data.y)), 0)


def correlate(data: Data, terms: Terms, used: Count | int, vector: PerRow) -> PerTerm:
    """The inner product of each term's signs with a vector."""

    def at_once(index: Count, totals: PerTerm) -> PerTerm:
        words = negative(entry(data.lacks, index), terms)
        return totals + _signed(words[:, None], _PLACES, entry(vector, index)).sum((1, 2))

    def write_chunk(chunk: Chunk, products: PerTerm) -> PerTerm:
        def add_block(index: Count, totals: Array) -> Array:
            words = negative(entry(data.lacks, index), chunk.of(terms))
            values = entry(vector, index)

            def add(step: Count, totals: Array) -> Array:
                places = (step * _UNROLLED + k for k in range(_UNROLLED))
                return sum((_signed(words, place, entry(values, place)) for place in places), totals)

            return lax.fori_loop(0, WORD // _UNROLLED, add, totals)

        totals = _over_blocks(data, add_block, jnp.zeros((CHUNK, BLOCK // WORD), jnp.float32))
        return chunk.write(products, totals.sum(1))

    zeros = jnp.zeros(terms.size, jnp.float32)
    return _over_blocks(data, at_once, zeros) if on_accelerator() else over_chunks(terms.size, used, write_chunk, zeros)


def correlate_neighbours(
    data: Data, splits: Splits, terms: Terms, used: Count | int, vector: PerRow
) -> Float[Array, "terms splits"]:
    """`correlate` for each term times each split's own term, as one matmul. It is good to about three digits."""
    no, yes = jnp.sqrt(splits.odds[:-1]).reshape(-1, 2).T[:, :, None, None]
    dtype, precision = (jnp.bfloat16, None) if on_accelerator() else (jnp.float32, "highest")

    def add_block(index: Count, totals: Array) -> Array:
        lacks = entry(data.lacks, index)
        says_yes = (lacks[:-1:2, None] >> _PLACES.astype(np.uint32)) & 1 == 1
        weighted = (jnp.where(says_yes, yes, -no) * entry(vector, index)).reshape(splits.size, -1).astype(dtype)

        def add_chunk(chunk: Chunk, totals: Array) -> Array:
            signs = _signed(negative(lacks, chunk.of(terms))[:, None], _PLACES, jnp.float32(1))
            signs = signs.reshape(chunk.size, -1).astype(dtype)
            products = jnp.matmul(signs, weighted.T, precision=precision, preferred_element_type=jnp.float32)
            return chunk.write(totals, chunk.of(totals) + products)

        return over_chunks(terms.size, used, add_chunk, totals)

    return _over_blocks(data, add_block, jnp.zeros((terms.size, splits.size), jnp.float32))


def gram(data: Data, left: Terms, right: Terms) -> Float[Array, "left right"]:
    """The inner products of the signs of two lists of terms, over the valid rows."""
    lacks = data.lacks.swapaxes(0, 1).reshape(data.lacks.shape[1], -1)
    valid = bits.pack(data.valid.swapaxes(0, 1)).ravel()
    others = negative(lacks, right) & valid

    def products(words: Array) -> Array:
        return data.num_rows - 2 * bits.count_ones(words ^ others).sum(1, dtype=jnp.int32)

    return lax.map(products, negative(lacks, left) & valid, batch_size=CHUNK if on_accelerator() else None)
