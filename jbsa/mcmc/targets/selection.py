"""Dense pair terms on bits whose number of ones is bounded.

Each sweep deals the bits into new blocks. One matmul gives the fields of a block, within which bits then exchange.
"""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.indexing import entry, gather, rows_of, scatter, with_rows
from jbsa.mcmc.sweep_rng import SweepRng
from jbsa.mcmc.target import Target, Thresholds
from jbsa.mcmc.targets.exchanges import Exchanges, loss_of_both, partners

_BLOCK, _PARTNERS = 32, 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection(Target):
    """To raise `linear @ x + factor * x @ matrix @ x / 2`. Both may be padded with zeros."""

    n: int
    matrix: Array  # symmetric, with a zero diagonal
    factor: int = 1
    linear: Array
    bounds: Array | None = None  # None keeps the count as it is
    blocks: Any = None  # of the present sweep

    @property
    def rows(self) -> int:
        return self.n // self._size * len(self._pairs)

    def init(self, x: Array) -> Array:
        return jnp.pad(x, [(0, len(self.matrix) - self.n), (0, 0)]).astype(self.linear.dtype)

    def position(self, chains: Array) -> Array:
        return chains[: self.n] > 0

    def during(self, progress: Array, sweep_rng: SweepRng) -> Self:
        dealt = jnp.argsort(sweep_rng.rng().bits(self.n))[: self.n - self.n % self._size]
        return dataclasses.replace(self, blocks=dealt.reshape(-1, self._size))

    def rows_moving(self, variables: Array) -> Array:
        return variables[self.blocks][:, self._pairs].any(2).ravel()

    def sweep(self, chains: Array, thresholds: Thresholds) -> Array:
        def update(index: Array, chains: Array) -> Array:
            bits, moves = entry(self.blocks, index), len(self._pairs)
            allowed = thresholds(index * moves, moves)
            swept = self._block(chains, bits).sweep(gather(chains, bits), lambda row, _: rows_of(allowed, row, 1))
            return scatter(chains, bits, swept)

        return lax.fori_loop(0, len(self.blocks), update, chains)

    def losses(self, chains: Array) -> Array:
        return lax.map(lambda bits: self._block(chains, bits).losses(chains[bits]), self.blocks).reshape(self.rows, -1)

    @property
    def _size(self) -> int:
        return min(self.n, _BLOCK)

    @property
    def _pairs(self) -> np.ndarray:
        """Within a block. A bit that is paired with itself flips."""
        alone = np.arange(self._size if self.bounds is not None or self.n == 1 else 0, dtype=np.int32)
        return np.concatenate([partners(self._size, _PARTNERS), np.stack([alone, alone], 1)])

    def _block(self, chains: Array, bits: Array) -> "_Block":
        weights = self.factor * gather(self.matrix, bits).astype(self.linear.dtype)
        others = scatter(chains, bits, jnp.zeros_like(chains[: len(bits)]))
        return _Block(
            dtype=self.dtype,
            pairs=jnp.asarray(self._pairs),
            matrix=weights[:, bits],
            fields=self.linear[bits][:, None] + jnp.matmul(weights, others, precision="highest"),
            bounds=None if self.bounds is None else self.bounds[:, None].astype(chains.dtype) - others.sum(0)[None],
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Block(Exchanges):
    """Each chain has its own fields and bounds, from its bits outside the block."""

    matrix: Array
    fields: Array
    bounds: Array | None

    def delta(self, chains: Array, move: Array) -> Array:
        first, second = move
        own, other = (
            entry(self.fields, bit) + (entry(self.matrix, bit)[:, None] * chains).sum(0, dtype=chains.dtype)
            for bit in move
        )
        change = self._change(chains, move)
        after = jnp.where(first == second, 0, change * (other + change * entry(entry(self.matrix, first), second)))
        return loss_of_both(-change * own, after)[None]

    def apply(self, chains: Array, move: Array, made: Array) -> Array:
        if self.bounds is None:
            return super().apply(chains, move, made)
        changed = entry(chains, move[0])[None] + jnp.where(made, self._change(chains, move)[None], 0)
        return with_rows(super().apply(chains, move, made), move[0], changed)

    def _change(self, chains: Array, move: Array) -> Array:
        """Of the first bit."""
        own, other = (entry(chains, bit) for bit in move)
        if self.bounds is None:
            return other - own
        after = chains.sum(0) + 1 - 2 * own
        flips = (move[0] == move[1]) & (self.bounds[0] <= after) & (after <= self.bounds[1])
        return jnp.where(flips, 1 - own, other) - own
