"""Advance runs one generation at a time: ask, evaluate what has no value yet, and tell."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import ClassVar, Protocol

import numpy as np

from jbsa.core import platform
from jbsa.core.compiled import compiled
from jbsa.core.control import HOST
from jbsa.data import numbers
from jbsa.data.log import Log, Status, packed
from jbsa.drivers import steps
from jbsa.drivers.limits import Limits, Stop
from jbsa.drivers.objective import Objective
from jbsa.drivers.rules import Rules
from jbsa.drivers.runs import Question, Run
from jbsa.drivers.workers import Finished

outcomes_of_rows = compiled(large=True, options=platform.LARGE_KERNELS)(Objective.outcomes)

Note = Callable[[int, Log], None]  # is told of each evaluation of a seed at once


class Evaluator(Protocol):
    def __call__(self, run: Run, question: Question, wanted: np.ndarray) -> Iterator[Log]:
        """The evaluations of the `wanted` rows of a question, each as soon as it is finished."""


@dataclasses.dataclass(frozen=True)
class PythonEvaluator:
    """Calls an ordinary function, by way of its workers."""

    evaluate: Callable[[np.ndarray], Finished]
    sense: str

    def __call__(self, run: Run, question: Question, wanted: np.ndarray) -> Iterator[Log]:
        return self.of_rows(question.x[wanted])

    def of_rows(self, rows: np.ndarray) -> Iterator[Log]:
        for x, (values, violations) in self.evaluate(rows):
            outcomes, kind = numbers.outcomes_of(values, violations)
            yield Log.of(packed(x[: len(values)]), outcomes.oriented(self.sense), Status.EVALUATED, kind)


@dataclasses.dataclass(frozen=True)
class CompiledEvaluator:
    """Runs a JAX function as a program of its own, so that another function does not compile the method again."""

    objective: Objective

    def __call__(self, run: Run, question: Question, wanted: np.ndarray) -> Iterator[Log]:
        key, batch = steps.generation_keys(run.key, run.state.generation).evaluate, question.batch
        outcomes = outcomes_of_rows(self.objective, batch.x, batch.mask, key).on_host()[batch.mask]
        yield Log.of(packed(question.x), outcomes, Status.EVALUATED, self.objective.kind)[wanted]


@dataclasses.dataclass
class HostStepper:
    """Seeds take turns, one generation each.

    Attributes:
        is_parallel: Whether workers have a whole batch in hand at once.
        deadline: By `time.time`.
    """

    evaluator: Evaluator
    is_parallel: bool
    limits: Limits
    deadline: float
    rule: Rules | None
    is_journalled: ClassVar[bool] = True

    @property
    def calls_python(self) -> bool:
        return isinstance(self.evaluator, PythonEvaluator)

    def sweep(self, runs: list[Run], note: Note) -> Iterator[None]:
        for seed, run in enumerate(runs):
            if run.stop == Stop.RUNNING:
                self._generation(runs, seed, note)
        yield

    def _generation(self, runs: list[Run], seed: int, note: Note) -> None:
        run, starts = runs[seed], self.limits.starts
        if isinstance(self.evaluator, PythonEvaluator):
            if starts is not None and run.state.evaluations == 0 and not len(run.open) and not run.algorithm.noisy:
                # Warm starts need no method, so they do not wait for it to compile.
                run = self._keep(runs, seed, self.evaluator.of_rows(np.asarray(starts)), note)
            if time.time() >= self.deadline and not len(run.open):
                return
        asked = None if self.rule is None else self.rule.next_batch(run.ask_key(), run.state, HOST)
        question = run.question(self.limits, asked)
        if self.rule is not None and not len(question.x):
            runs[seed] = dataclasses.replace(run, stop=Stop.CONVERGED)
            return
        wanted = run.answers(question) < 0
        if (~wanted).sum() < min(len(run.open), len(wanted)):  # they were evaluated under other proposals
            runs[seed] = run.settled().within(self.limits)
            return
        if wanted.any():
            run = self._keep(runs, seed, self.evaluator(run, question, wanted), note)
        if len(run.open) >= len(wanted):
            runs[seed] = run.answered(question, self.limits)

    def _keep(self, runs: list[Run], seed: int, evaluations: Iterator[Log], note: Note) -> Run:
        """Add the evaluations to a run, so that whatever goes wrong, no finished one is lost."""
        finished, failure = [], None
        try:
            for rows in evaluations:
                finished.append(rows)
                try:
                    note(seed, rows)
                except OSError as error:
                    failure = error
                    if not self.is_parallel:
                        break
        finally:
            runs[seed] = runs[seed].with_open(*finished)
        if failure is not None:
            raise failure
        return runs[seed]
