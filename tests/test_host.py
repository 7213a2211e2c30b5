"""Python objectives, workers, the ask/tell object, and wrong arguments."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from hosts import N, rugged

import jbsa

MIXING = {"method": "mixing", "max_evaluations": 200}


@pytest.mark.parametrize(
    "kind", [int, float, bool, np.float16, np.uint8, np.bool_, Fraction, Decimal, np.array, jnp.bfloat16]
)
def test_any_real_scalar_may_be_returned(kind):
    assert jbsa.maximize(lambda x: kind(int(x[0])), N, jit=False, **MIXING).fun == 1


def test_the_function_may_change_its_array():
    def fun(x):
        value = rugged(x)
        x[:] = True
        return value

    result = jbsa.maximize(fun, N, jit=False, violation=lambda x: x.all(), **MIXING)
    assert result.feasible
    assert result.fun == rugged(result.x)


def test_an_exception_arrives_as_it_is():
    error = KeyError("simulator")

    def fun(x):
        raise error

    with pytest.raises(KeyError) as caught:
        jbsa.maximize(fun, N, jit=False, **MIXING)
    assert caught.value is error


def test_workers_change_nothing_but_the_place():
    alone, parent = jbsa.maximize(lambda x: x @ np.arange(N) % 31, N, jit=False, **MIXING), os.getpid()
    with ThreadPoolExecutor(3) as pool:
        threads = jbsa.maximize(lambda x: x @ np.arange(N) % 31, N, jit=False, workers=pool.map, **MIXING)
    processes = jbsa.maximize(
        lambda x: (x @ np.arange(N) % 31) * (os.getpid() != parent), N, jit=False, vectorized=True, workers=2, **MIXING
    )
    for other in threads, processes:
        np.testing.assert_array_equal(
            alone.state.search.population.outcomes.key, other.state.search.population.outcomes.key
        )


@pytest.mark.parametrize("method", ["auto", "mixing"])
def test_ask_and_tell_across_saves_equals_maximize(tmp_path, method):
    options = {"method": method, "seed": 2**40 + 1, "max_evaluations": 300, "x0": np.ones(N)}
    optimizer, path = jbsa.Optimizer(N, sense="min", **options), tmp_path / "state"
    while not optimizer.done:
        rows = optimizer.ask()
        optimizer.save(path)
        optimizer = jbsa.Optimizer.load(path)
        optimizer.tell([rugged(x) for x in rows])
    expected = jbsa.minimize(rugged, N, jit=False, **options)
    np.testing.assert_array_equal(optimizer.result.history, expected.history)
    optimizer.save(path)
    assert jbsa.Optimizer.load(path).done
    assert len(jbsa.Optimizer.load(path, max_evaluations=301).ask()) == 1


def test_ask_and_tell_out_of_turn():
    optimizer = jbsa.Optimizer(N, method="mixing", max_evaluations=5)
    with pytest.raises(RuntimeError, match="ask"):
        optimizer.tell([1.0] * 5)
    np.testing.assert_array_equal(optimizer.ask(), optimizer.ask())
    with pytest.raises(ValueError, match=r"values.*\(5,\)"):
        optimizer.tell([1.0] * 4)
    optimizer.tell([1, 9, 3, np.nan, 2], violations=[0, 1, 0, 0, 0])
    assert (optimizer.result.fun, optimizer.result.ninvalid) == (3, 1)
    with pytest.raises(RuntimeError, match="budget"):
        optimizer.ask()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n": 0}, "n must"),
        ({"n": 2.5}, "n must"),
        ({"n": 10**9}, "n must be at most"),
        ({"fun": 3}, "fun must be callable"),
        ({"fun": lambda x: x}, "fun must return a scalar"),
        ({"fun": lambda x: x, "jit": False}, "fun must return a scalar"),
        ({"fun": lambda x: None, "jit": False}, "fun must return real"),
        ({"fun": lambda x: "1", "jit": False}, "fun must return real"),
        ({"fun": lambda x: None}, "fun must return real"),
        ({"fun": lambda x: 1j * x.sum()}, "fun must return real"),
        ({"fun": lambda x: np.asarray(x).sum()}, "jit=False"),
        ({"fun": lambda x: 1 if x[0] else 0}, "jit=False"),
        ({"fun": lambda x: x[x].sum()}, "jit=False"),
        ({"vectorized": True}, "fun must return one value a row"),
        ({"vectorized": True, "jit": False}, "fun must return one value a row"),
        ({"violation": lambda x: x}, "violation must return a scalar"),
        ({"args": np.ones(3)}, "args must be a tuple"),
        ({"n": [3, 4]}, "jbsa.Space"),
        ({"observed": np.ones((2, N))}, "observed"),
        ({"batch_size": 8}, "batch_size"),
        ({"batch_size": 0, "method": "auto"}, "batch_size"),
        ({"where": np.any}, "where"),
        ({"where": np.any, "method": "auto", "x0": np.zeros(N)}, "x0"),
        ({"method": "genetic"}, "method must be one of"),
        ({"method": jbsa.mixing_bsa(3)}, "method was built for 3"),
        ({"seed": -1}, "seed"),
        ({"seed": "a"}, "seed"),
        ({"num_seeds": 0}, "num_seeds"),
        ({"num_seeds": 10**6, "n": 10**6}, "num_seeds"),
        ({"x0": np.ones(N + 1)}, "x0"),
        ({"x0": np.full(N, 2)}, "x0"),
        ({"x0": np.ones(N), "num_ones": 3}, "x0"),
        ({"max_evaluations": -1}, "max_evaluations"),
        ({"max_seconds": float("nan")}, "max_seconds"),
        ({"target": float("nan")}, "target"),
        ({"target": "high"}, "target"),
        ({"patience": 0}, "patience"),
        ({"callback": 1}, "callback"),
        ({"jit": "no"}, "jit"),
        ({"workers": 2}, "workers.*jit=False"),
        ({"workers": 0, "jit": False}, "workers"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"num_ones": N + 1}, "num_ones"),
        ({"num_ones": (3, 2)}, "num_ones"),
        ({"noisy": True, "fun": lambda x: 0}, r"fun\(key, x"),
        ({"noisy": True, "fun": lambda x, key: 0}, r"fun\(key, x"),
        ({"checkpoint": "no/such/folder/run.npz"}, "checkpoint"),
        ({"checkpoint": 3}, "checkpoint"),
        ({"progress": "yes"}, "progress"),
    ],
)
def test_a_wrong_argument_is_named(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        jbsa.maximize(**{"fun": lambda x: x.sum(), "n": N, **MIXING, **options})


def test_a_float32_reaches_its_own_target_and_a_float64_is_not_rounded():
    assert jbsa.maximize(lambda x: np.float32(0.9) * x[0], N, jit=False, target=0.9, **MIXING).success
    assert not jbsa.maximize(lambda x: 1.0, N, jit=False, target=1 + 1e-9, **MIXING).success


def test_a_long_result_can_be_pickled():
    result = jbsa.maximize(np.sum, N, jit=False, method="mixing", max_evaluations=30_000)
    assert pickle.loads(pickle.dumps(result)).history.evaluations[-1] == 30_000


def test_run_goes_on_minimising_what_minimize_began():
    result = jbsa.minimize(np.sum, N, jit=False, **MIXING)
    state, _ = jbsa.run(0, result.algorithm, jnp.sum, 30, state=result.state)
    assert result.state.best_value == result.fun > state.best_value == state.best_x.sum()


def test_a_noisy_recommendation_keeps_up_with_a_short_search():
    rng = np.random.default_rng(0)
    for seed in range(3):
        result = jbsa.maximize(
            lambda x: x.sum() + 0.01 * rng.normal(), N, jit=False, noisy=True, max_evaluations=240, seed=seed
        )
        assert result.x.sum() >= N - 2


def test_noisy_ties_do_not_prolong_a_run_and_a_failing_point_is_passed_over():
    rng = np.random.default_rng(0)

    def fun(x):
        return np.nan if x[4] and rng.random() < 0.9 else x[:5].sum() + rng.normal()

    result = jbsa.maximize(fun, N, method="mixing", jit=False, noisy=True, patience=2000, max_evaluations=20_000)
    assert result.reason == "patience"
    assert result.x[:5].tolist() == [True] * 4 + [False]
