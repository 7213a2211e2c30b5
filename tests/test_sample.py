import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
import scipy.stats

import jbsa
from jbsa.cli import main
from jbsa.mcmc import diagnostics
from jbsa.mcmc.samplers.sampler import Sampler

POWERS = 2 ** np.arange(6)
STRINGS = (np.arange(64)[:, None] & POWERS) > 0
TABLE = np.random.default_rng(0).integers(0, 4, 64).astype(np.int32)
MANY = {"num_chains": 4000, "num_draws": 1, "x0": np.zeros(6, int), "beta": 0.5}
FEW = {"args": (TABLE,), "num_warmup": 20, "num_draws": 30, "thin": 3, "method": "metropolis"}


def lookup(x, table):
    return table[x @ POWERS]


def fits(draws, logs):
    mass = np.exp(logs - logs.max())
    counts = np.bincount(draws[:, -1] @ POWERS, minlength=64)
    inside = mass > 0
    expected = mass[inside] / mass.sum() * len(draws)
    return not counts[~inside].any() and scipy.stats.chisquare(counts[inside], expected).pvalue > 1e-6


@pytest.mark.parametrize(
    "method", ["auto", "guided", "metropolis", jbsa.chains.from_prior(jbsa.chains.bernoulli_prior([0.6] * 6))]
)
def test_chains_from_a_corner_reach_the_law_despite_a_large_integer_offset(method):
    samples = jbsa.sample(lookup, 6, args=(TABLE + 2**30,), method=method, num_warmup=150, **MANY)
    assert fits(samples.draws, 0.5 * TABLE)
    assert (samples.values == (TABLE + 2**30)[samples.draws @ POWERS]).all()


WRONG = jbsa.Hypergraph(
    n=6,
    sense="max",
    edges=np.array([[0, 6, 6], [1, 2, 6], [3, 4, 5], [0, 5, 6]]),
    weights=np.array([1.5, -2.0, 1.0, 1.0]),
    errors=np.zeros(4),
    offset=0.0,
    accuracy=0.0,
)


def test_a_wrong_guide_still_converges_and_keeps_the_law():
    assert fits(jbsa.sample(lookup, 6, args=(TABLE,), method=WRONG, num_warmup=150, **MANY).draws, 0.5 * TABLE)
    mass = np.exp(0.5 * TABLE)
    exact = STRINGS[np.random.default_rng(0).choice(64, 4000, p=mass / mass.sum())]
    stepped = jbsa.sample(lookup, 6, args=(TABLE,), method=WRONG, num_warmup=0, **{**MANY, "x0": exact})
    assert fits(stepped.draws, 0.5 * TABLE)
    assert (stepped.draws[:, 0] != exact).any(1).mean() > 0.3


def test_a_misleading_guide_gives_way_to_plain_moves():
    samples = jbsa.sample(lookup, 6, args=(TABLE,), method=dataclasses.replace(WRONG, weights=30 * WRONG.weights))
    assert samples.mixed
    np.testing.assert_allclose(samples.marginals, np.exp(TABLE) @ STRINGS / np.exp(TABLE).sum(), atol=0.05)


def test_the_default_samples_a_trap():
    def trap(x):
        """Its gradient exists, and points away from the mass."""
        ones = x.reshape(6, 5).sum(1)
        return jnp.where(ones == 5, 5, 4 - ones).sum()

    samples = jbsa.sample(trap, 30, beta=2.5, num_warmup=200, num_draws=400)
    ones = np.arange(6)
    mass = scipy.stats.binom.pmf(ones, 5, 0.5) * np.exp(2.5 * np.array([4, 3, 2, 1, 0, 5]))
    assert samples.nfev <= 10_000
    np.testing.assert_allclose(samples.marginals, mass @ ones / 5 / mass.sum(), atol=0.05)


def test_the_default_learns_a_guide_to_needles_among_categories():
    def needles(x):
        """Each block of three scores for its zeros, but more for a pattern that no single change leads to."""
        blocks = x.reshape(6, 3)
        return jnp.where((blocks == jnp.array([2, 1, 2])).all(1), 12.0, 3.0 * (blocks == 0).sum(1)).sum()

    samples = jbsa.sample(needles, jbsa.Space([3] * 18), clamp={0: 2})
    assert (samples.method, samples.mixed) == ("guided", True)
    np.testing.assert_allclose(
        samples.marginals[4::3, 1], 1 - (2 + np.e**3) ** 3 / (np.e**12 + (2 + np.e**3) ** 3), atol=0.03
    )


