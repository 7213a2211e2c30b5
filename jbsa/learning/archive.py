"""Evaluated points, packed 32 to a word, and their values on a common scale."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbsa.core import scores
from jbsa.hypergraph import bits
from jbsa.hypergraph.bits import WORD

BLOCK_WORDS = 16


class Archive(NamedTuple):
    """A ring: once full, each new word replaces the oldest."""

    x: Array  # (words, n)
    scores: Array  # (words, 32, 5)
    written: Array


class Scale(NamedTuple):
    """value = origin + 2**unit * (mean + spread * y)"""

    origin: Array  # a score
    unit: Array
    mean: Array
    spread: Array


class Data(NamedTuple):
    """The archive as a regression sees it."""

    zeros: Array  # (blocks, n + 1, BLOCK_WORDS): who has a zero in each variable; row n is padding
    y: Array  # (blocks, 32, BLOCK_WORDS), standardised; 0 where not valid
    valid: Array
    rows: Array  # valid ones
    blocks: Array  # in use
    scale: Scale


def empty(n: int, rows: int) -> Archive:
    words = -(-rows // (WORD * BLOCK_WORDS)) * BLOCK_WORDS
    return Archive(jnp.zeros((words, n), jnp.uint32), jnp.tile(scores.INVALID, (words, WORD, 1)), jnp.int32(0))


def add(archive: Archive, population: Array, told: Array, condition: Array | bool = True) -> Archive:
    """Store rows, in whole words, if the condition holds. Violations are dropped: the model is of values alone."""
    told = jnp.where(scores.is_valid(told)[:, None], told.at[:, 0].set(0), scores.INVALID)
    told = jnp.concatenate([told, jnp.tile(scores.INVALID, (-len(told) % WORD, 1))]).reshape(-1, WORD, 5)
    at = jnp.where(condition, (archive.written + jnp.arange(len(told))) % len(archive.x), len(archive.x))
    x, stored = archive.x.at[at].set(bits.pack(population), mode="drop"), archive.scores.at[at].set(told, mode="drop")
    return Archive(x, stored, archive.written + condition * len(told))


def data_of(archive: Archive) -> Data:
    told = archive.scores.reshape(-1, 5)
    valid = scores.is_valid(told)
    count = jnp.maximum(valid.sum(dtype=jnp.float32), 1)
    origin, unit = told[valid.argmax()], scores.exponent_of(told).max()
    y = jnp.where(valid, scores.difference(told, origin, unit), 0)
    largest = jnp.maximum(abs(y).max(), 1e-30)
    mean = y.sum() / count
    y = jnp.where(valid, y - mean, 0) / largest
    deviation = jnp.maximum(jnp.sqrt((y * y).sum() / count), 1e-6)
    zeros = jnp.pad(~archive.x, [(0, 0), (0, 1)]).reshape(-1, BLOCK_WORDS, archive.x.shape[1] + 1).swapaxes(1, 2)
    blocks = -(-jnp.minimum(archive.written, len(archive.x)) // BLOCK_WORDS)
    y, valid = (rows.reshape(-1, BLOCK_WORDS, WORD).swapaxes(1, 2) for rows in (y / deviation, valid))
    return Data(zeros, y, valid, count, blocks, Scale(origin, unit, mean, largest * deviation))


def conversion(old: Scale, new: Scale) -> Array:
    """What a weight on the old scale is on the new one, per unit."""
    return jnp.ldexp(old.spread / new.spread, jnp.clip(old.unit - new.unit, -60, 20))


def standardised(told: Array, scale: Scale) -> Array:
    return jnp.clip((scores.difference(told, scale.origin, scale.unit) - scale.mean) / scale.spread, -1e12, 1e12)
