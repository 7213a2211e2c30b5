"""Host work: colour the moves, cut each colour into blocks, and cut each block's lists of terms into tiles.

A layout holds wiring only. It is the same for every device and for any weights.
"""

import collections
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.checks import is_traced
from jbsa.core.indexing import gather
from jbsa.core.platform import on_accelerator

TILE_DEPTH = 8  # on a CPU, XLA fuses up to this many row gathers with their sum
_WIDEST_BLOCK = 16
_MOST_PADDING = 4  # a colour is cut where its lists of terms have become this many times shorter
_MOST_UNROLLED = 32


class Run(NamedTuple):
    """Stretches of blocks that have one shape. An accelerator makes all the moves of a stretch at once."""

    firsts: tuple[int, ...]
    blocks: int
    depth: int


class Wiring(NamedTuple):
    """Block b holds the rows from `b * width` on. Arrays have room to spare past the `used` blocks."""

    row: Array  # of each move
    move: Array  # of each row; padding is one past the last move
    incidence: Array  # (tiles, TILE_DEPTH, width); padding is one past the last incidence
    first_tile: Array  # block b has the tiles from first_tile[b] up to first_tile[b + 1], and at least one
    colour: Array  # of each block; moves of one colour share no term
    depth: Array  # of each block: the most terms that one of its moves touches
    used: Array


@jax.tree_util.register_pytree_node_class
class Layout:
    """The wiring, and the static plan by which an accelerator walks it.

    The plan is part of the pytree's structure only on an accelerator. So on a CPU, problems of one shape share a
    compiled program however they are wired.
    """

    def __init__(self, wiring: Wiring, plan: tuple[Run, ...] | None = None) -> None:
        self.wiring, self._plan = wiring, plan

    def tree_flatten(self) -> tuple[tuple[Wiring], tuple[Run, ...] | None]:
        return (self.wiring,), self.plan

    @classmethod
    def tree_unflatten(cls, plan: tuple[Run, ...] | None, children: tuple[Wiring]) -> "Layout":
        return cls(children[0], plan)

    @property
    def plan(self) -> tuple[Run, ...] | None:
        if not on_accelerator():
            return None
        used = self.wiring.used
        if self._plan is None and isinstance(used, Array | np.ndarray) and not used.ndim and not is_traced(used):
            self._plan = _plan(*(np.asarray(part)[: int(used)] for part in (self.wiring.colour, self.wiring.depth)))
        return self._plan

    @property
    def rows(self) -> int:
        return len(self.wiring.move)

    def by_row(self, values: Array, padding: Any = 0) -> Array:
        """One value, or one row of values, a move."""
        return gather(_padded(values, padding), self.wiring.move)

    def tiled(self, values: Array, padding: Any = 0) -> Array:
        """One value an incidence, as tiles."""
        return gather(_padded(values, padding), self.wiring.incidence)


def _padded(values: Array, padding: Any) -> Array:
    return jnp.concatenate([values, jnp.full((1, *values.shape[1:]), padding, values.dtype)])


