"""What `sample` asks of a method."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import checks, scores
from jbsa.core.compiled import compiled
from jbsa.core.pytrees import pytree
from jbsa.drivers.objective import Objective
from jbsa.engine.kernel import Kernel
from jbsa.engine.starts import Restriction

# From rows and which of them are wanted, their scores; invalid for the others.
Evaluate = Callable[[Array, Array], Any]


class Beta(NamedTuple):
    """An inverse temperature as `fraction * 2**exponent`, so that no scale of values overflows float32."""

    fraction: Any
    exponent: Any

    @classmethod
    def of(cls, beta: Any) -> "Beta":
        if checks.is_traced(beta):
            fraction, exponent = jnp.frexp(lax.stop_gradient(beta).astype(float))
            return cls(fraction.astype(jnp.float32), exponent)
        return cls(np.float32(math.frexp(beta)[0]), np.int32(math.frexp(beta)[1]))

    @property
    def value(self) -> Array:
        return jnp.ldexp(jnp.asarray(self.fraction, float), self.exponent)

    def times(self, share: Array | float) -> "Beta":
        return self._replace(fraction=self.fraction * share)

    def log_ratio(self, new: Array, old: Array) -> Array:
        """`beta * (new - old)` from scores, accurate however large an offset the two values share."""
        return self.fraction * scores.difference(new, old, -self.exponent)


class Density(NamedTuple):
    objective: Objective
    restriction: Restriction


class Points(NamedTuple):
    x: Array
    scores: Array


class Turn(NamedTuple):
    """The conditions of a step. A sampler may adapt only while `warmup` holds.

    Attributes:
        index: Of the step, which takes its random numbers from this and the key alone.
        share: Of beta, for all chains or for each.
    """

    index: Any
    warmup: Any
    restriction: Restriction
    share: Any = np.float32(1)

    def key(self, key: Array, purpose: int) -> Array:
        return jax.random.split(jax.random.fold_in(key, self.index), 3)[purpose]


PROPOSING, ACCEPTING, EXCHANGING = range(3)


class Tally(NamedTuple):
    """For each chain, the candidates that were evaluated, and those that were accepted."""

    evaluated: Any
    accepted: Any

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.evaluated + other.evaluated, self.accepted + other.accepted)


@pytree
class Sampler(Kernel):
    """A batch of chains. A step is plain Python over compiled parts, so that the host can evaluate between them.

    Values travel as scores (`jbsa.core.scores`), higher for likelier, and not yet multiplied by beta. A state
    begins with the fields `x` and `scores`, whose first rows are the chains that the user sees.
    """

    reads_terms: ClassVar[bool] = False

    def init(self, position: Points, rng_key: Array | None = None) -> Any:
        """From points of positive density."""
        return position

    def step(self, rng_key: Array, state: Any, turn: Turn, evaluate: Evaluate) -> tuple[Any, Tally]:  # type: ignore[override]
        raise NotImplementedError

    def prepared(self) -> Self:
        """With whatever should be made once for a loop of steps."""
        return self

    def run(self, key: Array, state: Any, turn: Turn, evaluate: Evaluate, count: Any) -> tuple[Any, Tally]:
        """`count` steps, from this turn on."""

        def step(index: Array, carry: tuple[Any, Tally]) -> tuple[Any, Tally]:
            state, tally = self.step(key, carry[0], turn._replace(index=index), evaluate)
            return state, carry[1].plus(tally)

        none = jnp.zeros(len(state.x), jnp.int32)
        return lax.fori_loop(turn.index, turn.index + count, step, (state, Tally(none, none)))


class Candidates(NamedTuple):
    x: Array
    hastings: Array  # log q(x | candidate) - log q(candidate | x)


@pytree
class Proposer(Sampler):
    """A sampler whose step proposes a candidate for each chain, has it evaluated, and accepts or refuses it."""

    def propose(self, key: Array, state: Any, turn: Turn) -> Any:
        """`Candidates`, or anything with their fields."""
        raise NotImplementedError

    def accept(self, key: Array, state: Any, turn: Turn, candidates: Any, values: Array) -> tuple[Any, Array]:
        """The state, and which candidates were accepted."""
        raise NotImplementedError

    def step(self, rng_key: Array, state: Any, turn: Turn, evaluate: Evaluate) -> tuple[Any, Tally]:  # type: ignore[override]
        candidates, active = _propose(self, rng_key, state, turn)
        state, accepted = _accept(self, rng_key, state, turn, candidates, evaluate(candidates.x, active))
        return state, Tally(active, accepted)


@compiled(options=None, inline=True)
def _propose(sampler: Proposer, key: Array, state: Any, turn: Turn) -> tuple[Any, Array]:
    candidates = sampler.propose(turn.key(key, PROPOSING), state, turn)
    return candidates, (candidates.x != state.x).any(1) & turn.restriction.allows(candidates.x)


@compiled(options=None, inline=True)
def _accept(sampler: Proposer, key: Array, state: Any, turn: Turn, candidates: Any, values: Array) -> tuple[Any, Array]:
    return sampler.accept(turn.key(key, ACCEPTING), state, turn, candidates, values)
