"""Weighted clauses: a clause's state is its number of true literals."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.annealing.engine import Heat, narrowest, scales
from jbsa.annealing.layout import added, lay_out
from jbsa.annealing.terms import TermLandscape
from jbsa.core.checks import is_traced
from jbsa.core.pytrees import pytree, static

_PENALTY_LADDER = np.geomspace(1, 30, 64, dtype=np.float32)
_RAMP_SHARE = 0.1


@pytree
class Clauses(TermLandscape):
    """The value is the weight of the broken soft clauses. A broken hard clause costs a penalty.

    A small penalty lets a chain cross infeasible ground and a large one keeps it feasible, so the chains use a range of
    penalties, and all of them rise above the total soft weight at the end of an anneal.
    """

    num_clauses: int = static()
    count_type: np.dtype = static()
    literals: tuple[Array, Array, Array]  # variable, sign, clause
    penalties: Array | None  # the least and the greatest

    def term_states(self, x: Array) -> Array:
        variables, signs, clauses = self.literals
        counts = jnp.zeros((self.num_clauses + 1, x.shape[1]), self.count_type)
        return counts.at[clauses].add((x[variables] == signs[:, None]).astype(self.count_type))

    def moved(self, states: Array, made: Array, *details: Array) -> Array:
        return jnp.where(made == details[0], states - 1, states + 1)

    def gain(self, states: Array, made: Array, heat: Heat, *details: Array) -> Array:
        signs, weights, *hard = details
        breaking = weights if heat.sign > 0 else -weights
        if self.penalties is not None:
            least, greatest = self.penalties
            rung = (
                (heat.first_chain + jnp.arange(states.shape[-1])) * 37 % len(_PENALTY_LADDER)
            )  # spread over few chains
            usual = least * jnp.asarray(_PENALTY_LADDER)[rung]
            ramp = jnp.maximum(1 - (1 - heat.progress) / _RAMP_SHARE, 0)
            breaking = jnp.where(hard[0], -usual * (greatest / least) ** ramp, breaking)
        true = made == signs
        return jnp.where(states == true, jnp.where(true, breaking, -breaking), 0)


def clause_landscape(
    n: int, variables: np.ndarray, signs: np.ndarray, clauses: np.ndarray, weights: Any, hard: np.ndarray
) -> Clauses:
    """The landscape of a `MaxSat`, whose weights may be traced."""
    xp: Any = jnp if is_traced(weights) else np
    lengths, literal_weights = np.bincount(clauses, minlength=len(hard)), weights[clauses]
    reach = xp.max(added(literal_weights, variables, n), initial=0)
    whole = xp is np and weights.dtype.kind == "i" and not hard.any()
    details = [signs, literal_weights.astype(narrowest(reach) if whole else jnp.result_type(float))]
    steps, penalties = weights.astype(jnp.result_type(float)), None
    if hard.any():
        # Breaking one hard clause should cost a little more than any single flip can gain.
        least = xp.where(reach > 0, 1.1 * reach, 1)
        steps, penalties = xp.where(hard, least, steps), jnp.asarray([least, least + steps.sum()], jnp.float32)
        details.append(hard[clauses])
    unit = xp.max(steps, initial=1e-30)
    chance = 0.5 ** (lengths[clauses] - 1.0)  # that the other literals of a clause are all false
    changes = unit * xp.sqrt(added((steps[clauses] / unit) ** 2 * chance, variables, n))
    layout = lay_out(n, variables, clauses)
    return Clauses(
        n=n,
        **scales(xp.minimum(changes, 2 * unit), steps, xp),  # type: ignore[arg-type]
        rows=layout.rows,
        blocks=layout.blocks,
        terms=layout.tiled(clauses.astype(np.int32), len(hard)),
        details=[layout.tiled(part) for part in details],
        num_clauses=len(hard),
        count_type=narrowest(int(lengths.max(initial=0))),
        literals=(jnp.asarray(variables.astype(np.int32)), jnp.asarray(signs), jnp.asarray(clauses.astype(np.int32))),
        penalties=penalties,
    )
