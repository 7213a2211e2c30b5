"""One generation of the default method: `propose` fills a round of rows, and `learn` takes in their outcomes.

A generation evaluates one batch. The batch is filled in *rounds* of at most `ROUND` rows, and usually in just one.

Both functions are plain Python over stages. On the host each stage is a program of its own, compiled when it is first
needed. Under a trace they are inlined, and the `Control` that the driver passes turns the branches into `lax`'s.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jbsa.core.compiled import stage
from jbsa.core.control import Control
from jbsa.core.hash_rng import HashRng, subkeys
from jbsa.core.platform import Load
from jbsa.core.pytrees import concatenate, pytree, select, static
from jbsa.core.types import Count, Flag, Key, Mask, Rows
from jbsa.data.log import GIVEN, REPLICATE, UNIFORM
from jbsa.data.outcomes import NO_EXPONENT, Outcomes
from jbsa.search import shares
from jbsa.search.archive import Archive, hashes_of
from jbsa.search.shares import Ledger, PerSource
from jbsa.search.sources.source import ROUND, Context, Evaluated, Incumbent, Offer, Refit, Source
from jbsa.space.domain import Domain

BATCH_DIVISOR = 16  # a batch has the evaluations so far, divided by this
FIRST_BATCH = 6
LEAST_BATCH = 2
_FRUITLESS_REFITS = 3  # rounds in a row without a new row, after which refitting is given up

States = tuple[PyTree, ...]  # one for each source


@pytree
class Setup:
    """What stays fixed during a search.

    Attributes:
        max_rows: A promise that the archive will hold no more rows. What needs more is left out of the program.
    """

    domain: Domain
    sources: tuple[Source, ...]
    noisy: bool = static()
    max_rows: int = static()

    def reaches(self, rows: int | None) -> bool:
        """Whether the run may come to have so many rows."""
        return rows is not None and rows < self.max_rows


class Search(NamedTuple):
    """What a search knows. Only the archive is data, and the rest could be derived from it again.

    Attributes:
        last_rows: The rows in the archive at the last round.
        idle: The rounds in a row that have found no new row.
    """

    archive: Archive
    incumbent: Incumbent
    states: States
    ledger: Ledger
    last_rows: Count
    idle: Count


class Round(NamedTuple):
    """Rows, which of them are real, and the number of the source that proposed each."""

    rows: Rows
    mask: Mask
    source: Array


def propose(
    key: Key, setup: Setup, search: Search, size: Count, replicates: Offer | None, refit: Refit
) -> tuple[Round, Search]:
    """At most `size` new rows, and at most `ROUND`. The `replicates` of a noisy search go first."""
    context = _context(setup, search)
    plan = _plan(key, setup, search, size, refit.rule is not None)
    states = _refit_those_due(setup, search.states, context, plan, refit)
    offers = _gather_offers(setup, states, context, plan, replicates, refit)
    chosen, idle = _share_out(plan.share_key, context, offers, plan.shares, size, search.idle)
    return chosen, search._replace(states=states, ledger=plan.ledger, last_rows=plan.num_rows, idle=idle)


def learn(key: Key, setup: Setup, search: Search, chosen: Round, outcomes: Outcomes, control: Control) -> Search:
    """Append any number of evaluated rows to the archive, and let each source learn from them, a round at a time."""
    archive, rounds = _append(setup.domain, search.archive, chosen, outcomes)

    def learn_from(search: Search, told: _Told) -> Search:
        evaluated, incumbent, turns = _move_incumbent(key, setup, search.incumbent, told)
        context = _context(setup, search._replace(archive=archive, incumbent=incumbent))
        states = _update_sources(setup, search.states, context, evaluated, turns, control)
        ledger = _update_ledger(setup, search.ledger, states, told, evaluated)
        return search._replace(incumbent=incumbent, states=states, ledger=ledger)

    # The archive does not change from round to round, so it is kept out of the loop's carry.
    search = search._replace(archive=None)  # type: ignore[arg-type]
    search = learn_from(search, rounds) if len(chosen.mask) <= ROUND else control.fold(learn_from, search, rounds)
    return search._replace(archive=archive)


def init(key: Key, setup: Setup, capacity: int) -> Search:
    domain, sources, zero = setup.domain, setup.sources, jnp.zeros((), jnp.int32)
    nobody = Incumbent(jnp.zeros(domain.width, jnp.int32), Outcomes.invalid().on_device(), zero)
    stall = jnp.array([source.min_rows for source in sources], jnp.float32)
    return Search(
        archive=Archive.empty(domain, capacity),
        incumbent=nobody,
        states=tuple(source.init(key, domain) for source in sources),
        ledger=Ledger(stall, jnp.full(len(sources), jnp.inf, jnp.float32), jnp.zeros(len(sources), bool)),
        last_rows=zero,
        idle=zero,
    )


@stage()
def batch_size(evaluations: Count, num_told: Count) -> Count:
    """Small batches waste the fewest evaluations, and large ones the least time. So they grow with the run."""
    return jnp.maximum(jnp.clip(evaluations // BATCH_DIVISOR, LEAST_BATCH, ROUND), FIRST_BATCH - num_told)


def _context(setup: Setup, search: Search) -> Context:
    archive = search.archive
    archive = archive.head(setup.max_rows) if setup.max_rows < archive.capacity else archive
    return Context(domain=setup.domain, archive=archive, incumbent=search.incumbent, noisy=setup.noisy)


class _Turn(NamedTuple):
    """What one source does in a round."""

    has_begun: Flag
    is_due: Flag
    refit_key: Key
    propose_key: Key


class _Plan(NamedTuple):
    turns: tuple[_Turn, ...]
    shares: PerSource
    ledger: Ledger
    num_rows: Count
    uniform_key: Key
    share_key: Key


@stage(static=(4,))
def _plan(key: Key, setup: Setup, search: Search, size: Count, has_rule: bool) -> _Plan:
    """The shares of a round, and which sources are due for a refit.

    A refit is due when the archive passes a power of 1 + `refit_growth`, provided that the source's shares have come
    to half a round since its last one. Vmapped seeds pass those powers together, so they share the work.
    """
    sources, archive = setup.sources, search.archive
    has_begun = archive.num_told >= np.array([source.min_rows for source in sources], np.int32)
    weights = jnp.array([source.weight for source in sources], jnp.float32)
    own_shares = shares.shares_of(search.ledger, weights * has_begun)
    size = jnp.minimum(size, ROUND).astype(jnp.float32)
    credit = search.ledger.credit + own_shares * size

    growth = jnp.log1p(jnp.array([source.refit_growth for source in sources], jnp.float32))
    then, now = jnp.log1p(jnp.stack([search.last_rows, archive.num_rows]).astype(jnp.float32))
    has_grown = (growth == 0) | (jnp.floor(now / growth) > jnp.floor(then / growth)) | jnp.isinf(credit)
    first_refits = np.array([source.first_refit or 0 for source in sources], np.int32)
    is_due = has_begun & has_grown & (archive.num_told >= first_refits) & (search.idle < _FRUITLESS_REFITS)
    is_due &= (credit >= size / 2) | has_rule  # rows that were chosen under another rule may be of no use

    # The rounds of one generation share its key, and differ in the rows that wait or in the rounds that found none.
    round_number = archive.num_waiting + 2**17 * search.idle
    uniform_key, share_key, *keys = subkeys(key, 2 + 2 * len(sources), round_number)
    turns = tuple(map(_Turn, has_begun, is_due, keys[::2], keys[1::2]))
    ledger = search.ledger._replace(credit=jnp.where(is_due, 0, credit))
    return _Plan(turns, own_shares, ledger, archive.num_rows, uniform_key, share_key)


def _refit_those_due(setup: Setup, states: States, context: Context, plan: _Plan, refit: Refit) -> States:
    def refitted(source: Source, state: PyTree, turn: _Turn) -> PyTree:
        if not setup.reaches(source.first_refit):
            return state
        return refit.control.when(turn.is_due, partial(source.refit, turn.refit_key, state, context, refit), state)

    return tuple(map(refitted, setup.sources, states, plan.turns))


def _gather_offers(
    setup: Setup, states: States, context: Context, plan: _Plan, replicates: Offer | None, refit: Refit
) -> dict[int, Offer]:
    """By the number of each source, as in the log. Rows that the user's rule forbids are masked out."""
    rule = refit.rule
    offers = {}
    for number, (source, state, turn) in enumerate(zip(setup.sources, states, plan.turns, strict=True)):
        if setup.reaches(source.min_rows):
            offer = partial(_offer, source, turn.propose_key, state, context)
            offers[number] = refit.control.when(turn.has_begun, offer, _no_offer(source, setup.domain), cheap=True)
    listed = None if rule is None else rule.shortlist(context)
    offers[UNIFORM] = _uniform(plan.uniform_key, setup.domain) if listed is None else listed
    if replicates is not None:
        offers[REPLICATE] = replicates
    return offers if rule is None else {number: rule.allowed(offer) for number, offer in offers.items()}


