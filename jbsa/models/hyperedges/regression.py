"""The posterior over the weights of a fixed list of terms: ridge regression.

Each weight has a Gaussian prior, stated as its `shrinkage`: the share of its least-squares estimate that it keeps.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jbsa.core.linalg import dot, inverse_cholesky
from jbsa.core.types import Count, Scalar
from jbsa.models.hyperedges import design
from jbsa.models.hyperedges.design import Data, PerRow
from jbsa.models.hyperedges.terms import PerTerm, Scaling, Terms
from jbsa.space.splits import Splits

_STEPS = 4  # a fit starts from the last one, and is repeated as the model changes
_NOISE_FLOOR = 3e-4  # of the values' deviation: float32 rounding must not look like structure
_MOST_FREEDOM = 0.75  # the degrees of freedom that the weights may take, as a share of the rows
_LEAST_MATCHES = 4
_MOST_INFLATION = 16
_LARGEST_RESIDUAL = 4  # in deviations; otherwise a rare hyperedge would be credited with one odd row

Square = Float[Array, "terms terms"]


class Fit(NamedTuple):
    """A fitted regression.

    Attributes:
        z: Each weight's estimate without its own prior, in standard errors.
        noise: The estimated deviation of what the terms leave unexplained.
        residual: Scaled so that its product with an irrelevant term is standard normal.
        z_of: The z-scores of terms outside the model, given the share of each one's variance that is new to it.
        forecast: The prediction on each row before this fit.
        root_covariance: A matrix R such that R'R is the covariance of the weights. Only `cholesky_fit` has one.
    """

    weights: PerTerm
    z: PerTerm
    errors: PerTerm
    noise: Scalar
    residual: PerRow
    z_of: Callable[[Terms, PerTerm], PerTerm]
    forecast: PerRow
    root_covariance: Square | None = None


Regression = Callable[[Data, Splits, Terms, Count, PerTerm, PerTerm], Fit]


def _ridge(data: Data, shrinkage: PerTerm) -> tuple[PerTerm, Scalar]:
    """Each weight's prior precision over that of the noise, and the degrees of freedom that the fit leaves."""
    shrinkage = shrinkage * jnp.minimum(_MOST_FREEDOM * data.num_rows / shrinkage.sum(), 1)
    freedom = data.num_rows - shrinkage.sum()
    return freedom * (1 - shrinkage) / jnp.maximum(shrinkage, 1e-6), freedom


def _norm(data: Data, residual: PerRow) -> Scalar:
    return jnp.sqrt((residual * residual).sum() + data.num_rows * _NOISE_FLOOR**2)


class _Descent(NamedTuple):
    weights: PerTerm
    residual: PerRow
    products: PerTerm  # of the terms with the residual
    direction: PerTerm
    norm: Scalar  # of the preconditioned gradient
    forecast: PerRow


def conjugate_gradient_fit(
    data: Data, splits: Splits, terms: Terms, used: Count, shrinkage: PerTerm, weights: PerTerm
) -> Fit:
    """For uniformly random rows, on which terms are nearly orthogonal. Its cost is linear in the terms.

    Conjugate gradients give the mean, and random matrix theory the variance: the noise over the degrees of freedom.
    """
    ridge, freedom = _ridge(data, shrinkage)
    is_live = shrinkage > 0
    scaling = Scaling.of(splits, terms)

    def step(index: Count, now: _Descent) -> _Descent:
        # Step 0 goes along the given weights, as far as suits the present scale of the values.
        image = design.predict(data, terms, used, scaling.sign_weights(now.direction))
        curvature = (image * image).sum() + (ridge * now.direction**2).sum()
        length = jnp.where(index == 0, (image * data.y).sum(), now.norm) / (curvature + 1e-30)
        weights = now.weights + length * now.direction
        residual = now.residual - length * image
        products = scaling.term_products(design.correlate(data, terms, used, residual))
        gradient = jnp.where(is_live, products - ridge * weights, 0)
        descent = gradient / (data.num_rows + ridge)
        norm = (gradient * descent).sum()
        direction = descent + jnp.where(index > 0, norm / (now.norm + 1e-30), 0) * now.direction
        return _Descent(weights, residual, products, direction, norm, jnp.where(index == 0, image, now.forecast))

    zeros = jnp.zeros_like(weights)
    start = _Descent(zeros, data.y, zeros, jnp.where(is_live, weights, 0), zeros[0], data.y)
    end = lax.fori_loop(0, _STEPS + 1, step, start)
    norm = _norm(data, end.residual)
    limit = _LARGEST_RESIDUAL * lax.rsqrt(data.num_rows)
    residual = jnp.clip(end.residual / norm, -limit, limit)

    def z_of(others: Terms, novelty: PerTerm) -> PerTerm:
        vectors = jnp.stack([residual, data.valid.astype(jnp.float32)])
        with_residual, sign_sums = lax.map(lambda own: design.correlate(data, others, others.size, own), vectors)
        theirs = Scaling.of(splits, others)
        products = theirs.term_products(with_residual, (end.products / norm).at[0].set(residual.sum()))
        # Among millions of rare hyperedges, those that stand out are those that happen to match more rows.
        matches = (data.num_rows + sign_sums) / 2
        excess = jnp.where(others.has_values, jnp.maximum(matches * theirs.rarity / data.num_rows, 1), 1)
        return products * lax.rsqrt(novelty * excess)

    z = jnp.where(is_live, end.weights * freedom + end.products, 0) / norm
    noise = norm * lax.rsqrt(freedom)
    return Fit(end.weights, z, noise * lax.rsqrt(freedom + ridge), noise, residual, z_of, end.forecast)


