"""A stateful ask/tell object, for evaluations that happen elsewhere."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jbsa.api.settings import algorithm_of
from jbsa.core import checks
from jbsa.core.control import HOST
from jbsa.data.log import Log, Status, packed, pair_up
from jbsa.data.outcomes import Outcomes
from jbsa.drivers import files, steps, storage
from jbsa.drivers.corrections import without_rows
from jbsa.drivers.identity import check_identity, identity_of
from jbsa.drivers.limits import Stop, limits_of
from jbsa.drivers.migrations import read_current
from jbsa.drivers.observed import given_of, observed_of
from jbsa.drivers.result import Reporter, Result
from jbsa.drivers.rules import Rules
from jbsa.drivers.runs import Question, Run, limits_for, start_runs
from jbsa.search.algorithm import Algorithm
from jbsa.search.default import AutoBSA, checked_batch_size
from jbsa.search.posterior import prediction
from jbsa.search.sources.source import Refit
from jbsa.space.space import Space


class Optimizer:
    """Hands out rows and takes back their values, in any order, with any time or a restart of Python in between.

    Args:
        n: The number of bits, or a `Space`.
        sense: "max" or "min".
        method, seed, x0, observed, batch_size, max_evaluations, target, patience, num_ones, noisy: As for `maximize`,
            which makes the same choices given the same values.

    >>> import jbsa
    >>> optimizer = jbsa.Optimizer(12, method="mixing", target=12)
    >>> while not optimizer.done:
    ...     rows = optimizer.ask()
    ...     optimizer.tell(rows.sum(1))
    >>> optimizer.result.fun
    12
    """

    def __init__(
        self,
        n: int | Space,
        *,
        sense: str = "max",
        method: str | Algorithm = "auto",
        seed: int | Array = 0,
        x0: Any = None,
        observed: tuple[Any, ...] | None = None,
        batch_size: int | None = None,
        max_evaluations: int | None = None,
        target: float | None = None,
        patience: int | None = None,
        num_ones: int | tuple[int | None, int | None] | None = None,
        noisy: bool = False,
    ) -> None:
        self.space, key = Space.of(n), checks.prng_key("seed", seed)
        self._sense, self._began = checks.one_of("sense", sense, ("max", "min")), time.perf_counter()
        algorithm = algorithm_of(method, self.space, num_ones, noisy, batch_size)
        stops = {"max_evaluations": max_evaluations, "target": target, "patience": patience}
        self._limits = limits_of(algorithm, sense, x0=x0, **stops)  # type: ignore[arg-type]
        self._identity = {"kind": "Optimizer", **identity_of(algorithm, sense, key, self._limits)}
        name = method if isinstance(method, str) else None
        options = {
            "sense": sense,
            "method": name,
            "num_ones": num_ones,
            "noisy": noisy,
            "batch_size": batch_size,
            **stops,
        }
        self._options = jax.tree.map(lambda value: value.item() if hasattr(value, "item") else value, options)
        self._run = start_runs(key, algorithm, sense, 1)[0]
        if (given := observed_of(algorithm, sense, observed)) is not None:
            self._run = self._run.told(given.as_log(Status.OBSERVED)).within(self._limits)
        self._last_numbers = np.zeros(0, np.int64)  # of the rows of the last `ask`
        self._question: Question | None = None  # of a method whose batches are told whole

    @property
    def done(self) -> bool:
        """Whether the run has ended; `result.message` says why."""
        return self._run.stop != Stop.RUNNING and not len(self._last_asked)

    @property
    def pending(self) -> Any:
        """The rows that were asked for and wait for their values."""
        return self._decoded(self._waiting)

    def ask(self, k: int | None = None, *, where: Callable[[Any], Any] | None = None, candidates: Any = None) -> Any:
        """Rows to evaluate: a (k, n) array, or a list of dicts for a named space.

        Args:
            k: This many new rows, unlike all that were told or wait. Fewer come back if the space, the rules or the
                budget leave too few. Without it, the method's own batch; until that is told, asking gives it again.
            where: Takes a row, and says whether it may be proposed.
            candidates: The only rows that may be proposed.
        """
        if k is None and where is None and candidates is None:
            if self.done:
                raise RuntimeError(f"the run has ended: {self.result.message}")
            if not len(self._last_asked):
                self._ask_for_a_batch()
            return self._decoded(self._last_asked)
        algorithm = self._modelling("ask with k, where or candidates")
        rule = Rules.of(algorithm, where, candidates)
        size = (algorithm.fixed_batch or 8) if k is None else checked_batch_size("k", k, algorithm.domain, 0)
        self._last_numbers = self._last_numbers[:0]
        if size:
            self._ask_sources(size, rule)
        return self._decoded(self._last_asked)

    def tell(self, values: Any, violations: Any = None, *, rows: Any = None) -> None:
        """Give one value for each of `rows`, which by default are those of the last `ask` that still wait.

        Rows may come in any order, asked for or not. A row told more than once is judged by its mean. NaN marks a row
        that failed, until it is told a value. If anything is refused, nothing changes.
        """
        if rows is None and not len(self._last_asked):
            raise RuntimeError("tell needs the rows of an ask, and none are waiting; pass others as rows")
        rows = self._decoded(self._last_asked) if rows is None else rows
        given = given_of(self._run.algorithm, self._sense, rows, values, violations, "rows").as_log(Status.EVALUATED)
        if len(given):
            run = self._with_values(given)
            run = self._told_at_once(run) if run.algorithm.is_frugal else self._told_in_batch(run)
            self._take(run.within(limits_for(self._limits, given)))

    def forget(self, rows: Any) -> None:
        """Drop all that is known of these rows, told or waiting. They may be asked again."""
        self._modelling("forget")
        run, x = self._run, self.space.encode(rows)
        dropped = Log.of(packed(x), Outcomes.invalid(len(x)), Status.WAITING)
        if (is_unknown := ~run.log.holds(dropped.points) & ~run.open.holds(dropped.points)).any():
            row = is_unknown.argmax()
            raise ValueError(f"row {row} of rows was neither told nor asked for: {self.space.decode(x[row])!r:.200}")
        run = dataclasses.replace(run, open=run.open[~dropped.holds(run.open.points)])
        self._take(without_rows(run, dropped.holds(run.log.points)).within(self._limits))

    def predict(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """The model's mean and standard deviation of the value at each row, in the user's units. Nothing changes."""
        algorithm, x = self._modelling("predict"), self.space.encode(rows)
        return prediction(algorithm, self._run.state, self._sense, x, lambda: self._fitted.hypergraph)

    @property
    def result(self) -> Result:
        """The `Result` so far."""
        report = Reporter(self._sense, batched=False, needs_target=self._options["target"] is not None)
        return report([self._run], time.perf_counter() - self._began)

    @functools.cached_property
    def _fitted(self) -> Result:
        """The result for as long as the log is unchanged, so that its hypergraph is fitted once."""
        return self.result

    def _take(self, run: Run) -> None:
        """Go on with a run whose log has changed."""
        self._run = run
        vars(self).pop("_fitted", None)

    def save(self, path: Any) -> None:
        """Write everything, the rows that wait for values included, atomically and without pickle."""
        arrays = storage.pack_runs([self._run]) | {"last_asked": self._last_asked.number}
        arrays |= {} if self._limits.starts is None else {"x0": np.asarray(self._limits.starts)}
        header = storage.header_of([self._run], self._identity) | {"options": self._options}
        with files.locked(path := checks.output_path("path", path)):
            files.write(path, header, arrays)

    @classmethod
    def load(cls, path: Any, **changes: Any) -> "Optimizer":
        """Read a saved optimizer.

        Pass a new `max_evaluations`, `target` or `patience` to extend it. Pass `method` again if that was an object,
        and the space as `n` if its labels were objects.
        """
        path = checks.output_path("path", path)
        header, arrays = read_current(path)
        check_identity(path, header, {"kind": "Optimizer"})
        identity = header["identity"]
        options = (
            header["options"]
            | {"n": Space.described(identity.get("space") or identity["n"]), "seed": identity["seed"]}
            | changes
        )
        for name, what in ("method", "an algorithm object"), ("n", "a Space whose labels are objects"):
            if options[name] is None:
                raise ValueError(f"{path} was saved with {what}; pass it again as {name}")
        optimizer = cls(**{"x0": Space.of(options["n"]).decode(arrays["x0"]) if "x0" in arrays else None} | options)
        check_identity(path, header, optimizer._identity)
        optimizer._run = storage.unpack_runs(path, header, arrays, [optimizer._run])[0].within(optimizer._limits)
        optimizer._last_numbers = arrays["last_asked"]
        return optimizer

    def _modelling(self, what: str) -> AutoBSA:
        if not isinstance(self._run.algorithm, AutoBSA):
            raise ValueError(f'{what} needs method "auto" or "learning", which model every row')
        return self._run.algorithm

    @property
    def _waiting(self) -> Log:
        return self._run.open[self._run.open.status == Status.WAITING]

    @property
    def _last_asked(self) -> Log:
        """The rows of the last `ask` that still wait."""
        return self._waiting[np.isin(self._waiting.number, self._last_numbers)]

    def _decoded(self, rows: Log) -> Any:
        return self.space.decode(rows.x(self.space))

    def _hand_out(self, question: Question) -> None:
        batch = question.batch
        rows = Log.of(
            packed(question.x), Outcomes.invalid(len(question.x)), Status.WAITING, source=batch.source[batch.mask]
        )
        run, rows = self._run.numbered(rows)
        self._run, self._last_numbers = run.with_open(rows), rows.number

    def _ask_for_a_batch(self) -> None:
        """Go on until the method has a row to offer, or the run ends."""
        while self._run.stop == Stop.RUNNING and not len(self._last_asked):
            if self._run.algorithm.is_frugal:
                self._ask_sources(self._modelling("ask").fixed_batch, None)
                if not len(self._last_asked):  # nothing new is left, so any rows that wait are the batch
                    self._last_numbers = self._waiting.number
                if not len(self._last_asked):
                    self._run = self._run.told(self._waiting).within(self._limits)
            elif len(self._asked().x):
                self._hand_out(self._asked())
            else:
                self._run, self._question = self._run.answered(self._asked(), self._limits), None

    def _ask_sources(self, size: int | None, rule: Rules | None) -> None:
        algorithm, waiting = self._modelling("ask"), self._waiting
        state = algorithm.with_room(self._run.state, len(waiting) + (size or algorithm.batch_size))
        others = steps.padded(waiting.x(self.space)) if len(waiting) else None
        asked = algorithm.batch_of(self._run.ask_key(), state, Refit(HOST, rule, size), others)
        limits = self._limits if rule is None else self._limits._replace(starts=None)
        question = self._run.question(limits, asked, len(waiting))
        self._run = dataclasses.replace(self._run, state=question.state)
        self._hand_out(question)

    def _asked(self) -> Question:
        """The state keeps no trace of a question, which is the same whenever it is asked."""
        self._question = self._question or self._run.question(self._limits)
        return self._question

    def _with_values(self, given: Log) -> Run:
        """The run with these evaluations open. A row that waited for one passes on its number and its source."""
        run, waiting = self._run, self._waiting
        places = pair_up(given.points, waiting.points)
        answered = waiting[places[places >= 0]]
        number, source = given.number.copy(), given.source.copy()
        number[places >= 0], source[places >= 0] = answered.number, answered.source
        run = dataclasses.replace(run, open=run.open[~np.isin(run.open.number, answered.number)])
        return run.with_open(given.with_columns(number=number, source=source))

    def _told_at_once(self, run: Run) -> Run:
        """A value for a row that had failed takes the place of the failure."""
        log, given = run.log, run.untold
        has_failed = ~np.asarray(log.outcomes.is_valid)
        has_failed[has_failed] = given[given.outcomes.is_valid].holds(log.points[has_failed])
        return without_rows(run, has_failed).settled()

    def _told_in_batch(self, run: Run) -> Run:
        """Answers gather until the batch is whole. Rows from elsewhere only join the record."""
        if (run.open.status == Status.WAITING).any():
            return run
        question, self._question = self._asked(), None
        fits = len(run.open) == len(question.x) and (run.answers(question) >= 0).all()
        return run.answered(question, self._limits) if fits else run.settled()