def test_tempering_crosses_a_valley_that_metropolis_does_not():
    table = (20 * abs(2 * STRINGS.sum(1) - 6) + STRINGS[:, 0]).astype(np.int32)
    table[STRINGS.sum(1) % 6 > 0] -= 10
    options = {**MANY, "num_chains": 150, "args": (table,), "num_warmup": 800}
    ends = jbsa.sample(lookup, 6, method="tempering", **options).draws.sum((1, 2))
    assert set(ends) == {0, 6}
    assert scipy.stats.binomtest((ends == 6).sum(), 150, 1 / (1 + np.exp(-0.5))).pvalue > 1e-6
    assert not jbsa.sample(lookup, 6, args=(table,), x0=np.zeros(6), beta=0.5, method="metropolis").mixed


def test_a_problem_is_sampled_in_its_sense_and_only_where_feasible():
    problem = jbsa.problems.maxsat(6, [[1, 2], [3], [-1, 4], [5], [-2, 6]], [0, 0, 2, 3, 1], [1, 1, 0, 0, 0])
    samples = jbsa.sample(problem, 6, method="metropolis", num_warmup=30, **{**MANY, "x0": np.ones(6)})
    values, violations = jax.device_get(jax.jit(lambda: (problem(STRINGS), problem.violation(STRINGS)))())
    assert fits(samples.draws, np.where(violations, -np.inf, -0.5 * values))
    assert (samples.values == values[samples.draws @ POWERS]).all()


