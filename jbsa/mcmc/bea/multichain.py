"""The multi-chain BEA (Algorithm 4.1)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core import checks
from jbsa.core.pytrees import pytree, static, take
from jbsa.mcmc.arguments import Temperature, instance
from jbsa.mcmc.kernel import Kernel
from jbsa.mcmc.metropolis import Chain, ChainInfo, ChainState, chain_of
from jbsa.mcmc.priors import Prior, first_population
from jbsa.mcmc.proposals import Proposal


@pytree
class MultiChain(Kernel):
    """Independent chains with one stationary law. Every field of the state has one row a chain."""

    chain: Chain
    num_chains: int = static()
    scan: str = static()

    def init(self, position: Any = None, rng_key: Array | None = None) -> ChainState:
        """Start at the rows of `position`, or at draws from the prior."""
        assert self.chain.prior is not None
        return jax.vmap(self.chain.init)(first_population(position, rng_key, self.chain.prior, self.num_chains))

    def step(self, rng_key: Array, state: ChainState) -> tuple[ChainState, ChainInfo]:
        """Advance every chain, or one at random; the info is then that chain's alone."""
        if self.scan == "all":
            return jax.vmap(self.chain.step)(jax.random.split(rng_key, self.num_chains), state)
        which, move = jax.random.split(rng_key)
        index = jax.random.randint(which, (), 0, self.num_chains)
        moved, info = self.chain.step(move, take(state, index))
        new = jax.tree.map(lambda rows, row: jnp.asarray(rows).at[index].set(row), state, moved)
        return new._replace(step=state.step + 1), info


def multi_chain_bea(
    prior: Prior,
    loglikelihood: Callable[[Any], Any],
    proposal: Proposal | None = None,
    *,
    num_chains: int = 16,
    scan: str = "all",
    temperature: Temperature = 1.0,
) -> MultiChain:
    """Algorithm 4.1: a population of Metropolis-Hastings chains on `prior * likelihood ** (1 / temperature)`.

    Args:
        prior: The law of individuals before any data.
        loglikelihood: The log likelihood of one individual.
        proposal: `flip()` by default.
        num_chains: The size of the population.
        scan: "all" advances every chain in each step. "random" advances one, as the paper does.
        temperature: A number, or a schedule such as optax's.

    Example:
        >>> from jbsa import chains
        >>> kernel = multi_chain_bea(chains.bernoulli_prior([0.5, 0.5]), lambda x: 30.0 * x.sum(), num_chains=2)
        >>> chains.run(jax.random.key(0), kernel, kernel.init([[0, 0], [0, 1]]), 100)[0].position.tolist()
        [[True, True], [True, True]]
    """
    return MultiChain(
        chain=chain_of("loglikelihood", loglikelihood, proposal, temperature, instance("prior", prior, Prior)),
        num_chains=checks.whole("num_chains", num_chains),
        scan=checks.one_of("scan", scan, ("all", "random")),
    )
