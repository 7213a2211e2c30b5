"""The steps of a generation under limits. The pure loop, the host loop and `Optimizer` are all made of these."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbsa.core import checks
from jbsa.core.compiled import stage
from jbsa.core.control import Control
from jbsa.core.pytrees import concatenate, select
from jbsa.core.types import AnyArray, Count, Key, stand_in
from jbsa.data.log import GIVEN
from jbsa.data.outcomes import Outcomes
from jbsa.drivers.limits import Limits
from jbsa.search.algorithm import Algorithm, Batch, State
from jbsa.search.sources.source import ROUND


class Keys(NamedTuple):
    ask: Key
    evaluate: Key
    tell: Key


def typed(key: AnyArray) -> Key:
    """A key of the default kind, from a key or its data."""
    return jax.random.wrap_key_data(checks.plain(key)[..., -2:], impl="threefry2x32")


def init_key(key: Key) -> Key:
    return jax.random.fold_in(key, 0)


@stage()
def generation_keys(key: AnyArray, generation: Count) -> Keys:
    """Keys depend on the generation alone, so a run does not depend on where it was cut into chunks."""
    return Keys(*jax.random.split(jax.random.fold_in(typed(key), generation + 1), 3))


def within(
    algorithm: Algorithm, limits: Limits, batch: Batch, state: State, num_waiting: int = 0
) -> tuple[Batch, State]:
    """Put any warm starts first in a batch, and leave out the rows that the budget does not cover."""
    batch, started = _within(limits, batch, state.evaluations, state.started, np.int32(num_waiting))
    if limits.starts is not None:
        batch = algorithm.without_repeats(state, batch)
    return batch, state._replace(started=started)


@stage()
def _within(
    limits: Limits, batch: Batch, evaluations: Count, started: Count, num_waiting: Count
) -> tuple[Batch, Count]:
    place = jnp.cumsum(batch.mask, dtype=jnp.int32) - 1
    mask = batch.mask & (place < limits.budget - evaluations - num_waiting)
    if limits.starts is None:
        return batch._replace(mask=mask), started
    is_start = mask & (started + place < limits.num_starts)
    x = select(is_start, jnp.asarray(limits.starts)[started + place], batch.x)
    return Batch(x, mask, jnp.where(is_start, np.int8(GIVEN), batch.source)), started + is_start.sum(dtype=jnp.int32)


def padded(x: AnyArray, source: AnyArray | int = GIVEN) -> Batch:
    """Any number of points as a batch of one of a few sizes, so that few programs are compiled."""
    size = ROUND
    while size < len(x):
        size *= 4
    xp = jnp if checks.is_traced(x) else np
    spare = size - len(x)
    source = np.pad(np.full(len(x), source, np.int8), (0, spare))
    return Batch(xp.pad(x, [(0, spare), (0, 0)]), stand_in(np.arange(size) < len(x)), stand_in(source))


def observe(
    key: AnyArray, algorithm: Algorithm, state: State, batch: Batch, told: Outcomes, control: Control, counted: bool
) -> State:
    """Tell a state of `padded` rows that it did not ask for. If `counted`, they are one generation of evaluations."""
    told = concatenate(told, Outcomes.invalid(len(batch.mask) - len(told)))
    new, _ = algorithm.observe(generation_keys(key, state.generation).tell, state, batch, told, control)
    if counted:
        return new
    return new._replace(
        evaluations=state.evaluations, invalid=state.invalid, improved_at=state.improved_at, generation=state.generation
    )
