"""Judging a search: by its median over several seeds, beside random search, which must fail the same test."""

import numpy as np

import jbsa

SEEDS = range(10)


def search(fun, n=30, **options):
    """`fun` takes a batch. Spaces of up to 32 bits share their compiled programs."""
    return jbsa.maximize(fun, n, jit=False, vectorized=True, **{"max_evaluations": 2500, **options})


def uniform_rows(n, count, seed):
    if isinstance(n, int):
        return np.random.default_rng([seed, 1]).random((count, n)) < 0.5
    return np.random.default_rng([seed, 1]).integers(n.sizes, size=(count, n.n))


def assert_reaches(fun, target, within, n=30, seeds=SEEDS, **options):
    """Most searches reach the target within so many evaluations, and most random searches do not."""
    by_chance = [(fun(uniform_rows(n, within, seed)) >= target).any() for seed in seeds]
    assert np.mean(by_chance) < 0.5, "random search passes, so the test is too easy"

    majority, outcomes = len(seeds) // 2 + 1, []
    for seed in seeds:
        outcomes.append(bool(search(fun, n, target=target, max_evaluations=within, seed=seed, **options).success))
        if max(outcomes.count(True), outcomes.count(False)) >= majority:  # the other seeds cannot change the median
            break
    assert outcomes.count(True) >= majority, outcomes