def cholesky_fit(data: Data, splits: Splits, terms: Terms, used: Count, shrinkage: PerTerm, weights: PerTerm) -> Fit:
    """For any rows. Its cost is cubic in the room for terms."""
    is_live = shrinkage > 0
    scaling = Scaling.of(splits, terms)
    ridge = jnp.maximum(_ridge(data, shrinkage)[0], 1e-5 * data.num_rows)
    gram = scaling.term_products(scaling.term_products(design.gram(data, terms, terms)).T)
    precision = jnp.where(is_live[:, None] & is_live, gram, 0) + jnp.diag(ridge + 1e-5 * gram.diagonal())
    whiten = inverse_cholesky(precision)
    variance = (whiten * whiten).sum(0)
    # The values of one variable add up to a constant, so each weight alone seems unknown though together they are not.
    has_siblings = (jnp.append(splits.siblings, np.float32(1))[terms.answers // 2] > 1).any(1)
    bounded = jnp.where(has_siblings, jnp.minimum(variance, _MOST_INFLATION / precision.diagonal()), variance)

    def refine(weights: PerTerm, _: None) -> tuple[PerTerm, tuple[PerTerm, PerRow, PerTerm]]:
        # A second pass takes out the rounding of the first, and what was added above to keep the factor real.
        residual = data.y - design.predict(data, terms, used, scaling.sign_weights(weights))
        products = scaling.term_products(design.correlate(data, terms, used, residual))
        step = dot(dot(whiten, jnp.where(is_live, products - ridge * weights, 0)), whiten)
        return weights + step, (weights, residual, products)

    passes = lax.scan(refine, jnp.zeros_like(weights), length=3)[1]
    weights, residual, products = jax.tree.map(lambda every: every[-1], passes)
    freedom = jnp.maximum(data.num_rows - jnp.where(is_live, 1 - ridge * variance, 0).sum(), 1)
    norm = _norm(data, residual)
    noise = norm * lax.rsqrt(freedom)
    z = weights / bounded / jnp.sqrt(jnp.maximum(1 / bounded - ridge, 1e-3 * data.num_rows)) / noise

    def z_of(others: Terms, novelty: PerTerm) -> PerTerm:
        linear = slice(1 + splits.size)
        theirs = Scaling.of(splits, others)
        sign_by_sign = design.gram(data, terms, others)
        term_by_sign = scaling.term_products(sign_by_sign)
        cross = theirs.term_products(term_by_sign.T, gram[linear])
        with_own_sign = _products_with_own(theirs, data.num_rows, term_by_sign[linear].T)
        square = _products_with_own(theirs, with_own_sign, cross[:, linear])
        explained = dot(whiten, jnp.where(is_live[:, None], cross.T, 0))
        unexplained = jnp.maximum(square - (explained * explained).sum(0), 1e-3 * jnp.maximum(square, data.num_rows))
        with_residual = theirs.term_products(design.correlate(data, others, others.size, residual), products)
        matches = (data.num_rows + sign_by_sign[0]) / 2
        is_too_rare = others.has_values & (matches < _LEAST_MATCHES)
        return jnp.where(is_too_rare, 0, with_residual / (noise * jnp.sqrt(unexplained)))

    errors = noise * jnp.sqrt(bounded)
    root_covariance = whiten * jnp.where(is_live, errors * lax.rsqrt(variance), 0)
    return Fit(weights, z, errors, noise, residual / norm, z_of, data.y - residual, root_covariance)


def _products_with_own(scaling: Scaling, with_sign: Array, with_linear_terms: Array) -> PerTerm:
    """`Scaling.term_products`, where each term is multiplied with a vector of its own."""
    with_constant, with_splits = with_linear_terms[:, 0], with_linear_terms[:, 1:]
    return scaling.slope * with_sign + scaling.shift * with_constant - (scaling.linear_part * with_splits).sum(1)
