"""Advance a sampler: in compiled chunks, a step at a time around an ordinary Python function, or inside a trace."""

import time
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.api.host_objective import HostObjective
from jbsa.api.host_stepper import score_rows
from jbsa.core import platform, scores
from jbsa.core.compiled import compiled
from jbsa.core.devices import agreed
from jbsa.core.indexing import with_rows
from jbsa.core.pytrees import select
from jbsa.drivers.objective import Objective
from jbsa.sampling.base import Density, Sampler, Tally, Turn

_CHUNK_SECONDS = 0.2
_CHUNK_BYTES = 2**22
_MOST_STEPS = 2**16


class Stretch(NamedTuple):
    """`count` steps from step `first` on, with a draw after every `stride`. All are traced: one program serves all."""

    first: Any
    count: Any
    stride: Any
    warmup: Any


class Record(NamedTuple):
    """Draws and their scores as (draw, chain, ...), and for each chain the candidates evaluated and accepted."""

    x: Any
    scores: Any
    evaluated: Any
    accepted: Any


class Driver:
    """Evaluates and counts. Draws do not depend on how the steps are chunked.

    Attributes:
        moves: The steps of the sampler in each step that the user counts.
    """

    def __init__(self, density: Density, host: HostObjective | None, num_chains: int, bar: Any) -> None:
        self.density, self.host, self.num_chains, self.bar = density, host, num_chains, bar
        self.nfev: Any = 0
        self.moves = 1
        self.integral = host is not None or jnp.issubdtype(density.objective.dtype, jnp.integer)
        self._slots = int(np.clip(_CHUNK_BYTES // (num_chains * (density.objective.n + 20)), 2, 256))

    def evaluate(self, rows: Any) -> Any:
        """The scores of some rows."""
        self.nfev += len(rows)
        if self.host is None:
            return score_rows(self.density.objective, rows)
        values, violations = self.host.evaluate(np.asarray(rows))
        self.integral &= all(isinstance(value, int) or not np.isfinite(value) for value in values)
        return scores.oriented(scores.encode_host(values, violations), self.density.objective.sense)

    def advance(self, key: Array, sampler: Sampler, state: Any, steps: int) -> Any:
        """Take warm-up steps."""
        return self._run(key, sampler, state, steps, None)

    def draw(self, key: Array, sampler: Sampler, state: Any, num_draws: int, thin: int) -> tuple[Any, Record]:
        chains, n = self.num_chains, self.density.objective.n
        # Filled as (draw, chain, n) through a view, so that the result needs no copy.
        x, counts = np.empty((chains, num_draws, n), state.x.dtype), np.zeros((2, chains), np.int64)
        record = Record(x.swapaxes(0, 1), np.empty((num_draws, chains, 5), np.float32), *counts)
        return self._run(key, sampler, state, num_draws * thin, record), record

    def values(self, told: Any) -> Any:
        dtype = np.int64 if self.integral else np.float64
        return scores.decode(scores.oriented(np.asarray(told), self.density.objective.sense), dtype, np)

    def _run(self, key: Array, sampler: Sampler, state: Any, steps: int, record: Record | None) -> Any:
        total = steps * self.moves
        stride = total if record is None else total // len(record.x)
        done, count, warmup = 0, 1, np.bool_(record is None)
        self.bar.total = max(self.bar.total or 0, self.bar.n + steps)
        while done < total:
            began = time.perf_counter()
            if self.host is None:
                count = min(count, total - done, (self._slots - 1) * stride, _MOST_STEPS)
                stretch = Stretch(np.int32(done), np.int32(count), np.int32(stride), warmup)
                state, part = _chunk(sampler, key, self.density, state, stretch, self._slots, self.num_chains)
                part = jax.device_get(part)
                self.nfev += int(part.evaluated.sum(dtype=np.int64))
            else:
                count = 1
                state, part = self._host_step(key, sampler, state, np.int32(done), warmup)
            if record is not None:
                # A draw that this chunk only began is overwritten by the next.
                first, end = done // stride, (done + count - 1) // stride + 1
                record.x[first:end], record.scores[first:end] = part.x[: end - first], part.scores[: end - first]
                record.evaluated[:] += part.evaluated[: self.num_chains]
                record.accepted[:] += part.accepted[: self.num_chains]
            self.bar.update((done + count) // self.moves - done // self.moves)
            done += count
            count = agreed(max(1, int(count * min(16, _CHUNK_SECONDS / (time.perf_counter() - began + 1e-9)))))
        return state

    def _host_step(self, key: Array, sampler: Sampler, state: Any, step: Any, warmup: Any) -> tuple[Any, Record]:
        state, tally = sampler.step(key, state, Turn(step, warmup, self.density.restriction), self.evaluate_some)
        x, told = (np.asarray(field)[None, : self.num_chains] for field in (state.x, state.scores))
        return state, Record(x, told, *map(np.asarray, tally))

    def evaluate_some(self, rows: Array, wanted: Array) -> np.ndarray:
        values, active = np.tile(scores.INVALID, (len(rows), 1)), np.asarray(wanted)
        if active.any():
            values[active] = self.evaluate(np.asarray(rows)[active])
        return values


class TracedDriver(Driver):
    """The same draws, as one chunk inside the user's trace."""

    def advance(self, key: Array, sampler: Sampler, state: Any, steps: int) -> Any:
        return self._all(key, sampler, state, 1, steps, True)[0] if steps else state

    def draw(self, key: Array, sampler: Sampler, state: Any, num_draws: int, thin: int) -> tuple[Any, Record]:
        return self._all(key, sampler, state, num_draws, thin, False)

    def values(self, told: Any) -> Any:
        objective = self.density.objective
        return scores.decode(scores.oriented(told, objective.sense), objective.dtype, sense=objective.sense)

    def _all(self, key: Array, sampler: Sampler, state: Any, slots: int, thin: int, warmup: bool) -> tuple[Any, Record]:
        stride = np.int32(thin * self.moves)
        stretch = Stretch(np.int32(0), slots * stride, stride, np.bool_(warmup))
        state, record = _chunk(sampler, key, self.density, state, stretch, slots, self.num_chains)
        self.nfev += record.evaluated.sum(dtype=jnp.int32)
        return state, Record(*record[:2], *(counts[: self.num_chains] for counts in record[2:]))


def wanted_scores(objective: Objective, rows: Array, wanted: Array) -> Array:
    """`Driver.evaluate_some`, on the device."""
    return select(wanted, objective.scores(rows), jnp.asarray(scores.INVALID))


def _chunk(sampler: Sampler, *args: Any) -> tuple[Any, Record]:
    return (_reading_terms if sampler.reads_terms else _calling_a_function)(sampler, *args)


def _run(
    sampler: Sampler, key: Array, density: Density, state: Any, stretch: Stretch, slots: int, chains: int
) -> tuple[Any, Record]:
    """A stretch of steps on the device. A draw that it only begins is recorded as far as it has got."""
    (first, count, stride, warmup), sampler = stretch, sampler.prepared()
    evaluate = partial(wanted_scores, density.objective)

    def draw(slot: Array, carry: tuple[Any, Record]) -> tuple[Any, Record]:
        (state, record), usual = carry, (first // stride + slot) * stride
        begin, end = jnp.maximum(usual, first), usual + jnp.minimum(stride, first + count - usual)
        state, tally = sampler.run(key, state, Turn(begin, warmup, density.restriction), evaluate, end - begin)
        x, told = (with_rows(kept, slot, now[None, :chains]) for kept, now in zip(record[:2], state[:2], strict=True))
        return state, Record(x, told, *tally.plus(Tally(*record[2:])))

    none, used = jnp.zeros(len(state.x), jnp.int32), (first + count - 1) // stride - first // stride + 1
    x, told = (jnp.zeros((slots, chains, part.shape[1]), part.dtype) for part in state[:2])
    return lax.fori_loop(jnp.int32(0), used, draw, (state, Record(x, told, none, none)))


# A user's function may gain from several cores; a sweep's tiny kernels never do.
_reading_terms = compiled(5, 6, options=platform.SMALL_KERNELS)(_run)
_calling_a_function = compiled(5, 6, large=True, options=platform.LARGE_KERNELS)(_run)
