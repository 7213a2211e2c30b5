"""Every point of a small space, once each."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jbsa.core.pytrees import pytree, select, static
from jbsa.data.outcomes import Outcomes
from jbsa.search.algorithm import Algorithm, State, shape_of
from jbsa.space.space import Space

MOST_POINTS = 2**20
_BATCH = 4096


class Cursor(NamedTuple):
    batch: Array
    waiting: Array  # the rows of this batch that have not been evaluated


@pytree
class Enumeration(Algorithm):
    """A batch is offered until all of it has been told, since a driver may cut it short or put other rows in it."""

    points: int = static()
    ones: Any = None  # (least, most); other points are passed over

    @property
    def batch_size(self) -> int:
        return min(self.points, _BATCH)

    def start(self, key: Array) -> Cursor:
        return self._at(jnp.int32(0))

    def propose(self, key: Array, state: State) -> tuple[Array, Array, Cursor]:
        return self._rows(state.search.batch), state.search.waiting, state.search

    def update(self, key: Array, state: State, population: Array, told: Outcomes) -> Cursor:
        batch, waiting = state.search
        waiting &= ~(state.active & (population == self._rows(batch)).all(1))
        return select(waiting.any(), Cursor(batch, waiting), self._at(batch + 1))

    def converged(self, state: State) -> Array:
        return state.search.batch >= math.ceil(self.points / self.batch_size)

    @property
    def default_patience(self) -> int:
        return 2 * self.points

    def _at(self, batch: Array) -> Cursor:
        waiting = self._numbers(batch) < self.points
        if self.ones is not None:
            ones = self._rows(batch).sum(1, dtype=jnp.int32)
            waiting &= (self.ones[0] <= ones) & (ones <= self.ones[1])
        return Cursor(batch, waiting)

    def _numbers(self, batch: Array) -> Array:
        return batch * self.batch_size + jnp.arange(self.batch_size, dtype=jnp.int32)

    def _rows(self, batch: Array) -> Array:
        return numbered(self._numbers(batch), self.variables.sizes).astype(self.variables.dtype)


def numbered(numbers: Any, sizes: Any, xp: Any = jnp) -> Any:
    """The points with these numbers, as indices, with NumPy or JAX. The first variable changes fastest."""
    sizes = xp.asarray(sizes)
    return numbers[:, None] // (xp.cumprod(sizes, dtype=jnp.int32) // sizes)[None] % sizes[None]


def enumeration(space: Space, ones: Any = None) -> Enumeration:
    return Enumeration(**shape_of(space), points=space.size, ones=ones)
