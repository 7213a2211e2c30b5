"""The source that recombines good rows that are unlike each other. It finds what no sum of small terms explains."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import concatenate, pytree, select
from jbsa.core.types import Key, Rows
from jbsa.data.outcomes import Outcomes
from jbsa.search.sources.source import ROUND, Context, Evaluated, Offer, Source
from jbsa.space.block import Words
from jbsa.space.domain import Domain

_SIZE = 64
_APART = 0.6  # of the distance between uniform rows
# A transplant takes the variables whose linkage with its root is at least this share of the strongest.
_LEVELS = np.array([2, 0.95, 0.6, 0.35], np.float32)
_LEVEL_CHANCES = np.array([1, 3, 2, 1], np.float32)


class Members(NamedTuple):
    """The packed rows of the population. An empty place has an invalid outcome."""

    words: Words
    outcomes: Outcomes


@pytree
class Niches(Source[Members]):
    """A population under restricted tournament replacement, and transplants of linked variables between its members."""

    def init(self, key: Key, domain: Domain) -> Members:
        return Members(jnp.zeros((_SIZE, domain.num_words), jnp.uint32), Outcomes.invalid(_SIZE).on_device())

    def propose(self, key: Key, state: Members, context: Context) -> Offer:
        """Each child is a good parent, with a donor's codes at a root variable and at those that are linked to it."""
        rng, domain = HashRng(key), context.domain
        members, is_occupied = domain.unpack(state.words), state.outcomes.is_valid
        wanted_rank = (rng.uniform(ROUND) ** 1.5 * is_occupied.sum(dtype=jnp.float32)).astype(jnp.int32)
        parents = members[(_ranks(state.outcomes) == wanted_rank[:, None]).argmax(1)]

        is_varied = ((members[:, None] != parents) & is_occupied[:, None, None]).any(0)
        roots = (is_varied * rng.uniform(*parents.shape)).argmax(1)
        is_root = roots[:, None] == jnp.arange(domain.width)
        at_roots = members[:, roots].T
        differs = (at_roots != parents[jnp.arange(ROUND), roots][:, None]) & is_occupied
        donors = members[(differs * rng.uniform(ROUND, _SIZE)).argmax(1)]

        holders = (at_roots == donors[jnp.arange(ROUND), roots][:, None]) & is_occupied
        linkage = jnp.where((donors != parents) & ~is_root, _linkage(members, is_occupied, holders, donors), 0)
        least = jnp.asarray(_LEVELS)[rng.choice(_LEVEL_CHANCES, ROUND, 1)] * linkage.max(1, keepdims=True)
        from_donor = is_root | ((linkage > 0) & (linkage >= least))
        children = jnp.where(from_donor, donors, parents)
        return Offer(domain.repair(children, rng.uniform(*children.shape) + from_donor), differs.any(1))

    def update(self, key: Key, state: Members, context: Context, evaluated: Evaluated) -> Members:
        """A row competes with the member nearest to it or, if it is far from all, with one of the worst."""
        domain, incumbent = context.domain, context.incumbent
        words = domain.pack(jnp.concatenate([incumbent.row[None], evaluated.rows]))
        outcomes = concatenate(incumbent.outcome[None], evaluated.outcomes)
        distances = jnp.where(state.outcomes.is_valid, domain.distance(words[:, None], state.words), domain.width)
        is_apart = outcomes.is_valid & (distances.min(1) > _APART * domain.chance_to_differ.sum())
        among_worst = _ranks(state.outcomes) == _SIZE - jnp.cumsum(is_apart)[:, None]
        is_nearest = distances.argmin(1)[:, None] == jnp.arange(_SIZE)
        challenges = jnp.where(is_apart[:, None], among_worst, is_nearest) & outcomes.is_valid[:, None]

        rival = jnp.where(challenges, _ranks(outcomes)[:, None], len(words)).argmin(0)
        wins = challenges.any(0) & ~state.outcomes.beats(outcomes[rival])
        return select(wins, Members(words[rival], outcomes[rival]), state)


def _ranks(outcomes: Outcomes) -> Int[Array, " rows"]:
    """0 for the best. Of equal outcomes the first is ahead."""
    is_ahead = outcomes.beats(outcomes[:, None])
    return (is_ahead | jnp.tril(~is_ahead.T, -1)).sum(1, dtype=jnp.int32)


def _linkage(members: Rows, is_occupied: Array, holders: Array, donors: Rows) -> Float[Array, "children columns"]:
    """The squared correlation, among the members, of holding a donor's root with holding each of its other codes.

    A factor for each child is left out, and a negative correlation counts as none.
    """
    agrees = (members == donors[:, None]) & is_occupied[:, None]
    size = is_occupied.sum(dtype=jnp.float32)
    agreeing = agrees.sum(1, dtype=jnp.float32)
    both = (agrees & holders[:, :, None]).sum(1, dtype=jnp.float32)
    covariance = size * both - holders.sum(1, keepdims=True, dtype=jnp.float32) * agreeing
    return jnp.maximum(covariance, 0) ** 2 / jnp.maximum(agreeing * (size - agreeing), 1)
