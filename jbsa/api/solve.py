"""`solve`: the method that suits a problem."""

import contextlib
import dataclasses
import functools
import math
import numbers
from typing import Any

import numpy as np

from jbsa.api.optimize import maximize, minimize
from jbsa.api.paced import anneal_well
from jbsa.core import checks
from jbsa.drivers.files import CheckpointError
from jbsa.drivers.result import Result
from jbsa.problems.base import Problem, checked, in_its_precision
from jbsa.search.algorithm import Algorithm
from jbsa.search.enumeration import MOST_POINTS, Enumeration, enumeration
from jbsa.space.cardinality import bounds_of

_DEFAULTS_OWN_OPTIONS = ("where", "candidates", "batch_size")
_ANNEAL_IF_ABLE = "anneal, unless no move keeps num_ones"
_MOST_HOST_POINTS = 2**12  # with jit=False, each is a call from Python
_WORK_A_SECOND = 2**30  # a rough figure, and no clock, so that the same call makes the same choice


@in_its_precision
def solve(problem: Problem, *, method: str | Algorithm = "auto", **options: Any) -> Result:
    """Optimise a `Problem` in its own sense. It takes the options of `maximize`, and stops at a known optimum.

    If the problem's terms are known and it has at most 2**20 points, the default tries them all, where the limits
    allow that, and sets `result.proven`. A larger one gets `method="anneal"`, which reads the terms. Otherwise, and
    with options that annealing cannot honour, such as `violation`, the problem is searched as a black box.

    >>> import jbsa
    >>> result = jbsa.solve(jbsa.problems.maxcut(3, [(0, 1), (1, 2), (0, 2)], [5, 1, 2]))
    >>> result.fun, result.proven
    (7, True)
    """
    problem = checked(problem, "; see jbsa.problems for a matrix or a graph, and maximize for a function").on_device()
    ones = None if options.get("num_ones") is None else bounds_of(options["num_ones"], problem.n)
    first, *others = _methods(problem, ones, options) if method == "auto" else [method]
    try:
        return _search(problem, first, options)
    except CheckpointError as error:
        # Other limits, or another release, may have led the run that made the file to another method.
        for other in others:
            with contextlib.suppress(CheckpointError):
                return _search(problem, other, options)
        raise error from None


def _methods(problem: Problem, ones: Any, options: dict[str, Any]) -> list[str | Algorithm]:
    """Those that could serve, the best first."""
    if not problem.sweep_work or any(options.get(name) is not None for name in _DEFAULTS_OWN_OPTIONS):
        return ["auto"]
    methods: list[str | Algorithm] = [_ANNEAL_IF_ABLE, "auto"] if options.get("violation") is None else ["auto"]
    if np.log2(problem.domain.sizes, dtype=float).sum() <= math.log2(MOST_POINTS) and not checks.is_traced(ones):
        methods.insert(0 if _can_enumerate(problem, ones, options) else len(methods), enumeration(problem.domain, ones))
    return methods


def _can_enumerate(problem: Problem, ones: Any, options: dict[str, Any]) -> bool:
    space, starts = problem.domain, options.get("x0")
    needed = space.size if ones is None else sum(math.comb(space.n, count) for count in range(ones[0], ones[1] + 1))
    needed += 0 if starts is None else len(space.encode(starts, "x0", traced_form=True))
    seconds = space.size * problem.sweep_work / _WORK_A_SECOND
    limits = {"max_evaluations": needed, "patience": needed, "max_seconds": seconds}
    given = {name: limit for name in limits if isinstance(limit := options.get(name), numbers.Real)}
    quick = options.get("jit", True) or needed <= _MOST_HOST_POINTS
    return quick and all(float(limit) >= limits[name] for name, limit in given.items())


def _search(problem: Problem, method: str | Algorithm, options: dict[str, Any]) -> Result:
    search = functools.partial(maximize if problem.sense == "max" else minimize, problem, problem.domain)
    if method in ("anneal", _ANNEAL_IF_ABLE):
        result = anneal_well(search, problem, options, may_decline=method == _ANNEAL_IF_ABLE)
    else:
        result = search(method=method, **options)
    if checks.is_traced(result):
        proven = False if problem.bound is None else result.fun == problem.bound
        proven |= isinstance(method, Enumeration) and method.converged(result.state)
        return dataclasses.replace(result, proven=result.feasible & proven)
    if (space := problem.space) is not None and space.form != "indices":  # labels, where jit has left their indices
        indices = space.encode(result.x, traced_form=True)
        result = dataclasses.replace(result, x=space.decode(indices if np.ndim(result.nfev) else indices[0]))
    proven = problem.bound is not None and result.feasible & (result.fun == np.asarray(problem.bound).item())
    if isinstance(method, Enumeration):
        states = result.state
        proven |= np.array(
            [method.converged(state) for state in states] if np.ndim(result.nfev) else method.converged(states)
        )
    proven = result.feasible & proven
    return dataclasses.replace(result, proven=proven if np.ndim(proven) else bool(proven))
