"""Advance runs whose objective is compiled together with the algorithm."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jbsa.algorithms.base import Algorithm, State
from jbsa.api.runs import Run, unstack
from jbsa.core import devices, platform
from jbsa.core.compiled import compiled
from jbsa.core.platform import Load
from jbsa.core.pytrees import take
from jbsa.drivers.limited import Limits, Stop, generations
from jbsa.drivers.objective import Objective

MAX_CHUNK = 512
_TRAIL_VARIABLES = 2**24
_HEAVY_ROW_BYTES = 2**17  # such a function gains from several cores
_CHUNK_SECONDS = 0.25
_FASTEST_GROWTH = 8  # of a chunk, since the first generations may be far cheaper than the next
_TIMES_MOVING = 8  # many large states take long to move, so they must stay longer
_SWEEP_SECONDS = 2.0  # so that, at a time limit, all seeds have had much the same time


def _advance(mesh: Mesh | None, room: int, keys: Any, states: State, *shared: Any) -> Any:
    """Some generations of a batch of seeds: their states, stops and trails. `keys` is key data."""

    def together(shared: tuple[Any, ...], keys: Any, states: State) -> Any:
        algorithm, objective, limits, most = shared

        def alone(key: Any, state: State) -> Any:
            return generations(key, algorithm, objective, limits, state, most, room, on_host=True)[2:]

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
    program: Any = None
    chunk: int = 1
    computing: float = 0  # seconds of this sweep
    moving: float = 0  # and those in which the host packed and unpacked states


class DeviceStepper:
    """Seeds of one size advance as vmapped batches, for as many generations as take a moment.

    Between chunks the seeds that still run are regrouped, so those that have stopped cost nothing.
    """

    def __init__(
        self, objective: Objective, limits: Limits, count: int, longest_chunk: int, own_function: bool
    ) -> None:
        self.objective, self.limits, self.count = jax.device_put(objective), limits, count
        self.room = int(np.clip(_TRAIL_VARIABLES // objective.n, 1, MAX_CHUNK))
        self.longest_chunk = min(longest_chunk, self.room)
        self.mesh = devices.all_devices() if count > 1 and objective.mesh is None else None
        self.threads = platform.num_threads() if self.mesh is None and objective.mesh is None else 1
        self.heavy = count == 1 and own_function and objective.workspace > _HEAVY_ROW_BYTES
        self.stages: dict[int, _Stage] = {}

    def sweep(self, runs: list[Run]) -> Iterator[dict[int, Run]]:
        """Advance every live run once, yielding each few batches as they are done."""
        live: dict[int, list[int]] = {}
        for index, run in enumerate(runs):
            if run.stop == Stop.RUNNING:
                live.setdefault(sum(leaf.nbytes for leaf in jax.tree.leaves(run.state)), []).append(index)
        for size, members in live.items():
            if size not in self.stages:
                self.stages[size] = _Stage(self._width(runs[members[0]].algorithm, size))
            stage = self.stages[size]
            stage.computing = stage.moving = 0
            # Several batches a thread even out their lengths; with one, the clock is read after each batch.
            turns = _pieces(members, stage.width * (1 if self.threads == 1 else 8 * self.threads))
            for turn in turns:
                yield dict(zip(turn, self._advance(stage, [runs[index] for index in turn]), strict=True))
            wanted = max(min(_CHUNK_SECONDS * len(turns), _SWEEP_SECONDS), _TIMES_MOVING * stage.moving)
            scale = wanted / stage.computing
            stage.chunk = devices.agreed(int(np.clip(stage.chunk * min(scale, _FASTEST_GROWTH), 1, self.longest_chunk)))

    def _width(self, algorithm: Algorithm, state_bytes: int) -> int:
        """As many seeds as fit, in batches of equal size."""
        each = state_bytes + algorithm.workspace + algorithm.batch_size * self.objective.workspace
        shards = 1 if self.mesh is None else self.mesh.size
        share = -(-self.count // (shards * self.threads))
        batches = -(-share // max(int(platform.batch_bytes() // each), 1))
        return shards * devices.agreed(-(-share // batches))

    def _advance(self, stage: _Stage, runs: list[Run]) -> list[Run]:
        batches, calls, began = _pieces(runs, stage.width), [], time.perf_counter()
        for batch in batches:
            padded = batch + [batch[0]] * (stage.width - len(batch))
            keys, states = jax.tree.map(lambda *leaves: np.array(leaves), *((run.key, run.state) for run in padded))
            calls.append((keys, states, runs[0].algorithm, self.objective, self.limits, np.int32(stage.chunk)))
        stage.moving += time.perf_counter() - began
        if stage.program is None:
            program = _OF_MANY_KERNELS if runs[0].algorithm.keeps_log else _ON_ALL_CORES if self.heavy else _ON_ONE_CORE
            stage.program = program.ahead_of_time(self.mesh, self.room, *calls[0])
        fractional, began = self.objective.dtype.kind not in "iu", time.perf_counter()
        outcomes = jax.block_until_ready(devices.side_by_side(stage.program, calls))
        computed = time.perf_counter()
        runs = [
            dataclasses.replace(run.after(*parts), fractional=run.fractional or fractional)
            for batch, outcome in zip(batches, outcomes, strict=True)
            for run, parts in zip(batch, unstack(outcome, len(batch)), strict=True)
        ]
        stage.computing += computed - began
        stage.moving += time.perf_counter() - computed
        return runs


def _pieces(items: list[Any], size: int) -> list[list[Any]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
