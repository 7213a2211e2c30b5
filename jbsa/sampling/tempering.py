"""`method="tempering"`: each chain is the cold end of its own ladder."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core.compiled import compiled
from jbsa.core.pytrees import pytree
from jbsa.engine.ladder import Ladder
from jbsa.engine.rules import metropolis_step
from jbsa.sampling.base import EXCHANGING, Beta, Evaluate, Points, Sampler, Tally, Turn
from jbsa.sampling.metropolis import Metropolis
from jbsa.sampling.sweeps import Sweeps

RUNGS = 8
_SWAP_RATE = 0.3
_LOG_GAPS = (-5.0, 0.0)  # so neighbours' betas differ by a factor of 1.007 to e


class Ladders(NamedTuple):
    """Rows go rung by rung, coldest first. From rung k to the next, log beta falls by `exp(log_gaps[k])`."""

    x: Array
    scores: Array
    shares: Array  # of beta, for each row
    log_gaps: Array
    step: Array


@pytree
class Tempering(Sampler):
    """Parallel tempering, with a spacing of temperatures that all ladders tune together in warm-up."""

    cold: Metropolis | Sweeps

    @property
    def reads_terms(self) -> bool:  # type: ignore[override]
        return self.cold.reads_terms

    def init(self, position: Points, rng_key: Array | None = None) -> Ladders:
        points = Points(*(jnp.tile(part, (RUNGS, 1)) for part in position))
        return _ladders(points, jnp.full(RUNGS - 1, -1, jnp.float32), jnp.zeros((), jnp.int32))

    def prepared(self) -> Self:
        return dataclasses.replace(self, cold=self.cold.prepared())

    def step(self, rng_key: Array, state: Ladders, turn: Turn, evaluate: Evaluate) -> tuple[Ladders, Tally]:  # type: ignore[override]
        (x, told), tally = self.cold.step(
            rng_key, Points(state.x, state.scores), turn._replace(share=state.shares), evaluate
        )
        return _exchange(rng_key, self.cold.beta, state._replace(x=x, scores=told), turn), tally


def _ladders(points: Points, log_gaps: Array, step: Array) -> Ladders:
    shares = jnp.exp(-jnp.pad(jnp.cumsum(jnp.exp(log_gaps)), (1, 0)))
    return Ladders(*points, jnp.repeat(shares, len(points.x) // RUNGS), log_gaps, step)


@compiled(options=None, inline=True)
def _exchange(key: Array, beta: Beta, state: Ladders, turn: Turn) -> Ladders:
    rungs = Points(*(part.reshape(RUNGS, -1, part.shape[1]) for part in (state.x, state.scores)))
    ladder = Ladder(
        betas=state.shares.reshape(RUNGS, -1), rise=lambda upper, lower: beta.log_ratio(upper.scores, lower.scores)
    )
    exchanged = metropolis_step(turn.key(key, EXCHANGING), ladder, rungs, state.step)[0]
    surplus = jnp.exp(-jnp.maximum(ladder.losses(rungs), 0)).mean(1) - _SWAP_RATE
    tuned = jnp.clip(state.log_gaps + surplus * (state.step.astype(jnp.float32) + 10) ** -0.5, *_LOG_GAPS)
    points = jax.tree.map(lambda part: part.reshape(len(state.x), -1), exchanged)
    return _ladders(points, jnp.where(turn.warmup, tuned, state.log_gaps), state.step + 1)
