"""A user's function, with its sense and constraints, as something that scores a population on the device."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jbsa.core import checks, devices, platform
from jbsa.core.hash_rng import scramble
from jbsa.core.indexing import rows_of, with_rows
from jbsa.core.pytrees import largest_lane, pytree, static
from jbsa.core.traced import Traced, is_data, traced
from jbsa.data.log import Kind
from jbsa.data.outcomes import Outcomes
from jbsa.drivers.text_labels import check_labels
from jbsa.drivers.width import check_width
from jbsa.problems.base import Problem
from jbsa.space.space import Space

_UNTRACEABLE = (
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
)


@pytree
class Objective:
    """Built by `objective_of`. With `jit=False` it has no `fun`, and only records the options."""

    fun: Traced | None
    violation: Traced | None
    n: int = static()
    sense: str = static()
    rows: int | None = static()  # for which a vectorised function was traced
    chunk_size: int | None = static()
    noisy: bool = static()
    mesh: Mesh | None = static(default=None)  # to deal each batch of rows out to
    follows_state: bool = static(default=False)  # whether a traced state, and not `sense`, says which way is up

    def outcomes(self, x: Array, mask: Array | None = None, key: Array | None = None) -> Outcomes:
        """One a row, with higher for better. Chunks past the last masked row are skipped, and left invalid."""
        size = len(x)
        chunk = min(self.chunk_size or size, size)
        if chunk >= size:
            return self._spread(x, key, 0)
        x = jnp.pad(x, [(0, -size % chunk), (0, 0)], mode="edge")
        used = (
            len(x) // chunk if mask is None else largest_lane(jnp.where(mask, jnp.arange(size) // chunk + 1, 0).max())
        )

        def add_chunk(index: Array, told: Outcomes) -> Outcomes:
            own = self._spread(rows_of(x, index * chunk, chunk), key, index * chunk)
            return jax.tree.map(lambda every, part: with_rows(every, index * chunk, part), told, own)

        return lax.fori_loop(0, used, add_chunk, Outcomes.invalid(len(x)))[:size]

    def _spread(self, rows: Array, key: Array | None, first_row: Array | int) -> Outcomes:
        padded = jnp.pad(rows, [(0, 0 if self.mesh is None else -len(rows) % self.mesh.size), (0, 0)], mode="edge")
        places = first_row + jnp.arange(len(padded))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, places) if self.noisy and key is not None else None
        return devices.spread(self.mesh, Objective._on_one_device, self, padded, keys)[: len(rows)]

    def _on_one_device(self, rows: Array, keys: Array | None) -> Outcomes:
        def each(fun: Any, keys: Array | None) -> Array:
            if self.rows is None:
                return jax.vmap(fun)(*([] if keys is None else [keys]), rows)
            batches = jnp.pad(rows, [(0, -len(rows) % self.rows), (0, 0)], mode="edge").reshape(-1, self.rows, self.n)
            inputs = [batches] if keys is None else [keys[:: self.rows], batches]
            values = fun(*(part[0] for part in inputs)) if len(batches) == 1 else jax.vmap(fun)(*inputs)
            return values.ravel()[: len(rows)]

        violation = None if self.violation is None else each(self.violation, None)
        return Outcomes.of(each(self.fun, keys), violation).oriented(self.sense)

    @property
    def workspace(self) -> int:
        """Roughly, the bytes that evaluating one row needs: twice its largest intermediate array."""
        return 0 if self.fun is None else 8 * self.fun.largest_array // (self.rows or 1)

    @property
    def dtype(self) -> Any:
        """Of the best value, which is a mean if the function is noisy."""
        return jnp.result_type(float) if self.noisy or self.fun is None else self.fun.dtype

    @property
    def kind(self) -> Kind:
        return Kind.INTEGER if self.dtype.kind in "iu" else Kind.DOUBLE


def total_violation(fun: Any, violation: Callable[..., Any] | None) -> Callable[..., Any] | None:
    """The user's constraints, and those that a `Problem` brings."""
    if not isinstance(fun, Problem):
        return violation
    return jax.tree_util.Partial(_with_own_constraints, fun, violation and jax.tree_util.Partial(violation))


