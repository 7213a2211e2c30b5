"""One chain: Metropolis-Hastings (Algorithm 3.1) and the single-chain BEA (Algorithm 2.2)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core.closures import Closure
from jbsa.core.pytrees import pytree, take
from jbsa.mcmc.arguments import Temperature, instance, log_function, log_value, schedule_of
from jbsa.mcmc.black_box import BlackBox, Jump
from jbsa.mcmc.kernel import Kernel
from jbsa.mcmc.priors import Prior, first_population, like_draws
from jbsa.mcmc.proposals import Proposal, flip, from_prior, propose
from jbsa.mcmc.ratios import cooled, gain
from jbsa.mcmc.rules import metropolis_step


class ChainState(NamedTuple):
    """A position, its log prior (0 without one), its untempered log likelihood, and the steps taken."""

    position: Any
    logprior: Array
    loglikelihood: Array
    step: Array


class ChainInfo(NamedTuple):
    """What one step proposed, its chance of being accepted, and whether it was."""

    proposal: Any
    acceptance_rate: Array
    is_accepted: Array


@pytree
class Chain(Kernel):
    """A kernel that leaves `prior * likelihood ** (1 / temperature)` invariant. Without a prior, it is flat."""

    loglikelihood: Callable[[Any], Any]
    proposal: Proposal
    temperature: Closure
    prior: Prior | None = None

    def init(self, position: Any = None, rng_key: Array | None = None) -> ChainState:
        """Start at `position`, or at a draw from the prior."""
        if self.prior is not None and position is None:
            position = take(first_population(None, rng_key, self.prior, 1), 0)
        elif self.prior is not None:
            position = like_draws(position, self.prior)
        elif position is None:
            raise ValueError("init needs a position, since there is no prior to draw one from")
        return self._state_at(jax.tree.map(jnp.asarray, position), jnp.zeros((), jnp.int32))

    def step(self, rng_key: Array, state: ChainState) -> tuple[ChainState, ChainInfo]:
        """Propose, then accept or reject."""
        return self.step_at(rng_key, state, self.temperature(state.step))

    def step_at(self, rng_key: Array, state: ChainState, temperature: Array) -> tuple[ChainState, ChainInfo]:
        """One step at a given temperature."""
        move, toss = jax.random.split(rng_key)
        position, hastings = propose(self.proposal, move, state.position)
        jump = Jump(self._state_at(position, state.step), hastings)
        target = BlackBox(log_ratio=partial(_log_ratio, temperature))
        new, accepted = metropolis_step(toss, target, state, jump)
        info = ChainInfo(position, jnp.exp(-jnp.maximum(target.delta(state, jump), 0)), accepted)
        return new._replace(step=state.step + 1), info

    def _state_at(self, position: Any, step: Array) -> ChainState:
        logprior = 0.0 if self.prior is None else self.prior.logdensity(position)
        return ChainState(position, log_value(logprior), log_value(self.loglikelihood(position)), step)


def _log_ratio(temperature: Array, old: ChainState, jump: Jump) -> Array:
    # The prior and the Hastings term go first, since for draws from the prior they cancel exactly.
    new = jump.to
    ratio = gain(new.logprior, old.logprior) + jump.hastings
    ratio += cooled(gain(new.loglikelihood, old.loglikelihood), temperature)
    ratio = jnp.where(jnp.isnan(ratio) | (_standing(new) < 2), -jnp.inf, ratio)
    # At zero density a chain wanders freely, though never out of the prior's support.
    return jnp.where((_standing(old) < 2) & (_standing(new) >= _standing(old)), 0, ratio)


def _standing(state: ChainState) -> Array:
    """0 outside the prior's support, 1 where only the likelihood is zero, and 2 at positive density."""
    return jnp.isfinite(state.logprior) * (1 + jnp.isfinite(state.loglikelihood))


def chain_of(
    name: str, fun: Callable[[Any], Any], proposal: Proposal | None, temperature: Temperature, prior: Prior | None
) -> Chain:
    return Chain(
        loglikelihood=log_function(name, fun),
        proposal=flip() if proposal is None else instance("proposal", proposal, Proposal),
        temperature=schedule_of(temperature),
        prior=None if prior is None else instance("prior", prior, Prior),
    )


def metropolis_hastings(
    logdensity: Callable[[Any], Any], proposal: Proposal | None = None, *, temperature: Temperature = 1.0
) -> Chain:
    """Algorithm 3.1: accept a candidate y with probability `min(1, p(y) q(x | y) / (p(x) q(y | x)))`.

    Args:
        logdensity: log p of one position, up to a constant. NaN and infinities mean zero density.
        proposal: q; `flip()` by default.
        temperature: Divides the log density. A number, or a schedule such as optax's.

    Example:
        >>> from jbsa import chains
        >>> kernel = metropolis_hastings(lambda x: 30.0 * x.sum())
        >>> state, info = chains.run(jax.random.key(0), kernel, kernel.init(jnp.zeros(3, bool)), 100)
        >>> state.position.tolist()
        [True, True, True]
    """
    return chain_of("logdensity", logdensity, proposal, temperature, None)


def single_chain_bea(prior: Prior, loglikelihood: Callable[[Any], Any], *, temperature: Temperature = 1.0) -> Chain:
    """Algorithm 2.2: propose from the prior, and accept with probability `min(1, likelihood ratio)`.

    Args:
        prior: The law of individuals before any data.
        loglikelihood: The log likelihood of one individual.
        temperature: Divides the log likelihood. A number, or a schedule such as optax's.

    Example:
        >>> from jbsa import chains
        >>> kernel = single_chain_bea(chains.bernoulli_prior([0.3, 0.3]), lambda x: 30.0 * x.sum())
        >>> chains.run(jax.random.key(0), kernel, kernel.init([0, 0]), 300)[0].position.tolist()
        [True, True]
    """
    return chain_of("loglikelihood", loglikelihood, from_prior(prior), temperature, prior)
