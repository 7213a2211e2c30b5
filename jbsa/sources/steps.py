"""The default's state, and the compiled steps that join its sources. Each compiles when it is first needed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core import log as logs
from jbsa.core import scores
from jbsa.core.compiled import compiled
from jbsa.core.lattice import Lattice
from jbsa.core.log import Log
from jbsa.core.noise import Noise
from jbsa.core.pytrees import concatenate
from jbsa.learning import dense
from jbsa.sources import batch, local, niches, optima, promise, schedule, shares
from jbsa.sources.batch import ROWS, Offers


class Dense(NamedTuple):
    belief: dense.Belief
    clock: schedule.Clock
    offers: Offers


class Sparse(NamedTuple):
    optima: optima.Optima
    clock: schedule.Clock
    searched: Any


class Search(NamedTuple):
    """Only the log is data; the rest can be derived again. `idle` counts the rounds in a row with nothing new."""

    log: Log
    local: local.Local
    niches: niches.Niches
    dense: Dense | None
    sparse: Sparse | None
    payoff: shares.Payoff
    idle: Any


class Plan(NamedTuple):
    keys: tuple[Array, ...]
    size: Array
    dense: schedule.Revision
    sparse: schedule.Revision
    dense_steps: Array
    sparse_rounds: Array
    search_stretches: Array
    guessing: Any


@compiled(6)
def plan(
    key: Array, search: Search, evaluations: Array, size: Array | None, before: Array, rate: Array, least_rows: int
) -> Plan:
    log = search.log
    dense = schedule.revision(search.dense.clock if search.dense else schedule.never(), evaluations, log.told, 4)
    sparse = schedule.revision(
        search.sparse.clock if search.sparse else schedule.never(), evaluations, log.told, least_rows, rate
    )
    if size is None:
        size = schedule.batch_size(evaluations, log.told) if search.dense else jnp.int32(ROWS)
    else:
        # A batch of the user's size is paid for, so each round of it is chosen in the light of the last.
        dense, size = (
            dense._replace(due=(dense.clock.rows >= 4) & ((search.idle == 0) | dense.due)),
            size - (log.waiting - before),
        )
    keys = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, log.waiting), search.idle), 5)
    guessing = ~sparse.due & ~search.sparse.searched if search.sparse else False
    steps = schedule.dense_steps(dense), schedule.sparse_rounds(sparse), schedule.search_stretches(sparse)
    return Plan(tuple(keys), size, dense, sparse, *steps, guessing)


@compiled(5, 6)
def offers(
    key: Array, lattice: Lattice, search: Search, evaluations: Array, locality: Array, noisy: bool, searches: bool
) -> tuple[Offers, Array]:
    """From all sources but the dense model, which takes them as hints."""
    noise, learner = Noise(key), search.sparse.optima if search.sparse else None
    weights = shares.shares(search.payoff, lattice, search.local, learner, evaluations, locality, noisy)
    parts = []
    if search.sparse and learner:
        weights = weights if searches else shares.of_model_alone(learner)
        parts += [batch.offer(learner.rows, shares.SPARSE, search.sparse.searched, jnp.arange(optima.ROWS) == 0)]
    if searches or learner is None:
        rows, kinds = local.propose(noise, search.local, lattice, weights[: shares.MERGE])
        started = search.local.has_lead & (locality > 0)
        parts += [batch.offer(rows, kinds, started, (kinds == shares.MERGE) & (weights[shares.DENSE] < 0.5))]
        rows, born = niches.propose(noise, search.niches, lattice)
        parts += [batch.offer(rows, shares.NICHES, born & search.local.has_lead)]
    return concatenate(*parts, batch.offer(lattice.sample(noise, ROWS), shares.UNIFORM)), weights


@compiled(2)
def window(log: Log, lattice: Lattice, size: int) -> tuple[dense.Window, Array]:
    """And whether it says enough to go by."""
    rows = dense.window_of(log, lattice, size)
    return rows, promise.is_informed(rows)


@compiled(7)
def fill(
    key: Array,
    lattice: Lattice,
    search: Search,
    offers: Offers,
    weights: Array,
    size: Array,
    repeats: tuple[Array, Array] | None,
    noisy: bool,
) -> Search:
    offers = offers if search.dense is None else concatenate(search.dense.offers, offers)
    if repeats is not None:  # they go on once nothing else is left
        rows, due = repeats
        offers = concatenate(offers, batch.offer(lattice.padded(rows), shares.REPEAT, due | (search.idle > 0), due))
    log, payoff = batch.fill(Noise(key), search.log, search.payoff, lattice, offers, weights, size, noisy)
    return search._replace(log=log, payoff=payoff, idle=jnp.where(log.waiting > search.log.waiting, 0, search.idle + 1))


@compiled()
def is_short(search: Search, before: Array, size: Array, points: Array, patience: Array) -> Array:
    log = search.log
    return (log.waiting - before < size) & (log.distinct + log.waiting < points) & (search.idle < patience)


@compiled(3, 4, 5)
def take_waiting(lattice: Lattice, log: Log, before: Array, n: int, dtype: Any, size: int) -> tuple[Array, Array, Log]:
    """The rows that the rounds added. They join the log for good when they are told."""
    place = before + jnp.arange(size, dtype=jnp.int32)
    rows = lattice.unpack(log.words[log.slots(log.told + jnp.where(place < log.waiting, place, before))])
    return rows[:, :n].astype(dtype), place < log.waiting, logs.without_waiting(log, before)


@compiled()
def in_rounds(lattice: Lattice, population: Array, *columns: Array) -> tuple[Array, ...]:
    def cut(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -len(array) % ROWS)] + [(0, 0)] * (array.ndim - 1))
        return padded.reshape(-1, ROWS, *array.shape[1:])

    return cut(lattice.padded(population)), *map(cut, columns)


@compiled()
def learn(key: Array, lattice: Lattice, search: Search, rows: Array, told: Array, active: Array) -> Search:
    won = scores.beats(told, search.local.score)
    return search._replace(
        log=logs.with_told(search.log, lattice, rows, told, active),
        local=local.learn(Noise(key), search.local, lattice, rows, told, active),
        niches=niches.learn(search.niches, lattice, rows, told),
        payoff=shares.credited(search.payoff, logs.prints_of(lattice.pack(rows)), active, won),
    )


cleared = compiled()(logs.without_waiting)


@compiled()
def wait(lattice: Lattice, log: Log, rows: Array, active: Array) -> Log:
    return logs.with_waiting(log, lattice.pack(rows), active)


@compiled()
def recentred(nearby: local.Local, lattice: Lattice, x: Array, score: Array) -> local.Local:
    return local.recentred(nearby, lattice, lattice.padded(x), score)
