"""Fit a hypergraph to a table: one that the user already has, or the log of a run."""

import dataclasses
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import checks, platform
from jbsa.core.compiled import compiled
from jbsa.core.hash_rng import HashRng
from jbsa.core.linalg import dot
from jbsa.core.platform import Load
from jbsa.core.pytrees import concatenate, lenient, select, take
from jbsa.core.types import AnyArray, Count, Key, Mask, Rows
from jbsa.data import numbers
from jbsa.data.levelling import levelled
from jbsa.data.outcomes import NO_EXPONENT, Outcomes
from jbsa.models.hyperedges import design, regression
from jbsa.models.hyperedges import model as models
from jbsa.models.hyperedges.design import BLOCK, CHUNK, Data, PerRow
from jbsa.models.hyperedges.model import Model
from jbsa.models.hyperedges.priors import Groups, by_variable, knowledge_of
from jbsa.models.hyperedges.terms import Scaling, Terms
from jbsa.models.hypergraph import Hypergraph
from jbsa.space.domain import Domain
from jbsa.space.space import Space
from jbsa.space.splits import Splits

_FOLDS = 6
_ENOUGH_TESTS = 64
_ROUNDS, _LAST_ROUNDS, _SETTLING = 10, 5, 3
_BETTER, _GOOD = 0.1, 0.8  # in accuracy: what a product must gain over a sum, and reach
_ROUNDING = 1e-4  # of the values' deviation
_QUICK_SIZE = 2**17  # rows times terms
_MOST_ROWS = 1_000_000


class Fitted(NamedTuple):
    """A fitted model: value = origin + 2**unit * (the sum of the weights times the terms' signs).

    Attributes:
        correlation: Of the weights' errors.
        y: The value of each row, in the same units.
        misses: The error of the prediction for each row that was held out; NaN for the others.
    """

    terms: Terms
    weights: Array
    errors: Array
    correlation: Array
    origin: Outcomes
    unit: Array
    y: Array
    misses: Array


