"""For noisy objectives: wrap a search, and re-evaluate its best points before believing them."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.algorithms.base import Algorithm, Info, State
from jbsa.core import scores
from jbsa.core.pytrees import pytree, select, when

_SLOTS = 8
_RACE_SHARE = 0.2
_RACE_ROWS = 6  # small and frequent races keep the recommendation close behind the search
_ENOUGH = 48  # evaluations after which a rival that has not won gives up its slot
_CHOOSING, _REPORTING = range(2)


class Pool(NamedTuple):
    """Candidates and their values, as differences from each one's first value, which is otherwise not used.

    Values that choose the recommendation are kept apart from those that report on it, so that the report is no luckier
    than a fresh sample.
    """

    x: Array
    first: Array  # scores; invalid for a free slot
    tests: Array  # (slots, 2), as are the next three
    total: Array
    squares: Array
    failures: Array  # repeats that were invalid, or broke more constraints than the first value


class Race(NamedTuple):
    inner: State
    pool: Pool
    unit: Array
    champion: Array
    mark: Array  # the score at the last improvement that luck cannot explain
    raced: Array  # evaluations
    racing: Array
    slots: Array  # of the pending rows


@pytree
class Racing(Algorithm):
    """Its record is the recommended point and the mean of its reporting values."""

    inner: Algorithm

    @property
    def batch_size(self) -> int:
        return self.inner.batch_size

    @property
    def usual_rows(self) -> int:
        return self.inner.usual_rows

    def start(self, key: Array) -> Race:
        zero, sums = jnp.int32(0), jnp.zeros((4, _SLOTS, 2), jnp.float32)
        pool = Pool(jnp.zeros((_SLOTS, self.n), bool), jnp.tile(scores.INVALID, (_SLOTS, 1)), *sums)
        return Race(
            self.inner.init(key), pool, zero, zero, pool.first[0], zero, zero > 0, jnp.zeros(self.batch_size, jnp.int32)
        )

    def propose(self, key: Array, state: State) -> tuple[Array, Array, Race]:
        race, rows = state.search, jnp.arange(self.batch_size)
        racing = scores.is_valid(race.pool.first).any() & (race.raced < _RACE_SHARE * state.evaluations)
        lower, upper = _intervals(race)
        leader = lower.argmax()
        # The least tested of the candidates that may yet be best go first.
        open_case = upper >= jnp.minimum((lower[leader] + upper[leader]) / 2, upper[leader])
        queue = jnp.argsort(jnp.where(open_case, (race.pool.tests + race.pool.failures)[:, _CHOOSING], jnp.inf))
        slots = jnp.where(_is_reporting(rows), leader, queue[(rows - 1 - rows // 3) % open_case.sum()])
        repeats = race.pool.x[slots], rows < _RACE_ROWS, race.inner
        population, active, inner = when(~racing, lambda: self.inner.ask(key, race.inner), repeats)
        return population, active, race._replace(inner=inner, racing=racing, slots=slots.astype(jnp.int32))

    def tell_scores(self, key: Array, state: State, population: Array, told: Array) -> tuple[State, Info]:
        race, told = state.search, jnp.where(state.active[:, None], told, scores.INVALID)
        counted, info = self.record(state, population, told)

        def search() -> State:
            return self.inner.tell_scores(key, race.inner._replace(active=state.active), population, told)[0]

        # A warm start may have taken the place of a repeat.
        repeated = race.racing & state.active & (population == race.pool.x[race.slots]).all(1)
        race = race._replace(
            inner=when(~race.racing, search, race.inner), raced=race.raced + race.racing * info.evaluated
        )
        race = _nominate(_tally(race, told, repeated), population, jnp.where(repeated[:, None], scores.INVALID, told))

        count, total, first = (part[race.champion] for part in (race.pool.tests, race.pool.total, race.pool.first))
        best_x = race.pool.x[race.champion]
        best_score = scores.shifted(first, total[_REPORTING] / jnp.maximum(count[_REPORTING], 1), race.unit)
        # Equal rivals displace each other by luck for ever, which must not keep a run from running out of patience.
        margin = 3 * jnp.sqrt(_variance(race.pool) / jnp.maximum(count[_REPORTING], 1))
        improved = scores.beats(scores.shifted(best_score, -margin, race.unit), race.mark)
        race = race._replace(mark=jnp.where(improved, best_score, race.mark))
        state = counted._replace(
            best_x=best_x,
            best_score=best_score,
            best_value=state.sign * scores.decode(best_score, jnp.result_type(float)),
            improved_at=jnp.where(improved, counted.evaluations, state.improved_at),
            active=jnp.zeros_like(state.active),
            search=race._replace(inner=race.inner._replace(best_x=best_x, best_score=best_score)),
        )
        return state, info._replace(improved=improved)

    def is_confirmed(self, state: State) -> Array:
        return state.search.pool.tests[state.search.champion, _REPORTING] >= 8

    def standard_error(self, state: State) -> float:
        race = state.search
        count, total, squares = (np.asarray(part, float)[int(race.champion)] for part in race.pool[2:5])
        if count[_REPORTING] < 1 or count.sum() < 2:
            return math.inf
        variance = max(squares.sum() - total.sum() ** 2 / count.sum(), 0) / (count.sum() - 1)
        return math.ldexp(math.sqrt(variance / count[_REPORTING]), int(race.unit))

    def converged(self, state: State) -> Array:
        return self.inner.converged(state.search.inner) & self.is_confirmed(state)

    @property
    def default_patience(self) -> int:
        return self.inner.default_patience

    def enlarged(self) -> "Racing | None":
        larger = self.inner.enlarged()
        return None if larger is None else dataclasses.replace(self, inner=larger)

    def is_full(self, state: State) -> Array:
        return self.inner.is_full(state.search.inner)

    def adopt(self, search: Race) -> Race:
        return search._replace(inner=search.inner._replace(search=self.inner.adopt(search.inner.search)))

    @property
    def workspace(self) -> int:
        return self.inner.workspace

    def is_slow(self, state: State) -> Array:
        return self.inner.is_slow(state.search.inner)

    def hypergraph(self, state: State, sense: str) -> Any:
        return self.inner.hypergraph(state.search.inner, sense)


def _is_reporting(rows: Array) -> Array:
    return rows % 3 == 0


def _variance(pool: Pool) -> Array:
    """Of the noise, pooled over the candidates."""
    scatter = pool.squares - pool.total**2 / jnp.maximum(pool.tests, 1)
    return jnp.maximum(scatter.sum(), 0) / jnp.maximum(jnp.maximum(pool.tests - 1, 0).sum(), 1)


def _intervals(race: Race) -> tuple[Array, Array]:
    """Two standard errors either side of each candidate's mean, relative to the champion's first value."""
    pool, count = race.pool, race.pool.tests[:, _CHOOSING]
    mean = pool.total[:, _CHOOSING] / jnp.maximum(count, 1)
    centre = scores.difference(pool.first, pool.first[race.champion], race.unit) + mean
    centre = jnp.where(pool.failures.sum(1) > pool.tests.sum(1), -1e30, centre)
    # An untested candidate has only the value that it was picked for, which counts as half of one.
    radius = 2 * jnp.sqrt(_variance(pool) / jnp.maximum(count, 0.5))
    taken = scores.is_valid(pool.first)
    return jnp.where(taken, centre - radius, -jnp.inf), jnp.where(taken, centre + radius, -jnp.inf)


def _tally(race: Race, told: Array, repeated: Array) -> Race:
    pool, first = race.pool, race.pool.first[race.slots]
    valid = repeated & (told[:, 0] >= first[:, 0]) & scores.is_valid(told)
    change = jnp.where(valid, scores.difference(told, first, race.unit), 0)
    at = race.slots, _is_reporting(jnp.arange(len(told))).astype(jnp.int32)
    additions = valid, change, change**2, repeated & ~valid
    sums = (part.at[at].add(new.astype(jnp.float32)) for part, new in zip(pool[2:], additions, strict=True))
    race = race._replace(pool=Pool(pool.x, pool.first, *sums))
    reported = race.pool.tests[:, _REPORTING] > 0
    leader = jnp.where(reported, _intervals(race)[0], -jnp.inf).argmax().astype(jnp.int32)
    return race._replace(champion=jnp.where(reported.any(), leader, race.champion))


def _nominate(race: Race, population: Array, told: Array) -> Race:
    """Give the best new row the weakest candidate's slot, if it looks better than that one and the champion."""
    pool, taken = race.pool, scores.is_valid(race.pool.first)
    told = jnp.where(((population[:, None] == pool.x).all(2) & taken).any(1)[:, None], scores.INVALID, told)
    best = scores.best_index(told)
    x, score, champion = population[best], told[best], pool.first[race.champion]
    lower, upper = _intervals(race)
    tested = pool.tests[:, _CHOOSING]
    worth = jnp.where(tested > 0, upper, (lower + upper) / 2)
    worth = (
        jnp.where(taken & (tested < _ENOUGH), worth, -jnp.inf)
        .at[race.champion]
        .set(jnp.inf)
        .at[lower.argmax()]
        .set(jnp.inf)
    )
    slot, value = worth.argmin(), scores.difference(score, champion, race.unit)
    bar = jnp.maximum(worth[slot], lower[race.champion])
    enters = scores.is_valid(score) & (score[0] == champion[0]) & (value > bar)
    entered = Pool(pool.x.at[slot].set(x), pool.first.at[slot].set(score), *(part.at[slot].set(0) for part in pool[2:]))
    race = race._replace(pool=select(enters, entered, pool))
    # A point with less violation, or the first valid one, makes every candidate obsolete.
    alone = jnp.tile(scores.INVALID, (_SLOTS, 1)).at[race.champion].set(score)
    fresh = Pool(pool.x.at[race.champion].set(x), alone, *(jnp.zeros_like(part) for part in pool[2:]))
    unit = scores.exponent_of(told).max()
    return select(score[0] > champion[0], race._replace(pool=fresh, unit=jnp.where(unit < -2000, 0, unit)), race)


def racing(algorithm: Algorithm) -> Racing:
    """The algorithm, made fit for a noisy objective."""
    if algorithm.batch_size < 2:
        raise ValueError("noisy needs a method with at least two rows a generation")
    return Racing(n=algorithm.n, num_ones=algorithm.num_ones, inner=algorithm.under_noise())
