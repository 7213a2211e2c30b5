"""Kernels against enumeration. Each statistical check fails by chance about once in a million."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats

from jbsa import chains
from jbsa.mcmc.ratios import gain
from jbsa.mcmc.resampling import resample
from jbsa.problems import maxsat

KEY = jax.random.key(0)
CHANCE = 1e-6
COUNT = 16_000
POWERS = 2 ** np.arange(4)
STRINGS = (np.arange(16)[:, None] & POWERS) > 0
TABLE = np.random.default_rng(0).uniform(-1, 1, 16).astype(np.float32)
ONES = np.array([0.3, 0.6, 0.7, 0.4])
PRIOR = chains.bernoulli_prior(ONES)
PRIOR_MASS = np.where(STRINGS, ONES, 1 - ONES).prod(1)


def loglikelihood(x):
    return jnp.asarray(TABLE)[x @ POWERS]


def law(beta=1.0, prior=1.0):
    mass = prior * np.exp(beta * TABLE.astype(float))
    return mass / mass.sum()


def fits(codes, mass):
    return scipy.stats.chisquare(np.bincount(codes, minlength=len(mass)), mass * len(codes)).pvalue > CHANCE


def exact(mass):
    return STRINGS[np.random.default_rng(1).choice(16, COUNT, p=mass)]


@jax.jit
def _advance(kernel, starts, steps):
    def one(key, start):
        state = kernel.init(start)
        return jax.lax.fori_loop(0, steps, lambda t, s: kernel.step(jax.random.fold_in(key, t), s)[0], state).position

    return jax.vmap(one)(jax.random.split(KEY, len(starts)), starts)


def advance(kernel, starts, steps):
    return np.asarray(_advance(kernel, starts, steps)) @ POWERS


def transitions(kernel, states, code=lambda x: x):
    """The counts of single steps between all states, from equally many starts in each."""
    size = len(states)
    ends = code(advance(kernel, np.repeat(states, COUNT // size, 0), 1))
    return np.stack([np.bincount(row, minlength=size) for row in ends.reshape(size, -1)])


def balanced(counts, mass):
    """Under detailed balance, a crossing between i and j goes from i with probability mass[j] / (mass[i] + mass[j])."""
    i, j = np.nonzero(np.triu(counts + counts.T, 1))
    crossings = scipy.stats.binom(counts[i, j] + counts[j, i], mass[j] / (mass[i] + mass[j]))
    return np.minimum(crossings.cdf(counts[i, j]), crossings.sf(counts[i, j] - 1)).min() > CHANCE / len(i)


def ergodic(counts):
    """Irreducible and aperiodic: some power of the matrix is positive everywhere."""
    return (np.linalg.matrix_power(counts / counts.sum(1, keepdims=True), 256) > 0).all()


def lopsided(key, x, hastings):
    """Redraw one bit, as a one four times in five."""
    where, what = jax.random.uniform(key, (2,))
    y = x.at[(where * 4).astype(int)].set(what < 0.8)
    return y, hastings * np.log(4) * (x.sum() - y.sum())


def asymmetric(hastings):
    proposal = chains.custom_proposal(jax.tree_util.Partial(lopsided, hastings=hastings))
    return chains.metropolis_hastings(loglikelihood, proposal)


MOVES = [chains.swap(), chains.hyperedge_flip([[0, 1, 2], [3]], [2, 1]), chains.from_prior(PRIOR)]
KERNELS = {
    "flip": (chains.metropolis_hastings(loglikelihood), law()),
    "cold": (chains.metropolis_hastings(loglikelihood, temperature=0.7), law(1 / 0.7)),
    "flat": (chains.metropolis_hastings(loglikelihood, temperature=np.inf), law(0)),
    "mixture": (chains.metropolis_hastings(loglikelihood, chains.mixture(MOVES, [1, 2, 1])), law()),
    "asymmetric": (asymmetric(1.0), law()),
    "single-chain BEA": (chains.single_chain_bea(PRIOR, loglikelihood), law(prior=PRIOR_MASS)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_reversible_and_ergodic_and_reaches_its_law(name):
    kernel, mass = KERNELS[name]
    counts = transitions(kernel, STRINGS)
    assert balanced(counts, mass)
    assert ergodic(counts)
    assert fits(advance(kernel, exact(mass), 1), mass)
    assert fits(advance(kernel, np.zeros((COUNT, 4), bool), 80), mass)


def test_the_checks_fail_without_the_hastings_term():
    assert not balanced(transitions(asymmetric(0.0), STRINGS), law())
    assert not fits(advance(asymmetric(0.0), exact(law()), 1), law())


def test_the_checks_fail_for_plain_single_flips_on_a_flat_density():
    assert not ergodic(
        transitions(chains.metropolis_hastings(loglikelihood, chains.flip(0), temperature=np.inf), STRINGS)
    )


@pytest.mark.parametrize("scan", ["all", "random"])
def test_theorem_4_1_holds_for_the_joint_chain_and_its_chains_are_independent(scan):
    kernel = chains.multi_chain_bea(PRIOR, loglikelihood, num_chains=2, scan=scan)
    mass = law(prior=PRIOR_MASS)
    joint = np.outer(mass, mass).ravel()
    pairs = np.stack([np.repeat(STRINGS, 16, 0), np.tile(STRINGS, (16, 1))], 1)
    counts = transitions(kernel, pairs, lambda codes: codes @ [16, 1])
    assert balanced(counts, joint)
    assert ergodic(counts)
    i, j = np.nonzero(counts)
    assert ((i // 16 != j // 16) & (i % 16 != j % 16)).any() == (scan == "all")
    # Two chains that shared their random numbers would never part.
    assert fits(advance(kernel, np.zeros((256 * (COUNT // 256), 2, 4), bool), 120) @ [16, 1], joint)


def test_tempering_keeps_and_reaches_each_rungs_law():
    betas = [1.5, 0.5, 0.0]
    kernel = chains.parallel_tempering(loglikelihood, betas, prior=PRIOR)
    laws = [law(beta, PRIOR_MASS) for beta in betas]
    rng = np.random.default_rng(2)
    starts = np.stack([STRINGS[rng.choice(16, COUNT, p=mass)] for mass in laws], 1)
    for ends in advance(kernel, starts, 2), advance(kernel, np.zeros_like(starts), 40):
        assert all(fits(ends[:, rung], mass) for rung, mass in enumerate(laws))
    # Flips alone take the coldest rung from no ones to three or more in under 4% of steps.
    starts[:] = np.array([False, True, True])[:, None]
    assert (STRINGS[advance(kernel, starts, 1)[:, 0]].sum(1) >= 3).mean() > 0.1


@pytest.mark.parametrize("nothing", [np.nan, -np.inf])
def test_a_chain_leaves_zero_density_and_never_enters_it(nothing):
    kernel = chains.metropolis_hastings(jax.tree_util.Partial(_three_or_more, nothing))
    _, ones = chains.run(KEY, kernel, kernel.init(np.zeros(4, bool)), 500, keep=_ones)
    inside = np.asarray(ones) >= 3
    assert inside[-1]
    assert inside[inside.argmax() :].all()


def _three_or_more(nothing, x):
    return jnp.where(x.sum() >= 3, 0.0, nothing)


def _ones(state, info):
    return state.position.sum()


def test_an_optax_schedule_cools_a_problem_in_its_own_sense():
    problem = maxsat(6, [[1], [2], [3], [-4], [5], [6], [-1]], hard=[0, 0, 0, 0, 0, 0, 1])
    kernel = chains.metropolis_hastings(problem, temperature=optax.linear_schedule(50.0, 0.0, 300))
    state, info = chains.run(KEY, kernel, kernel.init(np.zeros(6, bool)), 600)
    assert state.position.tolist() == [False, True, True, False, True, True]
    assert np.asarray(info.is_accepted)[:200].mean() > 0.5


def test_integers_are_subtracted_before_they_are_rounded():
    new, old = np.array([[2**30 + 1, 2**31 - 1, -5], [2**30, -(2**31), 2]], np.int32)
    assert jax.jit(gain)(new, old).tolist() == [1, 2**32, -7]


def test_resampling_is_unbiased_and_skips_zero_weights():
    weights = np.array([0, 0.1, 0, 0.6, 0.2999, 0], np.float32)
    picks = jax.jit(jax.vmap(lambda key: resample(key, weights, 7)))(jax.random.split(KEY, COUNT))
    shares = np.bincount(np.ravel(picks), minlength=6) / picks.size
    np.testing.assert_allclose(shares, weights, atol=0.003)
    assert not shares[weights == 0].any()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: chains.flip(2), "more"),
        (lambda: chains.bernoulli_prior([1.5]), "probabilities"),
        (lambda: chains.normal_prior(0, 0), "scale"),
        (lambda: chains.mixture([chains.flip()], [0]), "weights"),
        (lambda: chains.hyperedge_flip([[0.5]]), "edges"),
        (lambda: chains.hyperedge_flip([[4]])(KEY, STRINGS[0]), "variable 4"),
        (lambda: chains.flip()(KEY, np.zeros(3)), "random_walk"),
        (lambda: chains.metropolis_hastings(loglikelihood, "flip"), "proposal"),
        (lambda: chains.metropolis_hastings(loglikelihood, temperature=-1), "temperature"),
        (lambda: chains.multi_chain_bea(PRIOR, loglikelihood).init(), "rng_key"),
        (lambda: chains.multi_chain_bea(PRIOR, loglikelihood).init(STRINGS[:3]), "leading axis of 16"),
        (lambda: chains.parallel_tempering(loglikelihood, [1.0]), "betas"),
        (lambda: chains.particle_filter(PRIOR, loglikelihood, proposal=chains.flip()), "history"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
