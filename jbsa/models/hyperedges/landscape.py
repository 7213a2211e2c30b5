"""The hyperedge model as a target for Markov chains, to find its optima or to guide a sampler.

Chains are the bits of words. A sweep offers one set of moves that share no term, so all of them are judged at once.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jbsa.core.hash_rng import HashRng
from jbsa.core.indexing import entry
from jbsa.core.linalg import dot
from jbsa.core.pytrees import take
from jbsa.core.types import AnyArray, Count, Row, Rows, Scalar
from jbsa.hypergraph import bits
from jbsa.mcmc.sweep_rng import SweepRng
from jbsa.mcmc.target import Target, Thresholds
from jbsa.models.hyperedges import design
from jbsa.models.hyperedges.design import Chunk
from jbsa.models.hyperedges.terms import Terms, lacking, members, negative
from jbsa.space.domain import Domain
from jbsa.space.splits import Splits

_MOST_TERMS = 2048
_TOTAL_WEIGHT = 2.0**29  # weights are whole numbers, whose sums do not depend on their order

Lacks = UInt32[Array, "answers words"]
Adjacency = Float[Array, "columns columns"]


class Landscape(NamedTuple):
    """The sum of whole-number weights times the signs of the first `used` terms.

    Attributes:
        columns: Of each term's variables.
        unit: The model's value for one of `values`.
        typical: The size of one variable's effect.
    """

    terms: Terms
    columns: Int[Array, "terms order"]
    weights: Int[Array, " terms"]
    used: Count
    unit: Scalar
    typical: Scalar

    @classmethod
    def of(cls, domain: Domain, splits: Splits, terms: Terms, sign_weights: AnyArray) -> "Landscape":
        weights = jnp.where(terms.orders(splits) > 0, sign_weights, 0)
        scale = _TOTAL_WEIGHT / jnp.maximum(abs(weights).sum(), 1e-20)
        kept = lax.top_k(abs(weights), min(terms.size, max(_MOST_TERMS, 2 * splits.size)))[1]
        weights = (scale * weights[kept]).astype(jnp.int32)
        terms = take(terms, jnp.where(weights != 0, kept, 0))
        columns = splits.columns_of(terms.answers, domain.width)
        chance_to_flip = jnp.where(terms.has_values, 2 / (1 + splits.odds[terms.answers]).prod(1), 1)
        squares = (chance_to_flip * weights.astype(jnp.float32) ** 2) @ members(columns, domain.width)
        typical = 2 * jnp.sqrt(squares).sum() / jnp.maximum((squares > 0).sum(dtype=jnp.float32), 1)
        return cls(terms, columns, weights, (weights != 0).sum(dtype=jnp.int32), 2 / scale, typical)

    def adjacency(self, width: int) -> Adjacency:
        """1 on the diagonal, and where two columns share a term."""
        pairs = self.columns[:, :, None], self.columns[:, None]
        return jnp.eye(width, dtype=jnp.float32).at[pairs].set(1, mode="drop")

    def values(self, splits: Splits, rows: Rows) -> Int[Array, " rows"]:
        """Up to a constant."""
        return -_where_set(self.weights, negative(lacks_of(splits, rows), self.terms), len(rows)).sum(0, jnp.int32)


def lacks_of(splits: Splits, rows: Rows) -> Lacks:
    return lacking(bits.pack(splits.answers(rows)).T)


def gains(terms: Terms, weights: Array, old: Lacks, new: Lacks, count: int) -> Int[Array, "terms rows"]:
    """What each term adds to `Landscape.values` when `count` rows change from the old to the new."""
    return _where_set(weights, negative(old, terms), count) - _where_set(weights, negative(new, terms), count)


def _where_set(weights: Array, words: UInt32[Array, "terms words"], count: int) -> Int[Array, "terms rows"]:
    is_set = (words[:, :, None] >> np.arange(min(count, bits.WORD), dtype=np.uint32)) & 1 == 1
    return jnp.where(is_set.reshape(len(words), -1)[:, :count], weights[:, None], 0)


class Moves(NamedTuple):
    """Each changes some columns. The list begins with a move for each single column.

    Attributes:
        members: 1 for the columns of each move.
        wanted: The code that a hyperedge with values may impose on each; otherwise -1.
    """

    members: Float[Array, "moves columns"]
    wanted: Int[Array, "moves columns"]


class MoveSets(NamedTuple):
    """Random sets of moves that share no term.

    Attributes:
        move: For each column, the number of the move that changes it, or -1.
        wanted: As in `Moves`.
    """

    move: Int[Array, "sets columns"]
    wanted: Int[Array, "sets columns"]

    @classmethod
    def of(cls, rng: HashRng, moves: Moves, adjacency: Adjacency, most: int = 256) -> "MoveSets":
        """Independent sets, by three rounds of Luby's algorithm."""
        size, width = moves.members.shape
        count = int(np.clip(2**24 // size**2, 16, most))
        are_rivals = moves.members @ adjacency @ moves.members.T > 0
        # Hyperedges have more rivals than single columns do, so they go first in every third set.
        goes_first = (np.arange(count)[:, None] % 3 == 0) & (np.arange(size) >= width)
        priority = ((rng.below(2**15, count, size) + jnp.int32(2**15) * goes_first) << 13) + np.arange(size, dtype="i4")

        def admit(_: Count, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            is_chosen, is_free = carry
            highest_rival = jnp.where(are_rivals, jnp.where(is_free, priority, -1)[:, None], -1).max(2)
            is_chosen |= is_free & (highest_rival == priority)
            return is_chosen, is_free & (is_chosen.astype(jnp.float32) @ are_rivals.astype(jnp.float32) == 0)

        is_free = jnp.broadcast_to(moves.members.any(1), priority.shape)
        chosen = lax.fori_loop(0, 3, admit, (jnp.zeros_like(is_free), is_free))[0].astype(jnp.float32)
        move = dot(chosen, moves.members * np.arange(1, size + 1, dtype=np.float32)[:, None])
        wanted = dot(chosen, moves.wanted + np.float32(1))
        return cls(move.astype(jnp.int32) - 1, wanted.astype(jnp.int32) - 1)


class Chains(NamedTuple):
    """Chains on a landscape.

    Attributes:
        price: What a one costs each chain. It rises while there are too many, which steers towards `num_ones`.
    """

    rows: Rows
    price: Int[Array, "rows 1"]


class Change(NamedTuple):
    """A set of moves: the move of each column, and the rows with all of them made."""

    move: Row
    rows: Rows


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned(Target):
    """The target that raises `landscape.values`.

    Attributes:
        order: The number of the set of moves that each sweep offers.
    """

    domain: Domain
    splits: Splits
    landscape: Landscape
    sets: MoveSets
    num_moves: int
    order: Callable[[Count], Count] = lambda sweep: sweep
    sweep_rng: SweepRng | None = None

    @property
    def rows(self) -> int:
        return self.num_moves

    def init(self, x: Array) -> Chains:
        return Chains(x.T, jnp.zeros((x.shape[1], 1), jnp.int32))

    def position(self, chains: Chains) -> Array:
        return chains.rows.T

    def during(self, progress: Array, sweep_rng: SweepRng) -> Self:
        return dataclasses.replace(self, sweep_rng=sweep_rng)

    def sweep(self, chains: Chains, thresholds: Thresholds) -> Chains:
        assert self.sweep_rng is not None
        rng = self.sweep_rng.rng()
        number = self.order(self.sweep_rng.sweep) % len(self.sets.move)
        move, wanted = entry(self.sets.move, number), entry(self.sets.wanted, number)
        imposes = (wanted >= 0) & rng.coins(len(chains.rows), 1)
        changed = jnp.where(imposes, wanted, self.domain.mutate(rng, chains.rows))
        return self.offer(chains, Change(move, jnp.where(move < 0, chains.rows, changed)), thresholds(0, self.rows))[0]

    def delta(self, chains: Chains, move: Change) -> Int[Array, "moves rows"]:
        landscape, count = self.landscape, len(chains.rows)
        move_of_column = jnp.append(move.move, np.int32(-1))
        old, new = lacks_of(self.splits, chains.rows), lacks_of(self.splits, move.rows)

        def add_chunk(chunk: Chunk, losses: Array) -> Array:
            by_term = gains(chunk.of(landscape.terms), chunk.of(landscape.weights), new, old, count)
            return _add_by_move(losses, move_of_column[chunk.of(landscape.columns)].max(1), by_term)

        zeros = jnp.zeros((self.rows, count), jnp.int32)
        losses = design.over_chunks(landscape.terms.size, landscape.used, add_chunk, zeros)
        if self.domain.counted_bits is None:
            return losses
        return _add_by_move(losses, move.move, ((move.rows - chains.rows) * chains.price).T)

    def apply(self, chains: Chains, move: Change, made: Bool[Array, "moves rows"]) -> Chains:
        price = chains.price
        if self.domain.counted_bits is not None:
            surplus = jnp.clip(self.domain.surplus(chains.rows) * 4 / self.domain.num_free, -0.5, 0.5)
            price = jnp.clip(price + surplus * self.landscape.typical / 2, -(2**26), 2**26).astype(jnp.int32)
        return Chains(jnp.where(made[move.move].T, move.rows, chains.rows), price)


def _add_by_move(losses: Array, moves: Array, parts: Array) -> Array:
    """Parts whose move is -1 are left out."""
    return losses.at[moves].add(parts, mode="drop", wrap_negative_indices=False)
