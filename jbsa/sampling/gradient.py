"""`method="gradient"`: flip many bits at once, each with a chance that the gradient suggests.

The gradient at relaxed inputs only proposes. Acceptance uses the value at Booleans and the Hastings term, so the law is
exact however the two differ.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core import scores
from jbsa.core.compiled import compiled
from jbsa.core.noise import Noise
from jbsa.core.pytrees import pytree
from jbsa.core.traced import Traced, traced
from jbsa.engine.black_box import Jump
from jbsa.engine.rules import metropolis_step
from jbsa.sampling.base import Candidates, Density, Points, Proposer, Turn
from jbsa.sampling.driver import Driver
from jbsa.sampling.metropolis import Metropolis, scored

_ACCEPTANCE = 0.5
_FLIPS, _PLAIN, _EXCHANGE = range(3)
_PLAIN_EVERY = 16
_FEW_ONES = 1 / 8
_MOST_RATE = 0.8  # below one, so that flips cannot fall into a cycle
_LEAST_CHANCE = 2.0**-16  # well above the grain of a uniform number
_STAGES = 4
_PROBES = 32


class Sloped(NamedTuple):
    x: Array
    scores: Array
    appeal: Array  # of each flip: min(1, exp(the gain predicted for it))
    log_rate: Array
    step: Array
    moved: Array  # the bits that informed steps and plain ones have changed since the last calibration


@pytree
class Gradient(Proposer):
    """Each bit flips with chance `rate * appeal`, which is always accepted if the bits are independent.

    Now and then a step is a plain one, which needs no gradient to be right. Others are exchanges, by which one
    predictor gives way to its near copy; they are frequent where ones are few.

    Attributes:
        slope: The gradient at one row of floats.
        line: (2, 2): for setting a bit and for clearing one, the true gain as a line in the first-order gain.
        free: Whether each bit may change.
    """

    plain: Metropolis
    slope: Traced
    line: Array
    free: Array
    exchange_every: Array | int = _PLAIN_EVERY

    def init(self, position: Points, rng_key: Array | None = None) -> Sloped:
        log_rate = -jnp.log(jnp.float32(position.x.shape[1])) / 2
        return Sloped(*position, self.appeal(position.x), log_rate, jnp.int32(0), jnp.zeros(2, jnp.float32))

    def first_order(self, x: Array) -> Array:
        slopes = (self.plain.beta.value * jax.vmap(self.slope)(x.astype(float))).astype(jnp.float32)
        return jnp.where(jnp.isfinite(slopes), jnp.where(x, -slopes, slopes), 0)

    def gains(self, x: Array) -> Array:
        scale, shift = (jnp.where(x, self.line[1, k], self.line[0, k]) for k in range(2))
        return scale * self.first_order(x) + shift

    def appeal(self, x: Array) -> Array:
        return jnp.exp(jnp.minimum(self.gains(x), 0))

    def _chance(self, appeal: Array, log_rate: Array) -> Array:
        return jnp.where(self.free[None], jnp.exp(log_rate) * appeal + _LEAST_CHANCE, 0)

    def propose(self, key: Array, state: Sloped, turn: Turn) -> Candidates:
        def informed() -> Candidates:
            """Their Hastings term needs the gradient at the candidates, so `accept` adds it."""
            flips = Noise(key).uniform(*state.x.shape) < self._chance(state.appeal, state.log_rate)
            return Candidates(state.x ^ flips, jnp.zeros(len(flips), jnp.float32))

        def plain() -> Candidates:
            return self.plain.propose(key, Points(state.x, state.scores), turn)

        return lax.switch(self._kind(state), (informed, plain, lambda: Candidates(*self.exchange(Noise(key), state.x))))

    def _kind(self, state: Sloped) -> Array:
        return jnp.where(
            state.step % _PLAIN_EVERY == 0, _PLAIN, jnp.where(state.step % self.exchange_every == 1, _EXCHANGE, _FLIPS)
        )

    def exchange(self, noise: Noise, x: Array) -> tuple[Array, Array]:
        """Lift a random one, and set it down where the gradient then points. The way back sees the same gradient."""

        def choose(among: Array, logs: Array | float) -> Array:
            lots = jnp.where(among, logs - jnp.log(-jnp.log(noise.uniform(*x.shape))), -jnp.inf)
            return among & (jnp.arange(x.shape[1])[None] == lots.argmax(1)[:, None])

        lifted = choose(x & self.free[None], 0.0)
        gains = self.gains(x ^ lifted)
        placed = choose(~(x ^ lifted) & self.free[None] & lifted.any(1, keepdims=True), gains)
        return x ^ lifted ^ placed, (jnp.where(lifted, gains, 0) - jnp.where(placed, gains, 0)).sum(1)

    def hastings(self, flips: Array, forth: Array, back: Array) -> Array:
        return jnp.log(jnp.where(flips, back, 1 - back) / jnp.where(flips, forth, 1 - forth)).sum(1)

    def accept(
        self, key: Array, state: Sloped, turn: Turn, candidates: Candidates, values: Array
    ) -> tuple[Sloped, Array]:
        flips, appeal, kind = candidates.x != state.x, self.appeal(candidates.x), self._kind(state)
        hastings = self.hastings(flips, *(self._chance(part, state.log_rate) for part in (state.appeal, appeal)))
        jump = Jump(
            state._replace(x=candidates.x, scores=values, appeal=appeal),
            jnp.where(kind == _FLIPS, hastings, candidates.hastings),
        )
        new, accepted = metropolis_step(key, scored(self.plain.beta), state, jump)
        surplus = (accepted | ~flips.any(1)).mean(dtype=jnp.float32) - _ACCEPTANCE
        log_rate = state.log_rate + jnp.where(turn.warmup & (kind == _FLIPS), 0.2 * surplus, 0)
        log_rate = jnp.minimum(log_rate, jnp.log(_MOST_RATE)).astype(jnp.float32)
        moved = state.moved + (jnp.arange(2) == (kind == _PLAIN)) * (new.x != state.x).sum(dtype=jnp.float32)
        return new._replace(log_rate=log_rate, step=state.step + 1, moved=moved), accepted


def slope_of(fun: Callable[..., Any], n: int, args: tuple[Any, ...], vectorized: bool) -> Traced:
    """Raises whatever the function or JAX does, if it cannot be differentiated at floats."""

    def value(fun: Callable[..., Any], args: tuple[Any, ...], x: Array) -> Array:
        return jnp.reshape(fun(x[None] if vectorized else x, *args), ())

    return traced(
        lambda inputs, x: jax.grad(partial(value, *inputs))(x),
        (fun, args),
        jax.ShapeDtypeStruct((n,), jnp.result_type(float)),
    )


def pays(state: Sloped) -> bool:
    """Whether informed steps have carried the chains further than plain ones, as they do not beside a wall."""
    return bool(state.moved[0] > (_PLAIN_EVERY - 1) * state.moved[1])


def probes_for(steps: int) -> int:
    """Of this many warm-up steps, those that each stage spends on testing the gradient."""
    return min(_PROBES, steps // (2 * _STAGES))


def calibrated(key: Array, driver: Driver, sampler: Gradient, state: Any, rounds: int) -> tuple[Gradient, Array]:
    """Fit `line` to single flips near the chains. Also returns the share of their gains' variance that it misses."""
    driver.nfev += rounds * len(state.x)
    line, missed = _fit_line(rounds, key, sampler, driver.density, state.x, state.scores)
    exchange_every = jnp.where(state.x.mean(dtype=jnp.float32) < _FEW_ONES, 2, _PLAIN_EVERY).astype(jnp.int32)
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
def _fit_line(
    rounds: int, key: Array, sampler: Gradient, density: Density, x: Array, told: Array
) -> tuple[Array, Array]:
    predicted = sampler.first_order(x)

    def probe(key: Array) -> tuple[Array, ...]:
        # Ones and zeros get equal turns, however rare either is.
        noise = Noise(key)
        bit = (noise.uniform(*x.shape) + (x == noise.coins(len(x), 1)) + 2 * sampler.free[None]).argmax(1)
        flips = jnp.arange(x.shape[1])[None] == bit[:, None]
        values = density.objective.scores(x ^ flips)
        gain = sampler.plain.beta.log_ratio(values, told)
        return (x & flips).any(1), scores.is_feasible(values), jnp.where(flips, predicted, 0).sum(1), gain

    clears, valid, guess, gain = (part.ravel() for part in lax.map(probe, jax.random.split(key, rounds)))

    def fit(used: Array) -> tuple[Array, Array, Array]:
        means = [jnp.where(used, part, 0).sum() / jnp.maximum(used.sum(dtype=jnp.float32), 1) for part in (guess, gain)]
        across, up = (jnp.where(used, part - mean, 0) for part, mean in zip((guess, gain), means, strict=True))
        # Where the gradient does not vary, it is taken at its word.
        scale = jnp.maximum(((across * up).sum() + 1e-3) / ((across**2).sum() + 1e-3), 0)
        return jnp.stack([scale, means[1] - scale * means[0]]), ((up - scale * across) ** 2).sum(), (up**2).sum()

    line, missed, spread = jax.vmap(fit)(jnp.stack([valid & ~clears, valid & clears]))
    return jnp.where(jnp.isfinite(line).all(), line, sampler.line), missed.sum() / (spread.sum() + 1e-3)
