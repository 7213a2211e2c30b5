"""Each unstable interface of JAX that jbsa stands on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jbsa.core import jax_compat, platform


def test_a_trace_is_noticed_though_no_argument_shows_it():
    seen = []
    for transform in jax.jit, jax.vmap, jax.jacfwd:
        transform(lambda x: seen.append((jax_compat.is_inside_a_trace(), jax_compat.is_tracer(x))) or x)(jnp.ones(2))
    assert seen == [(True, True)] * 3
    assert not jax_compat.is_inside_a_trace()
    assert not jax_compat.is_tracer(jnp.ones(2))


def test_constants_become_arguments():
    weights = np.arange(3.0)
    closed = jax.make_jaxpr(lambda x: x @ weights)(jnp.ones(3))
    assert jax_compat.evaluate(jax_compat.without_constants(closed), 2 * weights, jnp.ones(3)) == [6]


def test_nested_equations_are_listed():
    closed = jax.make_jaxpr(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: jax.jit(jnp.sin)(x), x))(1.0)
    assert "sin" in {equation.primitive.name for equation in jax_compat.equations(closed.jaxpr)}


def test_a_custom_derivative_is_told_by_its_value_alone():
    found = [e for e in jax_compat.equations(jax.make_jaxpr(jax.nn.relu)(1.0).jaxpr) if "custom" in e.primitive.name]
    kept = jax_compat.parameters_of_value(found[0])
    assert "call_jaxpr" in kept
    assert len(kept) < len(found[0].params)


@pytest.mark.parametrize(
    ("fun", "least"), [(lambda a: a @ a, 64**3 // 16), (jnp.linalg.cholesky, 64**3 // 4), (jnp.sum, 64**2)]
)
def test_work_grows_with_what_a_routine_reads(fun, least):
    assert least <= jax_compat.work_of(jax.make_jaxpr(fun)(jnp.eye(64)).jaxpr) < 2 * least


def test_compiler_options_are_probed():
    assert not jax_compat.has_compiler_option("xla_no_such_option", True)
    assert all(jax_compat.has_compiler_option(*option) for option in platform.SMALL_KERNELS.items())
