"""Differences of log densities, at any temperature."""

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
