"""Numbers as Python functions and tables give them, each kept in its own precision."""

import decimal
import math
import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbsa.core import checks
from jbsa.data.log import Kind
from jbsa.data.outcomes import Outcomes
from jbsa.space import labels


class Single(float):
    """A value that came as a float32."""


_KINDS = {int: Kind.INTEGER, float: Kind.DOUBLE, Single: Kind.SINGLE}


def real_scalar(name: str, value: Any) -> int | float:
    """Any real scalar as a Python number: an int if its type is integral, else a float."""
    if isinstance(value, numbers.Integral):
        if abs(int(value)) >= 2**63:
            raise OverflowError(f"{name} gave an integer of 2**63 or more, which cannot be kept exact; use a float")
        return int(value)
    if isinstance(value, np.float32):
        return Single(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return float(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"{name} must return real numbers, not {value!r:.80}")
    checks.returned_shape(name, array.shape, ())
    return real_scalar(name, array[()] if array.dtype == np.float32 else array.item())


def entries(name: str, values: Any, size: int, verb: str) -> Any:
    """One a row. Each keeps its own type, since a common dtype might round it."""
    if not isinstance(values, list | tuple):
        values = np.asarray(values)
    if (shape := values.shape if isinstance(values, np.ndarray) else (len(values),)) != (size,):
        raise ValueError(f"{name} must {verb} one value a row, shape {(size,)}, not shape {shape}")
    return values


def outcomes_of(values: list[int | float], violations: list[int | float] | None) -> tuple[Outcomes, np.ndarray]:
    """Also the `Kind` of each value. An invalid value says nothing of the type of the others."""
    kinds = [_KINDS[type(value)] if math.isfinite(value) else Kind.INTEGER for value in values]
    return Outcomes.of_numbers(values, violations), np.array(kinds, np.int8)


def outcomes_of_columns(values: Any, violations: Any, size: int, name: str = "values") -> tuple[Outcomes, np.ndarray]:
    """`outcomes_of` for columns of a table, in which an empty cell is NaN."""
    return outcomes_of(
        _cells(name, values, size), None if violations is None else _cells("violations", violations, size)
    )


def _cells(name: str, column: Any, size: int) -> list[int | float]:
    cells = []
    for row, cell in enumerate(entries(name, column, size, "hold")):
        try:
            blank = not isinstance(cell, numbers.Real) and labels.is_blank(cell)
            cells.append(math.nan if blank else float(cell) if isinstance(cell, str) else real_scalar(name, cell))
        except (TypeError, ValueError):
            raise ValueError(f"{name} has {cell!r:.60} in row {row}, which is not a real number") from None
    return cells
