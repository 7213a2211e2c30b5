"""What all quadratic problems share, and the kind that lists its pairs."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.checks import is_traced
from jbsa.core.platform import on_accelerator
from jbsa.core.pytrees import pytree, static
from jbsa.mcmc.target import Target
from jbsa.mcmc.targets.layout import TILE_DEPTH, Layout
from jbsa.mcmc.targets.pairs import pair_incidences, pair_layout, pair_target
from jbsa.problems.base import Problem
from jbsa.problems.exact import total_by_bands
from jbsa.problems.precision import X64, Precision, available, resolution, whole_loss_type

_ROUGH_RANGE = 32_000  # of int16, with room for rounding
_STEPS_A_RESOLUTION = 4


class Form(NamedTuple):
    """Up to a constant, a coupling w is worth `unit * w * (pair * x[i] * x[j] + site * (x[i] + x[j]))`."""

    pair: int
    site: int
    unit: float


FORMS = {"binary": Form(1, 0, 1.0), "cut": Form(-2, 1, 1.0), "spin": Form(2, -1, 2.0)}


@pytree
class Quadratic(Problem):
    """`offset + sum(linear[i] * v[i]) + sum(couplings[e] * term(pairs[e]))`.

    Attributes:
        form: "cut" has `v = x` and the term `x[i] != x[j]`. "binary" has `v = x`, and "spin" has `v = 2x - 1`;
            their term is `v[i] * v[j]`.
        pairs: Distinct, sorted rows `(i, j)` with `i < j`, of shape (m, 2).
        couplings: The weight of each pair.
        linear: The weight of each variable.
        offset: A constant.
    """

    form: str = static()
    linear: Array
    offset: Array
    loss_type: np.dtype = static()

    if TYPE_CHECKING:

        @property
        def pairs(self) -> Any: ...

        @property
        def couplings(self) -> Any: ...

    @jax.jit
    def _value(self, x: Array) -> Array:
        return (
            self._pair_sum(x)
            + total_by_bands(self._weighed, x, self.linear, jnp.arange(self.n, dtype=jnp.int32))
            + self.offset
        )

    def square(self) -> np.ndarray:
        """The couplings as a symmetric matrix, on the host."""
        matrix, (low, high) = np.zeros((self.n, self.n), self.linear.dtype), np.asarray(self.pairs).T
        matrix[low, high] = matrix[high, low] = self.couplings
        return matrix

    def _pair_sum(self, x: Array) -> Array:
        raise NotImplementedError

    def _terms(self, first: Array, second: Array, couplings: Array) -> Array:
        on = first == second if self.form == "spin" else first != second if self.form == "cut" else first & second
        return self._weighed(on, couplings)

    def _weighed(self, on: Array, weights: Array) -> Array:
        weights = jnp.broadcast_to(weights, on.shape)
        return jnp.where(on, weights, -weights if self.form == "spin" else 0)

    def _loss_type(self, rough: bool) -> np.dtype:
        return (
            np.dtype(np.float32) if rough and self.x64 < X64.NEEDED and self.loss_type.kind == "f" else self.loss_type
        )


@pytree
class SparseQuadratic(Quadratic):
    """A list of pairs, laid out for sweeps.

    Attributes:
        tile_type: Holds the sum of a tile of weights.
        rounds_well: Whether 16 bits keep the float weights apart. Sweeps on those are twice as fast on a CPU.
        is_unweighted: Whether every coupling is -1, 0 or 1, and every weight whole.
    """

    pairs: Array
    couplings: Array
    layout: Layout
    tile_type: np.dtype = static()
    rounds_well: bool = static()
    is_unweighted: bool = static()

    @property
    def sweep_work(self) -> int:
        return self.layout.wiring.incidence.size // 2

    def target(self, rough: bool = False) -> Target:
        form, dtype = FORMS[self.form], available(self._loss_type(rough))
        tile_type = dtype if dtype.kind == "f" else self.tile_type
        couplings, linear = self.couplings, self.linear
        step: Any = 1.0
        if rough and self.rounds_well and not on_accelerator():
            step = (abs(linear) + self._by_site(abs(couplings))).max() / _ROUGH_RANGE
            couplings, linear = (jnp.round(part / step) for part in (couplings, linear))
            dtype = tile_type = np.dtype(np.int16)
        couplings, linear = self.sign * couplings.astype(dtype), self.sign * linear.astype(dtype)
        weights, linear = (form.pair * couplings).astype(tile_type), linear + form.site * self._by_site(couplings)
        return pair_target(
            self.layout, self.pairs, weights, linear, form.unit * step, abs(form.pair) if self.is_unweighted else None
        )

    def incidences(self) -> tuple[Any, Any] | None:
        return None if is_traced(self.pairs) else pair_incidences(np.asarray(self.pairs))

    def _by_site(self, values: Array) -> Array:
        return jnp.zeros(self.n, values.dtype).at[self.pairs].add(values[:, None])

    def _pair_sum(self, x: Array) -> Array:
        return total_by_bands(self._terms, x, self.couplings, *self.pairs.T)


def sparse_quadratic(
    precision: Precision, form: str, sense: str, pairs: np.ndarray, couplings: Any, linear: Any, offset: Any
) -> SparseQuadratic:
    """Build from distinct, sorted pairs."""
    n = len(linear)
    loss_type = tile_type = precision.real
    rounds_well = is_unweighted = False
    if not is_traced((couplings, linear)):
        sums, sizes = (np.bincount(pairs.ravel(), np.repeat(part, 2), n) for part in (couplings, abs(couplings)))
        if precision.dtype.kind == "i":
            loss_type = tile_type = whole_loss_type(largest_loss(form, linear, sums, sizes), precision.dtype)
            is_unweighted = (largest := int(abs(couplings).max(initial=0))) <= 1
            if TILE_DEPTH * abs(FORMS[form].pair) * largest <= 127:
                tile_type = np.dtype(np.int8)
        else:
            step = (abs(linear) + sizes).max() / _ROUGH_RANGE
            few_terms = np.bincount(pairs.ravel()).max(initial=0) < 2 * (2**15 - _ROUGH_RANGE) - 4
            rounds_well = bool(few_terms and 0 < _STEPS_A_RESOLUTION * step < resolution(couplings, linear))
    return SparseQuadratic(
        **shared_fields(precision, form, sense, linear, offset),
        loss_type=loss_type,
        pairs=jnp.asarray(pairs.astype(np.int32)),
        couplings=precision.stored(couplings),
        layout=pair_layout(n, pairs),
        tile_type=tile_type,
        rounds_well=rounds_well,
        is_unweighted=is_unweighted,
    )


def shared_fields(precision: Precision, form: str, sense: str, linear: Any, offset: Any) -> dict[str, Any]:
    stored = {"linear": precision.stored(linear), "offset": precision.stored(offset)}
    return {"n": len(linear), "sense": sense, "x64": precision.x64, "form": form, **stored}


def largest_loss(form: str, linear: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> float:
    """In the form's units, from each variable's sum of couplings and sum of their sizes."""
    pair, site, _ = FORMS[form]
    return float((abs(linear + (site + pair / 2) * sums) + abs(pair) / 2 * sizes).max())
