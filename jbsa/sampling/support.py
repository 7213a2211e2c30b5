"""Bring every chain to a point of positive density before warm-up begins."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.chains.acceptance import accepts
from jbsa.chains.proposals import flip
from jbsa.core import scores
from jbsa.core.pytrees import pytree, select
from jbsa.sampling.base import Sampler
from jbsa.sampling.driver import Driver

_COST_OF_VIOLATION = 4  # cold enough to satisfy clauses, and warm enough to leave a local minimum
_ROUNDS, _ROUND = 40, 50


class Points(NamedTuple):
    x: Array
    scores: Array


@pytree
class Seeker(Sampler):
    """A search, not a sampler: a chain stops at the first point of positive density that it finds."""

    def propose(self, key: Array, state: Points, warmup: Array) -> tuple[Array, Array, Points]:
        count, n = state.x.shape
        near_key, kind_key, bits_key = jax.random.split(key, 3)
        near = jax.vmap(flip())(jax.random.split(near_key, count), state.x)[0]
        # NaN gives no slope to follow. Try near and far, and strings of every share of ones, the extremes most.
        kind, size = jax.random.uniform(kind_key, (2, count, 1), jnp.float32)
        chance = jax.random.uniform(bits_key, (count, n), jnp.float32)
        share = jnp.where(kind < 2 / 3, jnp.sin(size * (np.pi / 2)) ** 2, 0.5)
        blind = jnp.where(kind < 1 / 3, near ^ (chance < 0.5 * (2.0 * n) ** -size), chance < share)
        return select(scores.is_valid(state.scores), near, blind), ~scores.is_feasible(state.scores), state

    def accept(
        self, key: Array, state: Points, candidates: Array, values: Array, warmup: Array
    ) -> tuple[Points, Array]:
        accepted = accepts(key, _COST_OF_VIOLATION * (values[:, 0] - state.scores[:, 0])) | scores.is_feasible(values)
        return select(accepted, Points(candidates, values), state), accepted


def find_support(key: Array, driver: Driver, x: np.ndarray, stride: int) -> Points:
    """Evaluate the starts, and move those of zero density. Chains that find nothing join those that did."""
    state = Points(jnp.asarray(x), driver.evaluate(x))
    length = _ROUND * max(stride, min(x.shape[1] // 50, 10))
    for done in range(_ROUNDS + 1):
        found = scores.is_feasible(np.asarray(state.scores))
        if found.all() or done == _ROUNDS or (found.any() and done >= _ROUNDS // 4):
            break
        state = driver.advance(jax.random.fold_in(key, done), Seeker(), state, length)
    if not found.any():
        raise ValueError(
            f"nothing valid: all {driver.nfev:,} points tried were infeasible or had a log density that is not finite. "
            "Pass a point of positive density as x0"
        )
    rows = np.where(found, np.arange(len(x)), np.resize(np.flatnonzero(found), len(x)))
    return Points(*(jnp.asarray(np.asarray(field)[rows]) for field in state))
