"""One seed's search, as the host keeps it between compiled chunks."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jbsa.algorithms.base import Algorithm, State, value_of
from jbsa.core import scores
from jbsa.core.compiled import compiled
from jbsa.core.platform import host_bytes
from jbsa.drivers.limited import Limits, Stop, Trail, init_key, stop_of, typed
from jbsa.drivers.observed import Evaluations, absorb


class Past(NamedTuple):
    """The record after each generation; and, for a method that keeps no log, the rows that improved on it."""

    evaluations: np.ndarray
    best_score: np.ndarray
    x: np.ndarray
    scores: np.ndarray


@dataclasses.dataclass
class Diary:
    """A linked list of pasts, so that adding a chunk copies nothing."""

    last: Past
    earlier: "Diary | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Diary, (self.whole(),)  # pickling a long list link by link would overflow the stack

    def whole(self) -> Past:
        parts, link = [self.last], self.earlier
        while link is not None:
            parts.append(link.last)
            link = link.earlier
        self.last, self.earlier = Past(*map(np.concatenate, zip(*reversed(parts), strict=True))), None
        return self.last


class Paid(NamedTuple):
    """An evaluation that is finished, and that the algorithm has not been told yet."""

    x: np.ndarray
    score: np.ndarray
    kind: type  # of the value: int, float or `Single`


@dataclasses.dataclass(frozen=True)
class Run:
    """Immutable, so that an interrupt can never leave one half updated."""

    key: np.ndarray  # key data
    algorithm: Any
    state: State
    diary: Diary
    stop: Stop = Stop.RUNNING
    fractional: bool = False  # whether any value so far was not of an integer type
    paid: tuple[Paid, ...] = ()

    def after(self, state: State, stop: int, trail: Trail | None = None) -> "Run":
        """The run some generations later, or by default one, with more room if it has filled what it had."""
        done = int(state.generation) - int(self.state.generation)
        if trail is None:
            trail = Trail(*(np.asarray(part)[None] for part in (state.evaluations, state.best_score, state.best_x)))
        evaluations, best = np.array(trail.evaluations[:done]), np.array(trail.best_score[:done])
        improved = (best != np.vstack([self.state.best_score, best])[:-1]).any(1) & (not self.algorithm.keeps_log)
        x = self.diary.last.x[:0] if not improved.any() else trail.best_x[:done][improved]
        x = np.unpackbits(x, 1, self.algorithm.n).view(bool) if x.dtype == np.uint8 else x
        if stop == Stop.FULL:
            state, stop = self.algorithm.enlarged(state), Stop.RUNNING
        diary = Diary(Past(evaluations, best, x, best[improved]), self.diary)
        return dataclasses.replace(self, state=state, diary=diary, stop=Stop(int(stop)))

    def within(self, limits: Limits) -> "Run":
        """Stopped, if these limits leave it nothing to do."""
        return self.after(self.state, int(stop_of(self.algorithm, limits, self.state, True)))

    def told(self, rows: Evaluations, counted: bool = True) -> "Run":
        """After rows that it did not ask for."""
        state = absorb(self.key, self.algorithm, self.algorithm.with_room(self.state, len(rows.x)), rows, counted)
        run = dataclasses.replace(self.after(state, self.stop), fractional=self.fractional or rows.fractional)
        if not counted and not self.algorithm.keeps_log and scores.beats(state.best_score, self.state.best_score):
            best = run.diary.last._replace(x=np.asarray(state.best_x)[None], scores=np.asarray(state.best_score)[None])
            run = dataclasses.replace(run, diary=Diary(best, self.diary))
        return run

    def informed(self, rows: Evaluations) -> "Run":
        """After `observed` rows. A run that is resumed has been told most of them before."""
        given, known = ([x.tobytes() + s.tobytes() for x, s in zip(*own[:2], strict=True)] for own in (rows, self.log))
        new = unmatched(given, known)
        return self.told(rows._replace(x=rows.x[new], scores=rows.scores[new]), counted=False) if new.any() else self

    def settled(self) -> "Run":
        """With all that is paid told, though its batch is not whole."""
        if not self.paid:
            return self
        x, told, kinds = zip(*self.paid, strict=True)
        return dataclasses.replace(self.told(Evaluations(np.array(x), np.array(told), set(kinds) != {int})), paid=())

    def rebuilt(self, log: Evaluations, **record: Any) -> "Run":
        """With a search derived afresh from this log, and these fields of the state."""
        state = unstack(_init(self.algorithm, self.key[None], self.state.sign), 1)[0]
        run = dataclasses.replace(self, state=state)
        state = run.told(log, counted=False).state if self.algorithm.keeps_log and len(log.x) else state
        return dataclasses.replace(self, state=state).with_record(**record)

    def with_record(self, **record: Any) -> "Run":
        state = self.state._replace(**record)
        return dataclasses.replace(self, state=state._replace(best_value=_value(state.best_score, state.sign)))

    @property
    def log(self) -> Evaluations:
        return logged(self.algorithm, self.state) if self.algorithm.keeps_log else Evaluations(*self.diary.whole()[2:])


def among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    known = {row.tobytes() for row in others}
    return np.array([row.tobytes() in known for row in rows], bool)


def unmatched(entries: Iterable[bytes], others: Iterable[bytes]) -> np.ndarray:
    """Which entries are left when each of `others` takes away one like it."""
    counts, left = Counter(others), []
    for entry in entries:
        counts[entry] -= 1
        left.append(counts[entry] < 0)
    return np.array(left, bool)


def logged(algorithm: Any, state: State) -> Evaluations:
    """The rows of a state's log, in order."""
    log = jax.device_get(state.search.log)
    slots = np.argsort(log.serial)
    slots = slots[log.is_told[slots]]
    x = np.zeros((len(slots), algorithm.n), state.best_x.dtype)
    for at in range(0, len(x), 256):  # unpacking widens each index to a word
        x[at : at + 256] = algorithm.points.unpack(log.words[slots[at : at + 256]])[:, : algorithm.n]
    return Evaluations(x, log.scores[slots])


