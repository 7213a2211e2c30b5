"""The posterior over the weights of a fixed list of hyperedges.

Each weight has a Gaussian prior, stated as the share `trust` of its least-squares estimate that it keeps.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import linalg

from jbsa.learning import design
from jbsa.learning.archive import Data

_STEPS = 3  # a fit starts from the last one, and is repeated as the model changes
_NOISE_FLOOR = 3e-4  # of the values' deviation: float32 rounding must not look like structure
_MOST_FREEDOM = 0.75


class Fit(NamedTuple):
    weights: Array
    z: Array  # each weight's estimate without its own prior, in standard errors
    errors: Array
    residual: Array  # scaled so that its product with an irrelevant hyperedge is standard normal
    rate: Callable[[Array], Array]  # the z of hyperedges that are not in the model


def _ridge(data: Data, trust: Array) -> tuple[Array, Array]:
    """Each weight's prior precision over that of the noise, and the rows that the fit leaves free."""
    trust = trust * jnp.minimum(_MOST_FREEDOM * data.rows / trust.sum(), 1)
    free = data.rows - trust.sum()
    return free * (1 - trust) / jnp.maximum(trust, 1e-6), free


def _norm(data: Data, residual: Array) -> Array:
    return jnp.sqrt((residual * residual).sum() + data.rows * _NOISE_FLOOR**2)


def uniform_fit(data: Data, edges: Array, count: Array, trust: Array, weights: Array) -> Fit:
    """For uniformly random rows, on which hyperedges are nearly orthogonal.

    Conjugate gradients give the mean, and random matrix theory the variance: the noise over the free rows.
    """
    ridge, free = _ridge(data, trust)
    live = trust > 0

    def step(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        # Step 0 moves from zero to the given weights, so that the products are compiled once.
        weights, residual, gradient, direction, norm = carry
        image = design.predict(data, edges, count, direction)
        curvature = (image * image).sum() + (ridge * direction * direction).sum()
        length = jnp.where(index == 0, 1, norm / (curvature + 1e-30))
        weights, residual = weights + length * direction, residual - length * image
        gradient = jnp.where(live, design.correlate(data, edges, count, residual) - ridge * weights, 0)
        descent = gradient / (data.rows + ridge)
        new_norm = (gradient * descent).sum()
        return weights, residual, gradient, descent + (index > 0) * new_norm / (norm + 1e-30) * direction, new_norm

    blank = jnp.zeros_like(weights)
    start = blank, data.y, blank, jnp.where(live, weights, 0), jnp.float32(0)
    weights, residual, gradient, *_ = lax.fori_loop(0, _STEPS + 1, step, start)
    norm = _norm(data, residual)
    z = (weights * (free + ridge) + gradient) / norm
    errors = norm / jnp.sqrt(free * (free + ridge))
    return Fit(
        weights, z, errors, residual / norm, lambda others: design.correlate(data, others, len(others), residual / norm)
    )


def exact_fit(data: Data, edges: Array, count: Array, trust: Array, weights: Array) -> Fit:
    """For any rows, by a Cholesky factor. Its cost is cubic in the capacity."""
    ridge, _ = _ridge(data, trust)
    ridge, live = jnp.maximum(ridge, 1e-5 * data.rows), trust > 0

    precision = jnp.where(live[:, None] & live, design.gram(data, edges, edges), 0) + jnp.diag(ridge)
    whiten = linalg.solve_triangular(jnp.linalg.cholesky(precision), jnp.eye(len(edges), dtype=jnp.float32), lower=True)
    variance = (whiten * whiten).sum(0)
    weights = design.dot(design.dot(whiten, jnp.where(live, design.correlate(data, edges, count, data.y), 0)), whiten)
    residual = data.y - design.predict(data, edges, count, weights)
    free = jnp.maximum(data.rows - jnp.where(live, 1 - ridge * variance, 0).sum(), 1)
    norm = _norm(data, residual)
    noise = norm / jnp.sqrt(free)
    z = weights / variance / jnp.sqrt(jnp.maximum(1 / variance - ridge, 1e-3 * data.rows)) / noise

    def rate(others: Array) -> Array:
        explained = design.dot(whiten, jnp.where(live[:, None], design.gram(data, edges, others), 0))
        novel = jnp.maximum(data.rows - (explained * explained).sum(0), 1e-3 * data.rows)
        return design.correlate(data, others, len(others), residual) / (noise * jnp.sqrt(novel))

    return Fit(weights, z, noise * jnp.sqrt(variance), residual / norm, rate)
