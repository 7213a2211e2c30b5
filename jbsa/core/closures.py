"""Pass a user's function and its arguments through jit, so that new data of the same shape does not recompile."""

from typing import Any

import jax
import numpy as np

from jbsa.core.captured import ByIdentity, captured, note_side_effects
from jbsa.core.checks import is_traced
from jbsa.core.pytrees import pytree, static


def _hashable(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        return ByIdentity(value)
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
    captured: Any = static()

    @classmethod
    def of(cls, fun: Any, args: tuple[Any, ...] = ()) -> "Closure":
        leaves, structure = jax.tree.flatten((fun, args))
        return cls(
            data=[leaf if _is_data(leaf) else None for leaf in leaves],
            rest=tuple(None if _is_data(leaf) else _hashable(leaf) for leaf in leaves),
            structure=structure,
            captured=captured([leaf for leaf in leaves if not _is_data(leaf)]),
        )

    def unwrap(self) -> tuple[Any, tuple[Any, ...]]:
        rest = (leaf.value if isinstance(leaf, ByIdentity) else leaf for leaf in self.rest)
        return self.structure.unflatten([b if a is None else a for a, b in zip(self.data, rest, strict=True)])

    def __call__(self, *leading: Any) -> Any:
        fun, args = self.unwrap()
        value = fun(*leading, *args)
        if is_traced(leading):
            code = [leaf for leaf in jax.tree.leaves((fun, args)) if not _is_data(leaf)]
            note_side_effects(code, self.captured)
        return value
