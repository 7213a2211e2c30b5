"""Sweeps, gradient steps, listing and the particle filter, against enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jbsa
from jbsa import problems
from jbsa.core import compiled
from jbsa.core.hash_rng import HashRng
from jbsa.mcmc import rules, target
from jbsa.mcmc.ladder import Ladder
from jbsa.mcmc.samplers import gradient, sweeps
from jbsa.mcmc.samplers.metropolis import Metropolis
from jbsa.mcmc.samplers.sampler import Beta, Candidates, Density
from jbsa.models.hyperedges import guide

KEY, CHAINS, RNG = jax.random.key(0), 4000, np.random.default_rng(0)
BITS, SPACE = jbsa.Space(6), jbsa.Space([3, 2, 4, 1, 3])
TERMS = [(v, RNG.normal(size=SPACE.sizes[v])) for v in ([2, 0], [1, 2, 4], [4], [3, 0], [0, 4])]
HARD, SOFT = [[1, 2], [-1, -2], [3, 4, 5]], [[3, 1], [-3], [4, -6]]  # no single flip joins 10 to 01
PROBLEMS = {
    "graph": problems.ising(6, [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5)], [1, -1, 2, 1, 1], [0, 1, 0, 0, -1, 0]),
    "matrix": problems.qubo(RNG.normal(size=(6, 6))),
    "clauses": problems.maxsat(6, [[1, 2], [-1, 3, -4], [4, 5, 6], [-6], [-2, -5]], [1, 2, 3, 1, 2]),
    "hard clauses": problems.shuffled(problems.maxsat(6, HARD + SOFT, [0, 0, 0, 2, 3, 1], np.arange(6) < 3)),
    "tables": problems.shuffled(problems.hyperedge_sum(6, [(v, RNG.normal(size=8)) for v in ([0, 1, 2], [2, 4, 5])])),
    "sparse clauses": problems.maxsat(6, [[1, 2], [-1, 2], [3, -5], [4], [-6, 5]], [1, 0, 3, 1, 2], [0, 1, 0, 0, 0]),
    "sparse tables": problems.hyperedge_sum(6, [([0, 4, 5], np.arange(8) % 3), ([1, 2], [0, 2, -1, 1]), ([3], [1, 0])]),
    "categories": problems.hyperedge_sum(SPACE, TERMS, sense="min"),
}
WEIGHTS = RNG.normal(size=(6, 3)).astype(np.float32)


def machine(x):
    """The sine is zero at Booleans, and misleads the gradient."""
    x = x.astype(jnp.float32)
    return jax.nn.softplus(x @ WEIGHTS).sum() - x.sum() / 2 + jnp.sin(np.pi * x[0]) / 2


def table(x):
    """A black box over `SPACE`."""
    return PROBLEMS["categories"](x)


def wrong_guide():
    edges, values = np.array([[0, 2], [2, 4], [4, 5], [0, 1]]), np.array([[1, 3], [0, 2], [1, 0], [0, 1]])
    fields = {"weights": np.array([1.5, -2.0, 1.0, 1.0]), "errors": np.zeros(4), "offset": 0.0, "accuracy": 0.0}
    return jbsa.Hypergraph(n=5, _space=SPACE, sense="max", edges=edges, _spans=np.stack([values] * 2, 2), **fields)


@pytest.fixture
def fresh_programs():
    """Programs that were compiled from patched code must neither meet the real ones nor outlive the test."""
    kept = compiled._SMALL, compiled._LARGE
    for programs in kept:
        programs.cache_clear()
    yield
    for programs in kept:
        programs.cache_clear()


def every_point(space):
    return np.array(list(itertools.product(*map(range, space.sizes))), space.dtype)


def law_of(fun, space, beta, clamp=None, num_ones=None):
    x = every_point(space)
    logs = beta * getattr(fun, "sign", 1) * np.asarray(jax.jit(jax.vmap(fun))(x), float)
    for variable, value in (clamp or {}).items():
        logs[x[:, variable] != value] = -np.inf
    if isinstance(fun, jbsa.Problem):
        logs[np.asarray(fun.violation(x)) > 0] = -np.inf
    if num_ones is not None:
        logs[~np.isin(x.sum(1), num_ones)] = -np.inf
    return special.softmax(logs)


def fits(x, space, law):
    counts = np.bincount(np.ravel_multi_index(np.asarray(x).reshape(-1, space.n).T, space.sizes), minlength=len(law))
    rare = law * counts.sum() < 5
    pooled = [np.append(part[~rare], part[rare].sum() + 1) for part in (counts, law * counts.sum())]
    return not counts[law == 0].any() and stats.chisquare(*pooled).pvalue > 1e-6


def keeps_and_reaches(fun, space, method, beta=0.5, steps=30, **restriction):
    """Whether four steps from exact draws keep the law and move, and whether chains from a corner reach it."""
    law, n = law_of(fun, space, beta, **restriction), 6 if space is BITS else space
    options = {"method": method, "beta": beta, "num_chains": CHAINS, "num_draws": 1, **restriction}
    exact = every_point(space)[np.random.default_rng(1).choice(len(law), CHAINS, p=law)]
    stepped = jbsa.sample(fun, n, x0=exact, num_warmup=0, thin=4, **options)
    np.testing.assert_allclose(stepped.values[:, 0], jax.jit(jax.vmap(fun))(stepped.draws[:, 0]), atol=1e-5)
    assert (stepped.draws[:, 0] != exact).any(1).mean() > 0.2
    reached = jbsa.sample(fun, n, x0=every_point(space)[(law > 0).argmax()], num_warmup=0, thin=steps, **options)
    return fits(stepped.draws, space, law), fits(reached.draws, space, law)


@pytest.mark.parametrize(
    ("kind", "clamp"),
    [("graph", None), ("matrix", {5: 1}), ("clauses", None), ("tables", {1: 1}), ("categories", {0: 2})],
)
def test_sweeps_are_exact(kind, clamp):
    problem = PROBLEMS[kind]
    assert keeps_and_reaches(problem, problem.space or BITS, "sweeps", clamp=clamp) == (True, True)


@pytest.mark.parametrize("num_ones", [3, (2, 3)])
@pytest.mark.parametrize("kind", ["graph", "matrix", "sparse clauses", "sparse tables"])
def test_sweeps_keep_a_count_of_ones(kind, num_ones, monkeypatch, fresh_programs):
    """Without the plain moves that follow each sweep, which could hide a wrong one."""
    monkeypatch.setattr(Metropolis, "propose", lambda self, key, state: Candidates(state.x, state.outcomes.violation))
    assert keeps_and_reaches(PROBLEMS[kind], BITS, "sweeps", num_ones=num_ones, clamp={4: 1}) == (True, True)


@pytest.mark.parametrize("dense", [False, True])
def test_exchanges_between_huge_whole_weights_neither_wrap_nor_round(dense):
    matrix = (
        np.diag([1_200_000_000, -1_200_000_000, 0, 1, -1, 0]) + np.triu(np.arange(36).reshape(6, 6) % 2 + 1, 1) * dense
    )
    assert keeps_and_reaches(problems.qubo(matrix), BITS, "sweeps", num_ones=3) == (True, True)
    tied = problems.qubo(np.diag([-(10**9), 1 - 10**9, 0, 0, 0, 0]) + np.triu(np.ones((6, 6), int), 1) * dense)
    draws = jbsa.sample(tied, 6, method="sweeps", num_ones=1, x0=np.eye(6)[0])
    assert draws.marginals[0] == pytest.approx(special.expit(1), abs=0.02)


def test_one_hot_clauses_mix_though_no_flip_keeps_them():
    groups = np.arange(1, 33).reshape(8, 4).tolist()
    hard = [*groups, *([-a, -b] for group in groups for a, b in itertools.combinations(group, 2))]
    problem = problems.maxsat(34, [*hard, *([v] for v in range(1, 35))], hard=np.arange(len(hard) + 34) < len(hard))
    assert jbsa.sample(problem, 34, thin=3).mixed


def test_sweeps_keep_hard_clauses_and_plain_moves_get_around_them():
    assert keeps_and_reaches(PROBLEMS["hard clauses"], BITS, "sweeps", steps=60) == (True, True)


@pytest.mark.parametrize("method", ["guided", "tempering"])
def test_guided_walks_and_ladders_are_exact_on_categories_with_a_clamp(method):
    fun, method = (PROBLEMS["categories"], method) if method == "tempering" else (table, wrong_guide())
    kept, reached = keeps_and_reaches(fun, SPACE, method, 1.0, 40, clamp={1: 1})
    assert reached
    assert kept or method == "tempering"  # its hot rungs start from the cold law


def test_a_guided_walk_is_reversible_only_with_its_way_back(monkeypatch):
    graph = wrong_guide()
    own, law = guide.guide_of(graph, SPACE, None, 2.0), law_of(graph, SPACE, 2.0)
    points = every_point(SPACE)
    x = points[np.random.default_rng(1).choice(len(law), 25 * CHAINS, p=law)]

    def is_balanced():
        """In a reversible walk from the model's own law, as many chains go from one point to another as come back."""
        ends, hastings = jax.jit(lambda x: own.walk(KEY, x, 3))(x)
        np.testing.assert_allclose(hastings, 2 * (graph(x) - graph(np.asarray(ends))), atol=1e-4)
        flows = np.zeros((len(law),) * 2)
        np.add.at(flows, tuple(np.ravel_multi_index(np.asarray(rows).T, SPACE.sizes) for rows in (x, ends)), 1)
        both = np.triu(flows + flows.T, 1) > 20
        return stats.chi2.sf(((flows - flows.T)[both] ** 2 / (flows + flows.T)[both]).sum(), both.sum()) > 1e-6

    assert is_balanced()
    monkeypatch.setattr(guide, "there_and_back", lambda offset, reach, sweep: offset + sweep)
    assert not is_balanced()