def lay_out(num_moves: int, moves: np.ndarray, terms: np.ndarray, slots: np.ndarray | None = None) -> Layout:
    """Lay out the incidences "move `moves[i]` changes term `terms[i]`".

    The tiles hold those incidences; or else one entry for each of `slots`, which names its move.
    """
    degree, by_move, starts = lists_by_move(num_moves, moves)
    colour = _colours(degree, starts, terms[by_move])
    width = min(_width(num_moves, terms), _WIDEST_BLOCK)
    if slots is not None:
        moves, (degree, by_move, starts) = slots, lists_by_move(num_moves, slots)
    ranked, sizes = np.lexsort((-degree, colour)), np.bincount(colour)
    padded = -(-sizes // width) * width
    row = np.empty(num_moves, int)
    row[ranked] = np.arange(num_moves) + np.repeat(np.cumsum(padded - sizes) - (padded - sizes), sizes)
    used = int(padded.sum()) // width
    depth = np.ones(used, int)
    np.maximum.at(depth, row // width, degree)
    first_tile = np.r_[0, np.cumsum(-(-depth // TILE_DEPTH))]

    place = np.empty(len(moves), int)
    place[by_move] = np.arange(len(moves)) - np.repeat(starts, degree)
    places = (first_tile[row[moves] // width] * TILE_DEPTH + place) * width + row[moves] % width
    blocks = _room(used, num_moves / width + 16)
    tiles = _room(first_tile[-1], 1.5 * (len(moves) / TILE_DEPTH + num_moves) / width + 64)
    per_block = first_tile, np.repeat(np.arange(len(sizes)), padded // width), depth
    parts = (
        row,
        _inverse(row, blocks * width),
        _inverse(places, tiles * TILE_DEPTH * width).reshape(tiles, TILE_DEPTH, width),
        *(np.pad(part, (0, blocks - used), mode="edge") for part in per_block),
        used,
    )
    with jax.ensure_compile_time_eval():  # wiring stays concrete in a problem that is built under jit
        return Layout(Wiring(*(jnp.asarray(np.asarray(part, np.int32)) for part in parts)))


def lists_by_move(num_moves: int, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The length of each move's list of incidences, those lists end to end, and where each starts."""
    degree = np.bincount(moves, minlength=num_moves)
    return degree, np.argsort(moves, kind="stable"), np.cumsum(degree) - degree


def _inverse(places: np.ndarray, size: int) -> np.ndarray:
    inverse = np.full(size, len(places), np.int32)
    inverse[places] = np.arange(len(places))
    return inverse


def _room(needed: int, usual: float) -> int:
    """A size that rarely depends on the wiring, so that problems of one shape share a compiled program."""
    room = math.ceil(1.25 * usual)
    return room << max(0, math.ceil(math.log2(needed / room)))


def _width(num_moves: int, terms: np.ndarray) -> int:
    """A block of about half the colour that a random hypergraph of this density has."""
    orders = np.bincount(terms).astype(float)
    rivals = min(orders @ (orders - 1) / num_moves, num_moves)
    colour_size = num_moves / (2 + rivals / math.log(rivals + 3))
    return 2 ** max(math.floor(math.log2(colour_size)), 0)


def _colours(degree: np.ndarray, starts: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Greedy colouring, busiest move first. Each term keeps the colours that touch it as the bits of an integer."""
    colour, taken = np.zeros(len(degree), int), [0] * (terms.max(initial=0) + 1)
    for move in np.argsort(-degree, kind="stable")[: np.count_nonzero(degree)].tolist():
        touched, used = terms[starts[move] : starts[move] + degree[move]].tolist(), 0
        for term in touched:
            used |= taken[term]
        free = ~used & (used + 1)
        for term in touched:
            taken[term] |= free
        colour[move] = free.bit_length() - 1
    return colour


def _plan(colours: np.ndarray, depths: np.ndarray) -> tuple[Run, ...]:
    """A stretch for each colour. If those are too many to unroll, stretches of like shape share a loop."""
    colour, depth, firsts = colours.tolist(), depths.tolist(), [0]
    for block in range(1, len(colour)):
        if colour[block] != colour[firsts[-1]] or _MOST_PADDING * max(depth[block], TILE_DEPTH) < depth[firsts[-1]]:
            firsts.append(block)
    stretches = list(zip(firsts, np.diff([*firsts, len(colour)]).tolist(), strict=True))
    if len(stretches) <= _MOST_UNROLLED:
        return tuple(Run((first,), blocks, depth[first]) for first, blocks in stretches)
    alike = collections.defaultdict(list)
    for first, blocks in stretches:
        alike[blocks, max(depth[first], TILE_DEPTH).bit_length()].append(first)
    return tuple(Run(tuple(group), blocks, max(depth[at] for at in group)) for (blocks, _), group in alike.items())
