"""`Run`: one seed's search, as the host keeps it."""

import dataclasses
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.compiled import compiled
from jbsa.core.control import HOST
from jbsa.core.platform import host_bytes
from jbsa.core.pytrees import concatenate, take
from jbsa.core.types import AnyArray, Key, stand_in
from jbsa.data.log import UNNUMBERED, Growing, Kind, Log, Status, packed, pair_up
from jbsa.data.outcomes import Outcomes
from jbsa.drivers import steps
from jbsa.drivers.limits import Limits, Stop, stop_of
from jbsa.drivers.pure_loop import Report
from jbsa.search.algorithm import Algorithm, Batch, State, value_of

T = TypeVar("T")


class Records(NamedTuple):
    """The evaluations and the best outcome after each generation."""

    evaluations: np.ndarray
    best_outcome: Outcomes


class Question(NamedTuple):
    """A batch that waits for its values, and the state that asked for it."""

    batch: Batch
    state: State

    @property
    def x(self) -> np.ndarray:
        return self.batch.x[self.batch.mask]  # type: ignore[return-value]


@dataclasses.dataclass(frozen=True)
class Run:
    """It is immutable, so that an interrupt can never leave one half updated.

    Attributes:
        key: As key data.
        closed: The rows that the method has been told, in that order. Unless it `is_frugal`, only its improvements.
        open: The rows that wait for their values, and those whose values the method has not been told yet.
        next_number: For the next row of the log.
        is_fractional: Whether any value so far was not of an integer type.
    """

    key: np.ndarray
    algorithm: Algorithm
    state: State
    closed: Growing[Log]
    open: Log
    records: Growing[Records]
    next_number: int = 0
    is_fractional: bool = False
    stop: Stop = Stop.RUNNING

    @property
    def log(self) -> Log:
        return self.closed.whole()

    @property
    def untold(self) -> Log:
        return self.open[self.open.status == Status.EVALUATED]

    def with_open(self, *rows: Log) -> Self:
        return dataclasses.replace(self, open=concatenate(self.open, *rows))

    def numbered(self, rows: Log) -> tuple[Self, Log]:
        """The rows, with the next numbers for those that have none."""
        is_new = rows.number == UNNUMBERED
        rows = rows.with_columns(number=np.where(is_new, self.next_number + np.cumsum(is_new) - 1, rows.number))
        return dataclasses.replace(self, next_number=self.next_number + int(is_new.sum())), rows

    def within(self, limits: Limits) -> Self:
        """Stopped, if these limits leave it nothing to do."""
        return self._stopped(Stop(int(stop_of(self.algorithm, limits, self.state, True))))

    def _stopped(self, stop: Stop) -> Self:
        if stop == Stop.FULL:
            return dataclasses.replace(self, state=self.algorithm.enlarged(self.state), stop=Stop.RUNNING)
        return dataclasses.replace(self, stop=stop)

    def ask_key(self) -> Key:
        return steps.generation_keys(self.key, self.state.generation).ask

    def question(self, limits: Limits, asked: tuple[Batch, State] | None = None, num_waiting: int = 0) -> Question:
        """The method's next batch, or one that was `asked` for otherwise, cut to the limits."""
        batch, state = asked or self.algorithm.next_batch(self.ask_key(), self.state, HOST)
        batch, state = steps.within(self.algorithm, limits, batch, state, num_waiting)
        return Question(Batch(*(stand_in(np.asarray(part)) for part in batch)), state)

    def answers(self, question: Question) -> np.ndarray:
        """For each row of the question, the place of its evaluation among the `untold` rows, or -1."""
        return pair_up(packed(question.x), self.untold.points[: len(question.x)])  # type: ignore[arg-type]

    def answered(self, question: Question, limits: Limits) -> Self:
        """After a question, all of whose rows have been evaluated."""
        untold, batch = self.untold, question.batch
        rows = untold[self.answers(question)].with_columns(source=batch.source[batch.mask])
        told = Outcomes.invalid(len(batch.mask)).with_entries(batch.mask, rows.outcomes)
        key = steps.generation_keys(self.key, self.state.generation).tell
        state, _ = self.algorithm.learn(key, question.state, batch, told, HOST)
        run = dataclasses.replace(self, open=untold[len(rows) :])._after(state, rows, counted=True)
        return run.within(limits_for(limits, rows))

    def told(self, rows: Log) -> Self:
        """After rows that it did not ask for: one generation of evaluations, unless their status is OBSERVED."""
        counted = not (rows.status == Status.OBSERVED).any()
        return self._after(self._observing(self.state, rows, counted), rows, counted)

    def informed(self, observed: Log) -> Self:
        """After `observed` rows. A run that is resumed has been told most of them before."""
        given, known = (_points_and_outcomes(rows) for rows in (observed, self.log))
        is_new = pair_up(given, known) < 0
        return self.told(observed[is_new]) if is_new.any() else self

    def settled(self) -> Self:
        """With every evaluation told, though its batch is not whole."""
        if not len(untold := self.untold):
            return self
        return dataclasses.replace(self, open=self.open[self.open.status == Status.WAITING]).told(untold)

    def rebuilt(self, **record: object) -> Self:
        """With a search derived afresh from the log, and these fields of the state."""
        state = unstack(_init(self.algorithm, self.key[None], self.state.sign), 1)[0]
        if self.algorithm.is_frugal and len(self.log):
            state = self._observing(state, self.log, counted=False)
        return dataclasses.replace(self, state=state).with_record(**record)

    def with_record(self, **record: object) -> Self:
        state = self.state._replace(**record)  # type: ignore[arg-type]
        return dataclasses.replace(self, state=state._replace(best_value=_value(state.best_outcome, state.sign)))

    def after_chunk(self, state: State, stop: int, reports: Report, kind: Kind) -> Self:
        """After some generations of the pure loop."""
        reports = take(reports, slice(int(state.generation) - int(self.state.generation)))
        rows = logged(reports, self.state.best_outcome, kind)
        offset = self.next_number - int(self.state.evaluations)
        run = dataclasses.replace(
            self,
            state=state,
            closed=self.closed.plus(rows.with_columns(number=rows.number + offset)),
            records=self.records.plus(jax.tree.map(np.array, Records(reports.evaluations, reports.best_outcome))),  # type: ignore[arg-type]
            next_number=int(state.evaluations) + offset,
            is_fractional=self.is_fractional or kind != Kind.INTEGER,
        )
        return run._stopped(Stop(int(stop)))

    def _observing(self, state: State, rows: Log, counted: bool) -> State:
        batch = steps.padded(rows.x(self.algorithm.variables), rows.source)
        state = self.algorithm.with_room(state, len(rows))
        return steps.observe(self.key, self.algorithm, state, batch, rows.outcomes, HOST, counted)

    def _after(self, state: State, rows: Log, counted: bool) -> Self:
        """With this state, which has been told these rows."""
        status = Status.TOLD if counted else Status.OBSERVED
        run, rows = self.numbered(rows.with_columns(status=status))
        best = state.best_outcome.on_host()[None]
        records = self.records.plus(Records(np.asarray(state.evaluations)[None], best)) if counted else self.records
        is_fractional = self.is_fractional or rows.is_fractional
        if not self.algorithm.is_frugal:
            rows = _improvement(rows, state, self.state.best_outcome.on_host())
        closed = self.closed.plus(rows) if len(rows) else self.closed
        return dataclasses.replace(run, state=state, closed=closed, records=records, is_fractional=is_fractional)


