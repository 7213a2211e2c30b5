"""`Sampler`: a `Kernel` for a batch of chains, whose function may have to be evaluated on the host."""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from jbsa.core import checks
from jbsa.core.compiled import compiled
from jbsa.core.pytrees import pytree
from jbsa.core.types import AnyArray, Count, Key, Mask
from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.black_box import BlackBox, Jump
from jbsa.mcmc.kernel import Kernel
from jbsa.mcmc.rules import metropolis_step
from jbsa.mcmc.starts import Restriction


class Beta(NamedTuple):
    """An inverse temperature as `fraction * 2**exponent`, so that no scale of values overflows float32."""

    fraction: Array | np.float32
    exponent: Array | np.int32

    @classmethod
    def of(cls, beta: float | Array) -> "Beta":
        if checks.is_traced(beta):
            fraction, exponent = jnp.frexp(jnp.asarray(lax.stop_gradient(beta), float))
            return cls(fraction.astype(jnp.float32), exponent)
        return cls(np.float32(math.frexp(beta)[0]), np.int32(math.frexp(beta)[1]))

    @property
    def value(self) -> Array:
        return jnp.ldexp(jnp.asarray(self.fraction, float), self.exponent)

    def times(self, share: Array) -> "Beta":
        """`share` may have an entry for each chain."""
        return self._replace(fraction=self.fraction * share)

    def log_ratio(self, new: Outcomes, old: Outcomes) -> Array:
        """`beta * (new - old)`, accurate however large an offset the two values share."""
        return self.fraction * new.minus(old, -self.exponent)


class Points(NamedTuple):
    """Positions, and their outcomes: higher for likelier, and not yet multiplied by beta."""

    x: Array
    outcomes: Outcomes


class Density(NamedTuple):
    """The law `exp(beta * value)` on the points that a restriction allows.

    Attributes:
        evaluate: A pytree that gives the outcomes of the wanted ones of some rows, and invalid ones for the others.
    """

    beta: Beta
    restriction: Restriction
    evaluate: Callable[[Array, Mask], Outcomes] | None = None

    def accept(self, key: Key, state: PyTree, proposed: PyTree, hastings: Array) -> tuple[PyTree, Mask]:
        """The Metropolis-Hastings test, for states that have `outcomes`."""

        def log_ratio(state: Points, jump: Jump) -> Array:
            ratio = self.beta.log_ratio(jump.to.outcomes, state.outcomes) + jump.hastings
            return jnp.where(jump.to.outcomes.is_feasible, ratio, -jnp.inf)

        return metropolis_step(key, BlackBox(log_ratio=log_ratio), state, Jump(proposed, hastings))


class Tally(NamedTuple):
    """For each chain, the candidates that were evaluated, and those that were accepted."""

    evaluated: AnyArray
    accepted: AnyArray

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.evaluated + other.evaluated, self.accepted + other.accepted)


@pytree
class Sampler(Kernel):
    """A state has the fields `x` and `outcomes`, whose first rows are the chains that the user sees.

    Attributes:
        adapts: Whether a step may tune the sampler. That is for warm-up only, since it breaks the exact law.
    """

    density: Density
    adapts: AnyArray | np.bool_ = np.False_
    reads_terms: ClassVar[bool] = False

    def init(self, position: Points, rng_key: Key | None = None) -> PyTree:
        """From points of positive density."""
        return position

    def step(self, rng_key: Key, state: PyTree) -> tuple[PyTree, Tally]:
        raise NotImplementedError

    def prepared(self) -> Self:
        """With whatever should be made once for a loop of steps."""
        return self

    def run(self, key: Key, state: PyTree, first: Count | int, count: Count | int) -> tuple[PyTree, Tally]:
        """Some steps. Their random numbers come from their indices, so a run does not depend on where it is cut."""

        def step(index: Count, carry: tuple[PyTree, Tally]) -> tuple[PyTree, Tally]:
            state, total = carry
            state, tally = self.step(jax.random.fold_in(key, index), state)
            return state, total.plus(tally)

        none = jnp.zeros(len(state.x), jnp.int32)
        return lax.fori_loop(first, first + count, step, (state, Tally(none, none)))

    @property
    def without_function(self) -> Self:
        """For a compiled stage that evaluates nothing, so that another function does not compile it again."""
        return dataclasses.replace(self, density=self.density._replace(evaluate=None))


class Candidates(NamedTuple):
    """A candidate for each chain, with its Hastings term log q(x | candidate) - log q(candidate | x)."""

    x: Array
    hastings: Array


@pytree
class Proposer(Sampler):
    """A sampler whose step proposes a candidate for each chain, has it evaluated, and accepts or refuses it.

    The step is plain Python over two compiled stages, so that the host can evaluate between them.
    """

    def propose(self, key: Key, state: PyTree) -> PyTree:
        """`Candidates`, or anything with their fields."""
        raise NotImplementedError

    def accept(self, key: Key, state: PyTree, candidates: PyTree, outcomes: Outcomes) -> tuple[PyTree, Mask]:
        """The state, and which candidates were accepted."""
        return self.density.accept(key, state, Points(candidates.x, outcomes), candidates.hastings)

    def step(self, rng_key: Key, state: PyTree) -> tuple[PyTree, Tally]:
        assert self.density.evaluate is not None
        candidates, wanted, accept_key = _propose(self.without_function, rng_key, state)
        outcomes = self.density.evaluate(candidates.x, wanted)
        state, accepted = _accept(self.without_function, accept_key, state, candidates, outcomes)
        return state, Tally(wanted, accepted)


@compiled(options=None, inline=True)
def _propose(sampler: Proposer, key: Key, state: PyTree) -> tuple[PyTree, Mask, Key]:
    propose_key, accept_key = jax.random.split(key)
    candidates = sampler.propose(propose_key, state)
    return candidates, (candidates.x != state.x).any(1) & sampler.density.restriction.allows(candidates.x), accept_key


@compiled(options=None, inline=True)
def _accept(sampler: Proposer, key: Key, state: PyTree, candidates: PyTree, outcomes: Outcomes) -> tuple[PyTree, Mask]:
    return sampler.accept(key, state, candidates, outcomes)
