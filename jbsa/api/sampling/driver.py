"""Advance a sampler: in compiled chunks, a step at a time around an ordinary Python function, or inside a trace."""

import dataclasses
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jaxtyping import PyTree
from tqdm import tqdm

from jbsa.core import devices, platform
from jbsa.core.compiled import compiled
from jbsa.core.control import HOST, TRACED
from jbsa.core.indexing import with_rows
from jbsa.core.pytrees import take
from jbsa.core.types import AnyArray
from jbsa.data.outcomes import Outcomes
from jbsa.drivers.host_objective import HostObjective
from jbsa.drivers.host_stepper import outcomes_of_rows
from jbsa.drivers.objective import Objective
from jbsa.mcmc.samplers.sampler import Beta, Density, Points, Sampler, Tally
from jbsa.mcmc.starts import Restriction

_CHUNK_SECONDS = 0.2
_CHUNK_BYTES = 2**22
_MOST_STEPS = 2**16


class Stretch(NamedTuple):
    """`length` steps from step `first` on, with a draw after every `stride`. All are traced: one program serves all."""

    first: np.int32
    length: np.int32
    stride: np.int32


class Record(NamedTuple):
    """Draws, of shape (draws, chains, ...), and each chain's counts of candidates."""

    draws: Points
    tally: Tally


