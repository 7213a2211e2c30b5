"""The answer is to the question as it stands, in the precision that it needs."""

import dataclasses
import gc
import sys
import weakref
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa
from jbsa.core import compiled
from jbsa.drivers.objective import objective_of

KEY, MIXING = jax.random.key(0), jbsa.mixing_bsa(4)
pytestmark = pytest.mark.usefixtures("quick_compile")


def best(fun, **options):
    return jbsa.maximize(fun, 4, method=MIXING, max_evaluations=64, **options).fun


def in_place():
    weights = np.ones(4)
    return lambda x: x @ weights, lambda: weights.fill(-1)


def with_slots():
    settings = dataclasses.make_dataclass("Settings", ["sign"], slots=True)(1)
    return lambda x: settings.sign * x.sum(), lambda: setattr(settings, "sign", -1)


def in_a_nested_jit():
    inner = [jax.jit(lambda x, weights=weights: x @ weights) for weights in (jnp.ones(4), -jnp.ones(4))]
    return lambda x: inner[0](x), inner.reverse


def in_a_loop_body():
    weights = np.ones(4, np.int64)
    return lambda x: jax.lax.fori_loop(0, 4, lambda i, total: total + (x * weights)[i], 0), lambda: weights.fill(-1)


def in_a_callback():
    shape, funs = jax.ShapeDtypeStruct((), np.float32), [lambda x, s=s: np.float32(s * x.sum()) for s in (1, -1)]
    return lambda x: jax.pure_callback(funs[0], shape, x, vmap_method="sequential"), funs.reverse


@pytest.mark.parametrize("make", [in_place, with_slots, in_a_nested_jit, in_a_loop_body, in_a_callback])
def test_a_change_between_calls_is_noticed(make):
    fun, change = make()
    assert best(fun) == 4
    change()
    assert best(fun) == 0


def test_new_functions_and_data_of_one_form_share_their_code():
    def code(weights, scale):
        return objective_of(lambda x, scale: scale * jax.nn.relu(x @ weights), 4, args=(scale,)).fun.code

    assert code(np.ones(4), 1.0) == code(np.arange(4.0), 2.0) != code(np.ones(4, int), 1.0)


def test_a_kernel_of_chains_is_traced_afresh():
    centre = [5.0]
    kernel = jbsa.chains.metropolis_hastings(lambda x: -((x - centre[0]) ** 2), jbsa.chains.random_walk())
    for centre[0] in 5.0, -5.0:
        assert jbsa.chains.run(KEY, kernel, kernel.init(0.0), 200)[0].position == pytest.approx(centre[0], abs=3)


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's memory maps")
def test_compiled_programs_are_let_go():
    program, counts, codes = compiled.compiled(large=True)(lambda objective, x: objective.outcomes(x)), [], []
    for scale in range(60):
        objective = objective_of(lambda x, scale=scale: jnp.sin(scale * x).sum(), 4)
        program(objective, np.ones((2, 4), bool))
        codes.append(weakref.ref(objective.fun.code))
        gc.collect(1)
        counts.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert counts[-1] - counts[-30] < 60
    gc.collect()
    assert sum(code() is not None for code in codes) <= 20


def test_a_state_goes_on_only_with_the_same_objective():
    offset = [0.0]

    def run(weights, state=None, length=3):
        shift = jnp.float32(offset[0])
        return jbsa.run(KEY, MIXING, lambda x, w: x @ w + shift, length, args=(weights,), state=state)[0]

    weights = jnp.array([1.0, 2, -3, -4])
    state = run(weights)
    chex.assert_trees_all_equal(run(weights, state), run(weights, length=6))
    assert run(weights.at[3].set(4), state).best_value == 7  # the old best point keeps its value
    offset[0] = -10
    assert run(weights, state).best_value == -7


@pytest.mark.parametrize(
    ("weights", "exact"),
    [
        ([3_000_000_000, 1, 1, 1], 3_000_000_003),
        ([2_000_000_000] * 4, 8_000_000_000),
        ([1e9 + 0.25, -1e9, 0.5, 1], 1e9 + 1.75),
    ],
)
def test_data_past_32_bits_give_the_right_value(weights, exact):
    weights = np.array(weights)
    assert best(lambda x: x @ weights) == best(lambda x, w: x @ w, args=(weights,)) == exact


def test_integers_that_would_wrap_inside_a_32_bit_jit_are_refused():
    weights = np.array([3_000_000_000, 1, 1, 1])
    with pytest.raises(jbsa.problems.NeedsX64):
        jax.jit(lambda key: best(lambda x: x @ weights, seed=key))(KEY)
