"""Hide the position and the best value of each variable."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.checks import whole
from jbsa.core.pytrees import pytree
from jbsa.mcmc.target import Target
from jbsa.mcmc.targets.views import Relabelled
from jbsa.problems.base import Problem, checked
from jbsa.problems.exact import pick


@pytree
class Shuffled(Problem):
    """`problem(x[permutation] ^ mask)`."""

    problem: Problem
    permutation: Array
    mask: Array

    @property
    def bound(self) -> Array | None:
        """The bound of the problem inside."""
        return self.problem.bound

    @property
    def is_constrained(self) -> bool:
        return self.problem.is_constrained

    @property
    def flips_connect(self) -> bool:
        return self.problem.flips_connect

    @property
    def sweep_work(self) -> int:
        return self.problem.sweep_work

    def target(self, rough: bool = False) -> Target:
        inner = dataclasses.replace(self.problem, sense=self.sense).target(rough)
        return Relabelled(dtype=inner.dtype, unit=inner.unit, inner=inner, permutation=self.permutation, mask=self.mask)

    def _value(self, x: Array) -> Array:
        return self.problem(pick(x, self.permutation) ^ self.mask)

    def _violation(self, x: Array) -> Array:
        return self.problem.violation(pick(x, self.permutation) ^ self.mask)


def shuffled(problem: Problem, seed: int = 0) -> Shuffled:
    """Permute and flip the variables, so that a search gains nothing from their order or from trying all ones.

    Args:
        problem: Any problem. Its sense, optimum, bound and constraints are kept.
        seed: Picks the permutation and the mask.

    Example:
        >>> from jbsa.problems import shuffled, trap
        >>> problem = shuffled(trap(30), seed=1)
        >>> int(problem([1] * 30)) < int(problem.optimum) == 30
        True
    """
    if checked(problem).space is not None:
        raise ValueError("shuffled needs a problem of plain bits, not one over a Space")
    rng = np.random.default_rng(whole("seed", seed, 0))
    permutation = jnp.asarray(rng.permutation(problem.n).astype(np.int32))
    mask = jnp.asarray(rng.integers(2, size=problem.n) == 1)
    return Shuffled(
        n=problem.n,
        sense=problem.sense,
        optimum=problem.optimum,
        format=problem.format,
        x64=problem.x64,
        problem=problem,
        permutation=permutation,
        mask=mask,
    )
