"""Problems whose terms join at most two variables: Max-Cut, QUBO and Ising."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jbsa.core.checks import is_traced, num_variables, one_of
from jbsa.problems.base import SENSES
from jbsa.problems.dense import DENSE_SHARE, dense_qubo, from_pairs, is_dense
from jbsa.problems.exact import as_array, as_indices, as_weights, reach
from jbsa.problems.precision import precision_of
from jbsa.problems.sparse import Quadratic, sparse_quadratic


def maxcut(n: int, edges: Any, weights: Any = None) -> Quadratic:
    """Maximise the total weight of the edges whose ends differ.

    Args:
        n: The number of vertices.
        edges: Pairs of vertices, counted from 0. Repeated edges add up, and a loop is never cut.
        weights: One for each edge, 1 by default. They may be traced.

    Example:
        >>> from jbsa.problems import maxcut
        >>> int(maxcut(3, [(0, 1), (1, 2), (0, 2)], [5, 1, 2])([1, 0, 0]))
        7
    """
    n = num_variables(n)
    edges = _edges(edges, n)
    weights = as_weights("weights", np.ones(len(edges), int) if weights is None else weights, (len(edges),))
    return from_entries("weights", "cut", n, edges, weights, sense="max")


def qubo(matrix: Any, *, offset: Any = 0, sense: str = "min") -> Quadratic:
    """The function `x' Q x + offset`.

    Args:
        matrix: A square NumPy, JAX or SciPy sparse matrix Q. Both triangles count. It may be traced.
        offset: A constant.
        sense: "min" or "max".

    Example:
        >>> from jbsa.problems import qubo
        >>> qubo([[-1, 3], [0, -2]])([[0, 1], [1, 1]]).tolist()
        [-2, 0]
    """
    if isinstance(matrix, dict) and not scipy.sparse.issparse(matrix):
        raise TypeError("matrix must be an array; for a dict of pairs, use the sampler of jbsa.adapters.dimod")
    sparse = scipy.sparse.issparse(matrix)
    if sparse:
        matrix = matrix.tocoo()
    else:  # an array is checked a few rows at a time, to save memory
        matrix = as_array("matrix", matrix) if _is_concrete_array(matrix) else as_weights("matrix", matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
        raise ValueError(f"matrix must be square and not empty, but has shape {matrix.shape}")
    n = num_variables(matrix.shape[0])
    if sparse:
        entries, weights = np.stack([matrix.row, matrix.col], 1), as_weights("matrix", matrix.data)
    elif is_traced(matrix) or is_dense(matrix):
        return dense_qubo(matrix, as_weights("offset", offset, ()), one_of("sense", sense, SENSES))
    else:
        entries = np.argwhere(matrix)
        weights = as_weights("matrix", matrix[entries[:, 0], entries[:, 1]])
    return from_entries("the entries of matrix", "binary", n, entries, weights, offset=offset, sense=sense)


def _is_concrete_array(matrix: Any) -> bool:
    return hasattr(matrix, "shape") and not is_traced(matrix) and np.asarray(matrix).dtype.kind in "biuf"


def ising(n: int, edges: Any, couplings: Any, fields: Any = None, *, offset: Any = 0, sense: str = "min") -> Quadratic:
    """The energy `sum(J[e] * s[i] * s[j]) + sum(h[i] * s[i]) + offset` of the spins `s = 2x - 1`.

    Args:
        n: The number of spins.
        edges: Pairs of spins, counted from 0. Repeated edges add up.
        couplings: J, one for each edge. They may be traced.
        fields: h, one for each spin, 0 by default. They may be traced.
        offset: A constant.
        sense: "min" or "max".

    Example:
        >>> from jbsa.problems import ising
        >>> int(ising(2, [(0, 1)], [3], fields=[1, 0])([0, 1]))
        -4
    """
    n = num_variables(n)
    edges = _edges(edges, n)
    couplings = as_weights("couplings", couplings, (len(edges),))
    fields = None if fields is None else as_weights("fields", fields, (n,))
    return from_entries("couplings and fields", "spin", n, edges, couplings, fields, offset=offset, sense=sense)


def _edges(edges: Any, n: int) -> np.ndarray:
    array = as_indices("edges", edges, 0, n - 1)
    if array.shape != (0,) and (array.ndim != 2 or array.shape[1] != 2):
        raise ValueError(f"edges must have shape (m, 2), not {array.shape}")
    return array.reshape(-1, 2)


def from_entries(
    name: str, form: str, n: int, entries: np.ndarray, weights: Any, linear: Any = None, *, offset: Any = 0, sense: str
) -> Quadratic:
    """Build from checked rows `(i, j)`, in any order and with repeats, and weights from `as_weights`."""
    one_of("sense", sense, SENSES)
    parts = [weights, np.zeros(n, int) if linear is None else linear, as_weights("offset", offset, ())]
    traced = is_traced(parts)
    if traced:
        dtype = precision_of(name, *parts).dtype
    else:
        reach(name, *parts, either_sign=form == "spin")  # so that merging cannot wrap
        dtype = np.result_type(*parts)
    weights, linear, offset = (part.astype(dtype) for part in parts)

    def add(base: Any, index: np.ndarray, values: Any) -> Any:
        if traced:
            return jnp.asarray(base).at[index].add(values)
        np.add.at(base, index, values)
        return base

    low, high = entries.min(1).astype(np.int64), entries.max(1)
    loop = low == high
    keys, slot = np.unique((low * n + high)[~loop], return_inverse=True)
    couplings = add(np.zeros(len(keys), dtype), slot, weights[~loop])
    if form == "binary":
        linear = add(linear, low[loop], weights[loop])
    elif form == "spin":
        offset = offset + weights[loop].sum(dtype=dtype)
    precision = precision_of(name, couplings, linear, offset, either_sign=form == "spin")
    build = from_pairs if 2 * len(keys) > DENSE_SHARE * n * n else sparse_quadratic
    return build(precision, form, sense, np.stack(np.divmod(keys, n), 1), couplings, linear, offset)
