"""A user's function, with its sense and constraints, as something that scores a population on the device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core import checks, scores
from jbsa.core.closures import Closure
from jbsa.core.pytrees import pytree, static
from jbsa.problems.base import Problem

_UNTRACEABLE = (
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
)


@pytree
class Objective:
    """Built by `objective_of`."""

    fun: Closure
    violation: Closure | None
    n: int = static()
    sense: str = static()
    vectorized: bool = static()
    chunk_size: int | None = static()

    def scores(self, population: Array, active: Array | None = None, usual_rows: int | None = None) -> Array:
        """One score a row. Chunks past the last active row are skipped, and left invalid."""
        size = len(population)
        chunk = min(self.chunk_size or size, usual_rows or size)
        if chunk >= size:
            return self._scores(population)
        chunks = jnp.pad(population, [(0, -size % chunk), (0, 0)], mode="edge").reshape(-1, chunk, self.n)
        used = len(chunks) if active is None else jnp.where(active, jnp.arange(size) // chunk + 1, 0).max()
        blank = jnp.tile(scores.INVALID, (len(chunks), chunk, 1))
        told = lax.fori_loop(0, used, lambda index, told: told.at[index].set(self._scores(chunks[index])), blank)
        return told.reshape(-1, 5)[:size]

    def _scores(self, rows: Array) -> Array:
        def each(name: str, fun: Closure) -> Array:
            return _call(fun, rows, name) if self.vectorized else jax.vmap(lambda x: _call(fun, x, name))(rows)

        violation = None if self.violation is None else each("violation", self.violation)
        return scores.oriented(scores.encode(each("fun", self.fun), violation), self.sense)

    @property
    def dtype(self) -> Any:
        return _call.eval_shape(self.fun, self._example(), "fun").dtype

    def _example(self) -> Array:
        return jnp.zeros((1, self.n) if self.vectorized else self.n, bool)


@jax.jit(static_argnums=2, inline=True)
def _call(fun: Closure, x: Array, name: str) -> Array:
    """Call the user's function and check what it returns. The jit is for its cache: each shape is traced once."""
    try:
        value = fun(x)
    except _UNTRACEABLE as error:
        raise TypeError(
            f"{name} cannot be traced by JAX. Write it with jax.numpy, or pass jit=False to have it called as an "
            "ordinary Python function on NumPy arrays."
        ) from error
    try:
        value = jnp.asarray(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must return real numbers, not {type(value).__name__}") from None
    if jnp.iscomplexobj(value):
        raise TypeError(f"{name} must return real numbers, not {value.dtype}")
    checks.returned_shape(name, value.shape, x.shape[:-1])
    return value.astype(jnp.int32) if value.dtype == bool else value


def _broken_constraints(problem: Problem, x: Array) -> Array:
    return problem.violation(x)


def _total_violation(problem: Problem, violation: Closure, x: Array) -> Array:
    return problem.violation(x) + jnp.maximum(violation(x), 0)


def objective_of(
    fun: Callable[..., Any],
    n: int,
    *,
    sense: str = "max",
    args: tuple[Any, ...] = (),
    violation: Callable[..., Any] | None = None,
    vectorized: bool = False,
    chunk_size: int | None = None,
) -> Objective:
    """Check a function or `Problem` and its options. A `Problem` brings its own sense and constraints."""
    checks.function("fun", fun)
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, such as (data,), not {type(args).__name__}")
    if violation is not None:
        checks.function("violation", violation)
    constraints = None if violation is None else Closure.of(violation, args)
    if isinstance(fun, Problem):
        if fun.n != n:
            raise ValueError(f"n is {n}, but the problem has {fun.n} variables")
        if args:
            raise ValueError("args must be empty for a Problem, which holds its own data")
        sense, partial = fun.sense, jax.tree_util.Partial
        own = partial(_broken_constraints, fun) if constraints is None else partial(_total_violation, fun, constraints)
        constraints = Closure.of(own)
    return Objective(
        fun=Closure.of(fun, args),
        violation=constraints,
        n=n,
        sense=sense,
        vectorized=checks.flag("vectorized", vectorized),
        chunk_size=None if chunk_size is None else checks.whole("chunk_size", chunk_size),
    )


def value_alone(objective: Objective, x: Array) -> Array:
    """`fun(x)` as the user's own call computes it, one operation at a time, without tracing `fun` again.

    Compiled for a whole population, a float sum may round differently.
    """
    rows = x[None] if objective.vectorized else x
    program = _call.trace(objective.fun, rows, "fun").jaxpr
    return jax.core.eval_jaxpr(program.jaxpr, program.consts, *jax.tree.leaves(objective.fun), rows)[0].reshape(())
