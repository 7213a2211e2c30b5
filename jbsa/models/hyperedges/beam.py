"""Propose hyperedges with values, as the paper does: extend the likeliest ones by one answer at a time."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import concatenate, take
from jbsa.core.types import Flag, Scalar
from jbsa.models.hyperedges import design, evidence
from jbsa.models.hyperedges.design import CHUNK, Data, PerRow
from jbsa.models.hyperedges.evidence import Prior
from jbsa.models.hyperedges.terms import MAX_ORDER, Answers, PerTerm, Terms, are_first, members, toggled
from jbsa.space.splits import Splits

_DEEPEST = 5  # edits reach the orders beyond
_CHILDREN = 4  # of one hyperedge, at most
_FINALISTS = 384
_EDITED = 128
_LEAST_MATCHES = 5  # expected among the rows

Products = Float[Array, "terms splits"]  # as `design.correlate_neighbours` gives them


class Proposals(NamedTuple):
    """Proposed hyperedges.

    Attributes:
        novelty: The share of each one's variance that the model cannot have yet.
        least_log_prior: An edit costs less to name than a new hyperedge does.
    """

    terms: Terms
    novelty: PerTerm
    least_log_prior: PerTerm


class _Beam(NamedTuple):
    """Hyperedges of one order.

    Attributes:
        total: Of the residual, over the rows that match.
        linear: The part of that, times the rarity, for which the variables alone account.
        z: The size of the z-score; 0 for an empty place.
    """

    answers: Answers
    total: PerTerm
    linear: PerTerm
    z: PerTerm


def propose(
    rng: HashRng,
    data: Data,
    splits: Splits,
    residual: PerRow,
    terms: Terms,
    inclusion: PerTerm,
    products: Products,
    n: Scalar,
    prior: Prior,
) -> Proposals:
    """The finds of a beam search, and edits of the model's `terms`. `n` is the number of variables."""
    answers = _search(data, splits, residual, products, n, prior)
    found = Proposals(
        terms=Terms(answers, answers[:, 0] < 2 * splits.size),
        novelty=jnp.ones(_FINALISTS, jnp.float32),
        least_log_prior=jnp.full(_FINALISTS, -jnp.inf, jnp.float32),
    )
    return concatenate(found, _edits(rng, data, splits, terms, inclusion, products))


def _rarity_and_variance(splits: Splits, answers: Answers) -> tuple[PerTerm, PerTerm]:
    """As in `Scaling`."""
    odds = splits.odds[answers]
    rarity = (1 + odds).prod(1)
    return rarity, rarity - 1 - odds.sum(1)


def _by_answer(splits: Splits, products: Array) -> Array:
    """From products with each split's term, those with [the answer is given] / its chance - 1."""
    return jnp.stack([-products, products], -1).reshape(*products.shape[:-1], -1) * jnp.sqrt(splits.odds[:-1])


def _open_answers(data: Data, splits: Splits, answers: Answers, rarity: PerTerm) -> Bool[Array, "terms answers"]:
    """The answers that may be added to each hyperedge."""
    is_taken = (splits.columns_of(answers, -1)[:, :, None] == jnp.repeat(splits.column, 2)).any(1)
    is_meaningful = jnp.stack([splits.is_two_sided, splits.chance > 0], 1).ravel()
    is_common = _LEAST_MATCHES * rarity[:, None] * (1 + splits.odds[:-1]) <= data.num_rows
    has_room = answers[:, -1:] == 2 * splits.size
    return ~is_taken & is_meaningful & is_common & has_room


def _extended(data: Data, splits: Splits, beam: _Beam, products: Products, with_constant: Array) -> _Beam:
    """The best distinct extensions, from the `products` of the beam's signs and those of the constant."""
    odds = splits.odds[:-1]
    rarity, variance = _rarity_and_variance(splits, beam.answers)
    total = (beam.total[:, None] + _by_answer(splits, (products + with_constant) / 2)) / (1 + odds)
    linear = beam.linear[:, None] + _by_answer(splits, with_constant)
    variance = variance[:, None] + (rarity[:, None] - 1) * odds
    z = abs(total * rarity[:, None] * (1 + odds) - linear) * lax.rsqrt(jnp.maximum(variance, 1e-6))
    is_open = _open_answers(data, splits, beam.answers, rarity) & (beam.z > 0)[:, None]

    z, answer = lax.top_k(jnp.where(is_open, z, 0), _CHILDREN)
    z, best = lax.top_k(z.ravel(), 2 * len(beam.z))
    parent, answer = best // _CHILDREN, answer.ravel()[best]
    grown = _Beam(toggled(splits, beam.answers[parent], answer), total[parent, answer], linear[parent, answer], z)
    z, best = lax.top_k(jnp.where(are_first(Terms(grown.answers, z > 0).hashes(splits)), z, 0), len(beam.z))
    return take(grown, best)._replace(z=z)


