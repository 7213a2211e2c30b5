"""Timing of compiled calls."""

import time
from collections.abc import Callable
from typing import Any

import jax


def seconds(call: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter) -> float:
    """The shortest of a few calls. Call once beforehand to leave compilation out."""
    best = float("inf")
    for _ in range(repeats):
        began = clock()
        jax.block_until_ready(call())
        best = min(best, clock() - began)
    return best
