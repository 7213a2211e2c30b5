"""The learned hypergraph, as users see it."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jbsa.core import checks, scores
from jbsa.core.pytrees import pytree, static
from jbsa.learning.model import MAX_ORDER, Knowledge, Model

_LEAST_Z = 2.5
_ROWS_SHOWN = 8


@pytree
class Hypergraph:
    """A model of a function: `offset + sum(weights[e] * prod(2 * x[i] - 1 for i in variables[e]))`.

    Call it as a surrogate, on one point or many, also under jit. Hyperedges are listed by falling size of weight.

    Attributes:
        edges: `variables` as an array, padded with n.
        weights: The posterior mean of each hyperedge's weight, in the function's own sign and units.
        errors: Its posterior standard deviation.
        offset: The mean of the model over all points.
        accuracy: R² on random points that the model was not fitted to; NaN if there were none.
        sense: Whether the function was being maximised or minimised.

    >>> import jbsa, numpy as np
    >>> x = np.random.default_rng(0).random((300, 6)) < 0.5
    >>> graph = jbsa.fit_hypergraph(x, 2.0 * (x[:, 1] == x[:, 4]))
    >>> graph.variables, graph.weights.round(2).tolist(), graph.groups
    ([(1, 4)], [1.0], [(1, 4)])
    """

    n: int = static()
    sense: str = static()
    edges: Any
    weights: Any
    errors: Any
    offset: Any
    accuracy: Any

    def __call__(self, x: Any) -> Any:
        xp: Any = jnp if isinstance(x, jax.Array) or checks.is_traced(self) else np
        x = xp.asarray(x).astype(bool)
        if x.shape[-1:] != (self.n,):
            raise ValueError(f"x must have shape (..., {self.n}), not {x.shape}")
        zeros = xp.concatenate([~x, xp.zeros_like(x[..., :1])], -1)[..., self.edges].sum(-1)
        return self.offset + xp.where(zeros % 2 == 1, -self.weights, self.weights).sum(-1)

    @property
    def variables(self) -> list[tuple[int, ...]]:
        """The variables of each hyperedge."""
        return [tuple(v for v in edge if v < self.n) for edge in np.asarray(self.edges).tolist()]

    @property
    def maximal(self) -> list[tuple[int, ...]]:
        """The hyperedges of two or more variables that lie within no other."""
        edges = self.variables
        inner = {part for edge in edges for size in range(len(edge)) for part in itertools.combinations(edge, size)}
        return [edge for edge in edges if len(edge) > 1 and edge not in inner]

    @property
    def interactions(self) -> np.ndarray:
        """An (n, n) matrix: the root of the summed squared weights of the hyperedges that hold both variables."""
        held = (np.asarray(self.edges)[:, :, None] == np.arange(self.n)).any(1)
        unit = np.abs(self.weights).max(initial=1e-300)
        return unit * np.sqrt(held.T * (np.asarray(self.weights) / unit) ** 2 @ held)

    @property
    def groups(self) -> list[tuple[int, ...]]:
        """The connected sets of variables; the model is a sum of one function of each. Unused variables are in none."""
        linked = self.interactions > 0
        labels = np.where(linked.diagonal(), scipy.sparse.csgraph.connected_components(linked)[1], -1)
        return [tuple(np.flatnonzero(labels == label).tolist()) for label in np.unique(labels[labels >= 0])]

    def __repr__(self) -> str:
        if checks.is_traced(self) or not hasattr(self.edges, "shape"):
            return f"Hypergraph(n={self.n})"
        rows = zip(self.variables[:_ROWS_SHOWN], self.weights, self.errors, strict=False)
        head = f"Hypergraph: {len(self.edges)} hyperedges in {len(self.groups)} groups, accuracy {self.accuracy:.3f}"
        lines = [f"  {weight:+.4g} ± {error:.2g}  {variables}" for variables, weight, error in rows]
        return "\n".join([head, *lines] + ["  ..."] * (len(self.edges) > _ROWS_SHOWN))


def hypergraph_of(model: Model, accuracy: Any, sense: str) -> Hypergraph:
    """The hyperedges of a model that the data supports, on the host and in the user's units."""
    model = jax.device_get(model)
    n, scale, sign = int(model.n), model.scale, 1 if sense == "max" else -1
    unit = math.ldexp(1, min(int(scale.unit) - 1, 1023))
    weights, errors = (part.astype(float) * 2 * float(scale.spread) * unit for part in (model.weights, model.errors))
    offset = scores.decode(scale.origin, np.float64, np) + 2 * float(scale.mean) * unit + weights[0]
    kept = np.flatnonzero((model.chance > 0.5) & (abs(weights) > _LEAST_Z * errors) & (model.edges[:, 0] < n))
    kept = kept[np.argsort(-abs(weights[kept]), kind="stable")]
    edges = np.sort(model.edges[kept], 1)
    return Hypergraph(
        n=n,
        sense=sense,
        edges=edges[:, : (edges < n).sum(1).max(initial=1)],
        weights=sign * weights[kept],
        errors=errors[kept],
        offset=sign * float(offset),
        accuracy=float(accuracy),
    )


def knowledge_of(prior: Hypergraph | Iterable[Iterable[int]] | None, n: int) -> Knowledge | None:
    """What a learned hypergraph, or a list of groups of variables, tells a new run."""
    if prior is None:
        return None
    if isinstance(prior, Hypergraph):
        if prior.n != n:
            raise ValueError(f"prior has {prior.n} variables, but n is {n}")
        unit = np.abs(prior.weights).max(initial=1e-300) * (1 if prior.sense == "max" else -1)
        terms = dict(zip(prior.variables, prior.weights / unit, strict=True))
    else:
        try:
            groups = [list(group) for group in prior]
        except TypeError:
            raise TypeError(f"prior must be a Hypergraph or a list of groups of variables, not {prior!r:.80}") from None
        terms = {tuple(sorted({checks.whole("a variable of prior", v, 0, n - 1) for v in g})): 0.0 for g in groups}
    links, listed = np.zeros((n, n), bool), [edge for edge in terms if 1 < len(edge) <= MAX_ORDER]
    for edge in terms:
        links[np.ix_(edge, edge)] = True
    edges = np.array([[*edge, *[n] * (MAX_ORDER - len(edge))] for edge in listed], np.int32).reshape(-1, MAX_ORDER)
    weights = [0, *(terms.get((v,), 0) for v in range(n)), *(terms[edge] for edge in listed)]
    return Knowledge(edges, np.array(weights, np.float32), links)