@pytest.mark.parametrize("method", ["metropolis", "guided", "sweeps", "tempering"])
def test_each_kernel_fails_without_its_correction(method, monkeypatch, fresh_programs):
    """Sweeps and plain moves that take every offer, walks with no Hastings term, and ladders that always exchange."""
    fun, walk = PROBLEMS["categories"], guide.Guide.walk
    if method == "guided":
        fun, method = table, wrong_guide()
        monkeypatch.setattr(guide.Guide, "walk", lambda *args: (walk(*args)[0], jnp.zeros(CHAINS, jnp.float32)))
    elif method == "tempering":
        monkeypatch.setattr(Ladder, "losses", lambda ladder, chains: 0 * ladder.betas[1:])
    else:
        monkeypatch.setattr(target, "is_allowed", lambda loss, allowed: (loss < jnp.inf) & (abs(allowed) > 0.5))
    assert not keeps_and_reaches(fun, SPACE, method, 1.0, 41, clamp={1: 1})[1]


def test_sweeps_mix_where_metropolis_would_cycle(monkeypatch, fresh_programs):
    flat = problems.maxcut(6, [(0, 1)], [0])
    assert keeps_and_reaches(flat, BITS, "sweeps") == (True, True)
    monkeypatch.setattr(sweeps, "heat_bath", rules.metropolis)
    samples = jbsa.sample(flat, 6, method="sweeps", x0=np.zeros(6), num_chains=2, num_warmup=0, thin=2)
    assert samples.frozen.all()


