"""Pair terms on a square of bits with a single one in each row and column. A move exchanges two rows."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jbsa.core.indexing import entry, gather
from jbsa.mcmc.targets.exchanges import Exchanges


@dataclasses.dataclass(frozen=True, kw_only=True)
class Assignment(Exchanges):
    """A chain is the column of each row's one. The bit in row r and column c has the number `r * size + c`."""

    size: int
    matrix: Array  # symmetric, with a zero diagonal, and zero between bits of one row or one column
    linear: Array

    def init(self, x: Array) -> Array:
        """From any columns. Rows that share one are spread out in order."""
        return jnp.argsort(jnp.argsort(x, 0), 0).astype(jnp.int32)

    def position(self, chains: Array) -> Array:
        return chains

    def delta(self, chains: Array, move: Array) -> Array:
        """A new bit shares a line with both old ones, so only the term between the two of a kind needs mending."""
        first, second = move
        ones = self.size * jnp.arange(self.size, dtype=jnp.int32)[:, None] + chains
        own, other = entry(chains, first), entry(chains, second)

        def between(bit: Array, others: Array) -> Array:
            return gather(self.matrix.ravel(), bit * self.size**2 + others)

        def worth(bit: Array) -> Array:
            return gather(self.linear, bit) + between(bit[None], ones).sum(0, dtype=self.dtype)

        old = first * self.size + own, second * self.size + other
        new = first * self.size + other, second * self.size + own
        return (worth(old[0]) + worth(old[1]) - between(*old) - (worth(new[0]) + worth(new[1]) + between(*new)))[None]
