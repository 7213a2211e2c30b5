"""When a move is made. Each rule draws, for every move and chain, the loss that it would put up with."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.hash_rng import scramble
from jbsa.core.indexing import gather, rows_of
from jbsa.core.platform import on_accelerator
from jbsa.hypergraph import bits
from jbsa.mcmc.sweep_rng import SweepRng
from jbsa.mcmc.target import Target, Thresholds

WINDOW = 64  # chains are divided between cores and devices only at multiples of this
_ONE_WINDOW = 2048
_PACKED_TABLE, _PACKED_WINDOW = 4096, 1024  # in words, and in chains


Rule = Callable[[Target, SweepRng, Array], Thresholds]


def heat_bath(target: Target, sweep_rng: SweepRng, temperature: Array) -> Thresholds:
    """A move is made with probability sigmoid(-loss / temperature), to within 2**-32. Sweeps of it cannot cycle."""
    words = sweep_rng.words()

    def thresholds(first: Array | int, count: int) -> Array:
        word = words(first, count)
        # The sign has a bit of its own, so that both tails are as fine as a float is near zero.
        size = jnp.log(2 / _uniform(word) - 1)
        return _scaled(jnp.where(word & 1 == 1, size, -size), temperature)

    return thresholds


def hashed_metropolis(target: Target, sweep_rng: SweepRng, temperature: Array) -> Thresholds:
    """A move is made with probability exp(-loss / temperature). Each chain may have a temperature of its own."""
    words = sweep_rng.words()
    return lambda first, count: _scaled(-jnp.log(_uniform(words(first, count))), temperature)


def metropolis(target: Target, sweep_rng: SweepRng, temperature: Array) -> Thresholds:
    """The same for optimising only. Where random numbers would cost more than the moves, they come from a table."""
    rule = _from_planes if target.chains_a_word > 1 else hashed_metropolis if on_accelerator() else _from_quantiles
    return rule(target, sweep_rng, temperature)


def _from_planes(target: Target, sweep_rng: SweepRng, temperature: Array) -> Thresholds:
    """Each row reads random windows of a table that is drawn for this sweep, and packed as the chains are."""
    drawn = -jnp.log(_uniform(sweep_rng.rng().bits(bits.WORD, _PACKED_TABLE))) * temperature
    most = np.iinfo(target.dtype).max
    table = bits.pack_planes(jnp.minimum(jnp.ceil(drawn), most).astype(jnp.int32), most.bit_length())
    numbers = sweep_rng.numbers[:: bits.WORD]
    by_row, by_window = sweep_rng.by_row(), sweep_rng.by_chain(numbers // _PACKED_WINDOW)

    def thresholds(first: Array | int, count: int) -> Array:
        starts = scramble(rows_of(by_row, first, count)[:, None] + by_window[None])
        place = (starts + (numbers // bits.WORD).astype(jnp.uint32)[None]) % _PACKED_TABLE
        return jnp.stack([gather(plane, place) for plane in table])

    return thresholds


def _from_quantiles(target: Target, sweep_rng: SweepRng, temperature: Array) -> Thresholds:
    """Each row reads random windows of one shuffled table, which lacks the rarest moves."""
    chains, digits = len(sweep_rng.numbers), 16 if target.rows >= 1024 else 14
    table = _scaled(jnp.asarray(np.resize(_exponential_quantiles(2**digits), 2**digits + _ONE_WINDOW)), temperature)
    if target.dtype.kind == "i" and target.dtype.itemsize <= 4:
        table = jnp.minimum(jnp.ceil(table), min(np.iinfo(target.dtype).max, 2**31 - 128)).astype(target.dtype)
    # Chains that lay a table's length apart in one window would repeat each other.
    if sweep_rng.total <= _ONE_WINDOW:
        window, starts = chains, (sweep_rng.by_row() >> 32 - digits).astype(jnp.int32) + sweep_rng.numbers[0]
    else:
        window, starts = (
            WINDOW,
            scramble(sweep_rng.by_row()[:, None] + sweep_rng.by_chain(sweep_rng.numbers[None, ::WINDOW]))
            >> 32 - digits,
        )
    table, starts = lax.optimization_barrier((table, starts.astype(jnp.int32)))

    def thresholds(first: Array | int, count: int) -> Array:
        own, numbers = rows_of(starts, first, count).reshape(-1, 1), lax.GatherDimensionNumbers((1,), (), (0,))
        windows = lax.gather(table, own, numbers, (window,), mode="promise_in_bounds")
        return windows if window == chains else windows.reshape(count, -1)[:, :chains]

    return thresholds


def metropolis_step(key: Array, target: Target, chains: Any, move: Any) -> tuple[Any, Array]:
    """Make a move with probability min(1, exp(-loss)). Also returns whether it was made."""
    shape = jax.eval_shape(lambda: target.delta(chains, move)).shape
    return target.offer(chains, move, jax.random.exponential(key, shape, jnp.float32))


def downhill(target: Target, sweep_rng: SweepRng, temperature: Array) -> Thresholds:
    """A move is made only if it gains."""
    return lambda first, count: jnp.zeros((count, 1), target.dtype)


@dataclasses.dataclass(frozen=True)
class Lazy:
    """A rule whose moves are each offered, at random, in one sweep of so many."""

    rule: Rule
    sweeps: int

    def __call__(self, target: Target, sweep_rng: SweepRng, temperature: Array) -> Thresholds:
        thresholds, words = (
            self.rule(target, sweep_rng, temperature),
            sweep_rng._replace(salt=sweep_rng.salt[::-1]).words(),
        )
        return lambda first, count: never_where(words(first, count) % self.sweeps > 0, thresholds(first, count))


def barring(thresholds: Thresholds, barred: Array) -> Thresholds:
    """The same, except that the moves of some rows are never made."""
    return lambda first, count: never_where(rows_of(barred, first, count)[:, None], thresholds(first, count))


def never_where(barred: Array, allowed: Array) -> Array:
    return jnp.where(barred, -np.inf if allowed.dtype.kind == "f" else np.iinfo(allowed.dtype).min, allowed)


def _uniform(words: Array) -> Array:
    """From the upper 31 bits; above 0, and below 1."""
    return jnp.minimum(((words >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31, 1 - 2.0**-24)


def _scaled(noise: Array, temperature: Any) -> Array:
    return noise.astype(temperature.dtype) * temperature.reshape(*[1] * (noise.ndim - 1), -1)


@functools.cache
def _exponential_quantiles(size: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(-np.log((np.arange(size) + 0.5) / size)).astype(np.float32)
