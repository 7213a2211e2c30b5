"""A landscape seen through a permutation and a mask."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jbsa.annealing.engine import Heat, Landscape
from jbsa.core.pytrees import pytree


@pytree
class Relabelled(Landscape):
    """`inner` at `x[permutation] ^ mask`."""

    inner: Landscape
    permutation: Array
    mask: Array

    def start(self, x: Array) -> Any:
        return self.inner.start(x[self.permutation] ^ self.mask[:, None])

    def sweep(self, chains: Any, heat: Heat) -> Any:
        return self.inner.sweep(chains, heat)

    def positions(self, chains: Any) -> Array:
        x = self.inner.positions(chains) ^ self.mask[:, None]
        return jnp.zeros_like(x).at[self.permutation].set(x)

    @property
    def work(self) -> int:
        return self.inner.work
