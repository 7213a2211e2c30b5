"""Checks and conversions that the factories share."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jbsa.core import checks
from jbsa.core.closures import Closure

T = TypeVar("T")
Temperature = float | Array | Callable[[Array], Any]


def instance(name: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__} from jbsa.chains, not {value!r:.80}")
    return value


def reals(name: str, values: Any, least: float = -math.inf, most: float = math.inf) -> Array:
    """Finite numbers in range, as a float array. Tracers pass unchecked."""
    if checks.is_traced(values):
        return jnp.asarray(values) * 1.0
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {values!r:.80}")
    if not (np.isfinite(array) & (least <= array) & (array <= most)).all():
        raise ValueError(f"{name} must hold finite numbers between {least} and {most}")
    return jnp.asarray(array.astype(jax.dtypes.canonicalize_dtype(array.dtype if array.dtype.kind == "f" else float)))


def leading_axis(name: str, tree: Any, size: int) -> Any:
    """A pytree of arrays that each have `size` rows."""
    tree = jax.tree.map(jnp.asarray, tree)
    for leaf in jax.tree.leaves(tree):
        if leaf.shape[:1] != (size,):
            raise ValueError(f"{name} must have a leading axis of {size}, but has shape {leaf.shape}")
    return tree


def schedule_of(temperature: Temperature) -> Closure:
    """A function of the step count. A constant stays a leaf."""
    if callable(temperature):
        return Closure.of(temperature)
    return Closure.of(Partial(_constant, checks.real("temperature", temperature, 0)))


def _constant(value: Array, step: Array) -> Array:
    return value


def log_function(name: str, fun: Callable[..., Any]) -> Closure:
    """A log density or log likelihood. A problem keeps its sense, and has zero density where it is infeasible."""
    checks.function(name, fun)
    is_problem = hasattr(fun, "sense") and hasattr(fun, "violation")
    return Closure.of(Partial(_problem_logdensity, fun) if is_problem else fun)


def _problem_logdensity(problem: Any, x: Array) -> Array:
    return jnp.where(problem.violation(x) > 0, -jnp.inf, problem(x) * (1.0 if problem.sense == "max" else -1.0))


def log_value(value: Any) -> Array:
    """One log density: an exact integer, or a float of at least 32 bits in which NaN and infinities become -inf."""
    value = jnp.asarray(value)
    checks.returned_shape("a log density or log likelihood", value.shape, ())
    if jnp.issubdtype(value.dtype, jnp.integer):
        return value.astype(value.dtype)  # drops a weak type, which would change a loop's carry
    return jnp.where(jnp.isfinite(value), value, -jnp.inf).astype(jnp.promote_types(value.dtype, jnp.float32))