def test_gradient_steps_are_exact_though_the_gradient_misleads():
    assert keeps_and_reaches(machine, BITS, "gradient", 1.0, 60, clamp={3: True}) == (True, True)


def test_gradient_steps_need_their_hastings_term(monkeypatch, fresh_programs):
    monkeypatch.setattr(gradient.Gradient, "hastings", lambda *args: 0.0)
    assert keeps_and_reaches(lambda x: machine(x) + 1, BITS, "gradient", 1.0) == (False, False)


def test_informed_exchanges_keep_the_law_only_with_their_hastings_term():
    law = law_of(machine, BITS, 1.0)
    x = jnp.asarray(every_point(BITS)[np.random.default_rng(1).choice(64, 5 * CHAINS, p=law)])
    sampler = gradient.Gradient(
        density=Density(Beta.of(1.0), None),
        moves=jbsa.chains.flip(),
        slope=gradient.slope_of(machine, 6, (), False),
        line=jnp.array([[1.0, 0]] * 2),
        free=np.ones(6, bool),
    )
    moved, hastings = jax.jit(lambda: sampler.exchange(HashRng(KEY), x))()
    gain, luck = jax.vmap(machine)(moved) - jax.vmap(machine)(x), -np.random.default_rng(2).exponential(size=len(x))
    assert fits(np.where((luck < gain + hastings)[:, None], moved, x), BITS, law)
    assert not fits(np.where((luck < gain)[:, None], moved, x), BITS, law)


def test_plain_moves_are_exact_on_categories_and_with_a_count_of_ones():
    assert keeps_and_reaches(table, SPACE, "metropolis", steps=150, clamp={1: 1}) == (True, True)
    assert keeps_and_reaches(machine, BITS, "metropolis", steps=60, clamp={0: True}, num_ones=3) == (True, True)


def test_a_small_space_is_listed_so_that_no_mode_is_missed():
    def trap(x):
        return jnp.where(x.all(), 21.0, 16.0 - x.sum())

    samples = jbsa.sample(trap, 16)
    ones = np.arange(17)
    mass = special.comb(16, ones) * np.exp(np.where(ones == 16, 21, 16 - ones))
    assert (samples.method, samples.nfev, samples.mixed) == ("exact", 2**16, True)
    np.testing.assert_allclose(samples.marginals, mass @ ones / 16 / mass.sum(), atol=0.02)
    restricted = {"clamp": {2: False}, "num_ones": (2, 3)}
    assert fits(jbsa.sample(machine, 6, **restricted).draws, BITS, law_of(machine, BITS, 1, **restricted))


