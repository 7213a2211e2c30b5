"""Every choice that depends on the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jbsa.core.checks import is_traced


def jit_with_full_vectors(fun: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` that lets XLA use 512-bit vectors where the CPU has them. Only an outermost jit may ask for that."""
    nested = jax.jit(fun, **options)
    outermost = jax.jit(fun, compiler_options={"xla_cpu_prefer_vector_width": 512}, **options)

    @functools.wraps(fun)
    def call(*args: Any) -> Any:
        return nested(*args) if is_traced((args, jnp.negative(0))) else outermost(*args)

    return call
