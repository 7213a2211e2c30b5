"""One seed's search, as the host keeps it between compiled chunks."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from jbsa.algorithms.base import Algorithm, State
from jbsa.core.platform import host_bytes
from jbsa.drivers.limited import Limits, Stop, Trail, stop_of, typed
from jbsa.drivers.run import init_key

_NO_TRAIL = Trail(np.zeros(0, np.int32), np.zeros((0, 5), np.float32))
_stop_of = jax.jit(stop_of)


@dataclasses.dataclass(frozen=True)
class Run:
    """Immutable, so that an interrupt can never leave one half updated."""

    key: np.ndarray  # key data
    algorithm: Algorithm
    state: State
    trail: "TrailLog"
    stop: Stop = Stop.RUNNING
    dtype: Any = np.int64  # of the values seen so far
    stage: int = 0  # how often the algorithm has been enlarged

    def after(self, state: State, stop: int, trail: Trail) -> "Run":
        """The run some generations later, moved to the algorithm's next stage if it has filled this one."""
        algorithm, done = self.algorithm, int(state.generation) - int(self.state.generation)
        stage = self.stage + (stop == Stop.FULL)
        if stop == Stop.FULL:
            algorithm, stop = algorithm.enlarged() or algorithm, Stop.RUNNING
            state = state._replace(search=jax.device_get(_adopt(algorithm, state.search)))
        log = TrailLog(Trail(*(np.array(part[:done]) for part in trail)), self.trail)
        return dataclasses.replace(
            self, algorithm=algorithm, state=state, trail=log, stop=Stop(int(stop)), stage=int(stage)
        )


@dataclasses.dataclass
class TrailLog:
    """A linked list of trails, so that adding a chunk copies nothing."""

    last: Trail
    earlier: "TrailLog | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TrailLog, (self.whole(),)  # pickling a long list link by link would overflow the stack

    def whole(self) -> Trail:
        parts, link = [self.last], self.earlier
        while link is not None:
            parts.append(link.last)
            link = link.earlier
        self.last, self.earlier = Trail(*map(np.concatenate, zip(*reversed(parts), strict=True))), None
        return self.last


def start_runs(key: Array, algorithm: Algorithm, sense: str, count: int) -> list[Run]:
    """Seed i has the key `fold_in(key, i)`, however many seeds there are."""
    if (needed := 3 * count * state_bytes(algorithm)) > host_bytes():
        raise ValueError(f"num_seeds of {count:,} with n of {algorithm.n:,} needs {needed / 1e9:,.0f} GB of memory")
    keys = np.asarray(_seed_keys(key, np.arange(count, dtype=np.uint32)))
    states = unstack(_init(algorithm, keys)._replace(sign=np.full(count, 1 if sense == "max" else -1, np.int32)), count)
    return [Run(data, algorithm, state, TrailLog(_NO_TRAIL)) for data, state in zip(keys, states, strict=True)]


def with_stop(run: Run, limits: Limits) -> Run:
    """A loaded run, stopped if these limits leave it nothing to do."""
    return run.after(run.state, int(_stop_of(run.algorithm, limits, run.state)), _NO_TRAIL)


def blank_state(algorithm: Algorithm) -> State:
    """The shapes and dtypes of a state."""
    batch = _init.eval_shape(algorithm, np.zeros((1, 2), np.uint32))
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), batch)


def state_bytes(algorithm: Algorithm) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(blank_state(algorithm)))


def unstack(tree: Any, count: int) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [
        jax.tree.unflatten(structure, row) for row in zip(*(np.asarray(leaf)[:count] for leaf in leaves), strict=True)
    ]


@jax.jit
def _seed_keys(key: Array, indices: Array) -> Array:
    root = typed(root_data(key))
    return jax.random.key_data(jax.vmap(lambda index: jax.random.fold_in(root, index))(indices))


def root_data(key: Array) -> Array:
    """Runs store plain key data, so every kind of key is cut down to the default kind."""
    return jax.random.key_data(key)[-2:]


@jax.jit
def _init(algorithm: Algorithm, keys: Array) -> State:
    return jax.lax.map(lambda key: algorithm.init(init_key(key)), typed(keys))


@jax.jit
def _adopt(algorithm: Algorithm, search: Any) -> Any:
    return algorithm.adopt(search)
