"""What a search returns."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbsa.core import checks
from jbsa.core.pytrees import concatenate, pytree, static, take
from jbsa.data import log as logs
from jbsa.data.log import Kind, Status, packed
from jbsa.data.outcomes import Outcomes
from jbsa.drivers.history import History
from jbsa.drivers.limits import Stop
from jbsa.drivers.observed import Given
from jbsa.drivers.pure_run import Ended
from jbsa.drivers.runs import Run, logged
from jbsa.search import racing
from jbsa.search.algorithm import Algorithm, State
from jbsa.search.posterior import hypergraph_of
from jbsa.space.space import Space

_MESSAGES = {
    Stop.RUNNING: "still running",
    Stop.TARGET: "reached the target",
    Stop.BUDGET: "spent the budget of evaluations",
    Stop.CONVERGED: "the search converged",
    Stop.PATIENCE: "ran out of patience: the best point had stopped improving",
    Stop.TIME: "reached the time limit",
    Stop.INTERRUPT: "interrupted",
    Stop.CALLBACK: "stopped by the callback",
    Stop.ERROR: "stopped by an exception",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Log:
    """What was evaluated, in order, `observed` rows first. Methods other than the two that model every row give
    only their improvements.

    Attributes:
        x: The rows: an array, or a list of rows of labels.
        values: Theirs, in the user's sign; NaN for a row that failed.
        violations: How far each breaks the constraints; zero if it is feasible, and NaN if it failed.
        sources: The name of what proposed each, such as "GaussianProcess"; "given" if none of the method's sources did.
    """

    values: np.ndarray
    violations: np.ndarray
    sources: np.ndarray
    _indices: np.ndarray = dataclasses.field(repr=False)
    _space: Space = dataclasses.field(repr=False)

    @classmethod
    def of(cls, rows: logs.Log, algorithm: Algorithm, sense: str, is_integral: bool) -> "Log":
        is_valid = rows.outcomes.is_valid
        values = _values(rows.outcomes, is_integral, sense)
        return cls(
            values=values if is_valid.all() else np.where(is_valid, values, np.nan),
            violations=np.where(is_valid, rows.outcomes.violation, np.nan).astype(float),
            sources=logs.names_of(rows.source, algorithm.source_names),
            _indices=rows.x(algorithm.variables),
            _space=algorithm.variables,
        )

    @functools.cached_property
    def x(self) -> Any:
        return self._space.decode(self._indices)

    def __len__(self) -> int:
        return len(self.values)

    def to_frame(self) -> Any:
        """A pandas table: the variables, then `value` and `violation`, with an underscore if that name is taken."""
        frame = self._space.to_frame(self._indices)
        for name, column in ("value", self.values), ("violation", self.violations):
            while name in frame:
                name += "_"
            frame[name] = column
        return frame


@dataclasses.dataclass(frozen=True, eq=False)
class HostRuns:
    """The runs behind a result from the host. It is compared by identity, so that it can be static."""

    runs: tuple[Run, ...]


class TracedRun(NamedTuple):
    """What lies behind a result from a trace."""

    algorithm: Algorithm
    observed: Given | None
    ended: Ended

    @property
    def log(self) -> logs.Log:
        state, reports = self.ended.state, self.ended.reports
        if reports is None:
            return logs.Log.of(packed(np.asarray(state.best_x)[None]), state.best_outcome[None], Status.TOLD)
        rows = logged(reports, Outcomes.invalid(), Kind.DOUBLE)
        return rows if self.observed is None else concatenate(self.observed.as_log(Status.OBSERVED), rows)


@pytree
class Result:
    """The outcome of `maximize`, `minimize` or `solve`, as a pytree. With `num_seeds`, each field has a leading axis.

    Attributes:
        x: The best point, in the form that the function takes: JAX arrays under jit, and otherwise NumPy's or labels.
        fun: Its value, in the user's sign; NaN if no valid point was seen.
        stderr: Zero; or, with `noisy=True`, the standard error of `fun`, which is then a mean of fresh values.
        feasible: Whether it is valid and breaks no constraint.
        violation: How far it breaks them; zero if feasible.
        nfev: The number of evaluations.
        ninvalid: How many of them were NaN or infinite.
        nit: The number of generations.
        success: Whether `x` is feasible and, if a target was given, reaches it.
        proven: Whether every point was compared, so that no point is better.
        sense: "max" or "min".
        seconds: The time that the call took, compilation included; None for a traced call.

    >>> import jbsa
    >>> result = jbsa.maximize(lambda x: x.sum(), 10, method="mixing", target=10)
    >>> result.fun, result.reason, int(result.history.best_value[-1])
    (10, 'target', 10)
    """

    x: Any
    fun: Any
    stderr: Any
    feasible: Any
    violation: Any
    nfev: Any
    ninvalid: Any
    nit: Any
    success: Any
    proven: Any = False
    seconds: Any = None
    sense: str = static()
    _stop: Any
    _traced: TracedRun | None = None
    _host: HostRuns | None = static(default=None)

    @property
    def reason(self) -> Any:
        """Why the run ended: "target", "budget", "time", "patience", "callback", "converged", "interrupt" or "error".

        After a traced call it is a code of `jbsa.Stop`.
        """
        return self._stop if self._host is None else _texts(lambda stop: Stop(stop).name.lower(), self._stop)

    @property
    def message(self) -> Any:
        """The reason as a sentence."""
        return _texts(_message, self._stop, self.violation, self.nfev)

    @functools.cached_property
    def history(self) -> History:
        """The `History` by generation. Seeds that stopped early repeat their last entry."""
        if self._host is None:
            return self._traced.ended.history  # type: ignore[union-attr]
        records = [run.records.whole() for run in self._host.runs]
        longest = max(len(own.evaluations) for own in records)
        histories = []
        for run, own in zip(self._host.runs, records, strict=True):
            index = np.minimum(np.arange(longest), len(own.evaluations))
            evaluations = np.append(own.evaluations, run.state.evaluations)[index]
            best = concatenate(own.best_outcome, run.state.best_outcome.on_host()[None])[index]
            histories.append(History(evaluations, _values(best, _is_integral(run), self.sense), best.is_feasible))
        return History(*map(np.stack, zip(*histories, strict=True))) if np.ndim(self.nfev) else histories[0]

    @property
    def state(self) -> Any:
        """The last `State`, which `jbsa.run` can continue with `result.algorithm`; a list with `num_seeds`."""
        return self._traced.ended.state if self._traced else self._each(lambda run, state: state)

    @property
    def algorithm(self) -> Any:
        """The algorithm, with the call's options; a list with `num_seeds`."""
        return self._traced.algorithm if self._traced else self._each(lambda run, state: run.algorithm)

    @functools.cached_property
    def log(self) -> Any:
        """The `Log`; a list with `num_seeds`."""

        def log_of(run: Run | TracedRun, state: State) -> Log:
            is_integral = not run.is_fractional if isinstance(run, Run) else self.fun.dtype.kind in "iu"
            return Log.of(run.log, run.algorithm, self.sense, is_integral)

        return self._each(log_of)

    @functools.cached_property
    def hypergraph(self) -> Any:
        """The `Hypergraph` of the log, or None for a method that has no model; a list with `num_seeds`."""
        return self._each(lambda run, state: hypergraph_of(run.algorithm, state, self.sense))

    def _each(self, part: Callable[[Run | TracedRun, State], object]) -> Any:
        """A part of the one run, or nested lists of those of the seeds."""
        if self._host is not None:
            parts = [part(run, run.state) for run in self._host.runs]
            return parts if np.ndim(self.nfev) else parts[0]
        if self._traced is None or checks.is_traced(self):
            raise TypeError("the log and the hypergraph are made on the host: return the result from jit first")
        on_host = jax.device_get(self)
        if np.ndim(self.nfev):
            return [take(on_host, lane)._each(part) for lane in range(len(self.nfev))]
        return part(on_host._traced, on_host.state)

    def __repr__(self) -> str:
        if checks.is_traced(self) or not isinstance(self.nfev, int | np.ndarray | jax.Array):
            return "Result(...)"
        algorithm = self._traced.algorithm if self._traced else self._host.runs[0].algorithm  # type: ignore[union-attr]
        goal = f"{self.sense}imum over {algorithm.n} {'bits' if algorithm.space is None else 'variables'}"
        if np.ndim(self.nfev):
            low, middle, high = np.percentile(self.fun, [0, 50, 100])
            stops = ", ".join(
                f"{n} {Stop(why).name.lower()}"
                for why, n in zip(*np.unique_counts(np.asarray(self._stop)), strict=True)
            )
            lines = {
                "fun": f"median {middle:g}, from {low:g} to {high:g}",
                "success": f"{self.success.sum()} of {self.success.size} seeds",
                "nfev": f"median {np.median(self.nfev):,.0f}",
                "stopped": stops,
            }
        else:
            text = bit_text(self.x) if algorithm.space is None else str(algorithm.space.decode(self.state.best_x))
            lines = {
                "fun": f"{self.fun:.6g} ± {self.stderr:.2g}" if self.stderr else str(self.fun),
                "x": text if len(text) <= (72 if algorithm.space is None else 400) else text[:69] + "...",
                "nfev": f"{self.nfev:,}" + f", of which {self.ninvalid:,} invalid" * bool(self.ninvalid),
                "message": self.message,
            }
        head = f"Result: search for a {goal}" + ("" if self.seconds is None else f", {self.seconds:.1f} s")
        return "\n".join([head, *(f"  {name:8} {line}" for name, line in lines.items())])


