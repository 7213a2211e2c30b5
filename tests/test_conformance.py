"""What every algorithm must do. Add a new one to `CASES`."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa
from jbsa.core.platform import forms
from jbsa.core.pytrees import take

N, GENERATIONS = 15, 24
KEYS = jax.random.split(jax.random.key(0), 3)
# The factory, one of its rates, and two values of that rate.
CASES = {
    "paper": (jbsa.paper_bsa, "truncation", (0.1, 0.9)),
    "mixing": (jbsa.mixing_bsa, "exploration", (0.01, 50.0)),
    "learning": (jbsa.learning_bsa, "revision_rate", (0.01, 1.0)),
    "auto": (jbsa.auto_bsa, "locality", (0.01, 100.0)),
}
pytestmark = [pytest.mark.parametrize("name", CASES), pytest.mark.usefixtures("quick_compile")]


def trap(seed=0):
    return jbsa.problems.shuffled(jbsa.problems.trap(N), seed)


def test_one_trace_serves_many_keys_problems_and_rates_under_strict_promotion(name, briefly):
    factory, rate, values = CASES[name]
    if name == "auto":  # full batches reach the local source
        factory = functools.partial(factory, batch_size=32)
    generations = 10 if name in ("auto", "learning") else GENERATIONS

    def solve(key, value, problem):
        return jbsa.run(key, factory(N, **{rate: value}), problem, generations)

    inputs = KEYS[np.array([0, 1, 0])], jnp.array(values)[np.array([0, 0, 1])]
    with jax.checking_leaks(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        program = jax.jit(jax.vmap(solve, (0, 0, None))).lower(*inputs, trap()).compile(briefly)
    for seed in 0, 1:
        states, history = program(*inputs, trap(seed))
        np.testing.assert_array_equal(trap(seed)(states.best_x), states.best_value)
        np.testing.assert_array_equal(history.best_value[:, -1], states.best_value)
        assert (np.diff(history.best_value) >= 0).all()
    for other in 1, 2:  # the seed matters, and so does the rate
        assert not all(jax.tree.leaves(jax.tree.map(np.array_equal, take(states, 0), take(states, other))))


def test_ask_and_tell_keep_shapes_and_count_exactly(name):
    algorithm = CASES[name][0](N)
    ask, tell = jax.jit(algorithm.ask), jax.jit(algorithm.tell)
    first = state = algorithm.init(KEYS[0])
    evaluated, invalid, best = 0, 0, -np.inf
    for generation in range(GENERATIONS):
        ask_key, tell_key = jax.random.split(jax.random.fold_in(KEYS[1], generation))
        population, active, state = ask(ask_key, state)
        assert population.dtype == active.dtype == bool
        values = np.where(population[:, 0], np.nan, trap()(population)).astype(np.float32)
        state, info = tell(tell_key, state, population, np.where(active, values, np.float32(1e9)))
        chex.assert_trees_all_equal_shapes_and_dtypes(first, state)
        assert info.evaluated == active.sum()
        evaluated, invalid = evaluated + active.sum(), invalid + np.isnan(values[active]).sum()
        best = np.nanmax([best, *values[active]])
    assert (state.evaluations, state.invalid, state.best_value) == (evaluated, invalid, best)
    assert invalid > 0
    assert not state.best_x[0]
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(state))


@pytest.mark.parametrize("x64", [False, True])
def test_every_dtype_of_fitness_traces_and_is_kept(name, x64):
    with jax.enable_x64(x64):
        for dtype in [jnp.int64, jnp.float64] if x64 else [jnp.int32, jnp.float32, jnp.bfloat16]:
            state, _ = jax.eval_shape(
                lambda key, dtype=dtype: jbsa.run(key, CASES[name][0](N), lambda x: x.sum().astype(dtype), 2), KEYS[0]
            )
            assert state.best_value.dtype == dtype


def test_x64_keeps_values_that_float32_cannot_tell_apart(name):
    with jax.enable_x64(True):
        result = jbsa.maximize(lambda x: 2**55 + x.sum(), N, method=CASES[name][0](N), max_evaluations=1000)
        assert result.fun - 2**55 == result.x.sum() == result.log.x.sum(1).max() >= N - 2


def test_the_wide_forms_lower_for_cuda_and_tpu_with_no_call_to_the_host(name):
    with forms("wide"):
        solve = jax.jit(lambda key, problem: jbsa.run(key, CASES[name][0](N), problem, 2)[0].best_x)
        text = jax.export.export(solve, platforms=["cuda", "tpu"])(KEYS[0], trap()).mlir_module()
    assert not re.search(r"stablehlo\.(send|recv|infeed|outfeed)\b", text)
    assert {*re.findall(r"custom_call @(\w+)", text)} <= {
        "Sharding",
        "cu_threefry2x32_ffi",
        "mhlo",
        "cusolver_potrf_ffi",
    }
