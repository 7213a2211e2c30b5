"""The gradient sampler's warm-up: test the gradient against single flips, and correct it by a line."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.api.sampling.driver import Driver
from jbsa.core.compiled import compiled
from jbsa.core.hash_rng import HashRng
from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.samplers.gradient import PLAIN_EVERY, Gradient, Sloped
from jbsa.mcmc.samplers.sampler import Points

_FEW_ONES = 1 / 8
_STAGES = 4
_PROBES = 32


def probes_for(steps: int) -> int:
    """Of this many warm-up steps, those that each stage spends on testing the gradient."""
    return min(_PROBES, steps // (2 * _STAGES))


def calibrated(
    key: Array, driver: Driver, sampler: Gradient, state: Points | Sloped, rounds: int
) -> tuple[Gradient, Array]:
    """Fit `line` to single flips near the chains. Also returns the share of their gains' variance that it misses."""
    driver.nfev += rounds * len(state.x)
    line, missed = _fit_line(rounds, key, sampler, state.x, state.outcomes)
    exchange_every = jnp.where(state.x.mean(dtype=jnp.float32) < _FEW_ONES, 2, PLAIN_EVERY).astype(jnp.int32)
    return dataclasses.replace(sampler, line=line, exchange_every=exchange_every), missed


def warm_up(key: Array, driver: Driver, sampler: Gradient, state: Sloped, steps: int) -> tuple[Gradient, Sloped]:
    """In stages, since the right line changes as the chains find where the mass lies."""
    rounds = probes_for(steps)
    for stage in range(_STAGES):
        if rounds:
            sampler = calibrated(jax.random.fold_in(key, 2 * stage), driver, sampler, state, rounds)[0]
            state = state._replace(appeal=_appeal(sampler, state.x), moved=jnp.zeros_like(state.moved))
        count = (steps + stage) // _STAGES - rounds
        state = driver.advance(jax.random.fold_in(key, 2 * stage + 1), sampler, state, count)
    return sampler, state


@compiled(large=True, options=None)
def _appeal(sampler: Gradient, x: Array) -> Array:
    return sampler.appeal(x)


@compiled(0, large=True, options=None)
def _fit_line(rounds: int, key: Array, sampler: Gradient, x: Array, told: Outcomes) -> tuple[Array, Array]:
    predicted = sampler.first_order(x)

    def probe(key: Array) -> tuple[Array, ...]:
        # Ones and zeros get equal turns, however rare either is.
        rng = HashRng(key)
        bit = (rng.uniform(*x.shape) + (x == rng.coins(len(x), 1)) + 2 * sampler.free[None]).argmax(1)
        flips = jnp.arange(x.shape[1])[None] == bit[:, None]
        values = sampler.density.evaluate(x ^ flips, jnp.ones(len(x), bool))  # type: ignore[misc]
        gain = sampler.density.beta.log_ratio(values, told)
        return (x & flips).any(1), values.is_feasible, jnp.where(flips, predicted, 0).sum(1), gain

    clears, valid, guess, gain = (part.ravel() for part in lax.map(probe, jax.random.split(key, rounds)))

    def fit(used: Array) -> tuple[Array, Array, Array]:
        means = [jnp.where(used, part, 0).sum() / jnp.maximum(used.sum(dtype=jnp.float32), 1) for part in (guess, gain)]
        across, up = (jnp.where(used, part - mean, 0) for part, mean in zip((guess, gain), means, strict=True))
        # Where the gradient does not vary, it is taken at its word.
        scale = jnp.maximum(((across * up).sum() + 1e-3) / ((across**2).sum() + 1e-3), 0)
        return jnp.stack([scale, means[1] - scale * means[0]]), ((up - scale * across) ** 2).sum(), (up**2).sum()

    line, missed, spread = jax.vmap(fit)(jnp.stack([valid & ~clears, valid & clears]))
    return jnp.where(jnp.isfinite(line).all(), line, sampler.line), missed.sum() / (spread.sum() + 1e-3)
