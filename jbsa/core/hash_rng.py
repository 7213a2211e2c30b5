"""Cheap random numbers: a counter-based hash, far quicker than threefry to compile and to run."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def scramble(word: Array | np.ndarray) -> Array:
    """A bijection of 32-bit words in which each input bit affects every output bit."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def uniform_of(words: Array) -> Array:
    return ((words >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def subkeys(key: Array, count: int, step: Array | None = None) -> list[Array]:
    """Independent keys, as from `fold_in` and `split`, but without compiling threefry twice more."""
    words = HashRng(key, step).bits(count, 2)
    return [jax.random.wrap_key_data(pair, impl="threefry2x32") for pair in words]


class HashRng:
    """Successive independent draws from one key. Make one inside each traced function and let it die there."""

    def __init__(self, key: Array, step: Array | None = None) -> None:
        """Each `step` of a loop gets a stream of its own."""
        self._words = jax.random.key_data(key)
        if step is not None:
            self._words = scramble(self._words + scramble(step.astype(jnp.uint32) + 1))
        self._draws = 0

    def bits(self, *shape: int) -> Array:
        """Random 32-bit words."""
        self._draws += 1
        stream = scramble(self._words[0] + np.uint32(self._draws * 0x9E3779B9 % 2**32))
        counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        return scramble(((counter + stream) * np.uint32(0x9E3779B1)) ^ self._words[-1])

    def coins(self, *shape: int) -> Array:
        """Fair Booleans."""
        return self.bits(*shape) >> 31 == 1

    def uniform(self, *shape: int) -> Array:
        """Float32 numbers strictly between 0 and 1."""
        return uniform_of(self.bits(*shape))

    def logistic(self, *shape: int) -> Array:
        """Much like normal numbers of deviation 1, with somewhat heavier tails."""
        uniform = self.uniform(*shape)
        return 0.55 * jnp.log(uniform / (1 - uniform))

    def gumbel(self, *shape: int) -> Array:
        """Standard Gumbel numbers. Added to scores, their argmax is a draw from the softmax of the scores."""
        return -jnp.log(-jnp.log(self.uniform(*shape)))

    def below(self, limit: ArrayLike, *shape: int) -> Array:
        """Integers from 0 up to, but not including, `limit`."""
        return (self.bits(*shape) >> 1).astype(jnp.int32) % jnp.asarray(limit, jnp.int32)

    def choice(self, weights: ArrayLike, *shape: int) -> Array:
        """Indices into a vector of weights, drawn in proportion to them."""
        edges = jnp.cumsum(weights)
        return (self.uniform(*shape, 1) * edges[-1] > edges[:-1]).sum(-1, dtype=jnp.int32)
