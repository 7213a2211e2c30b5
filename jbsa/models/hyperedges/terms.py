"""The terms of the hyperedge model, each a function of the answers to a few splits.

There are two kinds. A parity is the product of the spins of some bits. A hyperedge with values, as in the paper, is 1
where each of its splits has a given answer. Its mean and its linear part are taken out, so that on uniform rows it is
uncorrelated with the variables. Both kinds are scaled to variance 1 there.

Kernels work on a term's *sign*, which is one bit a row: -1 where a parity is odd or a hyperedge is not matched, and
otherwise 1. `Scaling` converts between signs and terms.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jbsa.core.hash_rng import scramble
from jbsa.core.indexing import gather
from jbsa.core.linalg import dot
from jbsa.core.types import AnyArray
from jbsa.space.domain import Domain
from jbsa.space.splits import Splits

MAX_ORDER = 8

Answers = Int[Array, "terms MAX_ORDER"]
PerTerm = Float[Array, " terms"]


class Terms(NamedTuple):
    """A list of terms.

    Attributes:
        answers: Padded on the right with twice the number of splits. A parity's are all yes.
        has_values: Whether each is a hyperedge with values, and not a parity.
    """

    answers: Answers
    has_values: Bool[Array, " terms"]

    @property
    def size(self) -> int:
        return len(self.has_values)

    def orders(self, splits: Splits) -> Int[Array, " terms"]:
        return (self.answers < 2 * splits.size).sum(1, dtype=jnp.int32)

    def hashes(self, splits: Splits) -> UInt32[Array, " terms"]:
        """The same for the same answers in any order. Adding or removing an answer XORs it with that answer's hash."""
        parts = jnp.where(self.answers < 2 * splits.size, hash_of_answer(self.answers), 0)
        # Up to order 2, both kinds span the same functions.
        kind = jnp.where(self.has_values & (self.orders(splits) > 2), np.uint32(0x9E3779B9), np.uint32(0))
        return lax.reduce(parts, np.uint32(0), lax.bitwise_xor, (1,)) ^ kind


def hash_of_answer(answers: Int[AnyArray, "..."]) -> UInt32[Array, "..."]:
    return scramble(answers.astype(jnp.uint32) + 1)


def on_uniform_rows(splits: Splits, domain: Domain) -> Splits:
    """The splits with the chances that a bound on the number of ones leaves. Lopsided bits form no parities."""
    if (bits := domain.counted_bits) is None:
        return splits
    share = jnp.asarray(bits.share_of_ones)
    return splits.with_chances(share)._replace(is_spin=splits.is_spin & (abs(share - 0.5) < 0.1))


def linear_terms(splits: Splits) -> Terms:
    """The constant and each split alone, with which every model begins."""
    yes = np.arange(-1, 2 * splits.size, 2, dtype=np.int32)
    answers = np.full((1 + splits.size, MAX_ORDER), 2 * splits.size, np.int32)
    answers[1:, 0] = yes[1:]
    return Terms(jnp.asarray(answers), jnp.pad(splits.chance != 0.5, (1, 0)))


def toggled(splits: Splits, answers: Answers, answer: Int[Array, " terms"]) -> Answers:
    """Remove its answer from each term that has it, and append it to each other term that has room."""
    places = jnp.arange(MAX_ORDER)
    padding = 2 * splits.size
    found = answers == answer[:, None]
    found_at = jnp.where(found, places, MAX_ORDER).min(1, keepdims=True)
    shifted = jnp.pad(answers[:, 1:], [(0, 0), (0, 1)], constant_values=padding)
    removed = jnp.where(places >= found_at, shifted, answers)
    appended = jnp.where(places == (answers < padding).sum(1, keepdims=True), answer[:, None], answers)
    return jnp.where(found_at < MAX_ORDER, removed, appended)


def lacking(yes: UInt32[Array, "splits ..."]) -> UInt32[Array, "answers ..."]:
    """For each answer, the rows that do not give it, as bits; from the rows that say yes. No row lacks the padding."""
    by_answer = jnp.stack([yes, ~yes], 1).reshape(-1, *yes.shape[1:])
    return jnp.concatenate([by_answer, jnp.zeros_like(yes[:1])])


def negative(lacks: UInt32[Array, "answers ..."], terms: Terms) -> UInt32[Array, "terms ..."]:
    """For each term, the rows on which its sign is -1, as bits. This is the paper's matching."""
    words = gather(lacks, terms.answers)
    odd = lax.reduce(words, np.uint32(0), lax.bitwise_xor, (1,))
    unmatched = lax.reduce(words, np.uint32(0), lax.bitwise_or, (1,))
    return jnp.where(terms.has_values.reshape(-1, *[1] * (odd.ndim - 1)), unmatched, odd)


class Scaling(NamedTuple):
    """How terms follow from their signs: term = slope * sign + shift - linear_part @ (the terms of the splits).

    Attributes:
        rarity: One uniform row in so many matches the term; 2 for a parity.
    """

    slope: PerTerm
    shift: PerTerm
    linear_part: Float[Array, "terms splits"]
    rarity: PerTerm

    @classmethod
    def of(cls, splits: Splits, terms: Terms) -> "Scaling":
        odds = splits.odds[terms.answers]
        is_product = terms.has_values & (terms.orders(splits) > 1)
        rarity = jnp.where(terms.has_values, (1 + odds).prod(1), 2)
        variance = jnp.maximum(rarity - 1 - jnp.where(is_product, odds.sum(1), 0), 1e-6)
        unit = lax.rsqrt(variance)
        loadings = jnp.where(is_product[:, None], jnp.sqrt(odds) * unit[:, None], 0)
        loadings = jnp.where(terms.answers % 2 == 1, loadings, -loadings)
        cells = jnp.arange(terms.size)[:, None], terms.answers // 2
        linear_part = jnp.zeros((terms.size, splits.size), jnp.float32).at[cells].set(loadings, mode="drop")
        return cls(rarity / 2 * unit, (rarity / 2 - 1) * unit, linear_part, rarity)

    def sign_weights(self, weights: PerTerm) -> PerTerm:
        """The weights of the signs that give the same function. The terms must begin with `linear_terms`."""
        weights = weights.at[self._splits].add(-dot(weights, self.linear_part))
        return (self.slope * weights).at[0].add(dot(self.shift, weights))

    def term_products(self, with_signs: Array, with_linear_terms: Array | None = None) -> Array:
        """Inner products with the terms, along the first axis, from those with their signs.

        The products with `linear_terms` are needed too, unless these terms begin with them.
        """
        shape = (-1, *[1] * (with_signs.ndim - 1))
        with_constant = (with_signs if with_linear_terms is None else with_linear_terms)[0]
        scaled = self.slope.reshape(shape) * with_signs + self.shift.reshape(shape) * with_constant
        with_splits = (scaled if with_linear_terms is None else with_linear_terms)[self._splits]
        return scaled - dot(self.linear_part, with_splits)

    @property
    def _splits(self) -> slice:
        return slice(1, 1 + self.linear_part.shape[1])


def members(columns: Int[AnyArray, "terms order"], width: int) -> Float[Array, "terms columns"]:
    """1 where a term holds a column."""
    return (columns[:, :, None] == jnp.arange(width, dtype=columns.dtype)).any(1).astype(jnp.float32)


def are_first(hashes: UInt32[Array, " terms"]) -> Bool[Array, " terms"]:
    """Whether no earlier entry is the same."""
    order = jnp.argsort(hashes)
    return jnp.ones(len(hashes), bool).at[order[1:]].set(jnp.diff(hashes[order]) != 0)
