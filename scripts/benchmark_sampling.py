"""The worst error of a marginal, with guided and with plain moves: 16 chains, 200 warm-up steps, 400 draws."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax
from suite import RUNS, print_header, print_row

import jbsa


def every_point(n: int) -> np.ndarray:
    return np.array(list(itertools.product([False, True], repeat=n)))


def black_box(x: jax.Array, problem: jbsa.Problem) -> jax.Array:
    return problem(x)


def trap(run: int) -> tuple[Callable[..., Any], tuple[Any, ...], float, np.ndarray]:
    problem = jbsa.problems.shuffled(jbsa.problems.trap(30), run)
    share = softmax(2.5 * np.asarray(jbsa.problems.trap(5)(every_point(5)))) @ every_point(5)[:, 0]
    marginals = np.empty(30)
    marginals[np.asarray(problem.permutation)] = np.where(problem.mask, 1 - share, share)
    return black_box, (problem,), 2.5, marginals


def log_evidence(x: jax.Array, gram: jax.Array, correlations: jax.Array) -> jax.Array:
    """Of a regression on the chosen columns of 100 rows, under Zellner's prior with g = 100."""
    explained = (x * correlations) @ jnp.linalg.solve(jnp.outer(x, x) * gram + jnp.diag(1.0 - x), x * correlations)
    return -x.sum() / 2 * np.log(101) - 99 / 2 * jnp.log1p(-100 / 101 * explained)


def regression(run: int) -> tuple[Callable[..., Any], tuple[Any, ...], float, np.ndarray]:
    """Fifteen columns, of which five nearly repeat five others."""
    rng = np.random.default_rng(run)
    columns = rng.normal(size=(100, 15))
    columns[:, 10:] = columns[:, :5] + 0.1 * rng.normal(size=(100, 5))
    table = np.c_[columns, columns[:, :4] @ [1, -1, 0.7, 0.4] + rng.normal(size=100)]
    moments = np.corrcoef(table.T)
    args = moments[:15, :15], moments[15, :15]
    logs = jax.jit(jax.vmap(log_evidence, (0, None, None)))(every_point(15), *args)
    return log_evidence, args, 1.0, softmax(np.asarray(logs, float)) @ every_point(15)


if __name__ == "__main__":
    print_header("Target", "Method", "Median of runs", "Worst run", "Most evaluations")
    for make, method in itertools.product([trap, regression], ["auto", "metropolis"]):
        errors, counts = [], []
        for run in range(RUNS):
            fun, args, beta, marginals = make(run)
            options = {"args": args, "beta": beta, "method": method, "seed": run, "num_warmup": 200, "num_draws": 400}
            samples = jbsa.sample(fun, len(marginals), **options)
            errors.append(abs(samples.marginals - marginals).max())
            counts.append(samples.nfev)
        print_row(make.__name__, method, f"{np.median(errors):.3f}", f"{max(errors):.3f}", f"{max(counts):,}")
