"""Generations under a budget, a target and patience, in compiled chunks."""

import enum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from jbsa.algorithms.base import Algorithm, State
from jbsa.core import scores
from jbsa.core.devices import spread
from jbsa.core.platform import Tuned
from jbsa.core.pytrees import select, take
from jbsa.drivers.objective import Objective
from jbsa.drivers.run import generation_keys

MAX_CHUNK = 512
MAX_EVALUATIONS = 2**31 - 2**24  # the counters are int32


class Stop(enum.IntEnum):
    """Why a run ended. The first two are not ends: FULL asks the host for the algorithm's next stage."""

    RUNNING = 0
    FULL = 1
    TARGET = 2
    BUDGET = 3
    CONVERGED = 4
    PATIENCE = 5
    TIME = 6
    CALLBACK = 7
    INTERRUPT = 8


class Limits(NamedTuple):
    """Leaves, so that new limits do not recompile."""

    budget: Any
    target: Any  # a score
    patience: Any
    stretch: Any  # whether to wait, too, as long again as the best point took to find
    starts: Any  # (k, n) points to evaluate first, or None


class Trail(NamedTuple):
    """What the history keeps of one generation."""

    evaluations: Any
    best_score: Any


def stop_of(algorithm: Algorithm, limits: Limits, state: State) -> Array:
    """The `Stop` that holds for a state."""
    waited = state.evaluations - state.improved_at
    started = state.evaluations >= (0 if limits.starts is None else len(limits.starts))
    conditions = {
        Stop.TARGET: ~scores.beats(limits.target, state.best_score) & algorithm.is_confirmed(state),
        Stop.BUDGET: state.evaluations >= limits.budget,
        Stop.CONVERGED: algorithm.converged(state),
        Stop.PATIENCE: (waited >= limits.patience) & (~limits.stretch | (waited >= state.improved_at)),
    }
    if algorithm.enlarged() is not None:
        conditions[Stop.FULL] = algorithm.is_full(state)
    stop = jnp.int32(Stop.RUNNING)
    for reason, holds in reversed(conditions.items()):
        stop = jnp.where(holds & (started | (reason in (Stop.FULL, Stop.BUDGET))), int(reason), stop)
    return stop


def ask_within(key: Array, algorithm: Algorithm, limits: Limits, state: State) -> tuple[Array, State]:
    """Ask, put any warm starts first, and leave out the rows that the budget does not cover."""
    population, active, state = algorithm.ask(generation_keys(key, state).ask, state)
    serial = state.evaluations + jnp.cumsum(active, dtype=jnp.int32) - 1
    if limits.starts is not None:
        population = select(active & (serial < len(limits.starts)), limits.starts[serial], population)
        # A row after the last start may repeat one.
        active &= (serial < len(limits.starts)) | algorithm.worth_evaluating(state, population)
    return population, state._replace(active=active & (serial < limits.budget))


def tell_within(
    key: Array, algorithm: Algorithm, limits: Limits, state: State, population: Array, told: Array
) -> tuple[State, Array]:
    state = algorithm.tell_scores(generation_keys(key, state).tell, state, population, told)[0]
    return state, stop_of(algorithm, limits, state)


@partial(Tuned, static_argnums=0)
def advance(
    mesh: Mesh | None,
    keys: Array,
    algorithm: Algorithm,
    objective: Objective,
    limits: Limits,
    states: State,
    most: Array,
) -> tuple[State, Array, Trail]:
    """Up to `most` generations of a batch of running seeds, ending early once all have stopped. `keys` is key data.

    Returns the states, each seed's `Stop`, and a (seeds, MAX_CHUNK) trail.
    """
    return spread(mesh, _advance_together, (algorithm, objective, limits, most), keys, states)


def _advance_together(shared: tuple[Any, ...], keys: Array, states: State) -> tuple[State, Array, Trail]:
    (algorithm, objective, limits, most), keys = shared, typed(keys)

    def generation(key: Array, state: State) -> tuple[State, Array]:
        population, state = ask_within(key, algorithm, limits, state)
        told = objective.scores(population, state.active, algorithm.usual_rows, generation_keys(key, state).evaluate)
        return tell_within(key, algorithm, limits, state, population, told)

    def step(carry: tuple[Array, Array, State, Array, Trail]) -> tuple[Array, Array, State, Array, Trail]:
        count, _, states, stops, trail = carry
        # A slow generation ends the chunk, so that the host can look at the clock.
        slow = (jax.vmap(algorithm.is_slow)(states) & (stops == Stop.RUNNING)).any()
        if len(keys) == 1:  # without vmap, branches stay branches and arrays are updated in place
            states, stops = take(generation(*take((keys, states), 0)), None)
        else:
            states, stops = select(stops == Stop.RUNNING, jax.vmap(generation)(keys, states), (states, stops))
        trail = Trail(*(log.at[:, count].set(now) for log, now in zip(trail, _trail(states), strict=True)))
        return count + 1, (count + 1 < most) & ~slow & (stops == Stop.RUNNING).any(), states, stops, trail

    blank = Trail(*(jnp.repeat(now[:, None], MAX_CHUNK, 1) for now in _trail(states)))
    start = jnp.int32(0), jnp.bool_(True), states, jnp.full(len(keys), Stop.RUNNING, jnp.int32), blank
    return lax.while_loop(lambda carry: carry[1], step, start)[2:]


def typed(key_data: Any) -> Array:
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


def _trail(state: State) -> Trail:
    return Trail(state.evaluations, state.best_score)
