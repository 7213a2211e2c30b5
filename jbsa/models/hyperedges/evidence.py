"""Which terms are real: each one's Bayes factor, and a prior from the links between its variables.

A term's weight is zero, or else Gaussian: a spike and a slab. Its evidence is its z-score.

Two variables are linked if some real term holds both. Every term that holds both is evidence for the link, so weak
evidence on many terms of one group adds up, and a term inside a known group needs little of its own. `links` is always
a matrix of the log Bayes factors of the links.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jbsa.core.types import Scalar
from jbsa.models.hyperedges.terms import MAX_ORDER, PerTerm

_SLABS = 3.0, 20.0, 500.0  # a real weight's z is normal, with one of these extra variances
_SLAB_COUNTS = np.array([6, 3, 1], np.float32)  # the Dirichlet prior on their shares
_PAIR_CHANCE = 0.8  # that two linked variables have a weight of their own
_LARGEST_SQUARE = 120  # of a z-score, past which a Bayes factor would overflow

ByOrder = Float[Array, " orders"]
Orders = Int[Array, " terms"]


class Prior(NamedTuple):
    """The prior over terms. It is itself estimated from the last model, by empirical Bayes.

    Attributes:
        density: The share of the pairs of variables that are linked.
        partners: The same, as links a variable.
        by_order: The chance that a set of linked variables of each size has a weight.
        slabs: The share of the real weights in each slab.
        num_with_values: The number of hyperedges with values, of each order.
    """

    density: Scalar
    partners: Scalar
    by_order: ByOrder
    slabs: Float[Array, " slabs"]
    num_with_values: ByOrder


class Census(NamedTuple):
    """What a round of growth found out about the terms that it judged.

    Attributes:
        inclusion: The posterior probability that each is real.
        stands_alone: Whether it is judged without the links.
        was_fitted: Whether it has been through a regression.
        places: For each order, how many sets of linked variables there are.
    """

    z: PerTerm
    orders: Orders
    inclusion: PerTerm
    stands_alone: Bool[Array, " terms"]
    was_fitted: Bool[Array, " terms"]
    places: ByOrder


def first_prior(n: Scalar) -> Prior:
    """For `n` variables."""
    by_order = jnp.full(MAX_ORDER + 1, 0.5, jnp.float32)
    slabs = jnp.asarray(_SLAB_COUNTS / _SLAB_COUNTS.sum())
    return Prior(jnp.minimum(2 / n, 0.5), jnp.float32(2), by_order, slabs, jnp.zeros_like(by_order))


def revised_prior(prior: Prior, n: Scalar, links: Array, census: Census) -> Prior:
    """A step of expectation-maximisation."""
    linked_terms = count_by_order(census.orders, jnp.where(census.stands_alone, 0, census.inclusion))
    by_order = jnp.clip((linked_terms + 1) / (census.places + 2), 1e-4, _PAIR_CHANCE).at[2].set(_PAIR_CHANCE)

    factors = jnp.stack(_slab_factors(census.z, prior))
    slabs = (factors / factors.sum(0) * (census.inclusion * (census.orders > 1))).sum(1) + _SLAB_COUNTS
    slabs = 0.9 * slabs / slabs.sum() + 0.1 / len(_SLABS)  # no slab is ever ruled out

    with_values = jnp.where(census.stands_alone & census.was_fitted, census.inclusion, 0)
    prior = prior._replace(by_order=by_order, slabs=slabs, num_with_values=count_by_order(census.orders, with_values))

    def count_links(_: Array, prior: Prior) -> Prior:
        partners = jnp.exp(log_first_link(links, prior)).sum() / n + 1
        return prior._replace(density=jnp.minimum(partners / (n + 2), 0.9), partners=partners)

    return lax.fori_loop(0, 4, count_links, prior)


def count_by_order(orders: Orders, weights: PerTerm) -> ByOrder:
    return jnp.where(orders == jnp.arange(MAX_ORDER + 1)[:, None], weights, 0).sum(1)


def log_prior_alone(n: Scalar, orders: Orders, rarity: PerTerm, prior: Prior) -> PerTerm:
    """Of a hyperedge with values: the cost of naming its variables and values, less for an order that is common."""
    steps = np.arange(MAX_ORDER, dtype=np.float32)
    log_factors = jnp.log(jnp.maximum(n - steps, 1) / (steps + 1))
    log_subsets = jnp.where(steps < np.arange(MAX_ORDER + 1)[:, None], log_factors, 0).sum(1)
    return jnp.minimum((jnp.log(prior.num_with_values + 0.3) - log_subsets)[orders] - jnp.log(rarity), -1)


def _slab_factors(z: Array, prior: Prior) -> list[Array]:
    square = jnp.minimum(z * z, _LARGEST_SQUARE)
    slabs = zip(prior.slabs, _SLABS, strict=True)
    return [share / (1 + extra) ** 0.5 * jnp.exp(square * (extra / (2 + 2 * extra))) for share, extra in slabs]


def bayes_factor(z: Array, prior: Prior) -> Array:
    """The odds that the data give for a real weight over none."""
    first, *others = _slab_factors(z, prior)
    return sum(others, first)


def support(z: Array, order: Array, prior: Prior, parent: Array | float = 1.0) -> Array:
    """The log Bayes factor that one term lends each of its links. `parent` scales its prior, given the links."""
    # The more partners a variable has, the less likely it is that two of them share a term.
    implied = jnp.where(order == 2, _PAIR_CHANCE, jnp.minimum(0.3, 1.2 / prior.partners))
    return jnp.log1p(parent * implied * (bayes_factor(z, prior) - 1))


def log_first_link(links: Array, prior: Prior) -> Array:
    """The log probability of a link that is the only tie between its variables."""
    return _log_posterior(links, prior.density)


def log_further_link(links: Array, prior: Prior) -> Array:
    """The log probability of a link between variables that have a partner in common."""
    return _log_posterior(links, jnp.maximum(prior.density, jnp.minimum(0.35, 2 / prior.partners)))


def _log_posterior(links: Array, chance: Scalar) -> Array:
    return jax.nn.log_sigmoid(links + jnp.log(chance / (1 - chance)))


def log_linked(
    columns: Int[Array, "terms order"], links: Array, own_support: Float[Array, "terms order"], prior: Prior
) -> PerTerm:
    """The log probability that all the variables of each term are linked, leaving out the term's own evidence.

    Variables join in their listed order, each by its best link to an earlier one. `own_support` is what the term
    lent the links by which each variable joined.
    """
    places = jnp.arange(columns.shape[1])
    joins = (places[:, None] > places) & (columns < len(links))[:, :, None]
    from_others = links[columns[:, :, None], columns[:, None, :]] - own_support[:, :, None]
    best = jnp.where(joins, from_others, -1e9).max(2)
    as_further_links = jnp.where(joins, log_further_link(from_others, prior), 0).sum((1, 2))
    first_link_costs = jnp.where(joins.any(2), log_first_link(best, prior) - log_further_link(best, prior), 0)
    return as_further_links + first_link_costs.sum(1)


def log_odds(z: PerTerm, log_prior: PerTerm, prior: Prior) -> PerTerm:
    """The posterior log odds that a term is real."""
    return jnp.log(bayes_factor(z, prior)) + log_prior - jnp.log1p(-jnp.exp(log_prior))


def shrinkage(z: PerTerm, inclusion: PerTerm) -> PerTerm:
    """The posterior mean of a weight, as a share of its least-squares estimate."""
    extra = jnp.maximum(z * z, 4)
    return inclusion * extra / (1 + extra)
