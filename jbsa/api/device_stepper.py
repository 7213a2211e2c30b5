"""Advance runs whose objective is compiled together with the algorithm."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jbsa.algorithms.base import Algorithm
from jbsa.api.runs import Run, state_bytes, unstack
from jbsa.core import devices, platform
from jbsa.drivers.limited import MAX_CHUNK, Limits, Stop, advance
from jbsa.drivers.objective import Objective
from jbsa.problems.base import Problem

_HEAVY_ROW_BYTES = 2**17  # such a function gains from several cores
_CHUNK_SECONDS = 0.25
_SWEEP_SECONDS = 2.0  # so that, at a time limit, all seeds have had much the same time


@dataclasses.dataclass
class _Stage:
    """The compiled program for one capacity of the algorithm."""

    width: int  # seeds in one call
    program: Any = None
    chunk: int = 1


class DeviceStepper:
    """Seeds at one stage advance as vmapped batches, for as many generations as take a moment.

    Between chunks the seeds that still run are regrouped, so those that have stopped cost nothing.
    """

    def __init__(self, objective: Objective, limits: Limits, count: int, longest_chunk: int = MAX_CHUNK) -> None:
        self.objective, self.limits, self.longest_chunk = jax.device_put(objective), limits, longest_chunk
        self.count, self.dtype = count, objective.dtype
        self.mesh = devices.all_devices() if count > 1 and objective.mesh is None else None
        self.threads = platform.num_threads() if self.mesh is None and objective.mesh is None else 1
        own_function = not isinstance(objective.fun.unwrap()[0], Problem)
        self.heavy = count == 1 and own_function and objective.workspace > _HEAVY_ROW_BYTES
        self.stages: dict[int, _Stage] = {}

    def sweep(self, runs: list[Run]) -> Iterator[dict[int, Run]]:
        """Advance every live run once, yielding each few batches as they are done."""
        live: dict[int, list[int]] = {}
        for index, run in enumerate(runs):
            if run.stop == Stop.RUNNING:
                live.setdefault(run.stage, []).append(index)
        for number, members in live.items():
            if number not in self.stages:
                self.stages[number] = _Stage(self._width(runs[members[0]].algorithm))
            stage, began = self.stages[number], time.perf_counter()
            # Several batches a thread even out their lengths; with one, the clock is read after each batch.
            turns = _pieces(members, stage.width * (1 if self.threads == 1 else 8 * self.threads))
            for turn in turns:
                yield dict(zip(turn, self._advance(stage, [runs[index] for index in turn]), strict=True))
            scale = min(_CHUNK_SECONDS * len(turns), _SWEEP_SECONDS) / (time.perf_counter() - began)
            stage.chunk = devices.agreed(int(np.clip(stage.chunk * min(scale, 32), 1, self.longest_chunk)))

    def _width(self, algorithm: Algorithm) -> int:
        """As many seeds as fit, in batches of equal size."""
        each = state_bytes(algorithm) + algorithm.workspace + algorithm.batch_size * self.objective.workspace
        shards = 1 if self.mesh is None else self.mesh.size
        share = -(-self.count // (shards * self.threads))
        batches = -(-share // max(int(platform.batch_bytes() // each), 1))
        return shards * devices.agreed(-(-share // batches))

    def _advance(self, stage: _Stage, runs: list[Run]) -> list[Run]:
        batches, calls = _pieces(runs, stage.width), []
        for batch in batches:
            padded = batch + [batch[0]] * (stage.width - len(batch))
            keys, states = jax.tree.map(lambda *leaves: np.array(leaves), *((run.key, run.state) for run in padded))
            calls.append((keys, runs[0].algorithm, self.objective, self.limits, states, np.int32(stage.chunk)))
        if stage.program is None:
            stage.program = (
                (advance.for_large_kernels if self.heavy else advance.outermost).lower(self.mesh, *calls[0]).compile()
            )
        return [
            dataclasses.replace(run.after(*parts), dtype=self.dtype)
            for batch, outcome in zip(batches, devices.side_by_side(stage.program, calls), strict=True)
            for run, parts in zip(batch, unstack(outcome, len(batch)), strict=True)
        ]


def _pieces(items: list[Any], size: int) -> list[list[Any]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
