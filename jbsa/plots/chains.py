"""Draws of `jbsa.sample`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jbsa.api.sampling.samples import Samples
from jbsa.plots.axes import axes, labels, name_ticks


def traces(samples: Samples, *, ax: Any = None, max_chains: int = 8) -> Any:
    """The function's value along each chain. Chains that have mixed cover one band.

    >>> import jbsa
    >>> len(jbsa.plots.traces(jbsa.sample(jbsa.problems.onemax(4), 4, method="metropolis", num_draws=50)).lines)
    8
    """
    ax = axes(ax)
    ax.plot(samples.values[:max_chains].T, linewidth=0.6, alpha=0.7)
    ax.set(xlabel="draw", ylabel="value")
    return ax


def marginals(samples: Samples, *, names: Sequence[Any] | None = None, ax: Any = None) -> Any:
    """The share of draws in which each bit is one, with two Monte Carlo standard errors. Frozen bits are grey.

    >>> import jbsa
    >>> len(jbsa.plots.marginals(jbsa.sample(jbsa.problems.onemax(4), 4, method="metropolis", num_draws=50)).patches)
    4
    """
    ax, shares = axes(ax), samples.marginals
    shares, shown = (shares, "a one") if samples.space is None else (shares.max(1), "the likeliest value")
    names = samples.space.names if names is None and samples.space and samples.space.form == "dict" else names
    errors = np.nan_to_num(2 * np.sqrt(shares * (1 - shares) / samples.ess))
    ax.bar(range(len(shares)), shares, yerr=errors, color=np.where(samples.frozen, "0.7", "C0"))
    name_ticks(ax.xaxis, labels(names, len(shares)), rotation=0 if names is None and len(shares) <= 30 else 90)
    ax.set(ylim=(0, 1.02), ylabel=f"share of draws with {shown}")
    return ax
