"""A call of `maximize` or `minimize`, with its arguments checked."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jbsa.drivers.limits import Limits
from jbsa.drivers.objective import Objective, data_of
from jbsa.drivers.observed import Given
from jbsa.drivers.workers import Map
from jbsa.search.algorithm import Algorithm


@dataclasses.dataclass(frozen=True)
class Request:
    """What is to be searched, and how."""

    fun: Callable[..., Any]
    args: tuple[Any, ...]
    violation: Callable[..., Any] | None
    vectorized: bool
    key: Array
    num_seeds: int | None
    algorithm: Algorithm
    objective: Objective
    limits: Limits
    observed: Given | None
    needs_target: bool

    @property
    def data(self) -> list[Any]:
        return [] if self.objective.fun is None else data_of(self.fun, self.args)

    @property
    def rounds(self) -> bool:
        """Whether a value from a compiled batch may differ from the user's own call, as a float sum does."""
        objective = self.objective
        return objective.fun is not None and not objective.noisy and jnp.issubdtype(objective.dtype, jnp.floating)

    def value_at(self, x: Array) -> Array:
        """As the user's own call computes it, and as a gradient sees it."""
        row = self.algorithm.variables.traced_form(x[None] if self.vectorized else x)
        return jnp.reshape(self.fun(row, *self.args), ())


@dataclasses.dataclass(frozen=True)
class HostOptions:
    """Those that only the host loop can honour."""

    checkpoint: Any
    callback: Callable[..., Any] | None
    max_seconds: float | None
    jit: bool
    workers: int | Map | None
    progress: bool | None
    shard_population: bool
    where: Callable[[Any], Any] | None
    candidates: Any
