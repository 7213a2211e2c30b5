"""Generations under a budget, a target and patience. The traced call, the host loop and ask and tell all use these."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.algorithms import racing
from jbsa.algorithms.base import Algorithm, State
from jbsa.core import checks, scores
from jbsa.core import log as logs
from jbsa.core.compiled import compiled
from jbsa.core.pytrees import in_its_lanes, largest_lane, select
from jbsa.drivers.objective import Objective

MAX_EVALUATIONS = 2**31 - 2**24  # the counters are int32


class Stop(enum.IntEnum):
    """Why a run ended: the code in `reason` after a traced call. FULL is no end, but asks the host for more room."""

    RUNNING = 0
    FULL = 1
    TARGET = 2
    BUDGET = 3
    CONVERGED = 4
    PATIENCE = 5
    TIME = 6
    CALLBACK = 7
    INTERRUPT = 8
    ERROR = 9


class Limits(NamedTuple):
    """Leaves, so that new limits do not recompile."""

    budget: Any
    target: Any  # a score
    patience: Any
    stretch: Any  # whether to wait, too, as long again as the best point took to find
    starts: Any  # (k, n) points to evaluate first, or None


class Trail(NamedTuple):
    """What the history keeps of each generation. `best_x` is packed if it is Boolean, and None if there is a log."""

    evaluations: Any
    best_score: Any
    best_x: Any


class Keys(NamedTuple):
    ask: Array
    evaluate: Array
    tell: Array


def init_key(key: Array) -> Array:
    return jax.random.fold_in(key, 0)


def typed(key: Any) -> Array:
    """A key of the default kind, from a key or its data."""
    return jax.random.wrap_key_data(checks.plain(key)[..., -2:], impl="threefry2x32")


@compiled()
def generation_keys(key: Array, generation: Array) -> Keys:
    """Keys depend on the generation alone, so a run does not depend on where it was cut into chunks."""
    return Keys(*jax.random.split(jax.random.fold_in(typed(key), generation + 1), 3))


@compiled(3)
def stop_of(algorithm: Algorithm, limits: Limits, state: State, can_grow: bool) -> Array:
    """The `Stop` that holds for a state."""
    waited, confirmed = state.evaluations - state.improved_at, racing.is_confirmed(state.race)
    started = state.started >= (0 if limits.starts is None else len(limits.starts))
    conditions = {
        Stop.TARGET: ~scores.beats(limits.target, state.best_score) & confirmed & started,
        Stop.BUDGET: state.evaluations >= limits.budget,
        Stop.CONVERGED: algorithm.converged(state) & confirmed & started,
        Stop.PATIENCE: (waited >= limits.patience) & (~limits.stretch | (waited >= state.improved_at)) & started,
        Stop.FULL: can_grow and algorithm.is_full(state),
    }
    stop = jnp.int32(Stop.RUNNING)
    for reason, holds in reversed(conditions.items()):
        stop = jnp.where(holds, int(reason), stop)
    return stop


def ask_within(key: Any, algorithm: Any, limits: Limits, state: State, **options: Any) -> tuple[Array, State]:
    """Ask, put any warm starts first, and leave out the rows that the budget does not cover."""
    key = generation_keys(key, state.generation).ask
    if options:
        population, active, search = algorithm.propose(key, state, **options)
        state = state._replace(search=search)
    else:
        population, active, state = algorithm.ask(key, state)
    logged = (algorithm.lattice, state.search.log) if algorithm.keeps_log else None
    population, active, started = _within(
        limits, population, active, state.evaluations, state.started, logged, algorithm.noisy
    )
    return population, state._replace(active=active, started=started)


@compiled(6)
def _within(
    limits: Limits, population: Array, active: Array, evaluations: Array, started: Array, logged: Any, noisy: bool
) -> tuple[Array, Array, Array]:
    room = limits.budget - evaluations - (0 if logged is None else logged[1].waiting)
    place = jnp.cumsum(active, dtype=jnp.int32) - 1
    active &= place < room
    if limits.starts is None:
        return population, active, started
    starting = active & (started + place < len(limits.starts))
    population = select(starting, limits.starts[started + place], population)
    if logged is not None and not noisy:
        active = logs.novel(logged[1], logs.prints_of(logged[0].pack(logged[0].padded(population))), active)
    return population, active, started + starting.sum(dtype=jnp.int32)


def tell_within(key: Any, algorithm: Algorithm, state: State, population: Any, told: Any) -> State:
    return algorithm.tell_scores(generation_keys(key, state.generation).tell, state, population, told)[0]


def trail_of(algorithm: Algorithm, state: State) -> Trail:
    x = jnp.packbits(state.best_x) if state.best_x.dtype == bool else state.best_x
    return Trail(state.evaluations, state.best_score, None if algorithm.keeps_log else x)


class Chunk(NamedTuple):
    done: Array
    running: Array
    state: State
    stop: Array
    trail: Trail


def generations(
    key: Array,
    algorithm: Algorithm,
    objective: Objective,
    limits: Limits | None,
    state: State,
    most: Array | int,
    room: int,
    on_host: bool,
) -> Chunk:
    """Up to `most` generations, ending once every lane has stopped. The trail has `room` entries, the last overwritten.

    With `on_host`, the chunk also ends where the host should enlarge the state.
    """
    sign = 1 if objective.sense == "max" else -1

    def stop(state: State) -> Array:
        return jnp.int32(Stop.RUNNING) if limits is None else stop_of(algorithm, limits, state, on_host)

    def step(chunk: Chunk) -> Chunk:
        keys = generation_keys(key, chunk.state.generation)
        if limits is None:
            population, _, state = algorithm.ask(keys.ask, chunk.state)
        else:
            population, state = ask_within(key, algorithm, limits, chunk.state)
        told = objective.scores(population, state.active, keys.evaluate)
        if not on_host:  # a run that began by minimising a plain function goes on minimising it
            told = jnp.where(state.sign == sign, told, scores.oriented(told, "min"))
        state = algorithm.tell_scores(keys.tell, state, population, told)[0]
        if limits is not None:
            state = in_its_lanes(chunk.stop == Stop.RUNNING, state, chunk.state)
        now, slot = stop(state), jnp.minimum(chunk.done, room - 1)
        trail = jax.tree.map(lambda kept, new: kept.at[slot].set(new), chunk.trail, trail_of(algorithm, state))
        return Chunk(chunk.done + 1, largest_lane(now == Stop.RUNNING) & (chunk.done + 1 < most), state, now, trail)

    blank = jax.tree.map(lambda now: jnp.repeat(now[None], room, 0), trail_of(algorithm, state))
    start = Chunk(jnp.int32(0), largest_lane(stop(state) == Stop.RUNNING) & (most > 0), state, stop(state), blank)
    if limits is None:
        return lax.scan(lambda chunk, _: (step(chunk), None), start, length=int(most))[0] if most else start
    return lax.while_loop(lambda chunk: chunk.running, step, start)
