"""The random numbers of a sweep: a hash of the key, the sweep, the move and the chain."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core.hash_rng import HashRng, scramble
from jbsa.core.indexing import rows_of
from jbsa.space.space import Space

Share = tuple[Array, int]  # of chains that are part of a larger batch: the number of the first, and the batch's size


class SweepRng(NamedTuple):
    """A chain's luck depends on the salt and its number, and not on how the chains are divided."""

    sweep: Array
    salt: tuple[Array, Array]  # two random words
    rows: Array  # a fixed random word for each
    numbers: Array  # of the chains, consecutive
    total: int  # the chains in all shares

    def words(self) -> Callable[[Array | int, int], Array]:
        """A random word for each of some rows, and each chain."""
        by_row, by_chain = lax.optimization_barrier((self.by_row(), self.by_chain(self.numbers)))
        return lambda first, count: scramble(rows_of(by_row, first, count)[:, None] + by_chain[None])

    def by_row(self) -> Array:
        # Any more arithmetic, and inside a user's jit XLA would share this tiny kernel between cores, at great cost.
        return self.rows * (self.salt[0] | 1) + self.salt[1]

    def by_chain(self, numbers: Array) -> Array:
        return scramble(numbers.astype(jnp.uint32) ^ self.salt[1])

    def rng(self) -> HashRng:
        """For a target whose moves are themselves random."""
        return HashRng(jnp.stack(self.salt))


def sweep_rng_of(key: Array, sweep: Array | int, rows: Array, chains: int, share: Share | None = None) -> SweepRng:
    words, sweep = jax.random.key_data(key), jnp.asarray(sweep, jnp.int32)
    salt, (first, total) = scramble(words[0] + scramble(sweep.astype(jnp.uint32))), share or (0, chains)
    numbers = first + jnp.arange(chains, dtype=jnp.int32)
    return SweepRng(sweep, (salt, scramble(words[-1] ^ scramble(salt + 1))), rows, numbers, total)


def row_words(rows: int) -> Array:
    return scramble(jnp.arange(rows, dtype=jnp.uint32))


def random_points(key: Array, space: Space, chains: int, share: Share | None = None) -> Array:
    """Indices of shape (chains, n)."""
    words = sweep_rng_of(key, -1, row_words(space.n), chains, share).words()(0, space.n).T
    return words >> 31 == 1 if space.is_binary else (words % space.sizes[None].astype("uint32")).astype(jnp.int32)
