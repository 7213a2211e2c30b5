"""Frozen dataclasses that are pytrees, and small operations on pytrees."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def static(**options: Any) -> Any:
    """Declare a field that is part of the compiled program, such as a size."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen, keyword-only dataclass whose other fields are leaves.

    JAX rebuilds instances from tracers, so validation belongs in a factory function.
    """
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, kw_only=True)(cls))


def select(condition: Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` over two pytrees, with the condition on the leading axes."""

    def where(a: Array, b: Array) -> Array:
        if a is b:
            return a
        trailing = max(jnp.ndim(a), jnp.ndim(b)) - condition.ndim
        return jnp.where(condition.reshape(condition.shape + (1,) * trailing), a, b)

    return jax.tree.map(where, chosen, otherwise)


def take(tree: T, index: Any) -> T:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(*trees: T) -> T:
    """Along the leading axis of every leaf. NumPy arrays stay on the host."""

    def join(*leaves: Array) -> Array | np.ndarray:
        return (np if all(isinstance(leaf, np.ndarray) for leaf in leaves) else jnp).concatenate(leaves)

    return trees[0] if len(trees) == 1 else jax.tree.map(join, *trees)


def like(old: T, new: T) -> T:
    """`new` in the dtypes of `old`, as a loop's carry must be whether or not x64 is on."""
    return jax.tree.map(lambda before, after: jnp.asarray(after).astype(before.dtype), old, new)


def lenient(fun: F) -> F:
    """Let our own array code broadcast and promote as NumPy does, however strict the user has made JAX."""

    @functools.wraps(fun)
    def call(*args: Any, **options: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return fun(*args, **options)

    return cast(F, call)


@jax.custom_batching.custom_vmap
def largest_lane(value: Array) -> Array:
    """The value; under vmap its maximum over the lanes, so that a branch or loop on it is shared by all."""
    return value


@largest_lane.def_vmap
def _reduce_lanes(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return largest_lane(value.max(0)), False


@jax.custom_batching.custom_vmap
def _in_its_lanes(condition: Array, chosen: list[Array], otherwise: list[Array]) -> list[Array]:
    return chosen


@_in_its_lanes.def_vmap
def _select_lanes(size: int, batched: Any, *operands: Any) -> tuple[list[Array], list[bool]]:
    lanes = jax.tree.map(lambda has, leaf: leaf if has else lax.broadcast(leaf, (size,)), list(batched), list(operands))
    return select(*lanes), [True] * len(operands[1])


def in_its_lanes(condition: Array, new: T, old: T) -> T:
    """`new`, where the condition is known to hold in some lane. Under vmap the other lanes keep `old`."""
    (after, structure), before = jax.tree.flatten(new), jax.tree.leaves(old)
    changed = [index for index, leaf in enumerate(after) if leaf is not before[index]]
    chosen = _in_its_lanes(condition, *([leaves[index] for index in changed] for leaves in (after, before)))
    for index, leaf in zip(changed, chosen, strict=True):
        after[index] = leaf
    return jax.tree.unflatten(structure, after)
