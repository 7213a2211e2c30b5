"""Benchmarks by name, for the command line."""

import re
from collections.abc import Callable

from jbsa.problems import benchmarks
from jbsa.problems.base import Problem

# A closing K stands for the size of a block.
_FACTORIES: dict[str, Callable[..., Problem]] = {
    "onemax": benchmarks.onemax,
    "leadingones": benchmarks.leading_ones,
    "deceptive3": benchmarks.deceptive3,
    "trapK": benchmarks.trap,
    "cyclicK": benchmarks.cyclic_trap,
    "foldedK": benchmarks.folded_trap,
    "hiff": benchmarks.hiff,
    "nk": benchmarks.nk,
    "spin": benchmarks.spin_glass,
}
NAMES = tuple(_FACTORIES)


def named(name: str) -> Problem:
    """A benchmark from its name and size. It is not shuffled, and a random one has seed 0.

    Args:
        name: `NAME:N`, where NAME is onemax, leadingones, deceptive3, trapK, cyclicK, foldedK, hiff, nk or spin,
            and K is the size of a block.

    Example:
        >>> from jbsa.problems import named
        >>> int(named("trap5:180").optimum)
        180
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string such as 'trap5:180', not {name!r}")
    if match := re.fullmatch(r"([a-z]+)(\d*):(\d+)", name.strip().lower()):
        family, k, n = match.groups()
        if family + k in _FACTORIES:
            return _FACTORIES[family + k](int(n))
        if family + "K" in _FACTORIES:
            return _FACTORIES[family + "K"](int(n), *([int(k)] if k else []))
    raise ValueError(
        f"{name!r} is not a benchmark; write NAME:N, such as trap5:180, where NAME is one of {', '.join(NAMES)} "
        "and K is the size of a block"
    )
