"""Variables whose values have no order."""

from typing import Self

import jax.numpy as jnp
import numpy as np

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import pytree
from jbsa.core.types import AnyArray, Rows
from jbsa.space.block import Block, FeatureRows, Weights, padded, size_class
from jbsa.space.splits import Split


@pytree
class Categories(Block):
    """The features are the indicators of the values.

    Attributes:
        columns, codes: The column and the code that each indicator stands for. Padding has the code -1.
    """

    columns: AnyArray
    codes: AnyArray

    @staticmethod
    def takes(size: int, ordered: bool) -> bool:
        return not ordered

    @classmethod
    def of(cls, sizes: np.ndarray) -> Self:
        return cls.with_indicators(sizes, sizes)

    @classmethod
    def with_indicators(cls, sizes: np.ndarray, counts: np.ndarray) -> Self:
        """With indicators for the first `counts` codes of each variable."""
        width = size_class(len(sizes))
        columns = np.repeat(np.arange(len(sizes)), counts)
        codes = np.arange(len(columns)) - (np.cumsum(counts) - counts)[columns]
        room = size_class(max(len(columns), 2 * width))
        return cls(sizes=padded(sizes, width, 1), columns=padded(columns, room, 0), codes=padded(codes, room, -1))

    def mutate(self, rng: HashRng, rows: Rows) -> Rows:
        steps = 1 + rng.below(jnp.maximum(self.sizes - 1, 1), *rows.shape)
        return (rows + steps) % self.sizes

    def features(self, rows: Rows) -> FeatureRows:
        chances = jnp.where(self.codes >= 0, 1 / jnp.asarray(self.sizes, jnp.float32)[self.columns], 0)
        return (rows[:, self.columns] == self.codes) - chances

    @property
    def feature_columns(self) -> AnyArray:
        return self.columns

    @property
    def weights(self) -> Weights:
        return Weights(self.columns, np.ones(self.width), np.full(self.width, 0.7))

    @staticmethod
    def splits(size: int) -> list[Split]:
        return [Split(low=code, high=code, is_spin=False, is_two_sided=False) for code in range(size)]
