"""The kernel that offers every move of a target in turn."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core.platform import on_accelerator
from jbsa.mcmc.kernel import Kernel
from jbsa.mcmc.rules import Rule, barring, downhill, metropolis
from jbsa.mcmc.sweep_rng import Share, row_words, sweep_rng_of
from jbsa.mcmc.target import Target

_WORTH_PACKING = 2048  # chains; with fewer, a sweep gains too little to repay its compiling
_WIDE_DESCENT = 32
_LONGEST_DESCENT = 10_000  # rounding could let a few moves chase each other for ever


class Heat(NamedTuple):
    """The conditions of one sweep."""

    temperature: Array | float  # one for all, or one a chain
    progress: Array | float = 1.0  # from 0 to 1 over an anneal


class SweepState(NamedTuple):
    chains: Any  # in the target's own form
    done: Array  # sweeps so far
    row_words: Array
    batch: Array  # (chains, 0), for its shape


@dataclasses.dataclass(frozen=True)
class Sweep(Kernel):
    """A batch of chains.

    Attributes:
        schedule: The `Heat` of the sweep with a given index.
        clamped: Whether each variable keeps the value that it starts with.
    """

    target: Target
    rule: Rule
    schedule: Callable[[Array], Heat]
    clamped: Array | None = None
    share: Share | None = None

    def init(self, position: Array, rng_key: Array | None = None, done: Array | int = 0) -> SweepState:
        """Start at the rows of a (chains, n) array."""
        chains, words = self.target.init(position.T), row_words(self.target.rows)
        return SweepState(chains, jnp.asarray(done, jnp.int32), words, position[:, :0])

    def position(self, state: SweepState) -> Array:
        return self.target.position(state.chains).T[: len(state.batch)]

    def step(self, rng_key: Array, state: SweepState) -> tuple[SweepState, Heat]:
        """The random numbers depend on the key and on `done`, so one key may serve every step."""
        heat = self.schedule(state.done)
        sweep_rng = sweep_rng_of(rng_key, state.done, state.row_words, len(state.batch), self.share)
        real = jnp.float64 if self.target.dtype.itemsize == 8 else jnp.float32
        target = self.target.during(jnp.asarray(heat.progress, jnp.float32), sweep_rng)
        temperature = jnp.asarray(heat.temperature)
        thresholds = self.rule(
            target, sweep_rng, (temperature / jnp.asarray(target.unit, temperature.dtype)).astype(real)
        )
        if self.clamped is not None:
            thresholds = barring(thresholds, target.rows_moving(self.clamped))
        return state._replace(chains=target.sweep(state.chains, thresholds), done=state.done + 1), heat

    def run(self, key: Array, state: SweepState, count: Array | int) -> SweepState:
        return lax.fori_loop(0, count, lambda _, state: self.step(key, state)[0], state)


def annealing(
    target: Target,
    rule: Rule,
    schedule: Callable[[Array], Heat],
    chains: int,
    clamped: Array | None = None,
    share: Share | None = None,
) -> Sweep:
    """The quickest sweep for so many chains in all."""
    packs = rule is metropolis and clamped is None and chains >= _WORTH_PACKING
    return Sweep(target.packed() if packs else target, rule, schedule, clamped, share)


def descend(target: Target, x: Array, clamped: Array | None = None, most: int = _LONGEST_DESCENT) -> Array:
    """Take the rows of `x` to where no move gains. An accelerator, slow to test that, makes a set number of sweeps."""
    kernel, key = Sweep(target, downhill, lambda index: Heat(0.0), clamped), jax.random.key(0)
    if on_accelerator() or most <= _WIDE_DESCENT:
        return kernel.position(kernel.run(key, kernel.init(x), min(most, _WIDE_DESCENT)))

    def again(carry: tuple[SweepState, Array]) -> tuple[SweepState, Array]:
        state = kernel.step(key, carry[0])[0]
        before, after = (jax.tree.leaves(part.chains)[0] for part in (carry[0], state))
        return state, (before != after).any() & (state.done < most)

    return kernel.position(lax.while_loop(lambda carry: carry[1], again, (kernel.init(x), jnp.bool_(True)))[0])