def test_a_small_space_is_listed_on_the_host_too_with_each_allowed_point_called_once():
    seen, restricted = [], {"clamp": {2: False}, "num_ones": (2, 3)}
    samples = jbsa.sample(lambda x: seen.append(x.tobytes()) or float(machine(x)), 6, jit=False, **restricted)
    assert samples.nfev == len(seen) == len(set(seen)) == 20
    assert fits(samples.draws, BITS, law_of(machine, BITS, 1, **restricted))


def test_a_named_space_is_sampled_solved_and_annealed_in_its_own_labels():
    space = jbsa.Space({"metal": ["Pd", "Ni", "Cu"], "heat": [20, 80], "dry": [False, True]})
    table = np.array([[0, 1], [3, 2], [1, 4]])
    problem = problems.hyperedge_sum(space, [(["metal", "heat"], table), (["dry"], [1, 0])])
    assert problem({"metal": "Ni", "heat": 20, "dry": False}) == 4
    samples = jbsa.sample(problem, clamp={"heat": 80})
    np.testing.assert_allclose(samples.marginals[0], special.softmax(table[:, 1]), atol=0.02)
    assert samples.frozen.tolist() == [False, True, False]
    assert "Cu" in repr(samples)
    result = jbsa.solve(problem)
    assert (result.x, result.fun, result.proven) == ({"metal": "Cu", "heat": 80, "dry": False}, 5, True)
    rows, values = jbsa.anneal(KEY, problem, num_sweeps=20, clamp={"metal": "Ni"})
    assert (rows[0], values.min()) == ({"metal": "Ni", "heat": 20, "dry": False}, 4)


def test_a_graph_is_coloured():
    rng, space = np.random.default_rng(0), jbsa.Space([3] * 40)
    planted, edges = np.arange(40) % 3, rng.integers(40, size=(130, 2))
    edges = edges[planted[edges[:, 0]] != planted[edges[:, 1]]]
    problem = problems.hyperedge_sum(space, [(edge, np.eye(3)) for edge in edges], sense="min", optimum=0)
    result = jbsa.solve(problem, max_evaluations=640)
    assert result.proven
    assert (result.x[edges[:, 0]] != result.x[edges[:, 1]]).all()


@pytest.mark.parametrize(
    "problem",
    [
        problems.qubo(PROBLEMS["matrix"].matrix, offset=1000),
        PROBLEMS["categories"],
        problems.maxsat(6, [[1, 2], [-1, -2], [3, 1], [-3], [4, 5]], [0, 0, 2, 3, 1], [1, 1, 0, 0, 0]),
    ],
    ids=["offset", "categories", "hard clauses"],
)
def test_log_partition_is_within_its_error(problem):
    x = every_point(problem.domain)
    truth = special.logsumexp(1.5 * problem.sign * np.asarray(problem(x), float), b=problem.violation(x) == 0)
    estimate, error = jbsa.log_partition(KEY, problem, 1.5, num_steps=40)
    assert abs(estimate - truth) < 4 * error < 0.2


def test_the_error_of_log_partition_is_its_spread():
    couplings = np.random.default_rng(0).normal(size=29)
    chain = problems.ising(30, np.c_[:29, 1:30], couplings)
    estimate = jax.vmap(lambda key: jbsa.log_partition(key, chain, num_particles=256, num_steps=30))
    estimates, errors = estimate(jax.random.split(KEY, 40))
    deviations = (estimates - np.log(2) - np.log(2 * np.cosh(couplings)).sum()) / errors
    assert abs(deviations.mean()) < 0.6
    assert 0.6 < deviations.std() < 1.6


@pytest.mark.parametrize("method", ["auto", "sweeps", "metropolis"])
def test_sample_is_traced_over_keys_betas_and_weights(method):
    def marginal(key, beta, fields):
        problem = problems.ising(3, [], [], fields)
        return jbsa.sample(problem, 3, method=method, seed=key, beta=beta, num_draws=300, clamp={2: beta > 1})

    betas, fields = jnp.array([0.5, 2.0]), jnp.array([[1.0, -1, 0], [0.3, 0, 1]])
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        samples = jax.jit(jax.vmap(marginal))(jax.random.split(KEY), betas, fields)
    expected = special.expit(-2 * np.asarray(betas)[:, None] * np.asarray(fields))
    np.testing.assert_allclose(samples.marginals, np.c_[expected[:, :2], [0, 1]], atol=0.05)
