"""A function whose terms are not known: a move jumps to a point that has been evaluated."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbsa.core.pytrees import select
from jbsa.mcmc.target import Target, Thresholds


class Jump(NamedTuple):
    """From x to y, which has the form of the chains themselves. `hastings` is log q(x | y) - log q(y | x)."""

    to: Any
    hastings: Array | float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlackBox(Target):
    """Chains are any pytree of positions and their values, with the chains' axes first.

    Attributes:
        log_ratio: Of Metropolis and Hastings, from the chains and a `Jump`. NaN refuses the move.
    """

    log_ratio: Callable[[Any, Jump], Array]

    def delta(self, chains: Any, move: Jump) -> Array:
        return -self.log_ratio(chains, move)

    def apply(self, chains: Any, move: Jump, made: Array) -> Any:
        return select(made, move.to, chains)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flips(BlackBox):
    """Sweeps of single flips, to raise `value`, which takes Boolean (chains, n) and gives floats."""

    n: int
    value: Callable[[Array], Array]
    log_ratio: Callable[[Any, Jump], Array] = lambda chains, move: move.to[1] - chains[1]

    @property
    def rows(self) -> int:
        return self.n

    def init(self, x: Array) -> tuple[Array, Array]:
        return x.T, self.value(x.T)

    def position(self, chains: tuple[Array, Array]) -> Array:
        return chains[0].T

    def sweep(self, chains: tuple[Array, Array], thresholds: Thresholds) -> tuple[Array, Array]:
        def flip(row: Array, chains: tuple[Array, Array]) -> tuple[Array, Array]:
            flipped = chains[0] ^ (jnp.arange(self.n) == row)[None]
            return self.offer(chains, Jump((flipped, self.value(flipped))), thresholds(row, 1)[0])[0]

        return lax.fori_loop(0, self.n, flip, chains)
