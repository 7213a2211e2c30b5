"""A stateful ask/tell object, for evaluations that happen elsewhere."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jbsa.algorithms.auto import checked_batch_size
from jbsa.algorithms.base import Algorithm
from jbsa.api import archive, files, host_stepper
from jbsa.api.corrections import without_rows
from jbsa.api.identity import check_identity, identity_of
from jbsa.api.models import prediction
from jbsa.api.result import Reporter, Result
from jbsa.api.rules import Rules
from jbsa.api.runs import Paid, Run, among, start_runs, unmatched
from jbsa.api.settings import algorithm_of
from jbsa.api.version1 import read_current
from jbsa.core import checks, scores
from jbsa.core.space import Space
from jbsa.drivers.limited import Limits, Stop
from jbsa.drivers.limits import limits_of, rounded_target
from jbsa.drivers.observed import Evaluations, evaluations_of, in_room, observed_of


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
            self._run = self._run.told(given, counted=False).within(self._limits)
        self._pending = self._last_asked = np.zeros((0, self.space.n), self.space.dtype)
        self._question: host_stepper.Question | None = None  # of a method whose batches are told whole

    @property
    def done(self) -> bool:
        """Whether the run has ended; `result.message` says why."""
        return self._run.stop != Stop.RUNNING and not len(self._last_asked)

    @property
    def pending(self) -> Any:
        """The rows that were asked for and wait for their values."""
        return self.space.decode(self._pending)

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
                self._hand_out(self._next_batch())
            return self.space.decode(self._last_asked)
        algorithm = self._needing_log("ask with k, where or candidates")
        rule = Rules.of(algorithm, where, candidates)
        size = (algorithm.fixed_batch or 8) if k is None else checked_batch_size("k", k, algorithm.points, 0)
        self._hand_out(self._new_rows(size, rule) if size else self._pending[:0])
        return self.space.decode(self._last_asked)

    def tell(self, values: Any, violations: Any = None, *, rows: Any = None) -> None:
        """Give one value for each of `rows`, which by default are those of the last `ask` that still wait.

        Rows may come in any order, asked for or not. A row told more than once is judged by its mean. NaN marks a row
        that failed, until it is told a value. If anything is refused, nothing changes.
        """
        if rows is None and not len(self._last_asked):
            raise RuntimeError("tell needs the rows of an ask, and none are waiting; pass others as rows")
        rows = self.space.decode(self._last_asked) if rows is None else rows
        given = evaluations_of(self._run.algorithm, self._sense, rows, values, violations, "rows")
        limits = self._limits
        if getattr(values, "dtype", None) == np.float32 or (
            isinstance(values, list) and {*map(type, values)} == {np.float32}
        ):
            limits = limits._replace(target=rounded_target(limits.target, np.float32))
        if len(given.x):
            run = self._told_to_log(given) if self._run.algorithm.keeps_log else self._told_in_batch(given)
            self._take(run, limits)
            self._pending, self._last_asked = _less(self._pending, given.x), _less(self._last_asked, given.x)

    def forget(self, rows: Any) -> None:
        """Drop all that is known of these rows, told or waiting. They may be asked again."""
        self._needing_log("forget")
        x = self.space.encode(rows)
        told, waiting = self._run.log.x, self._pending
        if (unknown := ~among(x, np.concatenate([told, waiting]))).any():
            row = unknown.argmax()
            raise ValueError(f"row {row} of rows was neither told nor asked for: {self.space.decode(x[row])!r:.200}")
        self._take(without_rows(self._run, among(told, x)), self._limits)
        self._pending, self._last_asked = (rows[~among(rows, x)] for rows in (waiting, self._last_asked))

    def predict(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """The model's mean and standard deviation of the value at each row, in the user's units. Nothing changes."""
        algorithm, x = self._needing_log("predict"), self.space.encode(rows)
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

    def _take(self, run: Run, limits: Limits) -> None:
        """Go on with a run whose log has changed."""
        self._run = run.within(limits)
        vars(self).pop("_fitted", None)

    def save(self, path: Any) -> None:
        """Write everything, the rows that wait for values included, atomically and without pickle."""
        arrays = archive.pack_runs([self._run]) | {"pending": self._pending, "last_asked": self._last_asked}
        arrays |= {} if self._limits.starts is None else {"x0": self._limits.starts}
        header = {"identity": self._identity, "options": self._options, "scheme": archive.cache_scheme(self._run)}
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
        check_identity(path, header, {"kind": "Optimizer"}, False)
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
        check_identity(path, header, optimizer._identity, header.get("scheme") == archive.cache_scheme(optimizer._run))
        optimizer._run = archive.unpack_runs(path, header, arrays, [optimizer._run])[0].within(optimizer._limits)
        optimizer._pending, optimizer._last_asked = arrays["pending"], arrays["last_asked"]
        return optimizer

    def _needing_log(self, what: str) -> Any:
        if not self._run.algorithm.keeps_log:
            raise ValueError(f'{what} needs method "auto" or "learning", which keep a log')
        return self._run.algorithm

    def _hand_out(self, rows: np.ndarray) -> None:
        self._pending, self._last_asked = np.concatenate([self._pending, rows]), rows

    def _next_batch(self) -> np.ndarray:
        while self._run.stop == Stop.RUNNING:
            if self._run.algorithm.keeps_log:
                if len(rows := self._new_rows(None, None)) or len(self._pending):
                    return rows if len(rows) else self._take_pending()
                self._run = self._run.told(Evaluations(rows, np.zeros((0, 5), np.float32))).within(self._limits)
            elif len(rows := self._asked().rows):
                return rows
            else:
                self._run, self._question = host_stepper.tell(self._run, self._limits, self._asked()), None
        return self._pending[:0]

    def _take_pending(self) -> np.ndarray:
        """Nothing new is left, so the rows that wait are the batch."""
        rows, self._pending = self._pending, self._pending[:0]
        return rows

    def _new_rows(self, size: int | None, rule: Rules | None) -> np.ndarray:
        algorithm, run = self._run.algorithm, self._run
        state = algorithm.with_room(run.state, len(self._pending) + (size or algorithm.batch_size))
        state = algorithm.with_waiting(state, *in_room(self._pending)) if len(self._pending) else state
        options: dict[str, Any] = {} if size is None else {"size": size, "rule": rule}
        limits = self._limits if rule is None else self._limits._replace(starts=None)
        question = host_stepper.ask(dataclasses.replace(run, state=state), limits, **options)
        state = (
            algorithm.with_waiting(question.state, *in_room(self._pending[:0]))
            if len(self._pending)
            else question.state
        )
        self._run = dataclasses.replace(run, state=state._replace(active=run.state.active))
        return question.rows

    def _told_to_log(self, given: Evaluations) -> Run:
        run = self._run
        if run.state.invalid > 0 or run.state.search.log.told > run.state.evaluations:
            x, told, _ = run.log
            run = without_rows(run, ~scores.is_valid(told) & among(x, given.x[scores.is_valid(given.scores)]))
        return run.told(given)

    def _asked(self) -> host_stepper.Question:
        """The state keeps no trace of a question, which is the same whenever it is asked."""
        self._question = self._question or host_stepper.ask(self._run, self._limits)
        return self._question

    def _told_in_batch(self, given: Evaluations) -> Run:
        """Answers gather until the batch is whole. Rows from elsewhere only join the record."""
        kinds = [float if given.fractional else int] * len(given.x)
        run = dataclasses.replace(self._run, paid=(*self._run.paid, *map(Paid, given.x, given.scores, kinds)))
        if len(_less(self._pending, given.x)):
            return run
        question, self._question = self._asked(), None
        fits = len(run.paid) == len(question.rows) and None not in host_stepper.answers(question.rows, run.paid)
        return host_stepper.tell(run, self._limits, question) if fits else run.settled()


def _less(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each of `others` takes away one row like it."""
    return rows[unmatched(map(np.ndarray.tobytes, rows), map(np.ndarray.tobytes, others))]
