"""`method="sweeps"`: heat-bath sweeps on a problem whose terms are known."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import scores
from jbsa.core.pytrees import pytree, static
from jbsa.engine.rules import heat_bath
from jbsa.engine.sweep import Heat, Sweep
from jbsa.problems.base import Problem
from jbsa.sampling.base import PROPOSING, Beta, Evaluate, Points, Sampler, Tally, Turn
from jbsa.sampling.metropolis import Metropolis


@pytree
class Sweeps(Sampler):
    """A step offers every move once, from its local field. Only the draws that are kept are evaluated.

    Attributes:
        plain, num_plain: Moves that follow each sweep, where single changes may not connect the likely points.
    """

    problem: Problem
    beta: Beta
    plain: Metropolis | None = None
    num_plain: int = static(default=1)
    target: Any = static(default=None)
    reads_terms: ClassVar[bool] = True

    def prepared(self) -> Self:
        problem = lax.optimization_barrier(self.problem)
        return dataclasses.replace(self, problem=problem, target=problem.target().penalised(jnp.inf))

    def step(self, rng_key: Array, state: Points, turn: Turn, evaluate: Evaluate) -> tuple[Points, Tally]:  # type: ignore[override]
        state, tally = self._swept(rng_key, state, turn, 1)
        if self.plain is None:
            return state, tally
        state, further = self.plain.run(
            turn.key(rng_key, PROPOSING), state, turn._replace(index=np.int32(0)), evaluate, self.num_plain
        )
        return state, tally.plus(further)

    def run(self, key: Array, state: Points, turn: Turn, evaluate: Evaluate, count: Array) -> tuple[Points, Tally]:
        if self.plain is None:
            return self._swept(key, state, turn, count)
        return super().run(key, state, turn, evaluate, count)

    def _swept(self, key: Array, state: Points, turn: Turn, count: Array | int) -> tuple[Points, Tally]:
        clamp, heat = turn.restriction.clamp, Heat(1 / self.beta.times(turn.share).value)
        kernel = Sweep(self.target, heat_bath, lambda index: heat, clamp and clamp.mask)
        x = kernel.position(kernel.run(key, kernel.init(state.x, done=turn.index), count))
        steps = jnp.full(len(x), count, jnp.int32)
        return Points(x, scores.oriented(scores.encode(self.problem.at(x)), self.problem.sense)), Tally(steps, steps)