@pytest.mark.parametrize("offset", [1e15, 2**62])
@pytest.mark.parametrize("vectorized", [False, True])
def test_a_host_function_gets_the_counted_rows_and_gives_the_compiled_draws(offset, vectorized):
    seen = []

    def fun(x, table):
        assert isinstance(x, np.ndarray)
        assert x.dtype == bool
        seen.append(x.size // 6)
        return lookup(x, table).astype(type(offset)) + offset

    host, device = jbsa.sample(fun, 6, jit=False, vectorized=vectorized, **FEW), jbsa.sample(lookup, 6, **FEW)
    assert sum(seen) == host.nfev == device.nfev
    assert min(seen) > 0
    assert (host.draws == device.draws).all()
    assert (host.values - offset == device.values).all()
    assert (host.acceptance == device.acceptance).all()


def test_thinning_keeps_every_kth_state_across_chunks():
    every = jbsa.sample(lookup, 6, args=(TABLE,), num_draws=2100, method="metropolis")
    assert (
        jbsa.sample(lookup, 6, args=(TABLE,), num_draws=300, thin=7, method="metropolis").draws == every.draws[:, 6::7]
    ).all()
    assert every.mixed
    assert 0.3 < every.acceptance.mean() < 0.7


def test_new_keys_data_and_lengths_do_not_recompile(monkeypatch):
    first, traces, run = jbsa.sample(lookup, 6, **FEW), [], Sampler.run
    monkeypatch.setattr(Sampler, "run", lambda *args: traces.append(1) or run(*args))
    jbsa.sample(lookup, 6, args=(TABLE + 1,), seed=jax.random.key(1), num_draws=7, beta=2, method="metropolis")
    assert (jbsa.sample(lookup, 6, seed=1, **FEW).draws != first.draws).any()
    assert not traces
    jbsa.sample(lookup, 6, num_chains=3, **FEW)
    assert traces


def test_chains_find_a_tiny_support_or_say_that_there_is_none():
    def fun(x, most):
        return jnp.where(x.sum() <= most, 0.0, jnp.nan)

    samples = jbsa.sample(fun, 60, args=(2,), x0=np.ones(60), num_warmup=0)
    assert samples.draws.sum(2).max() == 2
    assert not samples.frozen.any()
    assert jbsa.sample(fun, 60, args=(2,), num_warmup=100).mixed
    with pytest.raises(ValueError, match="nothing valid"):
        jbsa.sample(fun, 60, args=(-1,))


def test_chains_follow_the_violation_to_a_feasible_point():
    clauses = [[v if v % 2 else -v] for v in range(1, 41)]
    problem = jbsa.problems.maxsat(40, clauses, hard=[True] * 40)
    samples = jbsa.sample(problem, 40, num_chains=2, num_warmup=0, num_draws=1, x0=np.zeros(40))
    assert samples.draws[:, 0].tolist() == [[True, False] * 20] * 2


def of(draws):
    return jbsa.Samples(draws, draws.sum(2), np.ones(len(draws)), 0)


def test_frozen_and_stuck_bits_are_not_called_mixed():
    draws = np.random.default_rng(0).random((4, 200, 3)) < [0.5, 0, 0.5]
    assert of(draws).mixed
    assert of(draws).frozen.tolist() == [False, True, False]
    assert np.isnan([of(draws).rhat[1], of(draws).ess[1]]).all()
    assert "frozen" in repr(of(draws))
    assert not of(draws[..., 1:2]).mixed
    assert not of(draws[:, :3]).mixed
    draws[..., 2] = np.arange(4)[:, None] % 2
    assert of(draws).rhat[2] == np.inf
    assert "NOT mixed" in repr(of(draws))
    drifting = np.random.default_rng(0).random((1, 200, 1)) < np.linspace(0, 1, 200)[:, None]
    assert 1.05 < of(drifting).rhat[0] < np.inf


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_diagnostics_agree_with_arviz():
    arviz = pytest.importorskip("arviz")
    noise = np.random.default_rng(0).normal(size=(4, 4, 1001))
    series = [scipy.signal.lfilter([1], [1, -rho], rows) for rho, rows in zip([0, 0.6, 0.9, 0.99], noise, strict=True)]
    samples = of(np.stack(series, 2) > 0.3)
    dataset = samples.to_xarray()
    np.testing.assert_allclose(samples.rhat, arviz.rhat(dataset, method="split")["x"], rtol=1e-6)
    np.testing.assert_allclose(samples.ess, arviz.ess(dataset, method="mean")["x"], rtol=0.02)
    bulk = diagnostics.ess(diagnostics.normal_scores(samples.values)[..., None])
    np.testing.assert_allclose(bulk, arviz.ess(dataset)["value"], rtol=0.02)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_draws": 10**13}, "GB of memory"),
        ({"num_chains": 10**13}, "GB of memory"),
        ({"thin": 0}, "thin"),
        ({"thin": 10**9}, "thin"),
        ({"beta": float("nan")}, "beta"),
        ({"beta": -1}, "beta"),
        ({"method": "gibbs"}, "method"),
        ({"method": "sweeps"}, "Problem"),
        ({"method": "gradient"}, "differentiate"),
        ({"clamp": {6: True}}, "clamp"),
        ({"clamp": {0: 2}}, "clamp"),
        ({"clamp": {0: 1, 1: 1}, "num_ones": 1}, "no point"),
        ({"x0": [0, 1]}, "x0"),
        ({"x0": STRINGS}, "num_chains"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        jbsa.sample(lookup, 6, args=(TABLE,), **options)


def test_the_command_is_right_on_100_variables_or_says_that_it_is_not(tmp_path, capsys):
    # On a path, each edge is cut independently with probability sigmoid(beta).
    path, saved = tmp_path / "path.txt", tmp_path / "draws.npz"
    path.write_text("100 99\n" + "".join(f"{v} {v + 1} 1\n" for v in range(1, 100)))
    assert main(["sample", str(path), "--beta", "0.8", "--num-draws", "400", "--json", "--output", str(saved)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["mixed"]
    assert report["mean_value"] == pytest.approx(99 / (1 + np.exp(-0.8)), abs=0.5)
    assert np.load(saved)["draws"].mean((0, 1)).tolist() == report["marginals"]
    assert main(["sample", str(path), "--beta", "20", "--num-draws", "20", "--num-warmup", "20"]) == 0
    assert "NOT mixed" in capsys.readouterr().out


def test_the_default_thins_until_it_mixes():
    ring = jbsa.problems.ising(40, np.c_[:40, 1:41] % 40, -np.ones(40, int))
    assert not jbsa.sample(ring, 40, beta=1.5, thin=1).mixed
    samples = jbsa.sample(ring, 40, beta=1.5)
    assert (samples.method, samples.mixed, samples.draws.shape) == ("sweeps", True, (16, 1000, 40))
    assert (jbsa.sample(ring, 40, beta=1.5).draws == samples.draws).all()


def test_the_default_leaves_sweeps_that_a_penalty_has_frozen():
    two_ones = jbsa.problems.qubo(100 * (1 - 4 * np.eye(24, dtype=int)))
    samples = jbsa.sample(two_ones, 24, num_warmup=20, num_draws=200)
    assert (samples.method, samples.mixed) == ("metropolis", True)


def test_the_default_follows_a_gradient_that_tells_the_truth():
    fields = jnp.linspace(-3, 3, 200)
    samples = jbsa.sample(lambda x: x @ fields, 200)
    assert (samples.method, samples.mixed, samples.thin) == ("gradient", True, 1)
    np.testing.assert_allclose(samples.marginals, jax.nn.sigmoid(fields), atol=0.03)
