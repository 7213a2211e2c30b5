"""Frozen dataclasses that are pytrees, and control flow over pytrees."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")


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


@jax.custom_batching.custom_vmap
def _in_any_lane(condition: Array) -> Array:
    return condition


@_in_any_lane.def_vmap
def _reduce_lanes(size: int, batched: list[bool], condition: Array) -> tuple[Array, bool]:
    return _in_any_lane(condition.any()), False


@jax.custom_batching.custom_vmap
def _in_its_lanes(condition: Array, chosen: list[Array], otherwise: list[Array]) -> list[Array]:
    return chosen


@_in_its_lanes.def_vmap
def _select_lanes(size: int, batched: Any, *operands: Any) -> tuple[list[Array], list[bool]]:
    lanes = jax.tree.map(lambda has, leaf: leaf if has else lax.broadcast(leaf, (size,)), list(batched), list(operands))
    return select(*lanes), [True] * len(operands[1])


def when(condition: Array, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if the condition holds. Unlike `lax.cond`, under vmap it is skipped when no lane needs it."""
    old, structure = jax.tree.flatten(otherwise)

    def branch() -> T:
        new = jax.tree.leaves(compute())
        changed = [index for index, leaf in enumerate(new) if leaf is not old[index]]
        chosen = _in_its_lanes(condition, *([leaves[index] for index in changed] for leaves in (new, old)))
        for index, leaf in zip(changed, chosen, strict=True):
            new[index] = leaf
        return jax.tree.unflatten(structure, new)

    return lax.cond(_in_any_lane(condition), branch, lambda: otherwise)