def bit_text(x: Any) -> str:
    return (np.asarray(x, np.uint8) + ord("0")).tobytes().decode()


def _texts(text: Callable[..., str], *fields: Any) -> Any:
    texts = np.vectorize(text, otypes=[object])(*map(np.asarray, fields))
    return texts.astype(str) if texts.ndim else texts.item()


def _message(stop: int, violation: float, evaluations: int) -> str:
    if violation == math.inf:
        return (
            _MESSAGES[Stop(stop)]
            + "; nothing valid was found"
            + ": every value was NaN or infinite" * bool(evaluations)
        )
    return _MESSAGES[Stop(stop)] + "; no feasible point was found" * bool(violation > 0)


def _is_integral(run: Run) -> bool:
    return not run.is_fractional and not run.algorithm.noisy


def _values(outcomes: Outcomes, is_integral: bool, sense: str) -> np.ndarray:
    """Exact integers where the objective is integral, unless one is invalid or is a mean that is not whole."""
    floats = np.asarray(outcomes.values(np.float64, sense))
    are_whole = is_integral and outcomes.is_valid.all() and not (floats % 1).any()
    return np.asarray(outcomes.values(np.int64, sense)) if are_whole else floats


@dataclasses.dataclass(frozen=True)
class Reporter:
    """Turns runs into a `Result`."""

    sense: str
    batched: bool
    needs_target: bool
    jit: bool = False

    def __call__(self, runs: list[Run], seconds: float, recompute: Callable[[Any], Any] | None = None) -> Result:
        runs = [run.settled() for run in runs]
        rows = [self._fields(run, recompute) for run in runs]
        fields: dict[str, Any] = (
            {name: np.array([row[name] for row in rows]) for name in rows[0]} if self.batched else rows[0]
        )
        x = runs[0].algorithm.variables.decode(fields["x"], self.jit)
        fields["x"] = jnp.asarray(x) if self.jit and isinstance(x, np.ndarray) else x
        return Result(**fields, sense=self.sense, seconds=seconds, _host=HostRuns((*runs,)))

    def _fields(self, run: Run, recompute: Callable[[Any], Any] | None) -> dict[str, Any]:
        state, best = run.state, run.state.best_outcome.on_host()
        valid, feasible = bool(best.is_valid), bool(best.is_feasible)
        value = _values(best[None], _is_integral(run), self.sense).item() if valid else math.nan
        fraction, exponent = (0, 0) if state.race is None else racing.standard_error(jax.device_get(state.race), np)
        return {
            "x": np.asarray(state.best_x),
            "fun": recompute(state.best_x) if recompute and valid else value,
            "stderr": math.ldexp(fraction, int(exponent)),
            "feasible": feasible,
            "violation": float(best.violation),
            "nfev": int(state.evaluations),
            "ninvalid": int(state.invalid),
            "nit": int(state.generation),
            "success": feasible and (run.stop == Stop.TARGET or not self.needs_target),
            "proven": False,
            "_stop": int(run.stop),
        }
