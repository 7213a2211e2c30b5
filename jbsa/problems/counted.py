"""A problem whose sweeps keep the number of ones within bounds."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.checks import is_traced
from jbsa.core.hash_rng import scramble
from jbsa.core.pytrees import pytree, static
from jbsa.mcmc.target import Target
from jbsa.mcmc.targets.exchanges import type_of_both
from jbsa.mcmc.targets.selection import Selection
from jbsa.mcmc.targets.swaps import PARTNERS, SwapLayout, swap_layout, swap_target
from jbsa.problems.base import Problem, Restated
from jbsa.problems.dense import DenseQuadratic
from jbsa.space import cardinality

_MOST_INCIDENCES = 2**21  # each is laid out once for every partner


@pytree
class Counted(Restated):
    """Its points start within `bounds`, and the count varies only if it `may_flip`."""

    bounds: Any
    may_flip: bool = static()

    def repaired(self, x: Array) -> Array:
        lots = scramble(jnp.arange(x.size, dtype=jnp.uint32)).reshape(x.shape)
        return cardinality.repair(x, lots.astype(jnp.float32), self.bounds)


@pytree
class CountedSparse(Counted):
    layout: SwapLayout

    @property
    def sweep_work(self) -> int:
        return 2 * PARTNERS * self.whole.sweep_work

    def target(self, rough: bool = False) -> Target:
        inner: Any = self.whole.target(rough)
        return swap_target(inner, self.n, self.layout, self.bounds if self.may_flip else None)


@pytree
class CountedDense(Counted):
    @property
    def sweep_work(self) -> int:
        return self.n * (2 * self.n + 1000)

    def target(self, rough: bool = False) -> Target:
        dense: Any = self.whole.target(rough)
        terms = {name: getattr(dense, name) for name in ("unit", "n", "matrix", "factor", "linear")}
        return Selection(**terms, dtype=type_of_both(dense.dtype), bounds=self.bounds if self.may_flip else None)


def counted(problem: Problem, bounds: Any) -> Counted | None:
    """None unless its terms are known, its wiring can be read on the host, and exchanges can reach every point."""
    may_flip = is_traced(bounds) or bool(bounds[0] < bounds[1])
    fields = {**problem.restating(), "bounds": bounds, "may_flip": may_flip}
    if isinstance(problem, DenseQuadratic):
        return CountedDense(**fields)
    incidences = problem.incidences()
    if incidences is None or is_traced(incidences) or len(incidences[0]) > _MOST_INCIDENCES:
        return None
    layout = swap_layout(problem.n, np.asarray(incidences[0]), np.asarray(incidences[1]))
    return layout and CountedSparse(**fields, layout=layout)
