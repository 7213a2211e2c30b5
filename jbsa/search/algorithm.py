"""`Algorithm`: the init/ask/tell protocol of every method, and the record that all of them keep."""

import dataclasses
from typing import ClassVar, NamedTuple, Self, TypedDict

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, PyTree

from jbsa.core.compiled import stage
from jbsa.core.control import TRACED, Control
from jbsa.core.hash_rng import HashRng
from jbsa.core.platform import Load
from jbsa.core.pytrees import lenient, pytree, select, static
from jbsa.core.types import AnyArray, Count, Flag, Key, Mask
from jbsa.data.log import REPLICATE
from jbsa.data.outcomes import Outcomes
from jbsa.search import racing
from jbsa.space import cardinality
from jbsa.space.space import Space


class State(NamedTuple):
    """Everything that the next generation needs.

    Attributes:
        best_x: The best point so far: Booleans, or indices if some variable has other than two values.
        best_value: Its value; -inf until a valid point is seen.
        sign: -1 if a driver is minimising, so that the algorithm is told the negated values; otherwise 1.
        best_outcome: The told value and its violation, exactly.
        evaluations: The number of rows evaluated.
        invalid: How many of them were NaN or infinite.
        improved_at: `evaluations` when the best point last changed.
        generation: The number of calls of `tell`.
        started: How many rows of `x0` a driver has handed out.
        active: The rows that the next `tell` will use. Clear an entry to leave that row out.
        source: For each of those rows, the number of the source that proposed it.
        search: The algorithm's own state.
        race: For a noisy objective, the candidates that are being evaluated again; otherwise None.
        context: A fingerprint of the `args` under which `run` found the outcomes; 0 if there were none.
    """

    best_x: Array
    best_value: Array
    sign: Array
    best_outcome: Outcomes
    evaluations: Count
    invalid: Count
    improved_at: Count
    generation: Count
    started: Count
    active: Mask
    source: Array
    search: PyTree
    race: racing.Race | None
    context: Array


class Batch(NamedTuple):
    """Points in the user's order of variables, which of them are real, and the source that proposed each."""

    x: Array
    mask: Mask
    source: Array


class Info(NamedTuple):
    """What one generation did: the rows evaluated, the invalid ones among them, and whether the best improved."""

    evaluated: Count
    invalid: Count
    improved: Flag


