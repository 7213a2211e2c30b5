"""Variables of two values, perhaps with a bound on the number of ones."""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, Int

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import pytree
from jbsa.core.types import AnyArray, Rows, Scalar
from jbsa.space import cardinality
from jbsa.space.block import Block, FeatureRows, Weights, Words, padded, size_class
from jbsa.space.splits import Split

_PLACES = np.arange(32, dtype=np.uint32)


@pytree
class Bits(Block):
    """Each bit is a feature. The GP also sees the number of ones, since every bit may have much the same effect.

    Attributes:
        num_ones: The least and the most ones that a row may have, or None.
    """

    num_ones: AnyArray | None = None

    @staticmethod
    def takes(size: int, ordered: bool) -> bool:
        return size == 2

    @classmethod
    def of(cls, sizes: np.ndarray) -> Self:
        return cls(sizes=padded(sizes, size_class(len(sizes)), 1))

    @property
    def share_of_ones(self) -> Scalar | float:
        """The share of the bits that are set in a uniform row."""
        if self.num_ones is None:
            return 0.5
        return jnp.clip(self._num_bits / 2, *self.num_ones) / self._num_bits

    @property
    def _num_bits(self) -> Scalar:
        return (self.sizes - 1).sum(dtype=jnp.float32)

    def sample(self, rng: HashRng, count: int) -> Rows:
        rows = rng.coins(count, self.width) * (self.sizes - 1)
        if self.num_ones is None:
            return rows
        # Each count of ones is as likely as it has rows.
        ones = jnp.arange(self.width + 1, dtype=jnp.float32)
        log_ways = -gammaln(ones + 1) - gammaln(jnp.maximum(self._num_bits - ones, 0) + 1)
        log_ways = jnp.where((ones >= self.num_ones[0]) & (ones <= self.num_ones[1]), log_ways, -jnp.inf)
        drawn = rng.choice(jnp.exp(log_ways - log_ways.max()), count, 1)
        exactly = dataclasses.replace(self, num_ones=jnp.stack([drawn, drawn]))
        return exactly.repair(rows, rng.uniform(count, self.width))

    def mutate(self, rng: HashRng, rows: Rows) -> Rows:
        return self.sizes - 1 - rows

    def repair(self, rows: Rows, reluctance: Float[Array, "rows columns"]) -> Rows:
        if self.num_ones is None:
            return rows
        reluctance = jnp.where(self.sizes > 1, reluctance, jnp.inf)
        return cardinality.repair(rows > 0, reluctance, self.num_ones).astype(jnp.int32)

    def features(self, rows: Rows) -> FeatureRows:
        return (rows.astype(jnp.float32) - self.share_of_ones) * (self.sizes > 1) * 2**0.5

    def coordinates(self, features: FeatureRows) -> FeatureRows:
        return jnp.concatenate([features, features.sum(1, keepdims=True)], 1)

    @property
    def feature_columns(self) -> np.ndarray:
        return np.arange(self.width, dtype=np.int32)

    @property
    def weights(self) -> Weights:
        median = np.append(np.ones(self.width), 0.1)
        log_spread = np.append(np.full(self.width, 0.7), 2)
        return Weights(np.arange(self.width + 1, dtype=np.int32), median, log_spread)

    @staticmethod
    def splits(size: int) -> list[Split]:
        return [Split(low=1, high=1, is_spin=True, is_two_sided=True)]

    def by_column(self, by_feature: FeatureRows) -> Float[Array, "rows columns"]:
        return by_feature

    @property
    def chance_to_differ(self) -> Float[Array, " columns"]:
        share = jnp.asarray(self.share_of_ones, jnp.float32)
        return jnp.where(self.sizes > 1, 2 * share * (1 - share), 0)

    @property
    def num_words(self) -> int:
        return self.width // 32

    def pack(self, rows: Rows) -> Words:
        groups = rows.reshape(len(rows), self.num_words, 32).astype(jnp.uint32)
        return (groups << _PLACES).sum(2, dtype=jnp.uint32)

    def unpack(self, words: Words) -> Rows:
        return ((words[:, :, None] >> _PLACES) & 1).reshape(len(words), self.width).astype(jnp.int32)

    def distance(self, a: Words, b: Words) -> Int[Array, "..."]:
        return jnp.bitwise_count(a ^ b).sum(-1, dtype=jnp.int32)
