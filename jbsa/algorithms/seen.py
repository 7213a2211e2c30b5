"""The set of evaluated points, as a hash table of bounded size. A full bucket forgets its oldest point."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.noise import scramble
from jbsa.hypergraph import bits

_BUCKET_BITS = 13
_WAYS = 16
EXACT_UP_TO = 17  # with this many variables or fewer, every point has a place of its own


class Seen(NamedTuple):
    prints: Array  # (buckets, ways); zero is empty
    filled: Array


def empty(n: int) -> Seen:
    buckets = 2 ** min(max(n - 4, 0), _BUCKET_BITS)
    return Seen(jnp.zeros((buckets, _WAYS), jnp.uint32), jnp.zeros(buckets, jnp.int32))


def _address(seen: Seen, population: Array) -> tuple[Array, Array]:
    """A bucket and a 32-bit fingerprint for each row."""
    words = bits.pack(population.T)
    if population.shape[1] <= EXACT_UP_TO:
        bucket, fingerprint = words[0], words[0] + 1
    else:
        salts = scramble(jnp.arange(1, 2 * len(words) + 1, dtype=jnp.uint32)).reshape(2, -1, 1)
        bucket, fingerprint = scramble(scramble(words + salts) ^ salts[::-1]).sum(1, dtype=jnp.uint32)
    return (bucket % np.uint32(len(seen.prints))).astype(jnp.int32), jnp.maximum(fingerprint, 1)


def novel(seen: Seen, population: Array, active: Array) -> Array:
    """The active rows that are neither in the set nor equal to an earlier active row."""
    bucket, fingerprint = _address(seen, population)
    repeated = jnp.tril((fingerprint[:, None] == fingerprint) & active, -1).any(1)
    return active & ~repeated & ~(seen.prints[bucket] == fingerprint[:, None]).any(1)


def add(seen: Seen, population: Array, active: Array) -> Seen:
    active = novel(seen, population, active)
    bucket, fingerprint = _address(seen, population)
    way = seen.filled[bucket] + jnp.tril((bucket[:, None] == bucket) & active, -1).sum(1, dtype=jnp.int32)
    bucket = jnp.where(active, bucket, len(seen.prints))
    return Seen(
        seen.prints.at[bucket, way % _WAYS].set(fingerprint, mode="drop"), seen.filled.at[bucket].add(1, mode="drop")
    )
