"""Measured landscapes and standard tasks at small budgets, beside a Gaussian process; and five plates on GB1."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from suite import data_folder, print_header, print_row

import jbsa

sys.path.insert(0, str(data_folder() / "real"))
import compare
import tasks

GB1_OPTIMUM = 8.761966


def plates(seed: int, path: Path) -> list[float]:
    """The best value after each of five plates of 96, as a share of the optimum."""
    measure, shares = tasks.make("gb1", seed)[1], []
    jbsa.Optimizer(jbsa.Space([20] * 4), seed=seed).save(path)
    for _ in range(5):
        optimizer = jbsa.Optimizer.load(path)
        optimizer.tell([measure(row) for row in optimizer.ask(96)])
        optimizer.save(path)
        shares.append(optimizer.result.fun / GB1_OPTIMUM)
    return shares


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["tasks", "plates"], help="tasks or plates")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if "tasks" in options.tables:
        scores = compare.scores(compare.default_method, seeds=range(options.first_seed, options.first_seed + 10))
        print_header("Task", *(f"{who}, {budget}" for who in ("jbsa", "GP") for budget in compare.BUDGETS))
        for name, row in zip([*tasks.NAMES, "**Mean**"], [*scores, scores.mean(0)], strict=True):
            print_row(name, *(f"{score:.2f}" for score in row.ravel()))
    if "plates" in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            runs = np.array([plates(options.first_seed + run, Path(folder, "gb1.npz")) for run in range(30)])
        print_header("Plate", *map(str, range(1, 6)))
        errors = runs.std(0, ddof=1) / len(runs) ** 0.5
        print_row("Share of the optimum", *(f"{m:.3f} ± {e:.3f}" for m, e in zip(runs.mean(0), errors, strict=True)))
