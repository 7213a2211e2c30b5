"""The pure loop: many generations as one JAX program, which can be jitted, vmapped and sharded."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core.control import TRACED
from jbsa.core.pytrees import in_its_lanes, largest_lane, select
from jbsa.core.types import AnyArray, Count, Flag, Key
from jbsa.data.log import packed
from jbsa.data.outcomes import Outcomes
from jbsa.drivers import steps
from jbsa.drivers.limits import Limits, Stop, stop_of
from jbsa.drivers.objective import Objective
from jbsa.search.algorithm import Algorithm, Batch, State


class Report(NamedTuple):
    """What a generation adds to the history and the log. Stacked, it has a leading axis of generations.

    Attributes:
        best_point: `packed`. The log of most methods has only their improvements.
        batch, told: Every row, with `x` packed. A method that `is_frugal` reports these in place of its best point.
    """

    evaluations: AnyArray
    best_outcome: Outcomes
    best_point: AnyArray | None = None
    batch: Batch | None = None
    told: Outcomes | None = None


def report_of(algorithm: Algorithm, state: State, batch: Batch, told: Outcomes) -> Report:
    if algorithm.is_frugal:
        return Report(state.evaluations, state.best_outcome, batch=batch._replace(x=packed(batch.x)), told=told)
    return Report(state.evaluations, state.best_outcome, best_point=packed(state.best_x))


def generation(
    key: Key, algorithm: Algorithm, objective: Objective, limits: Limits | None, state: State
) -> tuple[State, Report]:
    """Ask, evaluate and tell."""
    keys = steps.generation_keys(key, state.generation)
    batch, state = algorithm.next_batch(keys.ask, state, TRACED)
    if limits is not None:
        batch, state = steps.within(algorithm, limits, batch, state)
    told = objective.outcomes(batch.x, batch.mask, keys.evaluate)
    if objective.follows_state:
        told = select(state.sign > 0, told, told.oriented("min"))
    state, _ = algorithm.learn(keys.tell, state, batch, told, TRACED)
    return state, report_of(algorithm, state, batch, told)


class Chunk(NamedTuple):
    """Some generations: how many were done, the state and the `Stop` after them, and their reports."""

    done: Count
    state: State
    stop: Array
    reports: Report


def generations(
    key: Key,
    algorithm: Algorithm,
    objective: Objective,
    limits: Limits | None,
    state: State,
    most: Count | int,
    room: int,
    can_grow: bool = False,
) -> Chunk:
    """Up to `most` generations, ending once every lane has stopped. Without limits this is a `lax.scan`.

    Args:
        room: For reports. Past it, the last report is overwritten.
        can_grow: Whether to stop, too, where the host should enlarge the state.
    """

    def stop(state: State) -> Array:
        return jnp.int32(Stop.RUNNING) if limits is None else stop_of(algorithm, limits, state, can_grow)

    def step(chunk: Chunk) -> Chunk:
        state, report = generation(key, algorithm, objective, limits, chunk.state)
        if limits is not None:
            state, report = in_its_lanes(chunk.stop == Stop.RUNNING, (state, report), (chunk.state, idle(chunk.state)))
        slot = jnp.minimum(chunk.done, room - 1)
        reports = jax.tree.map(lambda kept, new: kept.at[slot].set(new), chunk.reports, report)
        return Chunk(chunk.done + 1, state, stop(state), reports)

    def idle(state: State) -> Report:
        """The report of a lane that has stopped."""
        nothing = Batch(
            jnp.zeros((algorithm.width, algorithm.n), state.best_x.dtype), jnp.zeros_like(state.active), state.source
        )
        return report_of(algorithm, state, nothing, Outcomes.invalid(algorithm.width))

    def goes_on(chunk: Chunk) -> Flag:
        return largest_lane(chunk.stop == Stop.RUNNING) & (chunk.done < most)

    blank = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (room, *leaf.shape)), idle(state))
    start = Chunk(jnp.int32(0), state, stop(state), blank)
    if limits is None:
        return lax.scan(lambda chunk, _: (step(chunk), None), start, length=int(most))[0] if most else start
    return lax.while_loop(goes_on, step, start)
