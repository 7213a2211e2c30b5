"""The default method. A generation selects from the log, revises the models, searches them, and fills a batch."""

import dataclasses
import math
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.algorithms import racing
from jbsa.algorithms.base import Algorithm, State, shape_of
from jbsa.core import checks
from jbsa.core import log as logs
from jbsa.core.compiled import compiled
from jbsa.core.lattice import Lattice
from jbsa.core.log import Log
from jbsa.core.pytrees import fold, pytree, repeat, static, when
from jbsa.core.space import Space
from jbsa.learning import dense
from jbsa.learning.priors import Knowledge, knowledge_of
from jbsa.learning.surrogate import Hypergraph
from jbsa.learning.terms import Splits, splits_of
from jbsa.sources import batch, local, niches, optima, promise, schedule, shares, steps
from jbsa.sources.batch import ROWS, Offers
from jbsa.sources.steps import Dense, Plan, Search, Sparse

_MAX_BATCH = 2**16
_MAX_NODES = 4096  # for the dense model
_WINDOW, _WIDE_WINDOW = 256, 512
_ENDLESS = 2**31 - 1
_LONGEST_IDLE = 2000
_GUESS_STRETCHES = np.int32(10)


class Rule(Protocol):
    """Which rows may be proposed. It runs on the host, between the compiled parts of a generation."""

    def allows(self, x: Array, wanted: Array) -> Any: ...

    def applied(self, offers: Offers, search: Search) -> tuple[Offers, Search]:
        """With only allowed rows on offer."""

    def may_find_more(self, idle: int) -> bool:
        """After so many rounds in a row that found nothing."""

    def listed(self, log: Log, posterior: dense.Posterior | None) -> promise.Pool | None:
        """If the allowed rows are known, some that are new: the most promising, or else any."""


