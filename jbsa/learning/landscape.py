"""The sparse model as something that chains move on, to find its optima or to guide a sampler.

Chains are the bits of words. A sweep offers one set of moves that share no term, so all of them are judged at once.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.indexing import entry
from jbsa.core.lattice import Lattice
from jbsa.core.noise import Noise
from jbsa.core.pytrees import take
from jbsa.engine.dice import Dice
from jbsa.engine.target import Allowance, Target
from jbsa.hypergraph import bits
from jbsa.learning import design
from jbsa.learning.terms import Splits, Terms, lacking, negative

_MOST_TERMS = 2048
_TOTAL_WEIGHT = 2.0**29  # weights are whole numbers, whose sums do not depend on their order
_SKIPPING: Any = {"mode": "drop", "wrap_negative_indices": False}  # the label -1


class Landscape(NamedTuple):
    """The sum of weights times signs, over the first `used` terms.

    Attributes:
        unit: The model's value for one of `values`.
        typical: The size of one variable's effect.
    """

    terms: Terms
    variables: Array
    weights: Array
    used: Array
    unit: Array
    typical: Array

    def adjacent(self, n: int) -> Array:
        """Float (n, n): 1 on the diagonal, and where two variables share a term."""
        return jnp.eye(n, dtype=jnp.float32).at[self.variables[:, :, None], self.variables[:, None]].set(1, mode="drop")

    def values(self, splits: Splits, x: Array) -> Array:
        """Whole numbers, up to a constant."""
        return -_weighed(self.weights, negative(lacks_of(splits, x), self.terms), len(x)).sum(0, dtype=jnp.int32)


def landscape_of(lattice: Lattice, splits: Splits, terms: Terms, weights: Array) -> Landscape:
    """From the weights of the terms' signs."""
    weights = jnp.where(terms.orders(splits) > 0, weights, 0)
    scale = _TOTAL_WEIGHT / jnp.maximum(abs(weights).sum(), 1e-20)
    kept = lax.top_k(abs(weights), min(len(weights), max(_MOST_TERMS, 2 * splits.size)))[1]
    weights = (scale * weights[kept]).astype(jnp.int32)
    terms = take(terms, jnp.where(weights != 0, kept, 0))
    variables = splits.variables(terms.answers, lattice.n)
    matched = jnp.where(terms.valued, 2 / (1 + splits.odds[terms.answers]).prod(1), 1)
    squares = (matched * weights.astype(jnp.float32) ** 2) @ design.members(variables, lattice.n)
    typical = 2 * jnp.sqrt(squares).sum() / jnp.maximum((squares > 0).sum(dtype=jnp.float32), 1)
    return Landscape(terms, variables, weights, (weights != 0).sum(dtype=jnp.int32), 2 / scale, typical)


def lacks_of(splits: Splits, x: Array) -> Array:
    return lacking(bits.pack(splits.answers(x)).T)


def changes(terms: Terms, weights: Array, old: Array, new: Array, chains: int) -> Array:
    """(terms, chains): what each term adds to `values`, from the `lacks_of` two sets of rows."""
    return _weighed(weights, negative(old, terms), chains) - _weighed(weights, negative(new, terms), chains)


def _weighed(weights: Array, words: Array, chains: int) -> Array:
    """(terms, chains): each weight, for the chains whose bit is set."""
    is_set = (words[:, :, None] >> np.arange(min(chains, bits.WORD), dtype=np.uint32)) & 1 == 1
    return jnp.where(is_set.reshape(len(words), -1)[:, :chains], weights[:, None], 0)


class Moves(NamedTuple):
    """Each changes some variables; the first n change one each. A hyperedge with values may also impose them."""

    members: Array  # float (moves, n)
    wanted: Array  # (moves, n): a value, or -1


class Sets(NamedTuple):
    """Random sets of moves that share no term. For each variable: its move's number or -1, and its wanted value."""

    labels: Array
    wanted: Array


