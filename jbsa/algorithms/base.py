"""The init/ask/tell protocol, and the record that every algorithm keeps."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jbsa.core import cardinality, scores
from jbsa.core.noise import Noise
from jbsa.core.pytrees import pytree, static


class State(NamedTuple):
    """Everything that the next generation needs.

    Attributes:
        best_x: The best point evaluated so far.
        best_value: Its value; -inf until a valid point is seen.
        sign: -1 if a driver is minimising, so that the algorithm is told the negated values; otherwise 1.
        best_score: The told value and its violation in the exact form of `jbsa.core.scores`.
        evaluations: The number of rows evaluated.
        invalid: How many of them were NaN or infinite.
        improved_at: `evaluations` when the best point last changed.
        generation: The number of calls of `tell`.
        active: The rows that the next `tell` will use. Clear an entry to leave that row out.
        search: The algorithm's own state.
    """

    best_x: Array
    best_value: Array
    sign: Array
    best_score: Array
    evaluations: Array
    invalid: Array
    improved_at: Array
    generation: Array
    active: Array
    search: Any


class Info(NamedTuple):
    """What one generation did: the rows evaluated, the invalid ones among them, and whether the best improved."""

    evaluated: Array
    invalid: Array
    improved: Array


@pytree
class Algorithm:
    """A maximiser of functions of `n` bits. Sizes are static and rates are leaves.

    A subclass provides `batch_size`, `start`, `propose` and `update`; this class keeps the record.

    >>> import jax, jbsa
    >>> algorithm = jbsa.mixing_bsa(8)
    >>> init_key, ask_key, tell_key = jax.random.split(jax.random.key(0), 3)
    >>> population, active, state = algorithm.ask(ask_key, algorithm.init(init_key))
    >>> state, info = algorithm.tell(tell_key, state, population, population.sum(1))
    >>> int(state.evaluations)
    32
    """

    n: int = static()
    num_ones: Any = None  # (least, most)

    def init(self, key: Array) -> State:
        """The state before any evaluation."""
        zero = jnp.zeros((), jnp.int32)
        return State(
            best_x=jnp.zeros(self.n, bool),
            best_value=jnp.full((), -jnp.inf, jnp.result_type(float)),
            sign=zero + 1,
            best_score=jnp.asarray(scores.INVALID),
            evaluations=zero,
            invalid=zero,
            improved_at=zero,
            generation=zero,
            active=jnp.zeros(self.batch_size, bool),
            search=self.start(key),
        )

    def ask(self, key: Array, state: State) -> tuple[Array, Array, State]:
        """A Boolean (batch_size, n) population, the rows worth evaluating, and the state to pass to `tell`."""
        population, active, search = self.propose(key, state)
        state = state._replace(active=active, search=search)
        if self.num_ones is not None:
            noise = Noise(jax.random.fold_in(key, 2**31))
            population = cardinality.repair(noise, population, self.parents(state), self.num_ones)
        active = self.worth_evaluating(state, population)
        return population, active, state._replace(active=active)

    def tell(
        self, key: Array, state: State, population: ArrayLike, fitness: ArrayLike, violation: ArrayLike | None = None
    ) -> tuple[State, Info]:
        """Learn from one value a row; higher is better, and inactive rows are ignored.

        A NaN or infinite value marks a row as invalid. A row with less `violation` is ahead whatever its value.
        """
        size = self.batch_size
        expected = {"population": (size, self.n), "fitness": (size,), "violation": (size,)}
        for (name, shape), given in zip(expected.items(), (population, fitness, violation), strict=True):
            if given is not None and jnp.shape(given) != shape:
                raise ValueError(f"{name} must have shape {shape}, not {jnp.shape(given)}")
        return self.tell_scores(key, state, jnp.asarray(population, bool), scores.encode(fitness, violation))

    def tell_scores(self, key: Array, state: State, population: Array, told: Array) -> tuple[State, Info]:
        """`tell` for values that are already encoded."""
        told = jnp.where(state.active[:, None], told, scores.INVALID)
        state, info = self.record(state, population, told)
        search = self.update(key, state, population, told)
        return state._replace(active=jnp.zeros_like(state.active), search=search), info

    def record(self, state: State, population: Array, told: Array) -> tuple[State, Info]:
        """Count a generation, whose inactive rows are invalid, and keep its best row if that is the best so far."""
        leader = scores.best_index(told)
        info = Info(
            evaluated=state.active.sum(dtype=jnp.int32),
            invalid=(state.active & ~scores.is_valid(told)).sum(dtype=jnp.int32),
            improved=scores.beats(told[leader], state.best_score),
        )
        best_score = jnp.where(info.improved, told[leader], state.best_score)
        evaluations = state.evaluations + info.evaluated
        state = state._replace(
            best_x=jnp.where(info.improved, population[leader], state.best_x),
            best_value=state.sign * scores.decode(best_score, jnp.result_type(float)),
            best_score=best_score,
            evaluations=evaluations,
            invalid=state.invalid + info.invalid,
            improved_at=jnp.where(info.improved, evaluations, state.improved_at),
            generation=state.generation + 1,
        )
        return state, info

    def constrained(self, num_ones: int | tuple[int | None, int | None]) -> Self:
        """The same algorithm, proposing only strings with this many ones, or with (least, most)."""
        return dataclasses.replace(self, num_ones=cardinality.bounds_of(num_ones, self.n))

    @property
    def batch_size(self) -> int:
        """The number of rows that `ask` returns."""
        raise NotImplementedError

    def start(self, key: Array) -> Any:
        """The first `state.search`."""
        raise NotImplementedError

    def propose(self, key: Array, state: State) -> tuple[Array, Array, Any]:
        """The population, its active rows and the new `state.search`."""
        raise NotImplementedError

    def update(self, key: Array, state: State, population: Array, told: Array) -> Any:
        """The new `state.search`. The record in `state` already includes `told`, whose inactive rows are invalid."""
        raise NotImplementedError

    def parents(self, state: State) -> Array:
        """The points that the pending rows were made from."""
        return state.best_x

    def under_noise(self) -> Self:
        """The same algorithm, set for values that differ from call to call."""
        return self

    def is_confirmed(self, state: State) -> Array:
        """Whether the best value is sure enough to end the run at a target."""
        return jnp.ones((), bool)

    def standard_error(self, state: State) -> float:
        """Of the best value. It is computed on the host."""
        return 0.0

    def worth_evaluating(self, state: State, population: Array) -> Array:
        """A last chance to leave out some of `state.active`."""
        return state.active

    @property
    def usual_rows(self) -> int:
        """If only the first rows are often active, how many. Drivers then evaluate in chunks of this size."""
        return self.batch_size

    @property
    def workspace(self) -> int:
        """Roughly, the bytes that a generation needs besides the state."""
        return 12 * self.batch_size * self.n

    def is_slow(self, state: State) -> Array:
        """Whether the next generation will take far longer than most."""
        return jnp.zeros((), bool)

    def hypergraph(self, state: State, sense: str) -> Any:
        """The learned `Hypergraph`, if there is one. It is made on the host."""
        return None

    def converged(self, state: State) -> Array:
        """Whether the algorithm has nothing more to try."""
        return jnp.zeros((), bool)

    @property
    def default_patience(self) -> int:
        """The fewest evaluations without improvement after which a run with no limit gives up."""
        return 5000 * self.n

    def enlarged(self) -> "Algorithm | None":
        """The same algorithm with more capacity, for drivers that can change shapes; None at the last stage."""
        return None

    def is_full(self, state: State) -> Array:
        """Whether the next generation would be better served by `enlarged()`."""
        return jnp.zeros((), bool)

    def adopt(self, search: Any) -> Any:
        """The `state.search` of the stage before this one, in this algorithm's shapes."""
        raise NotImplementedError
