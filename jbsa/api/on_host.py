"""`maximize` and `minimize` outside any trace: gather what the host loop needs, and run it."""

import contextlib
import dataclasses
import math
import time
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbsa.api import checkpoint as checkpoints
from jbsa.api.device_stepper import MAX_CHUNK, DeviceStepper
from jbsa.api.host_objective import HostObjective
from jbsa.api.host_stepper import HostStepper, paying_on_host, score_rows
from jbsa.api.identity import data_in, fingerprint, identity_of
from jbsa.api.loop import Loop
from jbsa.api.progress import progress_bar
from jbsa.api.request import HostOptions, Request
from jbsa.api.result import Reporter, Result
from jbsa.api.rules import Rules
from jbsa.api.runs import Run, among, start_runs
from jbsa.api.workers import evaluator
from jbsa.core import checks, devices, scores
from jbsa.core.compiled import compiled
from jbsa.drivers import objective as objectives
from jbsa.drivers.observed import infeasible
from jbsa.problems.base import Problem

_context_of = compiled()(objectives.fingerprint)


def search(request: Request, options: HostOptions, began: float, max_evaluations: int | None) -> Result:
    """`began` is by `time.perf_counter`."""
    if checks.flag("shard_population", options.shard_population):
        request = dataclasses.replace(
            request, objective=dataclasses.replace(request.objective, mesh=devices.all_devices())
        )
    rule = Rules.of(request.algorithm, options.where, options.candidates, options.jit)
    request = _ruled(request, rule)
    objective, limits, count, jit = request.objective, request.limits, request.num_seeds or 1, options.jit
    left = math.inf if options.max_seconds is None else options.max_seconds - (time.perf_counter() - began)
    host = _host_objective(request, time.time() + left)
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(checkpoints.opened(options.checkpoint, partial(_identity, request)))
        total = max_evaluations and count * max_evaluations
        bar = stack.enter_context(progress_bar(options.progress, total, "evaluations"))
        pay = None if jit else paying_on_host(stack.enter_context(evaluator(host, options.workers)), objective.sense)
        runs = _first_runs(request, host, store)
        stepper: DeviceStepper | HostStepper
        if jit and not (request.algorithm.keeps_log and (count == 1 or rule)):
            runs, chunk = [run.settled() for run in runs], MAX_CHUNK if options.callback is None else 1
            stepper = DeviceStepper(objective, limits, count, chunk, not isinstance(request.fun, Problem))
        else:
            journal = (lambda seed, paid: None) if store is None else store.note
            stepper = HostStepper(
                objective, pay, options.workers not in (None, 1), limits, host.deadline, rule, journal
            )
        report = Reporter(objective.sense, request.num_seeds is not None, request.needs_target, jit)
        loop = Loop(runs, stepper, report, began, options.max_seconds, options.callback, store)
        loop.finish(bar)
    recompute = (lambda x: float(request.value_at(jnp.asarray(x)))) if request.rounds else None
    return report(loop.runs, loop.seconds, recompute)


def _ruled(request: Request, rule: Rules | None) -> Request:
    """Warm starts must keep the rules and be new. An observed row that breaks `where` teaches, but is never best."""
    limits, given, starts = request.limits, request.observed, request.limits.starts
    if rule is not None and starts is not None and not rule.allows(starts, np.ones(len(starts), bool)).all():
        raise ValueError("x0 has a row that where or candidates rule out")
    if given is not None and starts is not None:
        new = starts[~among(starts, given.x)]
        limits = limits._replace(starts=new if len(new) else None)
    if given is not None and rule is not None:
        given = given._replace(scores=infeasible(given.scores, rule.breaks_where(given.x)))
    return dataclasses.replace(request, limits=limits, observed=given)


def _host_objective(request: Request, deadline: float) -> HostObjective:
    violation, chunk_size = objectives.total_violation(request.fun, request.violation), request.objective.chunk_size
    return HostObjective(
        request.fun, violation, request.args, request.vectorized, chunk_size, request.algorithm.space, deadline
    )


def _identity(request: Request) -> dict[str, Any]:
    return identity_of(request.algorithm, request.objective.sense, request.key, request.limits) | {
        "num_seeds": request.num_seeds or 1,
        "violation": request.violation is not None,
        "args": fingerprint([*data_in(request.args)]),
        "problem": fingerprint(request.fun) if isinstance(request.fun, Problem) else None,
    }


def _first_runs(request: Request, host: HostObjective, store: checkpoints.Checkpoint | None) -> list[Run]:
    """Fresh or stored, and told what was observed."""
    given, data = request.observed, request.data
    runs = start_runs(request.key, request.algorithm, request.objective.sense, request.num_seeds or 1)
    runs = runs if store is None else store.load(runs, partial(_score_again, request, host))
    context: Any = _context_of(data) if data else np.uint32(0)
    runs = [dataclasses.replace(run, state=run.state._replace(context=context)) for run in runs]
    if given is None and store is None:
        return runs
    return [(run if given is None else run.informed(given)).within(request.limits) for run in runs]


def _score_again(request: Request, host: HostObjective, x: np.ndarray) -> np.ndarray | None:
    """None if time is up."""
    objective, width = request.objective, request.algorithm.width
    if objective.fun is None:
        return next(iter(scores.oriented(scores.encode_host(*host(x[None])), objective.sense)), None)
    return np.asarray(score_rows(objective, np.tile(x, (width, 1)), np.arange(width) == 0, request.key))[0]
