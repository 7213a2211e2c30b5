"""`method="metropolis"`, and any proposal object."""

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core.pytrees import pytree
from jbsa.core.types import Key
from jbsa.mcmc.proposals import Proposal, propose
from jbsa.mcmc.samplers.sampler import Candidates, Points, Proposer


@pytree
class Metropolis(Proposer):
    """Independent Metropolis-Hastings chains."""

    proposal: Proposal

    def propose(self, key: Key, state: Points) -> Candidates:
        return candidates_of(self.proposal, key, state.x)


def candidates_of(proposal: Proposal, key: Key, x: Array) -> Candidates:
    """A proposal's candidate for each row."""
    x, hastings = jax.vmap(propose, (None, 0, 0))(proposal, jax.random.split(key, len(x)), x)
    return Candidates(x, hastings.astype(jnp.float32))
