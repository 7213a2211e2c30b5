"""`method="sweeps"`: heat-bath sweeps on a problem whose terms are known."""

import dataclasses
from typing import ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core.pytrees import pytree, static
from jbsa.core.types import Count, Key
from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.proposals import Proposal
from jbsa.mcmc.rules import heat_bath
from jbsa.mcmc.samplers.metropolis import Metropolis
from jbsa.mcmc.samplers.sampler import Points, Sampler, Tally
from jbsa.mcmc.sweep import Heat, Sweep
from jbsa.mcmc.target import Target


class HasTerms(Protocol):
    """What sweeps need of a `Problem`."""

    @property
    def sense(self) -> str: ...

    @property
    def sweep_work(self) -> int: ...

    def target(self) -> Target: ...

    def at(self, x: Array) -> Array: ...


@pytree
class Sweeps(Sampler):
    """A step offers every move once, from its local field. Only the draws that are kept are evaluated.

    Attributes:
        moves, num_moves: Metropolis moves after each sweep, for when single changes may not connect likely points.
    """

    problem: HasTerms
    moves: Proposal | None = None
    num_moves: int = static(default=1)
    target: Target | None = static(default=None)
    reads_terms: ClassVar[bool] = True

    def prepared(self) -> Self:
        problem = lax.optimization_barrier(self.problem)
        return dataclasses.replace(self, problem=problem, target=problem.target().penalised(jnp.inf))

    def step(self, rng_key: Key, state: Points) -> tuple[Points, Tally]:
        sweep_key, moves_key = jax.random.split(rng_key)
        state, tally = self._swept(sweep_key, state, 0, 1)
        if self.moves is None:
            return state, tally
        state, further = Metropolis(density=self.density, proposal=self.moves).run(moves_key, state, 0, self.num_moves)
        return state, tally.plus(further)

    def run(self, key: Key, state: Points, first: Count | int, count: Count | int) -> tuple[Points, Tally]:
        return (self._swept if self.moves is None else super().run)(key, state, first, count)

    def _swept(self, key: Key, state: Points, first: Count | int, count: Count | int) -> tuple[Points, Tally]:
        clamp = self.density.restriction.clamp
        heat = Heat(1 / self.density.beta.value)
        target = self.target or self.problem.target().penalised(jnp.inf)
        kernel = Sweep(target, heat_bath, lambda index: heat, clamp and clamp.mask)
        x = kernel.position(kernel.run(key, kernel.init(state.x, done=first), count))
        steps = jnp.full(len(x), count, jnp.int32)
        return Points(x, Outcomes.of(self.problem.at(x)).oriented(self.problem.sense)), Tally(steps, steps)
