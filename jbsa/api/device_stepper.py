"""Advance runs whose objective is compiled together with the algorithm."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jbsa.api.runs import Run, typed, unstack
from jbsa.drivers.limited import MAX_CHUNK, Limits, Stop, advance
from jbsa.drivers.objective import Objective

_CHUNK_SECONDS = 0.25


class DeviceStepper:
    """Seeds at one stage of the algorithm advance together, for as many generations as take a moment."""

    def __init__(self, objective: Objective, limits: Limits, longest_chunk: int = MAX_CHUNK) -> None:
        self.objective, self.limits, self.longest_chunk = jax.device_put(objective), limits, longest_chunk
        self.dtype = objective.dtype
        self.chunks: dict[Any, int] = {}

    def sweep(self, runs: list[Run]) -> Iterator[dict[int, Run]]:
        """Advance every live run once, yielding each batch as it is done."""
        stages: dict[Any, list[int]] = {}
        for index, run in enumerate(runs):
            if run.stop == Stop.RUNNING:
                stages.setdefault(jax.tree.structure(run.algorithm), []).append(index)
        for stage, members in stages.items():
            began, chunk = time.perf_counter(), self.chunks.get(stage, 1)
            advanced = self._advance([runs[index] for index in members], len(runs), chunk)
            scale = min(_CHUNK_SECONDS / (time.perf_counter() - began), 4)
            self.chunks[stage] = int(np.clip(chunk * scale, 1, self.longest_chunk))
            yield dict(zip(members, advanced, strict=True))

    def _advance(self, batch: list[Run], width: int, generations: int) -> list[Run]:
        padded = batch + [batch[0]] * (width - len(batch))
        keys, states = jax.tree.map(lambda *leaves: np.stack(leaves), *((run.key, run.state) for run in padded))
        outcome = advance(typed(keys), batch[0].algorithm, self.objective, self.limits, states, np.int32(generations))
        return [
            dataclasses.replace(run.after(*parts), dtype=self.dtype)
            for run, parts in zip(batch, unstack(outcome, len(batch)), strict=True)
        ]
