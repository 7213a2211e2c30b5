"""Sparse terms on bits whose number of ones is bounded. A move flips a one and a zero that share no term."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jbsa.mcmc.rules import never_where
from jbsa.mcmc.sweep_rng import SweepRng
from jbsa.mcmc.target import SparseTarget, Thresholds, is_allowed
from jbsa.mcmc.targets.exchanges import loss_of_both, partners, type_of_both
from jbsa.mcmc.targets.layout import Layout, lay_out, lists_by_move
from jbsa.mcmc.targets.tour import Step, Tour
from jbsa.mcmc.targets.views import View

PARTNERS = 8
_MOST_LONELY, _TRIES = 256, 32
# Sweeps take turns to offer every flip, every second one, and so on, so that some sets of them fit the bounds.
_RATES = 8


class SwapLayout(NamedTuple):
    moves: Layout
    pairs: Array  # (moves, 2)
    incidences: Array  # (2, slots): of the inner target, for the first and the second of a pair; -1 for none


def swap_layout(n: int, variables: np.ndarray, terms: np.ndarray) -> SwapLayout | None:
    """From the incidences "flipping `variables[i]` changes `terms[i]`". None unless pairs join all the variables."""
    own = np.flatnonzero(variables < n)
    degree, by_variable, starts = lists_by_move(n, variables[own])
    own = own[by_variable]
    # Each variable is also a term of its own, so that no step holds it twice.
    touches = scipy.sparse.csr_array(
        (np.ones(len(own) + n, int), (np.r_[variables[own], :n], np.r_[terms[own] + n, :n]))
    )
    pairs = _pairs_apart(touches)
    links = scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), (n, n))
    if not len(pairs) or scipy.sparse.csgraph.connected_components(links, directed=False)[0] > 1:
        return None
    clashes, depth = (touches[pairs[:, 0]] + touches[pairs[:, 1]]).tocoo(), degree[pairs].max(1)
    slots = np.repeat(np.arange(len(pairs)), depth)
    place, sides = np.arange(len(slots)) - (np.cumsum(depth) - depth)[slots], pairs[slots].T
    incidences = np.append(own, -1)[np.where(place < degree[sides], starts[sides] + place, -1)]
    moves = lay_out(len(pairs), clashes.row, clashes.col, slots)
    return SwapLayout(moves, pairs, incidences.astype(np.int32))  # type: ignore[arg-type]


def _pairs_apart(touches: scipy.sparse.csr_array) -> np.ndarray:
    """A variable that shares terms with most of its partners tries many more."""

    def apart(pairs: np.ndarray) -> np.ndarray:
        return pairs[touches[pairs[:, 0]].multiply(touches[pairs[:, 1]]).sum(1) == 0]

    n = touches.shape[0]
    pairs = apart(partners(n, PARTNERS))
    lonely = np.flatnonzero(np.bincount(pairs.ravel(), minlength=n) < PARTNERS // 2)[:_MOST_LONELY]
    tries = np.stack([np.tile(lonely, _TRIES), np.random.default_rng(0).integers(n, size=_TRIES * len(lonely))], 1)
    further = apart(tries)
    return np.concatenate([pairs, further[: PARTNERS * len(lonely)]]).astype(np.int32)


@dataclasses.dataclass(frozen=True)
class _Side:
    """The first or the second variables of a step's pairs, as a step of the inner target."""

    step: Step
    rows: Array  # past the last for padding

    def read(self, array: Array) -> Array:
        return array.at[self.rows].get(mode="clip", wrap_negative_indices=False)

    def write(self, array: Array, rows: Array) -> Array:
        return array.at[self.rows].set(rows, mode="drop", unique_indices=True, wrap_negative_indices=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.step, name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Swaps(View, SparseTarget):
    """Where the count may vary, a sweep goes on to the single flips, and makes those of a step if together they fit.

    The tour's details are the inner target's for the first of each pair, and then for the second.
    """

    inner: SparseTarget
    n: int
    pairs: Array  # by row
    sides: Array  # the same, as rows of the inner target
    bounds: Array | None  # None keeps the count as it is
    sweep_index: Array | int = 0

    @property
    def rows(self) -> int:
        return self.tour.layout.rows + (0 if self.bounds is None else self.inner.rows)

    def init(self, x: Array) -> Any:
        return self.inner.init(x)

    def position(self, chains: Any) -> Array:
        return self.inner.position(chains)

    def during(self, progress: Array, sweep_rng: SweepRng) -> Self:
        return dataclasses.replace(super().during(progress, sweep_rng), sweep_index=sweep_rng.sweep)

    def packed(self) -> Self:
        return self

    def delta(self, chains: Any, move: Step) -> Array:
        first, second = (self.inner.delta(chains, side) for side in self._sides(move))
        return jnp.where(self._differ(chains, move), loss_of_both(first, second), 0)

    def apply(self, chains: Any, move: Step, made: Array) -> Any:
        made &= self._differ(chains, move)
        for side in self._sides(move):
            chains = self.inner.apply(chains, side, made)
        return chains

    def sweep(self, chains: Any, thresholds: Thresholds) -> Any:
        chains = SparseTarget.sweep(self, chains, thresholds)
        if self.bounds is None:
            return chains
        (least, most), inner, skipped = self.bounds, self.inner, self.tour.layout.rows
        moves, rate = inner.tour.layout.wiring.move, self.sweep_index % _RATES
        barred = (moves >= self.n) | ((moves + self.sweep_index // _RATES) % (1 << rate) != 0)

        def flip(step: Step, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            (chains, ones), allowed = carry, thresholds(skipped + step.first, step.size)
            made = is_allowed(inner.delta(chains, step), never_where(step.read(barred)[:, None], allowed))
            after = ones + jnp.where(made, jnp.where(inner.bits(chains, step), -1, 1), 0).sum(0, dtype=jnp.int32)
            fits = (least <= after) & (after <= most)
            return inner.apply(chains, step, made & fits[None]), jnp.where(fits, after, ones)

        return inner.tour.walk(flip, (chains, self.position(chains).sum(0, dtype=jnp.int32)))[0]

    def losses(self, chains: Any) -> Array:
        own = SparseTarget.losses(self, chains)
        return own if self.bounds is None else jnp.concatenate([own, self.inner.losses(chains).astype(self.dtype)])

    def rows_moving(self, variables: Array) -> Array:
        own = variables[self.pairs].any(1)
        return own if self.bounds is None else jnp.concatenate([own, self.inner.rows_moving(variables)])

    def _sides(self, move: Step) -> list[Any]:
        half, rows = len(move.details) // 2, move.read(self.sides)
        halves = move.details[:half], move.details[half:]
        return [_Side(dataclasses.replace(move, details=own), rows[:, side]) for side, own in enumerate(halves)]

    def _differ(self, chains: Any, move: Step) -> Array:
        first, second = (self.inner.bits(chains, side) for side in self._sides(move))
        return first != second


def swap_target(inner: SparseTarget, n: int, layout: SwapLayout, bounds: Array | None) -> Swaps:
    moves, pairs, incidences = layout
    details = [
        (jnp.append(values, jnp.asarray(padding, values.dtype))[side], padding)
        for side in incidences
        for values, padding in inner.tour.details
    ]
    return Swaps(
        dtype=type_of_both(inner.dtype),
        unit=inner.unit,
        inner=inner,
        n=n,
        tour=Tour(moves, *details),
        pairs=moves.by_row(jnp.asarray(pairs)),
        sides=moves.by_row(inner.tour.layout.wiring.row[pairs], inner.rows),
        bounds=bounds,
    )
