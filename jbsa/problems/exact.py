"""Weights that are never wrapped or silently rounded, and sums that do not depend on the batch."""

import numbers
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.checks import is_traced
from jbsa.core.indexing import gather
from jbsa.core.jax_compat import is_tracer
from jbsa.core.platform import on_accelerator

MAX_INTEGER = 2**62
_FUSED, _BAND = 4, 64


class NeedsX64(ValueError):
    """The data need 64-bit types, inside a trace that has them turned off."""


def as_array(name: str, values: Any) -> np.ndarray:
    """`np.asarray`, with errors that name the argument."""
    if is_tracer(values):
        raise TypeError(f"{name} fixes the shape of the problem, so it cannot be traced")
    try:
        return np.asarray(values)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a rectangular array of concrete numbers") from None


def as_indices(name: str, values: Any, least: int, most: int) -> np.ndarray:
    """Whole numbers in range, as int64."""
    array = as_array(name, values)
    if array.size and (array.dtype.kind not in "iuf" or (array.dtype.kind == "f" and (array != array.round()).any())):
        raise TypeError(f"{name} must hold integers")
    outside = array[(array < least) | (array > most)]
    if outside.size:
        raise ValueError(f"{name} must hold integers from {least} to {most}, not {outside[0]}")
    return array.astype(np.int64)


def as_weights(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Any:
    """Finite numbers as int64 if all are whole, else as float64. Traced ones are only widened to 32 bits."""
    array: Any = jnp.asarray(values) if is_traced(values) else _concrete(name, values)
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    if not is_traced(array):
        return array
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    floating = jnp.issubdtype(array.dtype, jnp.floating)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32 if floating else jnp.int32))


def _concrete(name: str, values: Any) -> np.ndarray:
    array = as_array(name, values)
    if array.dtype == object and all(isinstance(value, numbers.Real) for value in array.flat):
        if any(abs(value) > MAX_INTEGER for value in array.flat):
            raise _too_large(name)
    elif array.dtype.kind not in "biuf" and array.dtype != jnp.bfloat16:
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    floats = array.astype(np.float64)
    if not np.isfinite(floats).all():
        raise ValueError(f"{name} must be finite")
    if (floats != np.rint(floats)).any():
        return floats
    largest = np.abs(floats).max(initial=0)
    if largest > MAX_INTEGER:
        raise _too_large(name)
    if largest >= 2**53 and isinstance(values, list | tuple):
        array = np.array(values, object)  # NumPy rounds large integers that share a list with a float
    return array.astype(np.int64)


def _too_large(name: str) -> ValueError:
    return ValueError(f"{name} can add up to more than 2**62, which is too large to be exact; scale them down")


def reach(name: str, *arrays: np.ndarray, either_sign: bool = False) -> int | float:
    """The largest magnitude that a sum of some of the entries can have, if need be with their signs flipped."""
    flat = np.concatenate([np.ravel(array) for array in arrays])
    sides = [np.abs(flat)] if either_sign else [flat[flat > 0], -flat[flat < 0]]
    rough = max(float(side.sum(dtype=np.float64)) for side in sides)
    if flat.dtype.kind == "f":
        return rough
    # The rough sum rules out an overflow of the exact one.
    if rough > 1.5 * MAX_INTEGER or (exact := max(int(side.sum()) for side in sides)) > MAX_INTEGER:
        raise _too_large(name)
    return exact


def total(terms: Array) -> Array:
    """Sum the last axis. Floats are added in one fixed order, so a point has the same value in any batch."""
    if not jnp.issubdtype(terms.dtype, jnp.floating) or terms.shape[-1] == 0:
        return terms.sum(-1, dtype=terms.dtype)
    while half := terms.shape[-1] // 2:
        terms = jnp.concatenate([terms[..., :half] + terms[..., half : 2 * half], terms[..., 2 * half :]], axis=-1)
    return terms[..., 0]


def total_by_bands(term: Callable[..., Array], x: Array, weights: Array, *variables: Array) -> Array:
    """The sum of `term(*bits, weight)` over terms, in a fixed order. A weight of zero must give zero.

    On a CPU a few hundred terms are added at a time, for all points at once, so that nothing leaves the cache.
    """
    count, points = len(weights), x.reshape(-1, x.shape[-1])
    # One point is most likely under vmap, where whole numbers, whose order is free, are quicker all at once.
    if on_accelerator() or not count or (x.ndim == 1 and weights.dtype.kind == "i"):
        return total(term(*(pick(x, column) for column in variables), weights))
    bits, width = lax.optimization_barrier(points.T.astype(jnp.int8)), min(-(-count // _FUSED), _BAND)
    bands = [jnp.pad(part, (0, -count % (_FUSED * width))).reshape(-1, _FUSED, width) for part in (weights, *variables)]

    def add(sums: Array, band: list[Array]) -> tuple[Array, None]:
        for own, *columns in zip(*band, strict=True):
            sums += term(*(gather(bits, column) != 0 for column in columns), own[:, None])
        return sums, None

    return total(lax.scan(add, jnp.zeros((width, len(points)), weights.dtype), bands)[0].T).reshape(x.shape[:-1])


def pick(x: Array, variables: Array) -> Array:
    """`x[..., variables]` for indices that a factory has already checked."""
    return x.at[..., variables].get(mode="promise_in_bounds", wrap_negative_indices=False)
