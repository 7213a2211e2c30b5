"""`Domain`: a space as compiled code sees it, which is a tuple of blocks side by side."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import pytree
from jbsa.core.types import AnyArray, Rows, SameArray, Scalar
from jbsa.space import cardinality
from jbsa.space.bits import Bits
from jbsa.space.block import Block, FeatureRows, Weights, Words, size_class
from jbsa.space.categories import Categories
from jbsa.space.levels import Levels
from jbsa.space.space import Space
from jbsa.space.splits import Splits

KINDS: tuple[type[Block], ...] = (Bits, Levels, Categories)  # a variable is of the first kind that takes it
MAX_SPLITS = 2048


@pytree
class Domain:
    """The variables of a space, grouped by kind and padded. Most methods apply those of `Block` to every block.

    Attributes:
        variables: The place in the user's space of each column's variable. For padding it is the number of variables.
    """

    blocks: tuple[Block, ...]
    variables: AnyArray

    @classmethod
    def of(cls, space: Space) -> Self:
        kinds = _kinds_of(space)
        blocks, variables = [], []
        for number in np.unique(kinds).tolist():
            members = np.flatnonzero(kinds == number)
            blocks.append(KINDS[number].of(space.sizes[members]))
            variables.append(np.pad(members, (0, blocks[-1].width - len(members)), constant_values=space.n))
        return cls(blocks=tuple(blocks), variables=np.concatenate(variables).astype(np.int32))

    def with_num_ones(self, num_ones: AnyArray | None) -> Self:
        """With a bound on the number of ones. Only a space of bits can have one."""
        if num_ones is None:
            return self
        return dataclasses.replace(self, blocks=(dataclasses.replace(self.blocks[0], num_ones=num_ones),))  # type: ignore[call-arg]

    @property
    def counted_bits(self) -> Bits | None:
        """The block whose number of ones is bounded, if there is one."""
        first = self.blocks[0]
        return first if isinstance(first, Bits) and first.num_ones is not None else None

    @property
    def width(self) -> int:
        return len(self.variables)

    @property
    def is_free(self) -> Array:
        """Whether each column has more than one code."""
        return jnp.concatenate([block.sizes > 1 for block in self.blocks])

    @property
    def num_free(self) -> Scalar:
        return jnp.maximum(self.is_free.sum(dtype=jnp.float32), 1)

    @property
    def num_neighbours(self) -> Scalar:
        """How many rows differ from a given row in one column."""
        return jnp.maximum(sum((block.sizes - 1).sum(dtype=jnp.float32) for block in self.blocks), 1)

    @property
    def chance_to_differ(self) -> Float[Array, " columns"]:
        return jnp.concatenate([block.chance_to_differ for block in self.blocks])

    def to_rows(self, x: SameArray) -> SameArray:
        """Rows of codes, from rows of indices in the user's order. NumPy arrays stay NumPy arrays."""
        xp = np if isinstance(x, np.ndarray) and isinstance(self.variables, np.ndarray) else jnp
        return xp.pad(x.astype(np.int32), [(0, 0), (0, 1)])[:, self.variables]

    def to_indices(self, rows: Rows, n: int) -> Int[Array, "rows n"]:
        """The inverse of `to_rows`, for a space of `n` variables."""
        return rows[:, :n] if len(self.blocks) == 1 else rows[:, jnp.argsort(self.variables)[:n]]

    def sample(self, rng: HashRng, count: int) -> Rows:
        return jnp.concatenate([block.sample(rng, count) for block in self.blocks], 1)

    def mutate(self, rng: HashRng, rows: Rows) -> Rows:
        return jnp.concatenate([block.mutate(rng, rows[:, part]) for block, part in self._columns], 1)

    def repair(self, rows: Rows, reluctance: Float[Array, "rows columns"]) -> Rows:
        return jnp.concatenate([block.repair(rows[:, part], reluctance[:, part]) for block, part in self._columns], 1)

    def surplus(self, rows: Rows) -> Int[Array, "rows 1"]:
        """How many ones too many each row has; negative for too few."""
        bits = self.counted_bits
        if bits is None or bits.num_ones is None:
            return jnp.zeros_like(rows[:, :1])
        return cardinality.surplus(rows, bits.num_ones, 1)

    def features(self, rows: Rows) -> FeatureRows:
        return jnp.concatenate([block.features(rows[:, part]) for block, part in self._columns], 1)

    @property
    def num_features(self) -> int:
        return sum(len(block.feature_columns) for block in self.blocks)

    def coordinates(self, features: FeatureRows) -> FeatureRows:
        return jnp.concatenate([block.coordinates(features[:, part]) for block, part in self._features], 1)

    @property
    def weights(self) -> Weights:
        parts = [block.weights for block in self.blocks]
        places = _slices([len(part.median) for part in parts])
        return Weights(
            of_coordinate=jnp.concatenate(
                [part.of_coordinate + at.start for part, at in zip(parts, places, strict=True)]
            ),
            median=np.concatenate([part.median for part in parts]).astype(np.float32),
            log_spread=np.concatenate([part.log_spread for part in parts]).astype(np.float32),
        )

    def by_column(self, by_feature: FeatureRows) -> Float[Array, "rows columns"]:
        return jnp.concatenate([block.by_column(by_feature[:, part]) for block, part in self._features], 1)

    @property
    def num_words(self) -> int:
        return sum(block.num_words for block in self.blocks)

    def pack(self, rows: Rows) -> Words:
        return jnp.concatenate([block.pack(rows[:, part]) for block, part in self._columns], 1)

    def unpack(self, words: Words) -> Rows:
        return jnp.concatenate([block.unpack(words[:, part]) for block, part in self._words], 1)

    def distance(self, a: Words, b: Words) -> Int[Array, "..."]:
        first, *others = (block.distance(a[..., part], b[..., part]) for block, part in self._words)
        return sum(others, first)

    def splits(self) -> Splits | None:
        """The splits of all columns, built on the host; None if there are more than `MAX_SPLITS`."""
        table = list(itertools.islice(self._each_split(), MAX_SPLITS + 1))
        if len(table) > MAX_SPLITS:
            return None
        table += [(0, 1, 0, False, False, 0, 1)] * (size_class(max(len(table), 1)) - len(table))
        dtypes = np.int32, np.int32, np.int32, bool, bool, np.float32, np.float32
        return Splits(*map(np.array, zip(*table, strict=True), dtypes))

    def required_splits(self) -> Splits:
        if (splits := self.splits()) is None:
            raise ValueError(f"n must be at most {MAX_SPLITS:,} for a hypergraph, counting each of many values")
        return splits

    def _each_split(self) -> Iterator[tuple[float, ...]]:
        for block, part in self._columns:
            for column, size in enumerate(block.sizes.tolist(), part.start):
                own = block.splits(size) if size > 1 else []
                yield from ((column, *split, (split.high - split.low + 1) / size, len(own)) for split in own)

    @property
    def _columns(self) -> Iterator[tuple[Block, slice]]:
        return zip(self.blocks, _slices([block.width for block in self.blocks]), strict=True)

    @property
    def _features(self) -> Iterator[tuple[Block, slice]]:
        return zip(self.blocks, _slices([len(block.feature_columns) for block in self.blocks]), strict=True)

    @property
    def _words(self) -> Iterator[tuple[Block, slice]]:
        return zip(self.blocks, _slices([block.num_words for block in self.blocks]), strict=True)


def _slices(lengths: list[int]) -> list[slice]:
    """Of parts that lie end to end."""
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(lengths)])]


def _kinds_of(space: Space) -> np.ndarray:
    """For each variable, its place in `KINDS`."""
    forms, form_of = np.unique(2 * space.sizes + space.ordered, return_inverse=True)
    kinds = [[kind.takes(form // 2, form % 2 == 1) for kind in KINDS].index(True) for form in forms.tolist()]
    return np.array(kinds)[form_of]
