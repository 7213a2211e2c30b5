"""A user's function, with its sense and constraints, as something that scores a population on the device."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jbsa.core import checks, devices, platform, scores
from jbsa.core.closures import Closure
from jbsa.core.pytrees import pytree, static
from jbsa.problems.base import Problem
from jbsa.problems.exact import NeedsX64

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
    noisy: bool = static()
    mesh: Mesh | None = static(default=None)  # to deal each batch of rows out to

    def scores(
        self, population: Array, active: Array | None = None, usual_rows: int | None = None, key: Array | None = None
    ) -> Array:
        """One score a row. Chunks past the last active row are skipped, and left invalid."""
        size = len(population)
        chunk = min(self.chunk_size or size, (self.mesh is None and platform.evaluation_chunk(usual_rows)) or size)
        if chunk >= size:
            return self._scores(population, key, 0)
        chunks = jnp.pad(population, [(0, -size % chunk), (0, 0)], mode="edge").reshape(-1, chunk, self.n)
        used = len(chunks) if active is None else jnp.where(active, jnp.arange(size) // chunk + 1, 0).max()
        blank = jnp.tile(scores.INVALID, (len(chunks), chunk, 1))
        told = lax.fori_loop(
            0, used, lambda index, told: told.at[index].set(self._scores(chunks[index], key, index * chunk)), blank
        )
        return told.reshape(-1, 5)[:size]

    def _scores(self, rows: Array, key: Any, first_row: Any) -> Array:
        padded = jnp.pad(rows, [(0, 0 if self.mesh is None else -len(rows) % self.mesh.size), (0, 0)], mode="edge")
        places = first_row + jnp.arange(len(padded))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, places) if self.noisy else None
        return devices.spread(self.mesh, Objective._scores_here, self, padded, keys)[: len(rows)]

    def _scores_here(self, rows: Array, keys: Array | None) -> Array:
        def each(name: str, fun: Closure, keys: Array | None) -> Array:
            if self.vectorized:
                return _call(fun, rows, keys if keys is None else keys[0], name)
            return jax.vmap(lambda x, key: _call(fun, x, key, name))(rows, keys)

        violation = None if self.violation is None else each("violation", self.violation, None)
        return scores.oriented(scores.encode(each("fun", self.fun, keys), violation), self.sense)

    def traced(self) -> Any:
        """The jaxpr of one call of `fun`."""
        x = jax.ShapeDtypeStruct((1, self.n) if self.vectorized else (self.n,), bool)
        return _call.trace(self.fun, x, jax.random.key(0) if self.noisy else None, "fun").jaxpr

    @property
    def workspace(self) -> int:
        """Roughly, the bytes that evaluating one row needs: twice its largest intermediate array."""

        def largest(jaxpr: Any) -> int:
            own = (getattr(var.aval, "size", 0) for equation in jaxpr.eqns for var in equation.outvars)
            return max((*own, *map(largest, jax.extend.core.subjaxprs(jaxpr))), default=0)

        return 8 * largest(self.traced().jaxpr)

    @property
    def dtype(self) -> Any:
        """Of the best value, which is a mean if the function is noisy."""
        own = self.traced().out_avals[0].dtype
        return jnp.result_type(float) if self.noisy else own


@jax.jit(static_argnums=3, inline=True)
def _call(fun: Closure, x: Array, key: Array | None, name: str) -> Array:
    """Call the user's function and check what it returns. The jit is for its cache: each shape is traced once."""
    try:
        value = fun(x) if key is None else fun(key, x)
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


def _check_integers(args: tuple[Any, ...]) -> None:
    """JAX would wrap a NumPy integer that is too large for its own type, and say nothing."""
    for leaf in jax.tree.leaves(args):
        if isinstance(leaf, np.ndarray | np.integer) and leaf.dtype.kind in "iu":
            narrow = jax.dtypes.canonicalize_dtype(leaf.dtype)
            if narrow != leaf.dtype and (leaf.astype(narrow) != leaf).any():
                raise NeedsX64(
                    "args holds integers that do not fit in 32 bits; set JAX_ENABLE_X64=1, or pass jit=False"
                )


def _check_noisy(fun: Callable[..., Any], args: tuple[Any, ...], jit: bool) -> None:
    if isinstance(fun, Problem):
        raise ValueError("noisy is for functions; a Problem is deterministic")
    if jit and inspect.isfunction(fun):
        signature = inspect.signature(fun)
        try:
            names = list(signature.bind("key", "x", *args).arguments)
        except TypeError:
            names = ["x", "key"]
        if names[1:2] in (["key"], ["rng"], ["rng_key"]):
            raise TypeError(f"with noisy=True, fun is called as fun(key, x, *args), but its signature is {signature}")


def objective_of(
    fun: Callable[..., Any],
    n: int,
    *,
    sense: str = "max",
    args: tuple[Any, ...] = (),
    violation: Callable[..., Any] | None = None,
    vectorized: bool = False,
    chunk_size: int | None = None,
    noisy: bool = False,
    jit: bool = True,
) -> Objective:
    """Check a function or `Problem` and its options. A `Problem` brings its own sense and constraints."""
    checks.function("fun", fun)
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, such as (data,), not {type(args).__name__}")
    if violation is not None:
        checks.function("violation", violation)
    if checks.flag("noisy", noisy):
        _check_noisy(fun, args, jit)
    if isinstance(fun, Problem) and args:
        raise ValueError("args must be empty for a Problem, which holds its own data")
    # On the host, a function's arguments are its own business.
    args = args if checks.flag("jit", jit) else ()
    _check_integers(args)
    constraints = Closure.of(violation, args) if violation is not None and (jit or isinstance(fun, Problem)) else None
    if isinstance(fun, Problem):
        if fun.n != n:
            raise ValueError(f"n is {n}, but the problem has {fun.n} variables")
        sense, partial = fun.sense, jax.tree_util.Partial
        own = partial(_broken_constraints, fun) if constraints is None else partial(_total_violation, fun, constraints)
        constraints = Closure.of(own)
    return Objective(
        fun=Closure.of(fun if jit or isinstance(fun, Problem) else None, args),
        violation=constraints,
        n=n,
        sense=sense,
        noisy=noisy,
        vectorized=checks.flag("vectorized", vectorized),
        chunk_size=None if chunk_size is None else checks.whole("chunk_size", chunk_size),
    )


def value_alone(objective: Objective, x: Array) -> Array:
    """`fun(x)` as the user's own call computes it, one operation at a time, without tracing `fun` again.

    Compiled for a whole population, a float sum may round differently.
    """
    rows = x[None] if objective.vectorized else x
    program = objective.traced()
    return jax.core.eval_jaxpr(program.jaxpr, program.consts, *jax.tree.leaves(objective.fun), rows)[0].reshape(())
