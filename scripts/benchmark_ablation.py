"""What each part of the default method is worth: the same runs with that part taken out or replaced."""

import argparse
import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Iterator
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from suite import data_folder, instance, print_header, print_row, target_of

import jbsa
from jbsa.models.hyperedges import beam, parities, regression
from jbsa.models.hyperedges.terms import Terms
from jbsa.search import default
from jbsa.search.sources.hyperedges import Hyperedges
from jbsa.search.sources.source import Source

sys.path.insert(0, str(data_folder() / "real"))
import compare
import gp
import tasks

ROWS = "trap5_90", "spin_100", "uf_50", "folded6_60", "hiff_64", "linear_1000"
BUDGET = 10_000
Patch = contextlib.AbstractContextManager[object]


def with_sources(change: Callable[[list[Source]], list[Source]]) -> Patch:
    usual = default.default_sources
    return mock.patch.object(default, "default_sources", lambda *args: change(usual(*args)))


def without_source(name: str) -> Patch:
    return with_sources(lambda sources: [source for source in sources if type(source).__name__ != name])


def assuming_sparsity(sources: list[Source]) -> list[Source]:
    return [dataclasses.replace(s, assumes_sparsity=True) if isinstance(s, Hyperedges) else s for s in sources]


def without_grower(module: object) -> Patch:
    """Its proposals become copies of the constant term, which the model has already."""
    usual = module.propose

    def propose(*args: object) -> object:
        proposals = usual(*args)
        answers, has_values = proposals.terms
        return proposals._replace(terms=Terms(jnp.full_like(answers, answers.max()), jnp.zeros_like(has_values)))

    return mock.patch.object(module, "propose", propose)


VARIANTS: dict[str, Callable[[], Patch]] = {
    "The default": contextlib.nullcontext,
    "No Gaussian process": lambda: without_source("GaussianProcess"),
    "No hyperedge model": lambda: without_source("Hyperedges"),
    "No local source": lambda: without_source("Local"),
    "No niches": lambda: without_source("Niches"),
    "No test of additivity": lambda: with_sources(assuming_sparsity),
    "No search for parities": lambda: without_grower(parities),
    "No beam search": lambda: without_grower(beam),
    "Cholesky in the search": lambda: mock.patch.object(regression, "conjugate_gradient_fit", regression.cholesky_fit),
}
# These change nothing in the first 256 rows, so they are not scored at small budgets.
LATE = "No niches", "No search for parities", "No beam search", "Cholesky in the search"


@contextlib.contextmanager
def applied(patch: Patch) -> Iterator[None]:
    jax.clear_caches()
    with patch:
        yield


@functools.cache
def scale(name: str) -> tuple[float, float]:
    """The values that score 0 and 1."""
    zero = compare.curve(compare.random_search, tasks.make, name, range(10))[99]
    return zero, compare.curve(gp.maximize, tasks.make, name, range(10))[-1]


def small_budgets(seeds: range) -> np.ndarray:
    curves = np.array([compare.curve(compare.default_method, tasks.make, name, seeds) for name in tasks.NAMES])
    zero, one = np.array([scale(name) for name in tasks.NAMES]).T
    return ((curves[:, [99, 299]].T - zero) / (one - zero)).mean(1)


def evaluations(row: str, run: int) -> float:
    if row.startswith("linear"):
        worth = np.random.default_rng(run).integers(1, 1000, int(row.split("_")[1]))
        terms = [([bit], [0, int(own)]) for bit, own in enumerate(worth)]
        problem = jbsa.problems.shuffled(jbsa.problems.hyperedge_sum(len(worth), terms, optimum=worth.sum()), run)
    else:
        problem = instance(row, run)
    result = jbsa.maximize(problem, problem.n, seed=run, target=target_of(problem), max_evaluations=BUDGET)
    return result.nfev if result.success else np.inf


def search_row(name: str, runs: range, rows: list[str]) -> None:
    with applied(VARIANTS[name]()):
        scores = ["", ""] if name in LATE else [f"{score:.2f}" for score in small_budgets(runs)]
        began = time.process_time()
        medians = [np.median([evaluations(row, run) for run in runs]) for row in rows]
    counts = (f"{median:,.0f}" if np.isfinite(median) else "Not solved" for median in medians)
    print_row(name, *scores, *counts, f"{time.process_time() - began:.0f}")


def fitted_accuracy(runs: range) -> float:
    """R² on uniform rows, of a hypergraph fitted to the log of a search, whose rows are close together."""
    accuracies = []
    for run in runs:
        _, glass = tasks.make("glass25", run)
        log = jbsa.maximize(glass, 25, jit=False, seed=run, max_evaluations=250).log
        fresh = np.random.default_rng(run).random((1000, 25)) < 0.5
        truth = np.array([glass(x) for x in fresh])
        accuracies.append(1 - np.mean((jbsa.fit_hypergraph(log.x, log.values)(fresh) - truth) ** 2) / truth.var())
    return float(np.median(accuracies))


def conjugate_gradients_alone(*args: object) -> regression.Fit:
    fit = regression.conjugate_gradient_fit(*args)
    return fit._replace(root_covariance=jnp.diag(fit.errors))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=[*VARIANTS, "fit"], help="; ".join([*VARIANTS, "fit"]))
    parser.add_argument("--rows", nargs="*", default=ROWS)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    runs = range(options.runs)
    print_header("Method", "Score at 100", "At 300", *options.rows, "CPU s")
    for name in filter(VARIANTS.__contains__, options.variants):
        search_row(name, runs, options.rows)
    if "fit" in options.variants:
        print_header("Regression in fit_hypergraph", "R²")
        print_row("Cholesky", f"{fitted_accuracy(runs):.2f}")
        with applied(mock.patch.object(regression, "cholesky_fit", conjugate_gradients_alone)):
            print_row("Conjugate gradients", f"{fitted_accuracy(runs):.2f}")
