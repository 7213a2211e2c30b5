"""The black-box benchmark rows, freshly shuffled for each run, and a count of evaluations to the optimum."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jbsa
from jbsa import problems

PAPER_SIZES = 15, 30, 45, 90, 120, 150, 180
PAPER_EVALUATIONS = {
    "deceptive3": (1360, 1680, 22600, 46500, 62400, 83000, 101400),
    "trap5": (1260, 1800, 24200, 46800, 73600, 95500, 127800),
}
RUNS = 10


def data_folder() -> Path:
    if "JBSA_DATA" not in os.environ:
        raise SystemExit("Set JBSA_DATA to the folder that holds instances/ and suite/; see docs/benchmarks.md.")
    return Path(os.environ["JBSA_DATA"])


def instance(row: str, run: int) -> jbsa.Problem:
    """A row such as trap5_180. Published rows take their five instances in turn."""
    if re.match("nks1|spin|uf", row):
        spec = json.loads((data_folder() / "suite" / f"{row}_{run % 5 + 1}.json").read_text())
        terms = [(term["vars"], term["table"]) for term in spec["terms"]]
        problem: jbsa.Problem = problems.hyperedge_sum(spec["n"], terms, optimum=spec["optimum"])
    else:
        problem = problems.named(row.replace("_", ":"))
    return problems.shuffled(problem, seed=run)


def target_of(problem: jbsa.Problem) -> float:
    """The optimum, less room for float32 rounding."""
    return float(problem.optimum) - 1e-4  # type: ignore[arg-type]


def evaluations_to_optimum(
    make: Callable[[int], jbsa.Problem], method: Any, budget: int, runs: range = range(RUNS)
) -> np.ndarray:
    """For each run, the evaluations up to the end of the batch that held the optimum; inf if none did."""
    counts = []
    for run in runs:
        problem = make(run)
        result = jbsa.maximize(
            problem, problem.n, method=method, seed=run, target=target_of(problem), max_evaluations=budget
        )
        counts.append(result.nfev if result.success else np.inf)
    return np.array(counts)


def cell(counts: np.ndarray, average: Callable[[np.ndarray], Any] = np.median) -> str:
    """The average if every run was solved, else how many were."""
    solved = np.isfinite(counts)
    return f"{average(counts):,.0f}" if solved.all() else f"{solved.sum()} of {len(counts)} solved"


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")
