"""Weighted partial MaxSAT."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.checks import is_traced, num_variables
from jbsa.core.pytrees import pytree, static
from jbsa.mcmc.target import Target, narrowest
from jbsa.mcmc.targets.clauses import clause_target
from jbsa.mcmc.targets.layout import Layout, lay_out
from jbsa.problems.base import Problem
from jbsa.problems.exact import as_array, as_indices, as_weights, pick, total
from jbsa.problems.precision import available, precision_of, whole_loss_type


@pytree
class MaxSat(Problem):
    """The weight of the unsatisfied soft clauses. Its violation is the number of unsatisfied hard ones.

    No clause names a variable twice: repeated literals are merged, and tautologies are left out.

    Attributes:
        variables: The variable of each literal, counted from 0.
        signs: The value of that variable which makes each literal true.
        clause_of: The clause of each literal, in ascending order. An empty clause has no literal and never holds.
        weights: The weight of each clause; 0 for a hard one.
        hard: Whether each clause must hold.
    """

    variables: Array
    signs: Array
    clause_of: Array
    weights: Array
    hard: Array
    layout: Layout
    has_hard: bool = static()
    is_monotone: bool = static()  # no variable has both signs among the hard clauses
    loss_type: np.dtype = static()
    count_type: np.dtype = static()

    @property
    def bound(self) -> Array | None:
        """The optimum if it is known, and otherwise zero when minimising."""
        if self.optimum is None and self.sense == "min":
            return jnp.zeros((), available(self.weights.dtype))
        return self.optimum

    @property
    def is_constrained(self) -> bool:
        return self.has_hard

    @property
    def flips_connect(self) -> bool:
        return self.is_monotone

    @property
    def sweep_work(self) -> int:
        return 4 * self.layout.wiring.incidence.size

    def target(self, rough: bool = False) -> Target:
        weights = -self.sign * self.weights.astype(available(self.loss_type))
        literals, hard = (self.variables, self.signs, self.clause_of), self.hard if self.has_hard else None
        return clause_target(self.layout, literals, weights, hard, self.count_type)

    def incidences(self) -> tuple[Any, Any]:
        return self.variables, self.clause_of

    def _broken(self, x: Array) -> Array:
        true = pick(x, self.variables) == self.signs
        held = jnp.zeros(x.shape[:-1] + self.hard.shape, bool).at[..., self.clause_of]
        return ~held.max(true, indices_are_sorted=True, mode="promise_in_bounds", wrap_negative_indices=False)

    def _value(self, x: Array) -> Array:
        return total(jnp.where(self._broken(x), self.weights, 0))

    def _violation(self, x: Array) -> Array:
        return (self._broken(x) & self.hard).sum(-1, dtype=jnp.int32)


def maxsat(n: int, clauses: Iterable[Iterable[int]], weights: Any = None, hard: Any = None) -> MaxSat:
    """Minimise the weight of the unsatisfied soft clauses, while every hard clause holds.

    Args:
        n: The number of variables.
        clauses: Lists of DIMACS literals: 3 means that `x[2]` is true, and -3 that it is false.
        weights: One for each clause, none negative, 1 by default. A hard clause's weight is ignored.
        hard: One Boolean for each clause. By default all are soft.

    Example:
        >>> from jbsa.problems import maxsat
        >>> problem = maxsat(2, [[1, 2], [-1], [-2]], weights=[0, 3, 4], hard=[True, False, False])
        >>> int(problem([1, 0])), int(problem.violation([0, 0]))
        (3, 1)
    """
    n = num_variables(n)
    try:
        rows = [list(clause) for clause in (clauses.tolist() if hasattr(clauses, "tolist") else clauses)]
    except TypeError:
        raise TypeError("clauses must be a list of lists of literals") from None
    literals = as_indices("clauses", [literal for row in rows for literal in row], -n, n)
    if literals.ndim != 1 or not literals.all():
        raise ValueError("clauses must hold literals that count from 1, with no closing 0")
    m = len(rows)
    weights = as_weights("weights", np.ones(m, int) if weights is None else weights, (m,))
    hard = np.zeros(m, bool) if hard is None else as_array("hard", hard)
    if hard.shape != (m,) or not np.isin(hard, (0, 1)).all():
        raise ValueError(f"hard must hold one Boolean for each of the {m} clauses")
    if not is_traced(weights) and (weights < 0).any():
        raise ValueError(f"weights must not be negative, but one is {weights.min()}")
    return from_literals(n, literals, np.array([len(row) for row in rows], int), weights, hard.astype(bool), "min")


def from_literals(
    n: int, literals: np.ndarray, lengths: np.ndarray, weights: Any, hard: np.ndarray, sense: str
) -> MaxSat:
    """Build from the checked literals of all clauses, end to end, and weights from `as_weights`."""
    # One sort by (clause, variable, sign) brings repeats and opposites side by side.
    keys = np.sort((np.repeat(np.arange(len(lengths)), lengths) * n + np.abs(literals) - 1) * 2 + (literals > 0))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    clause_of, variables = np.divmod(keys >> 1, n)
    kept = np.ones(len(lengths), bool)
    kept[clause_of[np.diff(keys >> 1, prepend=-1) == 0]] = False
    used = kept[clause_of]
    weights, hard = (weights * ~hard)[kept], hard[kept]
    precision = precision_of("weights", weights)
    variables, clause_of = variables[used], (kept.cumsum() - 1)[clause_of[used]]
    signs, loss_type = keys[used] % 2 == 1, precision.real
    if not is_traced(weights) and precision.dtype.kind == "i" and not hard.any():
        loss_type = whole_loss_type(np.bincount(variables, weights[clause_of], n).max(), precision.dtype)
    return MaxSat(
        n=n,
        sense=sense,
        x64=precision.x64,
        variables=jnp.asarray(variables.astype(np.int32)),
        signs=jnp.asarray(signs),
        clause_of=jnp.asarray(clause_of.astype(np.int32)),
        weights=precision.stored(weights),
        hard=jnp.asarray(hard),
        layout=lay_out(n, variables, clause_of),
        has_hard=bool(hard.any()),
        is_monotone=not np.intersect1d(*(variables[hard[clause_of] & side] for side in (signs, ~signs))).size,
        loss_type=loss_type,
        count_type=narrowest(int(np.bincount(clause_of).max(initial=0))),
    )
