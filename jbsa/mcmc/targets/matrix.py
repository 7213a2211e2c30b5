"""Pair terms on a dense graph: one matmul gives the fields of a block of variables, which then flip one by one."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.indexing import entry, rows_of, with_rows
from jbsa.core.platform import on_accelerator
from jbsa.mcmc.target import Target, Thresholds, is_allowed

_BLOCK = 32  # the bits of a word


def padded_size(n: int) -> int:
    return n + -n % min(n, _BLOCK)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dense(Target):
    """To raise `unit * (linear @ x + factor * x @ matrix @ x / 2)`. The matrix is the problem's own, and not a copy."""

    n: int
    matrix: Array  # symmetric, with a zero diagonal, of the padded size
    factor: int
    linear: Array

    @property
    def rows(self) -> int:
        return len(self.matrix)

    def init(self, x: Array) -> Array:
        # Bytes multiply far faster than floats: on an accelerator as bfloat16, in which they are exact.
        dtype = self.dtype if self.matrix.dtype != jnp.int8 else jnp.bfloat16 if on_accelerator() else jnp.int8
        return jnp.pad(x, [(0, self.rows - self.n), (0, 0)]).astype(dtype)

    def position(self, chains: Array) -> Array:
        return chains[: self.n] > 0

    def rows_moving(self, variables: Array) -> Array:
        return jnp.pad(variables, (0, self.rows - self.n))

    def losses(self, chains: Array) -> Array:
        size = min(self.rows, _BLOCK)
        fields = lax.map(lambda first: self._fields(chains, first, size), jnp.arange(0, self.rows, size))
        return jnp.where(chains > 0, 1, -1) * fields.reshape(chains.shape)

    def sweep(self, chains: Array, thresholds: Thresholds) -> Array:
        size = min(self.rows, _BLOCK)

        def update(block: Array, chains: Array) -> Array:
            first = block * size
            inner = self.factor * lax.dynamic_slice(self.matrix, (first, first), (size, size)).astype(self.dtype)
            own, allowed = rows_of(chains, first, size), thresholds(first, size)
            flips = _flips_unrolled if on_accelerator() else _flips_in_a_loop
            made = flips(own > 0, self._fields(chains, first, size), inner, allowed)
            return with_rows(chains, first, jnp.where(made, 1 - own, own))

        return lax.fori_loop(0, self.rows // size, update, chains)

    def _fields(self, chains: Array, first: Array, size: int) -> Array:
        weights = rows_of(self.matrix, first, size).astype(chains.dtype)
        sums = jnp.int32 if chains.dtype == jnp.int8 else self.dtype
        pulls = jnp.matmul(weights, chains, precision="highest", preferred_element_type=sums).astype(self.dtype)
        return self.factor * pulls + rows_of(self.linear, first, size)[:, None]


def _flips_in_a_loop(is_set: Array, fields: Array, inner: Array, allowed: Array) -> Array:
    def flip(k: Array, changes: Array) -> Array:
        field = entry(fields, k) + (entry(inner, k)[:, None] * changes).sum(0, dtype=fields.dtype)
        change = jnp.where(entry(is_set, k), -1, 1).astype(fields.dtype)
        return with_rows(changes, k, jnp.where(is_allowed(-change * field, entry(allowed, k)), change, 0)[None])

    return lax.fori_loop(0, len(fields), flip, jnp.zeros_like(fields)) != 0


def _flips_unrolled(is_set: Array, fields: Array, inner: Array, allowed: Array) -> Array:
    """The flips so far are the bits of one word a chain, so that XLA makes a single kernel of them all."""
    changes = jnp.where(is_set, -1, 1).astype(fields.dtype)
    made, bits = jnp.zeros(fields.shape[1], jnp.uint32), np.uint32(1) << np.arange(len(fields), dtype=np.uint32)
    steps: list[Array] = []
    for k, bit in enumerate(bits):
        weights = jnp.unstack(inner[k])
        field = sum((weight * step for weight, step in zip(weights, steps, strict=False)), fields[k])
        made |= jnp.where(is_allowed(-changes[k] * field, allowed[k]), bit, 0)
        steps.append(jnp.where(made & bit != 0, changes[k], 0))
    return lax.optimization_barrier(made)[None] & bits[:, None] != 0
