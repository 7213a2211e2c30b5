"""`method="metropolis"`, and any proposal object."""

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.chains.proposals import Proposal, propose
from jbsa.core import scores
from jbsa.core.pytrees import pytree
from jbsa.engine.black_box import BlackBox, Jump
from jbsa.engine.rules import metropolis_step
from jbsa.sampling.base import Beta, Candidates, Points, Proposer, Turn


def scored(beta: Beta) -> BlackBox:
    """For chains that have a field `scores`."""

    def log_ratio(chains: Points, jump: Jump) -> Array:
        ratio = beta.log_ratio(jump.to.scores, chains.scores) + jump.hastings
        return jnp.where(scores.is_feasible(jump.to.scores), ratio, -jnp.inf)

    return BlackBox(log_ratio=log_ratio)


@pytree
class Metropolis(Proposer):
    """Independent Metropolis-Hastings chains."""

    proposal: Proposal
    beta: Beta

    def propose(self, key: Array, state: Points, turn: Turn) -> Candidates:
        x, hastings = jax.vmap(propose, (None, 0, 0))(self.proposal, jax.random.split(key, len(state.x)), state.x)
        return Candidates(x, hastings.astype(jnp.float32))

    def accept(
        self, key: Array, state: Points, turn: Turn, candidates: Candidates, values: Array
    ) -> tuple[Points, Array]:
        jump = Jump(Points(candidates.x, values), candidates.hastings)
        return metropolis_step(key, scored(self.beta.times(turn.share)), state, jump)
