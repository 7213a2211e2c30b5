from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jbsa.data.outcomes import Outcomes


def awkward(dtype):
    rng = np.random.default_rng(0)
    if np.issubdtype(dtype, np.integer):
        low, high = max(np.iinfo(dtype).min, -(2**63) + 1), np.iinfo(dtype).max
        drawn = rng.integers(low, high, 200, dtype) >> rng.integers(0, 8 * np.dtype(dtype).itemsize, 200).astype(dtype)
        return np.concatenate([drawn, np.array([low, high, high - 1, 0, 1], dtype)])
    span = np.finfo(dtype).maxexp - 12
    drawn = np.ldexp(rng.uniform(0.5, 1, 200) * rng.choice([-1, 1], 200), rng.integers(-span, span, 200)).astype(dtype)
    return np.concatenate([drawn, np.nextafter(drawn, dtype(0)), np.array([0, -0.0, np.finfo(dtype).max], dtype)])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.float16, np.float32, np.float64])
def test_outcomes_keep_order_and_value_exactly(dtype):
    values = awkward(dtype)
    with jax.enable_x64(np.dtype(dtype).itemsize == 8):
        told = jax.jit(Outcomes.of)(values)
        np.testing.assert_array_equal(told.key, Outcomes.of_numbers(values.tolist()).key)
        np.testing.assert_array_equal(told.values(dtype), values)
        np.testing.assert_array_equal(told[:, None].beats(told), values[:, None] > values)
        np.testing.assert_array_equal(values[np.asarray(told.ranking())], np.sort(values)[::-1])
        assert told.best_index() == told.on_host().best_index() == values.argmax()
    np.testing.assert_array_equal(told.on_host().values(dtype), values)


def test_feasible_beats_infeasible_beats_invalid():
    values, violations = [-5.0, 9.0, 99.0, np.nan, np.inf, 1.0], [-1, 1e-30, np.inf, 0, 0, np.nan]
    for told in Outcomes.of(jnp.array(values), jnp.array(violations)), Outcomes.of_numbers(values, violations):
        assert told.ranking().tolist() == [0, 1, 2, 3, 4, 5]
        assert told.is_valid.tolist() == [True] * 3 + [False] * 3
        assert told.is_feasible.tolist() == [True] + [False] * 5


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e12, 1), (2.0**40, 1e-3), (1e-290, 1e-300), (0, 1e300)])
def test_differences_survive_any_scale_and_offset(offset, scale):
    values = (offset + scale * np.random.default_rng(1).normal(size=50)).tolist()
    told, unit = Outcomes.of_numbers(values).on_device(), int(np.log2(scale))
    exact = [float((Fraction(value) - Fraction(values[0])) / Fraction(2) ** unit) for value in values]
    np.testing.assert_allclose(told.minus(told[0], jnp.int32(unit)), exact, rtol=1e-6)
