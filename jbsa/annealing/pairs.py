"""Linear and pair terms: a move's gain is a weighted sum of its neighbours."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.annealing.engine import Heat, Landscape, acceptance, entry, gather, narrowest, rows_of, scales, with_rows
from jbsa.annealing.layout import FUSED, Blocks, added, lay_out, scattered
from jbsa.core.checks import is_traced
from jbsa.core.platform import is_wide
from jbsa.core.pytrees import pytree

_DENSE_SHARE = 0.3
_DENSE_BLOCK = 16
_MOST_MATMUL_ROWS = 4096


@pytree
class SparsePairs(Landscape):
    """A bit is a byte of all zeros or all ones, so that weighing it is an AND and not a multiplication."""

    blocks: Blocks
    neighbours: Array  # tiles of rows
    weights: Array  # tiles
    linear: Array  # by row, in the type that holds a whole gain

    def start(self, x: Array) -> Array:
        return jnp.zeros((len(self.linear), x.shape[1]), jnp.int8).at[self.blocks.row].set(-x.astype(jnp.int8))

    def positions(self, chains: Array) -> Array:
        return chains[self.blocks.row] < 0

    def sweep(self, chains: Array, heat: Heat) -> Array:
        _, depth, width = self.weights.shape
        accepts = acceptance(heat, chains.shape, self.linear.dtype)

        def update(block: Array, chains: Array) -> Array:
            def pull(tile: Array) -> Array:
                rows, weights = entry(self.neighbours, tile), entry(self.weights, tile)[:, :, None]
                if depth > FUSED:
                    return _weigh(gather(chains, rows), weights).sum(0, dtype=self.linear.dtype)
                parts = [_weigh(gather(chains, rows[k]), weights[k]) for k in range(depth)]
                return sum(parts[1:], parts[0]).astype(self.linear.dtype)

            first = block * width
            field = self.blocks.sum_tiles(block, pull, rows_of(self.linear, first, width)[:, None])
            own = rows_of(chains, first, width)
            return with_rows(chains, first, jnp.where(accepts(first, _loss(own < 0, field, heat)), ~own, own))

        return lax.fori_loop(jnp.int32(0), self.blocks.used, update, chains)

    @property
    def work(self) -> int:
        return self.weights.size // 2


def _weigh(bits: Array, weights: Array) -> Array:
    return jnp.where(bits < 0, weights, 0) if jnp.issubdtype(weights.dtype, jnp.floating) else bits & weights


def _loss(is_set: Array, field: Array, heat: Heat) -> Array:
    return jnp.where(is_set, field, -field) if heat.sign > 0 else jnp.where(is_set, -field, field)


@pytree
class DensePairs(Landscape):
    """One matmul gives the fields of a block of variables; flips inside the block then correct them one by one."""

    weights: Array  # symmetric, padded to whole blocks
    linear: Array

    def start(self, x: Array) -> Array:
        return jnp.pad(x, [(0, len(self.linear) - self.n), (0, 0)]).astype(self.weights.dtype)

    def positions(self, chains: Array) -> Array:
        return chains[: self.n] > 0

    def sweep(self, chains: Array, heat: Heat) -> Array:
        accepts = acceptance(heat, chains.shape, chains.dtype)

        def update(block: Array, chains: Array) -> Array:
            first = block * _DENSE_BLOCK
            weights, old = rows_of(self.weights, first, _DENSE_BLOCK), rows_of(chains, first, _DENSE_BLOCK)
            inner = lax.dynamic_slice_in_dim(weights, first, _DENSE_BLOCK, 1)
            fields = (
                jnp.matmul(weights, chains, precision="highest") + rows_of(self.linear, first, _DENSE_BLOCK)[:, None]
            )

            def flip(k: Array, changes: Array) -> Array:
                field = rows_of(fields, k, 1) + (entry(inner, k)[:, None] * changes).sum(0)
                own = rows_of(old, k, 1)
                return with_rows(changes, k, jnp.where(accepts(first + k, _loss(own > 0, field, heat)), 1 - 2 * own, 0))

            return with_rows(chains, first, old + lax.fori_loop(0, _DENSE_BLOCK, flip, jnp.zeros_like(old)))

        return lax.fori_loop(0, len(chains) // _DENSE_BLOCK, update, chains)

    @property
    def work(self) -> int:
        return self.weights.size + 400 * self.n


@pytree
class ColouredPairs(Landscape):
    """The wide form of a sparse graph: one matmul gives the fields of a block of variables that share no term."""

    row: Array
    weights: Array  # (blocks, width, rows)
    linear: Array

    def start(self, x: Array) -> Array:
        return (
            jnp.zeros((len(self.linear), x.shape[1]), self.weights.dtype).at[self.row].set(x.astype(self.weights.dtype))
        )

    def positions(self, chains: Array) -> Array:
        return chains[self.row] > 0

    def sweep(self, chains: Array, heat: Heat) -> Array:
        accepts, width = acceptance(heat, chains.shape, self.linear.dtype), self.weights.shape[1]

        def update(block: Array, chains: Array) -> Array:
            first, weights = block * width, entry(self.weights, block)
            field = jnp.matmul(weights, chains, precision="highest", preferred_element_type=self.linear.dtype)
            own = rows_of(chains, first, width)
            loss = _loss(own > 0, field + rows_of(self.linear, first, width)[:, None], heat)
            return with_rows(chains, first, jnp.where(accepts(first, loss), 1 - own, own))

        return lax.fori_loop(0, len(self.weights), update, chains)

    @property
    def work(self) -> int:
        return self.weights.size // 16


def pair_landscape(n: int, form: str, pairs: np.ndarray, couplings: Any, linear: Any) -> Landscape:
    """The landscape of a `Quadratic`, whose weights may be traced."""
    traced = is_traced((couplings, linear))
    xp: Any = jnp if traced else np
    whole = not traced and couplings.dtype.kind == "i"
    real = jnp.result_type(float)
    sites, others = pairs.T.ravel(), pairs[:, ::-1].T.ravel()
    couplings, linear = (part.astype(real if traced else float) for part in (xp.tile(couplings, 2), linear))

    # Every form becomes sum(linear * x) + sum(weights * x[i] * x[j]).
    pair_factor, site_factor, linear_factor = {"binary": (1, 0, 1), "cut": (-2, 1, 1), "spin": (4, -2, 2)}[form]
    steps = xp.concatenate([couplings * (site_factor or 1), linear * linear_factor])
    weights, linear = pair_factor * couplings, linear_factor * linear + site_factor * added(couplings, sites, n)
    unit = xp.max(abs(steps), initial=1e-30)  # so that squares neither overflow nor vanish
    mean, variance = linear + added(weights / 2, sites, n), added((weights / unit / 2) ** 2, sites, n)
    common = {"n": n, **scales(unit * xp.sqrt((mean / unit) ** 2 + variance), steps, xp)}

    if len(sites) > _DENSE_SHARE * n * n:
        size = -(-n // _DENSE_BLOCK) * _DENSE_BLOCK
        matrix = scattered(weights.astype(real), sites * size + others, size * size).reshape(size, size)
        return DensePairs(**common, weights=matrix, linear=scattered(linear.astype(real), np.arange(n), size))  # type: ignore

    layout = lay_out(n, sites, np.tile(np.arange(len(pairs)), 2))
    row = layout.row
    if is_wide() and layout.used_rows <= _MOST_MATMUL_ROWS:
        size, small = layout.used_rows, whole and abs(weights).max(initial=0) <= 256  # exact in bfloat16
        matrix = scattered(
            weights.astype(jnp.bfloat16 if small else real), row[sites] * size + row[others], size * size
        )
        shaped = matrix.reshape(-1, layout.shape[2], size), scattered(linear.astype(real), row, size)
        return ColouredPairs(**common, row=layout.blocks.row, weights=shaped[0], linear=shaped[1])  # type: ignore

    field_type = weight_type = real
    if whole:
        # Sums may wrap on the way, so long as the whole gain fits.
        field_type = weight_type = narrowest((abs(mean) + added(abs(weights) / 2, sites, n)).max())
        if layout.shape[1] * abs(weights).max(initial=0) <= 127:
            weight_type = np.dtype(np.int8)
        if field_type.kind == "i":
            weights, linear = weights.astype(np.int64), linear.astype(np.int64)
    return SparsePairs(
        **common,  # type: ignore[arg-type]
        blocks=layout.blocks,
        neighbours=layout.tiled(row[others]),
        weights=layout.tiled(weights.astype(weight_type)),
        linear=scattered(linear.astype(field_type), row, layout.rows),
    )
