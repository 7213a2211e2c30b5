"""The init/ask/tell protocol, and the record that every algorithm keeps."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jbsa.algorithms import racing
from jbsa.core import cardinality, scores
from jbsa.core.compiled import compiled
from jbsa.core.noise import Noise
from jbsa.core.pytrees import lenient, pytree, static
from jbsa.core.space import Space


class State(NamedTuple):
    """Everything that the next generation needs.

    Attributes:
        best_x: The best point so far: Booleans, or indices if some variable has other than two values.
        best_value: Its value; -inf until a valid point is seen.
        sign: -1 if a driver is minimising, so that the algorithm is told the negated values; otherwise 1.
        best_score: The told value and its violation in the exact form of `jbsa.core.scores`.
        evaluations: The number of rows evaluated.
        invalid: How many of them were NaN or infinite.
        improved_at: `evaluations` when the best point last changed.
        generation: The number of calls of `tell`.
        started: How many rows of `x0` a driver has handed out.
        active: The rows that the next `tell` will use. Clear an entry to leave that row out.
        search: The algorithm's own state.
        race: For a noisy objective, the candidates that are being evaluated again; otherwise None.
        context: A fingerprint of the `args` under which `run` found the scores; 0 if there were none.
    """

    best_x: Array
    best_value: Array
    sign: Array
    best_score: Array
    evaluations: Array
    invalid: Array
    improved_at: Array
    generation: Array
    started: Array
    active: Array
    search: Any
    race: racing.Race | None
    context: Array


class Info(NamedTuple):
    """What one generation did: the rows evaluated, the invalid ones among them, and whether the best improved."""

    evaluated: Array
    invalid: Array
    improved: Array


@pytree
class Algorithm:
    """A maximiser of functions of `n` bits, or of the variables of a `space`. Sizes are static and rates are leaves.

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
    space: Space | None = static(default=None)
    noisy: bool = static(default=False)
    num_ones: Any = None  # (least, most)
    # Such an algorithm learns from any rows, bounds and repeats its own, and compiles its parts one by one.
    keeps_log: ClassVar[bool] = False

    @property
    def batch_size(self) -> int:
        """The number of rows that `propose` returns."""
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

    @lenient
    def init(self, key: Array) -> State:
        """The state before any evaluation."""
        zero, x = jnp.zeros((), jnp.int32), jnp.zeros(self.n, self.variables.dtype)
        return State(
            best_x=x,
            best_value=jnp.full((), -jnp.inf, jnp.result_type(float)),
            sign=zero + 1,
            best_score=jnp.asarray(scores.INVALID),
            evaluations=zero,
            invalid=zero,
            improved_at=zero,
            generation=zero,
            started=zero,
            active=jnp.zeros(self.width, bool),
            search=self.start(key),
            race=racing.start(x) if self.noisy else None,
            context=jnp.zeros((), jnp.uint32),
        )

    @lenient
    def ask(self, key: Array, state: State) -> tuple[Array, Array, State]:
        """A (width, n) population, the rows worth evaluating, and the state to pass to `tell`."""
        population, active, search = self.propose(key, state)
        state = state._replace(search=search)
        if self.num_ones is not None and not self.keeps_log:
            # What a child changed in its parent is undone last.
            reluctance = Noise(jax.random.fold_in(key, 2**31)).uniform(*population.shape) + (
                population != self.parents(state)
            )
            population = cardinality.repair(population, reluctance, self.num_ones)
        if state.race is not None and not self.keeps_log:
            repeats, wanted = racing.repeats(state.race, self.width - self.batch_size, state.evaluations, active.sum())
            population, active = jnp.concatenate([population, repeats]), jnp.concatenate([active, wanted])
        return population, active, state._replace(active=active)

    @lenient
    def tell(
        self, key: Array, state: State, population: ArrayLike, fitness: ArrayLike, violation: ArrayLike | None = None
    ) -> tuple[State, Info]:
        """Learn from one value a row; higher is better, and inactive rows are ignored.

        A NaN or infinite value marks a row as invalid. A row with less `violation` is ahead whatever its value.
        """
        expected = {"population": (self.width, self.n), "fitness": (self.width,), "violation": (self.width,)}
        for (name, shape), given in zip(expected.items(), (population, fitness, violation), strict=True):
            if given is not None and jnp.shape(given) != shape:
                raise ValueError(f"{name} must have shape {shape}, not {jnp.shape(given)}")
        rows = jnp.asarray(population).astype(state.best_x.dtype)
        return self.tell_scores(key, state, rows, scores.encode(fitness, violation))

    def tell_scores(self, key: Array, state: State, population: Array, told: Array) -> tuple[State, Info]:
        """`tell` for values that are already encoded."""
        recorded, told, info = record(state._replace(search=None), population, told)
        own = recorded._replace(search=state.search, active=state.active)
        if self.noisy and not self.keeps_log:
            rows = slice(self.batch_size)
            own, population, told = own._replace(active=state.active[rows]), population[rows], told[rows]
        return recorded._replace(search=self.update(key, own, population, told)), info

    @property
    def variables(self) -> Space:
        return self.space or Space(self.n)

    @property
    def width(self) -> int:
        """The number of rows that `ask` returns: `batch_size`, and under noise room for some repeats."""
        return self.batch_size + racing.room(self.batch_size) * (self.noisy and not self.keeps_log)

    @property
    def has_short_batches(self) -> bool:
        """Whether most rows of a batch may be inactive, so that evaluating it in chunks saves time."""
        return False

    def constrained(self, num_ones: int | tuple[int | None, int | None]) -> Self:
        """The same algorithm, proposing only strings with this many ones, or with (least, most)."""
        if self.space is not None and not self.space.is_binary:
            raise ValueError("num_ones needs variables of two values each; for other rules, use where or violation")
        return dataclasses.replace(self, num_ones=cardinality.bounds_of(num_ones, self.n))

    def parents(self, state: State) -> Array:
        """The points that the pending rows were made from."""
        return state.best_x

    @property
    def workspace(self) -> int:
        """Roughly, the bytes that a generation needs besides the state."""
        return 12 * self.batch_size * self.n

    def converged(self, state: State) -> Array:
        """Whether the algorithm has nothing more to try."""
        return jnp.zeros((), bool)

    @property
    def default_patience(self) -> int:
        """The fewest evaluations without improvement after which a run with no limit gives up."""
        return 5000 * self.n

    def is_full(self, state: State) -> Array:
        """Whether the next generation would be better served by `enlarged(state)`."""
        return jnp.zeros((), bool)

    def enlarged(self, state: State) -> State:
        """The same state with more room, for drivers that can change shapes."""
        return state

    def with_room(self, state: State, rows: int) -> State:
        """The same state, able to take in so many further rows."""
        return state


