"""Propose parities along likely links: the neighbours of the present terms, and short walks from them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jbsa.core.hash_rng import HashRng
from jbsa.core.linalg import dot
from jbsa.core.types import Count
from jbsa.models.hyperedges import design, evidence
from jbsa.models.hyperedges.design import Chunk
from jbsa.models.hyperedges.evidence import ByOrder, Prior
from jbsa.models.hyperedges.terms import MAX_ORDER, Answers, PerTerm, Terms, hash_of_answer, members, toggled
from jbsa.space.splits import Splits

_SHORTLIST = 512
_CHILDREN = 4  # of one term, at most
_WALKS = 512
_FILTER = 2**19  # entries of the Bloom filter of the present terms
_NO_LINK = -30

Links = Float[Array, "columns columns"]
PerNeighbour = Float[Array, "terms splits"]


class Parities(NamedTuple):
    """Proposed terms.

    Attributes:
        own_support: As `evidence.log_linked` takes it.
        links: From the evidence of the present terms and of all their neighbours.
        places: For each order, how many terms outside the model lie within linked variables.
    """

    terms: Terms
    own_support: Float[Array, "terms order"]
    links: Links
    places: ByOrder


class _Neighbours(NamedTuple):
    """Of a chunk of terms. A term's neighbour has one split added or removed.

    Attributes:
        inside: 1 for the columns of each term.
        prior: Of each neighbour, relative to that of a term on linked variables; 0 if the model has it already.
    """

    inside: Float[Array, "terms columns"]
    removes: Bool[Array, "terms splits"]
    prior: PerNeighbour
    order: Int[Array, "terms 1"]


class _Shortlist(NamedTuple):
    """The best few neighbours of each term."""

    scores: Float[Array, "terms children"]
    splits: Int[Array, "terms children"]
    places: ByOrder


def propose(
    rng: HashRng,
    splits: Splits,
    terms: Terms,
    used: Count,
    inclusion: PerTerm,
    support: PerTerm,
    z: PerNeighbour,
    known_links: Links,
    prior: Prior,
) -> Parities:
    """A parity grows by a spin, and a single split by any other split.

    Args:
        support: What each of the present terms lends its links, on top of the `known_links`.
        z: The z-score of each term times each split.
    """
    width = len(known_links)
    yes = 2 * np.arange(splits.size, dtype=np.int32) + 1
    orders = terms.orders(splits)
    hashes = terms.hashes(splits)
    columns = splits.columns_of(terms.answers, width)
    is_present = jnp.zeros(_FILTER, bool).at[hashes % _FILTER].set(True)
    column_of_split = members(splits.column[:, None], width)

    # A link between variables of many values need not show in every pair of their splits.
    shares = jnp.where(splits.chance > 0, lax.rsqrt(splits.siblings), 0)
    first_split = terms.answers[:, 0] // 2
    fertility = jnp.where(orders == 1, jnp.append(shares, 0)[first_split], jnp.where(terms.has_values, 0, inclusion))
    is_parity = jnp.where(orders == 1, jnp.append(splits.is_spin, False)[first_split], ~terms.has_values)

    def neighbours(chunk: Chunk) -> _Neighbours:
        inside = members(chunk.of(columns), width)
        order = chunk.of(orders)[:, None]
        removes = inside[:, splits.column] > 0
        is_legal = jnp.where(order == 1, ~removes, splits.is_spin & ((order < MAX_ORDER) | removes))
        is_absent = ~is_present[(chunk.of(hashes)[:, None] ^ hash_of_answer(yes)) % _FILTER]
        own_prior = jnp.where(is_legal & is_absent, chunk.of(fertility)[:, None] * shares, 0)
        return _Neighbours(inside, removes, own_prior, order)

    def add_support(chunk: Chunk, half: Links) -> Links:
        """The result is added to its transpose. A pair is reached from both of its ends, so it counts half."""
        near = neighbours(chunk)
        lent = evidence.support(chunk.of(z), near.order + 1, prior, near.prior) / jnp.where(near.order == 1, 2, 1)
        to_added_columns = dot(jnp.where(near.removes, 0, lent), column_of_split)
        within_terms = near.inside * chunk.of(support)[:, None] / 2
        return half + dot(near.inside.T, to_added_columns + within_terms)

    half = design.over_chunks(terms.size, used, add_support, jnp.zeros_like(known_links))
    is_real = dot(shares, column_of_split) > 0
    is_pair = is_real[:, None] & is_real & ~jnp.eye(width, dtype=bool)
    links = jnp.where(is_pair, known_links + half + half.T, _NO_LINK)
    first_link = jnp.exp(evidence.log_first_link(links, prior))[:, splits.column]
    log_further_link = evidence.log_further_link(links, prior)[:, splits.column]

    def add_to_shortlist(chunk: Chunk, shortlist: _Shortlist) -> _Shortlist:
        # Rough, since the links still hold each neighbour's own evidence. The survivors are weighed properly later.
        near = neighbours(chunk)
        joined = near.prior * jnp.minimum(dot(near.inside, first_link), 1) * jnp.exp(dot(near.inside, log_further_link))
        odds = jnp.where(near.removes, near.prior, joined) * evidence.bayes_factor(chunk.of(z), prior)
        scores, chosen = lax.top_k(odds, _CHILDREN)
        places = shortlist.places + evidence.count_by_order(near.order[:, 0] + 1, joined.sum(1))
        return _Shortlist(chunk.write(shortlist.scores, scores), chunk.write(shortlist.splits, chosen), places)

    shape = terms.size, _CHILDREN
    empty = _Shortlist(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.int32), jnp.zeros_like(prior.by_order))
    shortlist = design.over_chunks(terms.size, used, add_to_shortlist, empty)
    scores, chosen = lax.top_k(shortlist.scores.ravel(), _SHORTLIST)
    parent = jnp.where(scores > 0, chosen // _CHILDREN, 0)
    split = shortlist.splits.ravel()[chosen]
    children = toggled(splits, terms.answers[parent], 2 * split + 1)
    lent = evidence.support(z[parent, split], orders[parent] + 1, prior, fertility[parent] * shares[split])
    own_support = jnp.where(children == 2 * split[:, None] + 1, lent[:, None], 0)
    has_values = ~(is_parity[parent] & splits.is_spin[split])

    walks = _walks(rng, splits, terms.answers, jnp.where(is_parity & (orders > 0), fertility, 0), first_link)
    return Parities(
        terms=Terms(jnp.concatenate([children, walks]), jnp.pad(has_values, (0, _WALKS))),
        own_support=jnp.pad(own_support, [(0, _WALKS), (0, 0)]),
        links=links,
        places=shortlist.places / np.maximum(np.arange(MAX_ORDER + 1, dtype=np.float32), 1),
    )


def _walks(
    rng: HashRng, splits: Splits, answers: Answers, weights: PerTerm, link_chance: Float[Array, "columns splits"]
) -> Answers:
    """Parities two steps from the model's. They reach terms that have no neighbour, as when all orders are even."""

    def step(walked: Answers, luck: tuple[Array, Array]) -> tuple[Answers, None]:
        for_anchor, for_step = luck
        order = (walked < 2 * splits.size).sum(1)
        anchor = walked[jnp.arange(_WALKS), (for_anchor * order).astype(jnp.int32)]
        appeal = jnp.where(splits.is_spin, link_chance[splits.columns_of(anchor, 0)] / for_step, -1)
        split = appeal.argmax(1).astype(jnp.int32)
        return jnp.where(splits.is_spin[split][:, None], toggled(splits, walked, 2 * split + 1), answers[0]), None

    starts = answers[rng.choice(weights, _WALKS)]
    return lax.scan(step, starts, (rng.uniform(2, _WALKS), rng.uniform(2, _WALKS, splits.size)))[0]
