"""For noisy objectives: evaluate the best points again before believing them."""

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbsa.core.pytrees import select
from jbsa.core.types import AnyArray, Count, Flag, Mask
from jbsa.data.outcomes import NO_EXPONENT, Outcomes

_SLOTS = 8
_ROWS_A_REPLICATE = 4  # so a fifth of the evaluations are replicates
_ENOUGH = 48  # evaluations after which a rival that has not won gives up its slot
_CONFIRMED = 8  # reporting values, before a run may end at its target
_CHOOSING, _REPORTING = range(2)

PerUse = Float[Array, "slots 2"]
PerSlot = Float[Array, " slots"]


class Pool(NamedTuple):
    """Candidates, and sums over their replicates, as differences from each one's first value.

    Values that choose the recommendation are kept apart from those that report on it, so that the report is no luckier
    than a fresh sample. The first value is used for neither.

    Attributes:
        first: Invalid for a free slot.
        tests, total, squares: The count, the sum and the sum of squares, for each use.
        failures: Replicates that were invalid, or broke more constraints than the first value.
    """

    x: Array
    first: Outcomes
    tests: PerUse
    total: PerUse
    squares: PerUse
    failures: PerUse

    def with_entrant(self, slot: Count, x: Array, outcome: Outcomes) -> "Pool":
        sums = (part.at[slot].set(0) for part in (self.tests, self.total, self.squares, self.failures))
        return Pool(self.x.at[slot].set(x), self.first.with_entries(slot, outcome), *sums)


class Race(NamedTuple):
    """The state of the race.

    Attributes:
        unit: Differences are in units of 2**unit.
        champion: The slot of the recommendation.
        mark: The outcome at the last improvement that luck cannot explain.
        raced: The evaluations that were spent on replicates.
    """

    pool: Pool
    unit: Count
    champion: Count
    mark: Outcomes
    raced: Count


def start(x: Array) -> Race:
    zero = jnp.int32(0)
    return Race(_empty_pool(x), zero, zero, Outcomes.invalid().on_device(), zero)


def _empty_pool(x: Array) -> Pool:
    zeros = jnp.zeros((_SLOTS, 2), jnp.float32)
    return Pool(jnp.tile(x, (_SLOTS, 1)), Outcomes.invalid(_SLOTS).on_device(), zeros, zeros, zeros, zeros)


