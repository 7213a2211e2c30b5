"""Tables on variables of any number of values."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.indexing import gather, scatter
from jbsa.mcmc.target import SparseTarget, Thresholds
from jbsa.mcmc.targets.layout import Layout, lay_out
from jbsa.mcmc.targets.tour import Step, Tour


class CategoryLayout(NamedTuple):
    moves: Layout
    variables: Array  # of each incidence
    terms: Array
    strides: Array  # how far one more of the variable moves the term's index
    starts: Array  # of each term's table among all the entries


class CategoryChains(NamedTuple):
    values: Array  # (rows, chains)
    terms: Array  # (terms + 1, chains): the place of each term's current entry; padding points at the last row


@dataclasses.dataclass(frozen=True, kw_only=True)
class Categories(SparseTarget):
    """A sweep has a turn for each value. In turn t, a move takes a variable from x to t - x, modulo its size.

    Like a flip, that undoes itself, so every rule applies unchanged; and each pair of values is offered in some turn.
    """

    layout: CategoryLayout
    entries: Array
    sizes: Array  # by row
    turns: int
    turn: Array | int = 0

    @property
    def rows(self) -> int:
        return self.turns * self.layout.moves.rows

    def init(self, x: Array) -> CategoryChains:
        moves, variables, terms, strides, starts = self.layout
        places = jnp.broadcast_to(jnp.pad(starts, (0, 1))[:, None], (len(starts) + 1, x.shape[1]))
        return CategoryChains(moves.by_row(x), places.at[terms].add(strides[:, None] * x[variables]))

    def position(self, chains: CategoryChains) -> Array:
        return gather(chains.values, self.layout.moves.wiring.row)

    def sweep(self, chains: CategoryChains, thresholds: Thresholds) -> CategoryChains:
        def take_turn(turn: Array, chains: CategoryChains) -> CategoryChains:
            target, skipped = dataclasses.replace(self, turn=turn), turn * self.layout.moves.rows
            return SparseTarget.sweep(target, chains, lambda first, count: thresholds(skipped + first, count))

        return lax.scan(lambda chains, turn: (take_turn(turn, chains), None), chains, self._turns)[0]

    def losses(self, chains: CategoryChains) -> Array:
        each = lax.map(lambda turn: SparseTarget.losses(dataclasses.replace(self, turn=turn), chains), self._turns)
        return each.reshape(self.rows, -1)

    def rows_moving(self, variables: Array) -> Array:
        return jnp.tile(super().rows_moving(variables), self.turns)

    def delta(self, chains: CategoryChains, move: Step) -> Array:
        change = self._change(chains, move)

        def loss(terms: Array, strides: Array) -> Array:
            places = gather(chains.terms, terms)
            moved = places + strides[..., None] * jnp.broadcast_to(change, places.shape)
            return gather(self.entries, places) - gather(self.entries, moved)

        return move.total(loss, self.dtype)

    def apply(self, chains: CategoryChains, move: Step, made: Array) -> CategoryChains:
        change = jnp.where(made, self._change(chains, move), 0)

        def shift(places: Array, terms: Array, strides: Array) -> Array:
            return scatter(places, terms, gather(places, terms) + strides[..., None] * change[None])

        return CategoryChains(
            move.write(chains.values, move.read(chains.values) + change), move.fold(shift, chains.terms)
        )

    @property
    def _turns(self) -> Array:
        return jnp.arange(self.turns, dtype=jnp.int32)

    def _change(self, chains: CategoryChains, move: Step) -> Array:
        values, sizes = move.read(chains.values), move.read(self.sizes)[:, None]
        mirrored = self.turn % sizes - values
        return jnp.where(mirrored < 0, mirrored + sizes, mirrored) - values


def strides_of(shape: Sequence[int]) -> list[int]:
    """In a table whose first variable changes fastest."""
    return [math.prod(shape[:axis]) for axis in range(len(shape))]


def category_layout(n: int, variables: Sequence[np.ndarray], shapes: Sequence[Sequence[int]]) -> CategoryLayout:
    """From the terms' variables, grouped by the shape of their tables."""
    counts = [len(group) for group in variables]
    members = np.concatenate([group.ravel() for group in variables])
    terms = np.repeat(np.arange(sum(counts)), np.repeat([len(shape) for shape in shapes], counts))
    strides = np.concatenate([np.tile(strides_of(shape), count) for shape, count in zip(shapes, counts, strict=True)])
    lengths = np.repeat([math.prod(shape) for shape in shapes], counts)
    parts = members, terms, strides, np.cumsum(lengths) - lengths
    return CategoryLayout(lay_out(n, members, terms), *(jnp.asarray(part.astype(np.int32)) for part in parts))


def category_target(sizes: np.ndarray, layout: CategoryLayout, tables: Sequence[Array]) -> Categories:
    """To raise the sum of these tables, which are in a type that holds a whole loss."""
    return Categories(
        dtype=tables[0].dtype,
        tour=Tour(layout.moves, (layout.terms, len(layout.starts)), (layout.strides, 0)),
        layout=layout,
        entries=jnp.concatenate([table.ravel() for table in tables]),
        sizes=layout.moves.by_row(jnp.asarray(sizes), 1),
        turns=int(sizes.max()),
    )
