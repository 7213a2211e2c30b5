"""What a generation does. It follows from the counts of rows alone, so vmapped seeds stay in step."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbsa.core.pytrees import largest_lane
from jbsa.learning.search import STRETCH
from jbsa.sources.batch import ROWS

GROWTH = 16  # a batch, and the wait between revisions, is this fraction of the evaluations so far
FIRST_BATCH, LEAST_BATCH = 6, 2
_ROUNDS, _STEPS = 2, 3  # of each revision of the sparse and the dense model
_MOST_STRETCHES = 21


class Clock(NamedTuple):
    """The evaluations and the rows of the log when a model was last revised; -1 before the first time."""

    evaluations: Array
    rows: Array


class Revision(NamedTuple):
    """Whether one is due, the doublings of the log that it has to make up for, and the clock after it."""

    due: Array
    doublings: Array
    clock: Clock


def never() -> Clock:
    return Clock(jnp.int32(-1), jnp.int32(-1))


def batch_size(evaluations: Array, rows: Array) -> Array:
    return jnp.maximum(jnp.clip(evaluations // GROWTH, LEAST_BATCH, ROWS), FIRST_BATCH - rows)


def revision(
    clock: Clock, evaluations: Array, rows: Array, least_rows: int, growth: Array | float = 1 / GROWTH
) -> Revision:
    then, before, evaluations, rows = map(largest_lane, (*clock, evaluations, rows))
    due = (
        (rows >= least_rows)
        & (rows > before)
        & ((before < 0) | (evaluations - then >= (growth * then).astype(jnp.int32)))
    )
    doublings = jnp.log2(
        jnp.maximum(rows, 1).astype(jnp.float32) / jnp.maximum(before, max(least_rows // 2, 1)).astype(jnp.float32)
    )
    return Revision(due, jnp.maximum(doublings, 0), Clock(evaluations, rows))


def dense_steps(revision: Revision) -> Array:
    return jnp.minimum(_STEPS + 6 * revision.doublings, 30).astype(jnp.int32)


def sparse_rounds(revision: Revision) -> Array:
    return jnp.minimum(_ROUNDS + 3 * revision.doublings, 12).astype(jnp.int32)


def search_stretches(revision: Revision) -> Array:
    sweeps = revision.clock.rows // GROWTH * (1 + revision.doublings)
    return jnp.clip(jnp.round(sweeps / STRETCH), 1, _MOST_STRETCHES).astype(jnp.int32)
