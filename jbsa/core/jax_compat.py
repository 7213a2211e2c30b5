"""Every use of JAX's unstable interfaces. Each has a test, so that a new release of JAX fails there first."""

import functools
import math
from collections.abc import Iterator

import jax
import jax.extend
from jax.extend import core

Jaxpr = core.Jaxpr
ClosedJaxpr = core.ClosedJaxpr
Literal = core.Literal
_LANES = 16  # a matrix product does this many operations in the time of one other
_MATRIX_ROUTINES = ("cholesky", "lu", "triangular_solve", "qr", "geqrf", "svd", "eigh")


def is_tracer(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_inside_a_trace() -> bool:
    """Whether some transformation is tracing the caller, even if no argument shows it."""
    return core.get_opaque_trace_state() != _state_outside()


@functools.cache
def _state_outside() -> object:
    with outside_any_trace():
        return core.get_opaque_trace_state()


outside_any_trace = jax.core.eval_context


def without_constants(closed: ClosedJaxpr) -> Jaxpr:
    """A jaxpr that takes its constants as its first arguments."""
    inner = closed.jaxpr
    inputs = [*inner.constvars, *inner.invars]
    return Jaxpr([], inputs, inner.outvars, inner.eqns, inner.effects, inner.debug_info._replace(arg_names=None))


def evaluate(jaxpr: Jaxpr, *args: object) -> list[jax.Array]:
    """Of a jaxpr without constants."""
    return jax.core.eval_jaxpr(jaxpr, [], *args)


def equations(jaxpr: Jaxpr) -> Iterator[core.JaxprEqn]:
    """All of them, with those of nested jits, loops and branches."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def parameters_of_value(equation: core.JaxprEqn) -> dict[str, object]:
    """Those on which its value depends. A custom derivative also holds functions that each trace makes anew."""
    if not equation.primitive.name.startswith(("custom_jvp", "custom_vjp")):
        return equation.params
    return {name: value for name, value in equation.params.items() if "call_jaxpr" in name or "num_consts" in name}


def work_of(jaxpr: Jaxpr) -> int:
    """Roughly, the operations on array elements in one call."""
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        first: tuple[int, ...] = getattr(equation.invars[0].aval, "shape", ()) if equation.invars else ()
        size = max((getattr(var.aval, "size", 0) for var in equation.outvars), default=0)
        if name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            size *= -(-math.prod(first[axis] for axis in contracted) // _LANES)
        elif name in _MATRIX_ROUTINES:
            size *= -(-first[-1] // 4)
        elif name.startswith("reduce"):
            size = math.prod(first)
        inner = sum(map(work_of, core.jaxprs_in_params(equation.params)))
        total += size + inner * equation.params.get("length", 1)
    return total


@functools.cache
def has_compiler_option(name: str, value: object) -> bool:
    """XLA's options come and go between versions."""
    try:
        with outside_any_trace():
            jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
