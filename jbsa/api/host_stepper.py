"""Advance runs whose objective is evaluated outside JAX, by ask and tell."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jbsa.algorithms.base import Algorithm, State
from jbsa.algorithms.racing import Racing
from jbsa.api.host_objective import Single
from jbsa.api.runs import Run
from jbsa.api.settings import rounded_target
from jbsa.core import scores
from jbsa.drivers.limited import Limits, Stop, Trail, ask_within, tell_within, typed


class Question(NamedTuple):
    """A population that waits for its values."""

    population: np.ndarray
    state: State

    @property
    def rows(self) -> np.ndarray:
        return self.population[np.asarray(self.state.active)]


def ask(run: Run, limits: Limits) -> Question:
    population, state = _ask(run.key, run.algorithm, limits, run.state)
    return Question(np.asarray(population), state)


def tell(
    run: Run, limits: Limits, sense: str, question: Question, values: Sequence[Any], violations: Sequence[Any] | None
) -> Run:
    """The run after the values of `question.rows`, which are Python numbers."""
    told = np.tile(scores.INVALID, (len(question.population), 1))
    told[np.asarray(question.state.active)] = scores.encode_host(values, violations)
    told = scores.oriented(told, sense)
    if values and all(isinstance(value, Single) for value in values):
        limits = limits._replace(target=rounded_target(limits.target, np.float32))
    state, stop = _tell(run.key, run.algorithm, limits, question.state, question.population, told)
    trail = Trail(np.asarray(state.evaluations)[None], np.asarray(state.best_score)[None])
    fractional = isinstance(run.algorithm, Racing) or any(
        isinstance(value, float) and np.isfinite(value) for value in values
    )
    return dataclasses.replace(run.after(state, int(stop), trail), dtype=np.dtype(float) if fractional else run.dtype)


class HostStepper:
    """Seeds take turns, one generation each."""

    def __init__(self, evaluate: Callable[[np.ndarray], tuple[Any, Any]], sense: str, limits: Limits) -> None:
        self.evaluate, self.sense, self.limits = evaluate, sense, limits

    def sweep(self, runs: list[Run]) -> Iterator[dict[int, Run]]:
        for index, run in enumerate(runs):
            if run.stop == Stop.RUNNING:
                question = ask(run, self.limits)
                rows = question.rows
                values, violations = self.evaluate(rows) if len(rows) else ([], [])
                answer = functools.partial(tell, run, self.limits, self.sense, question, values, violations)
                try:
                    told = answer()
                except KeyboardInterrupt:  # the batch is paid for, so it is kept
                    yield {index: answer()}
                    raise
                yield {index: told}


@jax.jit
def _ask(key: Array, algorithm: Algorithm, limits: Limits, state: State) -> tuple[Array, State]:
    return ask_within(typed(key), algorithm, limits, state)


@jax.jit
def _tell(
    key: Array, algorithm: Algorithm, limits: Limits, state: State, population: Array, told: Array
) -> tuple[State, Array]:
    return tell_within(typed(key), algorithm, limits, state, population, told)
