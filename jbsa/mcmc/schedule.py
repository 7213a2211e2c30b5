"""The default temperatures, from the losses that a few pilot chains meet.

A move is in play at temperature T if it is neither free nor frozen. It is free above the spread of its loss between
random points. Below that it has the weight z**4 exp(-z), where z T is its loss at a local optimum: most where it is
made once in some fifty sweeps. Sweeps are dealt out over log T by the total weight, to a power below one so that a few
moves still count. So each scale of the problem gets its share, however far apart penalties and costs lie, and the range
between them gets none.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.mcmc.sweep import Heat, descend
from jbsa.mcmc.sweep_rng import random_points, row_words, sweep_rng_of
from jbsa.mcmc.target import Target
from jbsa.space.space import Space

_PILOTS = 32
_PILOT_SWEEPS = 4
_MOST_MOVES = 2048
_LEVELS = 192
_KNOTS = 64
_POWER = 0.75
_FREE = 0.7  # times the spread; this is where a spin glass melts
_FROZEN = 12  # a move that loses this many times the temperature
_ROUNDING = 8  # times the type's precision


def log_temperatures(target: Target, x: Array, clamped: Array | None = None) -> Array:
    """Evenly spaced knots of the schedule, hottest first. `x` holds random points, one a row."""
    real = jnp.result_type(float)
    target = target.during(jnp.float32(0), sweep_rng_of(jax.random.key(0), 0, row_words(0), 1))
    both = jnp.concatenate([x, descend(target, x, clamped, _PILOT_SWEEPS)])
    losses = abs(target.losses(target.init(both.T)).astype(real))
    if clamped is not None:
        losses = jnp.where(target.rows_moving(clamped)[:, None], 0, losses)
    losses = losses[:: -(-len(losses) // _MOST_MOVES)]
    scale = jnp.where(losses.max() > 0, losses.max(), 1)
    at_random, gaps = jnp.split(losses / scale, 2, 1)
    if target.dtype.kind == "f":
        gaps = jnp.where(gaps > _ROUNDING * jnp.finfo(target.dtype).eps * at_random.max(1, keepdims=True), gaps, 0)
    melting = _FREE * at_random.std(1, keepdims=True)

    coldest = jnp.log(jnp.where(gaps > 0, gaps, 1).min() / _FROZEN)
    levels = jnp.linspace(jnp.maximum(jnp.log(melting.max()), coldest + 1), coldest, _LEVELS)
    temperature = jnp.exp(levels)[:, None, None]
    z = jnp.minimum(gaps[None, :, : _PILOTS // 8] / temperature, 100)
    weight = jnp.where((temperature < melting[None]) & (z < _FROZEN), z**4 * jnp.exp(-z), 0).sum((1, 2))
    passed = jnp.cumsum(weight**_POWER + 1e-6)
    knots = jnp.interp((jnp.arange(_KNOTS, dtype=real) + 0.5) / _KNOTS * passed[-1], passed, levels)
    return knots + jnp.log(scale) + jnp.log(jnp.asarray(target.unit, real))


def pilots(space: Space) -> Array:
    return random_points(jax.random.key(0), space, _PILOTS)


def heat_at(knots: Array, length: Array | int, index: Array) -> Heat:
    """Of one sweep of an anneal that has `length` in all."""
    progress = jnp.minimum((index + 1).astype(knots.dtype) / jnp.asarray(length, knots.dtype), 1)
    place = progress * (len(knots) - 1)
    below = jnp.minimum(jnp.floor(place), len(knots) - 2)
    hotter, colder = (knots[below.astype(jnp.int32) + step] for step in (0, 1))
    return Heat(jnp.exp(hotter + (place - below) * (colder - hotter)), progress)
