"""The plain moves of a black box, on the variables that are free."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core import checks
from jbsa.core.pytrees import pytree
from jbsa.mcmc.proposals import Proposal, flip, mixture, swap
from jbsa.mcmc.starts import Restriction
from jbsa.space.space import Space


@pytree
class Among(Proposal):
    """A proposal on some of the variables."""

    inner: Proposal
    variables: Array

    def __call__(self, rng_key: Array, position: Array) -> tuple[Array, Any]:
        candidate, hastings = self.inner(rng_key, position[self.variables])
        return position.at[self.variables].set(candidate), hastings


@pytree
class Redraw(Proposal):
    """The variables that `marks` would flip get uniformly random values."""

    marks: Proposal
    sizes: Array

    def __call__(self, rng_key: Array, position: Array) -> tuple[Array, Any]:
        mark_key, value_key = jax.random.split(rng_key)
        marked, hastings = self.marks(mark_key, jnp.zeros(len(position), bool))
        return jnp.where(
            marked, jax.random.randint(value_key, position.shape, 0, self.sizes, jnp.int32), position
        ), hastings


@pytree
class Exchange(Proposal):
    """Two variables trade values, if each can take the other's."""

    sizes: Array

    def __call__(self, rng_key: Array, position: Array) -> tuple[Array, Any]:
        pair = jax.random.randint(rng_key, (2,), 0, len(position))
        traded = position[pair[::-1]]
        return jnp.where((traded < self.sizes[pair]).all(), position.at[pair].set(traded), position), np.float32(0)


def plain_moves(space: Space, restriction: Restriction) -> Proposal:
    """Exchanges cross between points with equally many of each value, where single changes meet a constraint."""
    clamp, ones = restriction
    free = np.arange(space.n, dtype=np.int32)
    free = free if clamp is None or clamp.mask.all() else free[~clamp.mask]
    sizes = jnp.asarray(space.sizes[free])
    kinds = [flip(), swap()] if space.is_binary else [Redraw(marks=flip(), sizes=sizes), Exchange(sizes=sizes)]
    exchanges = 0.15 if ones is None else 0.5 if checks.is_traced(ones) or ones[0] < ones[1] else 0.9
    moves = mixture(kinds, [1 - exchanges, exchanges])
    return moves if len(free) == space.n else Among(inner=moves, variables=jnp.asarray(free))
