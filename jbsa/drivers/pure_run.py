"""A whole run as one program: start or go on from a state, take in what was observed, and loop."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core import checks, platform
from jbsa.core.compiled import compiled
from jbsa.core.control import TRACED
from jbsa.core.pytrees import like, select
from jbsa.core.types import AnyArray, Key
from jbsa.drivers import steps
from jbsa.drivers.history import History
from jbsa.drivers.limits import Limits
from jbsa.drivers.objective import Objective, fingerprint
from jbsa.drivers.observed import Given
from jbsa.drivers.pure_loop import Report, generations
from jbsa.search.algorithm import Algorithm, State, value_of

_ENDLESS = 2**31 - 1


class Ended(NamedTuple):
    """A finished run. `reports` has its rows if the method `is_frugal`, and is otherwise None."""

    state: State
    history: History
    stop: Array
    reports: Report | None


class _Sizes(NamedTuple):
    """What is static about a run.

    Attributes:
        length: The number of generations, if that is given.
        room: For the reports of generations.
        rows: The most that the run adds to the state.
        is_carried: Whether the state is the carry of a user's loop, whose dtypes must then stay as they are.
    """

    length: int | None
    room: int
    rows: int
    is_carried: bool


def pure_run(
    key: Key,
    algorithm: Algorithm,
    objective: Objective,
    limits: Limits | None,
    length: int | None,
    state: State | None,
    given: Given | None,
    data: list[AnyArray],
) -> Ended:
    """`data` are the arrays that the function is given. If they have changed, a state starts afresh."""
    budget = int(limits.budget) if limits else _ENDLESS
    rows = min(budget, _ENDLESS if length is None else length * algorithm.width) + (len(given.x) if given else 0)
    room = min(budget, 64 + 4 * budget // algorithm.width, 2**16) if length is None else max(length, 1)
    sizes = _Sizes(length, room, rows, checks.is_traced(state))
    if state is None:
        algorithm = algorithm.with_budget(rows)
    elif not sizes.is_carried:
        state = algorithm.with_room(state, rows)
    return _run(sizes, key, algorithm, state, *lax.stop_gradient((objective, limits, given, data)))


@compiled(0, large=True, options=platform.SMALL_KERNELS)
def _run(
    sizes: _Sizes,
    key: Key,
    algorithm: Algorithm,
    state: State | None,
    objective: Objective,
    limits: Limits | None,
    given: Given | None,
    data: list[AnyArray],
) -> Ended:
    key = steps.typed(key)
    dtype = state.best_value.dtype if state is not None and sizes.is_carried else objective.dtype
    fresh = algorithm.init(steps.init_key(key))
    fresh = fresh._replace(sign=jnp.int32(1 if objective.sense == "max" else -1), context=fingerprint(data))
    if state is None:
        state = algorithm.with_room(fresh, sizes.rows)
    else:
        state = _continued(key, algorithm, objective, state._replace(best_value=fresh.best_value), fresh)
    if given is not None:
        state = steps.observe(key, algorithm, state, steps.padded(given.x), given.outcomes, TRACED, counted=False)
    most = _ENDLESS if sizes.length is None else sizes.length
    done, state, stop, reports = generations(key, algorithm, objective, limits, state, most, sizes.room)

    index = jnp.minimum(jnp.arange(sizes.room if sizes.length is None else sizes.length), jnp.maximum(done - 1, 0))
    best = reports.best_outcome[index]
    history = History(reports.evaluations[index], value_of(best, state.sign, objective.dtype), best.is_feasible)
    state = state._replace(best_value=value_of(state.best_outcome, state.sign, dtype))
    return Ended(state, history, stop, reports if algorithm.is_frugal else None)


def _continued(key: Key, algorithm: Algorithm, objective: Objective, state: State, fresh: State) -> State:
    """The state, unless its outcomes are of another objective; then a fresh one that knows only its best point."""
    has_begun = state.best_outcome.is_valid
    sign = jnp.where(objective.follows_state & (state.evaluations > 0), state.sign, fresh.sign)
    has_other_data = (state.context != fresh.context) & (state.context > 0) & (fresh.context > 0)
    is_stale = has_other_data | (has_begun & (sign != state.sign))
    fresh = _in_shapes_of(state, fresh)._replace(sign=sign, generation=state.generation)
    if not objective.noisy:
        copies = jnp.broadcast_to(state.best_x, (algorithm.width, algorithm.n))
        told = objective.outcomes(copies, jnp.arange(algorithm.width) == 0)[:1]
        told = select(objective.follows_state & (sign < 0), told.oriented("min"), told)
        is_stale |= has_begun & ~told[0].agrees_with(state.best_outcome)
        informed = steps.observe(key, algorithm, fresh, steps.padded(state.best_x[None]), told, TRACED, counted=False)
        fresh = select(has_begun, like(fresh, informed), fresh)
    return select(is_stale, fresh, state._replace(sign=sign, context=fresh.context))


def _in_shapes_of(state: State, fresh: State) -> State:
    """A state may have been enlarged, by repeating the blank last entry of its arrays."""

    def pad(old: Array, new: Array) -> Array:
        widths = [(0, wanted - present) for wanted, present in zip(old.shape, new.shape, strict=True)]
        return new if old.shape == new.shape else jnp.pad(new, widths, mode="edge")

    return jax.tree.map(pad, state, fresh)
