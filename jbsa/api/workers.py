"""Who evaluates a batch on the host."""

import contextlib
from collections.abc import Iterator
from typing import Any

import joblib

from jbsa.api.host_objective import Map
from jbsa.core import checks


@contextlib.contextmanager
def mapper_of(workers: int | Map | None) -> Iterator[Map]:
    """A `map`. A count starts that many fresh processes, which can take lambdas and a notebook's functions."""
    if callable(workers):
        yield workers
    elif workers is None or checks.whole("workers", workers, -1) == 1:
        yield map
    elif workers == 0:
        raise ValueError("workers must be a positive count, -1 for every core, or a map-like callable")
    else:
        with joblib.Parallel(int(workers), backend="loky", batch_size=1, max_nbytes=None) as pool:

            def parallel_map(fun: Any, jobs: Any) -> Any:
                return pool(joblib.delayed(fun)(job) for job in jobs)

            yield parallel_map


def share_count(workers: int | Map | None) -> int | None:
    """Into how many pieces a vectorised batch is cut; None for one row a piece, when the pool's size is unknown."""
    return None if callable(workers) else joblib.effective_n_jobs(checks.whole("workers", workers or 1, -1))
