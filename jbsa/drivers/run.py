"""Advance an algorithm with `lax.scan`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.algorithms.base import Algorithm, State
from jbsa.algorithms.racing import Racing, racing
from jbsa.core import checks, scores
from jbsa.core.extras import require
from jbsa.drivers.objective import Objective, objective_of


class History(NamedTuple):
    """The record after each generation, along the last axis.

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


class Keys(NamedTuple):
    ask: Array
    evaluate: Array
    tell: Array


def init_key(key: Array) -> Array:
    return jax.random.fold_in(key, 0)


def generation_keys(key: Array, state: State) -> Keys:
    """Keys depend on the generation alone, so a run does not depend on where it was cut into chunks."""
    return Keys(*jax.random.split(jax.random.fold_in(key, state.generation + 1), 3))


def prepared(algorithm: Algorithm, num_ones: Any, noisy: bool) -> Algorithm:
    """The algorithm with a bound on the number of ones and with re-evaluation, as far as they are asked for."""
    if num_ones is not None:
        algorithm = algorithm.constrained(num_ones)
    return racing(algorithm) if checks.flag("noisy", noisy) and not isinstance(algorithm, Racing) else algorithm


def run(
    key: Array,
    algorithm: Algorithm,
    fun: Callable[..., Any],
    num_generations: int,
    *,
    args: tuple[Any, ...] = (),
    state: State | None = None,
    violation: Callable[..., Any] | None = None,
    vectorized: bool = False,
    chunk_size: int | None = None,
    num_ones: int | tuple[int | None, int | None] | None = None,
    noisy: bool = False,
) -> tuple[State, History]:
    """Maximise `fun(x, *args)`, or solve a `Problem` in its own sense, for a fixed number of generations.

    This is a pure function: jit, vmap and shard it. To continue a run, pass its `state`; with the same key, the result
    equals that of an unbroken run. The other options are those of `maximize`.

    Returns:
        The last `State`, whose `best_value` has the sign and dtype of `fun`, and the `History` of these generations.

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
    objective = objective_of(
        fun, algorithm.n, args=args, violation=violation, vectorized=vectorized, chunk_size=chunk_size, noisy=noisy
    )
    algorithm = prepared(algorithm, num_ones, noisy)
    length = checks.whole("num_generations", num_generations, 0)
    return _scan(checks.prng_key("key", key), algorithm, objective, state, length)


@jax.jit(static_argnums=4)
def _scan(
    key: Array, algorithm: Algorithm, objective: Objective, state: State | None, length: int
) -> tuple[State, History]:
    state = algorithm.init(init_key(key)) if state is None else state
    # A run that began by minimising a plain function goes on minimising it.
    own_sign = 1 if objective.sense == "max" else -1
    sign = jnp.where(state.evaluations > 0, state.sign, own_sign)

    def signed(told: Array, factor: Array) -> Array:
        return jnp.where(factor > 0, told, scores.oriented(told, "min"))

    def best_value(state: State) -> Array:
        best = signed(state.best_score, sign)
        return jnp.where(
            sign > 0, scores.decode(best, objective.dtype), scores.decode(best, objective.dtype, sense="min")
        )

    def generation(state: State, _: None) -> tuple[State, History]:
        keys = generation_keys(key, state)
        population, active, state = algorithm.ask(keys.ask, state)
        told = objective.scores(population, active, algorithm.usual_rows, keys.evaluate)
        state = algorithm.tell_scores(keys.tell, state, population, signed(told, sign * own_sign))[0]
        return state, History(state.evaluations, best_value(state), scores.is_feasible(state.best_score))

    state = state._replace(sign=sign, best_value=scores.decode(state.best_score, jnp.result_type(float)))
    state, history = lax.scan(generation, state, length=length)
    return state._replace(best_value=best_value(state)), history
