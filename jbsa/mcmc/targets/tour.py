"""The steps of one sweep. The moves of a step share no term, so they are made together.

A CPU takes many small steps that stay in its cache. An accelerator takes a whole colour at once, in loops whose
lengths are all known when they are compiled.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.indexing import entry, rows_of, with_rows
from jbsa.mcmc.targets.layout import TILE_DEPTH, Layout, Run, Wiring

T = TypeVar("T")
_DEEPEST_UNROLLED = 64


@dataclasses.dataclass(frozen=True)
class Step:
    """The moves in `size` rows from `first` on. `details` say something of each term that each move touches."""

    first: Array | int
    size: int
    details: Sequence[Array]  # each (depth, size)

    def read(self, array: Array) -> Array:
        return rows_of(array, self.first, self.size)

    def write(self, array: Array, rows: Array) -> Array:
        return with_rows(array, self.first, rows)

    def total(self, summand: Callable[..., Array], dtype: Any) -> Array:
        """For each move, the sum of `summand(*details)` over its terms. Up to TILE_DEPTH add in their own type."""
        depth = len(self.details[0])
        if depth > _DEEPEST_UNROLLED:
            return summand(*self.details).sum(0, dtype=dtype)
        parts = [summand(*(detail[k] for detail in self.details)) for k in range(depth)]
        return _sum([_sum(parts[k : k + TILE_DEPTH]).astype(dtype) for k in range(0, depth, TILE_DEPTH)])

    def fold(self, update: Callable[..., T], carry: T) -> T:
        """`update(carry, *details)` over all the terms, some depth of them at a time."""
        return update(carry, *self.details)


def _sum(parts: list[Array]) -> Array:
    return functools.reduce(operator.add, parts)


@dataclasses.dataclass(frozen=True)
class _Block(Step):
    """Its details are those of the whole layout, of which it has the tiles from `begin` up to `end`."""

    begin: Array
    end: Array

    def _tile(self, tile: Array) -> Step:
        return Step(self.first, self.size, [entry(detail, tile) for detail in self.details])

    def total(self, summand: Callable[..., Array], dtype: Any) -> Array:
        def add(tile: Array, total: Array) -> Array:
            return total + self._tile(tile).total(summand, dtype)

        return lax.fori_loop(self.begin + 1, self.end, add, self._tile(self.begin).total(summand, dtype))

    def fold(self, update: Callable[..., T], carry: T) -> T:
        return lax.fori_loop(self.begin, self.end, lambda tile, carry: self._tile(tile).fold(update, carry), carry)


class Tour:
    """Made inside a trace, before the loop of sweeps. A detail is one value an incidence, with a value for padding."""

    def __init__(self, layout: Layout, *details: tuple[Array, Any]) -> None:
        self.layout, self.plan, self.details = layout, layout.plan, details
        self.width = layout.wiring.incidence.shape[2]
        self.tiles = [layout.tiled(values, padding) for values, padding in details]
        self.stretches = [
            [_stretched(layout.wiring, run, tiles, pad) for tiles, (_, pad) in zip(self.tiles, details, strict=True)]
            for run in self.plan or ()
        ]

    def walk(self, update: Callable[[Step, T], T], carry: T) -> T:
        """`update(step, carry)` for every step in turn."""
        if self.plan is None:
            return self._walk_blocks(update, carry)
        for run, details in zip(self.plan, self.stretches, strict=True):
            firsts, size = np.array(run.firsts, np.int32) * self.width, run.blocks * self.width

            def visit(carry: T, stretch: tuple[Any, list[Array]], size: int = size) -> tuple[T, None]:
                return update(Step(stretch[0], size, stretch[1]), carry), None

            if len(firsts) == 1:
                carry = visit(carry, (firsts[0], [detail[0] for detail in details]))[0]
            else:
                carry = lax.scan(visit, carry, (firsts, details))[0]
        return carry

    def _walk_blocks(self, update: Callable[[Step, T], T], carry: T) -> T:
        wiring = self.layout.wiring

        def visit(block: Array, carry: T) -> T:
            tiles = entry(wiring.first_tile, block), entry(wiring.first_tile, block + 1)
            return update(_Block(block * self.width, self.width, self.tiles, *tiles), carry)

        return lax.fori_loop(jnp.int32(0), wiring.used, visit, carry)


def _stretched(wiring: Wiring, run: Run, tiles: Array, padding: Any) -> Array:
    """The tiles of a run, as (stretches, depth, rows)."""
    blocks = np.add.outer(run.firsts, np.arange(run.blocks))[:, None].astype(np.int32)
    place = np.arange(run.depth, dtype=np.int32)[None, :, None]
    found = tiles.reshape(-1, tiles.shape[2])[wiring.first_tile[blocks] * TILE_DEPTH + place]
    found = jnp.where((place < wiring.depth[blocks])[..., None], found, jnp.asarray(padding, tiles.dtype))
    return found.reshape(len(run.firsts), run.depth, -1)
