"""Problems from a networkx graph."""

from typing import Any

from jbsa.problems import Quadratic, ising, maxcut


def maxcut_of(graph: Any, weight: str | None = "weight") -> Quadratic:
    """Max-Cut. Variable i is the node `list(graph)[i]`, and an edge without the attribute `weight` weighs 1.

    >>> import networkx
    >>> int(maxcut_of(networkx.Graph([("a", "b", {"weight": 3}), ("b", "c")]))([0, 1, 0]))
    4
    """
    edges, weights = _edges(graph, weight)
    return maxcut(len(graph), edges, weights)


def ising_of(graph: Any, weight: str | None = "weight", field: str = "field", sense: str = "min") -> Quadratic:
    """An Ising energy, with couplings as in `maxcut_of` and the nodes' attribute `field`, 0 by default.

    >>> import networkx
    >>> int(ising_of(networkx.path_graph(3))([0, 1, 0]))
    -2
    """
    edges, weights = _edges(graph, weight)
    return ising(len(graph), edges, weights, [value for _, value in graph.nodes(field, 0)], sense=sense)


def _edges(graph: Any, weight: str | None) -> tuple[list[tuple[int, int]], list[Any]]:
    if not hasattr(graph, "is_multigraph"):
        raise TypeError(f"graph must be a networkx graph, not {type(graph).__name__}")
    index, edges = {node: i for i, node in enumerate(graph)}, list(graph.edges(data=True))
    return [(index[u], index[v]) for u, v, _ in edges], [data.get(weight, 1) for *_, data in edges]
