"""The one call inside the user's own jit, vmap, scan and grad."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jbsa

KEYS = jax.random.split(jax.random.key(0), 8)
WEIGHTS = np.random.default_rng(0).normal(size=(8, 10)).astype(np.float32)
MIXING = {"method": "mixing", "max_evaluations": 500}


def calls_the_host(lowered):
    return bool(re.search(r"custom_call @\w*callback|stablehlo\.(send|recv|infeed|outfeed)\b", lowered.as_text()))


def test_a_network_is_trained_and_pruned_under_one_jit(briefly):
    x = jax.random.normal(KEYS[0], (256, 24))
    y, adam, traces = x[:, 2] - 2 * jnp.tanh(x[:, 7]), optax.adam(0.05), []

    def loss(mask, layers):
        return jnp.mean((jnp.tanh((x * mask) @ layers[0]) @ layers[1] - y) ** 2)

    def train(key):
        def epoch(carry, key):
            traces.append(1)

            def step(carry, _):
                change, moments = adam.update(jax.grad(loss, 1)(1.0, carry[0]), carry[1])
                return (optax.apply_updates(carry[0], change), moments), None

            carry = jax.lax.scan(step, carry, length=60)[0]
            return carry, jbsa.minimize(loss, 24, args=(carry[0],), seed=key, num_ones=2, max_evaluations=60)

        layers = 0.3 * jax.random.normal(key, (24, 8)), jnp.zeros(8)
        return jax.lax.scan(epoch, (layers, adam.init(layers)), jax.random.split(key, 2))[1]

    lowered = jax.jit(jax.vmap(train)).lower(KEYS)
    results = lowered.compile(briefly)(KEYS)
    assert (len(traces), results.x.shape) == (1, (8, 2, 24))
    assert not calls_the_host(lowered)
    assert calls_the_host(jax.jit(lambda x: jax.pure_callback(np.sin, x, x)).lower(x))
    # Blind search sees 60 of the 276 pairs, so it would be right in seven lanes once in 5,000 times.
    assert (results.x[:, -1] == np.isin(np.arange(24), [2, 7])).all(1).sum() >= 7
    assert (results.reason == jbsa.Stop.BUDGET).all()
    assert len(results.log[3][1]) == 60


def test_the_hyperedge_model_solves_traps_inside_a_trace():
    def search(key, problem):
        return jbsa.maximize(problem, 30, seed=key, target=30, max_evaluations=1000)

    results = jax.jit(jax.vmap(search, (0, None)))(KEYS, jbsa.problems.shuffled(jbsa.problems.trap(30)))
    assert results.success.sum() >= 7  # blind search succeeds once in a million times
    assert np.median(results.nfev) <= 700
    finders = [log.sources[log.values.argmax()] for log in results.log]
    assert finders.count("Hyperedges") > len(KEYS) / 2


@pytest.mark.usefixtures("quick_compile")
def test_args_starts_and_targets_may_be_traced():
    def search(key, weights, target, x0):
        return jbsa.maximize(jnp.dot, 10, args=(weights,), seed=key, target=target, x0=x0, **MIXING)

    tops = np.maximum(WEIGHTS, 0).sum(1) - 1e-4
    results = jax.jit(jax.vmap(search))(KEYS, WEIGHTS, tops, (WEIGHTS > 0) ^ (np.arange(8) > 0)[:, None])
    np.testing.assert_array_equal(results.x, WEIGHTS > 0)
    assert results.success.all()
    assert (results.nfev[0], results.message[0]) == (32, "reached the target")
    np.testing.assert_array_equal(results.history.evaluations[:, -1], results.nfev)
    alone = search(KEYS[3], WEIGHTS[3], tops[3], WEIGHTS[3] <= 0)
    assert (alone.nfev, alone.reason) == (results.nfev[3], "target")


@pytest.mark.usefixtures("quick_compile")
def test_the_gradient_is_the_functions_at_the_chosen_point():
    gradient = jax.grad(lambda w: jbsa.maximize(lambda x: x @ w**3, 10, **MIXING).fun)(WEIGHTS[0])
    np.testing.assert_allclose(gradient, 3 * WEIGHTS[0] ** 2 * (WEIGHTS[0] > 0), rtol=1e-5)


@pytest.mark.usefixtures("quick_compile")
def test_a_batch_of_instances_on_one_graph_is_solved():
    edges = [(i, i + 1) for i in range(10)]
    results = jax.jit(jax.vmap(lambda w: jbsa.solve(jbsa.problems.maxcut(11, edges, w), max_evaluations=128)))(WEIGHTS)
    np.testing.assert_allclose(results.fun, np.maximum(WEIGHTS, 0).sum(1), rtol=1e-5)


@pytest.mark.usefixtures("quick_compile")
def test_a_hypergraph_is_fitted_under_jit():
    x = np.random.default_rng(0).random((200, 6)) < 0.5
    y = 4.0 * x[:, :3].all(1) - x[:, 5]
    graph = jax.jit(jbsa.fit_hypergraph)(x, y)
    np.testing.assert_allclose(graph(x), y, atol=0.02)
    assert graph.groups == [(0, 1, 2), (5,)]


@pytest.mark.parametrize(
    "option",
    [{"checkpoint": "run.npz"}, {"callback": print}, {"max_seconds": 1}, {"jit": False}, {"max_evaluations": None}],
)
def test_an_option_that_needs_the_host_is_refused(option):
    with pytest.raises(ValueError, match=rf"{next(iter(option))}.*(traced|history)"):
        jax.jit(lambda key: jbsa.maximize(jnp.sum, 10, seed=key, **MIXING | option))(KEYS[0])


@pytest.mark.usefixtures("quick_compile")
def test_a_state_is_a_scan_carry_from_init_on():
    algorithm = jbsa.mixing_bsa(10)

    def fun(x):
        return 2**30 + x.sum()

    carried = jax.lax.scan(
        lambda state, _: jbsa.run(KEYS[0], algorithm, fun, 4, state=state), algorithm.init(KEYS[1]), length=3
    )
    assert carried[1].best_value[-1, -1] == 2**30 + 10
    state = jbsa.run(KEYS[0], algorithm, fun, 12, state=algorithm.init(KEYS[1]))[0]
    chex.assert_trees_all_equal(state._replace(best_value=0), carried[0]._replace(best_value=0))


@pytest.mark.usefixtures("quick_compile")
def test_run_takes_the_limits_of_the_one_call():
    known = np.eye(10, dtype=bool), np.full(10, 1)
    options = {"max_evaluations": 100, "sense": "min", "observed": known, "x0": np.ones(10)}
    state, history = jbsa.run(KEYS[0], jbsa.mixing_bsa(10), jnp.sum, target=-1, **options)
    assert (state.evaluations, history.evaluations[-1]) == (100, 100)
    assert history.best_value[0] <= 1
