"""Fit a hypergraph to a table: one that the user already has, or the log of a run."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import checks, platform, reals, scores
from jbsa.core.compiled import compiled
from jbsa.core.lattice import Lattice
from jbsa.core.platform import Load
from jbsa.core.pytrees import lenient, select, take
from jbsa.core.space import Space
from jbsa.learning import design, model, regression
from jbsa.learning.design import BLOCK, CHUNK
from jbsa.learning.priors import knowledge_of
from jbsa.learning.surrogate import Hypergraph
from jbsa.learning.terms import Splits, Terms, scaling, sign_weights, splits_of
from jbsa.learning.values import levelled

_FOLDS = 6
_ENOUGH_TESTS = 64
_ROUNDS, _LAST_ROUNDS, _SETTLING = 10, 5, 3
_BETTER, _GOOD = 0.1, 0.8  # in accuracy: what a product must gain over a sum, and reach
_ROUNDING = 1e-4  # of the values' deviation
_MOST_ROWS = 1_000_000


class Fitted(NamedTuple):
    """value = origin + 2**unit * (the sum of the weights times the terms' signs)"""

    terms: Terms
    weights: Array
    errors: Array
    correlation: Array  # of the errors
    origin: Array  # a score
    unit: Array
    y: Array  # of each row, in the same units
    misses: Array  # of the prediction for each row that was held out; NaN for the others


@lenient
def fit_hypergraph(
    x: Any,
    y: Any,
    space: int | Space | None = None,
    *,
    prior: Hypergraph | Iterable[Iterable[Any]] | None = None,
    max_edges: int | None = None,
    sense: str = "max",
    seed: int | Array = 0,
) -> Hypergraph:
    """Learn which variables and values belong together from rows and their values. The rows need not be uniform.

    Accuracy is measured on sixths of the rows held out in turn, until 64 rows are tested. It can be jitted and vmapped.

    Args:
        x: Booleans, or 0 and 1, of shape (rows, n); or rows of `space`, also as a DataFrame.
        y: One value a row. Rows with NaN or infinite values are left out, as are a few that lie far beyond all others.
        space: The variables, unless they are bits.
        prior: An earlier `Hypergraph`, or groups of variables that are expected to interact.
        max_edges: Room for hyperedges; time grows with its cube. The default grows with the table.
        sense: Whether high ("max") or low ("min") values are good. It matters only if the result becomes a prior.
        seed: An integer or a PRNG key.

    >>> import jbsa, numpy as np
    >>> x = np.random.default_rng(0).random((300, 6)) < 0.5
    >>> graph = jbsa.fit_hypergraph(x, 3.0 * (x[:, 0] & x[:, 2]) + x[:, 5])
    >>> graph.groups, round(float(graph([1, 0, 1, 0, 0, 1])), 2)
    ([(0, 2), (5,)], 4.0)
    """
    if space is None and np.ndim(x) != 2:
        raise ValueError(f"x must have shape (rows, n), not {np.shape(x)}; for labels, pass space")
    space = Space.of(np.shape(x)[1] if space is None else space)
    splits = splits_of(space, required=True)
    x = space.encode(x, "x")
    checks.whole("the number of rows of x", len(x), 1, _MOST_ROWS)
    if np.shape(y) != (len(x),):
        raise ValueError(f"y must hold one real number for each of the {len(x)} rows of x, not shape {np.shape(y)}")
    told = scores.encode(y) if checks.is_traced(y) else reals.told_scores(y, None, len(x), "y")[0]
    if not checks.is_traced(told) and scores.is_valid(told).sum() < 4:
        raise ValueError("y must hold at least four finite values")
    capacity = None if max_edges is None else checks.whole("max_edges", max_edges, 1, 8192)
    known = knowledge_of(prior, space, Lattice.of(space), splits)
    told, key = scores.oriented(told, checks.one_of("sense", sense, ("max", "min"))), checks.prng_key("seed", seed)
    return fit_scores(key, space, x, told, sense, known and known.terms, known and known.links, capacity)


def fit_scores(
    key: Array,
    space: Space,
    x: Any,
    told: Any,
    sense: str = "max",
    first: Terms | None = None,
    links: Any = None,
    capacity: int | None = None,
    typical: np.ndarray | None = None,
    may_multiply: bool = True,
) -> Hypergraph:
    """`fit_hypergraph` for rows of indices and their scores. Only `typical` rows count towards the accuracy."""
    lattice, splits, count = Lattice.of(space), splits_of(space, required=True), len(x)
    traced = platform.under_trace(key, x, told)
    xp: Any = jnp if traced else np
    spare = (BLOCK << ((count - 1) // BLOCK).bit_length()) - count
    x, told = (
        xp.pad(x, [(0, spare), (0, lattice.n - space.n)]),
        xp.concatenate([told, np.tile(scores.INVALID, (spare, 1))]),
    )
    typical = np.pad(np.ones(count, bool) if typical is None else typical, (0, spare))
    if capacity is None:
        listed = 0 if first is None else len(first.valued)
        capacity = splits.size + max(
            min(count // 3, 32 * splits.size, space.size, 2048 - splits.size), 64, 3 * listed // 2
        )
        capacity = 2 * CHUNK << ((capacity - 1) // (2 * CHUNK)).bit_length()
    fitted = _fit(key, lattice, splits, x, told, typical, first, links, capacity)
    if traced:
        return _hypergraph(jnp, space, splits, fitted, sense)[0]
    graph = _expanded(space, splits, jax.device_get(fitted), sense)
    values = scores.decode(scores.oriented(told, sense), np.float64, np)
    signs = set(np.sign(values[scores.is_valid(told)]))
    if not may_multiply or not graph.accuracy < 1 - _BETTER or signs not in ({1}, {-1}):
        return graph
    logs = scores.encode_host(np.log(abs(values)).tolist())
    fitted = jax.device_get(_fit(key, lattice, splits, x, logs, typical, None, links, capacity))
    with np.errstate(all="ignore"):
        accuracy = float(_r_squared(np, values, values * np.expm1(np.ldexp(fitted.misses.astype(float), fitted.unit))))
    if not accuracy > max(graph.accuracy + _BETTER, _GOOD):
        return graph
    product = _expanded(space, splits, fitted, "max")
    return dataclasses.replace(product, sense=sense, link="exp" if signs == {1} else "-exp", accuracy=accuracy)


@compiled(8, options=Load.MODERATE)
def _fit(
    key: Array,
    lattice: Lattice,
    splits: Splits,
    x: Array,
    told: Array,
    typical: Array,
    first: Terms | None,
    links: Any,
    capacity: int,
) -> Fitted:
    usual = levelled(told, scores.is_valid(told)).usual
    origin, unit = told[usual.argmax()], jnp.where(usual, scores.exponent_of(told), -2048).max()
    y = jnp.where(usual, scores.difference(told, origin, unit), 0)
    largest = jnp.maximum(abs(y).max(), 1e-30)
    mean, spread = y.mean(where=usual), largest * jnp.maximum((y / largest).std(where=usual), 1e-6)
    data = design.data_of(splits, x, (y - mean) / spread, usual, len(x))
    order = jnp.argsort(jnp.where(usual & typical, jax.random.uniform(key, usual.shape, jnp.float32), 2))
    fold = jnp.zeros(len(x), jnp.int32).at[order].set(jnp.arange(len(x), dtype=jnp.int32) % _FOLDS)
    fold = design.in_blocks(jnp.where(usual & typical, fold, -1), data.y[0].size)
    folds = jnp.clip(-(-_ENOUGH_TESTS * _FOLDS // jnp.maximum((fold >= 0).sum(dtype=jnp.int32), 1)), 1, _FOLDS)
    splits = splits.with_chances(splits.answers(x).mean(0, jnp.float32, where=usual[:, None]))
    blank = model.blank(lattice, splits, capacity, first)
    # Where rows are not uniform, what a shrunken linear part leaves over would be credited to other terms.
    blank = blank._replace(trust=jnp.where(blank.trust > 0, jnp.maximum(blank.trust, 0.999), 0))

    def signs_of(fitted: model.Model) -> Array:
        return sign_weights(scaling(splits, fitted.terms), fitted.confident_weights)

    def fit(index: Array, carry: tuple[model.Model, Array]) -> tuple[model.Model, Array]:
        """Without each fold in turn, and last with every row."""
        last = index == folds
        held = (fold == index) & ~last
        own = data._replace(
            y=jnp.where(held, 0, data.y), valid=data.valid & ~held, rows=data.rows - held.sum(dtype=jnp.float32)
        )
        start = select(last, carry[0], blank)
        rounds = jnp.where(last, _LAST_ROUNDS, _ROUNDS).astype(jnp.int32)
        fitted = model.revise(
            jax.random.fold_in(key, index), start, own, lattice, splits, regression.exact_fit, links, rounds, _SETTLING
        )[0]
        return fitted, jnp.where(held, design.predict(data, fitted.terms, fitted.used, signs_of(fitted)), carry[1])

    fitted, predicted = lax.fori_loop(jnp.int32(0), folds + 1, fit, (blank, data.y))
    tested = (fold >= 0) & (fold < folds)
    weights = signs_of(fitted)
    weights = (spread * jnp.where(abs(weights) > _ROUNDING, weights, 0)).at[0].add(mean)
    covariance = regression.sign_covariance(data, splits, fitted.terms, fitted.trust, fitted.errors)
    errors = jnp.sqrt(jnp.maximum(covariance.diagonal(), 1e-30))
    correlation = covariance / errors / errors[:, None]
    misses = jnp.where(tested, spread * (predicted - data.y), jnp.nan).swapaxes(1, 2).ravel()
    return Fitted(fitted.terms, weights, spread * errors, correlation, origin, unit, jnp.where(usual, y, 0), misses)


def _r_squared(xp: Any, values: Any, misses: Any) -> Any:
    """Over the rows whose miss is not NaN."""
    tested = ~xp.isnan(misses)
    count, values = xp.maximum(tested.sum(), 1), xp.where(tested, values, 0)
    scale = xp.maximum(abs(values).max(), 1e-37)
    total = (xp.where(tested, (values - values.sum() / count) / scale, 0) ** 2).sum()
    missed = (xp.where(tested, misses / scale, 0) ** 2).sum()
    return xp.where((total > 0) & (count >= 4), 1 - missed / xp.maximum(total, 1e-37), np.nan)


def _expanded(space: Space, splits: Splits, fitted: Fitted, sense: str) -> Hypergraph:
    graph, order = _hypergraph(np, space, splits, fitted, sense)
    order = order[: len(graph.factors)]
    return graph.expanded(np.asarray(fitted.correlation)[np.ix_(order, order)])


def _hypergraph(xp: Any, space: Space, splits: Splits, fitted: Fitted, sense: str) -> tuple[Hypergraph, Any]:
    """In the user's units, with NumPy or JAX, and the term that each hyperedge was.

    The sign of a hyperedge with values is twice its product less 1.
    """
    real = np.float64 if xp is np else jnp.result_type(float)
    unit, sign = xp.ldexp(xp.ones((), real), xp.clip(fitted.unit - 1, -1074, 1023)), 1 if sense == "max" else -1
    weights, errors = (2 * unit * part.astype(real) for part in (sign * fitted.weights, fitted.errors))
    answers, valued = fitted.terms
    offset = sign * scores.decode(fitted.origin, real, xp) + weights[0] - xp.where(valued, weights, 0).sum()
    owner, low, high = (
        xp.asarray(np.append(part, np.int32(pad)))[answers // 2]
        for part, pad in zip(splits, (space.n, 0, 0), strict=False)
    )
    plain_yes = valued[:, None] & (xp.asarray(np.pad(space.sizes, (0, 1)))[owner] == 2)
    spans = xp.where(
        (answers % 2 == 1)[..., None],
        xp.stack([low, high + plain_yes], 2),
        xp.stack([0 * low, xp.maximum(low - 1, 0)], 2),
    )
    weights = xp.where(owner[:, 0] < space.n, weights * (1 + valued), 0)
    columns = (
        xp.where(weights[:, None] != 0, owner, space.n),
        xp.where(weights[:, None, None] != 0, spans, 0),
        weights,
        errors * (1 + valued),
    )
    order = xp.argsort(-abs(weights))
    edges, spans, weights, errors = take(columns, order)
    graph = Hypergraph(
        n=space.n,
        _space=space,
        sense=sense,
        edges=edges,
        _spans=spans,
        weights=weights,
        errors=errors,
        offset=offset,
        accuracy=_r_squared(xp, fitted.y, fitted.misses),
    )
    return graph, order
