"""Advance an algorithm inside one compiled loop."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.algorithms.base import Algorithm, State, value_of
from jbsa.core import checks, platform, scores
from jbsa.core.compiled import compiled
from jbsa.core.extras import require
from jbsa.core.pytrees import like, select
from jbsa.drivers.limited import Limits, generations, init_key, typed
from jbsa.drivers.limits import limits_of
from jbsa.drivers.objective import Objective, data_of, fingerprint, objective_of
from jbsa.drivers.observed import Evaluations, absorb, observed_of
from jbsa.drivers.width import widening
from jbsa.problems.base import SENSES, Problem, in_its_precision


class History(NamedTuple):
    """The record after each generation, along the last axis. Once a run has stopped, its last entry repeats.

    Attributes:
        evaluations: The evaluations spent so far.
        best_value: The value of the best point so far, in the user's sign.
        feasible: Whether that point is valid and breaks no constraint.
    """

    evaluations: Any
    best_value: Any
    feasible: Any

    def to_frame(self) -> Any:
        """A pandas table with a row for each generation, and a `seed` column if there are several.

        >>> History([32, 64], [3, 5], [True, True]).to_frame().columns.tolist()
        ['generation', 'evaluations', 'best_value', 'feasible']
        """
        places = np.indices(np.shape(self.evaluations))
        columns = {"seed": places[0]} if len(places) > 1 else {}
        columns |= {"generation": places[-1] + 1, **self._asdict()}
        return require("pandas", "pandas").DataFrame({name: np.ravel(column) for name, column in columns.items()})


def prepared(algorithm: Algorithm, num_ones: Any, noisy: bool) -> Algorithm:
    """The algorithm with a bound on the number of ones and with re-evaluation, as far as they are asked for."""
    if num_ones is not None:
        algorithm = algorithm.constrained(num_ones)
    return dataclasses.replace(algorithm, noisy=True) if checks.flag("noisy", noisy) else algorithm


def objective_for(algorithm: Algorithm, fun: Callable[..., Any], sense: str | None, **options: Any) -> Objective:
    """An objective cut to the algorithm's batches. `sense` must be that of a `Problem`, or None."""
    if isinstance(fun, Problem) and sense not in (None, fun.sense):
        raise ValueError(f'the problem\'s sense is "{fun.sense}", not "{sense}"; use jbsa.solve(problem)')
    if algorithm.has_short_batches and options["chunk_size"] is None and options.get("jit", True):
        options["chunk_size"] = platform.evaluation_chunk(8)
    return objective_of(fun, algorithm.variables, sense=sense or "max", batch_size=algorithm.width, **options)


@in_its_precision
@widening
def run(
    key: Array,
    algorithm: Algorithm,
    fun: Callable[..., Any],
    num_generations: int | None = None,
    *,
    args: tuple[Any, ...] = (),
    state: State | None = None,
    max_evaluations: int | None = None,
    target: Any = None,
    x0: Any = None,
    observed: tuple[Any, ...] | None = None,
    sense: str | None = None,
    violation: Callable[..., Any] | None = None,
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
    follows = state is not None and sense is None and not isinstance(fun, Problem)
    if follows and not checks.is_traced(state) and state.sign < 0:  # type: ignore[union-attr]
        objective, follows = dataclasses.replace(objective, sense="min"), False
    if follows and checks.is_traced(state) and target is not None:
        raise ValueError('with a target and a traced state, pass sense="max" or "min"')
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
    return run_within(
        checks.prng_key("key", key), algorithm, objective, limits, length, state, given, data_of(fun, args), follows
    )[:2]


def run_within(
    key: Array,
    algorithm: Any,
    objective: Objective,
    limits: Limits | None,
    length: int | None,
    state: State | None,
    given: Evaluations | None,
    data: list[Any],
    follows: bool = False,
) -> tuple[State, History, Array]:
    """`run` for checked arguments, and its `Stop`. If it `follows`, a state that has begun keeps its own sense."""
    budget = int(limits.budget) if limits else 2**31
    rows = min(budget, 2**31 if length is None else length * algorithm.width) + (len(given.x) if given else 0)
    room = min(budget, 64 + 4 * budget // algorithm.width, 2**16) if length is None else max(length, 1)
    carried = checks.is_traced(state)
    if state is not None and not carried:
        state = algorithm.with_room(state, rows)
    objective, limits, known, data = lax.stop_gradient((objective, limits, given and given[:2], data))
    return _run(key, algorithm, objective, limits, state, known, data, length, room, rows, carried, follows)


@compiled(7, 8, 9, 10, 11, large=True, options=platform.SMALL_KERNELS)
def _run(
    key: Array,
    algorithm: Any,
    objective: Objective,
    limits: Limits | None,
    state: State | None,
    given: Any,
    data: list[Any],
    length: int | None,
    room: int,
    rows: int,
    carried: bool,
    follows: bool,
) -> tuple[State, History, Array]:
    key, dtype = typed(key), state.best_value.dtype if state is not None and carried else objective.dtype
    fresh = algorithm.init(init_key(key))._replace(
        sign=jnp.int32(1 if objective.sense == "max" else -1), context=fingerprint(data)
    )
    if state is None:
        state = algorithm.with_room(fresh, rows)
    else:
        state = _continued(key, algorithm, objective, state._replace(best_value=fresh.best_value), fresh, follows)
    if given is not None:
        state = absorb(key, algorithm, state, Evaluations(*given), counted=False)
    most = 2**31 - 1 if length is None else length
    chunk = generations(key, algorithm, objective, limits, state, most, room, on_host=False)
    state, index = (
        chunk.state,
        jnp.minimum(jnp.arange(room if length is None else length), jnp.maximum(chunk.done - 1, 0)),
    )
    best = chunk.trail.best_score[index]
    history = History(
        chunk.trail.evaluations[index], value_of(best, state.sign, objective.dtype), scores.is_feasible(best)
    )
    return state._replace(best_value=value_of(state.best_score, state.sign, dtype)), history, chunk.stop


def _continued(key: Array, algorithm: Any, objective: Objective, state: State, fresh: State, follows: bool) -> State:
    """The state, unless its scores are of another objective; then a fresh one that knows only its best point."""
    begun = scores.is_valid(state.best_score)
    sign = jnp.where(follows & (state.evaluations > 0), state.sign, fresh.sign)
    stale = ((state.context != fresh.context) & (state.context > 0) & (fresh.context > 0)) | (
        begun & (sign != state.sign)
    )
    fresh = _in_shapes_of(state, fresh)._replace(sign=sign, generation=state.generation)
    if not objective.noisy:
        told = objective.scores(
            jnp.broadcast_to(state.best_x, (algorithm.width, algorithm.n)), jnp.arange(algorithm.width) == 0
        )[:1]
        told = jnp.where(sign == (1 if objective.sense == "max" else -1), told, scores.oriented(told, "min"))
        stale |= begun & ~scores.agree(told[0], state.best_score)
        fresh = select(
            begun,
            like(fresh, absorb(key, algorithm, fresh, Evaluations(state.best_x[None], told), counted=False)),
            fresh,
        )
    return select(stale, fresh, state._replace(sign=sign, context=fresh.context))


def _in_shapes_of(state: State, fresh: State) -> State:
    """A state may have been enlarged, by repeating the blank last entry of its arrays."""

    def pad(old: Array, new: Array) -> Array:
        return (
            jnp.pad(new, [(0, a - b) for a, b in zip(old.shape, new.shape, strict=True)], mode="edge")
            if old.shape != new.shape
            else new
        )

    return jax.tree.map(pad, state, fresh)
