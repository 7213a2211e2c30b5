"""What every problem offers."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jbsa.annealing.engine import Landscape
from jbsa.core.pytrees import pytree, static

SENSES = ("max", "min")


@pytree
class Problem:
    """A function of `n` bits with a sense, as a callable pytree.

    Attributes:
        n: The number of variables.
        sense: "max" or "min".
        optimum: The best value, where it is known.
        format: The file format that the problem was read from, if any.
        landscape: Its terms laid out for annealing, where they are known.
    """

    n: int = static()
    sense: str = static(default="max")
    optimum: Array | None = None
    format: str | None = static(default=None)
    landscape: Landscape | None = None

    def __call__(self, x: ArrayLike) -> Array:
        """The value of one bit string, or of each along the leading axes."""
        return self._value(self._bits(x))

    def violation(self, x: ArrayLike) -> Array:
        """How many hard constraints `x` breaks; zero if it is feasible."""
        return self._violation(self._bits(x))

    @property
    def bound(self) -> Array | None:
        """A value that no point beats, so that a search which reaches it may stop."""
        return self.optimum

    def _bits(self, x: ArrayLike) -> Array:
        bits = jnp.asarray(x)
        if bits.shape[-1:] != (self.n,):
            raise ValueError(f"x must have shape (..., {self.n}), not {bits.shape}")
        return bits.astype(bool)

    def _value(self, x: Array) -> Array:
        raise NotImplementedError

    def _violation(self, x: Array) -> Array:
        return jnp.zeros(x.shape[:-1], jnp.int32)