def _with_own_constraints(problem: Problem, violation: Callable[..., Any] | None, x: Any) -> Array:
    own = problem.violation(x)
    return own if violation is None else own.astype(jnp.float32) + jnp.maximum(violation(x), 0).astype(jnp.float32)


def _call(name: str, space: Space, inputs: tuple[Any, tuple[Any, ...]], *leading: Array) -> Array:
    """Call the user's function, and check what it returns."""
    (fun, args), (*key, x) = inputs, leading
    try:
        value = fun(*key, space.traced_form(x), *args)
    except (*_UNTRACEABLE, TypeError) as error:
        if not isinstance(error, _UNTRACEABLE) and not re.search(r"unhashable type.*Tracer", str(error)):
            raise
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
    n: int | Space,
    *,
    sense: str = "max",
    args: tuple[Any, ...] = (),
    violation: Callable[..., Any] | None = None,
    vectorized: bool = False,
    chunk_size: int | None = None,
    noisy: bool = False,
    jit: bool = True,
    batch_size: int = 1,
) -> Objective:
    """Check a function or `Problem` and its options, and trace it. A `Problem` brings its own sense and constraints.

    Raises:
        NeedsX64: If the call should be made again with x64 on.
    """
    space = Space.of(n)
    checks.function("fun", fun)
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, such as (data,), not {type(args).__name__}")
    if violation is not None:
        checks.function("violation", violation)
    if checks.flag("noisy", noisy):
        _check_noisy(fun, args, jit)
    if isinstance(fun, Problem):
        if args:
            raise ValueError("args must be empty for a Problem, which holds its own data")
        if fun.n != space.n:
            raise ValueError(f"n is {space.n}, but the problem has {fun.n} variables")
        sense, fun = fun.sense, fun.on_device()
    chunk_size = None if chunk_size is None else checks.whole("chunk_size", chunk_size)
    rows = min(chunk_size or batch_size, batch_size) if checks.flag("vectorized", vectorized) else None
    shape = () if rows is None else (rows,)

    def trace(name: str, own: Any, keyed: bool) -> Traced | None:
        if own is None or not checks.flag("jit", jit):
            return None
        leading = *[jax.eval_shape(jax.random.key, 0)] * keyed, jax.ShapeDtypeStruct((*shape, space.n), space.dtype)
        fresh = partial(traced, partial(_call, name, space), (own, args), *leading)
        if not isinstance(fun, Problem) or (name == "violation" and violation is not None):
            plain = own.__wrapped__ if hasattr(own, "lower") and hasattr(own, "__wrapped__") else own  # without its jit
            check_labels(name, space, shape, lambda row: plain(*(jax.random.key(0) for _ in range(keyed)), row, *args))
            check_width(fresh, not platform.under_trace(args))
        return fresh()

    return Objective(
        fun=trace("fun", fun, noisy),
        violation=trace("violation", total_violation(fun, violation), False),
        n=space.n,
        sense=sense,
        noisy=noisy,
        rows=rows,
        chunk_size=chunk_size,
    )


def data_of(fun: Any, args: tuple[Any, ...]) -> list[Any]:
    """The numbers in `args`, or in a function that is a pytree, such as a `Problem`."""
    return [leaf for leaf in jax.tree.leaves((fun, args)) if is_data(leaf)]


def fingerprint(data: list[Any]) -> Array:
    """A word that changes with any of the numbers; 0 if there are none."""
    total = jnp.zeros((), jnp.uint32)
    for leaf in map(jnp.asarray, map(checks.plain, data)):
        parts = (
            (leaf.real, leaf.imag)
            if jnp.iscomplexobj(leaf)
            else (leaf.astype(jnp.uint8) if leaf.dtype == bool else leaf,)
        )
        for part in parts:
            words = lax.bitcast_convert_type(part, f"uint{8 * min(part.dtype.itemsize, 4)}").ravel().astype(jnp.uint32)
            total = scramble(
                total + scramble(words + scramble(jnp.arange(len(words), dtype=jnp.uint32) + 1)).sum(dtype=jnp.uint32)
            )
    return total | np.uint32(bool(data))
