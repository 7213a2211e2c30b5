"""The hyperedge model: f(x) = Σ weight * term(x) + noise, over a list of terms that grows in rounds.

A round fits the weights, proposes terms that correlate with the residual, and keeps the likeliest of old and new.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import concatenate, like, take
from jbsa.core.types import Count, Flag, Scalar
from jbsa.models.hyperedges import beam, design, evidence, parities
from jbsa.models.hyperedges.design import Data
from jbsa.models.hyperedges.evidence import Census, Prior
from jbsa.models.hyperedges.regression import Fit, Regression
from jbsa.models.hyperedges.terms import MAX_ORDER, PerTerm, Scaling, Terms, are_first, linear_terms
from jbsa.space.domain import Domain
from jbsa.space.splits import Splits

_LEAST_LOG_ODDS = -3.5  # a doubtful term stays, with a weight near zero, since it may lead to its neighbours
_SURE_LOG_ODDS = 4
_KNOWN_LINK = np.float32(10)  # the log Bayes factor of a link that the user expects
_FIRST_INCLUSION = np.float32(0.6)
_TERMS_A_ROW = 0.6


class Model(NamedTuple):
    """A list of terms that begins with `linear_terms`, and what is believed of each.

    Attributes:
        used: The number of terms in use. The others are blank.
        inclusion: The probability that each has a weight.
        shrinkage: As `regression` takes it.
        weights, errors: The posterior mean and deviation, for values of deviation 1.
    """

    terms: Terms
    used: Count
    inclusion: PerTerm
    shrinkage: PerTerm
    weights: PerTerm
    errors: PerTerm
    prior: Prior

    def sign_weights(self, splits: Splits) -> PerTerm:
        """The model as weights on the terms' signs, without the terms that are probably not real."""
        return Scaling.of(splits, self.terms).sign_weights(jnp.where(self.inclusion > 0.5, self.weights, 0))


