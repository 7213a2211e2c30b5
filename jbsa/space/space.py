"""The variables of a search, and the translation between users' rows and rows of indices."""

import functools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbsa.core import checks
from jbsa.core.extras import require
from jbsa.space import labels


class Space:
    """Discrete variables, each with its values. It stands wherever `n` does.

    Args:
        variables: A dict from names to variables, or a list of variables. Each is a number of unordered values or a
            list of labels. Labels that are all numbers are ordered. An integer means that many bits.

    A function gets a dict of labels if the variables have names. Otherwise it gets an int32 vector of indices, or a
    list if the labels are not those indices. Under jit, a label that is not a number arrives as its index.

    Attributes:
        n: The number of variables.
        names: Their names; 0 to n - 1 if they have none.
        labels: The labels of each, with numbers in rising order.
        sizes, ordered: For each, its number of values and whether they are ordered.

    >>> import jbsa
    >>> space = jbsa.Space({"metal": ["Pd", "Ni"], "heat": range(20, 200, 5), "dry": [False, True]})
    >>> space.size, space.decode(space.encode([{"metal": "Ni", "heat": 25.0, "dry": "TRUE"}]))
    (144, [{'metal': 'Ni', 'heat': 25, 'dry': True}])
    """

    def __init__(self, variables: int | Iterable[Any] | Mapping[Any, Any]) -> None:
        self.names: Sequence[Any]
        self.labels: Sequence[Sequence[Any]]
        if isinstance(variables, str) or not isinstance(variables, Iterable) or getattr(variables, "shape", 1) == ():
            self.n = checks.num_variables(variables)
            self.form, self.names, self.labels = "bits", range(self.n), [(False, True)] * self.n
            self.sizes, self.ordered = np.full(self.n, 2, np.int32), np.zeros(self.n, bool)
            self._key: Any = self.n
            return
        named = isinstance(variables, Mapping)
        given = dict(variables if isinstance(variables, Mapping) else enumerate(variables))
        self.n = checks.whole("the number of variables", len(given), 1, checks.MAX_VARIABLES)
        self.names = tuple(given)
        if len({_heading(name) for name in given}) < self.n:
            raise ValueError(f"the names of the variables could be confused in a table: {self.names!r:.200}")
        self.labels, ordered = zip(*(labels.labels_of(f"variable {k!r}", v) for k, v in given.items()), strict=True)
        self.sizes, self.ordered = np.array([len(own) for own in self.labels], np.int32), np.array(ordered)
        plain = all(isinstance(own, range) or repr(own) == repr((*range(len(own)),)) for own in self.labels)
        self.form = "dict" if named else "indices" if plain else "list"
        self._key = self.form, repr(self.names), repr(self.labels)

    @classmethod
    def of(cls, n: "int | Space") -> "Space":
        if isinstance(n, Space):
            return n
        if isinstance(n, list | tuple | Mapping):
            raise TypeError(f"n must be an integer or a Space; write jbsa.Space({n!r:.60})")
        return cls(checks.num_variables(n))

    @functools.cached_property
    def is_binary(self) -> bool:
        return bool((self.sizes == 2).all())

    @property
    def dtype(self) -> np.dtype:
        """Of a row of indices: Boolean if every variable has two values."""
        return np.dtype(bool if self.is_binary else np.int32)

    @functools.cached_property
    def size(self) -> int:
        """The number of points."""
        return math.prod(int(size) ** int(count) for size, count in zip(*np.unique_counts(self.sizes), strict=True))

    def has_shape_of(self, other: "Space") -> bool:
        """Whether the two differ at most in their names and labels."""
        return np.array_equal(self.sizes, other.sizes) and np.array_equal(self.ordered, other.ordered)

    def index_of(self, name: Any, what: str = "a variable") -> int:
        """The place of a variable, from its name."""
        if self.form != "dict":
            return checks.whole(what, name, 0, self.n - 1)
        if name not in self.names:
            raise ValueError(f"{what} must be one of {self.names!r:.200}, not {name!r}")
        return self.names.index(name)

    def encode(self, rows: Any, what: str = "rows", *, traced_form: bool = False) -> Any:
        """Indices of shape (k, n), from one row, a list of rows or a DataFrame, whose other columns are ignored.

        With `traced_form`, a label that is not a number may also be given as its index.
        """
        if checks.is_traced(rows):
            return self._encode_traced(rows, what)
        if self.form in ("bits", "indices"):
            return self._encode_array(rows, what)
        columns = self._named_columns(rows, what) if self.form == "dict" else self._listed_columns(rows, what)
        indices = np.empty((len(columns[0]), self.n), self.dtype)
        for v, (column, places) in enumerate(zip(columns, self._places, strict=True)):
            if traced_form and not any(isinstance(key, numbers.Real) for key in places):
                places = places | {place: place for place in places.values()}
            for row, cell in enumerate(column):
                if (place := places.get(labels.key_of(cell))) is None:
                    raise self._unknown(what, row, v, cell)
                indices[row, v] = place
        return indices

    def is_one_row(self, rows: Any) -> bool:
        if self.form == "dict":
            return hasattr(rows, "keys") and not hasattr(rows, "columns")
        if self.form != "list":
            return np.ndim(rows) == 1 and len(rows) > 0
        if hasattr(rows, "columns") or len(rows) != self.n:
            return False
        return checks.is_traced(rows) or all(labels.key_of(c) in own for c, own in zip(rows, self._places, strict=True))

    def decode(self, indices: Any, traced_form: bool = False) -> Any:
        """The rows that users see, from indices of shape (n,) or (k, n): an array, or a list of rows of labels.

        With `traced_form`, a label that is not a number stays an index.
        """
        indices = np.asarray(indices)
        if self.form in ("bits", "indices"):
            return indices.astype(bool if self.form == "bits" else np.int32)
        if indices.ndim == 2:
            return [self.decode(row, traced_form) for row in indices]
        tables = [table.tolist() for table in self.numbers] if traced_form else self.labels
        return self._row([own[place] for own, place in zip(tables, indices.tolist(), strict=True)])

    def traced_form(self, indices: Any) -> Any:
        """What a jitted function gets for indices of shape (..., n). Batches keep their axes in each entry."""
        indices = jnp.asarray(indices)
        if self.form in ("bits", "indices"):
            return indices.astype(bool if self.form == "bits" else jnp.int32)
        columns = jnp.moveaxis(indices.astype(jnp.int32), -1, 0)
        return self._row(
            [jnp.asarray(table.copy())[column] for table, column in zip(self.numbers, columns, strict=True)]
        )

    def from_traced_form(self, rows: Any) -> Any:
        """The inverse of `traced_form`, for a space with labels."""
        cells = jnp.broadcast_arrays(*(jnp.asarray(rows[name]) for name in self.names))
        found = [
            (cell[..., None] == table.reshape(*[1] * cell.ndim, -1)).argmax(-1)
            for cell, table in zip(cells, self.numbers, strict=True)
        ]
        return jnp.stack(found, -1).astype(self.dtype)

    @functools.cached_property
    def numbers(self) -> list[np.ndarray]:
        """For each variable, what stands for its labels under jit."""
        return [np.array(own) if all(map(labels.is_number, own)) else np.arange(len(own)) for own in self.labels]

    @functools.cached_property
    def indexed(self) -> list[int]:
        """The variables whose labels are indices under jit, since not all of them are numbers."""
        if self.form in ("bits", "indices"):
            return []
        return [place for place, own in enumerate(self.labels) if not all(map(labels.is_number, own))]

    def to_frame(self, indices: np.ndarray) -> Any:
        """A pandas table of labels, with a column for each variable."""
        pandas = require("pandas", "pandas")
        if self.form in ("bits", "indices"):
            return pandas.DataFrame(self.decode(indices))
        columns = {}
        for name, own, column in zip(self.names, self.labels, indices.T.tolist(), strict=True):
            mixed = len(set(map(type, own))) > 1  # pandas would turn None into NaN, and 3 into 3.0
            columns[name] = pandas.Series([own[place] for place in column], dtype=object if mixed else None)
        return pandas.DataFrame(columns)

    def describe(self) -> Any:
        """The space as JSON, from which `described` rebuilds it. A label that has no text of its own is null."""
        if self.form == "bits":
            return self.n
        values = [len(own) if isinstance(own, range) else [*map(labels.written, own)] for own in self.labels]
        return {"names": [*map(labels.written, self.names)] if self.form == "dict" else None, "values": values}

    @classmethod
    def described(cls, text: Any) -> "Space | None":
        """The space that `describe` wrote, or None if it held objects."""
        if isinstance(text, int):
            return cls(text)
        if any(None in own for own in [text["names"], *text["values"]] if isinstance(own, list)):
            return None
        values = [own if isinstance(own, int) else [*map(labels.read, own)] for own in text["values"]]
        return cls(values if text["names"] is None else dict(zip(map(labels.read, text["names"]), values, strict=True)))

    def _row(self, cells: list[Any]) -> Any:
        return dict(zip(self.names, cells, strict=True)) if self.form == "dict" else cells

    @functools.cached_property
    def _places(self) -> list[dict[Any, int]]:
        return [{labels.key_of(label): place for place, label in enumerate(own)} for own in self.labels]

    def _unknown(self, what: str, row: int, v: int, cell: Any) -> ValueError:
        known = f"0 to {self.sizes[v] - 1}" if self.form in ("bits", "indices") else f"{list(self.labels[v])!r:.200}"
        return ValueError(f"{what} has {cell!r:.60} in row {row}, column {self.names[v]!r}, which takes {known}")

    def _check_shape(self, shape: tuple[int, ...], what: str) -> None:
        if len(shape) not in (1, 2) or shape[-1] != self.n:
            raise ValueError(f"{what} must have shape ({self.n},) or (k, {self.n}), not {shape}")

    def _encode_array(self, rows: Any, what: str) -> np.ndarray:
        if hasattr(rows, "columns") and {*map(_heading, self.names)} <= {*map(_heading, rows.columns)}:
            rows = np.transpose(self._named_columns(rows, what))
        try:
            array = np.asarray(rows)
        except ValueError:
            raise ValueError(f"{what} must have shape (k, {self.n}), but its rows differ in length") from None
        array = array.reshape(0, self.n) if array.shape == (0,) else array
        self._check_shape(array.shape, what)
        array = cells = array.reshape(-1, self.n)
        if array.dtype.kind not in "biuf":
            keys = [labels.key_of(cell) for cell in cells.flat]
            array = np.array([key if isinstance(key, numbers.Real) else -1 for key in keys], float).reshape(cells.shape)
        if array.dtype != bool or not self.is_binary:
            for row, v in np.argwhere(~((array >= 0) & (array < self.sizes) & (array % 1 == 0)))[:1].tolist():
                raise self._unknown(what, row, v, cells[row].tolist()[v])
        return array.astype(self.dtype)

    def _encode_traced(self, rows: Any, what: str) -> Any:
        rows = self.from_traced_form(rows) if self.form in ("dict", "list") else jnp.asarray(rows)
        self._check_shape(rows.shape, what)
        return rows.reshape(-1, self.n).astype(self.dtype)

    def _named_columns(self, rows: Any, what: str) -> list[list[Any]]:
        if hasattr(rows, "columns"):
            return [list(rows[heading]) for heading in self._headings(rows.columns, what)]
        rows = [rows] if hasattr(rows, "keys") else list(rows) if isinstance(rows, Iterable) else [rows]
        cells = []
        for place, row in enumerate(rows):
            if not hasattr(row, "keys"):
                raise TypeError(f"{what} must be a DataFrame or a list of dicts, but row {place} is {row!r:.60}")
            cells.append([row[heading] for heading in self._headings(row.keys(), f"row {place} of {what}")])
        return [[row[v] for row in cells] for v in range(self.n)]

    def _headings(self, present: Any, what: str) -> list[Any]:
        """A heading that is not there as written may differ in case, or by spaces around it."""
        if all(name in present for name in self.names):
            return list(self.names)
        found = []
        for name in self.names:
            alike = [own for own in present if _heading(own) == _heading(name)]
            alike = alike or [own for own in present if _heading(own).casefold() == _heading(name).casefold()]
            if len(alike) != 1:
                count = "several columns like" if alike else "no column"
                raise ValueError(f"{what} has {count} {name!r}; its columns are {list(present)!r:.200}")
            found += alike
        return found

    def _listed_columns(self, rows: Any, what: str) -> list[list[Any]]:
        if hasattr(rows, "columns"):
            return self._named_columns(rows, what)
        rows = list(rows)
        rows = [rows] if self.is_one_row(rows) else rows
        for place, row in enumerate(rows):
            if isinstance(row, str) or not hasattr(row, "__len__") or len(row) != self.n:
                raise ValueError(f"row {place} of {what} must hold {self.n} labels, not {row!r:.60}")
        return [[row[v] for row in rows] for v in range(self.n)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        if self.form == "bits":
            return f"Space({self.n})"
        text = repr(self._row([len(own) if isinstance(own, range) else list(own) for own in self.labels]))
        return f"Space({text if len(text) <= 400 else text[:397] + '...'})"


def _heading(name: Any) -> str:
    return str(name).strip("\ufeff \t")
