"""Tables of any order: a term's state is the place of its current entry among all the entries."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jbsa.annealing.engine import Heat, gather, scales
from jbsa.annealing.layout import added, lay_out
from jbsa.annealing.terms import TermLandscape
from jbsa.core.checks import is_traced
from jbsa.core.pytrees import pytree

_MOST_TOUCHED = 128  # a hyperedge next to more terms than this gets no move of its own, which bounds memory


@pytree
class Tables(TermLandscape):
    """Besides single flips, a chain flips whole hyperedges, which crosses the valley of a deceptive table."""

    variables: tuple[Array, ...]  # by falling order, so that every table starts at a multiple of its length
    entries: Array

    def term_states(self, x: Array) -> Array:
        states, start = [], 0
        for group in self.variables:
            count, order = group.shape
            places = (x[group].astype(jnp.int32) << jnp.arange(order, dtype=jnp.int32)[:, None]).sum(1, dtype=jnp.int32)
            states.append(start + (jnp.arange(count, dtype=jnp.int32)[:, None] << order) + places)
            start += count << order
        return jnp.concatenate([*states, jnp.zeros((1, x.shape[1]), jnp.int32)])

    def moved(self, states: Array, made: Array, *details: Array) -> Array:
        return states ^ details[0]

    def gain(self, states: Array, made: Array, heat: Heat, *details: Array) -> Array:
        return heat.sign * (gather(self.entries, states ^ details[0]) - gather(self.entries, states))

    @property
    def work(self) -> int:
        return 10 * super().work


def table_landscape(n: int, variables: Sequence[np.ndarray], tables: Sequence[Any]) -> Tables:
    """The landscape of a `HyperedgeSum`, from its terms grouped by rising order. The tables may be traced."""
    xp: Any = jnp if is_traced(tables) else np
    variables, real = variables[::-1], jnp.result_type(float)
    tables = [table.astype(real if xp is jnp else float) for table in tables[::-1]]
    tables = [table - table[:, :1] for table in tables]  # an offset would only cost precision
    orders = np.concatenate([np.full(len(group), group.shape[1]) for group in variables])
    members, starts = np.concatenate([group.ravel() for group in variables]), np.r_[0, np.cumsum(orders)]
    masks = 1 << (np.arange(len(members)) - np.repeat(starts[:-1], orders))
    by_term = scipy.sparse.csr_array((masks, members, starts), (len(orders), n))
    edges = (by_term > 0).astype(int)
    edges = edges[(orders > 2) & (edges @ edges.sum(0) <= _MOST_TOUCHED)].tocoo()
    touched = scipy.sparse.vstack([by_term.T, edges @ by_term.T]).tocoo()
    layout = lay_out(n + edges.shape[0], touched.row, touched.col)

    unit = xp.max(xp.concatenate([abs(table).ravel() for table in tables]), initial=1e-30)
    squares, steps = xp.zeros(n), [xp.zeros(1)]
    for group, table in zip(variables, tables, strict=True):
        for place, column in enumerate(group.T):
            change = abs(table - table[:, np.arange(table.shape[1]) ^ (1 << place)])
            squares = squares + added(((change / unit) ** 2).mean(1), column, n)
            steps.append(xp.where(change > 0, change, 2 * unit).min(1))
    return Tables(
        n=n,
        **scales(unit * xp.sqrt(squares), xp.concatenate(steps), xp),  # type: ignore[arg-type]
        rows=layout.rows,
        blocks=layout.blocks,
        terms=layout.tiled(touched.col.astype(np.int32), len(orders)),
        details=[layout.tiled(touched.data.astype(np.int32))],
        flipped_by=jnp.asarray(np.stack([n + edges.row, edges.col]).astype(np.int32)),
        variables=tuple(jnp.asarray(group.astype(np.int32)) for group in variables),
        entries=jnp.asarray(xp.concatenate([table.ravel() for table in tables]).astype(real)),
    )
