"""Laws over individuals that can be both sampled and evaluated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core import checks
from jbsa.core.closures import Closure
from jbsa.core.pytrees import pytree, static
from jbsa.mcmc.arguments import instance, leading_axis, reals


@pytree
class Prior:
    """A law over individuals, each a pytree of fixed shape."""

    def sample(self, rng_key: Array) -> Any:
        """One individual."""
        raise NotImplementedError

    def logdensity(self, position: Any) -> Array:
        """The log density of one individual, up to a constant."""
        raise NotImplementedError


@pytree
class Bernoulli(Prior):
    probabilities: Array

    def sample(self, rng_key: Array) -> Array:
        return jax.random.bernoulli(rng_key, self.probabilities)

    def logdensity(self, position: Array) -> Array:
        return jnp.where(position, jnp.log(self.probabilities), jnp.log1p(-self.probabilities)).sum()


@pytree
class Normal(Prior):
    mean: Array
    scale: Array
    dtype: Any = static()  # an integer type rounds the draws

    def sample(self, rng_key: Array) -> Array:
        shape = jnp.broadcast_shapes(self.mean.shape, self.scale.shape)
        draw = self.mean + self.scale * jax.random.normal(rng_key, shape, self.mean.dtype)
        return (jnp.rint(draw) if jnp.issubdtype(self.dtype, jnp.integer) else draw).astype(self.dtype)

    def logdensity(self, position: Array) -> Array:
        return jax.scipy.stats.norm.logpdf(position, self.mean, self.scale).sum()


@pytree
class Joint(Prior):
    parts: list[Prior]
    structure: Any = static()

    def sample(self, rng_key: Array) -> Any:
        keys = jax.random.split(rng_key, len(self.parts))
        return self.structure.unflatten([part.sample(key) for part, key in zip(self.parts, keys, strict=True)])

    def logdensity(self, position: Any) -> Array:
        pairs = zip(self.parts, self.structure.flatten_up_to(position), strict=True)
        return jnp.asarray(sum(part.logdensity(leaf) for part, leaf in pairs))


@pytree
class CustomPrior(Prior):
    draw: Closure
    density: Closure

    def sample(self, rng_key: Array) -> Any:
        return self.draw(rng_key)

    def logdensity(self, position: Any) -> Array:
        return self.density(position)


def bernoulli_prior(probabilities: Any) -> Prior:
    """Independent bits.

    Args:
        probabilities: The chance that each bit is one.

    Example:
        >>> bernoulli_prior([0.0, 1.0]).sample(jax.random.key(0)).tolist()
        [False, True]
    """
    return Bernoulli(probabilities=reals("probabilities", probabilities, 0, 1))


def normal_prior(mean: Any, scale: Any = 1.0) -> Prior:
    """Independent normal variables.

    Args:
        mean: A number or an array.
        scale: Positive standard deviations, which broadcast against `mean`.

    Example:
        >>> round(float(normal_prior(0.0).logdensity(0.0)), 3)
        -0.919
    """
    mean = reals("mean", mean)
    return Normal(mean=mean, scale=reals("scale", scale, 1e-37), dtype=mean.dtype)


def joint_prior(priors: Any) -> Prior:
    """Independent parts of one individual.

    Args:
        priors: A pytree of priors. Individuals have the same structure.

    Example:
        >>> prior = joint_prior({"used": bernoulli_prior([0.5] * 3), "slope": normal_prior(0.0)})
        >>> jax.eval_shape(prior.sample, jax.random.key(0))["used"].shape
        (3,)
    """
    parts, structure = jax.tree.flatten(priors, lambda node: isinstance(node, Prior))
    return Joint(parts=[instance("each of priors", part, Prior) for part in parts], structure=structure)


def custom_prior(sample: Callable[[Array], Any], logdensity: Callable[[Any], Any]) -> Prior:
    """Any law.

    Args:
        sample: Draws one individual from a key.
        logdensity: Its log density up to a constant; -inf outside the support.

    Example:
        >>> float(custom_prior(jax.random.exponential, lambda x: jnp.where(x < 0, -jnp.inf, -x)).logdensity(2.0))
        -2.0
    """
    checks.function("sample", sample)
    checks.function("logdensity", logdensity)
    return CustomPrior(draw=Closure.of(sample), density=Closure.of(logdensity))


@jax.jit
def fit_independent(individuals: Any, weights: Array) -> Prior:
    """The independent law with the moments of a weighted population.

    Bits are Bernoulli, and never quite certain. Reals are normal, and integers are rounded normals.

    Args:
        individuals: A pytree whose leaves have one row for each individual.
        weights: One for each individual, adding up to one.

    Example:
        >>> prior = fit_independent(jnp.array([1.0, 3.0]), jnp.array([0.5, 0.5]))
        >>> round(float(prior.logdensity(2.0)), 3)
        -0.919
    """

    def fit(leaf: Array) -> Prior:
        column = weights.reshape(-1, *[1] * (leaf.ndim - 1))
        mean = (column * leaf).sum(0)
        if leaf.dtype == bool:
            margin = 0.5 / len(weights)
            return Bernoulli(probabilities=jnp.clip(mean, margin, 1 - margin))
        variance = (column * (leaf - mean) ** 2).sum(0)
        return Normal(mean=mean, scale=jnp.sqrt(variance + jnp.finfo(variance.dtype).tiny), dtype=leaf.dtype)

    return joint_prior(jax.tree.map(fit, individuals))


def draw_many(rng_key: Array, prior: Prior, count: int) -> Any:
    return jax.vmap(prior.sample)(jax.random.split(rng_key, count))


def first_population(position: Any, rng_key: Array | None, prior: Prior, count: int) -> Any:
    """The individuals given to `init`, or else draws from the prior."""
    if position is not None:
        return leading_axis("position", like_draws(position, prior), count)
    if rng_key is None:
        raise ValueError("init needs a position, or an rng_key with which to draw one from the prior")
    return draw_many(rng_key, prior, count)


def like_draws(position: Any, prior: Prior) -> Any:
    """`position` in the dtypes that the prior draws, so that 0 and 1 may stand for bits."""
    example = jax.eval_shape(lambda: prior.sample(jax.random.key(0)))
    return jax.tree.map(lambda like, leaf: jnp.asarray(leaf, like.dtype), example, position)
