"""How well the default method searches, and its hypergraph."""

import itertools

import jax
import numpy as np
import pytest
from hosts import MIXED, Logged, potts
from quality import SEEDS, assert_reaches, search, uniform_rows

import jbsa
from jbsa import problems
from jbsa.core.platform import forms

TRAP = problems.shuffled(problems.trap(30), 3)
ORDER, MASK = np.asarray(TRAP.permutation), np.asarray(TRAP.mask)
BLOCKS = sorted(map(tuple, np.sort(ORDER.reshape(-1, 5)).tolist()))
HYPEREDGES = {edge for block in BLOCKS for order in range(1, 6) for edge in itertools.combinations(block, order)}
UNIFORM = np.random.default_rng(0).random((1000, 30)) < 0.5


def disguised(x):
    return x[:, ORDER] ^ MASK


def trap(x):
    ones = disguised(x).reshape(len(x), -1, 5).sum(2)
    return np.where(ones == 5, 5, 4 - ones).sum(1)


def test_a_trap_is_solved_and_its_hypergraph_learned_exactly_from_the_runs_own_rows():
    results = [search(trap, target=30, seed=seed) for seed in SEEDS]
    assert all(result.success for result in results)
    assert np.median([result.nfev for result in results]) <= 700
    assert max(trap(uniform_rows(30, 2500, seed)).max() for seed in SEEDS) < 30

    graphs = (result.hypergraph for result in results)
    majority = len(SEEDS) // 2 + 1
    exact = list(itertools.islice((graph for graph in graphs if set(graph.variables) == HYPEREDGES), majority))
    assert len(exact) == majority
    for graph in exact:
        assert sorted(graph.groups) == BLOCKS
        np.testing.assert_allclose(graph(UNIFORM), trap(UNIFORM), atol=0.02)
    np.testing.assert_allclose(jax.jit(lambda graph, x: graph(x))(exact[0], UNIFORM), trap(UNIFORM), atol=0.02)


def test_the_log_has_every_evaluation_in_order_with_its_source_and_none_twice():
    fun = Logged(trap)
    log = search(fun, max_evaluations=700, x0=UNIFORM[0]).log
    np.testing.assert_array_equal(log.x, np.concatenate(fun.points))
    np.testing.assert_array_equal(log.to_frame()["value"], np.concatenate(fun.values))
    assert len(np.unique(log.x, axis=0)) == 700
    assert log.sources[:2].tolist() == ["given", "uniform"]
    assert set(log.sources[6:100]) == {"GaussianProcess"}
    assert log.sources[log.values.argmax()] == "Hyperedges"


def test_observed_rows_are_used_and_not_counted():
    fun = Logged(trap)
    result = search(fun, observed=(UNIFORM, trap(UNIFORM)), target=30)
    assert result.success
    assert result.nfev == len(np.concatenate(fun.points)) == len(result.log) - 1000 <= 8
    assert result.hypergraph.accuracy > 0.999


def test_a_linear_function_takes_little_more_than_its_size():
    worth = np.random.default_rng(0).normal(size=30)
    assert_reaches(lambda x: x @ worth, worth[worth > 0].sum() - 1e-9, within=60)


def test_a_rare_peak_is_found_above_a_noisy_floor():
    """Nine rows in ten show only noise. A model that stretches that noise settles on the luckiest of them."""
    noise = np.random.default_rng(0).exponential(0.02, 2**14)

    def landscape(x):
        return np.exp(0.9 * ((x ^ MASK[:14]).sum(1) - 14)) + noise[x @ 2 ** np.arange(14)]

    assert_reaches(landscape, 1, within=200, n=14)


@pytest.mark.parametrize(
    ("spoil", "target"),
    [
        (lambda x, y: y - 1e4 * (disguised(x)[:, [0, 5]] == 0).all(1), 30),
        (lambda x, y: np.where(x @ np.arange(30) % 50 == 1 + (~MASK @ ORDER) % 49, -1e9, y), 30),
        (lambda x, y: np.where(y == 30, np.nan, y), 29),
    ],
    ids=["a penalty", "a rare sentinel", "a failure at the optimum"],
)
def test_huge_and_invalid_values_cost_little(spoil, target):
    assert_reaches(lambda x: spoil(x, trap(x)), target, within=1100)


def test_it_learns_where_a_constraint_is_broken():
    worth, weight = np.random.default_rng(0).uniform(1, 2, (2, 30))
    room, best_first = weight.sum() / 3, np.argsort(weight / worth)
    greedy = worth[best_first][np.cumsum(weight[best_first]) <= room].sum()
    options = {"violation": lambda x: x @ weight - room, "max_evaluations": 150}
    results = [search(lambda x: x @ worth, seed=seed, **options) for seed in SEEDS]
    assert np.median([(result.log.violations[50:] == 0).mean() for result in results]) > 0.3
    assert np.median([result.fun for result in results]) > 0.95 * greedy

    is_feasible = UNIFORM @ weight <= room
    assert is_feasible.mean() < 0.05
    assert (UNIFORM @ worth)[is_feasible].max() < 0.95 * greedy


def test_a_hypergraph_is_in_the_users_sign_and_serves_as_a_prior():
    graph = jbsa.minimize(lambda x: 1e9 - 7 * trap(x), 30, jit=False, vectorized=True, max_evaluations=900).hypergraph
    np.testing.assert_allclose(graph(UNIFORM), 1e9 - 7 * trap(UNIFORM), rtol=0, atol=0.2)
    assert_reaches(trap, 30, within=8, method=jbsa.auto_bsa(30, prior=graph))


