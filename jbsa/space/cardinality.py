"""Keep the number of ones within bounds, by construction."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core import checks
from jbsa.core.types import AnyArray

NumOnes = int | Array | Sequence[int | Array | None]  # a count, or (least, most)


def bounds_of(num_ones: NumOnes, n: int) -> AnyArray:
    """(least, most) from a count, or from a pair in which None leaves an end open."""
    if isinstance(num_ones, tuple | list) and len(num_ones) != 2:
        raise ValueError(f"num_ones must be a count or a pair (least, most), not {num_ones!r}")
    least, most = num_ones if isinstance(num_ones, tuple | list) else (num_ones, num_ones)
    if checks.is_traced(num_ones):
        return jnp.clip(jnp.array([0 if least is None else least, n if most is None else most], jnp.int32), 0, n)
    least = 0 if least is None else checks.whole("num_ones", least, 0, n)
    return np.array([least, n if most is None else min(checks.whole("num_ones", most, least), n)], np.int32)


def surplus(x: AnyArray, bounds: AnyArray, axis: int) -> Array:
    """How many ones too many each point has; negative for too few."""
    ones = x.sum(axis, keepdims=True, dtype=jnp.int32)
    return ones - jnp.clip(ones, *bounds)


def repair(population: Array, reluctance: Array, bounds: AnyArray) -> Array:
    """Flip as few bits as needed, the least reluctant first."""
    excess = surplus(population, bounds, 1)
    order = jnp.argsort(jnp.where(population == (excess > 0), reluctance, jnp.inf), axis=1)
    chosen = jnp.arange(population.shape[1]) < abs(excess)
    return population ^ jnp.put_along_axis(chosen, order, chosen, 1, inplace=False)
