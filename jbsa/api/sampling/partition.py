"""`log_partition`: a particle filter that cools from the uniform law to the problem's own."""

import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import checks, platform
from jbsa.core.compiled import compiled
from jbsa.mcmc.black_box import Flips
from jbsa.mcmc.ratios import gain
from jbsa.mcmc.resampling import filtered
from jbsa.mcmc.rules import heat_bath
from jbsa.mcmc.sweep import Heat, Sweep
from jbsa.mcmc.sweep_rng import random_points
from jbsa.problems.base import Problem, checked

_FILTERS = 32
_LEAST_BETA = 1e-25  # so that a penalty has a size in the units of the values
_BROKEN = 10  # what a broken hard clause costs at the end, in log density, beyond the reach of the values


def log_partition(
    key: Array, problem: Problem, beta: float | Array = 1.0, *, num_particles: int = 1024, num_steps: int = 1000
) -> tuple[Any, Any]:
    """The log of the sum of `exp(beta * value)` over all feasible points, or of `-value` when minimising.

    Particles are weighed, resampled and swept as beta rises from zero. They form 32 independent filters, whose spread
    gives the standard error. Like any such error, it cannot see a mode that every particle missed. The call is pure.

    Args:
        key: A PRNG key.
        problem: Any problem. One whose terms are known is far quicker.
        beta: The inverse temperature.
        num_particles: In all filters together.
        num_steps: The number of temperatures, each with one sweep.

    Returns:
        The estimate and its standard error.

    >>> import jax, jbsa
    >>> estimate, error = jbsa.log_partition(jax.random.key(0), jbsa.problems.maxcut(2, [(0, 1)]))
    >>> round(float(estimate), 1), bool(error < 0.01)  # log(2 + 2e)
    (2.0, True)
    """
    checked(problem)
    key, beta = checks.prng_key("key", key), checks.real("beta", beta, 0, sys.float_info.max)
    size = -(-checks.whole("num_particles", num_particles, 2 * _FILTERS, 2**24) // _FILTERS)
    steps = checks.whole("num_steps", num_steps, 1, 2**24)
    return problem.precisely(lambda own: _filter(size, steps, key, own, jnp.asarray(beta, float)), key, beta)


@compiled(0, 1, options=platform.SMALL_KERNELS)
def _filter(size: int, steps: int, key: Array, problem: Problem, beta: Array) -> tuple[Array, Array]:
    problem, beta = lax.optimization_barrier(lax.stop_gradient((problem, beta)))
    start_key, sweep_key, select_key = jax.random.split(key, 3)
    x = random_points(start_key, problem.domain, _FILTERS * size)
    values = problem.at(x)
    origin = values[0]  # values are taken from this one, so that an offset costs no precision

    def log_density(x: Array) -> Array:
        own = problem.sign * beta * gain(problem.at(x), origin).astype(float)
        return own - penalty * problem.violation(x) if problem.is_constrained else own

    penalty = _BROKEN + beta * gain(values.max(), values.min()).astype(float)
    if problem.sweep_work:
        unit = jnp.maximum(beta, _LEAST_BETA)
        target = problem.target().penalised(penalty / unit)
    else:
        target, unit = Flips(dtype=np.dtype(beta.dtype), n=problem.n, value=log_density), jnp.ones_like(beta)
    # Steps are even while the law is near uniform, and grow in proportion once it has narrowed.
    spread = jnp.maximum(log_density(x).std(), 1e-3)
    shares = jnp.expm1(jnp.linspace(0, 1, steps + 1) * jnp.log1p(spread)) / spread
    kernel = Sweep(target, heat_bath, lambda index: Heat(1 / (unit * shares[index + 1])))

    def step(x: Array, index: Array) -> tuple[Array, Array]:
        logs = ((shares[index + 1] - shares[index]) * log_density(x)).reshape(_FILTERS, size)
        keys = jax.random.split(jax.random.fold_in(select_key, index), _FILTERS)
        x, info = jax.vmap(filtered)(keys, x.reshape(_FILTERS, size, -1), logs)
        swept = kernel.step(sweep_key, kernel.init(x.reshape(_FILTERS * size, -1), done=index))[0]
        return kernel.position(swept), info.log_predictive

    x, rises = lax.scan(step, x, jnp.arange(steps, dtype=jnp.int32))
    logs = rises.sum(0)
    if problem.is_constrained:
        logs += jnp.log((problem.violation(x) == 0).reshape(_FILTERS, size).mean(1))
    mean = jax.nn.logsumexp(logs, b=1 / _FILTERS)
    parts = jnp.stack(
        [mean, problem.sign * beta * origin.astype(float), np.log(problem.domain.sizes, dtype=float).sum()]
    )
    error = jnp.exp(logs - mean).std(ddof=1) / math.sqrt(_FILTERS) + jnp.finfo(mean.dtype).eps * abs(parts).sum()
    return parts.sum(), jnp.where(jnp.isfinite(mean), error, jnp.inf)
