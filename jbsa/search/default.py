"""The default method: which sources it has, and how rounds of their rows make up a batch."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jbsa.core import checks
from jbsa.core.compiled import stage
from jbsa.core.control import Control
from jbsa.core.pytrees import pytree, static, take
from jbsa.core.types import Count, Flag, Key, stand_in
from jbsa.data.outcomes import Outcomes
from jbsa.models.hyperedges.priors import Groups, Knowledge, knowledge_of
from jbsa.models.hypergraph import Hypergraph
from jbsa.search import archive as archives
from jbsa.search import generation, racing
from jbsa.search.algorithm import Algorithm, Batch, Info, State, recorded, shape_of, value_of
from jbsa.search.archive import Archive, hashes_of
from jbsa.search.generation import Round, Search, Setup
from jbsa.search.replicates import best_by_mean
from jbsa.search.sources import gp
from jbsa.search.sources.gp import GaussianProcess
from jbsa.search.sources.hyperedges import Hyperedges
from jbsa.search.sources.local import Local
from jbsa.search.sources.niches import Niches
from jbsa.search.sources.prior import PriorOptima
from jbsa.search.sources.source import ROUND, Incumbent, Offer, Refit, Source
from jbsa.space.domain import Domain
from jbsa.space.space import Space
from jbsa.space.splits import Splits

S = TypeVar("S", bound=Source)
A = TypeVar("A", bound="AutoBSA")
_MAX_BATCH = 2**16
_MAX_GP_VALUES = 4096
_ENDLESS = 2**31 - 1
_LONGEST_IDLE = 2000
_GP_LEAD = 96  # the rows that the GP has to itself, besides one for each split
_REFIT_GROWTH = 1 / 16  # of the hyperedge model
# A population improves for long before it beats the best row. So it begins late, and may stall five times as long.
_NICHES_BEGIN, _NICHES_WEIGHT = 2048, 25.0


def default_sources(space: Space, domain: Domain, known: Knowledge | None, locality: float | Array) -> list[Source]:
    """The sources of `auto_bsa`. Those whose models cannot hold the space are left out."""
    sources: list[Source] = []
    if (splits := domain.splits()) is not None:
        min_rows = _GP_LEAD + splits.size
        first_refit = max(2 * splits.size, min_rows + 4 * ROUND)
        sources += _hyperedge_sources(splits, known, min_rows, first_refit, _REFIT_GROWTH)
    # The GP searches near the best row better than the local source does, if its window can hold every neighbour.
    coverage = min(gp.WINDOW / max(int((space.sizes - 1).sum()), 1), 1.0)
    if space.sizes.sum() <= _MAX_GP_VALUES:
        sources.append(GaussianProcess(first_refit=4, weight=coverage**2))
    sources.append(Local(min_rows=gp.WINDOW if coverage == 1 else 2, weight=locality))
    if splits is not None:
        sources.append(Niches(min_rows=_NICHES_BEGIN, weight=_NICHES_WEIGHT))
    return sources


@pytree
class AutoBSA(Algorithm):
    """A search by sources. It is built by `auto_bsa`.

    Attributes:
        fixed_batch: None lets batches grow with the run.
        capacity: Of the archive, at first.
        max_rows: As in `Setup`.
    """

    sources: tuple[Source, ...]
    unconstrained_domain: Domain
    fixed_batch: int | None = static()
    capacity: int = static()
    max_rows: int = static(default=_ENDLESS)
    is_frugal: ClassVar[bool] = True

    @property
    def domain(self) -> Domain:
        return self.unconstrained_domain.with_num_ones(self.num_ones)

    @property
    def setup(self) -> Setup:
        return Setup(domain=self.domain, sources=self.sources, noisy=self.noisy, max_rows=self.max_rows)

    @property
    def batch_size(self) -> int:
        return self.fixed_batch or ROUND

    @property
    def width(self) -> int:
        return self.batch_size  # replicates take the place of new rows

    def start(self, key: Key) -> Search:
        return generation.init(key, self.setup, self.capacity)

    def next_batch(self, key: Key, state: State, control: Control) -> tuple[Batch, State]:
        return self.batch_of(key, state, Refit(control, None, self.fixed_batch))

    def batch_of(self, key: Key, state: State, refit: Refit, waiting: Batch | None = None) -> tuple[Batch, State]:
        """`refit.size` rows, or by default one round, unlike those that were told and those that are `waiting`."""
        setup, rule, size = self.setup, refit.rule, refit.size
        search = state.search
        told = search.archive
        if waiting is not None:
            search = search._replace(archive=_with_waiting(setup.domain, told, waiting))

        def one_round(search: Search, wanted: Count) -> tuple[Round, Search]:
            replicates = state.race and _replicates(setup.domain, state.race, state.evaluations, wanted, search.idle)
            return generation.propose(key, setup, search, wanted, replicates, refit)

        wanted = generation.batch_size(state.evaluations, told.num_told) if size is None else stand_in(np.int32(size))
        if size is None and rule is None:
            chosen, search = one_round(search, wanted)
        else:
            width = self.batch_size if size == self.fixed_batch else -(-(size or 1) // ROUND) * ROUND
            chosen, search = self._in_rounds(one_round, search, wanted, width, refit)
        batch = _as_batch(setup.domain, chosen, self.n, state.best_x.dtype)
        return batch, state._replace(search=search._replace(archive=told))

    def _in_rounds(
        self,
        one_round: Callable[[Search, Count], tuple[Round, Search]],
        search: Search,
        size: Count,
        width: int,
        refit: Refit,
    ) -> tuple[Round, Search]:
        """Each round is chosen in the light of the rows before it, which wait in the archive meanwhile."""
        domain, rule = self.domain, refit.rule

        def is_short(filling: _Filling) -> Flag:
            archive, idle = filling.search.archive, filling.search.idle
            short = _is_short(archive, filling.missing, idle, self._num_points)
            return short if rule is None else short & rule.may_find_more(int(idle))

        def add_round(filling: _Filling) -> _Filling:
            new, search = one_round(filling.search, filling.missing)
            chosen, archive, missing = _with_round(domain, filling.chosen, search.archive, filling.missing, new)
            return _Filling(chosen, search._replace(archive=archive), missing)

        empty = Round(np.zeros((width, domain.width), np.int32), np.zeros(width, bool), np.zeros(width, np.int8))  # type: ignore[arg-type]
        end = refit.control.repeat(is_short, add_round, _Filling(empty, search, size))
        # That a rule leaves nothing does not mean that the search has converged.
        return end.chosen, end.search if rule is None else end.search._replace(idle=stand_in(np.int32(0)))

    def learn(self, key: Key, state: State, batch: Batch, told: Outcomes, control: Control) -> tuple[State, Info]:
        state, info = recorded(state, batch, told)
        setup = self.setup
        chosen, told = _as_round(setup.domain, batch, told)
        search = generation.learn(key, setup, state.search, chosen, told, control)
        if self.noisy:
            search = search._replace(
                incumbent=_recommended(setup.domain, search.incumbent, state.best_x, state.best_outcome)
            )
        return state._replace(search=search), info

    def observe(self, key: Key, state: State, batch: Batch, told: Outcomes, control: Control) -> tuple[State, Info]:
        """A point that has now been told more than once is judged by its mean."""
        state, info = self.learn(key, state, batch, told, control)
        if not self.noisy:
            state = control.when(_has_replicates(state.search.archive), partial(_by_means, self.domain, state), state)
        return state, info

    def without_repeats(self, state: State, batch: Batch) -> Batch:
        return batch if self.noisy else _without_repeats(self.domain, state.search.archive, batch)

    def converged(self, state: State) -> Flag:
        """Whether every point has been seen, or nothing new comes any more."""
        search, points = state.search, self._num_points
        return (search.archive.num_distinct >= points) | (search.idle >= _longest_idle(points))

    @property
    def _num_points(self) -> Count | np.int32:
        if self.noisy:
            return np.int32(_ENDLESS)
        if self.num_ones is None:
            return np.int32(min(self.variables.size, _ENDLESS))
        return _count_strings(self.n, self.num_ones)

    def is_full(self, state: State) -> Flag:
        archive = state.search.archive
        may_grow = archive.capacity < archives.largest_capacity(self.domain)
        return (archive.num_told + self.batch_size > archive.capacity) & may_grow

    def enlarged(self, state: State) -> State:
        return self.with_room(state, self.batch_size)

    def with_room(self, state: State, rows: int) -> State:
        archive = state.search.archive
        largest = archives.largest_capacity(self.domain)
        told = 0 if checks.is_traced(archive.num_told) else int(np.max(archive.num_told))
        capacity = archive.capacity
        while capacity < min(told + rows, largest) and told <= archive.capacity:
            capacity = min(8 * capacity, largest)
        if capacity == archive.capacity:
            return state
        return state._replace(search=state.search._replace(archive=archive.enlarged(capacity)))

    def with_budget(self, rows: int) -> Self:
        return dataclasses.replace(self, max_rows=min(-(-rows // ROUND) * ROUND, _ENDLESS))

    @property
    def source_names(self) -> tuple[str, ...]:
        return tuple(type(source).__name__ for source in self.sources)

    @property
    def default_patience(self) -> int:
        return 2000 + 200 * int((self.variables.sizes - 1).sum())

    @property
    def workspace(self) -> int:
        hyperedges = self.source_of(Hyperedges)
        terms = 0 if hyperedges is None else hyperedges.max_edges * (24 * hyperedges.splits.size + 4 * self.capacity)
        return terms + 2**24 + 2**14 * self.domain.num_features

    def source_of(self, kind: type[S]) -> S | None:
        return next((source for source in self.sources if isinstance(source, kind)), None)


@pytree
class LearningBSA(AutoBSA):
    """The same with the hyperedge model alone. It is built by `learning_bsa`."""

    @property
    def default_patience(self) -> int:
        return super().default_patience // 2


class _Filling(NamedTuple):
    """A batch in the making, and the number of rows that it still lacks."""

    chosen: Round
    search: Search
    missing: Count


@stage()
def _is_short(archive: Archive, missing: Count, idle: Count, points: Count) -> Flag:
    return (missing > 0) & (archive.num_distinct + archive.num_waiting < points) & (idle < _longest_idle(points))


def _longest_idle(points: Count | np.int32) -> Count:
    """In a space that the archive can hold, uniform rows find the last point long before this."""
    return jnp.where(points <= archives.MAX_CAPACITY, jnp.add(points, 64), _LONGEST_IDLE)


@stage()
def _with_round(
    domain: Domain, chosen: Round, archive: Archive, missing: Count, new: Round
) -> tuple[Round, Archive, Count]:
    places = jnp.where(new.mask, chosen.mask.sum() + jnp.arange(ROUND), len(chosen.mask))
    chosen = jax.tree.map(lambda old, part: jnp.asarray(old).at[places].set(part, mode="drop"), chosen, new)
    return chosen, archive.with_waiting(domain, new.rows, new.mask), missing - new.mask.sum(dtype=jnp.int32)


@stage()
def _with_waiting(domain: Domain, archive: Archive, waiting: Batch) -> Archive:
    return archive.with_waiting(domain, domain.to_rows(waiting.x), waiting.mask)


@stage(static=(2, 3))
def _as_batch(domain: Domain, chosen: Round, n: int, dtype: np.dtype) -> Batch:
    """Rows that are not real repeat the first, since a compiled function is called on them too."""
    rows = jnp.where(chosen.mask[:, None], chosen.rows, chosen.rows[0])
    return Batch(domain.to_indices(rows, n).astype(dtype), chosen.mask, chosen.source)


@stage()
def _as_round(domain: Domain, batch: Batch, told: Outcomes) -> tuple[Round, Outcomes]:
    """Padded to a whole number of rounds."""
    spare = -len(batch.mask) % ROUND
    rows = jnp.pad(domain.to_rows(batch.x), [(0, spare), (0, 0)])
    chosen = Round(rows, jnp.pad(batch.mask, (0, spare)), jnp.pad(batch.source, (0, spare)))
    return chosen, take(told.on_device(), np.arange(len(rows)) % len(told) if spare else slice(None)).where(chosen.mask)


@stage()
def _replicates(domain: Domain, race: racing.Race, evaluations: Count, size: Count, idle: Count) -> Offer:
    """Those that are due; and once nothing new is left, any."""
    x, are_due = racing.replicates(
        race, racing.room(ROUND), evaluations, jnp.where(idle > 0, 0, jnp.minimum(size, ROUND))
    )
    return Offer(domain.to_rows(x), are_due)


@stage()
def _recommended(domain: Domain, incumbent: Incumbent, x: Array, outcome: Outcomes) -> Incumbent:
    return incumbent._replace(row=domain.to_rows(x[None])[0], outcome=outcome)


@stage()
def _has_replicates(archive: Archive) -> Flag:
    return (archive.num_distinct < archive.num_told) & (archive.num_told <= archive.capacity)


@stage()
def _by_means(domain: Domain, state: State) -> State:
    search = state.search
    slot, outcome = best_by_mean(search.archive)
    rows = domain.unpack(search.archive.words[slot][None])
    return state._replace(
        best_x=domain.to_indices(rows, len(state.best_x))[0].astype(state.best_x.dtype),
        best_value=value_of(outcome, state.sign, state.best_value.dtype),
        best_outcome=outcome,
        search=search._replace(incumbent=search.incumbent._replace(row=rows[0], outcome=outcome)),
    )


@stage()
def _without_repeats(domain: Domain, archive: Archive, batch: Batch) -> Batch:
    return batch._replace(mask=archive.are_new(hashes_of(domain.pack(domain.to_rows(batch.x))), batch.mask))


@stage(static=(0,))
def _count_strings(n: int, num_ones: Array) -> Count:
    ways = np.array([min(math.comb(n, min(k, n - k, 32)), 2**20) for k in range(n + 1)], np.float32)
    count = jnp.where((jnp.arange(n + 1) >= num_ones[0]) & (jnp.arange(n + 1) <= num_ones[1]), ways, 0).sum()
    return jnp.where(count < 2**20, count.astype(jnp.int32), _ENDLESS)


def checked_batch_size(name: str, size: object, domain: Domain, least: int = 1) -> int:
    return checks.whole(name, size, least, min(_MAX_BATCH, archives.largest_capacity(domain) // 4))


def _hyperedge_sources(
    splits: Splits,
    known: Knowledge | None,
    min_rows: int,
    first_refit: int,
    refit_growth: float | Array,
    max_edges: int | None = None,
    max_fitted: int | None = None,
) -> list[Source]:
    """The source of the hyperedge model, after that of the user's prior, if that has weights."""
    model = Hyperedges(
        splits=splits,
        known_terms=known and known.terms,
        known_links=known and known.links,
        max_edges=max_edges or max(min(24 * splits.size, 4096), 3 * splits.size),
        max_fitted=max_fitted or int(np.clip(200 * splits.size, 4096, 32768)),
        assumes_sparsity=min_rows == 0,
        min_rows=min_rows,
        first_refit=first_refit,
        refit_growth=refit_growth,
    )
    if known is None or known.guess is None:
        return [model]
    return [PriorOptima(splits=splits, guess=known.guess, first_refit=0, refit_growth=math.inf), model]


