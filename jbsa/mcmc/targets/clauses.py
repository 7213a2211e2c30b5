"""Weighted clauses: a clause's state is its number of true literals."""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.mcmc.sweep_rng import SweepRng
from jbsa.mcmc.targets.layout import Layout
from jbsa.mcmc.targets.stateful import TermTarget
from jbsa.mcmc.targets.tour import Tour

_LADDER = np.geomspace(1, 30, 64, dtype=np.float32)
_LADDER_STRIDE = 37  # so that even a few chains spread over it
_RAMP_SHARE = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Clauses(TermTarget):
    """A broken soft clause loses its weight, and a broken hard one a penalty.

    A small penalty lets a chain cross infeasible ground and a large one keeps it feasible, so the chains use a range of
    penalties, and all of them rise above the total soft weight at the end of an anneal.
    """

    num_clauses: int
    count_type: np.dtype
    literals: tuple[Array, Array, Array]  # variable, sign, clause
    penalties: tuple[Array, Array] | None  # the least and the greatest
    penalty: Array | None = None  # of each chain, at present

    def during(self, progress: Array, sweep_rng: SweepRng) -> Self:
        if self.penalties is None:
            return self
        least, greatest = self.penalties
        usual = least * jnp.asarray(_LADDER, self.dtype)[sweep_rng.numbers * _LADDER_STRIDE % len(_LADDER)]
        ramp = jnp.maximum(1 - (1 - progress.astype(self.dtype)) / _RAMP_SHARE, 0)
        return dataclasses.replace(self, penalty=usual * (greatest / least) ** ramp)

    def penalised(self, cost: Array | float) -> Self:
        if self.penalties is None:
            return self
        return dataclasses.replace(self, penalties=None, penalty=jnp.asarray(cost, self.dtype))

    def term_states(self, x: Array) -> Array:
        variables, signs, clauses = self.literals
        counts = jnp.zeros((self.num_clauses, x.shape[1]), self.count_type)
        return counts.at[clauses].add((x[variables] == signs[:, None]).astype(self.count_type))

    def moved(self, states: Array, made: Array, *details: Array) -> Array:
        return jnp.where(made == details[0], states - 1, states + 1)

    def loss(self, states: Array, made: Array, *details: Array) -> Array:
        signs, weights, *hard = details
        if self.penalty is not None:
            weights = jnp.where(hard[0], jnp.broadcast_to(self.penalty, states.shape), weights)
        true = made == signs
        return jnp.where(states == true.astype(states.dtype), jnp.where(true, weights, -weights), 0)


def clause_target(
    layout: Layout, literals: tuple[Array, Array, Array], weights: Array, hard: Array | None, count_type: np.dtype
) -> Clauses:
    """`weights` are what breaking each soft clause loses, in a type that holds a whole loss."""
    (variables, signs, clauses), n = literals, len(layout.wiring.row)
    details, penalties = [(clauses, len(weights)), (signs, 0), (weights[clauses], 0)], None
    if hard is not None:
        # Breaking one hard clause should cost a little more than any single flip can gain.
        reach = jnp.zeros(n, weights.dtype).at[variables].add(abs(weights)[clauses]).max()
        least = jnp.where(reach > 0, 1.1 * reach, 1)
        penalties = least, least + abs(weights).sum()
        details.append((hard[clauses], 0))
    return Clauses(
        dtype=weights.dtype,
        tour=Tour(layout, *details),
        n=n,
        num_clauses=len(weights),
        count_type=count_type,
        literals=literals,
        penalties=penalties,
    )
