import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jbsa
from jbsa import problems
from jbsa.api import on_host
from jbsa.core.platform import forms
from jbsa.drivers import runs
from jbsa.hypergraph import bits
from jbsa.problems.dense import DenseQuadratic
from jbsa.problems.quadratic import from_entries
from jbsa.problems.sparse import SparseQuadratic
from jbsa.search.enumeration import numbered

KEY, N = jax.random.key(0), 8
EVERY_POINT = np.array(list(itertools.product([False, True], repeat=N)))
RING = [(i, (i + 1) % N) for i in range(N)] + [(0, 4)]


@pytest.fixture(params=["narrow", "wide"])
def form(request):
    with forms(request.param):
        yield


def small_problem(kind):
    rng = np.random.default_rng(1)
    clauses = [(1 + rng.permutation(N)[:k]) * rng.choice([-1, 1], k) for k in [1, 2, 2, 3, 3, 3, 5, 8] * 2]
    tables = [(rng.permutation(N)[:k], rng.integers(4, size=2**k)) for k in (1, 2, 3, 3, 4)]
    makers = {
        "cut": lambda: problems.maxcut(N, RING, rng.integers(-2, 3, len(RING))),
        "wide spins": lambda: problems.ising(N, RING, rng.integers(-300, 300, len(RING)), rng.integers(-99, 99, N)),
        "float spins": lambda: problems.shuffled(
            problems.ising(N, RING, rng.normal(size=len(RING)), rng.normal(size=N))
        ),
        "dense": lambda: problems.qubo(rng.normal(size=(N, N))),
        "clauses": lambda: problems.maxsat(N, clauses, rng.integers(1, 4, len(clauses))),
        "tables": lambda: problems.hyperedge_sum(N, tables, sense="min"),
    }
    return makers[kind]()


@pytest.mark.parametrize("kind", ["cut", "wide spins", "float spins", "dense", "clauses", "tables"])
def test_a_fixed_temperature_gives_the_boltzmann_law(kind, form):
    """Any wrong gain, term update or colouring shifts the law of the final states."""
    problem = small_problem(kind)
    values = np.asarray(problem(EVERY_POINT), float) * (1 if problem.sense == "max" else -1)
    beta = 0.8 / values.std()
    expected = np.exp(beta * values) / np.exp(beta * values).sum()
    keys = jax.random.split(KEY, 200)
    x, reported = jax.lax.map(lambda key: jbsa.anneal(key, problem, betas=np.full(60, beta)), keys)
    np.testing.assert_array_equal(reported, problem(x))
    counts = np.bincount(np.asarray(x).reshape(-1, N) @ 2 ** np.arange(N)[::-1], minlength=2**N)
    assert stats.chisquare(counts, expected * counts.sum()).pvalue > 1e-4


@pytest.mark.parametrize("kind", ["cut", "spin", "binary"])
def test_packed_chains_make_exactly_the_moves_that_their_losses_allow(kind):
    rng = np.random.default_rng(0)
    edges = np.unique(np.sort(rng.integers(40, size=(150, 2)), 1), axis=0)
    weights, linear = rng.integers(-1, 2, len(edges)), rng.integers(-9, 9, 40) * (kind != "cut")
    problem, x = from_entries("", kind, 40, edges, weights, linear, sense="min"), rng.random((40, 64)) < 0.5

    def swept(target, allowed):
        return target.position(
            target.sweep(target.init(x), lambda first, count: allowed[..., first:, :][..., :count, :])
        )

    def both():
        target = problem.target()
        allowed = jnp.asarray(rng.choice([0, 1, 2, 3, 5, 8, 127], (target.rows, 64)), jnp.int8)
        planes = jnp.stack([bits.pack((allowed.T >> k) & 1).T for k in range(7)])
        assert target.packed().chains_a_word == 32
        return swept(target, allowed), swept(target.packed(), planes)

    with forms("wide"):
        plain, packed = jax.jit(both)()
    np.testing.assert_array_equal(plain, packed)
    assert 0.3 < (plain != x).mean() < 0.9


def test_packed_chains_have_the_boltzmann_law_and_do_not_repeat_each_other():
    problem, count = problems.shuffled(problems.ising(N, RING, [1, -1, 1] * 3, [0, 1, 0, -2] * 2)), 2**15 + 40
    with forms("wide"):
        x = np.asarray(jbsa.anneal(KEY, problem, num_chains=count, betas=np.full(60, 0.25))[0])
    expected = np.exp(-0.25 * np.asarray(problem(EVERY_POINT), float))
    counts = np.bincount(x @ 2 ** np.arange(N)[::-1], minlength=2**N)
    assert stats.chisquare(counts, expected / expected.sum() * count).pvalue > 1e-4
    assert largest_correlation(x[:, 0] ^ x[:, 1] ^ x[:, 4] ^ x[:, 5]) < 6


def largest_correlation(series):
    """Between entries at any distance, in standard errors."""
    count = len(series)
    power = abs(np.fft.rfft(series - series.mean(), 2 * count)) ** 2
    return abs(np.fft.irfft(power)[1:count] / series.var() / np.sqrt(np.arange(count - 1, 0, -1))).max()


