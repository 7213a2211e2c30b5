"""What `sample` asks of a method."""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jbsa.core import scores
from jbsa.core.pytrees import pytree


class Beta(NamedTuple):
    """An inverse temperature as `fraction * 2**exponent`, so that no scale of values overflows float32."""

    fraction: Any
    exponent: Any

    @classmethod
    def of(cls, beta: float) -> "Beta":
        fraction, exponent = math.frexp(beta)
        return cls(np.float32(fraction), np.int32(exponent))

    def log_ratio(self, new: Array, old: Array) -> Array:
        """`beta * (new - old)` from scores, accurate however large an offset the two values share."""
        return self.fraction * scores.difference(new, old, -self.exponent)


@pytree
class Sampler:
    """A batch of chains in three pure steps, between which the driver evaluates, on the device or on the host.

    Values travel as scores (`jbsa.core.scores`), higher for likelier, and not yet multiplied by beta. A state has
    fields `x` and `scores`. In those and in the candidates, the first rows are the chains that the user sees.
    `warmup` is a traced Boolean, and a sampler may adapt only while it holds.
    """

    def init(self, key: Array, x: Array, values: Array) -> Any:
        """The state of chains that start at the rows of `x`, all of positive density."""
        raise NotImplementedError

    def propose(self, key: Array, state: Any, warmup: Array) -> tuple[Array, Array, Any]:
        """Candidates, which of them need evaluating, and the state."""
        raise NotImplementedError

    def accept(self, key: Array, state: Any, candidates: Array, values: Array, warmup: Array) -> tuple[Any, Array]:
        """The state, and which candidates were accepted. Inactive rows come with invalid scores."""
        raise NotImplementedError
