"""Targets that are another one, seen in other variables."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.mcmc.sweep_rng import SweepRng
from jbsa.mcmc.target import Target, Thresholds


@dataclasses.dataclass(frozen=True, kw_only=True)
class View(Target):
    """The moves are those of `inner`. A subclass translates the positions."""

    inner: Target

    @property
    def chains_a_word(self) -> int:  # type: ignore[override]
        return self.inner.chains_a_word

    @property
    def rows(self) -> int:
        return self.inner.rows

    def sweep(self, chains: Any, thresholds: Thresholds) -> Any:
        return self.inner.sweep(chains, thresholds)

    def losses(self, chains: Any) -> Array:
        return self.inner.losses(chains)

    def during(self, progress: Array, sweep_rng: SweepRng) -> Self:
        return dataclasses.replace(self, inner=self.inner.during(progress, sweep_rng))

    def penalised(self, cost: Array | float) -> Self:
        return dataclasses.replace(self, inner=self.inner.penalised(cost))

    def packed(self) -> Self:
        return dataclasses.replace(self, inner=self.inner.packed())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Relabelled(View):
    """`inner` at `x[permutation] ^ mask`."""

    permutation: Array
    mask: Array

    def init(self, x: Array) -> Any:
        return self.inner.init(x[self.permutation] ^ self.mask[:, None])

    def position(self, chains: Any) -> Array:
        x = self.inner.position(chains) ^ self.mask[:, None]
        return jnp.zeros_like(x).at[self.permutation].set(x)

    def rows_moving(self, variables: Array) -> Array:
        return self.inner.rows_moving(variables[self.permutation])


@dataclasses.dataclass(frozen=True, kw_only=True)
class OneHot(View):
    """`inner` on the values of some groups of bits."""

    group: Array  # of each bit
    value: Array  # that each bit stands for
    sizes: np.ndarray

    def init(self, x: Array) -> Any:
        """A group that is one-hot keeps its value, and any other gets one that is as good as random."""
        sums = jnp.zeros((len(self.sizes), x.shape[1]), jnp.int32)
        return self.inner.init(sums.at[self.group].add(jnp.where(x, self.value[:, None], 0)) % self.sizes[:, None])

    def position(self, chains: Any) -> Array:
        return self.inner.position(chains)[self.group] == self.value[:, None]
