"""`method="metropolis"`, and any proposal object."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.chains.acceptance import accepts
from jbsa.chains.proposals import Proposal, propose
from jbsa.core import scores
from jbsa.core.pytrees import pytree, select
from jbsa.sampling.base import Beta, Sampler


class Walkers(NamedTuple):
    """Positions, their scores, and the Hastings terms of the candidates that await a verdict."""

    x: Array
    scores: Array
    hastings: Array


@pytree
class Metropolis(Sampler):
    """Independent Metropolis-Hastings chains."""

    proposal: Proposal
    beta: Beta

    def init(self, key: Array, x: Array, values: Array) -> Walkers:
        return Walkers(x, values, jnp.zeros(len(x), jnp.float32))

    def propose(self, key: Array, state: Walkers, warmup: Array) -> tuple[Array, Array, Walkers]:
        keys = jax.random.split(key, len(state.x))
        candidates, hastings = jax.vmap(propose, (None, 0, 0))(self.proposal, keys, state.x)
        return candidates, (candidates != state.x).any(1), state._replace(hastings=hastings.astype(jnp.float32))

    def accept(
        self, key: Array, state: Walkers, candidates: Array, values: Array, warmup: Array
    ) -> tuple[Walkers, Array]:
        ratio = self.beta.log_ratio(values, state.scores) + state.hastings
        accepted = accepts(key, ratio) & scores.is_feasible(values)
        return select(accepted, Walkers(candidates, values, state.hastings), state), accepted
