"""The usual test functions for linkage learning. All are maximised."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.checks import num_variables, whole
from jbsa.core.pytrees import pytree, static
from jbsa.problems.base import Problem
from jbsa.problems.exact import pick
from jbsa.problems.quadratic import Quadratic, ising
from jbsa.problems.tables import HyperedgeSum, from_tables
from jbsa.space.space import Space

MAX_NK_ENTRIES = 2**27


@pytree
class Unitation(Problem):
    """A sum over blocks of consecutive variables, each scored by its number of ones.

    Attributes:
        table: The integer score for 0 to k ones.
        unit: What one point of score is worth. Summing integers first keeps equal values exactly equal.
        cyclic: Whether each block ends on the first variable of the next, in a ring.
    """

    table: Array
    unit: Array
    cyclic: bool = static()

    def _value(self, x: Array) -> Array:
        stride = len(self.table) - 1 - self.cyclic
        blocks = x.reshape(*x.shape[:-1], self.n // stride, stride)
        ones = blocks.sum(-1, dtype=jnp.int32)
        if self.cyclic:
            ones += jnp.roll(blocks[..., 0], -1, axis=-1)
        return pick(self.table, ones).sum(-1, dtype=jnp.int32) * self.unit


@pytree
class LeadingOnes(Problem):
    """The number of ones before the first zero."""

    def _value(self, x: Array) -> Array:
        return jnp.where(x, self.n, jnp.arange(self.n, dtype=jnp.int32)).min(-1)


@pytree
class Hiff(Problem):
    """Hierarchical if-and-only-if: each uniform block of a binary tree scores its size."""

    def _value(self, x: Array) -> Array:
        value, ones = jnp.full(x.shape[:-1], self.n, jnp.int32), x.astype(jnp.int32)
        for level in range(1, self.n.bit_length()):
            ones = ones.reshape(*x.shape[:-1], self.n >> level, 2).sum(-1, dtype=jnp.int32)
            value += (ones % 2**level == 0).sum(-1, dtype=jnp.int32) << level
        return value


def _blocks(n: int, table: list[int], *, scale: int = 1, cyclic: bool = False) -> Unitation:
    n, stride = num_variables(n), len(table) - 1 - cyclic
    if n % stride:
        raise ValueError(f"n must be a multiple of {stride}, not {n}")
    unit = jnp.asarray(1, jnp.int32) if scale == 1 else jnp.asarray(1 / scale, float)
    optimum = jnp.asarray(max(table) * (n // stride), jnp.int32) * unit
    return Unitation(n=n, optimum=optimum, table=jnp.asarray(table, jnp.int32), unit=unit, cyclic=cyclic)


def _order(n: int, k: int, least: int) -> int:
    n, k = num_variables(n), whole("k", k, least)
    if n < k:
        raise ValueError(f"n must be at least k = {k}, not {n}")
    return k


def onemax(n: int) -> Unitation:
    """The number of ones.

    Example:
        >>> from jbsa.problems import onemax
        >>> int(onemax(4)([1, 0, 1, 1]))
        3
    """
    return _blocks(n, [0, 1])


def leading_ones(n: int) -> LeadingOnes:
    """The number of ones before the first zero.

    Example:
        >>> from jbsa.problems import leading_ones
        >>> int(leading_ones(4)([1, 1, 0, 1]))
        2
    """
    n = num_variables(n)
    return LeadingOnes(n=n, optimum=jnp.asarray(n, jnp.int32))


def deceptive3(n: int) -> Unitation:
    """Blocks of three that score 0.9, 0.8, 0 and 1 for 0 to 3 ones.

    Args:
        n: A multiple of 3.

    Example:
        >>> from jbsa.problems import deceptive3
        >>> round(float(deceptive3(6)([1, 1, 1, 0, 0, 0])), 3)
        1.9
    """
    return _blocks(n, [9, 8, 0, 10], scale=10)


def trap(n: int, k: int = 5) -> Unitation:
    """Blocks of k that score k when full, and otherwise `k - 1 - ones`.

    Args:
        n: A multiple of k.
        k: The size of a block.

    Example:
        >>> from jbsa.problems import trap
        >>> int(trap(10)([1] * 5 + [0] * 5))
        9
    """
    k = _order(n, k, 2)
    return _blocks(n, [*reversed(range(k)), k])


def cyclic_trap(n: int, k: int = 5) -> Unitation:
    """Traps in a ring, each sharing one variable with the next.

    Args:
        n: A multiple of k - 1, and at least k.
        k: The size of a block.

    Example:
        >>> from jbsa.problems import cyclic_trap
        >>> int(cyclic_trap(12).optimum)
        15
    """
    k = _order(n, k, 2)
    return _blocks(n, [*reversed(range(k)), k], cyclic=True)


def folded_trap(n: int, k: int = 6) -> Unitation:
    """Blocks that score 1 when uniform, and otherwise rise from 0 to 0.8 as they near half ones.

    Args:
        n: A multiple of k.
        k: The size of a block: even, and at least 4.

    Example:
        >>> from jbsa.problems import folded_trap
        >>> round(float(folded_trap(12)([0] * 9 + [1] * 3)), 3)
        1.8
    """
    k = _order(n, k, 4)
    if k % 2:
        raise ValueError(f"k must be even, not {k}")
    top = 5 * (k // 2 - 1)
    return _blocks(n, [top, *(4 * (min(ones, k - ones) - 1) for ones in range(1, k)), top], scale=top)


def hiff(n: int) -> Hiff:
    """Hierarchical if-and-only-if: each aligned, uniform block of size 1, 2, 4, ..., n scores its size.

    Args:
        n: A power of two.

    Example:
        >>> from jbsa.problems import hiff
        >>> int(hiff(4)([0, 0, 1, 1])), int(hiff(4).optimum)
        (8, 12)
    """
    n = num_variables(n)
    if n.bit_count() != 1:
        raise ValueError(f"n must be a power of two, not {n}")
    return Hiff(n=n, optimum=jnp.asarray(n * n.bit_length(), jnp.int32))


def nk(n: int, k: int = 4, seed: int = 0) -> HyperedgeSum:
    """An NK landscape: a table of random integers from 0 to 999 on each run of k + 1 consecutive variables.

    Runs do not wrap around, so there are n - k of them. The optimum comes from dynamic programming.

    Args:
        n: The number of variables.
        k: The number of neighbours, less than n.
        seed: Picks the tables.

    Example:
        >>> from jbsa.problems import nk
        >>> problem = nk(20)
        >>> bool(problem([1] * 20) < problem.optimum)
        True
    """
    n = num_variables(n)
    k = whole("k", k, 0, min(n - 1, 26))
    if (n - k) << (k + 1) > MAX_NK_ENTRIES:
        raise ValueError(f"n = {n:,} and k = {k} need more than {MAX_NK_ENTRIES:,} table entries")
    tables = np.random.default_rng(whole("seed", seed, 0)).integers(1000, size=(n - k, 2 ** (k + 1)))
    best = np.zeros(2**k, int)  # for each setting of the k variables shared with the next run
    for table in tables:
        best = (table + np.tile(best, 2)).reshape(-1, 2).max(1)
    return from_tables(Space(n), [np.arange(n - k)[:, None] + np.arange(k + 1)], [tables], "max", best.max())


def spin_glass(n: int, seed: int = 0) -> Quadratic:
    """`sum(J * s[i] * s[j])` over the edges of a square torus, with each J +1 or -1. Its optimum is not known.

    Args:
        n: A square number, at least 9.
        seed: Picks the couplings.

    Example:
        >>> from jbsa.problems import spin_glass
        >>> spin_glass(16).pairs.shape
        (32, 2)
    """
    n = num_variables(n)
    side = math.isqrt(n)
    if side * side != n or side < 3:
        raise ValueError(f"n must be a square number of at least 9, not {n}")
    grid = np.arange(n).reshape(side, side)
    edges = np.concatenate([np.stack([grid, np.roll(grid, -1, axis)], -1).reshape(n, 2) for axis in (0, 1)])
    couplings = np.random.default_rng(whole("seed", seed, 0)).choice([-1, 1], 2 * n)
    return ising(n, edges, couplings, sense="max")
