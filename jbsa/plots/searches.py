"""Progress against evaluations."""

from typing import Any

import numpy as np

from jbsa.drivers.result import Result
from jbsa.plots.axes import add_legend, axes


def convergence(result: Result, *, ax: Any = None, label: str | None = None) -> Any:
    """The best feasible value so far. For many seeds: their median, in a band from the 10th to the 90th percentile.

    >>> import jbsa
    >>> jbsa.plots.convergence(jbsa.solve(jbsa.problems.trap(20), method="mixing")).get_xlabel()
    'evaluations'
    """
    ax, (evaluations, values, feasible) = axes(ax), map(np.atleast_2d, result.history)
    if evaluations.size:
        steps = np.unique(evaluations[evaluations > 0])
        if len(steps) > 1000:
            steps = np.geomspace(steps[0], steps[-1], 1000)
        known = np.c_[np.full(len(values), np.nan), np.where(feasible, values, np.nan)]
        curves = [row[np.searchsorted(counts, steps, "right")] for counts, row in zip(evaluations, known, strict=True)]
        low, middle, high = np.percentile(curves, [10, 50, 90], axis=0)
        (line,) = ax.step(steps, middle, where="post", label=label, marker="o" if len(steps) == 1 else None)
        if len(curves) > 1:
            ax.fill_between(steps, low, high, step="post", color=line.get_color(), alpha=0.25, linewidth=0)
    return _finish(ax, "best value", label)


def solved(result: Result, target: float, *, ax: Any = None, label: str | None = None) -> Any:
    """The share of seeds that have reached `target` at a feasible point.

    >>> import jbsa
    >>> ax = jbsa.plots.solved(jbsa.solve(jbsa.problems.trap(20), method="mixing"), 20)
    >>> float(ax.lines[0].get_ydata()[-1])
    1.0
    """
    ax, (evaluations, values, feasible) = axes(ax), map(np.atleast_2d, result.history)
    reached = feasible & (values >= target if result.sense == "max" else values <= target)
    times = np.sort([counts[hit.argmax()] for counts, hit in zip(evaluations, reached, strict=True) if hit.any()])
    shares = np.arange(len(times) + 1) / len(values)
    ends = evaluations[evaluations > 0]
    if ends.size:
        ax.step([ends.min(), *times, ends.max()], [*shares, shares[-1]], where="post", label=label)
    ax.set_ylim(-0.02, 1.02)
    return _finish(ax, "share of runs solved", label)


def _finish(ax: Any, quantity: str, label: str | None) -> Any:
    ax.set(xscale="log", xlabel="evaluations", ylabel=quantity)
    if label is not None:
        add_legend(ax)
    return ax
