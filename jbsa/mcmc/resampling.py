"""Weigh a population, and draw it anew."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core.pytrees import take
from jbsa.mcmc.ratios import cooled, gain


class FilterInfo(NamedTuple):
    """The log probability of the new observation given the earlier ones, and the effective size of its weights."""

    log_predictive: Array
    effective_size: Array


def filtered(key: Array, particles: Any, log_weights: Array) -> tuple[Any, FilterInfo]:
    """Equally weighted particles for the law that these weights make of the old one."""
    weights, count = normalized(log_weights), len(log_weights)
    info = FilterInfo(jax.nn.logsumexp(log_weights, b=1 / count), 1 / (weights**2).sum())
    return take(particles, resample(key, weights, count)), info


def normalized(log_weights: Array, temperature: Array | float = 1.0) -> Array:
    """Weights that add up to one; equal ones if all are zero."""
    weights = jnp.exp(cooled(gain(log_weights, log_weights.max()), jnp.asarray(temperature)))
    weights = jnp.where(jnp.isfinite(log_weights).any(), weights, 1)
    return weights / weights.sum()


def resample(key: Array, weights: Array, count: int) -> Array:
    """Systematic resampling: each index appears `count * weight` times on average, and never at zero weight."""
    # A parallel cumulative sum may round so that it rises at a zero weight, or ends below one.
    edges = jax.lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights), 0))
    points = (jnp.arange(count) + jax.random.uniform(key, dtype=edges.dtype)) / count * edges[-1]
    return jnp.minimum(jnp.searchsorted(edges, points, side="right"), jnp.argmax(edges))