def room(rows: int) -> int:
    """For the replicates that go with so many new rows."""
    return -(-rows // _ROWS_A_REPLICATE)


def replicates(race: Race, size: int, evaluations: Count, new_rows: Count) -> tuple[Array, Mask]:
    """`size` points to evaluate again, and which of them are due. Every other one is the leader."""
    pool = race.pool
    lower, upper = _intervals(race)
    leader = lower.argmax()
    # The least tested of the candidates that may yet be best go first.
    may_be_best = upper >= jnp.minimum((lower[leader] + upper[leader]) / 2, upper[leader])
    queue = jnp.argsort(jnp.where(may_be_best, (pool.tests + pool.failures)[:, _CHOOSING], jnp.inf))
    turn = jnp.arange(size)
    is_leaders_turn = (turn + evaluations // (_ROWS_A_REPLICATE + 1)) % 2 == 0
    slots = jnp.where(is_leaders_turn, leader, queue[turn // 2 % may_be_best.sum()])
    due = (evaluations - race.raced + new_rows) // _ROWS_A_REPLICATE - race.raced
    return pool.x[slots], pool.first.is_valid.any() & ((turn < due) | (new_rows == 0))


def tally(race: Race, x: Array, told: Outcomes, mask: Mask) -> tuple[Race, Flag]:
    """The race after any rows, and whether the recommendation has improved by more than luck explains."""
    matches = (x[:, None] == race.pool.x).all(2) & race.pool.first.is_valid & mask[:, None]
    is_replicate = matches.any(1)
    race = _nominate(_counted(race, told, matches), x, told.where(~is_replicate))
    # Equal rivals displace each other by luck for ever, which must not keep a run from running out of patience.
    margin = 3 * jnp.sqrt(_variance(race.pool) / jnp.maximum(race.pool.tests[race.champion, _REPORTING], 1))
    _, outcome = recommendation(race)
    improved = outcome.plus(-margin, race.unit).beats(race.mark)
    raced = race.raced + is_replicate.sum(dtype=jnp.int32)
    return race._replace(mark=select(improved, outcome, race.mark), raced=raced), improved


def recommendation(race: Race) -> tuple[Array, Outcomes]:
    """The champion, and the mean of its reporting values."""
    pool, cell = race.pool, (race.champion, _REPORTING)
    mean = pool.total[cell] / jnp.maximum(pool.tests[cell], 1)
    return pool.x[race.champion], pool.first[race.champion].plus(mean, race.unit)


def is_confirmed(race: Race | None) -> Flag | bool:
    return True if race is None else race.pool.tests[race.champion, _REPORTING] >= _CONFIRMED


def standard_error(race: Race, xp: ModuleType) -> tuple[AnyArray, AnyArray]:
    """Of the recommendation's value, as a fraction and a power of two, with NumPy or JAX."""
    count, total, squares = (part[race.champion] for part in (race.pool.tests, race.pool.total, race.pool.squares))
    both = xp.maximum(count.sum(), 2)
    variance = xp.maximum(squares.sum() - total.sum() ** 2 / both, 0) / (both - 1)
    is_known = (count[_REPORTING] >= 1) & (count.sum() >= 2)
    return xp.where(is_known, xp.sqrt(variance / xp.maximum(count[_REPORTING], 1)), xp.inf), race.unit


def _variance(pool: Pool) -> Array:
    """Of the noise, pooled over the candidates."""
    scatter = pool.squares - pool.total**2 / jnp.maximum(pool.tests, 1)
    return jnp.maximum(scatter.sum(), 0) / jnp.maximum(jnp.maximum(pool.tests - 1, 0).sum(), 1)


def _intervals(race: Race) -> tuple[PerSlot, PerSlot]:
    """Two standard errors either side of each candidate's mean, relative to the champion's first value."""
    pool = race.pool
    count = pool.tests[:, _CHOOSING]
    centre = pool.first.minus(pool.first[race.champion], race.unit) + pool.total[:, _CHOOSING] / jnp.maximum(count, 1)
    centre = jnp.where(pool.failures.sum(1) > pool.tests.sum(1), -1e30, centre)
    # An untested candidate has only the value that it was picked for, which counts as half of one.
    radius = 2 * jnp.sqrt(_variance(pool) / jnp.maximum(count, 0.5))
    is_taken = pool.first.is_valid
    return jnp.where(is_taken, centre - radius, -jnp.inf), jnp.where(is_taken, centre + radius, -jnp.inf)


def _counted(race: Race, told: Outcomes, matches: Bool[Array, "rows slots"]) -> Race:
    """Two in three of the leader's values report, and all other values choose."""
    pool = race.pool
    first = pool.first[matches.argmax(1)]
    is_valid = matches.any(1) & told.is_valid & (told.violation <= first.violation)
    change = jnp.where(is_valid, told.minus(first, race.unit), 0)
    leader = _intervals(race)[0].argmax()
    turn = (pool.tests + pool.failures)[leader].sum().astype(jnp.int32) + jnp.cumsum(matches[:, leader])
    reports = matches[:, leader] & (turn % 3 != 2)
    cells = matches[:, :, None] & jnp.stack([~reports, reports], 1)[:, None]

    def summed(by_row: Array) -> PerUse:
        return jnp.where(cells, by_row.astype(jnp.float32)[:, None, None], 0).sum(0)

    pool = pool._replace(
        tests=pool.tests + summed(is_valid),
        total=pool.total + summed(change),
        squares=pool.squares + summed(change**2),
        failures=pool.failures + summed(~is_valid),
    )
    race = race._replace(pool=pool)
    has_report = pool.tests[:, _REPORTING] > 0
    leader = jnp.where(has_report, _intervals(race)[0], -jnp.inf).argmax().astype(jnp.int32)
    return race._replace(champion=jnp.where(has_report.any(), leader, race.champion))


def _nominate(race: Race, x: Array, told: Outcomes) -> Race:
    """Give the best new row the weakest candidate's slot, if it looks better than that one and the champion."""
    pool = race.pool
    best = told.best_index()
    entrant, outcome, champion = x[best], told[best], pool.first[race.champion]
    lower, upper = _intervals(race)
    tests = pool.tests[:, _CHOOSING]
    worth = jnp.where(tests > 0, upper, (lower + upper) / 2)
    worth = jnp.where(pool.first.is_valid & (tests < _ENOUGH), worth, -jnp.inf)
    worth = worth.at[race.champion].set(jnp.inf).at[lower.argmax()].set(jnp.inf)
    weakest = worth.argmin()
    looks_better = outcome.minus(champion, race.unit) > jnp.maximum(worth[weakest], lower[race.champion])
    enters = outcome.is_valid & (outcome.violation == champion.violation) & looks_better
    race = race._replace(pool=select(enters, pool.with_entrant(weakest, entrant, outcome), pool))

    # A point with less violation, or the first valid one, makes every candidate obsolete.
    unit = told.exponent.max()
    alone = _empty_pool(entrant).with_entrant(race.champion, entrant, outcome)
    restarted = race._replace(pool=alone, unit=jnp.where(unit == NO_EXPONENT, 0, unit))
    return select(outcome.violation < champion.violation, restarted, race)
