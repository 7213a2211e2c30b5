"""The README's picture: the best value against evaluations, beside the peers."""

import argparse
import sys
from functools import partial

import numpy as np
from benchmark_evaluations import gomea_values
from matplotlib.figure import Figure
from suite import data_folder, instance

import jbsa

sys.path.insert(0, str(data_folder() / "real"))
import compare
import gp
import tasks

TRAP_BUDGET = 100_000


def mean_scores() -> dict[str, np.ndarray]:
    """Over the tasks, on the scale of `benchmark_real.py`."""
    methods = {"jbsa": compare.default_method, "Gaussian process": gp.maximize, "random search": compare.random_search}
    curve = partial(compare.curve, make=tasks.make, seeds=range(10))
    curves = np.array([[curve(method, name=name) for name in tasks.NAMES] for method in methods.values()])
    zero, one = curves[2, :, 99, None], curves[1, :, -1, None]
    return dict(zip(methods, ((curves - zero) / (one - zero)).mean(1), strict=True))


def trap_values() -> dict[str, np.ndarray]:
    def median_best(runs: list) -> np.ndarray:
        bests = [np.maximum.accumulate(values[:TRAP_BUDGET]) for values in runs]
        return np.median([np.pad(best, (0, TRAP_BUDGET - len(best)), "edge") for best in bests], 0)

    problems = [instance("trap5_90", run) for run in range(5)]
    return {
        "jbsa": median_best([jbsa.maximize(p, 90, seed=run).log.values for run, p in enumerate(problems)]),
        "gomea": median_best([gomea_values(p, run, TRAP_BUDGET) for run, p in enumerate(problems)]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="progress.png")
    path, figure = parser.parse_args().path, Figure((8, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for ax, curves, colours in (right, trap_values(), "03"), (left, mean_scores(), "017"):
        for (label, values), colour in zip(curves.items(), colours, strict=True):
            ax.semilogx(np.arange(len(values))[9:] + 1, values[9:], color=f"C{colour}", label=label)
        ax.legend(frameon=False, loc="lower right")
    left.set(
        title=f"{len(tasks.NAMES)} landscapes and standard tasks",
        xlabel="evaluations",
        ylabel="mean score of the best value",
    )
    right.set(title="shuffled trap-5, 90 bits", xlabel="evaluations", ylabel="median best value")
    figure.savefig(path, dpi=110)
