"""Terms of any order: each keeps a small state a chain, which the moves that touch it read and update."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbsa.annealing.engine import Heat, Landscape, acceptance, entry, gather, rows_of, with_rows
from jbsa.annealing.layout import FUSED, Blocks
from jbsa.core.pytrees import pytree, static


class TermChains(NamedTuple):
    made: Array  # (rows, chains): whether each move has been made an odd number of times, starting from all zeros
    terms: Array  # (terms + 1, chains); padding points at the last row


@pytree
class TermLandscape(Landscape):
    """Move i < n flips variable i. Any further move flips a set of variables at once.

    A subclass says what a term's state is, what a move does to it, and what that gains.
    """

    rows: int = static()
    blocks: Blocks
    terms: Array  # tiles
    details: Any  # tiles that `moved` and `gain` need
    flipped_by: Array | None = None  # (2, k) pairs of a further move and one of its variables; n is padding

    def term_states(self, x: Array) -> Array:
        raise NotImplementedError

    def moved(self, states: Array, made: Array, *details: Array) -> Array:
        raise NotImplementedError

    def gain(self, states: Array, made: Array, heat: Heat, *details: Array) -> Array:
        """The rise in the value to be maximised."""
        raise NotImplementedError

    def start(self, x: Array) -> TermChains:
        made = jnp.zeros((self.rows, x.shape[1]), bool).at[self.blocks.row[: self.n]].set(x)
        return TermChains(made, self.term_states(x))

    def positions(self, chains: TermChains) -> Array:
        x = chains.made[self.blocks.row[: self.n]]
        if self.flipped_by is None:
            return x
        moves, variables = self.flipped_by
        flips = chains.made[self.blocks.row[moves]].astype(jnp.uint8)
        return x.astype(jnp.uint8).at[variables].add(flips, mode="drop") % 2 == 1

    def sweep(self, chains: TermChains, heat: Heat) -> TermChains:
        _, depth, width = self.terms.shape
        probe = self.gain(chains.terms[:1], chains.made[:1], heat, *(part[0, 0, :1, None] for part in self.details))
        accepts = acceptance(heat, chains.made.shape, probe.dtype)

        def update(block: Array, chains: TermChains) -> TermChains:
            first = block * width
            made = rows_of(chains.made, first, width)

            def tile_gain(tile: Array) -> Array:
                terms, details = entry(self.terms, tile), [entry(part, tile)[..., None] for part in self.details]
                if depth > FUSED:
                    return self.gain(gather(chains.terms, terms), made, heat, *details).sum(0)
                states = (gather(chains.terms, terms[k]) for k in range(depth))
                parts = [self.gain(state, made, heat, *(part[k] for part in details)) for k, state in enumerate(states)]
                return sum(parts[1:], parts[0])

            accepted = accepts(first, -self.blocks.sum_tiles(block, tile_gain, 0))

            def move_tile(tile: Array, states: Array) -> Array:
                terms, details = entry(self.terms, tile), [entry(part, tile)[..., None] for part in self.details]
                old = gather(states, terms)
                new = jnp.where(accepted, self.moved(old, made, *details), old)
                return states.at[terms].set(new, mode="promise_in_bounds", wrap_negative_indices=False)

            tiles = entry(self.blocks.first_tile, block), entry(self.blocks.first_tile, block + 1)
            states = lax.fori_loop(*tiles, move_tile, chains.terms)
            return TermChains(with_rows(chains.made, first, made ^ accepted), states)

        return lax.fori_loop(jnp.int32(0), self.blocks.used, update, chains)

    @property
    def work(self) -> int:
        return 4 * self.terms.size
