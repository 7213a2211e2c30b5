"""What the plots share."""

from collections.abc import Sequence
from typing import Any

from jbsa.core.extras import require

MOST_LABELS = 64


def axes(ax: Any) -> Any:
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def labels(names: Sequence[Any] | None, n: int) -> list[str]:
    if names is not None and len(names) != n:
        raise ValueError(f"names must hold one name for each of the {n} variables, not {len(names)}")
    return [str(name) for name in (range(n) if names is None else names)]


def name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    """Label as many variables as can be read. A name is plain text, never mathematics."""
    step = -(-len(names) // MOST_LABELS)
    size = 9 if len(names) <= 20 else 7 if len(names) <= 40 else 5
    axis.set_ticks(range(0, len(names), step), names[::step], parse_math=False, usetex=False, fontsize=size, **style)


def add_legend(ax: Any) -> None:
    for text in ax.legend(frameon=False).get_texts():
        text.set(parse_math=False, usetex=False)
