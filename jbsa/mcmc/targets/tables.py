"""Tables of any order on bits: a term's state is the place of its current entry among all the entries."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jbsa.core.indexing import gather
from jbsa.mcmc.targets.layout import Layout, lay_out
from jbsa.mcmc.targets.stateful import TermChains, TermTarget
from jbsa.mcmc.targets.tour import Tour

_MOST_TOUCHED = 128  # a hyperedge next to more terms than this gets no move of its own, which bounds memory


class TableLayout(NamedTuple):
    """Terms are numbered by falling order, so that every table starts at a multiple of its length."""

    moves: Layout
    movers: Array  # of each incidence, as are the next two
    terms: Array
    masks: Array  # the bits of the term's index that the move flips
    members: Array  # (2, k): pairs of a move past the first n, and one of the variables that it flips


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tables(TermTarget):
    """Besides single flips, a chain flips whole hyperedges, which crosses the valley of a deceptive table."""

    members: Array
    variables: Sequence[Array]
    entries: Array

    def term_states(self, x: Array) -> Array:
        states, start = [], 0
        for group in self.variables:
            count, order = group.shape
            bits = x[group].astype(jnp.int32) << jnp.arange(order, dtype=jnp.int32)[None, :, None]
            states.append(start + (jnp.arange(count, dtype=jnp.int32)[:, None] << order) + bits.sum(1, dtype=jnp.int32))
            start += count << order
        return jnp.concatenate(states)

    def position(self, chains: TermChains) -> Array:
        moves, variables = self.members
        flips = chains.made[self.tour.layout.wiring.row[moves]].astype(jnp.uint8)
        return super().position(chains).astype(jnp.uint8).at[variables].add(flips) % 2 == 1

    def rows_moving(self, variables: Array) -> Array:
        layout, (moves, members) = self.tour.layout, self.members
        return layout.by_row(jnp.pad(variables, (0, len(layout.wiring.row) - self.n)).at[moves].max(variables[members]))

    def moved(self, states: Array, made: Array, *details: Array) -> Array:
        return states ^ details[0]

    def loss(self, states: Array, made: Array, *details: Array) -> Array:
        return gather(self.entries, states) - gather(self.entries, states ^ details[0])


def table_layout(n: int, variables: Sequence[np.ndarray]) -> TableLayout:
    """From the terms' variables, grouped by rising order."""
    orders = np.concatenate([np.full(len(group), group.shape[1]) for group in variables[::-1]])
    members, starts = np.concatenate([group.ravel() for group in variables[::-1]]), np.r_[0, np.cumsum(orders)]
    masks = 1 << (np.arange(len(members)) - np.repeat(starts[:-1], orders))
    by_term = scipy.sparse.csr_array((masks, members, starts), (len(orders), n))
    edges = (by_term > 0).astype(int)
    edges = edges[(orders > 2) & (edges @ edges.sum(0) <= _MOST_TOUCHED)].tocoo()
    touched = scipy.sparse.vstack([by_term.T, edges @ by_term.T]).tocoo()
    parts = touched.row, touched.col, touched.data, np.stack([n + edges.row, edges.col])
    layout = lay_out(n + edges.shape[0], touched.row, touched.col)
    return TableLayout(layout, *(jnp.asarray(part.astype(np.int32)) for part in parts))


def table_target(n: int, layout: TableLayout, variables: Sequence[Array], tables: Sequence[Array]) -> Tables:
    """To raise the sum of these tables, which are grouped by rising order and in a type that holds a whole loss."""
    return Tables(
        dtype=tables[0].dtype,
        tour=Tour(layout.moves, (layout.terms, sum(map(len, variables))), (layout.masks, 0)),
        n=n,
        members=layout.members,
        variables=variables[::-1],
        entries=jnp.concatenate([table.ravel() for table in tables[::-1]]),
    )
