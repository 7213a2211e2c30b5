"""From a user's arguments to an algorithm and its limits."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.algorithms.auto import auto_bsa
from jbsa.algorithms.base import Algorithm
from jbsa.algorithms.learning import learning_bsa
from jbsa.algorithms.mixing import mixing_bsa
from jbsa.algorithms.paper import paper_bsa
from jbsa.algorithms.racing import Racing
from jbsa.api.checkpoint import fingerprint
from jbsa.api.runs import root_data
from jbsa.core import checks, scores
from jbsa.drivers.limited import MAX_EVALUATIONS, Limits
from jbsa.drivers.run import prepared

METHODS: dict[str, Callable[[int], Algorithm]] = {
    "auto": auto_bsa,
    "learning": learning_bsa,
    "mixing": mixing_bsa,
    "paper": paper_bsa,
}
_UNREACHABLE = np.array([1, 0, 0, 0, 0], np.float32)
_PATIENCE_WITH_TARGET = 10


def algorithm_of(method: str | Algorithm, n: int, num_ones: Any, noisy: bool) -> Algorithm:
    if not isinstance(method, Algorithm):
        if isinstance(method, str) and method == "anneal":
            raise ValueError('method "anneal" reads the terms of a Problem; use jbsa.solve(problem)')
        method = METHODS[checks.one_of("method", method, METHODS)](n)
    if method.n != n:
        raise ValueError(f"method was built for {method.n} variables, but n is {n}")
    return prepared(method, num_ones, noisy)


def identity_of(algorithm: Algorithm, sense: str, key: Array, limits: Limits) -> dict[str, Any]:
    """What makes one run another. The limits do not, so that a run can be extended."""
    high, low = root_data(key).tolist()
    plain = algorithm.inner if isinstance(algorithm, Racing) else algorithm
    return {
        "n": algorithm.n,
        "sense": sense,
        "seed": high << 32 | low,
        "method": type(plain).__name__,
        "noisy": plain is not algorithm,
        "num_ones": None if plain.num_ones is None else plain.num_ones.tolist(),
        "x0": None if limits.starts is None else fingerprint(limits.starts),
        "the method's options": fingerprint(plain),
    }


def limits_of(
    algorithm: Algorithm,
    sense: str,
    dtype: Any = np.float64,
    *,
    x0: Any = None,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
    target: float | None = None,
    bound: Any = None,
    patience: int | None = None,
) -> Limits:
    """Limits that are sure to end a run. `bound` is a target that the problem supplies, which may be out of reach."""
    budget = MAX_EVALUATIONS
    if max_evaluations is not None:
        budget = min(checks.whole("max_evaluations", max_evaluations), budget)
    if max_seconds is not None and checks.real("max_seconds", max_seconds, 0) == math.inf:
        max_seconds = None
    starts = None if x0 is None else checks.bit_rows("x0", x0, algorithm.n)
    if starts is not None:
        starts = starts[np.sort(np.unique(starts, axis=0, return_index=True)[1])]
        if len(starts) > budget:
            raise ValueError(f"x0 has {len(starts)} rows, more than max_evaluations")
        if algorithm.num_ones is not None and (np.clip(starts.sum(1), *algorithm.num_ones) != starts.sum(1)).any():
            raise ValueError("x0 has a row whose number of ones is outside num_ones")
    unlimited = max_evaluations is None and max_seconds is None and patience is None
    if unlimited:
        patience = algorithm.default_patience * (1 if target is None else _PATIENCE_WITH_TARGET)
    waiting = MAX_EVALUATIONS if patience is None else min(checks.whole("patience", patience), MAX_EVALUATIONS)
    goal = rounded_target(_target_score(bound if target is None else target, sense), dtype)
    return Limits(np.int32(budget), goal, np.int32(waiting), np.bool_(unlimited), starts)


def _target_score(target: Any, sense: str) -> np.ndarray:
    if target is None:
        return _UNREACHABLE
    target = checks.real("target", target)
    if math.isinf(target):
        if (target > 0) == (sense == "max"):
            return _UNREACHABLE
        target = math.copysign(np.finfo(float).max, target)
    return scores.oriented(scores.encode_host([target])[0], sense)


def rounded_target(target: np.ndarray, dtype: Any) -> np.ndarray:
    """The target in the type of the values, so that a float32 0.9 reaches a target of 0.9."""
    if not scores.is_feasible(target) or not jnp.issubdtype(dtype, jnp.floating) or np.dtype(dtype).itemsize == 8:
        return target
    with np.errstate(over="ignore"):
        rounded = float(scores.decode(target, np.float64, np).astype(dtype))
    return scores.encode_host([rounded])[0] if math.isfinite(rounded) else target
