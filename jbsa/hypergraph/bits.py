"""Bit strings packed 32 to a word."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

WORD = 32
ALL_SET = np.uint32(2**WORD - 1)


def pack(rows: Array) -> Array:
    """Pack the first axis: bit b of word w is row 32w + b. Missing rows are zero.

    >>> import jax.numpy as jnp
    >>> pack(jnp.array([[True, False], [True, True]])).tolist()
    [[3, 2]]
    """
    padded = jnp.pad(rows, [(0, -len(rows) % WORD)] + [(0, 0)] * (rows.ndim - 1))
    grouped = padded.reshape(-1, WORD, *rows.shape[1:])
    places = jnp.arange(WORD, dtype=jnp.uint32).reshape(WORD, *[1] * (rows.ndim - 1))
    return (grouped.astype(jnp.uint32) << places).sum(1, dtype=jnp.uint32)


def unpack(words: Array, count: int | None = None) -> Array:
    """Undo `pack`, keeping the first `count` rows.

    >>> import jax.numpy as jnp
    >>> unpack(jnp.array([5], jnp.uint32), 3).tolist()
    [True, False, True]
    """
    places = jnp.arange(WORD, dtype=jnp.uint32).reshape(WORD, *[1] * (words.ndim - 1))
    return ((words[:, None] >> places) & 1 == 1).reshape(-1, *words.shape[1:])[:count]


def count_ones(words: Array) -> Array:
    """The number of set bits in each word."""
    return lax.population_count(words).astype(jnp.int32)


def spread(flags: Array) -> Array:
    """A word of all ones where the flag is set, else zero."""
    return jnp.where(flags, ALL_SET, np.uint32(0))
