"""Moves that trade two rows of the chains, and so keep a constraint that a flip would break."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.indexing import entry, with_rows
from jbsa.mcmc.target import Target, Thresholds


def partners(n: int, count: int) -> np.ndarray:
    """Pairs in which each bit has `count` others at random, which is enough for a one to get anywhere quickly."""
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(n, dtype=np.int32), (count, 1)), axis=1)
    return orders[:, : n - n % 2].reshape(-1, 2)


def type_of_both(dtype: np.dtype) -> np.dtype:
    """For the sum of two losses."""
    return np.dtype({"int8": np.int16, "int16": np.int32, "int32": np.float32}.get(dtype.name, dtype))


def loss_of_both(first: Array, second: Array) -> Array:
    """Large ones neither wrap, nor round a small sum away."""
    dtype = type_of_both(first.dtype)
    total = first.astype(dtype) + second.astype(dtype)
    return jnp.where(abs(total) < 2**30, (first + second).astype(dtype), total) if first.dtype == jnp.int32 else total


@dataclasses.dataclass(frozen=True, kw_only=True)
class Exchanges(Target):
    """A move is one of `pairs`. A subclass says what it would lose."""

    pairs: Array

    @property
    def rows(self) -> int:
        return len(self.pairs)

    def apply(self, chains: Array, move: Array, made: Array) -> Array:
        first, second = move
        own, other = entry(chains, first)[None], entry(chains, second)[None]
        return with_rows(with_rows(chains, first, jnp.where(made, other, own)), second, jnp.where(made, own, other))

    def sweep(self, chains: Array, thresholds: Thresholds) -> Array:
        def exchange(row: Array, chains: Array) -> Array:
            return self.offer(chains, entry(self.pairs, row), thresholds(row, 1))[0]

        return lax.fori_loop(0, self.rows, exchange, chains)

    def losses(self, chains: Array) -> Array:
        return lax.map(lambda pair: self.delta(chains, pair)[0], self.pairs)
