"""The annealing loop, shared by every kind of term."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.noise import Noise, scramble, uniform_of
from jbsa.core.platform import is_wide
from jbsa.core.pytrees import pytree, static

_LINEAR_SHARE = 0.8
_LINEAR_DROP = 6


class Heat(NamedTuple):
    """The conditions of one sweep."""

    beta: Array
    progress: Array  # from 0 to 1 over an anneal
    salt: Array  # a random word
    sign: int  # 1 to maximise, -1 to minimise
    first_chain: Array | int  # a chain's fate depends on its number, and not on how the chains are divided


@pytree
class Landscape:
    """A function's terms, laid out for sweeps. Chains are the last axis of every array.

    Attributes:
        typical: The root mean square change of value when one bit of a random point flips.
        smallest: The smallest change that is worth telling from none.
    """

    n: int = static()
    typical: Array
    smallest: Array

    def start(self, x: Array) -> Any:
        """Chains at the columns of a Boolean (n, chains) array."""
        raise NotImplementedError

    def sweep(self, chains: Any, heat: Heat) -> Any:
        """Offer every move once."""
        raise NotImplementedError

    def positions(self, chains: Any) -> Array:
        """The inverse of `start`."""
        raise NotImplementedError

    @property
    def work(self) -> int:
        """Roughly, the operations in one sweep of one chain."""
        raise NotImplementedError

    def beta_at(self, progress: Array) -> Array:
        """The default schedule: linear in temperature while the large weights settle, then geometric to a freeze."""
        hot = jnp.maximum(self.typical, self.smallest) / 2
        cold = self.smallest / (np.log(self.n) + 4)
        mild = jnp.maximum(hot / _LINEAR_DROP, cold)
        early, late = jnp.minimum(progress / _LINEAR_SHARE, 1), (progress - _LINEAR_SHARE) / (1 - _LINEAR_SHARE)
        return 1 / ((hot + early * (mild - hot)) * (cold / mild) ** jnp.maximum(late, 0))


def sweeps(
    key: Array,
    landscape: Landscape,
    chains: Any,
    first: Array | int,
    last: Array | int,
    length: Array | int,
    sense: str = "max",
    beta: Callable[[Array], Array] | None = None,
    first_chain: Array | int = 0,
) -> Any:
    """Sweeps `first` up to `last` of an anneal that has `length` in all. `beta` maps a sweep's index to its beta."""
    salt = Noise(key).bits()

    def sweep(index: Array, chains: Any) -> Any:
        progress = (index + 1).astype(jnp.float32) / jnp.asarray(length, jnp.float32)
        chosen = landscape.beta_at(progress) if beta is None else beta(index)
        word = scramble(salt + scramble(index.astype(jnp.uint32)))
        sign = 1 if sense == "max" else -1
        return landscape.sweep(chains, Heat(chosen.astype(jnp.float32), progress, word, sign, first_chain))

    return lax.fori_loop(jnp.int32(first) if isinstance(last, Array) else first, last, sweep, chains)


@functools.cache
def _exponential_quantiles(size: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(-np.log((np.arange(size) + 0.5) / size)).astype(np.float32)


def acceptance(heat: Heat, shape: tuple[int, ...], dtype: Any) -> Callable[[Array, Array], Array]:
    """Metropolis's rule, as a function of a first row and the (rows, chains) losses of the moves from that row on.

    On a CPU, drawing random numbers would cost more than the moves. So each row reads a random window of one shuffled
    table of exponential quantiles, which never accepts a move less likely than half the inverse of its size.
    """
    rows, chains = shape
    if is_wide():

        def accepts_by_hash(row: Array, loss: Array) -> Array:
            uniform = uniform_of(chain_words(heat.salt, row + jnp.arange(len(loss)), heat.first_chain, chains))
            return ~(loss * heat.beta > -jnp.log(uniform))

        return accepts_by_hash
    size = 2**16 if rows >= 1024 else 2**14
    table = np.resize(_exponential_quantiles(size), size + chains)
    integral = jnp.issubdtype(dtype, jnp.integer)
    if integral:
        most = min(jnp.iinfo(dtype).max, 2**31 - 128)
        table = lax.optimization_barrier(jnp.minimum(table * (1 / heat.beta), most).astype(dtype))
    offsets = scramble(scramble(jnp.arange(rows, dtype=jnp.uint32)) ^ heat.salt) + jnp.uint32(heat.first_chain)
    offsets = lax.optimization_barrier((offsets % size).astype(jnp.int32)[:, None])

    def accepts(row: Array, loss: Array) -> Array:
        windows = lax.GatherDimensionNumbers((1,), (), (0,))
        allowed = lax.gather(table, rows_of(offsets, row, len(loss)), windows, (chains,), mode="promise_in_bounds")
        return loss <= allowed if integral else ~(loss * heat.beta > allowed)

    return accepts


def chain_words(salt: Array, rows: Array, first_chain: Array | int, chains: int) -> Array:
    """A random word for each row and chain."""
    numbers = scramble((first_chain + jnp.arange(chains)).astype(jnp.uint32) ^ salt)
    return scramble(scramble(rows.astype(jnp.uint32) + ~salt)[:, None] + numbers)


def entry(array: Array, index: Array) -> Array:
    """`array[index]` without the bounds arithmetic, which matters in the innermost loops."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def rows_of(array: Array, first: Array, count: int) -> Array:
    return lax.dynamic_slice_in_dim(array, first, count, allow_negative_indices=False)


def with_rows(array: Array, first: Array, rows: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(array, rows, first, 0, allow_negative_indices=False)


def gather(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def narrowest(largest: float) -> np.dtype:
    """The narrowest type for whole numbers up to `largest`; narrow lanes are several times faster."""
    fitting = (dtype for dtype in (np.int8, np.int16, np.int32) if largest <= np.iinfo(dtype).max)
    return np.dtype(next(fitting, jnp.result_type(float)))


def scales(changes: Any, weights: Any, xp: Any) -> dict[str, Array]:
    """`typical` and `smallest`, from each variable's root mean square change and the sizes of the steps."""
    weights = abs(weights)
    largest = xp.max(weights, initial=0)
    unit = xp.where(largest > 0, largest, 1)
    smallest = xp.maximum(xp.min(xp.where(weights > 0, weights, unit), initial=np.inf), 1e-9 * unit)
    typical = changes.sum() / xp.maximum((changes > 0).sum(), 1)
    return {
        "typical": jnp.asarray(typical, jnp.float32),
        "smallest": jnp.asarray(xp.minimum(smallest, unit), jnp.float32),
    }
