"""Pass a user's function and its arguments through jit, so that new data of the same shape does not recompile."""

from typing import Any

import jax
import numpy as np

from jbsa.core.pytrees import pytree, static


class _ByIdentity:
    """Lets an unhashable object be static."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def _hashable(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        return _ByIdentity(value)
    return value


def _is_data(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufcV"
    return isinstance(leaf, jax.Array | int | float | complex)


@pytree
class Closure:
    """`fun(*leading, *args)` as a pytree. Numbers and arrays in `fun` and `args` are leaves; the rest is static."""

    data: list[Any]
    rest: tuple[Any, ...] = static()
    structure: Any = static()

    @classmethod
    def of(cls, fun: Any, args: tuple[Any, ...] = ()) -> "Closure":
        leaves, structure = jax.tree.flatten((fun, args))
        return cls(
            data=[leaf if _is_data(leaf) else None for leaf in leaves],
            rest=tuple(None if _is_data(leaf) else _hashable(leaf) for leaf in leaves),
            structure=structure,
        )

    def unwrap(self) -> tuple[Any, tuple[Any, ...]]:
        rest = (leaf.value if isinstance(leaf, _ByIdentity) else leaf for leaf in self.rest)
        return self.structure.unflatten([b if a is None else a for a, b in zip(self.data, rest, strict=True)])

    def __call__(self, *leading: Any) -> Any:
        fun, args = self.unwrap()
        return fun(*leading, *args)
