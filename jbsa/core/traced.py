"""A user's function as its jaxpr, with the arrays that it reads as leaves.

It is traced on every call, since no look at Python objects can tell all that it depends on. Compiled code is reused
whenever the jaxpr is the same.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np

from jbsa.core import checks, jax_compat
from jbsa.core.compiled import compiled
from jbsa.core.pytrees import pytree, static


@dataclasses.dataclass(frozen=True)
class Code:
    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    digest: str
    objects: tuple[Hashable, ...]  # parameters that have no text to tell them by, such as callbacks
    results: Any  # their structure


@pytree
class Traced:
    """Call it with the leading arguments for which it was traced."""

    arguments: list[Any]
    code: Code = static()

    def __call__(self, *leading: Any) -> Any:
        return self.code.results.unflatten(jax_compat.evaluate(self.code.jaxpr, *self.arguments, *leading))

    @property
    def dtype(self) -> np.dtype:
        return self.code.jaxpr.outvars[0].aval.dtype

    @property
    def largest_array(self) -> int:
        """The size of the largest intermediate."""
        equations = jax_compat.equations(self.code.jaxpr)
        return max((getattr(var.aval, "size", 0) for equation in equations for var in equation.outvars), default=0)

    @property
    def numpy_data(self) -> list[np.ndarray]:
        """The arrays and scalars that did not come as JAX arrays."""
        inputs = (var for equation in jax_compat.equations(self.code.jaxpr) for var in equation.invars)
        literals = [
            var.val
            for var in inputs
            if isinstance(var, jax_compat.Literal) and not getattr(var.aval, "weak_type", True)
        ]
        return [
            np.asarray(leaf) for leaf in [*self.arguments, *literals] if not isinstance(leaf, jax.Array | int | float)
        ]


def is_data(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufcV"
    return isinstance(leaf, jax.Array | int | float | complex)


def traced(call: Callable[..., Any], inputs: Any, *leading: Any) -> Traced:
    """Trace `call(inputs, *leading)`. The numbers and arrays in the pytree `inputs` are traced too."""
    leaves, structure = jax.tree.flatten(inputs)
    arguments = [leaf for leaf in leaves if is_data(leaf)]

    def fresh(arguments: list[Any], *leading: Any) -> Any:  # JAX would remember the trace of a function it knows
        given = iter(arguments)
        return call(
            jax.tree.unflatten(structure, [next(given) if is_data(leaf) else leaf for leaf in leaves]), *leading
        )

    closed, shapes = jax.make_jaxpr(fresh, return_shape=True)(arguments, *leading)
    # JAX remembers its copy of a NumPy array while anything holds that copy, and would miss a later change in place.
    constants = [_detached(constant) for constant in closed.consts]
    jaxpr = jax_compat.without_constants(closed)
    parts = list(_parts(jaxpr))
    digest = hashlib.sha256(b"\0".join(part for part in parts if isinstance(part, bytes))).hexdigest()
    code = Code(jaxpr, digest, tuple(part for part in parts if not isinstance(part, bytes)), jax.tree.structure(shapes))
    return Traced(arguments=constants + [_detached(leaf) for leaf in arguments], code=code)


def call_afresh(call: Callable[[Any], Any], inputs: Any) -> Any:
    """`call(inputs)`, compiled, with whatever it reads as that is now."""
    return _call(traced(call, inputs))


@compiled(large=True, options=None)
def _call(fun: Traced) -> Any:
    return fun()


def _detached(leaf: Any) -> Any:
    return leaf if isinstance(leaf, jax.Array | int | float | complex) else np.array(leaf)


def _parts(jaxpr: Any) -> Iterator[Hashable]:
    """All that the function's value depends on, bar its arguments. A nested jit keeps constants of its own."""
    numbers: dict[Any, int] = {}

    def describe(var: Any) -> bytes:
        value = (
            _bytes(var.val) if isinstance(var, jax_compat.Literal) else b"%d" % numbers.setdefault(var, len(numbers))
        )
        return repr(var.aval).encode() + value

    yield from map(describe, [*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        yield equation.primitive.name.encode()
        yield from map(describe, [*equation.invars, *equation.outvars])
        for name, parameter in jax_compat.parameters_of_value(equation).items():
            yield name.encode()
            yield from _parameter(parameter)
    yield from map(describe, jaxpr.outvars)


def _parameter(value: Any) -> Iterator[Hashable]:
    if isinstance(value, jax_compat.ClosedJaxpr | jax_compat.Jaxpr):
        yield from (
            id(constant) if checks.is_traced(constant) else _bytes(constant)
            for constant in getattr(value, "consts", ())
        )
        yield from _parts(getattr(value, "jaxpr", value))
    elif isinstance(value, tuple | list):
        yield b"%d" % len(value)
        for item in value:
            yield from _parameter(item)
    elif isinstance(value, str | bytes | int | float | np.dtype | None):
        yield repr(value).encode()
    else:
        yield value if isinstance(value, Hashable) else object()


def _bytes(value: Any) -> bytes:
    with jax_compat.outside_any_trace():
        return np.asarray(checks.plain(value)).tobytes()