def start_runs(key: Array, algorithm: Algorithm, sense: str, count: int) -> list[Run]:
    """Seed i has the key `fold_in(key, i)`, however many seeds there are."""
    if count * algorithm.n > 2**16 and (needed := 3 * count * state_bytes(algorithm)) > host_bytes():
        raise ValueError(f"num_seeds of {count:,} with n of {algorithm.n:,} needs {needed / 1e9:,.0f} GB of memory")
    keys = np.asarray(seed_keys(key, count))
    states = unstack(_init(algorithm, keys, np.int32(1 if sense == "max" else -1)), count)
    none = np.zeros((0, 5), np.float32)
    past = Past(np.zeros(0, np.int32), none, np.zeros((0, algorithm.n), states[0].best_x.dtype), none)
    return [Run(data, algorithm, state, Diary(past)) for data, state in zip(keys, states, strict=True)]


def state_bytes(algorithm: Algorithm) -> int:
    return sum(
        leaf.size * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(jax.eval_shape(lambda key: algorithm.init(key), jax.random.key(0)))
    )


def unstack(tree: Any, count: int) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [
        jax.tree.unflatten(structure, row) for row in zip(*(np.asarray(leaf)[:count] for leaf in leaves), strict=True)
    ]


@compiled(1)
def seed_keys(key: Array, count: int) -> Array:
    """As key data, which is how runs store them."""
    return jax.random.key_data(
        jax.vmap(lambda index: jax.random.fold_in(typed(key), index))(np.arange(count, dtype=np.uint32))
    )


@compiled()
def _init(algorithm: Algorithm, keys: Array, sign: Array) -> State:
    return jax.vmap(lambda key: algorithm.init(init_key(key))._replace(sign=sign))(typed(keys))


@compiled()
def _value(score: Array, sign: Array) -> Array:
    return value_of(score, sign, jax.numpy.result_type(float))
