"""Any function that is a sum of small tables."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.checks import is_traced, one_of
from jbsa.core.pytrees import pytree, static
from jbsa.mcmc.target import Target
from jbsa.mcmc.targets.categories import CategoryLayout, category_layout, category_target, strides_of
from jbsa.mcmc.targets.tables import TableLayout, table_layout, table_target
from jbsa.problems.base import SENSES, Problem
from jbsa.problems.exact import as_indices, as_weights, pick, total
from jbsa.problems.precision import available, precision_of, whole_loss_type
from jbsa.space.space import Space

_MOST_MOVES = 2**26  # the variables times the values of the largest


@pytree
class HyperedgeSum(Problem):
    """A sum of table look-ups, grouped by shape, in ascending order, so that no table is padded.

    Attributes:
        shapes: For each group, the sizes of a term's k variables.
        variables: For each group, the distinct variables of its terms, of shape (terms, k).
        tables: For each group, their tables, of shape (terms, entries). The first variable changes fastest.
    """

    shapes: tuple[tuple[int, ...], ...] = static()
    variables: tuple[Array, ...]
    tables: tuple[Array, ...]
    layout: TableLayout | CategoryLayout
    loss_type: np.dtype = static()

    @property
    def sweep_work(self) -> int:
        turns = 1 if self.space is None else int(self.space.sizes.max())
        return 40 * turns * self.layout.moves.wiring.incidence.size

    def target(self, rough: bool = False) -> Target:
        tables = [self.sign * table.astype(available(self.loss_type)) for table in self.tables]
        if isinstance(self.layout, CategoryLayout):
            return category_target(self.domain.sizes, self.layout, tables)
        return table_target(self.n, self.layout, self.variables, tables)

    def incidences(self) -> tuple[Any, Any] | None:
        return (self.layout.movers, self.layout.terms) if isinstance(self.layout, TableLayout) else None

    def _value(self, x: Array) -> Array:
        sums = []
        for shape, variables, tables in zip(self.shapes, self.variables, self.tables, strict=True):
            count, length = tables.shape
            index = jnp.broadcast_to(jnp.arange(count, dtype=jnp.int32) * length, (*x.shape[:-1], count))
            for j, stride in enumerate(strides_of(shape)):
                index += pick(x, variables[:, j]).astype(jnp.int32) * stride
            sums.append(total(pick(tables.ravel(), index)))
        return sum(sums[1:], sums[0])


def hyperedge_sum(
    n: int | Space, terms: Iterable[tuple[Any, Any]], *, sense: str = "max", optimum: Any = None
) -> HyperedgeSum:
    """A sum of terms, each given as a table over a few variables.

    Args:
        n: The number of bits, or a `Space`.
        terms: Pairs `(variables, table)`. On bits, a term is `table[sum(x[variables[j]] << j)]`, so k distinct
            variables need a table of length 2**k. With a `Space`, variables go by their names and a table has one axis
            for each, in the order of its `labels`. Tables may be traced.
        sense: "max" or "min".
        optimum: The best value, if it is known. A search stops there.

    Example:
        >>> import jbsa
        >>> from jbsa.problems import hyperedge_sum
        >>> int(hyperedge_sum(3, [([0, 2], [0, 1, 2, 3]), ([1], [10, 20])])([0, 1, 1]))
        22
        >>> int(hyperedge_sum(jbsa.Space([2, 3]), [([0, 1], [[1, 2, 3], [4, 5, 6]])])([1, 0]))
        4
    """
    space = Space.of(n)
    if space.n * int(space.sizes.max()) > _MOST_MOVES:
        raise ValueError(f"the number of variables times the most values of any must be at most {_MOST_MOVES:,}")
    if not isinstance(terms, Iterable):
        raise TypeError(f"terms must be a list of pairs (variables, table), not {terms!r}")
    groups = defaultdict(list)
    for i, term in enumerate(terms):
        if not isinstance(term, tuple | list) or len(term) != 2:
            raise TypeError(f"terms[{i}] must be a pair (variables, table)")
        variables = _variables(f"the variables of terms[{i}]", term[0], space)
        shape = tuple(space.sizes[variables].tolist())
        table = as_weights(f"the table of terms[{i}]", term[1], shape if isinstance(n, Space) else (math.prod(shape),))
        groups[shape].append((variables, table.T.ravel()))
    if not groups:
        raise ValueError("terms must not be empty")
    alike = [list(zip(*groups[shape], strict=True)) for shape in sorted(groups)]
    tables = [_stack(rows) for _, rows in alike]
    return from_tables(space, [np.stack(rows) for rows, _ in alike], tables, sense, optimum)


def _variables(name: str, given: Any, space: Space) -> np.ndarray:
    if space.form == "dict":
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise TypeError(f"{name} must be a list of names, not {given!r}")
        given = [space.index_of(own, f"each of {name}") for own in given]
    variables = as_indices(name, given, 0, space.n - 1)
    if variables.ndim != 1 or len(set(variables.tolist())) < len(variables):
        raise ValueError(f"{name} must be a list without repeats, not {variables.tolist()}")
    return variables


def _stack(rows: Sequence[Any]) -> Any:
    if not is_traced(rows):
        return np.stack(rows)
    dtype = precision_of("the tables of terms", *rows).dtype
    return jnp.stack([row.astype(dtype) for row in rows])


def from_tables(space: Space, variables: list[np.ndarray], tables: list[Any], sense: str, optimum: Any) -> HyperedgeSum:
    """Build from checked terms, stacked by shape, with tables from `as_weights`."""
    one_of("sense", sense, SENSES)
    # A term adds one entry of its table, so only the largest and the smallest bound the sum.
    extremes = [side for table in tables for side in (table.max(1).clip(min=0), table.min(1).clip(max=0))]
    precision = precision_of("the tables of terms", *tables, extremes=extremes)
    dtype, loss_type = precision.dtype, precision.real
    if dtype.kind == "i" and not is_traced(tables):
        # Look-ups in narrower tables are no quicker.
        loss_type = whole_loss_type(max(sum(abs(side).sum(dtype=float) for side in extremes), 2**15), dtype)
    if optimum is not None:
        optimum = as_weights("optimum", optimum, ())
        if dtype.kind == "i" and not is_traced(optimum) and optimum.astype(dtype) != optimum:
            raise ValueError(f"optimum must be a value that these integer tables can add up to, not {optimum}")
        optimum = precision.stored(optimum)
    shapes = tuple(tuple(space.sizes[group[0]].tolist()) for group in variables)
    return HyperedgeSum(
        n=space.n,
        space=None if space.form == "bits" else space,
        shapes=shapes,
        sense=sense,
        optimum=optimum,
        x64=precision.x64,
        layout=table_layout(space.n, variables) if space.is_binary else category_layout(space.n, variables, shapes),
        loss_type=loss_type,
        variables=tuple(jnp.asarray(group.astype(np.int32)) for group in variables),
        tables=tuple(map(precision.stored, tables)),
    )
