"""`method="tempering"`: each chain is the cold end of its own `Ladder`."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core.compiled import compiled
from jbsa.core.pytrees import pytree
from jbsa.core.types import Count, Flag, Key
from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.ladder import Ladder
from jbsa.mcmc.rules import metropolis_step
from jbsa.mcmc.samplers.sampler import Beta, Points, Sampler, Tally

RUNGS = 8
_SWAP_RATE = 0.3
_LOG_GAPS = (-5.0, 0.0)  # so neighbours' betas differ by a factor of 1.007 to e


class Ladders(NamedTuple):
    """Rows go rung by rung, coldest first. From rung k to the next, log beta falls by `exp(log_gaps[k])`."""

    x: Array
    outcomes: Outcomes
    log_gaps: Array
    step: Count

    @property
    def shares(self) -> Array:
        """Of beta, for each row."""
        return jnp.repeat(jnp.exp(-jnp.pad(jnp.cumsum(jnp.exp(self.log_gaps)), (1, 0))), len(self.x) // RUNGS)


@pytree
class TunedTempering(Sampler):
    """Parallel tempering, with a spacing of temperatures that all ladders tune together in warm-up.

    Attributes:
        inner: The sampler that moves each rung. It is given this sampler's density, heated.
    """

    inner: Sampler

    @classmethod
    def of(cls, inner: Sampler) -> Self:
        return cls(density=inner.density, inner=inner.without_function)

    @property
    def reads_terms(self) -> bool:  # type: ignore[override]
        return self.inner.reads_terms

    def init(self, position: Points, rng_key: Key | None = None) -> Ladders:
        x, outcomes = jax.tree.map(lambda leaf: jnp.tile(leaf, (RUNGS, 1)), position)
        return Ladders(x, outcomes, jnp.full(RUNGS - 1, -1, jnp.float32), jnp.zeros((), jnp.int32))

    def prepared(self) -> Self:
        return dataclasses.replace(self, inner=self.inner.prepared())

    def step(self, rng_key: Key, state: Ladders) -> tuple[Ladders, Tally]:
        move_key, exchange_key, betas = _heated(rng_key, self.density.beta, state)
        heated = dataclasses.replace(self.inner, density=self.density._replace(beta=betas))
        moved, tally = heated.step(move_key, Points(state.x, state.outcomes))
        state = state._replace(x=moved.x, outcomes=moved.outcomes)
        return _exchange(exchange_key, self.density.beta, state, self.adapts), tally


@compiled(options=None, inline=True)
def _heated(key: Key, beta: Beta, state: Ladders) -> tuple[Key, Key, Beta]:
    move_key, exchange_key = jax.random.split(key)
    return move_key, exchange_key, beta.times(state.shares)


@compiled(options=None, inline=True)
def _exchange(key: Key, beta: Beta, state: Ladders, adapts: Flag) -> Ladders:
    def rise(upper: Points, lower: Points) -> Array:
        return beta.log_ratio(upper.outcomes, lower.outcomes)

    rungs = jax.tree.map(lambda leaf: leaf.reshape(RUNGS, -1, leaf.shape[1]), Points(state.x, state.outcomes))
    ladder = Ladder(betas=state.shares.reshape(RUNGS, -1), rise=rise)
    exchanged, _ = metropolis_step(key, ladder, rungs, state.step)
    x, outcomes = jax.tree.map(lambda leaf: leaf.reshape(len(state.x), -1), exchanged)
    surplus = jnp.exp(-jnp.maximum(ladder.losses(rungs), 0)).mean(1) - _SWAP_RATE
    tuned = jnp.clip(state.log_gaps + surplus * (state.step.astype(jnp.float32) + 10) ** -0.5, *_LOG_GAPS)
    return Ladders(x, outcomes, jnp.where(adapts, tuned, state.log_gaps), state.step + 1)
