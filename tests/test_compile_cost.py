"""Ceilings on the size of the traced default method, since compile time grows with it.

A ceiling is about a tenth above the count. Raise one only for something that is worth users' waiting.
"""

import functools

import jax
import jax.numpy as jnp
import pytest

import jbsa
from jbsa.core import jax_compat
from jbsa.core.control import TRACED
from jbsa.data.outcomes import Outcomes
from jbsa.search.sources.source import ROUND, Context, Evaluated, Refit

KEY, N = jax.random.key(0), 90


def equations(fun, *args):
    return len(list(jax_compat.equations(jax.make_jaxpr(fun)(*args).jaxpr)))


@functools.cache
def default_method():
    algorithm = jbsa.auto_bsa(N)
    return algorithm, jax.eval_shape(algorithm.init, KEY).search


def stage_equations(name, stage):
    algorithm, search = default_method()
    number = algorithm.source_names.index(name)

    def traced(key, algorithm, search):
        source, state = algorithm.sources[number], search.states[number]
        context = Context(domain=algorithm.domain, archive=search.archive, incumbent=search.incumbent, noisy=False)
        rows = jnp.zeros((ROUND, algorithm.domain.width), jnp.int32)
        evaluated = Evaluated(rows, Outcomes.invalid(ROUND).on_device(), jnp.ones(ROUND, bool), search.incumbent)
        last = {"propose": (), "update": (evaluated,), "refit": (Refit(TRACED, None, None),)}[stage]
        return getattr(source, stage)(key, state, context, *last)

    return equations(traced, KEY, algorithm, search)


def search_equations(budget):
    return equations(
        lambda key, w: jbsa.maximize(jnp.dot, N, args=(w,), seed=key, max_evaluations=budget).x, KEY, jnp.ones(N)
    )


@pytest.mark.parametrize(
    ("name", "stage", "ceiling"),
    [
        ("GaussianProcess", "refit", 2000),
        ("Hyperedges", "propose", 170),
        ("Hyperedges", "update", 630),
        ("Hyperedges", "refit", 5900),
        ("Local", "propose", 360),
        ("Local", "update", 370),
        ("Niches", "propose", 420),
        ("Niches", "update", 330),
    ],
)
def test_each_stage_stays_below_its_ceiling(name, stage, ceiling):
    assert ceiling / 2 < stage_equations(name, stage) <= ceiling


@pytest.mark.parametrize(("budget", "ceiling"), [(100, 4200), (3000, 12600)])
def test_a_search_traces_only_what_its_budget_can_reach(budget, ceiling):
    assert ceiling / 2 < search_equations(budget) <= ceiling
