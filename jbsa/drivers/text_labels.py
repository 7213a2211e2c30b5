"""Whether a function compares a label that jit has made an index, which JAX would answer with False and not a word."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jbsa.space.space import Space


class _Watched(np.ndarray):
    """An index that notes when it is compared with anything but numbers."""

    compared: list[Any]

    def __array_finalize__(self, source: Any) -> None:
        self.compared = getattr(source, "compared", [])

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, jax.Array) and np.asarray(other).dtype.kind not in "biuf":
            self.compared.append(other)
        return self.view(np.ndarray) == other

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)


def check_labels(name: str, space: Space, shape: tuple[int, ...], call: Callable[[Any], Any]) -> None:
    """`call(row)` is tried once, with nothing computed, on a row whose indices are watched."""
    watched = {place: np.zeros(shape, np.int32).view(_Watched) for place in space.indexed}
    if not watched:
        return

    def attempt(indices: jax.Array) -> None:
        row = space.traced_form(indices)
        for place, index in watched.items():
            row[space.names[place]] = index
        call(row)

    with contextlib.suppress(Exception):  # the real trace will report any other fault
        jax.eval_shape(attempt, jax.ShapeDtypeStruct((*shape, space.n), space.dtype))
    for place, index in watched.items():
        if index.compared:
            raise TypeError(
                f"{name} compares variable {space.names[place]!r} with {index.compared[0]!r}, but under jit its labels "
                f"arrive as indices into {list(space.labels[place])!r:.120}. Pass jit=False to get the labels"
            )
