"""The source that leads at small budgets: rows of the most expected improvement under a Gaussian process."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jbsa.core.compiled import stage
from jbsa.core.platform import Load
from jbsa.core.pytrees import pytree
from jbsa.core.types import Count, Key, Mask, Rows
from jbsa.data.levelling import levelled, standardised
from jbsa.models import gp
from jbsa.models.gp import GPState, Window
from jbsa.search import acquisition
from jbsa.search.acquisition import Candidates, Goal
from jbsa.search.archive import hashes_of
from jbsa.search.sources.source import ROUND, Context, Offer, Refit, Source
from jbsa.space.domain import Domain

WINDOW = 256
WIDE_WINDOW = 512  # for batches of more than one round, which are worth more thought
_MOST_PASSES = 10  # over the hyperparameters. A refit makes one, and two more for each doubling of the rows
_FEW_PICKS = 16  # the batches that the method chooses are no larger for as long as this source leads


class GPSourceState(NamedTuple):
    """The hyperparameters, the number of rows at their last fit, and the rows that were picked then."""

    model: GPState
    num_told: Count
    offer: Offer


@pytree
class GaussianProcess(Source[GPSourceState]):
    """Fits `models.gp` to a window of the archive, and picks a round of rows by `acquisition`."""

    def init(self, key: Key, domain: Domain) -> GPSourceState:
        nothing = Offer(jnp.zeros((ROUND, domain.width), jnp.int32), jnp.zeros(ROUND, bool))
        return GPSourceState(gp.init(domain), jnp.zeros((), jnp.int32), nothing)

    def propose(self, key: Key, state: GPSourceState, context: Context) -> Offer:
        return state.offer

    def refit(self, key: Key, state: GPSourceState, context: Context, refit: Refit) -> GPSourceState:
        domain, rule, num_told = context.domain, refit.rule, context.archive.num_told
        window = window_of(context, WIDE_WINDOW if (refit.size or 0) > ROUND else WINDOW)
        model, goal, candidates = _fit_and_search(key, state, domain, window, num_told, context.noisy)
        if rule is not None and (listed := rule.shortlist(context, partial(_score, goal, domain))) is not None:
            candidates = _scored(goal, domain, listed)
        mask = _are_worth_picking(context, candidates, window)
        if rule is not None:
            mask = rule.allowed(Offer(candidates.rows, mask)).mask
        offer = _pick(goal, domain, candidates, mask, _FEW_PICKS if refit.size is None else ROUND)
        return GPSourceState(model, num_told, offer)


def window_slots(context: Context, size: int) -> Int[Array, " size"]:
    """In order of arrival: the best half of a window's worth of the told rows, and the latest of the rest."""
    archive = context.archive
    if archive.capacity <= size:
        return jnp.arange(archive.capacity, dtype=jnp.int32)
    outcomes = archive.outcomes
    merit = jnp.where(outcomes.is_feasible, context.incumbent.gains(outcomes), -1e13 * (1 + outcomes.violation))
    leaders = lax.top_k(jnp.where(archive.is_told, jnp.maximum(merit, -1e38), -jnp.inf), size // 2)[1]
    is_leader = jnp.zeros(archive.capacity, bool).at[leaders].set(archive.is_told[leaders])
    age = (archive.num_rows - archive.arrival).astype(jnp.float32)
    slots = lax.top_k(jnp.where(archive.arrival < 0, -jnp.inf, jnp.where(is_leader, 0, -age)), size)[1]
    return slots[jnp.argsort(archive.arrival[slots])]


@stage(static=(1,))
def window_of(context: Context, size: int) -> Window:
    archive = context.archive
    slots = slice(None) if archive.capacity <= size else window_slots(context, size)
    outcomes = archive.outcomes[slots]
    is_told = archive.is_told[slots]
    is_valid, is_feasible = outcomes.is_valid, outcomes.is_feasible

    excess = jnp.where(is_valid, outcomes.violation, 0)
    excess /= jnp.maximum(excess.sum() / jnp.maximum((excess > 0).sum(dtype=jnp.float32), 1), 1e-37)
    has_both = is_feasible.any() & (is_told & ~is_feasible).any()
    # How far inside a constraint a row lies is not known. A small depth errs on the side of feasible rows.
    infeasibility = jnp.where(is_feasible, -0.25, 0.5 + 2 * jnp.log1p(excess / 2)) * (is_told & has_both)
    return Window(
        rows=context.domain.unpack(archive.words[slots]),
        y=jnp.where(is_feasible.any(), levelled(outcomes, is_valid).y, standardised(-excess, is_valid) * is_valid),
        infeasibility=infeasibility.astype(jnp.float32),
        is_told=is_told,
        is_waiting=archive.arrival[slots] >= archive.num_told,
        may_be_best=jnp.where(is_feasible.any(), is_feasible, is_valid),
    )


@stage(static=(5,), load=Load.MODERATE)
def _fit_and_search(
    key: Key, state: GPSourceState, domain: Domain, window: Window, num_told: Count, noisy: bool
) -> tuple[GPState, Goal, Candidates]:
    doublings = jnp.log2(jnp.maximum(num_told, 1) / jnp.maximum(state.num_told, 2))
    passes = jnp.clip(jnp.round(1 + 2 * doublings), 1, _MOST_PASSES).astype(jnp.int32)
    model, posterior = gp.fit(state.model, domain, window, noisy, passes)
    goal = acquisition.goal_of(key, posterior, domain, window)
    return model, goal, acquisition.maximise(key, goal, domain, window)


@stage(load=Load.MODERATE)
def _are_worth_picking(context: Context, candidates: Candidates, window: Window) -> Mask:
    """The new candidates; but none while all the values are alike, since uniform rows then serve better."""
    mask = (candidates.scores > -jnp.inf) & (window.y != 0).any()
    return context.are_new(hashes_of(context.domain.pack(candidates.rows)), mask)


@stage(load=Load.MODERATE)
def _score(goal: Goal, domain: Domain, rows: Rows) -> Array:
    return acquisition.score(goal, domain, rows)


def _scored(goal: Goal, domain: Domain, offer: Offer) -> Candidates:
    return Candidates(offer.rows, jnp.where(offer.mask, _score(goal, domain, offer.rows), -jnp.inf))


_pick = stage(static=(4,), load=Load.MODERATE)(acquisition.pick)
