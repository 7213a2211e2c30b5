"""Hyperedges of the sparse model, each one a function of a few yes-or-no splits of the variables.

There are two kinds. A parity is the product of the spins of fair splits. A hyperedge with values, as in the paper, is
1 where each of its splits has a given answer; the mean and the linear part are taken out, so that on uniform rows it
is uncorrelated with the variables. Both are scaled to variance 1 there.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import linalg

from jbsa.core.indexing import gather
from jbsa.core.lattice import Lattice, size_class
from jbsa.core.noise import scramble
from jbsa.core.space import Space

MAX_ORDER = 8
MAX_SPLITS = 2048
_MOST_THRESHOLDS = 32


class Splits(NamedTuple):
    """Split s asks whether its variable lies from `low` to `high`. Answer 2s is no, and 2s + 1 is yes.

    A variable of two values has one split, an unordered one has one for each value, and an ordered one has thresholds.

    Attributes:
        chance: Of a yes on a uniform row; 0 for padding.
        siblings: The number of splits of the same variable.
        fair: Whether it may be part of a parity.
        two_sided: Whether a no may be part of a hyperedge with values; not so for one of many unordered values.
    """

    owner: Any
    low: Any
    high: Any
    chance: Any
    siblings: Any
    fair: Any
    two_sided: Any

    @classmethod
    def of(cls, space: Space) -> "Splits":
        rows = []
        for variable, (size, ordered) in enumerate(zip(space.sizes.tolist(), space.ordered.tolist(), strict=True)):
            if size <= 2 or ordered:
                steps = min(size - 1, _MOST_THRESHOLDS)
                spans = [(size * step // (steps + 1), size - 1) for step in range(1, steps + 1)] or [(1, 0)]
            else:
                spans = [(value, value) for value in range(size)]
            rows += [
                (variable, low, high, (high - low + 1) / size, len(spans), size == 2, size == 2 or ordered)
                for low, high in spans
            ]
        rows += [(0, 1, 0, 0, 1, False, False)] * (size_class(len(rows)) - len(rows))
        types = np.int32, np.int32, np.int32, np.float32, np.float32, bool, bool
        return cls(*(np.array(column, dtype) for column, dtype in zip(zip(*rows, strict=True), types, strict=True)))

    def within(self, lattice: Lattice) -> "Splits":
        """With the chances that a bound on the number of ones leaves."""
        if lattice.num_ones is None:
            return self
        return self.with_chances(lattice.share_of_ones)._replace(
            fair=self.fair & (abs(lattice.share_of_ones - 0.5) < 0.1)
        )

    def with_chances(self, chances: Array) -> "Splits":
        return self._replace(chance=jnp.where(self.chance > 0, jnp.clip(chances, 1e-3, 1 - 1e-3), 0))

    @property
    def size(self) -> int:
        return len(self.owner)

    @property
    def odds(self) -> Array:
        """Against each answer, and 0 for the padding of a hyperedge."""
        chance = jnp.where(self.chance > 0, self.chance, 0.5)
        return jnp.pad(jnp.stack([chance / (1 - chance), (1 - chance) / chance], 1).ravel(), (0, 1))

    def answers(self, rows: Array) -> Array:
        """Boolean (rows, splits)."""
        values = rows[:, self.owner]
        return (values >= self.low) & (values <= self.high)

    def variables(self, answers: Array, n: int) -> Array:
        """The variable behind each answer; n for padding."""
        return jnp.append(self.owner, np.int32(n))[answers // 2]


def splits_of(space: Space, required: bool) -> Any:
    """The `Splits`; or None, for a space too large for the sparse model."""
    count = np.where(
        space.ordered | (space.sizes <= 2), np.clip(space.sizes - 1, 1, _MOST_THRESHOLDS), space.sizes
    ).sum()
    if count > MAX_SPLITS and required:
        raise ValueError(
            f"n must be at most {MAX_SPLITS:,} for a hypergraph, counting each of many values, not {count:,}"
        )
    return Splits.of(space) if count <= MAX_SPLITS else None


class Terms(NamedTuple):
    """Attributes:
    answers: (terms, MAX_ORDER), padded on the right with twice the number of splits. A parity's are all yes.
    valued: Whether each is a hyperedge with values.
    """

    answers: Any
    valued: Any

    def orders(self, splits: Splits) -> Array:
        return (self.answers < 2 * splits.size).sum(1, dtype=jnp.int32)

    def hashes(self, splits: Splits) -> Array:
        """The same for the same answers in any order. Adding or removing an answer XORs it with that one's code."""
        codes = jnp.where(self.answers < 2 * splits.size, code_of(self.answers), 0)
        kind = jnp.where(self.valued & (self.orders(splits) > 2), np.uint32(0x9E3779B9), np.uint32(0))
        return lax.reduce(codes, np.uint32(0), lax.bitwise_xor, (1,)) ^ kind


