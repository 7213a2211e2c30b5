"""An ordinary Python function, evaluated on the host."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jbsa.data.numbers import entries, real_scalar
from jbsa.space.space import Space

Returned = tuple[list[int | float], list[int | float]]  # values and violations


@dataclasses.dataclass(frozen=True)
class HostObjective:
    """A function, an optional violation function, and how to call them. No call begins after the `deadline`."""

    fun: Callable[..., Any]
    violation: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    vectorized: bool = False
    chunk_size: int | None = None
    space: Space | None = None
    deadline: float = float("inf")  # by `time.time`, which other processes share

    def jobs(self, count: int, shares: int | None = 1) -> list[slice]:
        """The rows of each call. A vectorised function gets them in `shares` pieces; None if that is not known."""
        step = min(self.chunk_size or count, -(-count // shares)) if shares else self.chunk_size or 1
        step = step if self.vectorized else 1
        return [slice(at, at + step) for at in range(0, count, step)]

    def evaluate(self, rows: np.ndarray) -> Returned:
        returned = [self(rows[job]) for job in self.jobs(len(rows))]
        return [v for values, _ in returned for v in values], [v for _, violations in returned for v in violations]

    def __call__(self, rows: np.ndarray) -> Returned:
        """For one job's rows of indices; empty past the deadline."""
        if time.time() >= self.deadline:
            return [], []
        # Constraints go first: should they fail, no value has been paid for.
        violations: list[int | float] = (
            [0] * len(rows) if self.violation is None else self._call("violation", self.violation, rows)
        )
        return self._call("fun", self.fun, rows), violations

    def _call(self, name: str, fun: Callable[..., Any], rows: np.ndarray) -> list[int | float]:
        x = rows if self.vectorized else rows[0]
        value = fun(x.copy() if self.space is None else self.space.decode(x), *self.args)  # its own, to keep or change
        return [
            real_scalar(name, entry)
            for entry in (entries(name, value, len(rows), "return") if self.vectorized else [value])
        ]