class Driver:
    """Evaluates and counts. Draws do not depend on how the steps are chunked.

    Attributes:
        moves: The steps of the sampler in each step that the user counts.
    """

    control = HOST

    def __init__(
        self,
        objective: Objective,
        host: HostObjective | None,
        beta: Beta,
        restriction: Restriction,
        num_chains: int,
        bar: tqdm,
    ) -> None:
        self.objective, self.host, self.num_chains, self.bar = objective, host, num_chains, bar
        evaluate = Partial(wanted_outcomes, objective) if host is None else self.evaluate_some
        self.density = Density(beta, restriction, evaluate)
        self.nfev: Any = 0
        self.moves = 1
        self.integral = host is not None or jnp.issubdtype(objective.dtype, jnp.integer)
        self._slots = int(np.clip(_CHUNK_BYTES // (num_chains * (objective.n + 20)), 2, 256))

    def evaluate(self, rows: AnyArray) -> Outcomes:
        self.nfev += len(rows)
        if self.host is None:
            return outcomes_of_rows(self.objective, rows)
        values, violations = self.host.evaluate(np.asarray(rows))
        self.integral &= all(isinstance(value, int) or not np.isfinite(value) for value in values)
        return Outcomes.of_numbers(values, violations).oriented(self.objective.sense)

    def evaluate_some(self, rows: AnyArray, wanted: AnyArray) -> Outcomes:
        blank, wanted = Outcomes.invalid(len(rows)), np.asarray(wanted)
        return blank.with_entries(wanted, self.evaluate(np.asarray(rows)[wanted])) if wanted.any() else blank

    def advance(self, key: Array, sampler: Sampler, state: PyTree, steps: int) -> PyTree:
        """Take warm-up steps."""
        return self._run(key, dataclasses.replace(sampler, adapts=np.True_), state, steps, None)

    def draw(self, key: Array, sampler: Sampler, state: PyTree, num_draws: int, thin: int) -> tuple[PyTree, Record]:
        chains = self.num_chains
        # Filled as (draw, chain, n) through a view, so that the result needs no copy.
        x = np.empty((chains, num_draws, self.objective.n), state.x.dtype).swapaxes(0, 1)
        record = Record(Points(x, Outcomes.invalid(num_draws, chains)), Tally(*np.zeros((2, chains), np.int64)))  # type: ignore[arg-type]
        return self._run(key, sampler, state, num_draws * thin, record), record

    def values(self, outcomes: Outcomes) -> AnyArray:
        return outcomes.on_host().values(np.int64 if self.integral else np.float64, self.objective.sense)

    def _run(self, key: Array, sampler: Sampler, state: PyTree, steps: int, record: Record | None) -> PyTree:
        total = steps * self.moves
        stride = total if record is None else total // len(record.draws.x)
        done, count = 0, 1
        self.bar.total = max(self.bar.total or 0, self.bar.n + steps)
        while done < total:
            began = time.perf_counter()
            if self.host is None:
                count = min(count, total - done, (self._slots - 1) * stride, _MOST_STEPS)
                stretch = Stretch(np.int32(done), np.int32(count), np.int32(stride))
                state, part = _chunk(sampler, key, state, stretch, self._slots, self.num_chains)
                part = jax.device_get(part)
                self.nfev += int(part.tally.evaluated.sum(dtype=np.int64))
            else:
                count = 1
                state, part = self._host_step(key, sampler, state, done)
            if record is not None:
                # A draw that this chunk only began is overwritten by the next.
                _write(record, part, slice(done // stride, (done + count - 1) // stride + 1))
            self.bar.update((done + count) // self.moves - done // self.moves)
            done += count
            count = devices.next_chunk(count, time.perf_counter() - began, _CHUNK_SECONDS)
        return state

    def _host_step(self, key: Array, sampler: Sampler, state: PyTree, index: int) -> tuple[PyTree, Record]:
        state, tally = sampler.step(_fold_in(key, np.int32(index)), state)
        points, tally = jax.tree.map(np.asarray, (Points(state.x, state.outcomes), tally))
        return state, Record(take(points, (None, slice(self.num_chains))), tally)


class TracedDriver(Driver):
    """The same draws, as one chunk inside the user's trace."""

    control = TRACED

    def advance(self, key: Array, sampler: Sampler, state: PyTree, steps: int) -> PyTree:
        return self.draw(key, dataclasses.replace(sampler, adapts=np.True_), state, 1, steps)[0] if steps else state

    def draw(self, key: Array, sampler: Sampler, state: PyTree, num_draws: int, thin: int) -> tuple[PyTree, Record]:
        stride = np.int32(thin * self.moves)
        stretch = Stretch(np.int32(0), num_draws * stride, stride)
        state, record = _chunk(sampler, key, state, stretch, num_draws, self.num_chains)
        self.nfev += record.tally.evaluated.sum(dtype=jnp.int32)
        return state, record._replace(tally=take(record.tally, slice(self.num_chains)))

    def values(self, outcomes: Outcomes) -> AnyArray:
        return outcomes.values(self.objective.dtype, self.objective.sense)


def wanted_outcomes(objective: Objective, rows: Array, wanted: Array) -> Outcomes:
    """`Driver.evaluate_some`, on the device."""
    return objective.outcomes(rows).where(wanted)


def _write(record: Record, part: Record, draws: slice) -> None:
    for every, new in zip(*map(jax.tree.leaves, (record.draws, part.draws)), strict=True):
        every[draws] = new[: draws.stop - draws.start]
    for total, counts in zip(record.tally, part.tally, strict=True):
        total += counts[: len(total)]


def _chunk(sampler: Sampler, *args: object) -> tuple[PyTree, Record]:
    return (_reading_terms if sampler.reads_terms else _calling_a_function)(sampler, *args)


def _run(
    sampler: Sampler, key: Array, state: PyTree, stretch: Stretch, slots: int, chains: int
) -> tuple[PyTree, Record]:
    """A stretch of steps on the device. A draw that it only begins is recorded as far as it has got."""
    first, count, stride = stretch
    sampler = sampler.prepared()

    def visible(state: PyTree) -> Points:
        return take(Points(state.x, state.outcomes), (None, slice(chains)))

    def draw(slot: Array, carry: tuple[PyTree, Record]) -> tuple[PyTree, Record]:
        state, record = carry
        usual_begin = (first // stride + slot) * stride
        begin = jnp.maximum(usual_begin, first)
        end = usual_begin + jnp.minimum(stride, first + count - usual_begin)
        state, tally = sampler.run(key, state, begin, end - begin)
        draws = jax.tree.map(lambda kept, now: with_rows(kept, slot, now), record.draws, visible(state))
        return state, Record(draws, tally.plus(record.tally))

    none = jnp.zeros(len(state.x), jnp.int32)
    blank = jax.tree.map(lambda leaf: jnp.zeros((slots, *leaf.shape[1:]), leaf.dtype), visible(state))
    used = (first + count - 1) // stride - first // stride + 1
    return lax.fori_loop(jnp.int32(0), used, draw, (state, Record(blank, Tally(none, none))))


_fold_in = compiled(options=None)(jax.random.fold_in)
# A user's function may gain from several cores; a sweep's tiny kernels never do.
_reading_terms = compiled(4, 5, options=platform.SMALL_KERNELS)(_run)
_calling_a_function = compiled(4, 5, large=True, options=platform.LARGE_KERNELS)(_run)
