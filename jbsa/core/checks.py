"""Argument checks whose messages name the argument."""

import math
import numbers
import operator
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jbsa.core import jax_compat

MAX_VARIABLES = 10_000_000


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be looked at."""
    return any(jax_compat.is_tracer(leaf) for leaf in jax.tree.leaves(tree))


def whole(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """An integer in range. A whole float such as 1e6 counts as one."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least:,}, not {number:,}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}")
    return number


def num_variables(n: Any) -> int:
    """The length of a bit string."""
    return whole("n", n, 1, MAX_VARIABLES)


def real(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> Any:
    """A real number in range, as a Python number. A tracer passes unchecked."""
    if is_traced(value):
        return value
    if isinstance(value, jax.Array | np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be between {least} and {most}, not {value}")
    return value


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """One of a few names."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def function(name: str, value: Any) -> None:
    """Anything that can be called."""
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}")


def flag(name: str, value: Any) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def returned_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """One value for one bit string, or one a row."""
    if shape != expected:
        wanted = f"one value a row, shape {expected}" if expected else "a scalar"
        raise ValueError(f"{name} must return {wanted}, but returned shape {shape}")


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def plain(value: Any) -> Any:
    """The data of a typed key; anything else as it is."""
    return jax.random.key_data(value) if is_key(value) else value


def prng_key(name: str, seed: Any) -> jax.Array:
    """A typed key, from an integer or from a key of either style."""
    if is_key(seed):
        if seed.shape:
            raise ValueError(f"{name} must be one key, not an array of shape {seed.shape}")
        return seed
    if isinstance(seed, jax.Array | np.ndarray) and seed.dtype == np.uint32 and seed.shape == (2,):
        return jax.random.wrap_key_data(jax.numpy.asarray(seed))
    if is_traced(seed):
        return jax.random.key(seed)
    # Without x64, jax.random.key drops the upper half of a seed.
    halves = divmod(whole(name, seed, 0, 2**64 - 1), 2**32)
    return jax.random.wrap_key_data(jax.numpy.asarray(np.array(halves, np.uint32)), impl="threefry2x32")


def output_path(name: str, path: Any) -> Path:
    """A place where a file can be written."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {path!r}")
    resolved = Path(path).expanduser().resolve()
    if resolved.is_dir() or not resolved.parent.is_dir():
        raise ValueError(f"{name} must name a file in a folder that exists, not {os.fspath(path)!r}")
    return resolved
