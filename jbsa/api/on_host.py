"""`maximize` and `minimize` outside any trace: gather what the host loop needs, and run it."""

import contextlib
import dataclasses
import math
import time
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbsa.api.request import HostOptions, Request
from jbsa.core import checks, devices
from jbsa.core.compiled import compiled
from jbsa.data.log import Status, packed
from jbsa.data.outcomes import Outcomes
from jbsa.drivers import checkpoint as checkpoints
from jbsa.drivers import objective as objectives
from jbsa.drivers.device_stepper import MAX_CHUNK, DeviceStepper
from jbsa.drivers.host_loop import Loop, Stepper
from jbsa.drivers.host_objective import HostObjective
from jbsa.drivers.host_stepper import CompiledEvaluator, HostStepper, PythonEvaluator, outcomes_of_rows
from jbsa.drivers.identity import data_in, fingerprint, identity_of
from jbsa.drivers.progress import progress_bar
from jbsa.drivers.result import Reporter, Result
from jbsa.drivers.rules import Rules
from jbsa.drivers.runs import Run, start_runs
from jbsa.drivers.workers import workers_for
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
    left = math.inf if options.max_seconds is None else options.max_seconds - (time.perf_counter() - began)
    host = _host_objective(request, time.time() + left)
    report = Reporter(request.objective.sense, request.num_seeds is not None, request.needs_target, options.jit)
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(checkpoints.opened(options.checkpoint, partial(_identity, request)))
        total = max_evaluations and (request.num_seeds or 1) * max_evaluations
        bar = stack.enter_context(progress_bar(options.progress, total, "evaluations"))
        workers = None if options.jit else stack.enter_context(workers_for(host, options.workers))
        runs = _first_runs(request, host, store)
        stepper: Stepper
        if workers is not None:
            evaluator = PythonEvaluator(workers, request.objective.sense)
            stepper = HostStepper(evaluator, options.workers not in (None, 1), request.limits, host.deadline, rule)
        elif request.algorithm.is_frugal and (len(runs) == 1 or rule):
            stepper = HostStepper(CompiledEvaluator(request.objective), False, request.limits, host.deadline, rule)
        else:
            runs = [run.settled() for run in runs]
            stepper = _device_stepper(request, runs, MAX_CHUNK if options.callback is None else 1)
        loop = Loop(runs, stepper, report, began, options.max_seconds, options.callback, store, bar)
        loop.finish()
    recompute = (lambda x: float(request.value_at(jnp.asarray(x)))) if request.rounds else None
    return report(loop.runs, loop.seconds, recompute)


def _device_stepper(request: Request, runs: list[Run], longest_chunk: int) -> DeviceStepper:
    observed = max(int((run.log.status == Status.OBSERVED).sum()) for run in runs)
    rows = 2 ** (int(request.limits.budget) + observed - 1).bit_length()  # round, so that budgets share programs
    own_function = not isinstance(request.fun, Problem)
    algorithm = request.algorithm.with_budget(rows)
    return DeviceStepper(algorithm, request.objective, request.limits, len(runs), longest_chunk, own_function)


def _ruled(request: Request, rule: Rules | None) -> Request:
    """Warm starts must keep the rules and be new. An observed row that breaks `where` teaches, but is never best."""
    limits, given, starts = request.limits, request.observed, request.limits.starts
    if rule is not None and starts is not None and not rule.allows(np.asarray(starts)).all():
        raise ValueError("x0 has a row that where or candidates rule out")
    if given is not None and starts is not None:
        new = starts[~given.as_log(Status.OBSERVED).holds(packed(np.asarray(starts)))]
        limits = limits._replace(starts=new if len(new) else None)
    if given is not None and rule is not None:
        given = given.with_more_violation(rule.breaks_where(np.asarray(given.x)))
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
    runs = runs if store is None else store.load(runs, partial(_evaluate_again, request, host))
    context: Any = _context_of(data) if data else np.uint32(0)
    runs = [dataclasses.replace(run, state=run.state._replace(context=context)) for run in runs]
    if given is None and store is None:
        return runs
    return [
        (run if given is None else run.informed(given.as_log(Status.OBSERVED))).within(request.limits) for run in runs
    ]


def _evaluate_again(request: Request, host: HostObjective, x: np.ndarray) -> Outcomes | None:
    """None if time is up."""
    objective, width = request.objective, request.algorithm.width
    if objective.fun is None:
        outcomes = Outcomes.of_numbers(*host(x[None])).oriented(objective.sense)
    else:
        outcomes = outcomes_of_rows(objective, np.tile(x, (width, 1)), np.arange(width) == 0, request.key).on_host()
    return outcomes[0] if len(outcomes) else None
