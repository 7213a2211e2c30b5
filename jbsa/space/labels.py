"""The labels of one variable, told apart as they would be after a trip through a spreadsheet."""

import ast
import math
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from jbsa.core import checks

MAX_VALUES = 2**16
_DIGITS = 12  # spreadsheets keep 15, and the last of them unreliably
# pandas reads all of these as a missing value.
_BLANK = {
    *("", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>"),
    *("N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"),
}


class Index(int):
    """The place of a label, which also equals the label itself."""

    label: Any

    @classmethod
    def of(cls, place: int, label: Any) -> "Index":
        index = cls(place)
        index.label = label
        return index

    def __eq__(self, other: object) -> bool:
        return int(self) == other if is_number(other) else self.label == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def is_blank(cell: Any) -> bool:
    return str(cell).strip() in _BLANK


def key_of(label: Any) -> Hashable:
    """What is left of a label once it has been written to a CSV file and read back."""
    text = str(label).strip()
    if text in _BLANK:
        return None
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    try:
        number = float(text)
    except ValueError:
        return text
    if "_" in text or math.isnan(number):
        return text
    if text.lstrip("+-").isdigit():
        return int(text)
    return number if number.is_integer() and abs(number) < 2**53 else float(f"{number:.{_DIGITS}g}")


def is_number(label: Any) -> bool:
    return isinstance(label, numbers.Real) and not math.isnan(label)


def labels_of(what: str, values: Any) -> tuple[Sequence[Any], bool]:
    """A variable's labels, from a count or a list, and whether they are ordered. Numbers are, and come sorted."""
    if isinstance(values, numbers.Number):
        return range(checks.whole(f"the number of values of {what}", values, 1, MAX_VALUES)), False
    if isinstance(values, str | bytes | Set | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{what} needs a number of values or a list of labels, not {values!r:.60}")
    values = values if hasattr(values, "__len__") else list(values)
    checks.whole(f"the number of values of {what}", len(values), 1, MAX_VALUES)
    labels = [label.item() if isinstance(label, np.generic) or _is_scalar_array(label) else label for label in values]
    first: dict[Hashable, int] = {}
    for place, label in enumerate(labels):
        if (earlier := first.setdefault(key_of(label), place)) != place:
            raise ValueError(f"the labels {labels[earlier]!r} and {label!r} of {what} could be confused in a table")
    if all(map(is_number, labels)):
        return tuple(sorted(labels)), len(labels) > 2
    return tuple(labels), False


def _is_scalar_array(label: Any) -> bool:
    return getattr(label, "shape", None) == () and hasattr(label, "item")


def written(label: Any) -> str | None:
    """Text from which `read` gives the label back, or None for an object that has no such text."""
    try:
        return repr(label) if repr(read(repr(label))) == repr(label) else None
    except (ValueError, SyntaxError):
        return None


def read(text: str) -> Any:
    return float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(text)
