"""An ordinary Python function, evaluated on NumPy arrays."""

import dataclasses
import decimal
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbsa.core import checks

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Single(float):
    """A value that came as a float32."""


def real_scalar(name: str, value: Any) -> int | float:
    """Any real scalar as a Python number: an int if its type is integral, else a float."""
    if isinstance(value, numbers.Integral):
        if abs(int(value)) >= 2**63:
            raise OverflowError(f"{name} gave an integer of 2**63 or more, which cannot be kept exact; use a float")
        return int(value)
    if isinstance(value, np.float32):
        return Single(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return float(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"{name} must return real numbers, not {value!r:.80}")
    checks.returned_shape(name, array.shape, ())
    return real_scalar(name, array[()] if array.dtype == np.float32 else array.item())


def real_vector(name: str, values: Any, size: int, verb: str = "return") -> list[int | float]:
    """One real scalar a row. Each keeps its own type, since a common dtype might round it."""
    if not isinstance(values, list | tuple):
        values = np.asarray(values)
    if (shape := values.shape if isinstance(values, np.ndarray) else (len(values),)) != (size,):
        raise ValueError(f"{name} must {verb} one value a row, shape {(size,)}, not shape {shape}")
    return [real_scalar(name, value) for value in values]


@dataclasses.dataclass(frozen=True)
class HostObjective:
    """A function, an optional violation function, and how to call them."""

    fun: Callable[..., Any]
    violation: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    vectorized: bool = False
    chunk_size: int | None = None

    def evaluate(
        self, rows: np.ndarray, mapper: Map = map, shares: int | None = 1
    ) -> tuple[list[int | float], list[int | float]]:
        """The values and violations of Boolean (k, n) rows, which a vectorised function gets in `shares` pieces."""
        step = min(self.chunk_size or len(rows), -(-len(rows) // shares)) if shares else self.chunk_size or 1
        jobs = [rows[at : at + step] for at in range(0, len(rows), step)] if self.vectorized else list(rows)
        outcomes = list(mapper(self, jobs))
        if len(outcomes) != len(jobs):
            raise ValueError(f"workers returned {len(outcomes)} results for {len(jobs)} inputs")
        return [v for values, _ in outcomes for v in values], [v for _, violations in outcomes for v in violations]

    def __call__(self, x: np.ndarray) -> tuple[list[int | float], list[int | float]]:
        values = self._call("fun", self.fun, x)
        return values, [0] * len(values) if self.violation is None else self._call("violation", self.violation, x)

    def _call(self, name: str, fun: Callable[..., Any], x: np.ndarray) -> list[int | float]:
        value = fun(x.copy(), *self.args)  # a copy, which the function may keep or change
        return real_vector(name, value, len(x)) if self.vectorized else [real_scalar(name, value)]
