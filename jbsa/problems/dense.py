"""A quadratic problem that is stored as one matrix, for its values and its sweeps alike."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.checks import is_traced
from jbsa.core.pytrees import pytree
from jbsa.mcmc.target import Target, narrowest
from jbsa.mcmc.targets.matrix import Dense, padded_size
from jbsa.problems.exact import as_weights, reach, total
from jbsa.problems.precision import Precision, available, precision_of, sample_of, whole_loss_type
from jbsa.problems.sparse import FORMS, Quadratic, shared_fields

DENSE_SHARE = 0.3  # of a matrix's entries, above which matmuls beat gathers
_NAME = "the entries of matrix"
_ENTRIES_AT_ONCE = 2**17
_ROWS_AT_ONCE = (8, 4, 2, 1)
_EXACT_IN_FLOAT32 = 2**24


@pytree
class DenseQuadratic(Quadratic):
    """Its `pairs` and `couplings` are worked out on the host when asked for.

    Attributes:
        matrix: Symmetric with a zero diagonal, padded with zeros, and in the narrowest type that holds it.
        listed: The pairs, if they were given as a list.
    """

    matrix: Array
    listed: Array | None = None

    @property
    def pairs(self) -> np.ndarray:
        return np.asarray(np.argwhere(np.triu(self.matrix)) if self.listed is None else self.listed, np.int32)

    @property
    def couplings(self) -> np.ndarray:
        return np.asarray(self.matrix)[tuple(self.pairs.T)].astype(self.linear.dtype)

    @property
    def sweep_work(self) -> int:
        return self.matrix.size + 400 * self.n

    def square(self) -> np.ndarray:
        return np.asarray(self.matrix)[: self.n, : self.n]

    def target(self, rough: bool = False) -> Target:
        form, dtype = FORMS[self.form], available(self._loss_type(rough))
        linear = jnp.pad(self.linear, (0, len(self.matrix) - self.n)).astype(dtype)
        if form.site:
            linear += form.site * lax.map(lambda rows: rows.sum(1, dtype=dtype), self._bands()).ravel()
        factor = self.sign * form.pair
        return Dense(
            dtype=dtype, unit=form.unit, n=self.n, matrix=self.matrix, factor=factor, linear=self.sign * linear
        )

    def _bands(self) -> Array:
        size = len(self.matrix)
        return self.matrix.reshape(-1, next(rows for rows in _ROWS_AT_ONCE if size % rows == 0), size)

    def _pair_sum(self, x: Array) -> Array:
        """Row after row, since a matmul would add floats in an order that depends on the batch."""
        bands, dtype = self._bands(), self.linear.dtype
        _, height, size = bands.shape
        x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, size - self.n)])

        def add(band: Array, sums: Array) -> Array:
            for k, weights in enumerate(bands[band].astype(dtype)):
                row = band * height + k
                upper = jnp.where(jnp.arange(size) > row, weights, 0)
                sums += self._terms(lax.dynamic_slice_in_dim(x, row, 1, -1), x, upper)
            return sums

        return total(lax.fori_loop(0, len(bands), add, jnp.zeros(x.shape, dtype)))


def _slices(n: int) -> Iterator[slice]:
    height = max(_ENTRIES_AT_ONCE // n, 1)
    return (slice(first, min(first + height, n)) for first in range(0, n, height))


def is_dense(matrix: np.ndarray) -> bool:
    joined = sum(np.count_nonzero((matrix[rows] != 0) | (matrix.T[rows] != 0)) for rows in _slices(len(matrix)))
    return bool(joined - np.count_nonzero(matrix.diagonal()) > DENSE_SHARE * matrix.size)


def dense_qubo(matrix: Any, offset: Any, sense: str) -> DenseQuadratic:
    """`x' Q x + offset`. A concrete Q is read a few rows at a time, so that no copy of it is made but the one kept."""
    n = len(matrix)
    if is_traced((matrix, offset)):
        matrix = as_weights("matrix", matrix)
        precision = precision_of(_NAME, matrix, offset)
        matrix = jnp.asarray(matrix.astype(precision.dtype))
        joined: Any = jnp.pad(jnp.where(jnp.eye(n, dtype=bool), 0, matrix + matrix.T), (0, padded_size(n) - n))
        return _built(precision, "binary", sense, joined, matrix.diagonal(), offset)

    def joined_rows(rows: slice) -> np.ndarray:
        sides = as_weights("matrix", matrix[rows]), as_weights("matrix", matrix.T[rows])
        reach(_NAME, sides[0])
        both = sides[0] + sides[1]
        np.fill_diagonal(both[:, rows], 0)
        return both

    linear, samples, extremes = as_weights("matrix", matrix.diagonal()), [], []
    for rows in _slices(n):
        upper = np.triu(both := joined_rows(rows), rows.start)
        upper = as_weights("matrix", upper)  # halves may have added up to whole numbers
        samples += [sample_of(both), np.ravel([upper.max(), upper.min()])]
        extremes += [np.array([reach(_NAME, upper.clip(min=0)), -reach(_NAME, upper.clip(max=0))])]
    sample = np.concatenate(samples)
    precision = precision_of(_NAME, sample, linear, offset, extremes=[*extremes, linear, offset])
    joined = _blank(n, sample, precision)
    for rows in _slices(n):
        joined[rows, :n] = joined_rows(rows)
    return _built(precision, "binary", sense, joined, linear, offset)


def from_pairs(
    precision: Precision, form: str, sense: str, pairs: np.ndarray, couplings: Any, linear: Any, offset: Any
) -> DenseQuadratic:
    """Build from distinct pairs."""
    n, (low, high) = len(linear), pairs.T
    if is_traced(couplings):
        upper = jnp.zeros((padded_size(n),) * 2, couplings.dtype).at[low, high].set(couplings)
        joined: Any = upper + upper.T
    else:
        joined = _blank(n, couplings, precision)
        joined[low, high] = joined[high, low] = couplings
    problem = _built(precision, form, sense, joined, linear, offset)
    return dataclasses.replace(problem, listed=jnp.asarray(pairs.astype(np.int32)))


def _blank(n: int, weights: np.ndarray, precision: Precision) -> np.ndarray:
    """Zeros that start on a cache line, so that JAX on a CPU can use them without a copy."""
    dtype = narrowest(abs(weights).max(), precision.dtype) if precision.dtype.kind == "i" else precision.dtype
    size = padded_size(n)
    room = np.zeros(size * size * dtype.itemsize + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][: len(room) - 64].view(dtype).reshape(size, size)


def _built(precision: Precision, form: str, sense: str, matrix: Any, linear: Any, offset: Any) -> DenseQuadratic:
    loss_type = precision.real
    if precision.dtype.kind == "i" and not is_traced((matrix, linear)):
        sizes = max(abs(matrix[rows].astype(float)).sum(1).max() for rows in _slices(len(matrix)))
        largest = float(abs(linear).max()) + sizes
        fits = 3 * largest < _EXACT_IN_FLOAT32
        loss_type = np.dtype(np.float32) if fits else whole_loss_type(largest, precision.dtype)
    return DenseQuadratic(
        **shared_fields(precision, form, sense, linear, offset),
        loss_type=loss_type,
        matrix=precision.stored(matrix, matrix.dtype),
    )
