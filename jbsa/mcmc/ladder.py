"""Parallel tempering: neighbouring temperatures exchange their chains."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core.pytrees import select, take
from jbsa.mcmc.target import Target


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ladder(Target):
    """Chains are a pytree with the rungs on its first axis, and a move is the number of a step.

    Even and odd pairs of rungs take turns, so a position keeps travelling one way until an exchange fails.

    Attributes:
        betas: Of the rungs. They broadcast against what `rise` gives.
        rise: The untempered log density of some chains, less that of others.
    """

    betas: Array
    rise: Callable[[Any, Any], Array]

    def losses(self, chains: Any) -> Array:
        return (self.betas[1:] - self.betas[:-1]) * self.rise(take(chains, slice(1, None)), take(chains, slice(-1)))

    def delta(self, chains: Any, move: Array) -> Array:
        losses = self.losses(chains)
        return select(jnp.arange(len(losses)) % 2 == move % 2, losses, jnp.full_like(losses, jnp.inf))

    def apply(self, chains: Any, move: Array, made: Array) -> Any:
        def shifted(by: int) -> Any:
            return jax.tree.map(lambda leaf: jnp.roll(leaf, by, 0), chains)

        with_next = jnp.concatenate([made, jnp.zeros_like(made[:1])])
        return select(with_next, shifted(-1), select(jnp.roll(with_next, 1, 0), shifted(1), chains))