def test_chains_are_independent(form):
    problem = problems.spin_glass(64)
    anneal = jax.jit(lambda keys: jax.lax.map(lambda key: jbsa.anneal(key, problem, betas=np.full(20, 0.4))[1], keys))
    values = np.asarray(anneal(jax.random.split(KEY, 1000)), float)
    assert 0.8 < 64 * values.mean(1).var() / values.var() < 1.2


@pytest.mark.parametrize("count", [2048, 2**15 + 40])
def test_no_chain_repeats_another_at_any_distance(count):
    problem = problems.maxcut(N, RING, np.linspace(-1, 1, len(RING)))
    x = np.asarray(jbsa.anneal(KEY, problem, num_chains=count, betas=np.ones(60))[0])
    assert largest_correlation(x[:, 0] ^ x[:, 1] ^ x[:, 4] ^ x[:, 5]) < 6


def test_a_hub_overflows_no_accumulator(form):
    star = problems.maxcut(301, [(0, leaf) for leaf in range(1, 301)])
    assert (jbsa.anneal(KEY, star, num_sweeps=50)[1] >= 298).all()


def test_a_long_clause_overflows_no_counter(form):
    problem = problems.maxsat(300, [range(-300, 0), *([k] for k in range(1, 301))], [1000] + [1] * 300)
    assert jbsa.anneal(KEY, problem, num_sweeps=200)[1].min() == 1


def test_hard_clauses_hold_at_the_end():
    rng = np.random.default_rng(0)
    conflicts = -1 - np.array([rng.permutation(N)[:2] for _ in range(10)])
    problem = problems.maxsat(
        N, [*conflicts, *([k + 1] for k in range(N))], rng.integers(1, 999, 18), np.arange(18) < 10
    )
    x, values = jbsa.anneal(KEY, problem, num_sweeps=200)
    assert not problem.violation(x).any()
    assert values.min() == problem(EVERY_POINT)[problem.violation(EVERY_POINT) == 0].min()


def test_whole_hyperedges_flip_so_that_traps_are_solved():
    table = [5 if u == 5 else 4 - u for u in map(int.bit_count, range(32))]
    problem = problems.hyperedge_sum(100, [(range(k, k + 5), table) for k in range(0, 100, 5)], optimum=100)
    result = jbsa.solve(problems.shuffled(problem))
    assert (result.fun, result.reason) == (100, "target")
    assert result.nit < 5


@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_the_temperatures_follow_the_weights(scale):
    glass = problems.spin_glass(100)
    scaled = problems.ising(100, glass.pairs, scale * np.asarray(glass.couplings) * np.pi, sense="max")
    x, _ = jbsa.anneal(KEY, scaled, num_sweeps=300)
    assert glass(x).mean() >= jbsa.anneal(KEY, glass, num_sweeps=300)[1].mean() - 1


def test_the_temperatures_pass_over_penalties_to_reach_the_costs():
    """Independent sets of a path: the size of the penalty should not matter, and a descent alone finds 18.4."""
    mild, harsh = (
        jbsa.anneal(KEY, problems.qubo(penalty * np.eye(41, k=1) - np.eye(41)), num_chains=512)[1].mean()
        for penalty in (3, 1e4)
    )
    assert harsh < mild + 0.3 < -19


def test_the_temperatures_serve_two_scales_at_once():
    weak, strong = problems.spin_glass(64), problems.spin_glass(16, 1)
    pairs, couplings = np.r_[weak.pairs, strong.pairs + 64], np.r_[weak.couplings, 10**5 * strong.couplings]
    x, _ = jbsa.anneal(KEY, problems.ising(80, pairs, couplings, sense="max"))
    assert weak(x[:, :64]).mean() > jbsa.anneal(KEY, weak)[1].max() - 1
    assert strong(x[:, 64:]).min() == strong(numbered(jnp.arange(2**16), [2] * 16)).max()


@pytest.mark.parametrize("kind", ["float spins", "dense", "clauses"])
def test_the_default_ends_in_a_local_optimum_and_explicit_betas_do_not(kind):
    problem = small_problem(kind)

    def best_gain(x):
        return (problem.sign * (problem(x[:, None] ^ np.eye(N, dtype=bool)) - problem(x)[:, None])).max()

    assert best_gain(jbsa.anneal(KEY, problem, num_sweeps=1)[0]) <= 0
    assert best_gain(jbsa.anneal(KEY, problem, betas=[0.1])[0]) > 0


@pytest.mark.parametrize("kind", ["float spins", "dense", "tables"])
def test_chains_start_where_told_and_keep_their_clamps(kind):
    problem, clamp = small_problem(kind), {1: True, 6: 0}
    allowed = EVERY_POINT[EVERY_POINT[:, 1] & ~EVERY_POINT[:, 6]]
    best = allowed[np.argmax(problem.sign * problem(allowed))]
    x, values = jbsa.anneal(KEY, problem, num_sweeps=100, clamp=clamp)
    assert (x[:, [1, 6]] == np.array([True, False])).all()
    assert (problem.sign * values).max() == problem.sign * problem(best)
    assert (jbsa.anneal(KEY, problem, betas=[np.inf], x0=best, clamp=clamp)[0] == best).all()