def test_groups_that_are_known_in_advance_give_a_good_hypergraph_from_few_rows():
    entries = np.random.default_rng(0).normal(size=(6, 32))

    def tables(x):
        return entries[np.arange(6), x[:, ORDER].reshape(len(x), 6, 5) @ 2 ** np.arange(5)].sum(1)

    def accuracy(graphs):
        return np.median(
            [1 - np.mean((graph(UNIFORM) - tables(UNIFORM)) ** 2) / tables(UNIFORM).var() for graph in graphs]
        )

    rows = [uniform_rows(30, 260, seed) for seed in range(3)]
    method = jbsa.learning_bsa(30, prior=BLOCKS)
    assert (
        accuracy(search(tables, method=method, observed=(x, tables(x)), max_evaluations=1).hypergraph for x in rows)
        > 0.8
    )
    assert accuracy(jbsa.fit_hypergraph(x, tables(x), prior=BLOCKS) for x in rows) > 0.8
    assert accuracy(jbsa.fit_hypergraph(x, tables(x)) for x in rows) < 0.6


def test_a_full_archive_and_table_still_give_a_useful_model():
    method = jbsa.learning_bsa(30, archive_size=512, max_edges=128)
    results = [search(trap, method=method, max_evaluations=1600, seed=seed) for seed in SEEDS[:5]]
    states = [result.state.search.states[0] for result in results]
    assert {(int(state.progress.num_rows), state.model.terms.size) for state in states} == {(512, 128)}
    assert np.median([state.progress.accuracy for state in states]) > 0.4
    assert np.median([result.fun for result in results]) >= 28
    assert np.median([trap(uniform_rows(30, 1600, seed)).max() for seed in SEEDS]) < 26


def test_the_revision_rate_spaces_the_fits():
    def sizes_fitted(rate):
        fitted = set()

        def note(result):
            fitted.add(int(result.state.search.states[0].progress.num_rows))

        search(lambda x: np.sin(x @ ORDER), method=jbsa.learning_bsa(30, revision_rate=rate), callback=note)
        return len(fitted - {0})

    assert sizes_fitted(1.0) <= 7  # doublings from 64 rows to 2,500
    assert sizes_fitted(0.1) >= 20


def test_terms_of_even_order_alone_are_found():
    def folded(x):
        return np.array([1, 0, 0.4, 0.8, 0.4, 0, 1])[disguised(x).reshape(len(x), 5, 6).sum(2)].sum(1)

    assert_reaches(folded, 5, within=4000)


def test_what_no_model_explains_is_left_to_other_sources():
    assert_reaches(lambda x: np.cumprod(disguised(x), 1).sum(1), 30, within=800)
    assert_reaches(lambda x: np.exp(trap(x) / 2.0), np.exp(15), within=20_000)


def test_categories_and_orders_are_modelled():
    best = potts(np.array(list(itertools.product(*map(range, MIXED.sizes))))).max()
    indices = jbsa.Space([5, 4, range(10), range(5)])
    assert_reaches(potts, best, within=40, n=indices)  # of 1,000 points


@pytest.mark.parametrize(("method", "best"), [("mixing", 20), ("paper", 16)])
def test_the_other_methods_take_a_space(method, best):
    """Random search finds a best of 15 or 16 too, so the rows are also judged by the ninth decile of their values."""
    space = jbsa.Space([3, 5, 1, 4, 2] * 4)
    wanted = np.resize([2, 4, 0, 1, 0, 0, 3, 0, 3, 1], 20)
    quantiles = []
    for seed in SEEDS:
        fun = Logged(lambda x: (x == wanted).sum(1))
        search(fun, space, method=method, max_evaluations=3000, seed=seed)
        quantiles.append(np.quantile(np.concatenate(fun.values), [0.9, 1]))
    assert (np.median(quantiles, 0) >= [14, best]).all()
    assert np.quantile(fun.fun(uniform_rows(space, 3000, 0)), 0.9) < 14
    assert all((x < space.sizes).all() and (x >= 0).all() for x in fun.points)
    assert fun.points[-1].dtype == np.int32

    result = search(fun, space, method=method, max_evaluations=500)
    assert (np.diff(result.log.values) > 0).all()
    assert fun(result.log.x).tolist() == result.log.values.tolist()
    assert fun(result.x[None]) == result.fun


def test_a_large_space_is_searched_without_a_model():
    worth = np.random.default_rng(0).normal(size=2100)
    assert_reaches(lambda x: x @ worth, worth[worth > 0].sum() - 1e-9, within=2600, n=2100)
    assert search(lambda x: x @ worth, 2100, max_evaluations=50).hypergraph is None


def test_the_forms_for_accelerators_solve_a_trap():
    with forms("wide"):
        assert_reaches(trap, 30, within=700, seeds=SEEDS[:5])


def test_seeds_are_solved_side_by_side_in_one_program():
    result = jbsa.maximize(TRAP, 30, num_seeds=len(SEEDS), max_evaluations=1500)
    assert result.success.all()
    assert np.median(result.nfev) <= 700
    assert len({tuple(log.x[0]) for log in result.log}) == len(SEEDS)
    assert [len(log) for log in result.log] == result.nfev.tolist()
