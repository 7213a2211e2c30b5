"""Who evaluates a batch on the host. Each outcome is handed on as soon as it is known, whatever befalls the others."""

import contextlib
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from functools import partial
from typing import Any

import joblib
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from jbsa.core import checks
from jbsa.drivers.host_objective import HostObjective, Returned

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
Finished = Iterator[tuple[np.ndarray, Returned]]
_THREAD_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


@contextlib.contextmanager
def workers_for(objective: HostObjective, workers: int | Map | None) -> Iterator[Callable[[np.ndarray], Finished]]:
    """A count starts that many fresh processes, which can take lambdas and a notebook's functions."""
    if callable(workers):
        pool = getattr(workers, "__self__", None)
        yield (
            partial(_by_futures, pool, None, objective)
            if isinstance(pool, futures.Executor)
            else partial(_by_map, workers, objective)
        )
    elif workers is None or checks.whole("workers", workers, -1) == 1:
        yield lambda rows: ((rows[job], objective(rows[job])) for job in objective.jobs(len(rows)))
    elif workers == 0:
        raise ValueError("workers must be a positive count, -1 for every core, or a map-like callable")
    else:
        count = joblib.cpu_count() if workers == -1 else int(workers)
        pool = ProcessPoolExecutor(count, env=dict.fromkeys(_THREAD_LIMITS, str(max(joblib.cpu_count() // count, 1))))
        try:
            yield partial(_by_futures, pool, count, objective)
        finally:
            pool.shutdown(kill_workers=True)


def _by_futures(pool: futures.Executor, count: int | None, objective: HostObjective, rows: np.ndarray) -> Finished:
    """After a failure, those that have begun are waited for; after Ctrl-C, only those that have ended are kept."""
    waiting = {pool.submit(objective, rows[job]): rows[job] for job in objective.jobs(len(rows), count)}
    failure: BaseException | None = None
    while waiting:
        try:
            done = futures.wait(waiting, return_when=futures.FIRST_COMPLETED).done
        except KeyboardInterrupt as interrupt:
            failure = interrupt
            done = set(waiting := {future: x for future, x in waiting.items() if not future.cancel() and future.done()})
        for future in done:
            x = waiting.pop(future)
            if future.exception() is None:
                yield x, future.result()
            failure = failure or future.exception()
        if failure is not None:
            waiting = {future: x for future, x in waiting.items() if not future.cancel()}
    if failure is not None:
        raise failure


def _by_map(mapper: Map, objective: HostObjective, rows: np.ndarray) -> Finished:
    jobs, failure, count = [rows[job] for job in objective.jobs(len(rows), None)], None, 0
    for count, outcome in enumerate(mapper(partial(_outcome_or_failure, objective), jobs), 1):
        if isinstance(outcome, Exception):
            failure = failure or outcome
        elif count <= len(jobs):
            yield jobs[count - 1], outcome
    if failure is not None:
        raise failure
    if count != len(jobs):
        raise ValueError(f"workers returned {count} results for {len(jobs)} inputs")


def _outcome_or_failure(objective: HostObjective, rows: np.ndarray) -> Returned | Exception:
    """A map that raises would drop the outcomes of the whole batch."""
    try:
        return objective(rows)
    except Exception as error:
        error.add_note(f"In the worker:\n{traceback.format_exc()}")  # a traceback does not cross processes
        return error