def code_of(answers: Array) -> Array:
    return scramble(answers.astype(jnp.uint32) + 1)


def first_terms(splits: Splits) -> Terms:
    """The constant and each split alone, with which every model begins."""
    answers = jnp.full((1 + splits.size, MAX_ORDER), 2 * splits.size, jnp.int32)
    return Terms(
        answers.at[1:, 0].set(2 * jnp.arange(splits.size, dtype=jnp.int32) + 1), jnp.pad(splits.chance != 0.5, (1, 0))
    )


def lacking(yes: Array) -> Array:
    """From words of the rows that say yes, (splits, ...), those of the rows that lack each answer or padding."""
    return jnp.concatenate([jnp.stack([yes, ~yes], 1).reshape(-1, *yes.shape[1:]), jnp.zeros_like(yes[:1])])


def negative(lacks: Array, terms: Terms) -> Array:
    """Words of the rows on which each term's sign is -1: a parity is odd, or a hyperedge with values is not matched."""
    words = gather(lacks, terms.answers)
    odd, unmatched = (lax.reduce(words, np.uint32(0), fold, (1,)) for fold in (lax.bitwise_xor, lax.bitwise_or))
    return jnp.where(terms.valued.reshape(-1, *[1] * (odd.ndim - 1)), unmatched, odd)


class Scaling(NamedTuple):
    """term = slope * its sign + shift - leans @ (the splits' own terms)"""

    slope: Array
    shift: Array
    leans: Array  # (terms, splits)
    rarity: Array  # one row in so many matches; 2 for a parity


def scaling(splits: Splits, terms: Terms) -> Scaling:
    odds, several = splits.odds[terms.answers], terms.orders(splits) > 1
    rarity = jnp.where(terms.valued, (1 + odds).prod(1), 2)
    variance = jnp.maximum(rarity - 1 - jnp.where(terms.valued & several, odds.sum(1), 0), 1e-6)
    unit = lax.rsqrt(variance)
    leans = jnp.where((terms.valued & several)[:, None], jnp.sqrt(odds) * unit[:, None], 0)
    leans = jnp.where(terms.answers % 2 == 1, leans, -leans)
    at = jnp.arange(len(leans))[:, None], terms.answers // 2
    leans = jnp.zeros((len(leans), splits.size), jnp.float32).at[at].set(leans, mode="drop")
    return Scaling(rarity / 2 * unit, (rarity / 2 - 1) * unit, leans, rarity)


def sign_weights(scale: Scaling, weights: Array) -> Array:
    """The weights of the signs that give the same function. The terms begin with `first_terms`."""
    weights = weights.at[1 : 1 + scale.leans.shape[1]].add(-dot(weights, scale.leans))
    return (scale.slope * weights).at[0].add(dot(scale.shift, weights))


def term_products(scale: Scaling, signs: Array, first: Array | None = None) -> Array:
    """Products with the terms, along the first axis, from those with their signs.

    `first` has the products with `first_terms`, unless these terms begin with them.
    """
    slope, shift = (part.reshape(-1, *[1] * (signs.ndim - 1)) for part in (scale.slope, scale.shift))
    scaled = slope * signs + shift * (signs if first is None else first)[0]
    return scaled - dot(scale.leans, (scaled if first is None else first)[1 : 1 + scale.leans.shape[1]])


def dot(a: Array, b: Array) -> Array:
    """At full precision, which GPUs and TPUs do not use by default."""
    return jnp.matmul(a, b, precision="highest")


def whitener(matrix: Array) -> Array:
    """The inverse of the Cholesky factor."""
    return linalg.solve_triangular(lax.linalg.cholesky(matrix), jnp.eye(len(matrix), dtype=jnp.float32), lower=True)
