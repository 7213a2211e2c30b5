"""Advance an algorithm inside one compiled loop."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jbsa.core import checks, platform
from jbsa.drivers.history import History
from jbsa.drivers.limits import limits_of
from jbsa.drivers.objective import Objective, data_of, objective_of
from jbsa.drivers.observed import observed_of
from jbsa.drivers.pure_run import pure_run
from jbsa.drivers.width import widening
from jbsa.problems.base import SENSES, Problem, in_its_precision
from jbsa.search.algorithm import Algorithm, State
from jbsa.search.default import AutoBSA
from jbsa.space.cardinality import NumOnes


def prepared(algorithm: Algorithm, num_ones: NumOnes | None, noisy: bool) -> Algorithm:
    """The algorithm with a bound on the number of ones and with re-evaluation, as far as they are asked for."""
    if num_ones is not None:
        algorithm = algorithm.constrained(num_ones)
    return dataclasses.replace(algorithm, noisy=True) if checks.flag("noisy", noisy) else algorithm


def objective_for(algorithm: Algorithm, fun: Callable[..., ArrayLike], sense: str | None, **options: Any) -> Objective:
    """An objective cut to the algorithm's batches. `sense` must be that of a `Problem`, or None."""
    if isinstance(fun, Problem) and sense not in (None, fun.sense):
        raise ValueError(f'the problem\'s sense is "{fun.sense}", not "{sense}"; use jbsa.solve(problem)')
    has_short_batches = isinstance(algorithm, AutoBSA) and algorithm.fixed_batch is None
    if has_short_batches and options["chunk_size"] is None and options.get("jit", True):
        options["chunk_size"] = platform.evaluation_chunk(8)
    return objective_of(fun, algorithm.variables, sense=sense or "max", batch_size=algorithm.width, **options)


@in_its_precision
@widening
def run(
    key: Array,
    algorithm: Algorithm,
    fun: Callable[..., ArrayLike],
    num_generations: int | None = None,
    *,
    args: tuple[object, ...] = (),
    state: State | None = None,
    max_evaluations: int | None = None,
    target: ArrayLike | None = None,
    x0: object = None,
    observed: tuple[object, ...] | None = None,
    sense: str | None = None,
    violation: Callable[..., ArrayLike] | None = None,
    vectorized: bool = False,
    chunk_size: int | None = None,
    num_ones: int | tuple[int | None, int | None] | None = None,
    noisy: bool = False,
) -> tuple[State, History]:
    """Maximise `fun(x, *args)`, or solve a `Problem` in its own sense, for `num_generations` or to `max_evaluations`.

    This is a pure function: jit, vmap and shard it. It ends once all its lanes have. To continue a run, pass its
    `state`; with the same key, the result equals that of an unbroken run, and `max_evaluations` counts from its start.
    If `args` have changed, or the best point no longer has its value, the search starts afresh from that point.
    `sense` is "max" or "min"; by default that of the problem or of the state. Other options are those of `maximize`.

    Returns:
        The last `State` and the `History` of these generations. Values have the sign and dtype of `fun`; only a state
        that is carried through your own `scan` keeps the dtype of its `best_value`.

    >>> import jax, jbsa
    >>> keys = jax.random.split(jax.random.key(0), 3)
    >>> state, history = jax.vmap(lambda key: jbsa.run(key, jbsa.mixing_bsa(12), lambda x: x.sum(), 20))(keys)
    >>> state.best_value.tolist(), history.best_value.shape
    ([12, 12, 12], (3, 20))
    """
    if not isinstance(algorithm, Algorithm):
        raise TypeError(f"algorithm must be an algorithm such as jbsa.mixing_bsa(n), not {algorithm!r}")
    if state is not None and (not isinstance(state, State) or state.best_x.shape != (algorithm.n,)):
        raise ValueError(f"state must be the State of one run on {algorithm.n} variables")
    if num_generations is None and max_evaluations is None:
        raise ValueError("run needs num_generations or max_evaluations")
    algorithm = prepared(algorithm, num_ones, noisy)
    if state is not None and (state.race is not None) != algorithm.noisy:
        raise ValueError("state must come from a run with the same setting of noisy")
    sense = sense and checks.one_of("sense", sense, SENSES)
    objective = objective_for(
        algorithm, fun, sense, args=args, violation=violation, vectorized=vectorized, chunk_size=chunk_size, noisy=noisy
    )
    if state is not None and sense is None and not isinstance(fun, Problem):
        objective = _in_the_sense_of(state, objective, target is not None)
    limits = None
    if max_evaluations is not None or target is not None or x0 is not None:
        limits = limits_of(
            algorithm,
            objective.sense,
            objective.dtype,
            x0=x0,
            max_evaluations=max_evaluations,
            target=target,
            ends_otherwise=True,
            jit=True,
        )
    length = None if num_generations is None else checks.whole("num_generations", num_generations, 0)
    given = observed_of(algorithm, objective.sense, observed, jit=True)
    ended = pure_run(
        checks.prng_key("key", key), algorithm, objective, limits, length, state, given, data_of(fun, args)
    )
    return ended.state, ended.history


def _in_the_sense_of(state: State, objective: Objective, has_target: bool) -> Objective:
    """A run that began by minimising a plain function goes on minimising it."""
    if not checks.is_traced(state):
        return dataclasses.replace(objective, sense="max" if state.sign > 0 else "min")
    if has_target:
        raise ValueError('with a target and a traced state, pass sense="max" or "min"')
    return dataclasses.replace(objective, follows_state=True)
