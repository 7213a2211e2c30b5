"""jbsa as an algorithm for IOHexperimenter."""

import dataclasses
from typing import Any

from jbsa.api.optimize import maximize, minimize
from jbsa.core.extras import require
from jbsa.drivers.result import Result

ioh = require("ioh", "ioh")


@dataclasses.dataclass
class IohAlgorithm:
    """Call it on an ioh problem over bits, or give it to `ioh.Experiment`.

    Attributes:
        max_evaluations: The budget of each run, which also ends once ioh reports the optimum as found.
        method: As for `jbsa.maximize`.
        seed: Of the next run. Each call advances it, so repetitions differ.

    >>> problem = ioh.get_problem("OneMax", 1, 30, ioh.ProblemClass.PBO)
    >>> IohAlgorithm(max_evaluations=500)(problem).fun
    30.0
    """

    max_evaluations: int = 10_000
    method: Any = "auto"
    seed: int = 0

    def __call__(self, problem: Any) -> Result:
        if (
            isinstance(problem, ioh.problem.RealSingleObjective)
            or min(problem.bounds.lb) != 0
            or max(problem.bounds.ub) != 1
        ):
            raise ValueError("problem must be an ioh problem over bits")
        optimize = maximize if problem.meta_data.optimization_type == ioh.OptimizationType.MAX else minimize
        self.seed += 1
        return optimize(
            lambda rows: problem(rows.astype(int).tolist()),
            problem.meta_data.n_variables,
            method=self.method,
            seed=self.seed - 1,
            max_evaluations=self.max_evaluations,
            callback=lambda _: problem.state.optimum_found,
            jit=False,
            vectorized=True,
            progress=False,
        )

    def __str__(self) -> str:
        return f"jbsa-{self.method if isinstance(self.method, str) else type(self.method).__name__}"
