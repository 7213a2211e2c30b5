"""The learned hypergraph, as users see it."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jbsa.core import checks
from jbsa.core.pytrees import lenient, pytree, static
from jbsa.space.space import Space

_LEAST_Z = 2.5
_ROWS_SHOWN = 8
Span = tuple[int, int, int]  # a variable, and the least and the greatest of its indices


@pytree
class Hypergraph:
    """A model of a function: `offset` plus, for each hyperedge, its weight times one factor for each of its variables.

    For a variable of two values the factor is its spin, `2x - 1`. For any other it is 1 where the variable has one of
    the hyperedge's `values`, and 0 elsewhere. Call the model as a surrogate, on one row or many, also under jit.
    Hyperedges are listed by falling size of weight.

    Attributes:
        edges: The places of `variables` as an array, padded with n. Under a trace, spare hyperedges are all padding.
        weights: The posterior mean of each hyperedge's weight, in the function's own sign and units.
        errors: Its posterior standard deviation.
        offset: The constant. Over bits, it is the mean of the model.
        accuracy: R² on rows that the model was not fitted to; NaN if there were none.
        link: None; or "exp" or "-exp" where effects multiply, so that the model is that function of the sum.
        sense: Whether the function was being maximised or minimised.

    >>> import jbsa, numpy as np
    >>> x = np.random.default_rng(0).random((300, 6)) < 0.5
    >>> graph = jbsa.fit_hypergraph(x, 2.0 * (x[:, 1] == x[:, 4]))
    >>> graph.variables, graph.weights.round(2).tolist(), graph.groups
    ([(1, 4)], [1.0], [(1, 4)])
    """

    n: int = static()
    sense: str = static()
    link: str | None = static(default=None)
    edges: Any
    weights: Any
    errors: Any
    offset: Any
    accuracy: Any
    _space: Space | None = static(default=None)
    _spans: Any = None

    @functools.cached_property
    def space(self) -> Space:
        return self._space or Space(self.n)

    @property
    def spans(self) -> Any:
        """For each entry of `edges`, the least and the greatest index of its `values`."""
        return np.ones((*self.edges.shape, 2), np.int32) if self._spans is None else self._spans

    @lenient
    def __call__(self, x: Any) -> Any:
        if self.space.form in ("bits", "indices") and not hasattr(x, "columns"):
            x = x if isinstance(x, jax.Array) else np.asarray(x)
            if x.shape[-1:] != (self.n,):
                raise ValueError(f"x must have shape (..., {self.n}), not {x.shape}")
            if self.space.form == "bits" or isinstance(x, jax.Array):
                return self.at_indices(x.astype(self.space.dtype))
            return self.at_indices(self.space.encode(x.reshape(-1, self.n), "x").reshape(x.shape))
        values = self.at_indices(self.space.encode(x, "x", traced_form=True))
        return values[0] if self.space.is_one_row(x) else values

    def at_indices(self, x: Any) -> Any:
        """The model's values for rows of indices."""
        xp: Any = jnp if isinstance(x, jax.Array) or checks.is_traced(self) else np
        x = xp.concatenate([x, xp.zeros_like(x[..., :1])], -1)
        two_valued, product = xp.asarray(np.append(self.space.sizes == 2, False)), xp.ones((), np.int8)
        for place in range(self.edges.shape[-1]):
            variable, (low, high) = self.edges[:, place], self.spans[:, place].T
            otherwise = -(two_valued[variable] & (low == 1) & (high == 1)).astype(np.int8)
            product = product * xp.where((x[..., variable] >= low) & (x[..., variable] <= high), np.int8(1), otherwise)
        total = self.offset + (product * self.weights).sum(-1)
        return total if self.link is None else xp.exp(total) * (-1 if self.link == "-exp" else 1)

    @property
    def factors(self) -> list[tuple[Span, ...]]:
        """Each hyperedge, by places and indices."""
        rows = np.concatenate([np.asarray(self.edges)[:, :, None], self.spans], 2).tolist()
        return [tuple(tuple(span) for span in row if span[0] < self.n) for row in rows if row[0][0] < self.n]

    @property
    def variables(self) -> list[tuple[Any, ...]]:
        """The names of the variables of each hyperedge."""
        return [tuple(self.space.names[v] for v, _, _ in edge) for edge in self.factors]

    @property
    def values(self) -> list[tuple[tuple[Any, ...], ...]]:
        """For each of those, the labels at which its factor is 1."""
        return [tuple(tuple(self.space.labels[v][low : high + 1]) for v, low, high in edge) for edge in self.factors]

    @property
    def maximal(self) -> list[tuple[Any, ...]]:
        """The sets of two or more variables that share a hyperedge, and lie within no other such set."""
        edges = dict.fromkeys(self.variables)
        inner = {part for edge in edges for size in range(len(edge)) for part in itertools.combinations(edge, size)}
        return [edge for edge in edges if len(edge) > 1 and edge not in inner]

    @property
    def effects(self) -> dict[Any, dict[Any, float]]:
        """For each variable and label, the model's mean over the points that have it, less its whole mean."""
        effects = [np.zeros(size) for size in self.space.sizes]
        for edge, weight in zip(self.factors, np.asarray(self.weights).tolist(), strict=False):
            tables = [self._table(span) for span in edge]
            for place, (v, _, _) in enumerate(edge):
                others = math.prod(table.mean() for table in tables[:place] + tables[place + 1 :])
                effects[v] += weight * others * (tables[place] - tables[place].mean())
        named = zip(self.space.names, self.space.labels, effects, strict=True)
        return {name: dict(zip(labels, effect.tolist(), strict=True)) for name, labels, effect in named}

    @property
    def interactions(self) -> np.ndarray:
        """An (n, n) matrix: the root of the summed variances of the hyperedges that hold both variables."""
        weights, factors = np.asarray(self.weights), self.factors
        unit, matrix = np.abs(weights).max(initial=1e-300), np.zeros((self.n, self.n))
        for edge, weight in zip(factors, weights / unit, strict=False):
            held = [v for v, _, _ in edge]
            matrix[np.ix_(held, held)] += weight**2 * math.prod(self._table(span).var() for span in edge)
        return unit * np.sqrt(matrix)

    @property
    def groups(self) -> list[tuple[Any, ...]]:
        """The connected sets of variables; the model is a sum of one function of each. Unused variables are in none."""
        linked, groups = self.interactions > 0, defaultdict(list)
        for v, label in enumerate(scipy.sparse.csgraph.connected_components(linked)[1].tolist()):
            if linked[v, v]:
                groups[label].append(self.space.names[v])
        return [tuple(group) for group in groups.values()]

    def _is_spin(self, span: Span) -> bool:
        """A traced fit also leaves plain factors on two-valued variables, which it marks as (0, 0) or (1, 2)."""
        return bool(self.space.sizes[span[0]] == 2 and span[1:] == (1, 1))

    def expanded(self, correlation: np.ndarray | None = None) -> "Hypergraph":
        """The same function with spins throughout, and each hyperedge once.

        Given the `correlation` of the errors, it also drops the hyperedges that the data do not support.
        """
        shares: dict[tuple[Span, ...], dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for index, edge in enumerate(self.factors):
            for choice in itertools.product(*map(self._expansion, sorted(edge))):
                shares[tuple(span for span, _ in choice if span)][index] += math.prod(factor for _, factor in choice)
        own_weights, own_errors = np.array([self.weights, self.errors], float)
        unit, weights, errors = own_errors.max(initial=1e-300), {}, {}
        for part, share in shares.items():
            sources, factors = list(share), np.array(list(share.values()))
            weights[part], spread = factors @ own_weights[sources], factors * own_errors[sources] / unit
            shared = spread if correlation is None else correlation[np.ix_(sources, sources)] @ spread
            errors[part] = unit * math.sqrt(max(spread @ shared, 0))
        least = 0 if correlation is None else _LEAST_Z
        kept = sorted((e for e in weights if e and abs(weights[e]) > least * errors[e]), key=lambda e: -abs(weights[e]))
        dropped = (weights[e] * math.prod(self._table(span).mean() for span in e) for e in weights.keys() - set(kept))
        width = max(map(len, kept), default=1)
        table = np.array([[*edge, *[(self.n, 0, 0)] * (width - len(edge))] for edge in kept], np.int32).reshape(
            -1, width, 3
        )
        return dataclasses.replace(
            self,
            edges=table[:, :, 0],
            _spans=table[:, :, 1:],
            weights=np.array([weights[edge] for edge in kept]),
            errors=np.array([errors[edge] for edge in kept]),
            offset=float(self.offset) + math.fsum(dropped),
            accuracy=float(self.accuracy),
        )

    def _expansion(self, span: Span) -> list[tuple[Span | None, float]]:
        v, low, high = span
        if self.space.sizes[v] == 2 and not self._is_spin(span):
            return [(None, 0.5), ((v, 1, 1), low - 0.5)]
        if self.space.ordered[v] and low == 0:
            return [(None, 1), ((v, high + 1, int(self.space.sizes[v]) - 1), -1)]
        return [(span, 1)]

    def _table(self, span: Span) -> np.ndarray:
        values = np.arange(self.space.sizes[span[0]])
        return np.where((values >= span[1]) & (values <= span[2]), 1.0, -1.0 * self._is_spin(span))

    def _text(self, edge: tuple[Span, ...]) -> str:
        if self.space.form == "bits":
            return str(tuple(v for v, _, _ in edge))
        words = []
        for v, low, high in edge:
            name, labels = self.space.names[v], self.space.labels[v]
            if self._is_spin((v, low, high)):
                words.append(f"{name}: {labels[1]!r} over {labels[0]!r}")
            else:
                words.append(
                    f"{name} = {labels[low]!r}" + f" to {labels[: high + 1][-1]!r}" * (len(labels[low : high + 1]) > 1)
                )
        return ", ".join(words)

    def __repr__(self) -> str:
        if checks.is_traced(self) or getattr(self.edges, "ndim", 0) != 2:
            return f"Hypergraph(n={self.n})"
        edges = self.factors
        rows = zip(edges[:_ROWS_SHOWN], self.weights, self.errors, strict=False)
        head = f"Hypergraph: {len(edges)} hyperedges in {len(self.groups)} groups, accuracy {self.accuracy:.3f}"
        head += "" if self.link is None else f"; the value is {self.link} of their sum"
        lines = [f"  {weight:+.4g} ± {error:.2g}  {self._text(edge)}" for edge, weight, error in rows]
        return "\n".join([head, *lines] + ["  ..."] * (len(edges) > _ROWS_SHOWN))
