"""The arithmetic of accepting and selecting."""

import jax
import jax.numpy as jnp
from jax import Array


def gain(new: Array, old: Array) -> Array:
    """`new - old` as a float. Integers are subtracted before they are rounded, and cannot wrap."""
    if jnp.issubdtype(new.dtype, jnp.floating):
        return new - old
    unsigned = f"uint{8 * new.dtype.itemsize}"
    distance = jnp.maximum(new, old).astype(unsigned) - jnp.minimum(new, old).astype(unsigned)
    return jnp.where(new >= old, 1, -1) * distance.astype(jnp.float32)


def cooled(change: Array, temperature: Array) -> Array:
    """`change / temperature`, with the right limits at zero and at infinity."""
    temperature = jnp.where(temperature > 0, temperature, 0)  # a schedule that ends at zero may round to below it
    return jnp.where((change == 0) | jnp.isinf(change), change, change / temperature)


def accepts(key: Array, log_ratio: Array) -> Array:
    """True with probability min(1, exp(log_ratio)); never for -inf or NaN."""
    return -jax.random.exponential(key, log_ratio.shape, jnp.float32) <= log_ratio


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
