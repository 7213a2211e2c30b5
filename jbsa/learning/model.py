"""The sparse model: a list of terms, and its revision in the light of some rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.lattice import Lattice
from jbsa.core.noise import Noise
from jbsa.core.pytrees import concatenate, like, take
from jbsa.learning import beam, design, evidence, growth
from jbsa.learning.design import Data
from jbsa.learning.evidence import Beliefs
from jbsa.learning.regression import Fit
from jbsa.learning.terms import MAX_ORDER, Splits, Terms, first_terms, scaling

_LEAST_ODDS = -3.5  # a doubtful term stays, with a weight near zero, since it may lead to its neighbours
_KNOWN_LINK = 10.0
_TERMS_A_ROW = 0.6


class Model(NamedTuple):
    """It begins with `first_terms`, and its first `used` terms are in use.

    Attributes:
        chance: That each has a weight.
        trust: As `regression` takes it.
        weights, errors: The posterior mean and deviation, for values of deviation 1.
    """

    terms: Terms
    used: Array
    chance: Array
    trust: Array
    weights: Array
    errors: Array
    beliefs: Beliefs

    @property
    def confident_weights(self) -> Array:
        """Those of the terms that are more likely real than not; zero elsewhere."""
        return jnp.where(self.chance > 0.5, self.weights, 0)


def blank(lattice: Lattice, splits: Splits, capacity: int, known: Terms | None = None) -> Model:
    """With no weights yet, and no terms of two or more splits but those `known`."""
    capacity, terms = -(-max(capacity, splits.size + 2) // design.CHUNK) * design.CHUNK, first_terms(splits)
    terms = terms if known is None else concatenate(terms, known)
    index = jnp.arange(capacity)
    terms = take(terms, jnp.where(index < len(terms.valued), index, 0))
    live = jnp.where(index <= splits.size, _is_real(splits, capacity), terms.orders(splits) > 1)
    chance, zeros = jnp.where(live, np.float32(0.6), 0), jnp.zeros(capacity, jnp.float32)
    used = jnp.maximum(jnp.where(live, index + 1, 0).max(), splits.size + 1).astype(jnp.int32)
    return Model(terms, used, chance, chance.at[0].set(1), zeros, zeros, evidence.first_beliefs(lattice.num_free))


def _is_real(splits: Splits, size: int) -> Array:
    """For a list that begins with `first_terms`: all but the padding among those."""
    return jnp.pad(splits.chance > 0, (1, size - splits.size - 1), constant_values=True)


def revise(
    key: Array,
    model: Model,
    data: Data,
    lattice: Lattice,
    splits: Splits,
    regress: Callable[..., Fit],
    links: Array | None,
    rounds: Array,
    settling: int = 0,
) -> tuple[Model, Array]:
    """Grow and fit, `rounds` times. Also returns what the model predicted for each row beforehand.

    `links` is Boolean (n, n): the pairs of variables that the user expects to interact. The last `settling` rounds
    admit no hyperedge that stands alone: it overlaps other terms, and all of them may then be dropped together.
    """
    expected = jnp.zeros((lattice.n, lattice.n), jnp.float32) + (
        0 if links is None else links * np.float32(_KNOWN_LINK)
    )

    def step(index: Array, carry: tuple[Model, Array]) -> tuple[Model, Array]:
        model, first_guess = carry
        fit = regress(data, splits, model.terms, model.used, model.trust, model.weights)
        model = model._replace(weights=fit.weights, errors=fit.errors)

        def grow() -> Model:
            noise = Noise(jax.random.fold_in(key, index))
            settles = index >= rounds - settling
            return like(model, _grow(noise, model, fit, data, lattice.num_free, splits, expected, settles))

        return lax.cond(index < rounds, grow, lambda: model), jnp.where(index == 0, fit.first_guess, first_guess)

    return lax.fori_loop(jnp.int32(0), rounds + 1, step, (model, data.y))


def _grow(
    noise: Noise, model: Model, fit: Fit, data: Data, n: Array, splits: Splits, links: Array, settles: Array
) -> Model:
    capacity, beliefs, old = len(model.chance), model.beliefs, model.terms
    orders, scale = old.orders(splits), scaling(splits, old)
    products = design.correlate_neighbours(data, splits, old, model.used, fit.residual)
    z = scale.slope[:, None] * products + scale.shift[:, None] * products[0]
    own = jnp.where(_stands_alone(splits, old), 0, evidence.support(fit.z, orders, beliefs, _shares(splits, old)))
    own = jnp.where((orders > 1) & (model.chance > 0), own, 0)
    linked = growth.propose(noise, splits, old, model.used, z, model.chance, own, links, beliefs)
    valued = beam.propose(noise, data, splits, fit.residual, old, model.chance, products, n, beliefs)

    new = concatenate(linked.terms, valued.terms)
    terms = concatenate(old, new)
    before = capacity + len(linked.own)
    z = jnp.concatenate([fit.z, fit.rate(new, jnp.pad(valued.novelty, (len(linked.own), 0), constant_values=1))])
    orders, alone, index = terms.orders(splits), _stands_alone(splits, terms), jnp.arange(len(z))
    own = jnp.concatenate([jnp.repeat(own[:, None], MAX_ORDER, 1), linked.own, jnp.zeros(valued.terms.answers.shape)])
    tied = evidence.log_linked(splits.variables(terms.answers, len(links)), linked.links, own, beliefs)
    tied += jnp.log(_shares(splits, terms))
    named = evidence.log_prior_alone(n, orders, (1 + splits.odds[terms.answers]).prod(1), beliefs)
    named = jnp.maximum(named, jnp.pad(valued.log_prior, (before, 0), constant_values=-jnp.inf))
    odds = evidence.log_odds(z, jnp.where(alone, named, tied + jnp.log(beliefs.by_order[orders])), beliefs)

    fresh = (index >= capacity) & (orders > 1) & beam.is_first(terms.hashes(splits)) & ~(settles & alone)
    fresh &= ~jnp.pad(beam.are_outdone(splits, valued.terms, jnp.where(fresh, odds, -jnp.inf)[before:]), (before, 0))
    listed = ((index < model.used) | fresh) & _is_real(splits, len(z))
    chance = jnp.where(listed, jnp.maximum(jax.nn.sigmoid(odds), 1e-3).at[0].set(1), 0)
    rank = jnp.where(index <= splits.size, jnp.inf, jnp.where(listed & (odds > _LEAST_ODDS), odds, -jnp.inf))
    kept = jnp.argsort(-rank)[:capacity]
    count = jnp.minimum((rank > -jnp.inf).sum(), jnp.minimum(splits.size + 1 + _TERMS_A_ROW * data.rows, capacity))
    live = jnp.arange(capacity) < count.astype(jnp.int32)

    places = linked.places + evidence.count_by_order(orders, jnp.where(listed & ~alone, jnp.exp(tied), 0))
    return model._replace(
        terms=take(terms, jnp.where(live, kept, 0)),
        used=count,
        chance=live * chance[kept],
        trust=live * evidence.trust(z, chance).at[0].set(1)[kept],
        weights=live * jnp.pad(model.weights, (0, len(new.valued)))[kept],
        beliefs=evidence.revised_beliefs(beliefs, n, linked.links, z, orders, chance, alone, index < capacity, places),
    )


def _stands_alone(splits: Splits, terms: Terms) -> Array:
    """Whether a term is judged by its own evidence, and not with the links between its variables."""
    return terms.valued & (terms.orders(splits) > 2)


def _shares(splits: Splits, terms: Terms) -> Array:
    """A link between variables of many values need not show in every pair of them."""
    return lax.rsqrt(jnp.append(splits.siblings, np.float32(1))[terms.answers // 2].prod(1))
