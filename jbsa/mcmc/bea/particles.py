"""The canonical BEA as a particle filter, in which the population itself is the prior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core import checks
from jbsa.core.closures import Closure
from jbsa.core.pytrees import pytree, static, take
from jbsa.mcmc.arguments import instance, log_function, log_value, schedule_of
from jbsa.mcmc.metropolis import Chain, ChainState
from jbsa.mcmc.priors import Prior, first_population
from jbsa.mcmc.proposals import Proposal
from jbsa.mcmc.resampling import FilterInfo, filtered


class FilterState(NamedTuple):
    """Equally weighted particles, the log evidence of the observations so far, those observations, and their count."""

    position: Any
    log_evidence: Array
    history: Any
    step: Array


@pytree
class ParticleFilter:
    """Weigh, resample and move. It is like a `Kernel`, but each step also takes an observation."""

    prior: Prior
    loglikelihood: Closure
    proposal: Proposal | None
    history: Any
    num_particles: int = static()
    num_moves: int = static()

    def init(self, position: Any = None, rng_key: Array | None = None) -> FilterState:
        """Start at the rows of `position`, which must be draws from the prior, or draw them."""
        particles = first_population(position, rng_key, self.prior, self.num_particles)
        return FilterState(particles, jnp.zeros((), float), self.history, jnp.zeros((), jnp.int32))

    def step(self, rng_key: Array, state: FilterState, observation: Any) -> tuple[FilterState, FilterInfo]:
        """Take in one observation."""
        select_key, move_key = jax.random.split(rng_key)
        logs = jax.vmap(lambda particle: self._log(particle, observation))(state.position)
        particles, info = filtered(select_key, state.position, logs)
        history = None
        if self.proposal is not None:
            history = jax.tree.map(lambda h, o: h.at[state.step].set(o, mode="drop"), state.history, observation)
            particles = self._move(move_key, particles, self.proposal, history, state.step + 1)
        return FilterState(particles, state.log_evidence + info.log_predictive, history, state.step + 1), info

    def _log(self, particle: Any, observation: Any) -> Array:
        return log_value(self.loglikelihood(particle, observation)).astype(float)

    def _move(self, key: Array, particles: Any, proposal: Proposal, history: Any, count: Array) -> Any:
        """Metropolis-Hastings steps on the posterior so far, which part the copies that resampling made."""

        def so_far(particle: Any) -> Array:
            return lax.fori_loop(0, count, lambda t, total: total + self._log(particle, take(history, t)), 0.0)

        def move(index: Array, states: ChainState) -> ChainState:
            return jax.vmap(chain.step)(jax.random.split(jax.random.fold_in(key, index), self.num_particles), states)[0]

        chain = Chain(loglikelihood=so_far, proposal=proposal, temperature=schedule_of(1.0), prior=self.prior)
        # Once the history is full the posterior cannot be evaluated, and only standing still is exact.
        return lax.cond(
            count <= len(jax.tree.leaves(history)[0]),
            lambda: lax.fori_loop(0, self.num_moves, move, jax.vmap(chain.init)(particles)).position,
            lambda: particles,
        )


def particle_filter(
    prior: Prior,
    loglikelihood: Callable[[Any, Any], Any],
    *,
    num_particles: int = 1000,
    proposal: Proposal | None = None,
    history: Any = None,
    num_moves: int = 3,
) -> ParticleFilter:
    """Follow the posterior as observations arrive, and estimate their evidence without bias.

    Args:
        prior: The law of individuals before any data.
        loglikelihood: Takes one individual and one observation. Only the new observation weighs the particles.
        num_particles: The size of the population.
        proposal: Moves the particles after each resampling. Without it, they thin out to a few distinct ones.
        history: Room for the observations that moves must look back on, one a row, such as `zeros_like(data)`.
            A proposal needs it. Moves stop once it is full.
        num_moves: Metropolis-Hastings steps after each observation.

    Example:
        >>> from jbsa import chains
        >>> kernel = particle_filter(chains.bernoulli_prior(0.5), lambda x, y: jnp.log(jnp.where(x == y, 0.9, 0.1)))
        >>> state = jax.jit(kernel.init)(rng_key=jax.random.key(0))
        >>> state, info = chains.run(jax.random.key(1), kernel, state, data=jnp.array([True, True]))
        >>> round(float(jnp.exp(state.log_evidence)), 1)  # (0.9**2 + 0.1**2) / 2
        0.4
    """
    if (proposal is None) != (history is None):
        raise ValueError("proposal and history go together: moves need room for past observations")
    return ParticleFilter(
        prior=instance("prior", prior, Prior),
        loglikelihood=log_function("loglikelihood", loglikelihood),
        proposal=None if proposal is None else instance("proposal", proposal, Proposal),
        history=jax.tree.map(jnp.asarray, history),
        num_particles=checks.whole("num_particles", num_particles),
        num_moves=checks.whole("num_moves", num_moves),
    )
