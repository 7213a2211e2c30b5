"""Parallel tempering: chains at several temperatures that exchange their positions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array

from jbsa.core.pytrees import pytree
from jbsa.mcmc.arguments import leading_axis, reals
from jbsa.mcmc.kernel import Kernel
from jbsa.mcmc.ladder import Ladder
from jbsa.mcmc.metropolis import Chain, ChainInfo, ChainState, chain_of
from jbsa.mcmc.priors import Prior, first_population
from jbsa.mcmc.proposals import Proposal
from jbsa.mcmc.ratios import gain
from jbsa.mcmc.rules import metropolis_step


class TemperingInfo(NamedTuple):
    """Each rung's own move, and whether each pair of neighbours then exchanged."""

    moves: ChainInfo
    is_swapped: Array


@pytree
class Tempering(Kernel):
    """A ladder of chains. Every field of the state has one row a rung."""

    chain: Chain
    betas: Array

    def init(self, position: Any = None, rng_key: Array | None = None) -> ChainState:
        """Start at the rows of `position`, or at draws from the prior."""
        if self.chain.prior is not None:
            position = first_population(position, rng_key, self.chain.prior, len(self.betas))
        elif position is None:
            raise ValueError("init needs a position, since there is no prior to draw one from")
        return jax.vmap(self.chain.init)(leading_axis("position", position, len(self.betas)))

    def step(self, rng_key: Array, state: ChainState) -> tuple[ChainState, TemperingInfo]:
        """Move each rung, then offer exchanges."""
        keys = jax.random.split(rng_key, len(self.betas) + 1)
        state, moves = jax.vmap(self.chain.step_at)(keys[1:], state, 1 / self.betas)
        ladder = Ladder(betas=self.betas, rise=lambda upper, lower: gain(upper.loglikelihood, lower.loglikelihood))
        state, swapped = metropolis_step(keys[0], ladder, state, state.step[0] - 1)
        return state, TemperingInfo(moves, swapped)


def parallel_tempering(
    logdensity: Callable[[Any], Any], betas: Any, proposal: Proposal | None = None, *, prior: Prior | None = None
) -> Tempering:
    """Chains on `prior * exp(beta * logdensity)` for several betas, whose neighbours exchange positions.

    Args:
        logdensity: The log density of one position, or its log likelihood if there is a prior.
        betas: Inverse temperatures in order, such as `[1, 0.5, 0.25]`. Row k of the state samples at `betas[k]`.
        proposal: `flip()` by default.
        prior: A factor that is not tempered.

    Example:
        >>> import jax.numpy as jnp
        >>> kernel = parallel_tempering(lambda x: 30.0 * x.all(), [1.0, 0.1, 0.0])
        >>> jax.jit(kernel.init)(jnp.array([[True, True], [True, False], [False, False]])).loglikelihood.tolist()
        [30.0, 0.0, 0.0]
    """
    betas = reals("betas", betas, 0)
    if betas.ndim != 1 or len(betas) < 2:
        raise ValueError(f"betas must be a vector of two or more numbers, but has shape {betas.shape}")
    return Tempering(chain=chain_of("logdensity", logdensity, proposal, 1.0, prior), betas=betas)