@pytree
class Algorithm:
    """A maximiser of functions of `n` bits, or of the variables of a `space`. Sizes are static and rates are leaves.

    A subclass writes `batch_size`, `start`, `propose` and `update`. This class keeps the best point and the counts,
    keeps `num_ones`, and evaluates the best points again if the function is `noisy`.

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
    num_ones: AnyArray | None = None  # (least, most)
    # Whether it models every row. Its evaluations are then taken to be dear, so drivers log them all.
    is_frugal: ClassVar[bool] = False

    # What a subclass writes.

    @property
    def batch_size(self) -> int:
        """The number of rows that `propose` returns."""
        raise NotImplementedError

    def start(self, key: Key) -> PyTree:
        """The first `state.search`."""
        raise NotImplementedError

    def propose(self, key: Key, state: State) -> tuple[Array, Mask, PyTree]:
        """The population, its active rows and the new `state.search`."""
        raise NotImplementedError

    def update(self, key: Key, state: State, population: Array, told: Outcomes) -> PyTree:
        """The new `state.search`. The record in `state` already includes `told`, whose inactive rows are invalid."""
        raise NotImplementedError

    # What a subclass may write.

    def parents(self, state: State) -> Array:
        """The points that the pending rows were made from. To keep `num_ones`, changes to them are undone last."""
        return state.best_x

    def converged(self, state: State) -> Flag:
        """Whether it has nothing more to try."""
        return jnp.zeros((), bool)

    def is_full(self, state: State) -> Flag:
        """Whether the next generation would be better served by a state with more room."""
        return jnp.zeros((), bool)

    def enlarged(self, state: State) -> State:
        """The same state with more room, for drivers that can change shapes."""
        return state

    def with_room(self, state: State, rows: int) -> State:
        """The same state, able to take in so many further rows."""
        return state

    def with_budget(self, rows: int) -> Self:
        """The same algorithm for a run that will see at most so many rows, which may be quicker to compile."""
        return self

    @property
    def source_names(self) -> tuple[str, ...]:
        """What the log calls the proposers of its rows."""
        return (type(self).__name__,)

    @property
    def default_patience(self) -> int:
        """The fewest evaluations without improvement after which a run with no limit gives up."""
        return 5000 * self.n

    @property
    def workspace(self) -> int:
        """Roughly, the bytes that a generation needs besides the state."""
        return 12 * self.batch_size * self.n

    # What users call.

    @lenient
    def init(self, key: Key) -> State:
        """The state before any evaluation."""
        zero = jnp.zeros((), jnp.int32)
        x = jnp.zeros(self.n, self.variables.dtype)
        return State(
            best_x=x,
            best_value=jnp.full((), -jnp.inf, jnp.result_type(float)),
            sign=zero + 1,
            best_outcome=Outcomes.invalid().on_device(),
            evaluations=zero,
            invalid=zero,
            improved_at=zero,
            generation=zero,
            started=zero,
            active=jnp.zeros(self.width, bool),
            source=jnp.zeros(self.width, jnp.int8),
            search=self.start(key),
            race=racing.start(x) if self.noisy else None,
            context=jnp.zeros((), jnp.uint32),
        )

    def ask(self, key: Key, state: State) -> tuple[Array, Mask, State]:
        """A (width, n) population, the rows worth evaluating, and the state to pass to `tell`."""
        batch, state = _ask(*_on_device(self, key, state))
        return batch.x, batch.mask, state._replace(active=batch.mask, source=batch.source)

    def tell(
        self, key: Key, state: State, population: ArrayLike, fitness: ArrayLike, violation: ArrayLike | None = None
    ) -> tuple[State, Info]:
        """Learn from one value a row; higher is better, and inactive rows are ignored.

        A NaN or infinite value marks a row as invalid. A row with less `violation` is ahead whatever its value.
        """
        expected = {"population": (self.width, self.n), "fitness": (self.width,), "violation": (self.width,)}
        for (name, shape), given in zip(expected.items(), (population, fitness, violation), strict=True):
            if given is not None and jnp.shape(given) != shape:
                raise ValueError(f"{name} must have shape {shape}, not {jnp.shape(given)}")
        arrays = (None if part is None else jnp.asarray(part) for part in (population, fitness, violation))
        return _tell(*_on_device(self, key, state), *arrays)

    def constrained(self, num_ones: cardinality.NumOnes) -> Self:
        """The same algorithm, proposing only strings with this many ones, or with (least, most)."""
        if self.space is not None and not self.space.is_binary:
            raise ValueError("num_ones needs variables of two values each; for other rules, use where or violation")
        return dataclasses.replace(self, num_ones=cardinality.bounds_of(num_ones, self.n))

    @property
    def variables(self) -> Space:
        return self.space or Space(self.n)

    @property
    def width(self) -> int:
        """The number of rows that `ask` returns: `batch_size`, and under noise room for some replicates."""
        return self.batch_size + racing.room(self.batch_size) * self.noisy

    # What drivers call. The default method overrides these, to compile its generation in stages.

    def next_batch(self, key: Key, state: State, control: Control) -> tuple[Batch, State]:
        """`ask`, as a `Batch`."""
        return _next_batch(self, key, state)

    def learn(self, key: Key, state: State, batch: Batch, told: Outcomes, control: Control) -> tuple[State, Info]:
        """`tell`, for the batch that was asked for last."""
        return _learn(self, key, state, batch, told)

    def observe(self, key: Key, state: State, batch: Batch, told: Outcomes, control: Control) -> tuple[State, Info]:
        """`tell`, for any number of rows that it did not ask for. They only enter the record."""
        return recorded(state, batch, told)

    def without_repeats(self, state: State, batch: Batch) -> Batch:
        """A batch into which a driver has put warm starts, less any rows that should not be evaluated again."""
        return batch


class Shape(TypedDict):
    """The fields of an algorithm that say what it searches."""

    n: int
    space: Space | None


def shape_of(n: int | Space) -> Shape:
    space = Space.of(n)
    return {"n": space.n, "space": None if space.form == "bits" else space}


def value_of(outcomes: Outcomes, sign: Array, dtype: DTypeLike) -> Array:
    """In the user's sign."""
    return jnp.where(sign > 0, outcomes.values(dtype), outcomes.values(dtype, "min"))


