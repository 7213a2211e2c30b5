"""`Block`: what compiled code needs to know of one kind of variable."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import pytree
from jbsa.core.types import AnyArray, Rows
from jbsa.space.splits import Split

Words = UInt32[Array, "rows words"]
FeatureRows = Float[Array, "rows features"]


def size_class(size: int) -> int:
    """The next of a few round sizes, so that spaces of much the same size share their compiled programs."""
    step = max(2 ** (size - 1).bit_length() // (4 if size <= 256 else 8), 32)
    return -(-size // step) * step


def padded(array: AnyArray, size: int, value: int) -> np.ndarray:
    """An int32 vector, filled up to `size` with `value`."""
    return np.pad(array, (0, size - len(array)), constant_values=value).astype(np.int32)


class Weights(NamedTuple):
    """The weights that scale a block's coordinates in the Gaussian process, and their log-normal prior.

    Attributes:
        of_coordinate: For each coordinate, the number of its weight. Several may share one.
        median: Of each weight, relative to that of a plain variable.
        log_spread: The prior deviation of each weight's logarithm.
    """

    of_coordinate: AnyArray
    median: np.ndarray
    log_spread: np.ndarray


@pytree
class Block:
    """A run of variables of one kind. Each is a column of int32 codes, and methods take rows of these columns alone.

    A new kind of variable subclasses this, and is listed in `domain.KINDS`. It must write `takes`, `of`, `mutate`,
    `features`, `feature_columns`, `weights` and `splits`. The other methods have defaults.

    Attributes:
        sizes: The number of codes of each column. Columns with one code pad the block to a round width.
    """

    sizes: AnyArray

    @staticmethod
    def takes(size: int, ordered: bool) -> bool:
        """Whether a variable with so many values is of this kind."""
        raise NotImplementedError

    @classmethod
    def of(cls, sizes: np.ndarray) -> Self:
        """The block of variables with these numbers of values."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        return len(self.sizes)

    def sample(self, rng: HashRng, count: int) -> Rows:
        """Uniformly random rows."""
        return rng.below(self.sizes, count, self.width)

    def mutate(self, rng: HashRng, rows: Rows) -> Rows:
        """Another code for every entry. A change and its reverse are equally likely, as samplers need."""
        raise NotImplementedError

    def repair(self, rows: Rows, reluctance: Float[Array, "rows columns"]) -> Rows:
        """The nearest rows that keep the block's own constraint, changing the least reluctant entries first."""
        return rows

    def features(self, rows: Rows) -> FeatureRows:
        """Numbers for the models: centred, and such that a typical change moves a squared distance of 2."""
        raise NotImplementedError

    @property
    def feature_columns(self) -> AnyArray:
        """The column that each feature describes."""
        raise NotImplementedError

    def coordinates(self, features: FeatureRows) -> FeatureRows:
        """What the Gaussian process sees: the features, and any differentiable summaries of them."""
        return features

    @property
    def weights(self) -> Weights:
        raise NotImplementedError

    @staticmethod
    def splits(size: int) -> list[Split]:
        """The yes-or-no questions through which a variable with so many values enters hyperedges."""
        raise NotImplementedError

    def by_column(self, by_feature: FeatureRows) -> Float[Array, "rows columns"]:
        """The sums over each column's features."""
        sums = jnp.zeros((len(by_feature), self.width), by_feature.dtype)
        return sums.at[:, self.feature_columns].add(by_feature)

    @property
    def chance_to_differ(self) -> Float[Array, " columns"]:
        """The chance that two uniform rows differ in each column."""
        return 1 - 1 / jnp.asarray(self.sizes, jnp.float32)

    @property
    def num_words(self) -> int:
        """The length of a packed row."""
        return self.width

    def pack(self, rows: Rows) -> Words:
        return rows.astype(jnp.uint32)

    def unpack(self, words: Words) -> Rows:
        return words.astype(jnp.int32)

    def distance(self, a: Words, b: Words) -> Int[Array, "..."]:
        """The number of columns in which packed rows differ. The two arrays broadcast."""
        return (a != b).sum(-1, dtype=jnp.int32)
