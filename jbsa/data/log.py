"""`Log`: the table of a run's evaluations. It has all of them for a frugal method, and else the improvements."""

import dataclasses
import enum
from typing import Generic, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jbsa.core.pytrees import concatenate
from jbsa.core.types import AnyArray, SameArray
from jbsa.data.outcomes import Outcomes
from jbsa.space.space import Space

# A row's source is its place in the method's tuple of sources, or one of these. Other methods have only source 0.
GIVEN, UNIFORM, REPLICATE = -1, -2, -3
UNNUMBERED = -1

Table = TypeVar("Table")


class Status(enum.IntEnum):
    WAITING = 0  # it was handed out, and has no value yet
    EVALUATED = 1  # it has its value, which the method has not been told yet
    TOLD = 2
    OBSERVED = 3  # it was known beforehand, so it is not counted as an evaluation


class Kind(enum.IntEnum):
    """The type in which a value came."""

    INTEGER = 0
    DOUBLE = 1
    SINGLE = 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Log:
    """A table on the host, with one row for each evaluation. Index it with a slice, a mask or a list of places.

    Attributes:
        number: Of each row, in the order in which rows were handed out or given. No number is used twice.
        points: The indices of the variables' values, as `packed` gives them.
        outcomes: Higher is better, whatever the user's sense.
        status, kind: A `Status` and a `Kind`.
        source: What proposed the row.
    """

    number: np.ndarray
    points: np.ndarray
    outcomes: Outcomes
    status: np.ndarray
    kind: np.ndarray
    source: np.ndarray

    @classmethod
    def of(
        cls,
        points: AnyArray,
        outcomes: Outcomes,
        status: ArrayLike,
        kind: ArrayLike = Kind.INTEGER,
        source: ArrayLike = GIVEN,
        number: ArrayLike = UNNUMBERED,
    ) -> Self:
        """A single value stands for a whole column."""

        def column(values: ArrayLike, dtype: type) -> np.ndarray:
            return np.full(len(points), values, dtype)

        small = (column(values, np.int8) for values in (status, kind, source))
        return cls(column(number, np.int64), np.asarray(points), outcomes.on_host(), *small)

    @classmethod
    def empty(cls, space: Space) -> Self:
        return cls.of(packed(np.zeros((0, space.n), space.dtype)), Outcomes.invalid(0), Status.TOLD)

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, index: AnyArray | slice | list[int]) -> Self:
        return jax.tree.map(lambda column: column[index], self)

    def with_columns(self, **columns: ArrayLike) -> Self:
        """A single value stands for a whole column."""
        filled = {name: np.full_like(getattr(self, name), values) for name, values in columns.items()}
        return dataclasses.replace(self, **filled)  # type: ignore[arg-type]

    def x(self, space: Space) -> np.ndarray:
        """The points as rows of indices."""
        return np.unpackbits(self.points, 1, space.n).view(bool) if space.is_binary else self.points

    @property
    def is_fractional(self) -> bool:
        """Whether any value was not of an integer type."""
        return bool((self.kind != Kind.INTEGER).any())

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each of these points is in the table."""
        return np.isin(_as_items(points), _as_items(self.points))


def names_of(source: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """The column `source` as text, given the names of the method's own sources."""
    return np.array([*names, "replicate", "uniform", "given"], object)[source]


def renumbered(source: np.ndarray, old_names: list[str], names: tuple[str, ...]) -> np.ndarray:
    """The column `source` of a file, for a method that may have other sources by now."""
    if tuple(old_names) == names:
        return source
    numbers = [names.index(name) if name in names else GIVEN for name in old_names]
    return np.array([*numbers, REPLICATE, UNIFORM, GIVEN], np.int8)[source]


def packed(x: SameArray) -> SameArray:
    """Rows of indices as a log keeps them: Booleans go eight to a byte."""
    if x.dtype != bool:
        return x
    return np.packbits(x, -1) if isinstance(x, np.ndarray) else jnp.packbits(x, -1)


def pair_up(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each row, the place of an equal row among the others, or -1. Each of the others serves once, in order."""
    places: dict[bytes, list[int]] = {}
    for place, item in reversed(list(enumerate(_as_items(others).tolist()))):
        places.setdefault(item, []).append(place)
    return np.array([left.pop() if (left := places.get(item)) else -1 for item in _as_items(points).tolist()], int)


def _as_items(rows: np.ndarray) -> np.ndarray:
    """Each row as one item, to be hashed or sorted."""
    return np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()


@dataclasses.dataclass(eq=False, repr=False)
class Growing(Generic[Table]):
    """A table as a linked list of its parts, so that adding a part copies nothing and changes nothing."""

    last: Table
    earlier: "Growing[Table] | None" = None

    def plus(self, part: Table) -> "Growing[Table]":
        return Growing(part, self)

    def whole(self) -> Table:
        parts, link = [self.last], self.earlier
        while link is not None:
            parts.append(link.last)
            link = link.earlier
        self.last, self.earlier = concatenate(*reversed(parts)), None
        return self.last

    def __reduce__(self) -> tuple[type, tuple[Table]]:
        return Growing, (self.whole(),)  # pickling a long list link by link would overflow the stack
