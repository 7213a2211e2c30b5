import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa
from jbsa import problems
from jbsa.core import scores
from jbsa.learning import archive, design, model, regression
from jbsa.learning.search import search

KEY = jax.random.key(0)
TRAP = problems.shuffled(problems.trap(30), 3)
BLOCKS = sorted(map(tuple, np.sort(np.asarray(TRAP.permutation).reshape(-1, 5)).tolist()))


def random_model(rng, n, count):
    edges = np.full((count, 8), n, np.int32)
    for row in edges[1:]:
        order = rng.integers(1, 6)
        row[:order] = rng.permutation(n)[:order]
    return edges, rng.normal(size=count).astype(np.float32)


def features(x, edges):
    return np.where(np.c_[x, np.ones(len(x), bool)], 1.0, -1.0)[:, edges].prod(2)


def by_row(blocked):
    return np.asarray(blocked).swapaxes(1, 2).ravel()


def test_products_and_the_exact_posterior_agree_with_numpy():
    rng, n, rows = np.random.default_rng(0), 20, 700
    x, values = rng.random((rows, n)) < 0.3, np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows))
    edges, weights = random_model(rng, n, 256)

    @jax.jit
    def products():
        data = archive.data_of(archive.add(archive.empty(n, 2000), x, scores.encode(values)))
        arguments = data, jnp.asarray(edges), jnp.int32(256)
        fit = regression.exact_fit(*arguments, jnp.full(256, 0.5), jnp.zeros(256))
        correlations = design.correlate(*arguments, data.y), design.correlate_neighbours(*arguments, data.y)
        return data.y, design.predict(*arguments, jnp.asarray(weights)), *correlations, fit.weights

    y, predicted, correlations, neighbours, fitted = products()
    y, matrix = by_row(y)[:rows], features(x, edges) * np.isfinite(values)[:, None]
    np.testing.assert_allclose(y, np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)), atol=1e-4)
    np.testing.assert_allclose(by_row(predicted)[:rows], matrix @ weights, atol=1e-3)
    np.testing.assert_allclose(correlations, y @ matrix, atol=1e-3)
    np.testing.assert_allclose(neighbours, matrix.T @ (y[:, None] * (2.0 * x - 1)), atol=1e-3)
    ridge = np.isfinite(values).sum() - 128
    np.testing.assert_allclose(fitted, np.linalg.solve(matrix.T @ matrix + ridge * np.eye(256), y @ matrix), atol=1e-5)


def test_the_search_finds_the_optimum_of_a_model():
    rng, n = np.random.default_rng(1), 12
    edges, weights = random_model(rng, n, 128)
    table = model.blank(n, 128)._replace(edges=edges, weights=weights, chance=np.ones(128, np.float32))
    _, spliced = jax.jit(search)(KEY, table, rng.random((n, 32)) < 0.5, np.zeros(n, bool), np.int32(30))
    every_point = np.array(list(itertools.product([False, True], repeat=n)))
    np.testing.assert_array_equal(spliced, every_point[(features(every_point, edges) @ weights).argmax()])


def on_host(fun, n=30, **options):
    """Host runs of one size share their compiled programs, whatever the function."""
    return jbsa.maximize(fun, n, jit=False, vectorized=True, **options)


def trap(x):
    ones = (x[:, np.asarray(TRAP.permutation)] ^ np.asarray(TRAP.mask)).reshape(len(x), -1, 5).sum(2)
    return np.where(ones == 5, 5, 4 - ones).sum(1)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_solves_a_trap_and_learns_exactly_its_hypergraph(seed):
    result = on_host(trap, target=30, seed=seed)
    assert result.nfev <= 1276
    graph, x = result.hypergraph, np.random.default_rng(0).random((100, 30)) < 0.5
    assert set(graph.variables) == {
        e for block in BLOCKS for k in range(1, 6) for e in itertools.combinations(block, k)
    }
    assert sorted(graph.groups) == BLOCKS
    assert graph.accuracy > 0.999
    np.testing.assert_allclose(graph(x), trap(x), atol=0.02)
    np.testing.assert_allclose(jax.jit(lambda graph, x: graph(x))(graph, x), trap(x), atol=0.02)


def test_a_hypergraph_is_in_the_users_sign_and_serves_as_a_prior():
    graph = jbsa.minimize(lambda x: 1e9 - 7 * trap(x), 30, jit=False, vectorized=True, max_evaluations=900).hypergraph
    x = np.random.default_rng(0).random((100, 30)) < 0.5
    np.testing.assert_allclose(graph(x), 1e9 - 7 * trap(x), rtol=0, atol=0.2)
    assert on_host(trap, target=30, method=jbsa.learning_bsa(30, prior=graph)).nfev <= 8


def test_weights_lie_within_their_stated_errors():
    rng = np.random.default_rng(0)
    graph = on_host(
        lambda x: trap(x) + 0.5 * rng.normal(size=len(x)), method="learning", max_evaluations=2000
    ).hypergraph
    z = [
        (abs(w) - 6 / 32) / error
        for e, w, error in zip(graph.variables, graph.weights, graph.errors, strict=True)
        if len(e) > 1
    ]
    assert 0.7 < np.std(z) < 1.4
    assert 0.9 < graph.accuracy < 0.99


def test_terms_of_even_order_alone_are_found():
    def folded(x):
        return np.array([1, 0, 0.4, 0.8, 0.4, 0, 1])[x.reshape(len(x), 6, 5).sum(1)].sum(1)

    assert on_host(folded, target=5, max_evaluations=4000).success


def test_what_no_model_explains_is_left_to_other_sources():
    assert on_host(lambda x: np.exp(trap(x) / 2.0), target=np.exp(15), max_evaluations=20_000).success
    assert on_host(lambda x: np.cumprod(x, 1).sum(1), target=30, max_evaluations=800).success


def test_no_point_is_evaluated_twice():
    batches = []
    on_host(lambda x: batches.append(x) or trap(x), max_evaluations=6000)
    assert len(np.unique(np.concatenate(batches), axis=0)) == 6000


def test_a_full_archive_and_table_still_give_a_useful_model():
    method = jbsa.learning_bsa(30, archive_size=512, max_edges=128)
    result = on_host(trap, method=method, max_evaluations=3000)
    assert result.state.search.archive.written > 5 * 16
    assert result.hypergraph.accuracy > 0.4
    assert result.fun >= 26


def test_a_large_problem_turns_to_mixing():
    problem = problems.shuffled(problems.trap(600, 4))
    result = jbsa.solve(problem, max_evaluations=150_000)
    assert (result.fun, result.hypergraph) == (600, None)


def test_a_table_with_biased_and_correlated_columns_is_fitted():
    rng = np.random.default_rng(0)
    x = rng.random((600, 12)) < 0.25
    x[:, 1] = x[:, 0] ^ (rng.random(600) < 0.2)
    y = 3 * x[:, [0, 4, 7]].all(1) - 2 * (x[:, 2] ^ x[:, 9]) + x[:, 11] + 0.05 * rng.normal(size=600)
    y[::50] = np.nan
    graph = jbsa.fit_hypergraph(x, y)
    assert graph.groups == [(0, 4, 7), (2, 9), (11,)]
    assert graph.accuracy > 0.98
    assert jbsa.fit_hypergraph(x, rng.normal(size=600)).accuracy < 0.1
