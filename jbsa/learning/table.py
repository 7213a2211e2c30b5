"""Fit a hypergraph to a table that the user already has."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax import Array

from jbsa.core import checks, scores
from jbsa.learning import archive, model, regression
from jbsa.learning.surrogate import Hypergraph, hypergraph_of, knowledge_of

_HELD_OUT = 0.15
_ROUNDS = 8
_MOST_ROWS = 1_000_000


def fit_hypergraph(
    x: Any,
    y: Any,
    *,
    prior: Hypergraph | Iterable[Iterable[int]] | None = None,
    max_edges: int | None = None,
    sense: str = "max",
    seed: int | Array = 0,
) -> Hypergraph:
    """Learn which variables belong together from bit strings and their values. The rows need not be uniform.

    Accuracy is measured on 15% of the rows, which join the fit afterwards.

    Args:
        x: Booleans, or 0 and 1, of shape (rows, n).
        y: One value a row. Rows with NaN or infinite values are left out.
        prior: An earlier `Hypergraph`, or groups of variables that are expected to interact.
        max_edges: Room for hyperedges; time grows with its cube. The default grows with the table, up to 2,048.
        sense: Whether high ("max") or low ("min") values are good. It matters only if the result becomes a prior.
        seed: An integer or a PRNG key.

    >>> import jbsa, numpy as np
    >>> x = np.random.default_rng(0).random((300, 6)) < 0.5
    >>> graph = jbsa.fit_hypergraph(x, 3.0 * (x[:, 0] & x[:, 2]) + x[:, 5])
    >>> graph.groups, round(float(graph([1, 0, 1, 0, 0, 1])), 2)
    ([(0, 2), (5,)], 4.0)
    """
    if np.ndim(x) != 2:
        raise ValueError(f"x must have shape (rows, n), not {np.shape(x)}")
    n = checks.whole("the number of columns of x", np.shape(x)[1], 1, model.MAX_VARIABLES)
    x = checks.bit_rows("x", x, n)
    checks.whole("the number of rows of x", len(x), 1, _MOST_ROWS)
    y = np.asarray(y)
    if y.shape != (len(x),) or y.dtype.kind not in "biuf":
        raise ValueError(f"y must hold one real number for each of the {len(x)} rows of x, not {y.dtype} {y.shape}")
    told = scores.oriented(scores.encode_host(y.tolist()), checks.one_of("sense", sense, ("max", "min")))
    if scores.is_valid(told).sum() < 4:
        raise ValueError("y must hold at least four finite values")
    capacity = None if max_edges is None else checks.whole("max_edges", max_edges, 1, 8192)
    return fit_scores(checks.prng_key("seed", seed), x, told, knowledge_of(prior, n), capacity, sense)


def fit_scores(
    key: Array,
    x: np.ndarray,
    told: np.ndarray,
    known: model.Knowledge | None = None,
    capacity: int | None = None,
    sense: str = "max",
) -> Hypergraph:
    """`fit_hypergraph` for checked rows and their scores."""
    (rows, n), valid = x.shape, np.flatnonzero(scores.is_valid(told))
    valid = np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(valid)
    held = np.isin(np.arange(rows), valid[: max(int(_HELD_OUT * len(valid)), 2)])
    blank = _blank(n, capacity or min(n + max(rows // 3, 64), 2 ** min(n, 11), 32 * n), known)
    fitted, accuracy = _fit(key, blank, known, x, told, held, _ROUNDS)
    return hypergraph_of(_fit(key, fitted, known, x, told, np.zeros(rows, bool), 2)[0], accuracy, sense)


_blank = jax.jit(model.blank, static_argnums=(0, 1))


@jax.jit
def _fit(
    key: Array, fitted: model.Model, known: model.Knowledge | None, x: Array, told: Array, held: Array, rounds: Array
) -> tuple[model.Model, Array]:
    def store(rows: Array) -> archive.Archive:
        return archive.add(archive.empty(x.shape[1], len(x)), x, jax.numpy.where(rows[:, None], told, scores.INVALID))

    fitted = model.revise(key, fitted, archive.data_of(store(~held)), regression.exact_fit, known, rounds)
    return fitted, model.accuracy(fitted, store(held))
