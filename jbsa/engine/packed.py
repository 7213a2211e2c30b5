"""Pair terms of one size, as in an unweighted Max-Cut, with 32 chains in the bits of each word.

A GPU spends as long on a byte as on a word. So numbers are held as planes, one word for each binary digit, and are
added as a circuit would add them.
"""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.indexing import gather
from jbsa.engine.target import SparseTarget
from jbsa.engine.tour import Step
from jbsa.hypergraph import bits

_PLANES = 9  # an allowance of 7 bits less a loss of 8, with its sign
Addends = list[list[Array]]  # for each plane, the words that are worth its power of two


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackedPairs(SparseTarget):
    """The tour's details are the neighbours and their weights, each zero or of the given `size`."""

    size: int  # a power of two
    least_gains: tuple[Array, Array]  # by row: of setting its bit and of clearing it, with every neighbour against
    chains_a_word: ClassVar[int] = bits.WORD

    def init(self, x: Array) -> Array:
        return self.tour.layout.by_row(bits.pack(x.T).T)

    def position(self, chains: Array) -> Array:
        return bits.unpack(gather(chains, self.tour.layout.wiring.row).T).T

    def offer(self, chains: Array, move: Step, allowed: Array) -> tuple[Array, Array]:
        """`allowed` has its planes first. A move is made where allowed + gain - 1 is not negative."""
        own = move.read(chains)
        setting, clearing = (move.read(gains)[:, None] - 1 for gains in self.least_gains)
        addends = [
            [(own & _plane(clearing, k)) | (~own & _plane(setting, k)), *allowed[k : k + 1]] for k in range(_PLANES)
        ]
        for neighbours, weights in zip(*move.details, strict=True):
            against, real = bits.spread(weights < 0)[:, None], bits.spread(weights != 0)[:, None]
            addends[self.size.bit_length() - 1].append((gather(chains, neighbours) ^ own ^ against) & real)
        made = ~_top_plane(addends)
        return move.write(chains, own ^ made), made


def _plane(numbers: Array, k: int) -> Array:
    """All ones where bit k is set."""
    return ((numbers << np.int32(31 - k)) >> np.int32(31)).astype(jnp.uint32)


def _top_plane(addends: Addends) -> Array:
    """Of the sum. Each adder takes three words of a plane, and leaves one there and a carry in the next."""
    carries: list[Array] = []
    for plane in addends:
        words, carries = plane + carries, []
        while len(words) > 1:
            a, b, c = (*words[:3], jnp.uint32(0))[:3]
            words = [*words[3:], a ^ b ^ c]
            carries.append((a & b) | (c & (a ^ b)))
    return words[0]