def init(domain: Domain, splits: Splits, capacity: int, known: Terms | None = None) -> Model:
    """With no weights yet, and no terms of two or more splits but those `known`."""
    capacity = -(-max(capacity, splits.size + 2) // design.CHUNK) * design.CHUNK
    terms = linear_terms(splits) if known is None else concatenate(linear_terms(splits), known)
    index = np.arange(capacity, dtype=np.int32)
    terms = take(jax.tree.map(jnp.asarray, terms), np.where(index < terms.size, index, 0))
    is_live = jnp.where(index <= splits.size, _is_real(splits, capacity), terms.orders(splits) > 1)
    inclusion = jnp.where(is_live, _FIRST_INCLUSION, 0)
    used = jnp.maximum(jnp.where(is_live, index + 1, 0).max(), splits.size + 1)
    zeros = jnp.zeros(capacity, jnp.float32)
    return Model(terms, used, inclusion, inclusion.at[0].set(1), zeros, zeros, evidence.first_prior(domain.num_free))


def _is_real(splits: Splits, size: int) -> Bool[Array, " terms"]:
    """For a list that begins with `linear_terms`: all but the padding among those."""
    return jnp.pad(splits.chance > 0, (1, size - splits.size - 1), constant_values=True)


def fit(model: Model, data: Data, splits: Splits, regression: Regression) -> tuple[Model, Fit]:
    fitted = regression(data, splits, model.terms, model.used, model.shrinkage, model.weights)
    return model._replace(weights=fitted.weights, errors=fitted.errors), fitted


def grow(
    rng: HashRng,
    model: Model,
    fitted: Fit,
    data: Data,
    domain: Domain,
    splits: Splits,
    expected_links: Bool[Array, "columns columns"] | None,
    parities_only: Flag | bool = False,
) -> tuple[Model, Scalar]:
    """Add the likely terms and drop the unlikely. Also returns the share of the residual that the new terms explain.

    A hyperedge with values overlaps other terms, so admitting one may have all of them dropped together in the next
    round. The last rounds before a model is shown are therefore `parities_only`.
    """
    old, prior, n = model.terms, model.prior, domain.num_free
    links = jnp.zeros((domain.width, domain.width), jnp.float32)
    links = links if expected_links is None else expected_links * _KNOWN_LINK

    # Propose.
    scaling = Scaling.of(splits, old)
    products = design.correlate_neighbours(data, splits, old, model.used, fitted.residual)
    neighbours_z = scaling.slope[:, None] * products + scaling.shift[:, None] * products[0]
    lends_support = (old.orders(splits) > 1) & (model.inclusion > 0) & ~_stands_alone(splits, old)
    support = jnp.where(lends_support, evidence.support(fitted.z, old.orders(splits), prior, _shares(splits, old)), 0)
    linked = parities.propose(rng, splits, old, model.used, model.inclusion, support, neighbours_z, links, prior)
    found = beam.propose(rng, data, splits, fitted.residual, old, model.inclusion, products, n, prior)
    new = concatenate(linked.terms, found.terms)

    # Judge the old terms, then the parities, then the hyperedges with values, as one list.
    terms = concatenate(old, new)
    first_found = old.size + linked.terms.size
    novelty = jnp.pad(found.novelty, (linked.terms.size, 0), constant_values=1)
    z = jnp.concatenate([fitted.z, fitted.z_of(new, novelty)])
    orders = terms.orders(splits)
    stands_alone = _stands_alone(splits, terms)
    own_support = jnp.concatenate([jnp.repeat(support[:, None], MAX_ORDER, 1), linked.own_support])
    own_support = jnp.pad(own_support, [(0, found.terms.size), (0, 0)])
    log_linked = evidence.log_linked(splits.columns_of(terms.answers, domain.width), linked.links, own_support, prior)
    log_linked += jnp.log(_shares(splits, terms))
    log_named = evidence.log_prior_alone(n, orders, (1 + splits.odds[terms.answers]).prod(1), prior)
    log_named = jnp.maximum(log_named, jnp.pad(found.least_log_prior, (first_found, 0), constant_values=-jnp.inf))
    log_prior = jnp.where(stands_alone, log_named, log_linked + jnp.log(prior.by_order[orders]))
    log_odds = evidence.log_odds(z, log_prior, prior)

    # Keep the linear terms, and the likeliest of the others.
    index = jnp.arange(terms.size)
    is_new = (index >= old.size) & (orders > 1) & are_first(terms.hashes(splits)) & ~(parities_only & stands_alone)
    is_outdone = beam.are_outdone(splits, found.terms, jnp.where(is_new, log_odds, -jnp.inf)[first_found:])
    is_new &= ~jnp.pad(is_outdone, (first_found, 0))
    is_listed = ((index < model.used) | is_new) & _is_real(splits, terms.size)
    inclusion = jnp.where(is_listed, jnp.maximum(jax.nn.sigmoid(log_odds), 1e-3).at[0].set(1), 0)
    merit = jnp.where(is_listed & (log_odds > _LEAST_LOG_ODDS), log_odds, -jnp.inf)
    merit = jnp.where(index <= splits.size, jnp.inf, merit)
    kept = lax.top_k(merit, old.size)[1]
    room = jnp.minimum(splits.size + 1 + _TERMS_A_ROW * data.num_rows, old.size).astype(jnp.int32)
    used = jnp.minimum((merit > -jnp.inf).sum(dtype=jnp.int32), room)
    is_live = jnp.arange(old.size) < used

    places = evidence.count_by_order(orders, jnp.where(is_listed & ~stands_alone, jnp.exp(log_linked), 0))
    census = Census(z, orders, inclusion, stands_alone, index < old.size, linked.places + places)
    grown = Model(
        terms=take(terms, jnp.where(is_live, kept, 0)),
        used=used,
        inclusion=is_live * inclusion[kept],
        shrinkage=is_live * evidence.shrinkage(z, inclusion).at[0].set(1)[kept],
        weights=is_live * jnp.pad(model.weights, (0, new.size))[kept],
        errors=is_live * jnp.pad(model.errors, (0, new.size))[kept],
        prior=evidence.revised_prior(prior, n, linked.links, census),
    )
    discovered = jnp.where(is_new & (log_odds > _SURE_LOG_ODDS), z * z, 0).sum() / data.num_rows
    return like(model, grown), discovered.astype(jnp.float32)


def _stands_alone(splits: Splits, terms: Terms) -> Bool[Array, " terms"]:
    """Whether a term is judged by its own evidence, and not with the links between its variables."""
    return terms.has_values & (terms.orders(splits) > 2)


def _shares(splits: Splits, terms: Terms) -> PerTerm:
    """A link between variables of many values need not show in every combination of their splits."""
    return lax.rsqrt(jnp.append(splits.siblings, np.float32(1))[terms.answers // 2].prod(1))
