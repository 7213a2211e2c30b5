"""`method="gradient"`: flip many bits at once, each with a chance that the gradient suggests.

The gradient at relaxed inputs only proposes. Acceptance uses the value at Booleans and the Hastings term, so the law is
exact however the two differ.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import pytree
from jbsa.core.traced import Traced, traced
from jbsa.core.types import AnyArray
from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.proposals import Proposal
from jbsa.mcmc.samplers.metropolis import candidates_of
from jbsa.mcmc.samplers.sampler import Candidates, Points, Proposer

_ACCEPTANCE = 0.5
_FLIPS, _PLAIN, _EXCHANGE = range(3)
PLAIN_EVERY = 16
_MOST_RATE = 0.8  # below one, so that flips cannot fall into a cycle
_LEAST_CHANCE = 2.0**-16  # well above the grain of a uniform number


class Sloped(NamedTuple):
    x: Array
    outcomes: Outcomes
    appeal: Array  # of each flip: min(1, exp(the gain predicted for it))
    log_rate: Array
    step: Array
    moved: Array  # the bits that informed steps and plain ones have changed since the last calibration


@pytree
class Gradient(Proposer):
    """Each bit flips with chance `rate * appeal`, which is always accepted if the bits are independent.

    Now and then a step is a plain one, which needs no gradient to be right. Others are exchanges, by which one
    predictor gives way to its near copy; they are frequent where ones are few.

    Attributes:
        moves: The proposal of the plain steps.
        slope: The gradient at one row of floats.
        line: (2, 2): for setting a bit and for clearing one, the true gain as a line in the first-order gain.
        free: Whether each bit may change.
    """

    moves: Proposal
    slope: Traced
    line: AnyArray
    free: AnyArray
    exchange_every: Array | int = PLAIN_EVERY

    def init(self, position: Points, rng_key: Array | None = None) -> Sloped:
        log_rate = -jnp.log(jnp.float32(position.x.shape[1])) / 2
        return Sloped(*position, self.appeal(position.x), log_rate, jnp.int32(0), jnp.zeros(2, jnp.float32))

    def first_order(self, x: Array) -> Array:
        slopes = (self.density.beta.value * jax.vmap(self.slope)(x.astype(float))).astype(jnp.float32)
        return jnp.where(jnp.isfinite(slopes), jnp.where(x, -slopes, slopes), 0)

    def gains(self, x: Array) -> Array:
        scale, shift = (jnp.where(x, self.line[1, k], self.line[0, k]) for k in range(2))
        return scale * self.first_order(x) + shift

    def appeal(self, x: Array) -> Array:
        return jnp.exp(jnp.minimum(self.gains(x), 0))

    def _chance(self, appeal: Array, log_rate: Array) -> Array:
        return jnp.where(self.free[None], jnp.exp(log_rate) * appeal + _LEAST_CHANCE, 0)

    def propose(self, key: Array, state: Sloped) -> Candidates:
        def informed() -> Candidates:
            """Their Hastings term needs the gradient at the candidates, so `accept` adds it."""
            flips = HashRng(key).uniform(*state.x.shape) < self._chance(state.appeal, state.log_rate)
            return Candidates(state.x ^ flips, jnp.zeros(len(flips), jnp.float32))

        def plain() -> Candidates:
            return candidates_of(self.moves, key, state.x)

        return lax.switch(
            self._kind(state), (informed, plain, lambda: Candidates(*self.exchange(HashRng(key), state.x)))
        )

    def _kind(self, state: Sloped) -> Array:
        return jnp.where(
            state.step % PLAIN_EVERY == 0, _PLAIN, jnp.where(state.step % self.exchange_every == 1, _EXCHANGE, _FLIPS)
        )

    def exchange(self, rng: HashRng, x: Array) -> tuple[Array, Array]:
        """Lift a random one, and set it down where the gradient then points. The way back sees the same gradient."""

        def choose(among: Array, logs: Array | float) -> Array:
            lots = jnp.where(among, logs - jnp.log(-jnp.log(rng.uniform(*x.shape))), -jnp.inf)
            return among & (jnp.arange(x.shape[1])[None] == lots.argmax(1)[:, None])

        lifted = choose(x & self.free[None], 0.0)
        gains = self.gains(x ^ lifted)
        placed = choose(~(x ^ lifted) & self.free[None] & lifted.any(1, keepdims=True), gains)
        return x ^ lifted ^ placed, (jnp.where(lifted, gains, 0) - jnp.where(placed, gains, 0)).sum(1)

    def hastings(self, flips: Array, forth: Array, back: Array) -> Array:
        return jnp.log(jnp.where(flips, back, 1 - back) / jnp.where(flips, forth, 1 - forth)).sum(1)

    def accept(self, key: Array, state: Sloped, candidates: Candidates, outcomes: Outcomes) -> tuple[Sloped, Array]:
        flips, appeal, kind = candidates.x != state.x, self.appeal(candidates.x), self._kind(state)
        hastings = self.hastings(flips, *(self._chance(part, state.log_rate) for part in (state.appeal, appeal)))
        hastings = jnp.where(kind == _FLIPS, hastings, candidates.hastings)
        proposed = state._replace(x=candidates.x, outcomes=outcomes, appeal=appeal)
        new, accepted = self.density.accept(key, state, proposed, hastings)
        surplus = (accepted | ~flips.any(1)).mean(dtype=jnp.float32) - _ACCEPTANCE
        log_rate = state.log_rate + jnp.where(self.adapts & (kind == _FLIPS), 0.2 * surplus, 0)
        log_rate = jnp.minimum(log_rate, jnp.log(_MOST_RATE)).astype(jnp.float32)
        moved = state.moved + (jnp.arange(2) == (kind == _PLAIN)) * (new.x != state.x).sum(dtype=jnp.float32)
        return new._replace(log_rate=log_rate, step=state.step + 1, moved=moved), accepted


def slope_of(fun: Callable[..., Any], n: int, args: tuple[Any, ...], vectorized: bool) -> Traced:
    """Raises whatever the function or JAX does, if it cannot be differentiated at floats."""

    def value(fun: Callable[..., Any], args: tuple[Any, ...], x: Array) -> Array:
        return jnp.reshape(fun(x[None] if vectorized else x, *args), ())

    return traced(
        lambda inputs, x: jax.grad(partial(value, *inputs))(x),
        (fun, args),
        jax.ShapeDtypeStruct((n,), jnp.result_type(float)),
    )


def pays(state: Sloped) -> bool:
    """Whether informed steps have carried the chains further than plain ones, as they do not beside a wall."""
    return bool(state.moved[0] > (PLAIN_EVERY - 1) * state.moved[1])
