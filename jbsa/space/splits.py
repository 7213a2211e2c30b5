"""Splits: the yes-or-no questions about single variables of which hyperedges are made."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jbsa.core.types import AnyArray, Rows


class Split(NamedTuple):
    """Asks whether a variable's code lies from `low` to `high`.

    Attributes:
        is_spin: Whether it may be a factor of a parity.
        is_two_sided: Whether a no may be part of a hyperedge with values. Not so for one of many categories.
    """

    low: int
    high: int
    is_spin: bool
    is_two_sided: bool


class Splits(NamedTuple):
    """All the splits of a space, as columns of a table. For split s, answer 2s is no and answer 2s + 1 is yes.

    Attributes:
        column: Of the variable that each split asks about.
        low, high, is_spin, is_two_sided: As in `Split`.
        chance: Of a yes on a uniform row; 0 for padding.
        siblings: The number of splits of the same variable.
    """

    column: AnyArray
    low: AnyArray
    high: AnyArray
    is_spin: AnyArray
    is_two_sided: AnyArray
    chance: AnyArray
    siblings: AnyArray

    @property
    def size(self) -> int:
        return len(self.column)

    @property
    def odds(self) -> Float[Array, " answers"]:
        """The odds against each answer, and a last 0 for the padding of a hyperedge."""
        chance = jnp.where(self.chance > 0, self.chance, 0.5)
        return jnp.pad(jnp.stack([chance / (1 - chance), (1 - chance) / chance], 1).ravel(), (0, 1))

    def with_chances(self, chances: Float[Array, "#splits"]) -> "Splits":
        """For rows that are not uniform."""
        return self._replace(chance=jnp.where(self.chance > 0, jnp.clip(chances, 1e-3, 1 - 1e-3), 0))

    def answers(self, rows: Rows) -> Bool[Array, "rows splits"]:
        codes = rows[:, self.column]
        return (codes >= self.low) & (codes <= self.high)

    def columns_of(self, answers: Int[Array, "..."], padding: int) -> Int[Array, "..."]:
        """The column that each answer is about."""
        return jnp.append(self.column, np.int32(padding))[answers // 2]