@stage(load=Load.MODERATE)
def _offer(source: Source, key: Key, state: PyTree, context: Context) -> Offer:
    rows, mask = source.propose(key, state, context)
    # Anything left in the padding would make a row that has been seen look new.
    return Offer(jnp.where(context.domain.is_free, rows, 0).astype(jnp.int32), mask)


def _no_offer(source: Source, domain: Domain) -> Offer:
    return Offer(np.zeros((source.num_rows, domain.width), np.int32), np.zeros(source.num_rows, bool))  # type: ignore[arg-type]


@stage()
def _uniform(key: Key, domain: Domain) -> Offer:
    return Offer(domain.sample(HashRng(key), ROUND), jnp.ones(ROUND, bool))


@stage(load=Load.MODERATE)
def _share_out(
    key: Key, context: Context, offers: dict[int, Offer], own_shares: PerSource, size: Count, idle: Count
) -> tuple[Round, Count]:
    """Fill a round with new rows. Replicates come first, and uniform rows only where the sources have run out."""
    numbers = sorted(offers, key=lambda number: (number < 0, number))
    rows, mask = concatenate(*(offers[number] for number in numbers))
    offer_of = np.repeat(np.arange(len(numbers)), [len(offers[number].mask) for number in numbers])
    source = np.array(numbers, np.int8)[offer_of]
    special = {REPLICATE: 1e12, UNIFORM: 1e-12}
    claims = jnp.array([special[number] if number < 0 else own_shares[number] for number in numbers], jnp.float32)

    is_replicate = source == REPLICATE
    mask &= claims[offer_of] > 0
    # A row that is offered twice stays where it would come first, lest a source with no turn hold it back.
    order = jnp.argsort(shares.times(HashRng(key), offer_of, mask, claims))
    is_new = context.are_new(hashes_of(context.domain.pack(rows[order])), (mask & ~is_replicate)[order])
    usable = jnp.zeros_like(mask).at[order].set(is_new) | (mask & is_replicate)
    _, chosen = lax.top_k(-shares.times(HashRng(key), offer_of, usable, claims), ROUND)
    is_real = usable[chosen] & (jnp.arange(ROUND) < size)
    return Round(rows[chosen], is_real, jnp.asarray(source)[chosen]), jnp.where(is_real.any(), 0, idle + 1)


