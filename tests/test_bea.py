"""The population algorithms against enumeration and against a conjugate Gaussian model."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.stats
from test_chains import CHANCE, KEY, POWERS, PRIOR, PRIOR_MASS, STRINGS

from jbsa import chains

DATA = np.array([1.2, 0.4, 1.9, 0.8], np.float32)
# The prior is N(-1, 1), and each observation is N(theta, 1).
NORMAL = chains.normal_prior(-1.0)
MEAN, VARIANCE = (DATA.sum() - 1) / 5, 1 / 5


def gaussian(theta, y):
    return jax.scipy.stats.norm.logpdf(y, theta).sum()


def replicate(kernel, count, **options):
    def one(key):
        first, rest = jax.random.split(key)
        return chains.run(rest, kernel, kernel.init(rng_key=first), **options)

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(KEY, count)))


def near(estimates, truth, bias=0.0):
    """Whether the mean of independent estimates is within five standard errors."""
    return (abs(estimates.mean(0) - truth) < 5 * scipy.stats.sem(estimates) + bias).all()


def test_chains_over_a_pytree_reach_the_conjugate_posterior():
    prior = chains.joint_prior({"mean": NORMAL, "bit": chains.bernoulli_prior(0.2)})
    moves = chains.mixture([chains.random_walk(0.8), chains.from_prior(prior)])
    kernel = chains.multi_chain_bea(prior, lambda p: gaussian(p["mean"], DATA) + p["bit"], moves, num_chains=1000)
    state, _ = replicate(kernel, 1, num_steps=300, keep=lambda state, info: None)
    assert scipy.stats.kstest(state.position["mean"][0], scipy.stats.norm(MEAN, VARIANCE**0.5).cdf).pvalue > CHANCE
    assert near(state.position["bit"][0] * 1.0, 0.2 * np.e / (0.2 * np.e + 0.8))


def test_the_filter_gives_the_enumerated_evidence_and_posterior():
    tables = np.random.default_rng(3).normal(size=(3, 16)).astype(np.float32)
    tables[1, :5] = -np.inf
    kernel = chains.particle_filter(PRIOR, lambda x, table: table[x @ POWERS], num_particles=50)
    state, _ = replicate(kernel, 2000, data=tables)
    mass, evidence = PRIOR_MASS * np.exp(tables.sum(0)), np.exp(state.log_evidence)
    assert near(evidence, mass.sum())
    # Weighted by the evidence, even a few particles are unbiased.
    assert near(evidence[:, None] * state.position.mean(1), mass @ STRINGS)
    assert (state.position @ POWERS >= 5).all()


def test_the_filter_with_moves_follows_the_conjugate_model_even_when_its_history_fills():
    kernel = chains.particle_filter(NORMAL, gaussian, proposal=chains.random_walk(0.7), history=np.zeros(3, np.float32))
    state, particles = replicate(kernel, 40, data=DATA, keep=lambda state, info: state.position)
    evidence = scipy.stats.multivariate_normal(np.full(4, -1), np.eye(4) + 1).pdf(DATA)
    assert near(np.exp(state.log_evidence) / evidence, 1)
    assert near(state.position.mean(1), MEAN, 0.003)
    assert near(state.position.var(1), VARIANCE, 0.003)
    assert len(np.unique(particles[0, 2])) > 800


def test_the_canonical_bea_counts_the_prior_and_each_observation_once():
    prior = chains.joint_prior((NORMAL, PRIOR))
    kernel = chains.canonical_bea(prior, lambda p, y: gaussian(p[0], y) + y * p[1][0], population_size=2000)
    state, info = replicate(kernel, 20, data=DATA)
    theta, bits = state.position
    assert near(theta.mean(1), MEAN, 0.01)
    assert near(theta.var(1), VARIANCE, 0.01)
    mass = PRIOR_MASS * np.exp(DATA.sum() * STRINGS[:, 0])
    assert near(bits.mean(1), mass @ STRINGS / mass.sum(), 0.003)
    np.testing.assert_allclose(info.posterior.sum(-1), 1, rtol=1e-4)


def test_keeping_the_top_optimises_within_the_priors_support():
    prior = chains.custom_prior(jax.random.uniform, lambda x: jnp.where((x >= 0) & (x <= 1), 0.0, -jnp.inf))
    schedule = optax.exponential_decay(1.0, 1, 0.5)
    kernel = chains.canonical_bea(
        prior, lambda x: jnp.where(x < 0.2, jnp.nan, x), selection="top", temperature=schedule
    )
    state, info = replicate(kernel, 1, num_steps=20)
    assert ((state.position > 0.99) & (state.position <= 1)).all()
    np.testing.assert_allclose(info.temperature[0], 0.5 ** np.arange(20), rtol=1e-4)


def test_float32_individuals_keep_their_types_with_x64_on():
    prior = chains.normal_prior(np.float32(0))
    with jax.enable_x64():
        walk = chains.mixture([chains.random_walk(), chains.from_prior(prior)])
        for kernel, data in (
            (chains.canonical_bea(prior, gaussian), DATA),
            (chains.particle_filter(prior, gaussian, proposal=walk, history=np.zeros(4)), DATA),
            (chains.parallel_tempering(jnp.sin, [1, 0.5], walk, prior=prior), None),
        ):
            state, _ = jax.eval_shape(lambda k, d: chains.run(KEY, k, k.init(rng_key=KEY), 4, data=d), kernel, data)
            assert state.position.dtype == np.float32
