"""What chains move on."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.mcmc.sweep_rng import SweepRng
from jbsa.mcmc.targets.tour import Step, Tour

# For `count` rows from `first` on, and each chain: the loss below which a move is made.
Thresholds = Callable[[Array | int, int], Array]
_FLOAT = np.dtype(np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """A value to raise, and moves on it. It is made inside a trace.

    A subclass says what a move would lose, and makes it. One that a `Sweep` advances lists its moves too: each has a
    row, and its arrays have the chains on their last axis.

    Attributes:
        dtype: The type of a loss: the fall in value that a move would cause.
        unit: The value that a loss of one stands for.
    """

    dtype: np.dtype = _FLOAT
    unit: Array | float = 1.0
    chains_a_word: ClassVar[int] = 1

    def delta(self, chains: Any, move: Any) -> Array:
        """The loss of a move, or of each of several that share no term."""
        raise NotImplementedError

    def apply(self, chains: Any, move: Any, made: Array) -> Any:
        raise NotImplementedError

    def offer(self, chains: Any, move: Any, allowed: Array) -> tuple[Any, Array]:
        """Make the move wherever it loses less than is allowed. Also returns where that was."""
        made = is_allowed(self.delta(chains, move), allowed)
        return self.apply(chains, move, made), made

    @property
    def rows(self) -> int:
        raise NotImplementedError

    def init(self, x: Array) -> Any:
        """Chains at the columns of an (n, chains) array."""
        raise NotImplementedError

    def position(self, chains: Any) -> Array:
        """The inverse of `init`."""
        raise NotImplementedError

    def sweep(self, chains: Any, thresholds: Thresholds) -> Any:
        """Offer every move once."""
        raise NotImplementedError

    def losses(self, chains: Any) -> Array:
        """The loss of every move, with none made."""
        raise NotImplementedError

    def rows_moving(self, variables: Array) -> Array:
        """Whether each row's move changes one of the variables that are marked."""
        raise NotImplementedError

    def during(self, progress: Array, sweep_rng: SweepRng) -> Self:
        """The target for one sweep, as an anneal goes from 0 to 1."""
        return self

    def penalised(self, cost: Array | float) -> Self:
        """With this loss for each hard constraint that is broken, in place of one that changes over an anneal."""
        return self

    def packed(self) -> "Target":
        """A form that is quicker for many chains, if there is one. Only the `metropolis` rule can drive it."""
        return self


@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseTarget(Target):
    """One whose moves each touch few terms. They are offered a `Step` at a time."""

    tour: Tour

    def bits(self, chains: Any, move: Step) -> Array:
        """On bits: whether the variable that each single flip would change is set."""
        raise NotImplementedError

    @property
    def rows(self) -> int:
        return self.tour.layout.rows

    def sweep(self, chains: Any, thresholds: Thresholds) -> Any:
        return self.tour.walk(
            lambda step, chains: self.offer(chains, step, thresholds(step.first, step.size))[0], chains
        )

    def losses(self, chains: Any) -> Array:
        blank = jnp.zeros((self.tour.layout.rows, jax.tree.leaves(chains)[0].shape[-1]), self.dtype)
        return self.tour.walk(lambda step, losses: step.write(losses, self.delta(chains, step)), blank)

    def rows_moving(self, variables: Array) -> Array:
        return self.tour.layout.by_row(variables)


def is_allowed(loss: Array, allowed: Array) -> Array:
    return loss.astype(allowed.dtype) < allowed


def narrowest(largest: float, otherwise: Any = np.float64) -> np.dtype:
    """The narrowest type for whole numbers up to `largest`, with one to spare. Narrow lanes are much faster."""
    fitting = (dtype for dtype in (np.int8, np.int16, np.int32) if largest < min(np.iinfo(dtype).max, 2**31 - 128))
    return np.dtype(next(fitting, otherwise))
