"""Refuse a run that cannot fit, before any of it is done."""

from jbsa.core.platform import host_bytes
from jbsa.space.space import Space

_BYTES_A_DRAW = 120  # its score, its value, and the transforms behind one bit's ESS
_BYTES_A_WORKING_BIT = 16


def check_room(num_chains: int, num_draws: int, space: Space, rows: int) -> None:
    """`rows` is the number of strings that the sampler works on at once."""
    n = space.n
    needed = (
        num_chains * num_draws * (n * (1 if space.form == "bits" else 8) + _BYTES_A_DRAW)
        + rows * n * _BYTES_A_WORKING_BIT
    )
    if needed > (limit := host_bytes()):
        raise ValueError(
            f"{num_chains:,} chains of {num_draws:,} draws of {n:,} variables need {needed / 1e9:,.1f} GB of "
            f"memory, and there are {limit / 1e9:,.1f} GB. Lower num_chains or num_draws, and raise thin"
        )
