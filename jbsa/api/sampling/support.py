"""Bring every chain to a point of positive density before warm-up begins."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.api.sampling.driver import Driver, TracedDriver
from jbsa.core.pytrees import pytree, select, take
from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.black_box import BlackBox, Jump
from jbsa.mcmc.moves import plain_moves
from jbsa.mcmc.proposals import Proposal
from jbsa.mcmc.rules import metropolis_step
from jbsa.mcmc.samplers.sampler import Candidates, Points, Proposer
from jbsa.space.space import Space

_COST_OF_VIOLATION = 4  # cold enough to satisfy clauses, and warm enough to leave a local minimum
_ROUNDS, _ROUND = 40, 50


@pytree
class Seeker(Proposer):
    """A search, not a sampler: a chain stops at the first point of positive density that it finds."""

    moves: Proposal
    sizes: Array

    def propose(self, key: Array, state: Points) -> Candidates:
        count, n = state.x.shape
        near_key, kind_key, bits_key, value_key, repair_key = jax.random.split(key, 5)
        near = jax.vmap(self.moves)(jax.random.split(near_key, count), state.x)[0]
        # NaN gives no slope to follow. Try near and far, and points of every share of zeros, the extremes most.
        kind, size = jax.random.uniform(kind_key, (2, count, 1), jnp.float32)
        chance = jax.random.uniform(bits_key, (count, n), jnp.float32)
        other = jax.random.randint(value_key, (count, n), 1, jnp.maximum(self.sizes, 2), jnp.int32)
        share = jnp.where(kind < 2 / 3, jnp.sin(size * (np.pi / 2)) ** 2, 1 - 1 / self.sizes)
        blind = jnp.where(kind < 1 / 3, near + other * (chance < 0.5 * (2.0 * n) ** -size), other * (chance < share))
        candidates = select(state.outcomes.is_valid, near, (blind % self.sizes).astype(near.dtype))
        candidates = select(
            state.outcomes.is_feasible, state.x, self.density.restriction.repair(repair_key, candidates)
        )
        return Candidates(candidates, jnp.zeros(count, jnp.float32))

    def accept(self, key: Array, state: Points, candidates: Candidates, outcomes: Outcomes) -> tuple[Points, Array]:
        return metropolis_step(key, BlackBox(log_ratio=_progress), state, Jump(Points(candidates.x, outcomes)))


def _progress(chains: Points, jump: Jump) -> Array:
    new = jump.to.outcomes
    return jnp.where(new.is_feasible, jnp.inf, _COST_OF_VIOLATION * (chains.outcomes.violation - new.violation))


def find_support(key: Array, driver: Driver, space: Space, x: Any) -> Points:
    """Evaluate the starts, and move those of zero density. Chains that find nothing join those that did."""
    state, restriction = Points(jnp.asarray(x), driver.evaluate(x)), driver.density.restriction
    if not isinstance(driver, TracedDriver) and state.outcomes.on_host().is_feasible.all():
        return state
    seeker = Seeker(density=driver.density, moves=plain_moves(space, restriction), sizes=jnp.asarray(space.sizes))
    length = _ROUND * int(np.clip(space.n // (50 * driver.moves), 1, 10))

    def is_lost(carry: tuple[Any, Points, Any]) -> Any:
        done, state, _ = carry
        found = state.outcomes.is_feasible
        return ~found.all() & (done < jnp.where(found.any(), _ROUNDS // 4, _ROUNDS))

    def seek(carry: tuple[Any, Points, Any]) -> tuple[Any, Points, Any]:
        done, state, driver.nfev = carry
        return done + 1, driver.advance(jax.random.fold_in(key, done), seeker, state, length), driver.nfev

    _, state, driver.nfev = driver.control.repeat(is_lost, seek, (0, state, driver.nfev))
    if not isinstance(driver, TracedDriver):
        refuse_nothing(state.outcomes, driver.nfev)
    found, chains = state.outcomes.is_feasible, jnp.arange(len(x))
    return take(state, jnp.where(found, chains, jnp.argsort(~found)[chains % jnp.maximum(found.sum(), 1)]))


def refuse_nothing(told: Outcomes, tried: int) -> None:
    if not told.on_host().is_feasible.any():
        raise ValueError(
            f"nothing valid: all {tried:,} points tried were infeasible or had a log density that is not finite. "
            "Pass a point of positive density as x0"
        )
