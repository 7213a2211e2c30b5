"""Pair terms of one size, as in an unweighted Max-Cut, with 32 chains in the bits of each word.

A GPU spends as long on a byte as on a word. So numbers are held as planes, one word for each binary digit, and are
added as a circuit would add them.
"""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.indexing import gather
from jbsa.hypergraph import bits
from jbsa.mcmc.target import SparseTarget
from jbsa.mcmc.targets.layout import Layout
from jbsa.mcmc.targets.tour import Step, Tour

_PLANES = 9  # a threshold of 7 bits less a loss of 8, with its sign


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackedPairs(SparseTarget):
    """A flip gains its least, plus `size` for each of its terms that is at its best after it.

    The tour's one detail is twice the distance to the neighbour's row, plus one if the weight is negative. So padding
    compares a bit with itself, and adds nothing.
    """

    size: int  # a power of two
    least_gains: tuple[Array, Array]  # by row: of setting its bit, and of clearing it
    chains_a_word: ClassVar[int] = bits.WORD

    def init(self, x: Array) -> Array:
        return self.tour.layout.by_row(bits.pack(x.T).T)

    def position(self, chains: Array) -> Array:
        return bits.unpack(gather(chains, self.tour.layout.wiring.row).T).T

    def offer(self, chains: Array, move: Step, allowed: Array) -> tuple[Array, Array]:
        """`allowed` has its planes first. A move is made where allowed + gain - 1 is not negative."""
        own, rows = move.read(chains), move.first + jnp.arange(move.size, dtype=jnp.int32)
        setting, clearing = (move.read(gains)[:, None] - 1 for gains in self.least_gains)
        addends = [
            [(own & _plane(clearing, k)) | (~own & _plane(setting, k)), *allowed[k : k + 1]] for k in range(_PLANES)
        ]
        for codes in move.details[0]:
            neighbours = gather(chains, rows + (codes >> 1))
            addends[self.size.bit_length() - 1].append(neighbours ^ own ^ _plane(codes, 0)[:, None])
        made = ~_top_plane(addends)
        return move.write(chains, own ^ made), made


def packed_pairs(layout: Layout, pairs: Array, weights: Array, linear: Array, unit: Any, size: int) -> PackedPairs:
    """Each weight is zero or of the given size, and each loss fits in a byte."""
    rows, both = layout.wiring.row[pairs].T, jnp.tile(weights, 2)
    codes = jnp.where(both == 0, 0, 2 * (rows[::-1] - rows).ravel() + (both < 0).astype(jnp.int32))
    lowest, highest = (
        layout.by_row(linear.astype(jnp.int32).at[pairs].add(side(weights, 0).astype(jnp.int32)[:, None]))
        for side in (jnp.minimum, jnp.maximum)
    )
    tour = Tour(layout, (codes, 0))
    return PackedPairs(dtype=linear.dtype, unit=unit, tour=tour, size=size, least_gains=(lowest, -highest))


def _plane(numbers: Array, k: int) -> Array:
    """All ones where bit k is set."""
    return ((numbers << np.int32(31 - k)) >> np.int32(31)).astype(jnp.uint32)


def _top_plane(addends: list[list[Array]]) -> Array:
    """Of the sum of the words in each plane. An adder takes three, and leaves one there and a carry in the next."""
    carries: list[Array] = []
    for plane in addends:
        words, carries = plane + carries, []
        while len(words) > 1:
            a, b, c = (*words[:3], jnp.uint32(0))[:3]
            words = [*words[3:], (odd := a ^ b) ^ c]
            carries.append((a & b) | (c & odd))
    return words[0]
