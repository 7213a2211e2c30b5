"""How `auto_bsa` weighs local samples, mixing and uniform samples against each other."""

import jax.numpy as jnp
from jax import Array

from jbsa.algorithms import local
from jbsa.algorithms.learning import EXACT, LearningSearch
from jbsa.hypergraph.bits import WORD

LOCAL, MIXING, LEARNING = range(3)
GOOD_MODEL = 0.8  # an accuracy


def under_noise(learns: bool) -> Array:
    """Comparing single values says little, but a model averages the noise away."""
    return jnp.array([0.3, 0.05, 1] if learns else [1, 0.5], jnp.float32)


def by_payoff(nearby: local.Local, learned: LearningSearch | None, mixing_pays: Array) -> Array:
    """A blend of what suits a sum of small terms and what suits anything else, by the belief in each."""
    stall, belief = nearby.stall.astype(jnp.float32) / (len(nearby.x) + 10), local.sparsity(nearby)
    # Where no model is to be had, local samples lead until they stall.
    searching = nearby.rate + 1 / (1 + (stall / 15) ** 2)
    rugged = jnp.stack([searching, jnp.minimum(0.02 + (stall / 10) ** 2, 1) + mixing_pays])
    if learned is None:
        return rugged.at[MIXING].add(jnp.minimum(stall, 1) * 8 * belief)
    open_ended = (learned.accuracy < EXACT) & (learned.archive.written < len(learned.archive.x))
    uniform = jnp.where(open_ended, jnp.where(learned.accuracy < GOOD_MODEL, 0.25, 0.1), 0.01)
    # While a model is hoped for, local samples lead only long enough to serve a small budget.
    modest = jnp.minimum(0.03 + nearby.rate / 4, jnp.where(nearby.spent < 1.8 * len(nearby.x) + 40, 4, 0.1))
    hoping, resigned = jnp.stack([modest, 0.01 + mixing_pays, 1]), jnp.stack([searching / 3 + 0.03, 1, uniform])
    sparse = jnp.where(open_ended & _is_promising(learned, len(nearby.x)), hoping, resigned)
    return belief * sparse + (1 - belief) * jnp.append(rugged, uniform * jnp.minimum(0.2 + stall / 5, 1))


def _is_promising(learned: LearningSearch, n: int) -> Array:
    """A model of a sparse function explains little until, at some tens of samples a variable, it falls into place."""
    awaited = (WORD * learned.archive.written < 1500 + 40 * n) & (learned.accuracy < GOOD_MODEL)
    improving = learned.archive.written < 1.4 * learned.progressed_at + 4
    misleading = (learned.accuracy > 0.98) & (learned.fruitless > 6)
    return (awaited | improving) & ~misleading