@pytree
class AutoBSA(Algorithm):
    """Built by `auto_bsa`."""

    keeps_log: ClassVar[bool] = True
    has_dense: bool = static()
    fixed_batch: int | None = static()  # None lets batches grow with the log
    capacity: int = static()
    archive_size: int = static()
    max_edges: int = static()
    points: Lattice
    splits: Splits | None
    known: Knowledge | None
    locality: float | Array
    revision_rate: float | Array

    @property
    def batch_size(self) -> int:
        return self.fixed_batch or ROWS

    @property
    def has_short_batches(self) -> bool:
        return self.fixed_batch is None

    @property
    def lattice(self) -> Lattice:
        return dataclasses.replace(self.points, num_ones=self.num_ones)

    def start(self, key: Array) -> Search:
        lattice, first = self.lattice, batch.offer(jnp.zeros((ROWS, self.points.n), jnp.int32), shares.DENSE, False)
        learner = self.splits and optima.start(
            key, lattice, self.splits, self.max_edges, self.known and self.known.terms
        )
        return Search(
            log=logs.empty(lattice, self.capacity),
            local=local.start(lattice),
            niches=niches.start(lattice),
            dense=Dense(dense.first_belief(lattice), schedule.never(), first) if self.has_dense else None,
            sparse=learner and Sparse(learner, schedule.never(), jnp.bool_(False)),
            payoff=shares.start(),
            idle=jnp.int32(0),
        )

    def propose(
        self, key: Array, state: State, size: int | None = None, rule: Rule | None = None
    ) -> tuple[Array, Array, Search]:
        """`size` rows in place of the usual batch, as far as there are new ones that the `rule` allows."""
        size, before = size or self.fixed_batch, state.search.log.waiting

        def add(search: Search) -> Search:
            return self._round(key, state._replace(search=search), size, before, rule)

        def is_short(search: Search) -> Any:
            short = steps.is_short(search, before, size or 1, self._num_points, self._longest_idle)
            return short if rule is None else short and rule.may_find_more(int(search.idle))

        search = add(state.search)
        if size is not None or rule is not None:
            search = repeat(is_short, add, search)
        width = self.batch_size if size == self.fixed_batch else -(-(size or 1) // ROWS) * ROWS
        rows, active, log = steps.take_waiting(self.lattice, search.log, before, self.n, state.best_x.dtype, width)
        return rows, active, search._replace(log=log, idle=search.idle if rule is None else np.int32(0))

    def _round(self, key: Array, state: State, size: int | None, before: Array, rule: Rule | None) -> Search:
        """Add at most ROWS rows to those that wait."""
        search, lattice, evaluations = state.search, self.lattice, state.evaluations
        plan = steps.plan(key, search, evaluations, size, before, self.revision_rate, self._least_sparse_rows)
        if search.sparse is not None:
            search = search._replace(sparse=self._revised_sparse(plan, search, search.sparse))
        sources = search._replace(log=None, dense=None)
        offers, weights = steps.offers(
            plan.keys[0], lattice, sources, evaluations, self.locality, self.noisy, self._searches
        )
        if (model := search.dense) is not None:
            window = _WIDE_WINDOW if (size or 0) > ROWS else _WINDOW
            revise = partial(self._revised_dense, plan, search.log, model, offers, window, rule)
            search = search._replace(dense=when(plan.dense.due, revise, model))
        if rule is not None:
            offers, search = rule.applied(offers, search)
        repeats = state.race and _repeats(state.race, evaluations, plan.size)
        return steps.fill(plan.keys[1], lattice, search, offers, weights, plan.size, repeats, self.noisy)

    def _revised_sparse(self, plan: Plan, search: Search, sparse: Sparse) -> Sparse:
        shared, log, known = (self.lattice, self.splits), search.log, self.known

        def searched(learner: optima.Optima, length: Any, guess: Any) -> optima.Optima:
            return optima.search_model(plan.keys[3], learner, *shared, search.local.x, length, guess)

        def revise() -> Sparse:
            data = optima.select_rows(log, *shared, sparse.optima.fitted_to, self.archive_size)
            learner = optima.revise(
                plan.keys[2], sparse.optima, *shared, known and known.links, *data, log.told, plan.sparse_rounds
            )
            return Sparse(searched(learner, plan.search_stretches, None), plan.sparse.clock, np.True_)

        revised = when(plan.sparse.due, revise, sparse)
        if known is None or (guess := known.guess) is None:
            return revised
        return when(
            plan.guessing,
            lambda: Sparse(searched(sparse.optima, _GUESS_STRETCHES, guess), sparse.clock, np.True_),
            revised,
        )

    def _revised_dense(self, plan: Plan, log: Log, model: Dense, hints: Offers, size: int, rule: Rule | None) -> Dense:
        lattice = self.lattice
        window, informed = steps.window(log, lattice, size)
        belief, posterior, pool = promise.search(
            plan.keys[4], model.belief, lattice, window, hints.x, plan.dense_steps, self.noisy
        )
        pool = (rule and rule.listed(log, posterior)) or pool
        allowed = batch.are_new(log, lattice, pool.x, informed, self.noisy)
        x, real = promise.pick(
            posterior, lattice, pool, allowed if rule is None else rule.allows(pool.x, allowed), self.noisy
        )
        return Dense(belief, plan.dense.clock, model.offers._replace(x=x, real=real))

    @property
    def _searches(self) -> bool:
        """Whether it has the local source and the niches."""
        return True

    @property
    def _least_sparse_rows(self) -> int:
        splits = self.splits.size if self.splits else 0
        return max(_WINDOW, 2 * splits) if self._searches else ROWS + splits

    def update(self, key: Array, state: State, population: Array, told: Array) -> Search:
        def learn(search: Search, rows: tuple[Array, ...]) -> Search:
            models = search.dense, search.sparse
            search = steps.learn(key, self.lattice, search._replace(dense=None, sparse=None), *rows)
            return search._replace(dense=models[0], sparse=models[1])

        search = fold(learn, state.search, steps.in_rounds(self.points, population, told, state.active))
        if self.noisy:  # a lucky value would hold the centre for ever, so it follows the recommendation
            search = search._replace(local=steps.recentred(search.local, self.lattice, state.best_x, state.best_score))
        return search

    def with_waiting(self, state: State, rows: Array, active: Array) -> State:
        """The state with just these rows waiting for their values, until the next `tell`."""
        log = fold(
            lambda log, rows: steps.wait(self.points, log, *rows),
            steps.cleared(state.search.log),
            steps.in_rounds(self.points, rows, active),
        )
        return state._replace(search=state.search._replace(log=log))

    def converged(self, state: State) -> Array:
        """Whether every point has been seen, or nothing new comes any more."""
        return (state.search.log.distinct >= self._num_points) | (state.search.idle >= self._longest_idle)

    @property
    def _num_points(self) -> Any:
        if self.noisy:
            return _ENDLESS
        if self.num_ones is None:
            return min(self.variables.size, _ENDLESS)
        return _count_strings(self.n, self.num_ones)

    @property
    def _longest_idle(self) -> Any:
        """In a space that the log can hold, uniform rows find the last point long before this."""
        return _longest_idle(self._num_points)

    @property
    def default_patience(self) -> int:
        return 2000 + 200 * int((self.variables.sizes - 1).sum())

    def is_full(self, state: State) -> Array:
        log = state.search.log
        return (log.told + self.batch_size > log.capacity) & (log.capacity < logs.largest_capacity(self.points))

    def enlarged(self, state: State) -> State:
        return self.with_room(state, self.batch_size)

    def with_room(self, state: State, rows: int) -> State:
        log, largest = state.search.log, logs.largest_capacity(self.points)
        capacity, told = log.capacity, 0 if checks.is_traced(log.told) else int(np.max(log.told))
        while capacity < min(told + rows, largest) and told <= log.capacity:
            capacity = min(8 * capacity, largest)
        if capacity == log.capacity:
            return state
        return state._replace(search=state.search._replace(log=logs.enlarged(log, capacity)))

    @property
    def workspace(self) -> int:
        sparse = 0 if self.splits is None else self.max_edges * (24 * self.splits.size + 2 * logs.FIRST_CAPACITY)
        return sparse + 2**24 + 2**13 * len(self.points.value)


@pytree
class LearningBSA(AutoBSA):
    """Built by `learning_bsa`."""

    @property
    def _searches(self) -> bool:
        return False

    @property
    def default_patience(self) -> int:
        return super().default_patience // 2


@compiled(0)
def _count_strings(n: int, num_ones: Array) -> Array:
    ways = np.array([min(math.comb(n, min(k, n - k, 32)), 2**20) for k in range(n + 1)], np.float32)
    count = jnp.where((jnp.arange(n + 1) >= num_ones[0]) & (jnp.arange(n + 1) <= num_ones[1]), ways, 0).sum()
    return jnp.where(count < 2**20, count.astype(jnp.int32), _ENDLESS)


@compiled()
def _longest_idle(points: Array) -> Array:
    return jnp.where(points <= logs.MAX_CAPACITY, points + 64, _LONGEST_IDLE)


@compiled()
def _repeats(race: racing.Race, evaluations: Array, size: Array) -> tuple[Array, Array]:
    return racing.repeats(race, racing.room(ROWS), evaluations, jnp.minimum(size, ROWS))


def checked_batch_size(name: str, size: Any, lattice: Lattice, least: int = 1) -> int:
    return checks.whole(name, size, least, min(_MAX_BATCH, logs.largest_capacity(lattice) // 4))


def _build(
    kind: type[AutoBSA],
    space: Space,
    prior: Any,
    batch_size: int | None,
    capacity: int | None,
    archive_size: int | None,
    max_edges: int | None,
    **fields: Any,
) -> Any:
    lattice, splits = Lattice.of(space), splits_of(space, required=prior is not None or kind is LearningBSA)
    size, largest = splits.size if splits else 0, logs.largest_capacity(lattice)
    return kind(
        **shape_of(space),
        points=lattice,
        splits=splits,
        has_dense=kind is AutoBSA and len(lattice.value) <= _MAX_NODES,
        known=splits and knowledge_of(prior, space, lattice, splits),
        fixed_batch=None if batch_size is None else checked_batch_size("batch_size", batch_size, lattice),
        capacity=min(
            logs.FIRST_CAPACITY if capacity is None else checks.whole("capacity", capacity, 2 * _WIDE_WINDOW), largest
        ),
        archive_size=int(np.clip(200 * size, 4096, 32768))
        if archive_size is None
        else checks.whole("archive_size", archive_size, ROWS, 2**20),
        max_edges=max(min(24 * size, 4096), 3 * size)
        if max_edges is None
        else checks.whole("max_edges", max_edges, space.n + 1, 2**15),
        **fields,
    )


def auto_bsa(
    n: int | Space,
    *,
    prior: Hypergraph | Iterable[Iterable[Any]] | None = None,
    locality: float | Array = 1.0,
    batch_size: int | None = None,
    capacity: int | None = None,
) -> AutoBSA:
    """The default for black boxes. It models every evaluation, and spends none on a point twice.

    Args:
        n: The number of bits, or a `Space`.
        prior: The `Hypergraph` of an earlier run, or groups of variables that are expected to interact.
        locality: Scales the share of evaluations that go to mutations of the best point.
        batch_size: The rows of each generation. By default batches grow with the run, from 2 rows to 32.
        capacity: The rows that the log holds at first, by default 4,096. Drivers enlarge it as needed, but cannot in
            your own `scan` over a state.

    >>> import jbsa
    >>> result = jbsa.maximize(jbsa.problems.trap(15), 15, method=jbsa.auto_bsa(15))
    >>> result.fun
    15
    """
    locality = checks.real("locality", locality, 0, 1e6)
    return _build(
        AutoBSA,
        Space.of(n),
        prior,
        batch_size,
        capacity,
        None,
        None,
        locality=locality,
        revision_rate=1 / schedule.GROWTH,
    )


def learning_bsa(
    n: int | Space,
    *,
    prior: Hypergraph | Iterable[Iterable[Any]] | None = None,
    archive_size: int | None = None,
    max_edges: int | None = None,
    revision_rate: float | Array = 0.04,
    batch_size: int | None = None,
    capacity: int | None = None,
) -> LearningBSA:
    """Learn a hypergraph model of the objective from uniform samples, and evaluate the model's optima.

    It needs the fewest evaluations on sums of small terms, and is poor on anything else; `auto_bsa` covers both.

    Args:
        n: The number of bits, at most 2,048, or a `Space`.
        prior, batch_size, capacity: As for `auto_bsa`. The default batch is 32 rows.
        archive_size: The most samples fitted; newer ones replace older. The default grows with n, up to 32,768.
        max_edges: The most hyperedges kept; likelier ones replace the rest. The default grows with n.
        revision_rate: The model is revised whenever the evaluations have grown by this share.

    >>> import jbsa
    >>> result = jbsa.maximize(jbsa.problems.trap(15), 15, method=jbsa.learning_bsa(15))
    >>> result.fun, result.nfev < 1000
    (15, True)
    """
    rate = checks.real("revision_rate", revision_rate, 0, 10)
    return _build(
        LearningBSA, Space.of(n), prior, batch_size, capacity, archive_size, max_edges, locality=0.0, revision_rate=rate
    )
