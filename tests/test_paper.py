import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa

KEY = jax.random.key(0)
N, SIZE = 12, 40
pytestmark = pytest.mark.usefixtures("quick_compile")


def generation(algorithm, state, index):
    ask_key, tell_key = jax.random.split(jax.random.fold_in(KEY, index))
    population, _, state = jax.jit(algorithm.ask)(ask_key, state)
    fitness = np.asarray(population) @ 2 ** np.arange(N)
    state, _ = jax.jit(algorithm.tell)(tell_key, state, population, fitness)
    members, values = map(np.asarray, state.search.edges.masks(N))
    population = np.asarray(population)
    matches = ((population[None] == values[:, None]) | ~members[:, None]).all(2).sum(1)
    return state, population[np.argsort(-fitness, kind="stable")], members, values, matches


def test_two_generations_follow_the_paper():
    algorithm = jbsa.paper_bsa(N, population_size=SIZE, order=2, truncation=0.25)
    selected = np.arange(SIZE) % 10
    state, ranked, members, values, matches = generation(algorithm, algorithm.init(KEY), 0)
    assert (members.sum(1) == 2).all()
    np.testing.assert_array_equal(values, ranked[selected] & members)
    np.testing.assert_allclose(state.search.posterior, matches / matches.sum(), rtol=1e-5)

    prior = np.asarray(state.search.posterior)
    likeliest = np.argsort(-prior, kind="stable")
    state, ranked, grown, grown_values, matches = generation(algorithm, state, 1)
    assert (grown >= members[likeliest]).all()
    assert grown.sum() > members.sum()
    np.testing.assert_array_equal(
        grown_values, np.where(members[likeliest], values[likeliest], ranked[selected] & grown)
    )
    expected = matches * prior[likeliest]
    np.testing.assert_allclose(state.search.posterior, expected / expected.sum(), rtol=1e-5)


def test_a_user_prior_weighs_the_first_hyperedges():
    algorithm = jbsa.paper_bsa(N, population_size=SIZE, prior=lambda edges: jnp.where(edges.orders == 3, 1.0, 0.0))
    state, _, members, _, matches = generation(algorithm, algorithm.init(KEY), 0)
    expected = matches * (members.sum(1) == 3)
    np.testing.assert_allclose(state.search.posterior, expected / expected.sum(), rtol=1e-5)


def test_it_stops_at_the_first_converged_population():
    batches = []
    result = jbsa.maximize(
        lambda x: batches.append(x) or x @ np.arange(30) % 7, 30, method="paper", jit=False, vectorized=True
    )
    agreed = [(np.maximum(x.sum(0), 100 - x.sum(0)) >= 95).all() for x in batches]
    assert result.reason == "converged"
    assert agreed == [False] * (len(batches) - 1) + [True]
