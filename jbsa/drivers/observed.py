"""Rows and values as a user gives them, checked and encoded."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbsa.core import checks
from jbsa.core.types import AnyArray
from jbsa.data import numbers
from jbsa.data.log import Kind, Log, Status, packed
from jbsa.data.outcomes import Outcomes
from jbsa.search.algorithm import Algorithm
from jbsa.search.archive import largest_capacity
from jbsa.search.default import AutoBSA
from jbsa.space import cardinality


class Given(NamedTuple):
    """Rows of indices, their outcomes with higher for better, and the `Kind` of each value. They may be traced."""

    x: AnyArray
    outcomes: Outcomes
    kind: np.ndarray

    def as_log(self, status: Status) -> Log:
        return Log.of(packed(np.asarray(self.x)), self.outcomes, status, self.kind)

    def with_more_violation(self, excess: AnyArray) -> "Given":
        return self._replace(outcomes=self.outcomes.with_violation(self.outcomes.violation + excess))


def given_of(
    algorithm: Algorithm, sense: str, rows: object, values: object, violations: object, what: str, jit: bool = False
) -> Given:
    """A row outside `num_ones` is infeasible, by as much as it is outside."""
    x = algorithm.variables.encode(rows, what, traced_form=jit)
    if checks.is_traced((x, values, violations, algorithm.num_ones)):
        vector = jnp.asarray(values)
        if vector.size != len(x):
            raise ValueError(f"values must hold one value a row, shape {(len(x),)}, not shape {vector.shape}")
        outcomes, kind = Outcomes.of(vector.ravel(), violations), np.full(len(x), Kind.DOUBLE, np.int8)  # type: ignore[arg-type]
    else:
        if algorithm.variables.is_one_row(rows) and np.ndim(values) == 0:  # type: ignore[arg-type]
            values, violations = [values], None if violations is None else [violations]
        outcomes, kind = numbers.outcomes_of_columns(values, violations, len(x))
    given = Given(x, outcomes.oriented(sense), kind)
    if algorithm.num_ones is None:
        return given
    return given.with_more_violation(abs(cardinality.surplus(x, algorithm.num_ones, 1)[:, 0]))


def observed_of(algorithm: Algorithm, sense: str, observed: object, jit: bool = False) -> Given | None:
    if observed is None:
        return None
    if not isinstance(observed, tuple | list) or len(observed) not in (2, 3):
        raise TypeError("observed must be a pair (rows, values), or a triple that ends in violations")
    rows, values, violations = (*observed, None)[:3]
    given = given_of(algorithm, sense, rows, values, violations, "observed", jit)
    if isinstance(algorithm, AutoBSA):
        checks.whole("the number of rows of observed", len(given.x), 0, largest_capacity(algorithm.domain))
    return given if len(given.x) else None
