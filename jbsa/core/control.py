"""Branches and loops between compiled stages. The driver picks `HOST` or `TRACED`, and hands it down."""

import functools
from collections.abc import Callable
from typing import Protocol, TypeVar

import jax
from jax import lax

from jbsa.core.pytrees import in_its_lanes, largest_lane, select, take
from jbsa.core.types import Flag

T = TypeVar("T")
Item = TypeVar("Item")


class Control(Protocol):
    """Control flow that works both in Python and inside a trace."""

    def when(self, condition: Flag, compute: Callable[[], T], otherwise: T, cheap: bool = False) -> T:
        """`compute()` if the condition holds. A `cheap` computation may be done regardless, to save a branch."""

    def repeat(self, goes_on: Callable[[T], Flag], step: Callable[[T], T], carry: T) -> T:
        """Apply `step` for as long as `goes_on` holds."""

    def fold(self, step: Callable[[T, Item], T], carry: T, items: Item) -> T:
        """Apply `step` to each entry along the leading axis of `items`."""


class _Host:
    """Python's own `if`, `while` and `for`, so that a stage compiles only when it is first needed."""

    def when(self, condition: Flag, compute: Callable[[], T], otherwise: T, cheap: bool = False) -> T:
        return compute() if condition else otherwise

    def repeat(self, goes_on: Callable[[T], Flag], step: Callable[[T], T], carry: T) -> T:
        while goes_on(carry):
            carry = step(carry)
        return carry

    def fold(self, step: Callable[[T, Item], T], carry: T, items: Item) -> T:
        items = jax.device_get(items)
        entries = (take(items, index) for index in range(len(jax.tree.leaves(items)[0])))
        return functools.reduce(step, entries, carry)


class _Traced:
    """The primitives of `lax`. Under vmap all lanes share a branch, which is skipped if no lane needs it."""

    def when(self, condition: Flag, compute: Callable[[], T], otherwise: T, cheap: bool = False) -> T:
        if cheap:
            return select(condition, compute(), otherwise)
        return lax.cond(
            largest_lane(condition), lambda: in_its_lanes(condition, compute(), otherwise), lambda: otherwise
        )

    def repeat(self, goes_on: Callable[[T], Flag], step: Callable[[T], T], carry: T) -> T:
        return lax.while_loop(
            lambda now: largest_lane(goes_on(now)), lambda now: in_its_lanes(goes_on(now), step(now), now), carry
        )

    def fold(self, step: Callable[[T, Item], T], carry: T, items: Item) -> T:
        return lax.scan(lambda now, item: (step(now, item), None), carry, items)[0]


HOST: Control = _Host()
TRACED: Control = _Traced()