def sets_of(noise: Noise, moves: Moves, adjacent: Array) -> Sets:
    size, n = moves.members.shape
    count = int(np.clip(2**24 // size**2, 16, 256))
    rivals = moves.members @ adjacent @ moves.members.T > 0
    # Hyperedges have more rivals than variables do, so they go first in every third set.
    ahead = (jnp.arange(count)[:, None] % 3 == 0) & (jnp.arange(size) >= n)
    priority = ((noise.below(2**15, count, size) + ahead * 2**15) << 13) + jnp.arange(size, dtype=jnp.int32)

    def admit(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        chosen, free = carry
        chosen |= free & (jnp.where(rivals, jnp.where(free, priority, -1)[:, None], -1).max(2) == priority)
        return chosen, free & (chosen.astype(jnp.float32) @ rivals.astype(jnp.float32) == 0)

    free = jnp.broadcast_to(moves.members.any(1), priority.shape)
    chosen = lax.fori_loop(0, 3, admit, (jnp.zeros_like(free), free))[0].astype(jnp.float32)
    numbered = moves.members * jnp.arange(1, size + 1, dtype=jnp.float32)[:, None]
    parts = (jnp.matmul(chosen, part, precision="highest") for part in (numbered, moves.wanted + np.float32(1)))
    return Sets(*(part.astype(jnp.int32) - 1 for part in parts))


class Walkers(NamedTuple):
    x: Array  # (chains, n)
    price: Array  # (chains, 1), of each one. It is raised while there are too many, which steers towards `num_ones`


class Change(NamedTuple):
    labels: Array  # of the move that each variable belongs to
    x: Array  # with every move made


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned(Target):
    """To raise `landscape.values`. `order` gives the number of the set that each sweep offers."""

    lattice: Lattice
    splits: Splits
    landscape: Landscape
    sets: Sets
    num_moves: int
    order: Callable[[Array], Array] = lambda sweep: sweep
    dice: Any = None

    @property
    def rows(self) -> int:
        return self.num_moves

    def init(self, x: Array) -> Walkers:
        return Walkers(x.T, jnp.zeros((x.shape[1], 1), jnp.int32))

    def position(self, chains: Walkers) -> Array:
        return chains.x.T

    def during(self, progress: Array, dice: Dice) -> Self:
        return dataclasses.replace(self, dice=dice)

    def sweep(self, chains: Walkers, allowance: Allowance) -> Walkers:
        noise, x = self.dice.noise(), chains.x
        labels, wanted = (entry(part, self.order(self.dice.sweep) % len(part)) for part in self.sets)
        changed = jnp.where((wanted >= 0) & noise.coins(len(x), 1), wanted, self.lattice.other_values(noise, x))
        return self.offer(chains, Change(labels, jnp.where(labels < 0, x, changed)), allowance(0, self.rows))[0]

    def delta(self, chains: Walkers, move: Change) -> Array:
        landscape, count, by_variable = self.landscape, len(move.x), jnp.append(move.labels, np.int32(-1))
        old, new = lacks_of(self.splits, chains.x), lacks_of(self.splits, move.x)

        def add(part: Any, first: Array, losses: Array) -> Array:
            own = changes(part(landscape.terms), part(landscape.weights), new, old, count)
            return losses.at[by_variable[part(landscape.variables)].max(1)].add(own, **_SKIPPING)

        blank = jnp.zeros((self.rows, count), jnp.int32)
        losses = design.over_chunks(len(landscape.weights), landscape.used, add, blank)
        if self.lattice.num_ones is None:
            return losses
        return losses.at[move.labels].add(((move.x - chains.x) * chains.price).T, **_SKIPPING)

    def apply(self, chains: Walkers, move: Change, made: Array) -> Walkers:
        lattice, price = self.lattice, chains.price
        if lattice.num_ones is not None:
            push = jnp.clip(lattice.surplus(chains.x) * 4 / lattice.num_free, -0.5, 0.5) * self.landscape.typical / 2
            price = jnp.clip(price + push, -(2**26), 2**26).astype(jnp.int32)
        return Walkers(jnp.where(made[move.labels].T, move.x, chains.x), price)
