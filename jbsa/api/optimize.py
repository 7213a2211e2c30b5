"""`maximize` and `minimize`."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jbsa.api import in_trace, on_host
from jbsa.api.request import HostOptions, Request
from jbsa.api.run import objective_for
from jbsa.api.settings import algorithm_of
from jbsa.core import checks, platform
from jbsa.drivers.limits import limits_of
from jbsa.drivers.observed import observed_of
from jbsa.drivers.result import Result
from jbsa.drivers.width import widening
from jbsa.drivers.workers import Map
from jbsa.problems.base import Problem, in_its_precision
from jbsa.search.algorithm import Algorithm
from jbsa.space.space import Space

MAX_SEEDS = 1_000_000


def _one_call(sense: str, name: str):  # type: ignore[no-untyped-def]
    """`maximize` and `minimize` share one signature and one body."""

    def optimize(
        fun: Callable[..., Any],
        n: int | Space,
        *,
        args: tuple[Any, ...] = (),
        method: str | Algorithm = "auto",
        seed: int | Array = 0,
        num_seeds: int | None = None,
        x0: Any = None,
        observed: tuple[Any, ...] | None = None,
        batch_size: int | None = None,
        max_evaluations: int | None = None,
        max_seconds: float | None = None,
        target: float | None = None,
        patience: int | None = None,
        callback: Callable[[Result], Any] | None = None,
        jit: bool = True,
        vectorized: bool = False,
        workers: int | Map | None = None,
        chunk_size: int | None = None,
        shard_population: bool = False,
        violation: Callable[..., Any] | None = None,
        where: Callable[[Any], Any] | None = None,
        candidates: Any = None,
        num_ones: int | tuple[int | None, int | None] | None = None,
        noisy: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> Result:
        """Search `n` bits, or a `Space`, for the best value of `fun(x, *args)`.

        With no budget, time limit or patience, the run ends once it has long stopped improving. Inside jit, vmap, scan
        or grad it needs a static `max_evaluations`, and no option that needs the host. Any exception carries the
        `result` so far as an attribute.

        Args:
            fun: Takes one row and returns a real scalar. NaN and infinities mark a point as invalid.
            n: The number of bits, which `fun` gets as a Boolean vector; or a `Space`.
            args: Extra arguments. They are traced, so new data of the same shape does not recompile.
            method: "auto", "learning", "mixing", "paper", or an algorithm object.
            seed: An integer or a PRNG key.
            num_seeds: Run this many independent searches. The result's fields gain a leading axis.
            x0: Points to evaluate first, (n,) or (k, n). The result is never worse than the best of them.
            observed: (rows, values), or (rows, values, violations), known already. They are not evaluated or counted.
            batch_size: The rows of each generation of "auto" or "learning".
            max_evaluations: The most evaluations for each seed.
            max_seconds: A limit on the whole call, compilation included. No evaluation begins after it.
            target: Stop at a feasible point that is at least this good.
            patience: Stop after this many evaluations without improvement.
            callback: Called with the `Result` so far after each generation. A true return value stops the run.
            jit: If False, `fun` is any Python function and gets NumPy arrays.
            vectorized: If True, `fun` takes a (batch, n) array and returns one value a row.
            workers: With `jit=False`: a number of processes, -1 for every core, or a map-like callable.
            chunk_size: Evaluate at most this many rows at once, to save memory.
            shard_population: Spread each population's evaluations over the devices, in place of the seeds.
            violation: Called like `fun`; a positive value says how far a point breaks your constraints.
            where: Takes a row on the host, and says whether it may be evaluated. It costs no evaluation.
            candidates: The only rows that may be evaluated.
            num_ones: Evaluate only strings with exactly this many ones, or with (least, most).
            noisy: The value differs from call to call. Under jit, the call is `fun(key, x, *args)` with a fresh key.
                The best points are re-evaluated within the budget, and `result.fun` is a mean.
            checkpoint: A file that keeps the run. The same call resumes it, and a larger budget extends it.
            progress: Show a progress bar. The default shows one for a long run on a terminal or in a notebook.

        >>> import jbsa
        >>> jbsa.maximize(lambda x: x[:4].sum() - x[4:].sum(), 8, method="mixing", target=4).x.astype(int).tolist()
        [1, 1, 1, 1, 0, 0, 0, 0]
        """
        began, key = time.perf_counter(), checks.prng_key("seed", seed)
        num_seeds = None if num_seeds is None else checks.whole("num_seeds", num_seeds, 1, MAX_SEEDS)
        if callback is not None:
            checks.function("callback", callback)
        if checks.flag("jit", jit) and workers is not None:
            raise ValueError("workers evaluates an ordinary Python function, so it needs jit=False")
        if max_seconds is not None and checks.real("max_seconds", max_seconds, 0) == math.inf:
            max_seconds = None
        algorithm = algorithm_of(method, Space.of(n), num_ones, noisy, batch_size)
        calling: dict[str, Any] = {"args": args, "violation": violation, "vectorized": vectorized}
        objective = objective_for(algorithm, fun, sense, noisy=noisy, jit=jit, chunk_size=chunk_size, **calling)
        limits = limits_of(
            algorithm,
            sense,
            objective.dtype if jit else np.float64,
            x0=x0,
            max_evaluations=max_evaluations,
            target=target,
            bound=fun.bound if isinstance(fun, Problem) else None,
            patience=patience,
            ends_otherwise=max_seconds is not None,
            jit=jit,
        )
        request = Request(
            fun=fun,
            key=key,
            num_seeds=num_seeds,
            algorithm=algorithm,
            objective=objective,
            limits=limits,
            observed=observed_of(algorithm, sense, observed, jit),
            needs_target=target is not None,
            **calling,
        )
        options = HostOptions(
            checkpoint, callback, max_seconds, jit, workers, progress, shard_population, where, candidates
        )
        if not platform.under_trace(key, algorithm, objective, limits, request.observed):
            return on_host.search(request, options, began, max_evaluations)
        in_trace.refuse_host_options(options, max_evaluations)
        return in_trace.search(request)

    optimize.__name__ = optimize.__qualname__ = name
    return in_its_precision(widening(optimize))


maximize = _one_call("max", "maximize")
minimize = _one_call("min", "minimize")