def recorded(state: State, batch: Batch, told: Outcomes) -> tuple[State, Info]:
    """Count a generation, and keep the best point."""
    new, info = _record(state._replace(search=None), batch, told)
    return new._replace(search=state.search), info


@stage()
def _record(state: State, batch: Batch, told: Outcomes) -> tuple[State, Info]:
    told = told.where(batch.mask)
    if state.race is None:
        leader = told.best_index()
        improved = told[leader].beats(state.best_outcome)
        x, outcome = select(improved, (batch.x[leader], told[leader]), (state.best_x, state.best_outcome))
    else:
        race, improved = racing.tally(state.race, batch.x, told, batch.mask)
        x, outcome = racing.recommendation(race)
        state = state._replace(race=race)
    info = Info(batch.mask.sum(dtype=jnp.int32), (batch.mask & ~told.is_valid).sum(dtype=jnp.int32), improved)
    evaluations = state.evaluations + info.evaluated
    state = state._replace(
        best_x=x,
        best_value=value_of(outcome, state.sign, state.best_value.dtype),
        best_outcome=outcome,
        evaluations=evaluations,
        invalid=state.invalid + info.invalid,
        improved_at=jnp.where(improved, evaluations, state.improved_at),
        generation=state.generation + 1,
    )
    return state, info


@stage(load=Load.MODERATE)
def _next_batch(algorithm: Algorithm, key: Key, state: State) -> tuple[Batch, State]:
    x, mask, search = algorithm.propose(key, state)
    state = state._replace(search=search)
    if algorithm.num_ones is not None:
        reluctance = HashRng(jax.random.fold_in(key, 2**31)).uniform(*x.shape) + (x != algorithm.parents(state))
        x = cardinality.repair(x, reluctance, algorithm.num_ones)
    if state.race is not None:
        room = algorithm.width - algorithm.batch_size
        replicates, are_due = racing.replicates(state.race, room, state.evaluations, mask.sum())
        x, mask = jnp.concatenate([x, replicates]), jnp.concatenate([mask, are_due])
    source = jnp.where(jnp.arange(len(x)) < algorithm.batch_size, 0, REPLICATE).astype(jnp.int8)
    return Batch(x, mask, source), state


@stage(load=Load.MODERATE)
def _learn(algorithm: Algorithm, key: Key, state: State, batch: Batch, told: Outcomes) -> tuple[State, Info]:
    state, info = recorded(state, batch, told)
    own = slice(algorithm.batch_size)  # the replicates are the race's alone
    search = algorithm.update(key, state._replace(active=batch.mask[own]), batch.x[own], told.where(batch.mask)[own])
    return state._replace(search=search), info


def _on_device(algorithm: Algorithm, key: Key, state: State) -> tuple[Algorithm, Key, State]:
    """Inside a user's jit, NumPy leaves would stay NumPy arrays, which cannot be indexed by a tracer."""
    return jax.tree.map(jnp.asarray, (algorithm, key, state))


@stage(load=Load.HEAVY)
def _ask(algorithm: Algorithm, key: Key, state: State) -> tuple[Batch, State]:
    return algorithm.next_batch(key, state, TRACED)


@stage(load=Load.HEAVY)
def _tell(
    algorithm: Algorithm, key: Key, state: State, x: Array, fitness: Array, violation: Array | None
) -> tuple[State, Info]:
    batch = Batch(x.astype(state.best_x.dtype), state.active, state.source)
    state, info = algorithm.learn(key, state, batch, Outcomes.of(fitness, violation), TRACED)
    return state._replace(active=jnp.zeros_like(state.active)), info
