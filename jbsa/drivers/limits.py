"""When a run ends: its limits, as they follow from a user's arguments, and the reason for each stop."""

import enum
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jbsa.core import checks
from jbsa.core.compiled import stage
from jbsa.core.pytrees import select
from jbsa.core.types import AnyArray
from jbsa.data.outcomes import Outcomes
from jbsa.search import racing
from jbsa.search.algorithm import Algorithm, State

MAX_EVALUATIONS = 2**31 - 2**24  # the counters are int32
_PATIENCE_WITH_TARGET = 10


class Stop(enum.IntEnum):
    """Why a run ended: the code in `reason` after a traced call. FULL is no end, but asks the host for more room."""

    RUNNING = 0
    FULL = 1
    TARGET = 2
    BUDGET = 3
    CONVERGED = 4
    PATIENCE = 5
    TIME = 6
    CALLBACK = 7
    INTERRUPT = 8
    ERROR = 9


class Limits(NamedTuple):
    """The limits of a run. They are leaves, so that new limits do not recompile.

    Attributes:
        is_relative: Whether to wait, besides the patience, as long again as the best point took to find.
        starts: (k, n) points to evaluate first, or None.
    """

    budget: np.int32
    target: Outcomes
    patience: np.int32
    is_relative: np.bool_
    starts: AnyArray | None

    @property
    def num_starts(self) -> int:
        return 0 if self.starts is None else len(self.starts)

    def for_values_of(self, dtype: DTypeLike) -> "Limits":
        """With the target in the type of the values, so that a float32 0.9 reaches a target of 0.9."""
        return self._replace(target=_rounded(self.target, dtype))


@stage(static=(3,))
def stop_of(algorithm: Algorithm, limits: Limits, state: State, can_grow: bool) -> Array:
    """The `Stop` that holds for a state."""
    waited = state.evaluations - state.improved_at
    has_started = state.started >= limits.num_starts
    is_confirmed = racing.is_confirmed(state.race) & has_started
    is_impatient = (waited >= limits.patience) & (~limits.is_relative | (waited >= state.improved_at))
    conditions = {
        Stop.TARGET: ~limits.target.beats(state.best_outcome) & is_confirmed,
        Stop.BUDGET: state.evaluations >= limits.budget,
        Stop.CONVERGED: algorithm.converged(state) & is_confirmed,
        Stop.PATIENCE: is_impatient & has_started,
        Stop.FULL: can_grow and algorithm.is_full(state),
    }
    stop = jnp.int32(Stop.RUNNING)
    for reason, holds in reversed(conditions.items()):
        stop = jnp.where(holds, int(reason), stop)
    return stop


def limits_of(
    algorithm: Algorithm,
    sense: str,
    dtype: DTypeLike = np.float64,
    *,
    x0: object = None,
    max_evaluations: int | None = None,
    target: ArrayLike | None = None,
    bound: ArrayLike | None = None,
    patience: int | None = None,
    ends_otherwise: bool = False,
    jit: bool = False,
) -> Limits:
    """Limits that are sure to end a run. `bound` is a target that the problem supplies, which may be out of reach."""
    budget = MAX_EVALUATIONS
    if checks.is_traced(max_evaluations):
        raise TypeError("max_evaluations fixes the shapes of a traced search, so it must be static; pass a Python int")
    if max_evaluations is not None:
        budget = min(checks.whole("max_evaluations", max_evaluations), budget)
    is_unlimited = max_evaluations is None and patience is None and not ends_otherwise
    if is_unlimited:
        patience = algorithm.default_patience * (1 if target is None else _PATIENCE_WITH_TARGET)
    patience = MAX_EVALUATIONS if patience is None else min(checks.whole("patience", patience), MAX_EVALUATIONS)
    return Limits(
        budget=np.int32(budget),
        target=_target(bound if target is None else target, sense, dtype),
        patience=np.int32(patience),
        is_relative=np.bool_(is_unlimited),
        starts=None if x0 is None else _starts(algorithm, x0, budget, jit),
    )


def _starts(algorithm: Algorithm, x0: object, budget: int, jit: bool) -> AnyArray:
    starts = algorithm.variables.encode(x0, "x0", traced_form=jit)
    if not len(starts):
        raise ValueError("x0 must hold at least one row")
    if not checks.is_traced((starts, algorithm.num_ones)):
        starts = starts[np.sort(np.unique(starts, axis=0, return_index=True)[1])]
        if algorithm.num_ones is not None and (np.clip(starts.sum(1), *algorithm.num_ones) != starts.sum(1)).any():
            raise ValueError("x0 has a row whose number of ones is outside num_ones")
    if len(starts) > budget:
        raise ValueError(f"x0 has {len(starts)} rows, more than max_evaluations")
    return starts


def _target(target: ArrayLike | None, sense: str, dtype: DTypeLike) -> Outcomes:
    if target is None:
        return Outcomes.unreachable()
    if checks.is_traced(target):
        value = jnp.asarray(target).astype(dtype) if jnp.issubdtype(dtype, jnp.floating) else jnp.asarray(target)
        is_beyond = (jnp.isinf(value) & ((value > 0) == (sense == "max"))) | jnp.isnan(value)
        return select(is_beyond, Outcomes.unreachable(), Outcomes.of(jnp.nan_to_num(value)).oriented(sense))
    number = checks.real("target", target)
    if math.isinf(number):
        if (number > 0) == (sense == "max"):
            return Outcomes.unreachable()
        number = math.copysign(np.finfo(float).max, number)
    return _rounded(Outcomes.of_numbers([number])[0].oriented(sense), dtype)


def _rounded(target: Outcomes, dtype: DTypeLike) -> Outcomes:
    if not target.is_feasible or not jnp.issubdtype(dtype, jnp.floating) or np.dtype(dtype).itemsize == 8:
        return target
    with np.errstate(over="ignore"):
        rounded = float(target.values(np.float64).astype(dtype))
    return Outcomes.of_numbers([rounded])[0] if math.isfinite(rounded) else target
