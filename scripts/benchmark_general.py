"""The default method beside a (1+1) EA on objectives that are not sums of small terms."""

import argparse
from collections.abc import Callable

import ioh
import numpy as np
from sklearn.datasets import load_digits
from suite import RUNS, print_header, print_row

import jbsa

Batch = Callable[[np.ndarray], np.ndarray]


def one_plus_one(fun: Batch, n: int, budget: int, seed: int) -> np.ndarray:
    """The best value after each evaluation. A mutation that flips nothing is drawn again, so none is wasted."""
    rng = np.random.default_rng(seed)
    x = rng.random(n) < 0.5
    best = [fun(x[None])[0]]
    while len(best) < budget:
        if (flips := rng.random(n) < 1 / n).any():
            value = fun((x ^ flips)[None])[0]
            x = x ^ flips if value >= best[-1] else x
            best.append(max(value, best[-1]))
    return np.array(best)


def ours(fun: Batch, n: int, budget: int, seed: int, optimum: float) -> np.ndarray:
    """The same record. The search does not know its budget, so one run serves every shorter budget."""
    values: list[float] = []

    def logged(x: np.ndarray) -> np.ndarray:
        values.extend(fun(x))
        return np.array(values[-len(x) :])

    jbsa.maximize(logged, n, seed=seed, max_evaluations=budget, target=optimum, jit=False, vectorized=True)
    return np.pad(np.maximum.accumulate(values), (0, budget - len(values)), mode="edge")


def pbo(number: int, run: int) -> tuple[Batch, float]:
    """Instances 2 to 50 are shifted, and 51 to 100 permuted. Each also scales its values."""
    problem = ioh.get_problem(
        number, instance=2 + run + 50 * (run % 2), dimension=64, problem_class=ioh.ProblemClass.PBO
    )
    return lambda x: np.array(problem(x.astype(int).tolist())), np.inf if number in UNSURE else problem.optimum.y


UNSURE = 18, 22, 24, 25  # ioh gives no optimum for these, or one that can be passed


def knapsack(run: int) -> Batch:
    """100 items, room for half their weight, and a penalty that makes any excess a loss."""
    values, weights = np.random.default_rng(run).integers(1, 101, (2, 100))
    return lambda x: x @ values - 2 * (values / weights).max() * np.maximum(x @ weights - weights.sum() // 2, 0)


def feature_selection(run: int) -> Batch:
    """Held-out accuracy of a nearest-centroid classifier on the digits, less 0.002 for each pixel used."""
    images, labels = load_digits(return_X_y=True)
    train, test = np.array_split(np.random.default_rng(run).permutation(len(labels)), 2)
    centroids = np.array([images[train][labels[train] == digit].mean(0) for digit in range(10)])
    distances = (images[test][:, None] - centroids) ** 2
    return lambda x: ((distances @ x.T).argmin(1) == labels[test, None]).mean(0) - 0.002 * x.sum(1)


def report(name: str, pairs: np.ndarray) -> int:
    """Print the mean results, and return the sign of our lead."""
    lead = pairs[:, 0] - pairs[:, 1]
    sign = 0 if abs(lead.mean()) <= 1e-9 * abs(pairs).mean() else int(np.sign(lead.mean()))
    error = lead.std(ddof=1) / len(lead) ** 0.5
    print_row(name, *(f"{mean:.5g}" for mean in pairs.mean(0)), f"{lead.mean():+.3g} ± {error:.2g}")
    return sign


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pbo", nargs="*", type=int, default=range(1, 26), help="which PBO functions")
    parser.add_argument("--skip-applied", action="store_true")
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--first-run", type=int, default=0, help="start from other instances")
    options = parser.parse_args()
    runs = range(options.first_run, options.first_run + options.runs)
    print_header("Problem", "jbsa", "(1+1) EA", "Lead")
    for make, n in [] if options.skip_applied else [(knapsack, 100), (feature_selection, 64)]:
        records = np.array(
            [(ours(make(run), n, 3000, run, np.inf), one_plus_one(make(run), n, 3000, run)) for run in runs]
        )
        for budget in 200, 500, 3000:
            report(f"{make.__name__}, {budget:,} evaluations", records[:, :, budget - 1])
    signs = []
    for number in options.pbo:
        instances = [(run, *pbo(number, run)) for run in runs]
        pairs = [(ours(f, 64, 5000, run, top)[-1], one_plus_one(f, 64, 5000, run)[-1]) for run, f, top in instances]
        signs.append(report(f"PBO {number}: {ioh.ProblemClass.PBO.problems[number]}", np.array(pairs)))
    print(f"\nPBO: ahead on {signs.count(1)}, level on {signs.count(0)}, behind on {signs.count(-1)}")
