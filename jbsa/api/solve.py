"""`solve`: the method that suits a problem."""

import dataclasses
import functools
import math
import numbers
from typing import Any

import numpy as np

from jbsa.algorithms.base import Algorithm
from jbsa.algorithms.enumeration import MOST_POINTS, Enumeration, enumeration
from jbsa.api.files import CheckpointError
from jbsa.api.optimize import maximize, minimize
from jbsa.api.paced import anneal_well
from jbsa.api.result import Result
from jbsa.core import checks
from jbsa.core.cardinality import bounds_of
from jbsa.problems.base import Problem, checked, in_its_precision

_BLACK_BOX_OPTIONS = ("violation", "num_ones", "where", "candidates", "batch_size")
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
    problem = checked(problem, "; for a function, use maximize or minimize").on_device()
    small = np.log2(problem.domain.sizes, dtype=float).sum() <= math.log2(MOST_POINTS)
    if method != "auto" or not problem.sweep_work or not small or _leaves_the_choice(options):
        return _search(problem, method, options)
    ones = None if options.get("num_ones") is None else bounds_of(options["num_ones"], problem.n)
    methods: list[str | Algorithm] = ["auto", enumeration(problem.domain, ones)]
    if _can_enumerate(problem, ones, options):
        methods.reverse()
    try:
        return _search(problem, methods[0], options)
    except CheckpointError as error:
        # Other limits may have led the run that made the file to the other method.
        try:
            return _search(problem, methods[1], options)
        except CheckpointError:
            raise error from None


def _leaves_the_choice(options: dict[str, Any]) -> bool:
    """Options that only the default method for black boxes honours."""
    return checks.is_traced(options.get("num_ones")) or any(
        options.get(name) is not None for name in _BLACK_BOX_OPTIONS[2:]
    )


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
    readable = problem.sweep_work and all(options.get(name) is None for name in _BLACK_BOX_OPTIONS)
    search = functools.partial(maximize if problem.sense == "max" else minimize, problem, problem.domain)
    if method == "anneal" or (method == "auto" and readable):
        result = anneal_well(search, problem, options)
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
