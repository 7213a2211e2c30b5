"""Refuse a run that cannot fit, before any of it is done."""

import contextlib
import math
import os
from pathlib import Path

_BYTES_A_DRAW = 120  # its score, its value, and the transforms behind one bit's ESS
_BYTES_A_WORKING_BIT = 16


def memory_limit() -> float:
    """The bytes of the machine or of its container, where the system tells."""
    limit = math.inf
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return limit


def check_room(num_chains: int, num_draws: int, n: int, rows: int) -> None:
    """`rows` is the number of strings that the sampler works on at once."""
    needed = num_chains * num_draws * (n + _BYTES_A_DRAW) + rows * n * _BYTES_A_WORKING_BIT
    if needed > (limit := memory_limit()):
        raise ValueError(
            f"{num_chains:,} chains of {num_draws:,} draws of {n:,} bits need {needed / 1e9:,.1f} GB of memory, and "
            f"there are {limit / 1e9:,.1f} GB. Lower num_chains or num_draws; thin runs longer in the same room"
        )
