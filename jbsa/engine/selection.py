"""Pair terms on bits with a fixed number of ones. A move exchanges two bits."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.indexing import entry
from jbsa.core.noise import scramble
from jbsa.engine.exchanges import Exchanges

_PARTNERS = 16


def partners(n: int) -> np.ndarray:
    """The pairs that may exchange: each bit has a few at random, which is enough for a one to get anywhere quickly."""
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(n, dtype=np.int32), (_PARTNERS, 1)), axis=1)
    return orders[:, : n - n % 2].reshape(-1, 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection(Exchanges):
    """To raise `linear @ x + x @ matrix @ x / 2`."""

    ones: int
    matrix: Array  # symmetric, with a zero diagonal
    linear: Array

    def init(self, x: Array) -> Array:
        """Ones are added or dropped at random until their number is right."""
        lots = scramble(jnp.arange(x.size, dtype=jnp.uint32)).reshape(x.shape)
        return (jnp.argsort(jnp.lexsort((lots, ~x), 0), 0) < self.ones).astype(self.dtype)

    def position(self, chains: Array) -> Array:
        return chains > 0

    def delta(self, chains: Array, move: Array) -> Array:
        first, second = move
        weights, change = entry(self.matrix, first), entry(chains, second) - entry(chains, first)
        pulls = jnp.matmul(weights - entry(self.matrix, second), chains, precision="highest")
        fields = entry(self.linear, first) - entry(self.linear, second) + pulls
        return (change**2 * entry(weights, second) - change * fields)[None]
