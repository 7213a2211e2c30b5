"""What `solve` does by default with known terms."""

import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa
from jbsa import problems
from jbsa.api import paced
from jbsa.problems.penalties import grouped
from jbsa.search.annealing import Annealing

N = 13
ALL = np.array(list(itertools.product([False, True], repeat=N)))
MATRIX = np.random.default_rng(0).integers(-99, 99, (N, N))
VALUES = np.einsum("bi,ij,bj->b", ALL, MATRIX, ALL)
QUBO = problems.qubo(MATRIX)


def test_a_small_problem_is_enumerated_and_proven():
    result = jbsa.solve(QUBO, max_evaluations=2**N)
    assert (result.fun, result.nfev, result.proven) == (VALUES.min(), 2**N, True)
    assert jbsa.solve(QUBO, num_seeds=2).proven.tolist() == [True, True]


def test_nothing_is_proven_by_a_run_that_stops_early():
    assert not jbsa.solve(QUBO, callback=lambda result: True).proven
    assert not jbsa.solve(QUBO, target=0).proven
    short = jbsa.solve(QUBO, max_evaluations=64)
    assert (short.fun, short.proven) == (VALUES.min(), False)


def test_reaching_the_bound_is_a_proof_and_an_infeasible_point_has_none():
    assert jbsa.solve(problems.maxsat(3, [[1, 2], [-1], [3]])).proven
    assert not jbsa.solve(problems.maxsat(3, [[1], [-1], [3]], hard=[1, 1, 0])).proven


def test_warm_starts_hide_no_point():
    """They take the place of the first rows, one of which is the optimum here."""
    result = jbsa.solve(problems.qubo(abs(MATRIX) + 1), x0=ALL[5:9])
    assert (result.fun, result.nfev, result.proven) == (0, 2**N + 4, True)


def test_constraints_are_enumerated_too():
    result = jbsa.solve(QUBO, num_ones=(2, 3), violation=lambda x: x[0] * 1)
    allowed = np.isin(ALL.sum(1), (2, 3))
    assert (result.fun, result.nfev, result.proven) == (VALUES[allowed & ~ALL[:, 0]].min(), allowed.sum(), True)


def test_a_checkpoint_goes_on_with_the_method_that_made_it(tmp_path):
    jbsa.solve(QUBO, checkpoint=tmp_path / "annealed", max_evaluations=64)
    assert jbsa.solve(QUBO, checkpoint=tmp_path / "annealed", patience=2**N, target=VALUES.min()).nfev == 64
    path = tmp_path / "enumerated"
    jbsa.solve(QUBO, checkpoint=path, callback=lambda result: True)
    assert jbsa.solve(QUBO, checkpoint=path, max_evaluations=5000).nfev == 5000
    result = jbsa.solve(QUBO, checkpoint=path)
    assert (result.fun, result.nfev, result.proven) == (VALUES.min(), 2**N, True)
    with pytest.raises(jbsa.CheckpointError):
        jbsa.solve(problems.qubo(-MATRIX), checkpoint=path)


@pytest.mark.parametrize(("unit", "penalty"), [(1, 1e3), (1, 1e8), (1e-7, 1)])
def test_costs_survive_beside_penalties_at_any_scale(unit, penalty):
    costs = unit * np.random.default_rng(1).random(N)
    problem = problems.qubo(np.diag(costs) + penalty * (1 - 8 * np.eye(N)))  # four ones
    result = jbsa.solve(problem)
    assert set(np.flatnonzero(result.x)) == set(np.argsort(costs)[:4])
    assert result.fun == problem(result.x)
    assert result.fun + 16 * penalty == pytest.approx(np.sort(costs)[:4].sum(), abs=1e-6 * unit)


def test_integers_past_32_bits_are_annealed_exactly():
    weights = 2**55 + np.arange(29)
    result = jbsa.solve(problems.maxcut(30, [(0, k) for k in range(1, 30)], weights), max_evaluations=64)
    assert result.fun == sum(weights.tolist())


def tour_qubo(distances, order):
    same, penalty = np.eye(len(distances)), 2 * distances.max()
    matrix = np.kron(distances, np.roll(same, 1, 1)) + penalty * (np.kron(same, 1 - same) + np.kron(1 - same, same))
    matrix -= 2 * penalty * np.eye(len(matrix))
    return problems.qubo(matrix[np.ix_(order, order)], offset=2 * len(distances) * penalty)


def test_a_shuffled_tour_is_solved_by_exchanges():
    """Cities on a circle are best visited in turn."""
    rng = np.random.default_rng(0)
    cities = np.exp(2j * np.pi * np.sort(rng.random(14)))
    distances = np.rint(1000 * abs(cities[:, None] - cities))
    result = jbsa.solve(tour_qubo(distances, rng.permutation(14**2)), max_evaluations=64)
    assert result.fun == np.roll(distances, 1, 1).trace()


