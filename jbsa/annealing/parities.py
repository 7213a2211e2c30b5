"""Weighted spin products, as a learned model has them. The layout is made on the device, one move a block."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jbsa.annealing.engine import Heat, Landscape, acceptance, gather
from jbsa.annealing.layout import Blocks
from jbsa.annealing.terms import TermLandscape
from jbsa.core.noise import scramble
from jbsa.core.platform import is_wide
from jbsa.core.pytrees import pytree

_DEPTH = 32
_WIDE_STEPS = 16
_INCIDENCES_A_TERM = 16


@pytree
class Parities(TermLandscape):
    """A term's state is whether its product is -1."""

    edges: Array

    def term_states(self, x: Array) -> Array:
        return jnp.pad(odd_overlaps(~x, self.edges), [(0, 1), (0, 0)])

    def moved(self, states: Array, made: Array, *details: Array) -> Array:
        return ~states

    def gain(self, states: Array, made: Array, heat: Heat, *details: Array) -> Array:
        return jnp.where(states, details[0], -details[0])


@pytree
class WideParities(Landscape):
    """Matmuls give the gains of all moves at once. A random priority picks a set of them that share no term."""

    edges: Array
    weights: Array
    flips: Array  # (n, moves)
    touches: Array  # (moves, terms)
    rivals: Array  # (moves, moves)

    def start(self, x: Array) -> tuple[Array, Array]:
        return x, jnp.where(odd_overlaps(~x, self.edges), -self.weights[:, None], self.weights[:, None])

    def positions(self, chains: tuple[Array, Array]) -> Array:
        return chains[0]

    def sweep(self, chains: tuple[Array, Array], heat: Heat) -> tuple[Array, Array]:
        count = len(self.rivals)
        accepts = acceptance(heat, (_WIDE_STEPS * count, chains[0].shape[1]), jnp.float32)

        def step(index: Array, chains: tuple[Array, Array]) -> tuple[Array, Array]:
            (x, terms), first = chains, index * count
            priority = scramble((first + jnp.arange(count)).astype(jnp.uint32) ^ heat.salt)
            free = ~(self.rivals & (priority > priority[:, None])).any(1, keepdims=True)
            made = (free & accepts(first, 2 * jnp.matmul(self.touches, terms, precision="highest"))).astype(jnp.float32)
            # Small counts of zeros and ones are exact at any precision.
            return x ^ (self.flips @ made % 2 == 1), jnp.where(self.touches.T @ made > 0, -terms, terms)

        return lax.fori_loop(0, _WIDE_STEPS, step, chains)


def odd_overlaps(sets: Array, edges: Array) -> Array:
    """Boolean (edges, k): whether each hyperedge holds an odd number of each column of Boolean (n, k)."""
    return lax.reduce(gather(jnp.pad(sets, [(0, 1), (0, 0)]), edges), False, lax.bitwise_xor, (1,))


def parity_landscape(n: int, edges: Array, weights: Array, groups: Array) -> Landscape:
    """To maximise the sum of weighted products. Rows of `edges` and `groups` are variables padded with n.

    Besides single flips, each group is flipped whole, as far as there is room for the terms that it touches.
    """
    num_terms, num_moves = len(edges), n + len(groups)
    flips = jnp.concatenate([jnp.eye(n, dtype=bool), (groups == jnp.arange(n)[:, None, None]).any(2)], 1)
    touches = (odd_overlaps(flips, edges) & (weights != 0)[:, None]).T
    squares = (touches[:n] * weights**2).sum(1)
    typical = jnp.maximum(2 * jnp.sqrt(squares).sum() / jnp.maximum((squares > 0).sum(), 1), 1e-20)
    common: dict[str, Any] = {"n": n, "typical": typical, "smallest": typical / 8, "edges": edges}
    if is_wide():
        dense, flips = touches.astype(jnp.float32), flips.astype(jnp.float32)
        return WideParities(**common, weights=weights, flips=flips, touches=dense, rivals=dense @ dense.T > 0)

    place = jnp.cumsum(touches, 1, dtype=jnp.int32)
    first_tile = jnp.pad(jnp.cumsum(jnp.maximum(-(-place[:, -1] // _DEPTH), 1), dtype=jnp.int32), (1, 0))
    room = _INCIDENCES_A_TERM * num_terms // _DEPTH + num_moves
    wanted = n + (groups[:, 0] < n).sum(dtype=jnp.int32)
    count = jnp.minimum((first_tile[1:] <= room).sum(dtype=jnp.int32), wanted)

    # Each slot finds its term by bisection in its move's running count of terms.
    move = jnp.minimum(
        jnp.searchsorted(first_tile, jnp.arange(room), side="right", method="compare_all") - 1, num_moves - 1
    )
    rank = ((jnp.arange(room) - first_tile[move]) * _DEPTH)[:, None] + jnp.arange(_DEPTH)

    def narrow(step: Array, below: Array) -> Array:
        trial = below + (1 << (num_terms.bit_length() - 1 - step)).astype(jnp.int32)
        return jnp.where((trial <= num_terms) & (place[move[:, None], trial - 1] <= rank), trial, below)

    terms = lax.fori_loop(0, num_terms.bit_length(), narrow, jnp.zeros(rank.shape, jnp.int32))[:, :, None]
    return Parities(
        **common,
        rows=num_moves,
        blocks=Blocks(jnp.arange(num_moves), first_tile, count),
        terms=terms,
        details=[2 * jnp.append(weights, jnp.float32(0))[terms]],
        flipped_by=jnp.stack([jnp.repeat(jnp.arange(n, num_moves), groups.shape[1]), groups.ravel()]),
    )