def _built(
    kind: type[A], sources: list[Source], space: Space, domain: Domain, batch_size: int | None, capacity: int | None
) -> A:
    capacity = archives.FIRST_CAPACITY if capacity is None else checks.whole("capacity", capacity, 2 * gp.WIDE_WINDOW)
    return kind(
        **shape_of(space),
        sources=tuple(sources),
        unconstrained_domain=domain,
        fixed_batch=None if batch_size is None else checked_batch_size("batch_size", batch_size, domain),
        capacity=min(capacity, archives.largest_capacity(domain)),
    )


def auto_bsa(
    n: int | Space,
    *,
    prior: Hypergraph | Groups | None = None,
    locality: float | Array = 1.0,
    batch_size: int | None = None,
    capacity: int | None = None,
) -> AutoBSA:
    """The default for black boxes. It models every evaluation, and spends none on a point twice.

    Args:
        n: The number of bits, or a `Space`.
        prior: The `Hypergraph` of an earlier run, or groups of variables that are expected to interact.
        locality: Scales the share of evaluations that go to mutations of the best point.
        batch_size: The rows of each generation. By default batches grow with the run, to at most 32 rows.
        capacity: The rows that the state holds at first, by default 4,096. Drivers enlarge it as needed, but cannot in
            your own `scan` over a state.

    >>> import jbsa
    >>> problem = jbsa.problems.shuffled(jbsa.problems.trap(30))
    >>> jbsa.maximize(problem, 30, method=jbsa.auto_bsa(30)).fun
    30
    """
    space = Space.of(n)
    domain = Domain.of(space)
    known = knowledge_of(prior, space, domain)
    sources = default_sources(space, domain, known, checks.real("locality", locality, 0, 1e6))
    return _built(AutoBSA, sources, space, domain, batch_size, capacity)


def learning_bsa(
    n: int | Space,
    *,
    prior: Hypergraph | Groups | None = None,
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
    >>> problem = jbsa.problems.shuffled(jbsa.problems.trap(30))
    >>> result = jbsa.maximize(problem, 30, method=jbsa.learning_bsa(30))
    >>> result.fun, result.nfev < 1000
    (30, True)
    """
    space = Space.of(n)
    domain = Domain.of(space)
    splits = domain.required_splits()
    sources = _hyperedge_sources(
        splits,
        knowledge_of(prior, space, domain),
        min_rows=0,
        first_refit=ROUND + splits.size,
        refit_growth=checks.real("revision_rate", revision_rate, 0, 10),
        max_edges=None if max_edges is None else checks.whole("max_edges", max_edges, space.n + 1, 2**15),
        max_fitted=None if archive_size is None else checks.whole("archive_size", archive_size, ROUND, 2**20),
    )
    return _built(LearningBSA, sources, space, domain, batch_size or ROUND, capacity)