def test_a_cold_sweep_feels_a_weight_that_16_bits_would_round_away():
    fields = np.r_[1e-7, -1e-7, np.random.default_rng(0).normal(size=98)]
    problem = problems.ising(100, [], [], fields)
    assert problem.rounds_well
    assert (jbsa.anneal(KEY, problem, betas=[np.inf] * 2, x0=fields > 0)[0] == (fields < 0)).all()


def test_fields_that_cancel_in_64_bits_are_annealed_right():
    """Variable 0 is pinned, and its huge pull on each of the others is all but cancelled by their own field."""
    costs = np.random.default_rng(0).normal(size=30)
    problem = problems.ising(31, [(0, k) for k in range(1, 31)], np.full(30, 1e9), np.r_[-1e12, costs - 1e9])
    x, values = jbsa.anneal(KEY, problem, num_sweeps=20)
    assert (x == np.r_[True, costs < 0]).all()
    np.testing.assert_allclose(values + 1e12, -abs(costs).sum(), atol=1e-3)


def test_traced_weights_vmap_and_an_optax_schedule():
    def best(weights):
        problem = problems.maxcut(N, RING, weights)
        return jbsa.anneal(KEY, problem, num_sweeps=50, betas=optax.linear_schedule(0.1, 9, 50))[1].max()

    weights = np.random.default_rng(0).integers(-5, 5, (3, len(RING)))
    expected = [problems.maxcut(N, RING, row)(EVERY_POINT).max() for row in weights]
    np.testing.assert_array_equal(jax.vmap(best)(jnp.asarray(weights)), expected)


def test_a_problem_built_for_a_cpu_sweeps_on_an_accelerator_in_loops_of_known_length():
    built = [small_problem(kind) for kind in ("cut", "dense", "clauses", "tables")]
    built.append(problems.hyperedge_sum(jbsa.Space([3, 4]), [([0, 1], np.arange(12).reshape(3, 4))]))
    with forms("narrow"):
        assert "while[" in str(jax.make_jaxpr(jbsa.anneal)(KEY, built[0]))
    with forms("wide"), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        for problem in built:
            assert "while[" not in str(jax.make_jaxpr(jbsa.anneal)(KEY, problem))
        assert jbsa.anneal(KEY, built[-1], betas=[0, 9, 9])[1].min() == 11


def test_graphs_of_one_shape_share_a_program_on_a_cpu():
    def structure(seed):
        edges = np.random.default_rng(seed).permutation(np.stack(np.triu_indices(200, 1), 1))[:900]
        leaves, tree = jax.tree.flatten(problems.maxcut(200, edges))
        return tree, [(leaf.shape, leaf.dtype) for leaf in leaves]

    with forms("narrow"):
        assert structure(0) == structure(1) == structure(2)


def test_memory_follows_the_terms():
    def size(n):
        edges = np.random.default_rng(0).integers(n, size=(3 * n, 2))
        problem = problems.maxcut(n, np.r_[edges, [(0, k) for k in range(n // 10)]])
        assert isinstance(problem, SparseQuadratic)
        return sum(leaf.nbytes for leaf in jax.tree.leaves(problem))

    assert size(20_000) < 12 * size(2_000)
    assert isinstance(small_problem("dense"), DenseQuadratic)


@pytest.mark.parametrize(("options", "ends"), [({}, [1, 3, 30]), ({"target": -999}, [1, 3, 6, 11, 19, 30])])
def test_the_anneals_of_solve_grow_and_the_last_ends_with_the_budget(options, ends, monkeypatch):
    problem, seen, after = dataclasses.replace(problems.spin_glass(64), sense="min"), [], runs.Run.after_chunk
    monkeypatch.setattr(on_host, "MAX_CHUNK", 1)
    monkeypatch.setattr(
        runs.Run, "after_chunk", lambda run, state, *rest: seen.append(state) or after(run, state, *rest)
    )
    result = jbsa.solve(problem, max_evaluations=30 * jbsa.annealer(problem).num_chains, **options)
    assert [state.generation for state in seen if state.search.done == 0] == ends
    assert problem(result.x) == result.fun == result.history.best_value.min() < -70


def test_a_black_box_is_refused():
    with pytest.raises(ValueError, match="terms are known"):
        jbsa.anneal(KEY, problems.trap(10))


@pytest.mark.parametrize(
    "path", ["gset/G11.txt", "satlib/uf250-01.cnf", "wcnf/auctions_wt-cat_sched_60_70_0003.txt.wcnf"]
)
def test_published_optima_are_reached(data, path):
    best = {"g": 564, "s": 0, "w": 61169}[path[0]]
    assert jbsa.solve(jbsa.read(data / "instances" / path), target=best).success
