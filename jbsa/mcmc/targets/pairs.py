"""Linear and pair terms on a sparse graph: a move's loss is a weighted sum of its neighbours."""

import dataclasses
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.indexing import gather
from jbsa.mcmc.target import SparseTarget
from jbsa.mcmc.targets.layout import Layout, lay_out
from jbsa.mcmc.targets.packed import packed_pairs
from jbsa.mcmc.targets.tour import Step, Tour


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pairs(SparseTarget):
    """A bit is a byte of all zeros or all ones, so that weighing it is an AND and not a multiplication."""

    linear: Array  # by row
    in_bits: Callable[[], SparseTarget] | None = None

    def packed(self) -> SparseTarget:
        return self if self.in_bits is None else self.in_bits()

    def init(self, x: Array) -> Array:
        return self.tour.layout.by_row(-x.astype(jnp.int8))

    def position(self, chains: Array) -> Array:
        return gather(chains, self.tour.layout.wiring.row) < 0

    def bits(self, chains: Array, move: Step) -> Array:
        return move.read(chains) < 0

    def delta(self, chains: Array, move: Step) -> Array:
        def pull(neighbours: Array, weights: Array) -> Array:
            bits, weights = gather(chains, neighbours), weights[..., None]
            return (
                jnp.where(bits < 0, weights, 0) if weights.dtype.kind == "f" else bits.astype(weights.dtype) & weights
            )

        field = move.total(pull, self.dtype) + move.read(self.linear)[:, None]
        return jnp.where(self.bits(chains, move), field, -field)

    def apply(self, chains: Array, move: Step, made: Array) -> Array:
        own = move.read(chains)
        return move.write(chains, jnp.where(made, ~own, own))


def pair_layout(n: int, pairs: np.ndarray) -> Layout:
    return lay_out(n, *pair_incidences(pairs))


def pair_incidences(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pairs.T.ravel(), np.tile(np.arange(len(pairs)), 2)


def pair_target(
    layout: Layout, pairs: Array, weights: Array, linear: Array, unit: Array | float, size: int | None
) -> Pairs:
    """To raise `unit * (sum(linear * x) + sum(weights * x[i] * x[j]))`.

    The type of `linear` holds a whole loss, and that of `weights` the sum of a tile. Whole sums may wrap on the way.
    `size` is that of all the weights but zeros, if they have just one.
    """
    neighbours = gather(layout.wiring.row, pairs[:, ::-1].T.ravel())
    tour = Tour(layout, (neighbours, 0), (jnp.tile(weights, 2), 0))
    packs = tour.plan is not None and linear.dtype == jnp.int8
    in_bits = partial(packed_pairs, layout, pairs, weights, linear, unit, size) if packs and size else None
    return Pairs(dtype=linear.dtype, unit=unit, tour=tour, linear=layout.by_row(linear), in_bits=in_bits)
