"""The canonical BEA (Algorithm 2.1)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core import checks
from jbsa.core.closures import Closure
from jbsa.core.pytrees import concatenate, pytree, static, take
from jbsa.mcmc.arguments import Temperature, instance, log_function, log_value, schedule_of
from jbsa.mcmc.kernel import Kernel
from jbsa.mcmc.priors import Prior, draw_many, first_population, fit_independent
from jbsa.mcmc.resampling import normalized, resample


class CanonicalState(NamedTuple):
    """The population, the revised prior, and the generations so far."""

    position: Any
    prior: Prior
    step: Array


class CanonicalInfo(NamedTuple):
    """The posterior over the old population, the log likelihoods of the new one, and the temperature used."""

    posterior: Array
    loglikelihood: Array
    temperature: Array


@pytree
class Canonical(Kernel):
    """A population and a prior that evolve together. Each of the paper's five steps is a method."""

    prior: Prior
    loglikelihood: Closure
    fit: Closure
    temperature: Closure
    population_size: int = static()
    num_variations: int = static()
    selection: str = static()

    def init(self, position: Any = None, rng_key: Array | None = None) -> CanonicalState:
        """Start at the rows of `position`, or at draws from the prior."""
        size = self.population_size
        population = first_population(position, rng_key, self.prior, size)
        unused = self.fit(population, jnp.full(size, 1 / size, float))  # holds the place of the first revision
        return CanonicalState(population, unused, jnp.zeros((), jnp.int32))

    def step(self, rng_key: Array, state: CanonicalState, *data: Any) -> tuple[CanonicalState, CanonicalInfo]:
        """One generation, whose likelihood is `loglikelihood(individual, *data)`."""
        vary_key, select_key = jax.random.split(rng_key)
        temperature = jnp.asarray(self.temperature(state.step))
        posterior = self.posterior(self.observe(state.position, *data), temperature)
        variations = self.vary(vary_key, state)
        loglikelihoods = self.observe(variations, *data)
        kept = self.select(select_key, loglikelihoods, temperature)
        survivors = take(variations, kept)
        new = CanonicalState(survivors, self.revise(state.position, posterior, survivors), state.step + 1)
        return new, CanonicalInfo(posterior, loglikelihoods[kept], temperature)

    def observe(self, individuals: Any, *data: Any) -> Array:
        """D: each individual's log likelihood; -inf where the first prior rules it out, as a revised one may not."""

        def one(individual: Any) -> Array:
            possible = jnp.isfinite(self.prior.logdensity(individual))
            return jnp.where(possible, log_value(self.loglikelihood(individual, *data)), -jnp.inf)

        return jax.vmap(one)(individuals)

    def posterior(self, loglikelihoods: Array, temperature: Array) -> Array:
        """P: the posterior over a population. It was drawn from the prior, so only the likelihood weighs it."""
        return normalized(loglikelihoods, temperature)

    def vary(self, rng_key: Array, state: CanonicalState) -> Any:
        """V: draws from the current prior."""
        count = self.num_variations
        first, later = lambda: draw_many(rng_key, self.prior, count), lambda: draw_many(rng_key, state.prior, count)
        return lax.cond(state.step == 0, first, later)

    def select(self, rng_key: Array, loglikelihoods: Array, temperature: Array) -> Array:
        """S: the indices of the variations that survive."""
        if self.selection == "top":
            return lax.top_k(loglikelihoods, self.population_size)[1]
        return resample(rng_key, self.posterior(loglikelihoods, temperature), self.population_size)

    def revise(self, population: Any, posterior: Array, survivors: Any) -> Prior:
        """R: the next prior, fitted to both pictures of the posterior: the weighted population and the survivors."""
        both = concatenate(population, survivors)
        return self.fit(both, jnp.concatenate([posterior, jnp.full(len(posterior), 1 / len(posterior), float)]) / 2)


def canonical_bea(
    prior: Prior,
    loglikelihood: Callable[..., Any],
    *,
    population_size: int = 100,
    num_variations: int | None = None,
    selection: str = "resample",
    temperature: Temperature = 1.0,
    fit: Callable[[Any, Array], Prior] = fit_independent,
) -> Canonical:
    """Algorithm 2.1: draw variations from the prior, select by likelihood, and make the posterior the next prior.

    Each generation multiplies its likelihood in once, so showing the same data again sharpens the law to an optimum.

    Args:
        prior: The law of individuals before any data.
        loglikelihood: Takes one individual, and the data given to `step`, if any.
        population_size: M, the number of survivors.
        num_variations: L, the number of draws in a generation; twice M by default.
        selection: "resample" samples the posterior. "top" keeps the likeliest, and optimises.
        temperature: Divides the log likelihood. A number, or a schedule such as optax's.
        fit: Turns individuals and their weights into the next prior.

    Example:
        >>> from jbsa import chains
        >>> kernel = canonical_bea(chains.bernoulli_prior([0.5] * 12), jnp.sum, selection="top")
        >>> state = jax.jit(kernel.init)(jnp.zeros((100, 12), bool))
        >>> jax.eval_shape(kernel.step, jax.random.key(0), state)[1].posterior.shape
        (100,)
    """
    size = checks.whole("population_size", population_size)
    least = size if checks.one_of("selection", selection, ("resample", "top")) == "top" else 1
    checks.function("fit", fit)
    return Canonical(
        prior=instance("prior", prior, Prior),
        loglikelihood=log_function("loglikelihood", loglikelihood),
        fit=Closure.of(fit),
        temperature=schedule_of(temperature),
        population_size=size,
        num_variations=2 * size if num_variations is None else checks.whole("num_variations", num_variations, least),
        selection=selection,
    )