def limits_for(limits: Limits, rows: Log) -> Limits:
    """With the target in the type of these rows' values."""
    is_single = Kind.SINGLE in rows.kind and Kind.DOUBLE not in rows.kind
    return limits.for_values_of(np.float32) if is_single else limits


def logged(reports: Report, best_before: Outcomes, kind: Kind) -> Log:
    """The rows for the log, numbered by the evaluations before them."""
    reports = jax.device_get(reports)
    if reports.batch is not None and reports.told is not None:
        points, mask, source = reports.batch
        number = reports.evaluations[:, None] - np.cumsum(mask[:, ::-1], 1)[:, ::-1]
        return Log.of(points[mask], reports.told[mask], Status.TOLD, kind, source[mask], number[mask])
    best = reports.best_outcome
    before = concatenate(best_before.on_host()[None], best)[:-1]
    has_changed = best.beats(before) | before.beats(best)
    points = reports.best_point[has_changed]  # type: ignore[index]
    return Log.of(points, best[has_changed], Status.TOLD, kind, 0, reports.evaluations[has_changed] - 1)


def _improvement(rows: Log, state: State, before: Outcomes) -> Log:
    """One row for the new best point, if its outcome has changed. It bears the number of the last of the rows."""
    best = state.best_outcome.on_host()
    if not len(rows) or not (best.beats(before) or before.beats(best)):
        return rows[:0]
    return dataclasses.replace(rows[-1:], points=packed(np.asarray(state.best_x)[None]), outcomes=best[None])  # type: ignore[arg-type]


def _points_and_outcomes(rows: Log) -> np.ndarray:
    values = np.stack([rows.outcomes.values(np.float64), rows.outcomes.violation], 1) + 0.0
    return np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in (rows.points, values)])


def start_runs(key: Key, algorithm: Algorithm, sense: str, count: int) -> list[Run]:
    """Seed i has the key `fold_in(key, i)`, however many seeds there are."""
    if count * algorithm.n > 2**16 and (needed := 3 * count * _state_bytes(algorithm)) > host_bytes():
        raise ValueError(f"num_seeds of {count:,} with n of {algorithm.n:,} needs {needed / 1e9:,.0f} GB of memory")
    keys = np.asarray(seed_keys(key, count))
    states = unstack(_init(algorithm, keys, np.int32(1 if sense == "max" else -1)), count)
    empty = Log.empty(algorithm.variables)
    no_records = Records(np.zeros(0, np.int32), Outcomes.invalid(0))
    return [
        Run(*own, Growing(empty), empty, Growing(no_records))
        for own in zip(keys, [algorithm] * count, states, strict=True)
    ]


def _state_bytes(algorithm: Algorithm) -> int:
    shapes = jax.eval_shape(lambda key: algorithm.init(key), jax.random.key(0))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def unstack(tree: T, count: int) -> list[T]:
    """The first `count` entries along the leading axis, on the host."""
    leaves, structure = jax.tree.flatten(tree)
    columns = (np.asarray(leaf)[:count] for leaf in leaves)
    return [jax.tree.unflatten(structure, row) for row in zip(*columns, strict=True)]


@compiled(1, inline=True)
def seed_keys(key: Key, count: int) -> Array:
    """As key data, which is how runs store them."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(steps.typed(key), np.arange(count, dtype=np.uint32))
    return jax.random.key_data(keys)


@compiled()
def _init(algorithm: Algorithm, keys: AnyArray, sign: Array) -> State:
    return jax.vmap(lambda key: algorithm.init(steps.init_key(key))._replace(sign=sign))(steps.typed(keys))


@compiled()
def _value(outcome: Outcomes, sign: Array) -> Array:
    return value_of(outcome, sign, jnp.result_type(float))
