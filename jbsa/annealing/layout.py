"""Host work: colour the moves, group each colour into blocks, and cut each block's lists of terms into tiles."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.annealing.engine import entry
from jbsa.core.checks import is_traced
from jbsa.core.platform import block_shape

FUSED = 8  # on a CPU, XLA fuses up to this many row gathers with their sum


class Blocks(NamedTuple):
    """Moves of one block share no term, so they are made together. Arrays have room to spare past the `used` blocks."""

    row: Array  # of each move; block b holds the rows from b * width on
    first_tile: Array  # block b has the tiles from first_tile[b] up to first_tile[b + 1], and at least one
    used: Array

    def sum_tiles(self, block: Array, summand: Callable[[Array], Array], start: Any) -> Array:
        first, last = entry(self.first_tile, block), entry(self.first_tile, block + 1)
        return lax.fori_loop(first + 1, last, lambda tile, total: total + summand(tile), start + summand(first))


class Layout(NamedTuple):
    """Blocks, and the place of each (move, term) incidence in an array of tiles."""

    blocks: Blocks
    row: Any  # as in `blocks`, but concrete even under a trace
    used_rows: int
    rows: int
    shape: tuple[int, int, int]  # tiles, depth, width
    slots: Any

    def tiled(self, values: Any, padding: Any = 0) -> Array:
        """One value an incidence, as tiles."""
        return scattered(values, self.slots, math.prod(self.shape), padding).reshape(self.shape)


def scattered(values: Any, index: Any, size: int, padding: Any = 0) -> Array:
    if is_traced((values, index)):
        return jnp.full(size, padding, values.dtype).at[index].set(values, mode="drop")
    array = np.full(size, padding, values.dtype)
    array[index] = values
    return jnp.asarray(array)


def added(values: Any, index: np.ndarray, size: int) -> Any:
    """Sums by index, in floats. They stay in NumPy unless they are traced."""
    if is_traced(values):
        return jnp.zeros(size, jnp.result_type(float)).at[index].add(values)
    return np.bincount(index, values, size).astype(float)


def lay_out(num_moves: int, moves: np.ndarray, terms: np.ndarray) -> Layout:
    """Lay out the incidences "move `moves[i]` changes term `terms[i]`"."""
    degree = np.bincount(moves, minlength=num_moves)
    by_move, starts = np.argsort(moves, kind="stable"), np.cumsum(degree) - degree
    colour = _colours(degree, starts, terms[by_move])
    widest, depth = block_shape()
    width = min(_width(num_moves, terms), widest)

    ranked, sizes = np.lexsort((-degree, colour)), np.bincount(colour)
    padded = -(-sizes // width) * width
    row = np.empty(num_moves, np.int32)
    row[ranked] = np.arange(num_moves) + np.repeat(np.cumsum(padded - sizes) - (padded - sizes), sizes)
    deepest = np.ones(padded.sum() // width, int)
    np.maximum.at(deepest, row // width, degree)
    first_tile = np.r_[0, np.cumsum(-(-deepest // depth))]

    place = np.empty(len(moves), int)
    place[by_move] = np.arange(len(moves)) - np.repeat(starts, degree)
    slots = (first_tile[row[moves] // width] * depth + place) * width + row[moves] % width
    block_room = _room(len(deepest), num_moves / width + 16)
    tile_room = _room(first_tile[-1], 1.5 * (len(moves) / depth + num_moves) / width + 64)
    first_tile = np.pad(first_tile, (0, block_room - len(deepest)), mode="edge").astype(np.int32)
    blocks = Blocks(jnp.asarray(row), jnp.asarray(first_tile), jnp.asarray(np.int32(len(deepest))))
    return Layout(blocks, row, len(deepest) * width, block_room * width, (tile_room, depth, width), slots)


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