@pytest.mark.parametrize("square", [True, False])
def test_moves_on_groups_lose_what_the_qubo_does(square):
    rng, same = np.random.default_rng(0), np.eye(4)
    clashes = np.kron(same, 1 - same) + square * np.kron(1 - same, same)
    matrix = np.pad(100 * (clashes - (1 + square) * np.eye(16)), (0, 0 if square else 2))
    matrix += rng.integers(-9, 9, matrix.shape) * (matrix <= 0)
    problem = problems.qubo(-matrix, sense="max")

    @jax.jit
    def flip_one_by_one(problem):
        target = problem.target(rough=True)
        chains = target.init(rng.random((problem.n, 1)) < 0.5)
        losses = target.losses(chains)[:, 0]

        def after(row):
            only = lambda first, count: jnp.where(first + jnp.arange(count) == row, jnp.inf, -jnp.inf)[:, None]  # noqa: E731
            return target.position(target.sweep(chains, only))[:, 0]

        return target.position(chains)[:, 0], losses, jax.lax.map(after, jnp.arange(target.rows))

    x, losses, moved = flip_one_by_one(grouped(problem))
    assert (moved[:, :16].reshape(-1, 4, 4).sum(2) == 1).all()
    assert len(np.unique(moved, axis=0)) >= (6 if square else 14)
    np.testing.assert_array_equal(losses, problem(x) - problem(moved))


def test_a_penalty_on_the_number_of_ones_is_kept_by_exchanges():
    """Choosing 6 of 24 is too large to enumerate by default, and a single flip sees only the penalty."""
    costs = np.random.default_rng(0).normal(size=(24, 24))
    chosen = np.array(list(itertools.combinations(range(24), 6)))
    result = jbsa.solve(problems.qubo(costs + 1e6 * (1 - 12 * np.eye(24)), offset=36e6), max_evaluations=64)
    assert result.fun == pytest.approx(costs[chosen[:, :, None], chosen[:, None]].sum((1, 2)).min(), abs=1e-6)


def test_chance_cliques_in_a_large_dense_matrix_are_passed_over():
    rng = np.random.default_rng(0)
    for matrix in rng.normal(size=(600, 600)), rng.integers(2, size=(600, 600)):
        assert grouped(problems.qubo(np.triu(matrix, 1) - np.eye(600))) is None


def test_cliques_that_are_not_one_hot_do_no_harm():
    """Each triangle may have at most one, and any two triangles that both have one pay for it."""
    triangles = np.kron(np.eye(8), np.ones((3, 3)))
    problem = problems.qubo(np.triu(np.where(triangles, 100, 3), 1) - 4 * np.eye(24))
    assert grouped(problem) is not None
    assert jbsa.solve(problem, max_evaluations=64).fun == -5


@pytest.mark.parametrize("num_ones", [9, (0, 5), (14, 20), (4, 18)])
@pytest.mark.parametrize("density", [0.15, 1])
def test_annealing_keeps_the_number_of_ones_and_finds_the_best(density, num_ones):
    rng = np.random.default_rng(0)
    problem = problems.qubo(rng.integers(-40, 40, (20, 20)) * (rng.random((20, 20)) < density))
    result = jbsa.solve(problem, num_ones=num_ones, max_evaluations=128)
    assert isinstance(result.algorithm, Annealing)
    assert np.min(num_ones) <= result.x.sum() <= np.max(num_ones)
    assert result.fun == jbsa.solve(problem, num_ones=num_ones).fun


def test_a_count_that_exchanges_cannot_keep_is_searched_as_a_black_box():
    weights = np.random.default_rng(0).permutation(24) + 1
    problem = problems.maxsat(24, [*([v] for v in range(1, 25)), range(1, 24)], [*weights, 0], np.arange(25) == 24)
    result = jbsa.solve(problem, num_ones=5, max_evaluations=200)
    assert (type(result.algorithm).__name__, result.fun) == ("AutoBSA", np.arange(20).sum())


def test_one_anneal_takes_the_time_that_is_left(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(paced, "time", types.SimpleNamespace(perf_counter=lambda: 1000.0 * next(ticks)))
    plans = []

    def search(method, **options):
        plans.append(method.generations)
        return jbsa.maximize(
            problem, 25, method=method, **options | {"max_evaluations": method.num_chains * (method.generations or 9)}
        )

    problem = problems.spin_glass(25)
    result = paced.anneal_well(search, problem, {"max_seconds": 40_000})
    assert plans == [0, 32]  # a generation takes a tick, and 35 were left
    assert result.state.search.length == result.algorithm.stretch  # the long anneal ended with the last generation