@lenient
def fit_hypergraph(
    x: Any,
    y: Any,
    space: int | Space | None = None,
    *,
    prior: Hypergraph | Groups | None = None,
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
    domain = Domain.of(space)
    domain.required_splits()
    x = space.encode(x, "x")
    checks.whole("the number of rows of x", len(x), 1, _MOST_ROWS)
    if np.shape(y) != (len(x),):
        raise ValueError(f"y must hold one real number for each of the {len(x)} rows of x, not shape {np.shape(y)}")
    outcomes = Outcomes.of(y) if checks.is_traced(y) else numbers.outcomes_of_columns(y, None, len(x), "y")[0]
    if not checks.is_traced(outcomes) and outcomes.is_valid.sum() < 4:
        raise ValueError("y must hold at least four finite values")
    known = knowledge_of(prior, space, domain)
    return fit_outcomes(
        checks.prng_key("seed", seed),
        space,
        domain.to_rows(x),
        outcomes.oriented(checks.one_of("sense", sense, ("max", "min"))),
        sense,
        known_terms=known and known.terms,
        known_links=known and known.links,
        capacity=None if max_edges is None else checks.whole("max_edges", max_edges, 1, 8192),
    )


def fit_outcomes(
    key: Key,
    space: Space,
    rows: AnyArray,
    outcomes: Outcomes,
    sense: str = "max",
    *,
    known_terms: Terms | None = None,
    known_links: AnyArray | None = None,
    capacity: int | None = None,
    is_typical: AnyArray | None = None,
    may_multiply: bool = True,
) -> Hypergraph:
    """`fit_hypergraph` for rows of the space's `Domain`. Only typical rows count towards the accuracy."""
    domain = Domain.of(space)
    splits = domain.required_splits()
    is_traced = platform.under_trace(key, rows, outcomes)
    count = len(rows)
    spare = (BLOCK << ((count - 1) // BLOCK).bit_length()) - count
    rows = concatenate(rows, np.zeros((spare, domain.width), np.int32))
    outcomes = concatenate(outcomes, Outcomes.invalid(spare))
    is_typical = np.pad(np.ones(count, bool) if is_typical is None else is_typical, (0, spare))
    capacity = capacity or _usual_capacity(count, space, splits, known_terms)
    # A small fit runs for a moment, so it is better compiled quickly than well.
    fit = _quick_fit if len(rows) * capacity <= _QUICK_SIZE else _long_fit

    fitted = fit(capacity, key, domain, splits, rows, outcomes, is_typical, known_terms, known_links)
    splits = by_variable(splits, domain)
    if is_traced:
        return _hypergraph(jnp, space, splits, fitted, sense)[0]
    graph = _expanded(space, splits, jax.device_get(fitted), sense)

    # Effects that multiply are a sum in the logarithm.
    values = outcomes.values(np.float64, sense)
    signs = set(np.sign(values[outcomes.is_valid]))
    if not may_multiply or not graph.accuracy < 1 - _BETTER or signs not in ({1}, {-1}):
        return graph
    logs = Outcomes.of_numbers(np.log(abs(values)).tolist())
    fitted = jax.device_get(fit(capacity, key, domain, domain.splits(), rows, logs, is_typical, None, known_links))
    with np.errstate(all="ignore"):
        accuracy = float(_r_squared(np, values, values * np.expm1(np.ldexp(fitted.misses.astype(float), fitted.unit))))
    if not accuracy > max(graph.accuracy + _BETTER, _GOOD):
        return graph
    product = _expanded(space, splits, fitted, "max")
    return dataclasses.replace(product, sense=sense, link="exp" if signs == {1} else "-exp", accuracy=accuracy)


def _usual_capacity(num_rows: int, space: Space, splits: Splits, known: Terms | None) -> int:
    """Room for a term for every three rows, as one of a few round sizes."""
    for_rows = min(num_rows // 3, 32 * splits.size, space.size, 2048 - splits.size)
    wanted = splits.size + max(for_rows, 64, 0 if known is None else 3 * known.size // 2)
    return 2 * CHUNK << ((wanted - 1) // (2 * CHUNK)).bit_length()


class _Fitting(NamedTuple):
    """The model, its root covariance as in `regression.Fit`, and the prediction for each row that was held out."""

    model: Model
    root_covariance: Array | None
    predicted: PerRow


def _fit(
    capacity: int,
    key: Key,
    domain: Domain,
    splits: Splits,
    rows: Rows,
    outcomes: Outcomes,
    is_typical: Mask,
    known_terms: Terms | None,
    known_links: Array | None,
) -> Fitted:
    """Fit without each fold in turn, to measure the accuracy, and last with every row."""
    usual = levelled(outcomes, outcomes.is_valid).usual
    origin = outcomes[usual.argmax()]
    unit = jnp.where(usual, outcomes.exponent, NO_EXPONENT).max()
    y = jnp.where(usual, outcomes.minus(origin, unit), 0)
    largest = jnp.maximum(abs(y).max(), 1e-30)
    mean = y.mean(where=usual)
    spread = largest * jnp.maximum((y / largest).std(where=usual), 1e-6)
    data = Data.of(splits, rows, (y - mean) / spread, usual, len(rows))

    is_testable = usual & is_typical
    order = jnp.argsort(jnp.where(is_testable, HashRng(key).uniform(len(rows)), 2))
    fold = jnp.zeros(len(rows), jnp.int32).at[order].set(np.arange(len(rows), dtype=np.int32) % _FOLDS + 1)
    fold = data.blocked(jnp.where(is_testable, fold, 0)) - 1
    num_folds = jnp.clip(-(-_ENOUGH_TESTS * _FOLDS // jnp.maximum(is_testable.sum(dtype=jnp.int32), 1)), 1, _FOLDS)

    splits = splits.with_chances(splits.answers(rows).mean(0, jnp.float32, where=usual[:, None]))
    blank = models.init(domain, splits, capacity, known_terms)
    # Where rows are not uniform, what a shrunken linear part leaves over would be credited to other terms.
    blank = blank._replace(shrinkage=jnp.where(blank.shrinkage > 0, jnp.maximum(blank.shrinkage, 0.999), 0))

    def fit_fold(number: Count, fitting: _Fitting) -> _Fitting:
        is_last = number == num_folds
        is_held = (fold == number) & ~is_last
        own = data._replace(
            y=jnp.where(is_held, 0, data.y),
            valid=data.valid & ~is_held,
            num_rows=data.num_rows - is_held.sum(dtype=jnp.float32),
        )
        rounds = jnp.where(is_last, _LAST_ROUNDS, _ROUNDS).astype(jnp.int32)

        def fit_and_grow(index: Count, fitting: _Fitting) -> _Fitting:
            model, fit = models.fit(fitting.model, own, splits, regression.cholesky_fit)
            rng = HashRng(key, number * (_ROUNDS + 1) + index)
            settles = index >= rounds - _SETTLING
            grow = partial(models.grow, rng, model, fit, own, domain, splits, known_links, settles)
            model = lax.cond(index < rounds, lambda: grow()[0], lambda: model)
            return fitting._replace(model=model, root_covariance=fit.root_covariance)

        start = fitting._replace(model=select(is_last, fitting.model, blank))
        end = lax.fori_loop(jnp.int32(0), rounds + 1, fit_and_grow, start)
        predicted = design.predict(data, end.model.terms, end.model.used, end.model.sign_weights(splits))
        return end._replace(predicted=jnp.where(is_held, predicted, fitting.predicted))

    start = _Fitting(blank, jnp.zeros((blank.terms.size, blank.terms.size), jnp.float32), data.y)
    model, root_covariance, predicted = lax.fori_loop(jnp.int32(0), num_folds + 1, fit_fold, start)
    weights = model.sign_weights(splits)
    weights = (spread * jnp.where(abs(weights) > _ROUNDING, weights, 0)).at[0].add(mean)
    # Terms that overlap are sure only together.
    root_covariance = jax.vmap(Scaling.of(splits, model.terms).sign_weights)(root_covariance)
    covariance = dot(root_covariance.T, root_covariance)
    errors = jnp.sqrt(jnp.maximum(covariance.diagonal(), 1e-30))
    misses = design.unblocked(jnp.where((fold >= 0) & (fold < num_folds), spread * (predicted - data.y), jnp.nan))
    return Fitted(model.terms, weights, spread * errors, covariance / errors / errors[:, None], origin, unit, y, misses)


_quick_fit = compiled(0, options=Load.BRIEF)(_fit)
_long_fit = compiled(0, options=Load.MODERATE)(_fit)


def _r_squared(xp: ModuleType, values: AnyArray, misses: AnyArray) -> AnyArray:
    """Over the rows whose miss is not NaN."""
    is_tested = ~xp.isnan(misses)
    count = xp.maximum(is_tested.sum(), 1)
    values = xp.where(is_tested, values, 0)
    scale = xp.maximum(abs(values).max(), 1e-37)
    total = (xp.where(is_tested, (values - values.sum() / count) / scale, 0) ** 2).sum()
    missed = (xp.where(is_tested, misses / scale, 0) ** 2).sum()
    return xp.where((total > 0) & (count >= 4), 1 - missed / xp.maximum(total, 1e-37), np.nan)


def _expanded(space: Space, splits: Splits, fitted: Fitted, sense: str) -> Hypergraph:
    graph, order = _hypergraph(np, space, splits, fitted, sense)
    order = order[: len(graph.factors)]
    return graph.expanded(np.asarray(fitted.correlation)[np.ix_(order, order)])


def _hypergraph(
    xp: ModuleType, space: Space, splits: Splits, fitted: Fitted, sense: str
) -> tuple[Hypergraph, AnyArray]:
    """In the user's units, with NumPy or JAX, and the term that each hyperedge was.

    The sign of a hyperedge with values is twice its product less 1.
    """
    real = np.float64 if xp is np else jnp.result_type(float)
    unit = xp.ldexp(xp.ones((), real), xp.clip(fitted.unit - 1, -1074, 1023))
    sign = 1 if sense == "max" else -1
    weights, errors = (2 * unit * part.astype(real) for part in (sign * fitted.weights, fitted.errors))
    answers, has_values = fitted.terms
    offset = sign * fitted.origin.values(real) + weights[0] - xp.where(has_values, weights, 0).sum()
    variable, low, high = (
        xp.asarray(np.append(part, np.int32(pad)))[answers // 2]
        for part, pad in ((splits.column, space.n), (splits.low, 0), (splits.high, 0))
    )
    plain_yes = has_values[:, None] & (xp.asarray(np.pad(space.sizes, (0, 1)))[variable] == 2)
    spans = xp.where(
        (answers % 2 == 1)[..., None],
        xp.stack([low, high + plain_yes], 2),
        xp.stack([0 * low, xp.maximum(low - 1, 0)], 2),
    )
    weights = xp.where(variable[:, 0] < space.n, weights * (1 + has_values), 0)
    columns = (
        xp.where(weights[:, None] != 0, variable, space.n),
        xp.where(weights[:, None, None] != 0, spans, 0),
        weights,
        errors * (1 + has_values),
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
