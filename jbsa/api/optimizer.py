"""A stateful ask/tell object, for evaluations that happen elsewhere."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np
from jax import Array

from jbsa.algorithms.base import Algorithm
from jbsa.api import checkpoint, host_stepper
from jbsa.api.host_objective import real_vector
from jbsa.api.host_stepper import Question
from jbsa.api.result import Reporter, Result
from jbsa.api.runs import start_runs, with_stop
from jbsa.api.settings import algorithm_of, identity_of, limits_of
from jbsa.core import checks
from jbsa.drivers.limited import Stop


class Optimizer:
    """Hands out bit strings and takes back their values, with any time, or a restart of Python, in between.

    Args:
        n: The number of variables.
        sense: "max" or "min".
        method, seed, x0, max_evaluations, target, patience, num_ones, noisy: As for `maximize`, which makes the same
            choices given the same values.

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
        n: int,
        *,
        sense: str = "max",
        method: str | Algorithm = "auto",
        seed: int | Array = 0,
        x0: Any = None,
        max_evaluations: int | None = None,
        target: float | None = None,
        patience: int | None = None,
        num_ones: int | tuple[int | None, int | None] | None = None,
        noisy: bool = False,
    ) -> None:
        n, key = checks.num_variables(n), checks.prng_key("seed", seed)
        self._sense, self._began = checks.one_of("sense", sense, ("max", "min")), time.perf_counter()
        algorithm = algorithm_of(method, n, num_ones, noisy)
        stops = {"max_evaluations": max_evaluations, "target": target, "patience": patience}
        self._limits = limits_of(algorithm, sense, x0=x0, **stops)  # type: ignore[arg-type]
        self._identity = {"kind": "Optimizer", **identity_of(algorithm, sense, key, self._limits)}
        name = method if isinstance(method, str) else None
        options = {"n": n, "sense": sense, "method": name, "num_ones": num_ones, "noisy": noisy, **stops}
        self._options = jax.tree.map(lambda value: value.item() if hasattr(value, "item") else value, options)
        self._run = start_runs(key, algorithm, sense, 1)[0]
        self._question: Question | None = None
        self._asked = False

    @property
    def done(self) -> bool:
        """Whether the run has ended; `result.message` says why."""
        while self._question is None and self._run.stop == Stop.RUNNING:
            self._question = host_stepper.ask(self._run, self._limits)
            if not len(self._question.rows):
                self._answer(self._question, [], None)
        return self._question is None

    def ask(self) -> np.ndarray:
        """A Boolean (k, n) array of points to evaluate. Until `tell`, asking again gives the same rows."""
        if self.done or self._question is None:
            raise RuntimeError(f"the run has ended: {self.result.message}")
        self._asked = True
        return self._question.rows

    def tell(self, values: Any, violations: Any = None) -> None:
        """Give one value for each row of the last `ask`, in its order. NaN marks a point that failed."""
        if not self._asked or self._question is None:
            raise RuntimeError("tell needs the rows of an ask, and none are waiting")
        size = len(self._question.rows)
        excess = None if violations is None else real_vector("violations", violations, size, "hold")
        self._answer(self._question, real_vector("values", values, size, "hold"), excess)

    def _answer(self, question: Question, values: list[Any], violations: list[Any] | None) -> None:
        run = host_stepper.tell(self._run, self._limits, self._sense, question, values, violations)
        self._run, self._question, self._asked = run, None, False

    @property
    def result(self) -> Result:
        """The `Result` so far."""
        report = Reporter(self._sense, batched=False, needs_target=self._options["target"] is not None)
        return report([self._run], time.perf_counter() - self._began)

    def save(self, path: Any) -> None:
        """Write everything, the rows that wait for values included, atomically and without pickle."""
        question = self._question
        arrays = checkpoint.pack_runs([dataclasses.replace(self._run, state=question.state) if question else self._run])
        extras = {"population": question and question.population, "x0": self._limits.starts}
        arrays |= {name: array for name, array in extras.items() if array is not None}
        header = {"identity": self._identity, "options": self._options, "asked": self._asked}
        checkpoint.write(checks.output_path("path", path), header, arrays)

    @classmethod
    def load(cls, path: Any, **changes: Any) -> "Optimizer":
        """Read a saved optimizer.

        Pass a new `max_evaluations`, `target` or `patience` to extend it, and `method` again if that was an object.
        """
        path = checks.output_path("path", path)
        header, arrays = checkpoint.read(path)
        checkpoint.check_identity(path, header, {"kind": "Optimizer"})
        options = header["options"] | {"seed": header["identity"]["seed"], "x0": arrays.get("x0")} | changes
        if options["method"] is None:
            raise ValueError(f"{path} was saved with an algorithm object; pass it again as method")
        optimizer = cls(**options)
        checkpoint.check_identity(path, header, optimizer._identity)
        run = optimizer._run = checkpoint.unpack_runs(path, arrays, optimizer._run.algorithm)[0]
        if "population" in arrays:
            optimizer._question, optimizer._asked = Question(arrays["population"], run.state), header["asked"]
        else:
            optimizer._run = with_stop(run, optimizer._limits)
        return optimizer
