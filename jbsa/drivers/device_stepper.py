"""Advance runs whose objective is compiled together with the algorithm."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import ClassVar, TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jbsa.core import devices, platform
from jbsa.core.compiled import compiled
from jbsa.core.platform import Load
from jbsa.core.pytrees import take
from jbsa.core.types import Count
from jbsa.drivers.host_stepper import Note
from jbsa.drivers.limits import Limits, Stop
from jbsa.drivers.objective import Objective
from jbsa.drivers.pure_loop import Chunk, generations
from jbsa.drivers.runs import Run, unstack
from jbsa.search.algorithm import Algorithm, State

T = TypeVar("T")
MAX_CHUNK = 512
_REPORTED_VARIABLES = 2**24  # in the reports of one chunk
_HEAVY_ROW_BYTES = 2**17  # such a function gains from several cores
_CHUNK_SECONDS = 0.25
_TIMES_MOVING = 8  # many large states take long to move, so they must stay longer
_SWEEP_SECONDS = 2.0  # so that, at a time limit, all seeds have had much the same time


def _advance(mesh: Mesh | None, room: int, keys: np.ndarray, states: State, *shared: object) -> Chunk:
    """Some generations of a batch of seeds. `keys` is key data."""

    def together(shared: tuple[Algorithm, Objective, Limits, Count], keys: Array, states: State) -> Chunk:
        algorithm, objective, limits, most = shared

        def alone(key: Array, state: State) -> Chunk:
            return generations(key, algorithm, objective, limits, state, most, room, can_grow=True)

        if len(keys) == 1:  # without vmap, arrays are updated in place
            return take(alone(*take((keys, states), 0)), None)
        return jax.vmap(alone)(keys, states)

    return devices.spread(mesh, together, shared, keys, states)


_ON_ONE_CORE, _ON_ALL_CORES, _OF_MANY_KERNELS = (
    compiled(0, 1, large=True, options=own)(_advance)
    for own in (platform.SMALL_KERNELS, platform.LARGE_KERNELS, Load.HEAVY)
)


@dataclasses.dataclass
class _Stage:
    """The compiled program for one size of state."""

    width: int  # seeds in one call
    program: Callable[..., Chunk] | None = None
    chunk: int = 1
    computing: float = 0  # seconds of this sweep
    moving: float = 0  # and those in which the host packed and unpacked states


class DeviceStepper:
    """Seeds of one size advance as vmapped batches, for as many generations as take a moment.

    Between chunks the seeds that still run are regrouped, so those that have stopped cost nothing.
    """

    is_journalled: ClassVar[bool] = False
    calls_python: ClassVar[bool] = False

    def __init__(
        self,
        algorithm: Algorithm,
        objective: Objective,
        limits: Limits,
        count: int,
        longest_chunk: int,
        own_function: bool,
    ) -> None:
        self.algorithm, self.objective, self.limits, self.count = algorithm, jax.device_put(objective), limits, count
        reported = algorithm.n * (8 * algorithm.width if algorithm.is_frugal else 1)
        self.room = int(np.clip(_REPORTED_VARIABLES // reported, 1, MAX_CHUNK))
        self.longest_chunk = min(longest_chunk, self.room)
        self.mesh = devices.all_devices() if count > 1 and objective.mesh is None else None
        self.threads = platform.num_threads() if self.mesh is None and objective.mesh is None else 1
        self.heavy = count == 1 and own_function and objective.workspace > _HEAVY_ROW_BYTES
        self.stages: dict[int, _Stage] = {}

    def sweep(self, runs: list[Run], note: Note) -> Iterator[None]:
        live: dict[int, list[int]] = {}
        for index, run in enumerate(runs):
            if run.stop == Stop.RUNNING:
                live.setdefault(sum(leaf.nbytes for leaf in jax.tree.leaves(run.state)), []).append(index)
        for size, members in live.items():
            if size not in self.stages:
                self.stages[size] = _Stage(self._width(size))
            stage = self.stages[size]
            stage.computing = stage.moving = 0
            # Several batches a thread even out their lengths; with one, the clock is read after each batch.
            turns = _pieces(members, stage.width * (1 if self.threads == 1 else 8 * self.threads))
            for turn in turns:
                for index, run in zip(turn, self._advance(stage, [runs[index] for index in turn]), strict=True):
                    runs[index] = run
                yield
            wanted = max(min(_CHUNK_SECONDS * len(turns), _SWEEP_SECONDS), _TIMES_MOVING * stage.moving)
            stage.chunk = min(devices.next_chunk(stage.chunk, stage.computing, wanted), self.longest_chunk)

    def _width(self, state_bytes: int) -> int:
        """As many seeds as fit, in batches of equal size."""
        each = state_bytes + self.algorithm.workspace + self.algorithm.batch_size * self.objective.workspace
        shards = 1 if self.mesh is None else self.mesh.size
        share = -(-self.count // (shards * self.threads))
        batches = -(-share // max(int(platform.batch_bytes() // each), 1))
        return shards * devices.agreed(-(-share // batches))

    def _advance(self, stage: _Stage, runs: list[Run]) -> list[Run]:
        batches, calls, began = _pieces(runs, stage.width), [], time.perf_counter()
        for batch in batches:
            padded = batch + [batch[0]] * (stage.width - len(batch))
            keys, states = jax.tree.map(lambda *leaves: np.array(leaves), *((run.key, run.state) for run in padded))
            calls.append((keys, states, self.algorithm, self.objective, self.limits, np.int32(stage.chunk)))
        stage.moving += time.perf_counter() - began
        if stage.program is None:
            program = _OF_MANY_KERNELS if self.algorithm.is_frugal else _ON_ALL_CORES if self.heavy else _ON_ONE_CORE
            stage.program = program.ahead_of_time(self.mesh, self.room, *calls[0])
        began = time.perf_counter()
        chunks = jax.block_until_ready(devices.side_by_side(stage.program, calls))
        computed = time.perf_counter()
        runs = [
            run.after_chunk(own.state, own.stop, own.reports, self.objective.kind)
            for batch, chunk in zip(batches, chunks, strict=True)
            for run, own in zip(batch, unstack(chunk, len(batch)), strict=True)
        ]
        stage.computing += computed - began
        stage.moving += time.perf_counter() - computed
        return runs


def _pieces(items: list[T], size: int) -> list[list[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
