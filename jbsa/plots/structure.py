"""Which variables belong together, and which values matter."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from jbsa.models.hypergraph import Hypergraph
from jbsa.plots.axes import axes, labels, name_ticks

_MOST_NAMES = 120
_MOST_ROWS, _MOST_CELLS = 24, 24


def hypergraph(graph: Hypergraph, *, names: Sequence[Any] | None = None, ax: Any = None) -> Any:
    """Each group as a ring of variables, with a shape for each hyperedge that lies within no other.

    Variables that interact with no other share the last, grey ring.

    >>> import jbsa, numpy as np
    >>> x = np.random.default_rng(0).random((300, 6)) < 0.5
    >>> ax = jbsa.plots.hypergraph(jbsa.fit_hypergraph(x, 1.0 * x[:, :3].all(1)), names="abcdef")
    >>> sorted(text.get_text() for text in ax.texts)
    ['a', 'b', 'c', 'd', 'e', 'f']
    """
    groups, loners = _arranged(graph)
    ax, text, rings = axes(ax), _names(graph, names), groups + [loners] * bool(loners)
    columns, places = int(np.ceil(np.sqrt(len(rings)))), np.zeros((graph.n, 2))
    colours, pitch = np.full(graph.n, "0.6", object), 3 + 0.2 * min(max(map(len, text)), 15)
    for k, ring in enumerate(rings):
        angles = np.pi / 2 - 2 * np.pi * (np.arange(len(ring)) + 0.2) / len(ring)  # tilted, so that names interleave
        outward = np.c_[np.cos(angles), np.sin(angles)]
        places[ring] = np.array([pitch * (k % columns), -3.4 * (k // columns)]) + outward
        colours[ring] = f"C{k % 10}" if k < len(groups) else "0.6"
        for variable, direction in zip(ring, outward, strict=True) if graph.n <= _MOST_NAMES else ():
            ax.annotate(
                text[variable],
                places[variable],
                5 * direction,
                textcoords="offset points",
                ha=("right", "center", "left")[int(np.sign(round(direction[0], 1))) + 1],
                va=("top", "center", "bottom")[int(np.sign(round(direction[1]))) + 1],
                fontsize=8 if graph.n <= 50 else 6,
                parse_math=False,
                usetex=False,
            )
    position = {variable: k for ring in rings for k, variable in enumerate(ring)}
    for edge in _places(graph, graph.maximal):
        corners = places[sorted(edge, key=position.__getitem__)].T
        ax.fill(*corners, color=colours[edge[0]], alpha=0.3 if len(edge) > 2 else 0.7, linewidth=1.2)
    ax.scatter(*places.T, c=list(colours), s=18 if graph.n <= _MOST_NAMES else 5, zorder=3)
    ax.set(aspect="equal")
    ax.margins(0.12)
    ax.set_axis_off()
    return ax


def interactions(graph: Hypergraph, *, names: Sequence[Any] | None = None, ax: Any = None) -> Any:
    """How strongly each pair of variables interacts, with the variables sorted so that groups show as blocks.

    >>> import jbsa, numpy as np
    >>> x = np.random.default_rng(0).random((300, 6)) < 0.5
    >>> jbsa.plots.interactions(jbsa.fit_hypergraph(x, 1.0 * x[:, :3].all(1))).images[0].get_array().shape
    (6, 6)
    """
    groups, loners = _arranged(graph)
    ax, text, order = axes(ax), _names(graph, names), [variable for ring in [*groups, loners] for variable in ring]
    strengths = graph.interactions[np.ix_(order, order)]
    image = ax.imshow(
        np.ma.masked_array(strengths, np.eye(graph.n, dtype=bool)), cmap="Blues", vmin=0, interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label="interaction", shrink=0.8)
    name_ticks(ax.xaxis, [text[variable] for variable in order], rotation=90)
    name_ticks(ax.yaxis, [text[variable] for variable in order])
    return ax


def effects(graph: Hypergraph, *, names: Sequence[Any] | None = None, ax: Any = None) -> Any:
    """A row of cells for each variable, coloured by the mean effect of each value. The variables that matter most lead.

    >>> import jbsa, numpy as np
    >>> x = np.random.default_rng(0).random((300, 6)) < 0.5
    >>> ax = jbsa.plots.effects(jbsa.fit_hypergraph(x, 2.0 * x[:, 4] + x[:, 1]), names="abcdef")
    >>> [label.get_text() for label in ax.get_yticklabels()[:2]]
    ['e', 'b']
    """
    _check(graph)
    ax, text, tables = axes(ax), _names(graph, names), list(graph.effects.values())
    order = np.argsort([-np.ptp(list(table.values())) for table in tables], kind="stable")[:_MOST_ROWS]
    limit = max(abs(effect) for table in tables for effect in table.values()) or 1
    for row, table in enumerate(tables[v] for v in order):
        edges, step = np.linspace(0, 1, len(table) + 1), -(-len(table) // _MOST_CELLS)
        cells = ax.pcolormesh(
            edges, [row - 0.42, row + 0.42], [list(table.values())], cmap="RdBu_r", vmin=-limit, vmax=limit
        )
        for centre, (label, effect) in list(zip(edges[:-1] + 0.5 / len(table), table.items(), strict=True))[::step]:
            colour, turn = "white" if abs(effect) > 0.6 * limit else "black", 90 * (len(table) * len(str(label)) > 70)
            style = {"ha": "center", "va": "center", "fontsize": 8, "parse_math": False, "usetex": False}
            ax.text(
                centre,
                row,
                f"{label:.4g}" if isinstance(label, float) else str(label)[:14],
                color=colour,
                rotation=turn,
                **style,
            )
    ax.figure.colorbar(
        cells, ax=ax, label="mean effect" if graph.link is None else "mean effect on the log", shrink=0.8
    )
    name_ticks(ax.yaxis, [text[v] for v in order])
    ax.set(xticks=[], ylim=(len(order) - 0.5, -0.5), frame_on=False)
    return ax


def _check(graph: Hypergraph) -> None:
    if not isinstance(graph, Hypergraph):
        raise TypeError(f"graph must be a Hypergraph, not {graph!r:.60}; a short run or mixing learns none")


def _names(graph: Hypergraph, names: Sequence[Any] | None) -> list[str]:
    return labels(graph.space.names if names is None else names, graph.n)


def _places(graph: Hypergraph, sets: list[tuple[Any, ...]]) -> list[list[int]]:
    return [[graph.space.index_of(name) for name in names] for names in sets]


def _arranged(graph: Hypergraph) -> tuple[list[list[int]], list[int]]:
    """The groups of two or more, each with its neighbours side by side, and the other variables."""
    _check(graph)
    order = scipy.sparse.csgraph.reverse_cuthill_mckee(scipy.sparse.csr_array(graph.interactions > 0)).tolist()
    groups = [
        [variable for variable in order if variable in group]
        for group in _places(graph, graph.groups)
        if len(group) > 1
    ]
    return groups, sorted(set(order).difference(*groups))
