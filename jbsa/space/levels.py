"""Variables whose values are in order, such as a list of temperatures."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import pytree
from jbsa.core.types import AnyArray, Rows
from jbsa.space.block import FeatureRows, Weights
from jbsa.space.categories import Categories
from jbsa.space.splits import Split

_MOST_THRESHOLDS = 32
_MOST_INDICATORS = 64  # with more levels than this, too few rows would ever share one


@pytree
class Levels(Categories):
    """A level's rank is a feature. Indicators with small weights catch whatever ignores the order."""

    @staticmethod
    def takes(size: int, ordered: bool) -> bool:
        return ordered

    @classmethod
    def of(cls, sizes: np.ndarray) -> Self:
        return cls.with_indicators(sizes, np.where(sizes <= _MOST_INDICATORS, sizes, 0))

    def mutate(self, rng: HashRng, rows: Rows) -> Rows:
        """Steps of every scale are equally likely. They wrap round, which keeps the move symmetric."""
        longest = jnp.asarray(self.sizes, jnp.float32) / 2 + 1
        lengths = (longest ** rng.uniform(*rows.shape)).astype(jnp.int32)
        return (rows + jnp.where(rng.coins(*rows.shape), lengths, -lengths)) % self.sizes

    def features(self, rows: Rows) -> FeatureRows:
        last = jnp.asarray(self.sizes - 1, jnp.float32)
        ranks = (rows - last / 2) / jnp.maximum(last, 1) * 8**0.5
        return jnp.concatenate([ranks, super().features(rows)], 1)

    @property
    def feature_columns(self) -> AnyArray:
        return jnp.concatenate([jnp.arange(self.width, dtype=jnp.int32), self.columns])

    @property
    def weights(self) -> Weights:
        of_coordinate = jnp.concatenate([jnp.arange(self.width, dtype=jnp.int32), self.width + self.columns])
        return Weights(of_coordinate, np.repeat([0.9, 0.1], self.width), np.repeat([0.8, 2], self.width))

    @staticmethod
    def splits(size: int) -> list[Split]:
        """Thresholds, spread evenly."""
        count = min(size - 1, _MOST_THRESHOLDS)
        lows = (size * step // (count + 1) for step in range(1, count + 1))
        return [Split(low=low, high=size - 1, is_spin=False, is_two_sided=True) for low in lows]