def shape_of(n: int | Space) -> dict[str, Any]:
    """The fields `n` and `space` of an algorithm."""
    space = Space.of(n)
    return {"n": space.n, "space": None if space.form == "bits" else space}


def value_of(score: Array, sign: Array, dtype: Any) -> Array:
    """In the user's sign."""
    return jnp.where(
        sign > 0, scores.decode(score, dtype), scores.decode(scores.oriented(score, "min"), dtype, sense="min")
    )


@compiled()
def record(state: State, population: Array, told: Array) -> tuple[State, Array, Info]:
    """Count a generation and keep the best point. Also returns the scores, with the inactive rows invalid."""
    told = jnp.where(state.active[:, None], told, scores.INVALID)
    if state.race is None:
        leader = scores.best_index(told)
        improved = scores.beats(told[leader], state.best_score)
        x, score = (
            jnp.where(improved, population[leader], state.best_x),
            jnp.where(improved, told[leader], state.best_score),
        )
    else:
        race, improved = racing.tally(state.race, population, told, state.active)
        (x, score), state = racing.recommendation(race), state._replace(race=race)
    info = Info(
        state.active.sum(dtype=jnp.int32), (state.active & ~scores.is_valid(told)).sum(dtype=jnp.int32), improved
    )
    evaluations = state.evaluations + info.evaluated
    state = state._replace(
        best_x=x,
        best_value=value_of(score, state.sign, state.best_value.dtype),
        best_score=score,
        evaluations=evaluations,
        invalid=state.invalid + info.invalid,
        improved_at=jnp.where(improved, evaluations, state.improved_at),
        generation=state.generation + 1,
        active=jnp.zeros_like(state.active),
    )
    return state, told, info
