"""How `solve` anneals: with the moves that suit the problem, and at a pace that fits the time or the budget."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

from jbsa.core import checks, devices, platform
from jbsa.drivers.limits import MAX_EVALUATIONS
from jbsa.drivers.result import Result
from jbsa.problems.base import Problem
from jbsa.problems.counted import counted
from jbsa.problems.penalties import grouped
from jbsa.search.annealing import Annealing, annealer
from jbsa.space.cardinality import bounds_of

Search = Callable[..., Result]  # takes `method` and the options of `maximize`
_TIMED_OPTIONS = {"max_seconds", "max_evaluations", "seed", "progress"}  # any other may end the run early
_UNPACED_OPTIONS = ("checkpoint", "patience", "callback")  # they need improvements all along, or go on past the budget
_TIMED = 3  # generations, after the one that compiles
_WORTH_PACING = 20  # generations
_SAFE_SHARE = 0.93


def anneal_well(search: Search, problem: Problem, options: dict[str, Any], may_decline: bool = False) -> Result:
    """If it `may_decline`, a count of ones that no move keeps leaves the problem to the default method."""
    began, limit, ones = time.perf_counter(), options.get("max_seconds"), options.get("num_ones")
    moved = problem if ones is None else counted(problem, bounds_of(ones, problem.n))
    if moved is None and may_decline:
        return search(**options)
    problem = moved or problem
    if platform.under_trace(problem, options):
        return search(method=_within_budget(annealer(problem), problem, options), **options)
    limit = None if limit is None else checks.real("max_seconds", limit, 0)

    def run(method: Annealing, **own: Any) -> Result:
        left = None if limit is None else max(limit - (time.perf_counter() - began), 0)
        result = search(method=method, **options | own | {"max_seconds": left})
        return dataclasses.replace(result, seconds=time.perf_counter() - began)

    method = _within_budget(_best_moves(search, problem), problem, options)
    given = {name for name, value in options.items() if value is not None}
    if limit is None or problem.bound is not None or not given <= _TIMED_OPTIONS:
        return run(method)
    clock, generations = [], 0

    def time_it(result: Result) -> bool:
        nonlocal generations
        clock.append(time.perf_counter())
        if len(clock) == 1 + _TIMED:
            each = (clock[-1] - clock[0]) / _TIMED
            generations = devices.agreed(int(min(_SAFE_SHARE * (began + limit - clock[-1]) / each, 2**30)))
        return is_worth_pacing()

    def is_worth_pacing() -> bool:
        return bool(_WORTH_PACING <= generations < (method.generations or math.inf))

    result = run(method, callback=time_it)
    return (
        run(dataclasses.replace(method, generations=generations, opening=Annealing.opening))
        if is_worth_pacing()
        else result
    )


def _within_budget(method: Annealing, problem: Problem, options: dict[str, Any]) -> Annealing:
    """The last anneal ends with the budget. With a value to reach, short anneals go on for as long as they fit."""
    budget = options.get("max_evaluations")
    if budget is None or checks.is_traced(budget) or any(options.get(name) is not None for name in _UNPACED_OPTIONS):
        return method
    generations = min(checks.whole("max_evaluations", budget), MAX_EVALUATIONS) // method.num_chains
    # An anneal that is planned for a huge budget would be far from its end when the time is up.
    has_end = problem.bound is not None or any(options.get(name) is not None for name in ("target", "max_seconds"))
    return dataclasses.replace(method, generations=generations, opening=1.0 if has_end else method.opening)


def _best_moves(search: Search, problem: Problem) -> Annealing:
    """Cliques may only look like one-hot groups, so a short trial of each kind of move decides."""
    flips, one_hot = annealer(problem), grouped(problem)
    if one_hot is None:
        return flips

    def trial(method: Annealing) -> float:
        return problem.sign * search(method=method, max_evaluations=method.num_chains, progress=False).fun

    return max([annealer(one_hot), flips], key=trial)
