"""Advance a run from the host: ask, evaluate what is not paid for yet, tell."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jbsa.algorithms.auto import Rule
from jbsa.algorithms.base import State
from jbsa.api.runs import Paid, Run
from jbsa.api.workers import Outcomes
from jbsa.core import platform, scores
from jbsa.core.compiled import compiled
from jbsa.core.platform import Load
from jbsa.core.reals import Single, is_fractional
from jbsa.drivers.limited import Limits, Stop, ask_within, generation_keys, stop_of, tell_within
from jbsa.drivers.limits import rounded_target
from jbsa.drivers.objective import Objective

_ask, _tell = (compiled(options=Load.MODERATE)(half) for half in (ask_within, tell_within))
score_rows = compiled(large=True, options=platform.LARGE_KERNELS)(Objective.scores)


class Question(NamedTuple):
    """A population that waits for its values."""

    population: np.ndarray
    state: State

    @property
    def rows(self) -> np.ndarray:
        return self.population[np.asarray(self.state.active)]


def ask(run: Run, limits: Limits, **options: Any) -> Question:
    population, state = (ask_within if run.algorithm.keeps_log else _ask)(
        run.key, run.algorithm, limits, run.state, **options
    )
    return Question(np.asarray(population), state)


def answers(rows: np.ndarray, paid: tuple[Paid, ...]) -> list[Paid | None]:
    """For each row, the evaluation that was paid for it, if any. Each serves once."""
    by_row = defaultdict(list)
    for entry in reversed(paid[: len(rows)]):
        by_row[entry.x.tobytes()].append(entry)
    return [found.pop() if (found := by_row[row.tobytes()]) else None for row in rows]


def tell(run: Run, limits: Limits, question: Question) -> Run:
    """The run after the question, all of whose rows are paid for."""
    entries = [entry for entry in answers(question.rows, run.paid) if entry is not None]
    told, kinds = np.tile(scores.INVALID, (len(question.population), 1)), {entry.kind for entry in entries}
    told[np.asarray(question.state.active)] = np.reshape([entry.score for entry in entries], (-1, 5))
    state = (tell_within if run.algorithm.keeps_log else _tell)(
        run.key, run.algorithm, question.state, question.population, told
    )
    if Single in kinds and float not in kinds:
        limits = limits._replace(target=rounded_target(limits.target, np.float32))
    after = run.after(state, int(stop_of(run.algorithm, limits, state, True)))
    return dataclasses.replace(after, fractional=run.fractional or bool(kinds - {int}), paid=run.paid[len(entries) :])


def paying_on_host(
    evaluate: Callable[[np.ndarray], Outcomes], sense: str
) -> Callable[[np.ndarray], Iterator[list[Paid]]]:
    def pay(rows: np.ndarray) -> Iterator[list[Paid]]:
        for x, (values, violations) in evaluate(rows):
            told = scores.oriented(scores.encode_host(values, violations), sense)
            kinds = [type(value) if is_fractional([value]) else int for value in values]
            yield list(map(Paid, x, told, kinds))

    return pay


@dataclasses.dataclass
class HostStepper:
    """Seeds take turns, one generation each. `pay` evaluates rows; without it the objective is compiled, apart."""

    objective: Objective
    pay: Callable[[np.ndarray], Iterator[list[Paid]]] | None
    parallel: bool
    limits: Limits
    deadline: float
    rule: Rule | None
    journal: Callable[[int, list[Paid]], None]

    def sweep(self, runs: list[Run]) -> Iterator[dict[int, Run]]:
        for index, run in enumerate(runs):
            if run.stop == Stop.RUNNING:
                for later in self._generation(index, run):
                    yield {index: later}

    def _generation(self, index: int, run: Run) -> Iterator[Run]:
        """The run after each evaluation, so that whatever goes wrong next, nothing is lost."""
        starts = self.limits.starts
        if (
            self.pay is not None
            and starts is not None
            and run.state.evaluations == 0
            and not run.paid
            and not run.algorithm.noisy
        ):
            # Warm starts need no algorithm, so they do not wait for it to compile.
            for run in self._paid(index, run, self.pay(starts)):  # noqa: B020
                yield run
        if self.pay is not None and time.time() >= self.deadline and not run.paid:
            return
        question = ask(run, self.limits, **{} if self.rule is None else {"rule": self.rule})
        if self.rule is not None and not len(question.rows):
            yield dataclasses.replace(run, stop=Stop.CONVERGED)
            return
        unpaid = np.array([entry is None for entry in answers(question.rows, run.paid)], bool)
        if (~unpaid).sum() < min(len(run.paid), len(unpaid)):  # they were paid for under other proposals
            yield run.settled().within(self.limits)
            return
        if unpaid.any():
            entries = self._on_device(run, question, unpaid) if self.pay is None else self.pay(question.rows[unpaid])
            for run in self._paid(index, run, entries):  # noqa: B020
                yield run
        if len(run.paid) >= len(unpaid):
            yield tell(run, self.limits, question)

    def _paid(self, index: int, run: Run, batches: Iterator[list[Paid]]) -> Iterator[Run]:
        failure = None
        for entries in batches:
            yield (run := dataclasses.replace(run, paid=(*run.paid, *entries)))
            try:
                self.journal(index, entries)
            except OSError as error:
                failure = error
                if not self.parallel:  # workers have the rest of the batch in hand already
                    break
        if failure is not None:
            raise failure

    def _on_device(self, run: Run, question: Question, unpaid: np.ndarray) -> Iterator[list[Paid]]:
        key, active = generation_keys(run.key, run.state.generation).evaluate, np.asarray(question.state.active)
        told = np.asarray(score_rows(self.objective, question.population, active, key))[active]
        kind = int if self.objective.dtype.kind in "iu" else float
        yield [Paid(x, score, kind) for x, score in zip(question.rows[unpaid], told[unpaid], strict=True)]