def _search(data: Data, splits: Splits, residual: PerRow, products: Products, n: Scalar, prior: Prior) -> Answers:
    """A beam search from every single answer."""
    padding = 2 * splits.size
    width = max(int(np.clip(-(-3 * splits.size // CHUNK), 2, 8)) * CHUNK, -(-padding // CHUNK) * CHUNK)
    with_constant = products[0]
    singles = np.full((width, MAX_ORDER), padding, np.int32)
    singles[:padding, 0] = np.arange(padding)
    linear = residual.sum() + _by_answer(splits, with_constant)
    is_usable = _open_answers(data, splits, jnp.full((1, MAX_ORDER), padding), jnp.ones(1, jnp.float32))[0]
    columns = linear / (1 + splits.odds[:-1]), linear, is_usable.astype(jnp.float32)
    start = _Beam(jnp.asarray(singles), *(jnp.pad(column, (0, width - padding)) for column in columns))

    # A single answer's sign is that of its split's linear term, or the opposite, so its products are at hand.
    of_splits = products[1 : 1 + splits.size]
    of_singles = jnp.pad(jnp.stack([-of_splits, of_splits], 1).reshape(padding, -1), [(0, width - padding), (0, 0)])

    def deepen(beam: _Beam, is_first: Flag) -> tuple[_Beam, _Beam]:
        terms = Terms(beam.answers, jnp.ones(width, bool))
        own = design.correlate_neighbours(data, splits, terms, jnp.where(is_first, 0, width), residual)
        deeper = _extended(data, splits, beam, jnp.where(is_first, of_singles, own), with_constant)
        return deeper, deeper

    # Pairs are left to the parities.
    levels = take(lax.scan(deepen, start, jnp.arange(_DEEPEST - 1) == 0)[1], slice(1, None))
    answers, z = levels.answers.reshape(-1, MAX_ORDER), levels.z.ravel()
    orders = jnp.asarray(np.repeat(np.arange(3, _DEEPEST + 1, dtype=np.int32), width))
    log_odds = z * z / 2 + evidence.log_prior_alone(n, orders, _rarity_and_variance(splits, answers)[0], prior)
    log_odds, best = lax.top_k(jnp.where(z > 0, log_odds, -jnp.inf), _FINALISTS)
    return jnp.where((log_odds == -jnp.inf)[:, None], padding, answers[best])


def are_outdone(splits: Splits, terms: Terms, log_odds: PerTerm) -> Bool[Array, " terms"]:
    """Whether a likelier hyperedge shares half its answers with each: the two would be credited with the same rows."""
    held = members(terms.answers, 2 * splits.size)
    orders = terms.orders(splits)
    place = jnp.arange(terms.size)
    is_likelier = (log_odds > log_odds[:, None]) | ((log_odds == log_odds[:, None]) & (place < place[:, None]))
    overlaps = 2 * held @ held.T >= jnp.maximum(orders[:, None], jnp.maximum(orders, 3))
    return (is_likelier & overlaps).any(1)


def _edits(rng: HashRng, data: Data, splits: Splits, terms: Terms, inclusion: PerTerm, products: Products) -> Proposals:
    """Some of the model's hyperedges with values, each with its best further answer, and with one answer less."""
    orders = terms.orders(splits)
    appeal, chosen = lax.top_k(
        jnp.where(terms.has_values & (orders > 1), inclusion / rng.uniform(terms.size), 0), _EDITED
    )
    answers, orders = terms.answers[chosen], orders[chosen]
    rarity, variance = _rarity_and_variance(splits, answers)

    # The residual is orthogonal to the hyperedge, so only the contrast between the two answers is left.
    contrast = jnp.repeat(abs(products[chosen] + products[0]), 2, 1) * (1 + rng.uniform(_EDITED, 2 * splits.size) / 50)
    contrast = jnp.where(_open_answers(data, splits, answers, rarity), contrast, 0)
    added = contrast.argmax(1).astype(jnp.int32)
    removed = answers[jnp.arange(_EDITED), rng.below(jnp.maximum(orders, 1), _EDITED)]
    edited = toggled(splits, jnp.tile(answers, (2, 1)), jnp.concatenate([added, removed]))
    is_wanted = jnp.tile(appeal > 0, 2) & jnp.concatenate([contrast.max(1) > 0, orders > 3])

    ratio = _rarity_and_variance(splits, edited)[1] / jnp.tile(jnp.maximum(variance, 1e-6), 2)
    num_choices = np.repeat(np.array([8 * splits.size, 32], np.float32), _EDITED)
    return Proposals(
        terms=Terms(jnp.where(is_wanted[:, None], edited, 2 * splits.size), is_wanted),
        novelty=jnp.where(is_wanted, jnp.maximum(1 - jnp.minimum(ratio, 1 / ratio), 0.1), 1),
        least_log_prior=jnp.log(jnp.tile(inclusion[chosen], 2) / num_choices),
    )
