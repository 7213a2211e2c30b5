"""`method="tempering"`: each chain is the cold end of its own ladder."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.chains.tempering import exchange
from jbsa.core.pytrees import pytree
from jbsa.sampling.base import Sampler
from jbsa.sampling.metropolis import Metropolis, Walkers

RUNGS = 8
_SWAP_RATE = 0.3
_LOG_GAPS = (-5.0, 0.0)  # so neighbours' betas differ by a factor of 1.007 to e


class Ladders(NamedTuple):
    """Rows go rung by rung, coldest first. From rung k to the next, log beta falls by `exp(log_gaps[k])`."""

    walkers: Walkers
    log_gaps: Array
    step: Array

    @property
    def x(self) -> Array:
        return self.walkers.x

    @property
    def scores(self) -> Array:
        return self.walkers.scores


@pytree
class Tempering(Sampler):
    """Parallel tempering, with a spacing of temperatures that all ladders tune together in warm-up."""

    cold: Metropolis

    def init(self, key: Array, x: Array, values: Array) -> Ladders:
        walkers = self.cold.init(key, jnp.tile(x, (RUNGS, 1)), jnp.tile(values, (RUNGS, 1)))
        return Ladders(walkers, jnp.full(RUNGS - 1, -1, jnp.float32), jnp.zeros((), jnp.int32))

    def propose(self, key: Array, state: Ladders, warmup: Array) -> tuple[Array, Array, Ladders]:
        candidates, active, walkers = self.cold.propose(key, state.walkers, warmup)
        return candidates, active, state._replace(walkers=walkers)

    def accept(
        self, key: Array, state: Ladders, candidates: Array, values: Array, warmup: Array
    ) -> tuple[Ladders, Array]:
        count, beta = len(candidates) // RUNGS, self.cold.beta
        keys = jax.random.split(key, count + 1)
        shares = jnp.exp(-jnp.pad(jnp.cumsum(jnp.exp(state.log_gaps)), (1, 0)))
        rungs = dataclasses.replace(self.cold, beta=beta._replace(fraction=beta.fraction * jnp.repeat(shares, count)))
        walkers, accepted = rungs.accept(keys[0], state.walkers, candidates, values, warmup)

        rises = beta.log_ratio(walkers.scores[count:], walkers.scores[:-count]).reshape(RUNGS - 1, count)
        ratios = (shares[:-1] - shares[1:])[:, None] * rises
        source, _ = jax.vmap(exchange, (0, 1, None), 1)(keys[1:], ratios, state.step)
        rows = (source * count + jnp.arange(count)).ravel()
        walkers = walkers._replace(x=walkers.x[rows], scores=walkers.scores[rows])

        surplus = jnp.exp(jnp.minimum(ratios, 0)).mean(1) - _SWAP_RATE
        tuned = jnp.clip(state.log_gaps + surplus * (state.step.astype(jnp.float32) + 10) ** -0.5, *_LOG_GAPS)
        return Ladders(walkers, jnp.where(warmup, tuned, state.log_gaps), state.step + 1), accepted
