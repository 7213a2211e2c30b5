"""Terms of any order: each keeps a small state a chain, which the moves that touch it read and update."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbsa.core.indexing import gather, scatter
from jbsa.mcmc.target import SparseTarget
from jbsa.mcmc.targets.tour import Step


class TermChains(NamedTuple):
    made: Array  # (rows, chains): whether each move has been made an odd number of times, starting from all zeros
    terms: Array  # (terms + 1, chains); padding points at the last row


@dataclasses.dataclass(frozen=True, kw_only=True)
class TermTarget(SparseTarget):
    """Move i < n flips variable i. The tour's first detail is the term, and a subclass gets the others."""

    n: int

    def term_states(self, x: Array) -> Array:
        raise NotImplementedError

    def moved(self, states: Array, made: Array, *details: Array) -> Array:
        raise NotImplementedError

    def loss(self, states: Array, made: Array, *details: Array) -> Array:
        raise NotImplementedError

    def init(self, x: Array) -> TermChains:
        layout = self.tour.layout
        made = jnp.pad(x, [(0, len(layout.wiring.row) - self.n), (0, 0)])
        return TermChains(layout.by_row(made), jnp.pad(self.term_states(x), [(0, 1), (0, 0)]))

    def position(self, chains: TermChains) -> Array:
        return gather(chains.made, self.tour.layout.wiring.row[: self.n])

    def bits(self, chains: TermChains, move: Step) -> Array:
        return move.read(chains.made)

    def delta(self, chains: TermChains, move: Step) -> Array:
        made = move.read(chains.made)

        def loss(terms: Array, *details: Array) -> Array:
            states = gather(chains.terms, terms)
            return self.loss(states, jnp.broadcast_to(made, states.shape), *(part[..., None] for part in details))

        return move.total(loss, self.dtype)

    def apply(self, chains: TermChains, move: Step, made: Array) -> TermChains:
        before = move.read(chains.made)

        def shift(states: Array, terms: Array, *details: Array) -> Array:
            old = gather(states, terms)
            new = self.moved(old, before[None], *(part[..., None] for part in details))
            return scatter(states, terms, jnp.where(made[None], new, old))

        return TermChains(move.write(chains.made, before ^ made), move.fold(shift, chains.terms))