class _Told(NamedTuple):
    """A round of evaluated rows, and the rows in the archive up to its end."""

    chosen: Round
    outcomes: Outcomes
    num_told: Count


@stage(load=Load.MODERATE)
def _append(domain: Domain, archive: Archive, chosen: Round, outcomes: Outcomes) -> tuple[Archive, _Told]:
    """The archive with the rows; and the rows again, cut into rounds if they are more than one."""
    appended = archive.with_told(domain, chosen.rows, outcomes, chosen.mask)
    if len(chosen.mask) <= ROUND:
        return appended, _Told(chosen, outcomes, appended.num_told)
    spare = -len(chosen.mask) % ROUND
    padding = Round(
        jnp.zeros((spare, domain.width), jnp.int32), jnp.zeros(spare, bool), jnp.full(spare, GIVEN, jnp.int8)
    )
    padded = concatenate((chosen, outcomes), (padding, Outcomes.invalid(spare)))
    chosen, outcomes = jax.tree.map(lambda leaf: leaf.reshape(-1, ROUND, *leaf.shape[1:]), padded)
    return appended, _Told(chosen, outcomes, archive.num_told + jnp.cumsum(chosen.mask.sum(1, dtype=jnp.int32)))


@stage()
def _move_incumbent(
    key: Key, setup: Setup, before: Incumbent, told: _Told
) -> tuple[Evaluated, Incumbent, tuple[tuple[Key, Flag], ...]]:
    """The round as sources see it, the new incumbent, and for each source a key and whether it has begun."""
    rows, outcomes = told.chosen.rows, told.outcomes
    best = outcomes.best_index()
    # Under noise a lucky value would hold the place for ever, so there the driver's race names the incumbent.
    moves = outcomes[best].is_valid & ~before.outcome.beats(outcomes[best]) & (not setup.noisy)
    row, outcome = select(moves, (rows[best], outcomes[best]), (before.row, before.outcome))
    unit = jnp.where(outcome.exponent > NO_EXPONENT, outcome.exponent, outcomes.exponent.max())
    incumbent = Incumbent(row, outcome, jnp.where(unit > NO_EXPONENT, unit, before.unit))
    keys = subkeys(key, len(setup.sources), told.num_told)
    turns = tuple((own, told.num_told >= source.min_rows) for own, source in zip(keys, setup.sources, strict=True))
    return Evaluated(rows, outcomes, told.chosen.mask, before._replace(unit=incumbent.unit)), incumbent, turns


def _update_sources(
    setup: Setup,
    states: States,
    context: Context,
    evaluated: Evaluated,
    turns: tuple[tuple[Key, Flag], ...],
    control: Control,
) -> States:
    def updated(source: Source, state: PyTree, turn: tuple[Key, Flag]) -> PyTree:
        key, has_begun = turn
        if not setup.reaches(source.min_rows) or type(source).update is Source.update:
            return state
        return control.when(has_begun, partial(_update, source, key, state, context, evaluated), state, cheap=True)

    return tuple(map(updated, setup.sources, states, turns))


@stage(load=Load.MODERATE)
def _update(source: Source, key: Key, state: PyTree, context: Context, evaluated: Evaluated) -> PyTree:
    return source.update(key, state, context, evaluated)


@stage()
def _update_ledger(setup: Setup, ledger: Ledger, states: States, told: _Told, evaluated: Evaluated) -> Ledger:
    is_learning = [
        setup.reaches(source.min_rows) and (told.num_told >= source.min_rows) & source.is_learning(state, setup.domain)
        for source, state in zip(setup.sources, states, strict=True)
    ]
    won = told.outcomes.beats(evaluated.before.outcome)
    return shares.settled(ledger, told.chosen.source, told.chosen.mask, won, jnp.array(is_learning, bool))
