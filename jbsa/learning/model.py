"""The table of hyperedges, and its revision in the light of an archive."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import scores
from jbsa.core.noise import Noise
from jbsa.core.pytrees import when
from jbsa.hypergraph import bits
from jbsa.learning import design, evidence, growth
from jbsa.learning.archive import Archive, Data, Scale, conversion, standardised
from jbsa.learning.evidence import Beliefs
from jbsa.learning.regression import Fit

MAX_ORDER = 8
MAX_VARIABLES = 2048
MAX_LEARNED = 512  # past this many variables, a model costs more time than it is likely to repay
_LEAST_ODDS = -3.5  # a doubtful hyperedge stays, with a weight near zero, since it may lead to its neighbours
_KNOWN_LINK = 10.0
_MOST_ROUNDS = 8


class Model(NamedTuple):
    """Row 0 is the constant and rows 1 to n are the variables. The first `used` rows are in use."""

    edges: Array  # (capacity, MAX_ORDER), padded with n
    used: Array
    chance: Array  # that each has a weight
    trust: Array
    weights: Array
    errors: Array
    scale: Scale
    beliefs: Beliefs

    @property
    def n(self) -> Array:
        return self.edges[0, 0]


class Knowledge(NamedTuple):
    """Hyperedges of two or more variables that the user expects, and a guess at the weight of every row."""

    edges: Any
    weights: Any  # (1 + n + edges,)
    links: Any  # Boolean (n, n)


def blank(n: int, capacity: int, known: Knowledge | None = None) -> Model:
    capacity = -(-max(capacity, n + 1) // design.CHUNK) * design.CHUNK
    edges = jnp.full((capacity, MAX_ORDER), n, jnp.int32).at[1 : n + 1, 0].set(np.arange(n, dtype=np.int32))
    count, weights = n + 1, jnp.zeros(capacity, jnp.float32)
    if known is not None:
        count = min(len(known.weights), capacity)
        edges = edges.at[n + 1 : count].set(known.edges[: count - n - 1])
        weights = weights.at[:count].set(known.weights[:count])
    chance = (jnp.arange(capacity) < count) * jnp.float32(0.6)
    scale = Scale(jnp.asarray(scores.INVALID), jnp.int32(0), jnp.float32(0), jnp.float32(0))
    beliefs = evidence.first_beliefs(n, MAX_ORDER)
    return Model(edges, jnp.int32(count), chance, chance, weights, jnp.zeros_like(weights), scale, beliefs)


def _rescaled(model: Model, data: Data) -> Model:
    """The same function on the scale of new data. The constant is left to the next fit."""
    factor = jnp.where(model.scale.spread > 0, conversion(model.scale, data.scale), 0)
    return model._replace(weights=model.weights * jnp.minimum(factor, 1e3), scale=data.scale)


def revise(
    key: Array, model: Model, data: Data, regress: Callable[..., Fit], known: Knowledge | None = None, rounds: Any = 0
) -> Model:
    """Fit, then grow and fit again for as long as that finds hyperedges, and at least `rounds` times."""
    n = data.zeros.shape[1] - 1
    links = jnp.zeros((n, n), jnp.float32) + (0 if known is None else known.links * np.float32(_KNOWN_LINK))
    model = _rescaled(model, data)

    def step(carry: tuple[Array, Array, Array, Model]) -> tuple[Array, Array, Array, Model]:
        index, _, growing, model = carry
        fit = regress(data, model.edges, model.used, model.trust, model.weights)
        fitted = model._replace(weights=fit.weights, errors=fit.errors)
        grown = when(growing, lambda: _grow(Noise(jax.random.fold_in(key, index)), fitted, fit, data, links), fitted)
        found = grown.chance.sum() - model.chance.sum() > 1 + 0.02 * (model.chance.sum() - n)
        return index + 1, growing, (index + 1 < rounds) | (found & (index + 1 < rounds + _MOST_ROUNDS)), grown

    return lax.while_loop(lambda carry: carry[1], step, (jnp.int32(0), jnp.bool_(True), jnp.bool_(True), model))[3]


def _grow(noise: Noise, model: Model, fit: Fit, data: Data, links: Array) -> Model:
    n, capacity = len(links), len(model.edges)
    live, fixed = jnp.arange(capacity) < model.used, jnp.arange(capacity) <= n
    support = jnp.where(live & ~fixed, evidence.support(fit.z, (model.edges < n).sum(1), model.beliefs), 0)
    # Any variable may have partners, whether or not it has a weight of its own.
    parent = jnp.where(fixed, 1, model.chance)
    new = growth.propose(noise, data, fit.residual, model.edges, model.used, parent, support, links, model.beliefs)

    edges, z = jnp.concatenate([model.edges, new.edges]), jnp.concatenate([fit.z, fit.rate(new.edges)])
    orders, index = (edges < n).sum(1, dtype=jnp.int32), jnp.arange(len(edges))
    own = jnp.concatenate([jnp.broadcast_to(support[:, None], model.edges.shape), new.own])
    linked = evidence.log_linked(edges, new.links, own, model.beliefs)
    odds = evidence.log_odds(z, linked + jnp.log(model.beliefs.by_order[orders]), model.beliefs)
    listed = (index < model.used) | ((index >= capacity) & _is_first(noise, edges, n))
    chance = jnp.where(listed, jnp.maximum(jax.nn.sigmoid(odds), 1e-3).at[0].set(1), 0)

    rank = jnp.where(index <= n, jnp.inf, jnp.where(listed & (odds > _LEAST_ODDS), odds, -jnp.inf))
    kept = jnp.argsort(-rank)[:capacity]
    count = jnp.minimum((rank > -jnp.inf).sum(), jnp.minimum(n + 1 + 0.6 * data.rows, capacity)).astype(jnp.int32)
    live = jnp.arange(capacity) < count

    places = new.places.at[orders].add(listed * jnp.exp(linked))
    return model._replace(
        edges=jnp.where(live[:, None], edges[kept], n),
        used=count,
        chance=live * chance[kept],
        trust=live * evidence.trust(z, chance).at[0].set(1)[kept],
        weights=live * jnp.pad(model.weights, (0, len(new.edges)))[kept],
        beliefs=evidence.revised_beliefs(model.beliefs, new.links, z, orders, chance, places),
    )


def _is_first(noise: Noise, edges: Array, n: int) -> Array:
    """Whether no earlier row holds the same variables."""
    hashes = growth.hash_edges(edges, jnp.append(noise.bits(n), jnp.uint32(0)))
    order = jnp.argsort(hashes)
    return jnp.ones(len(edges), bool).at[order[1:]].set(jnp.diff(hashes[order]) != 0)


def confident_weights(model: Model) -> Array:
    """The weights of the hyperedges that are more likely real than not; zero elsewhere."""
    return jnp.where(model.chance > 0.5, model.weights, 0)


def accuracy(model: Model, held_out: Archive) -> Array:
    """R² on rows that the model was not fitted to; NaN if their values are all alike."""
    told = held_out.scores.reshape(-1, 5)
    valid, y = scores.is_valid(told), standardised(told, model.scale)
    zeros = jnp.pad(~held_out.x.T, [(0, 1), (0, 0)])
    weights = confident_weights(model)

    def predict(words: Array) -> Array:
        return design.dot(jnp.where(bits.unpack(words[None]), -1.0, 1.0).astype(jnp.float32), weights)

    predicted = lax.map(predict, design.negative(zeros, model.edges).T).ravel()
    variance = jnp.var(y, where=valid)
    return jnp.where(variance > 0, 1 - jnp.mean((y - predicted) ** 2, where=valid) / variance, jnp.nan)
