"""`method="guided"`: walk on a model g of the log density f, then correct the whole walk with one evaluation.

The walk is reversible for exp(g), so accepting its end with probability min(1, exp(Δf - Δg)) is exact for f, however
poor g is.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core.pytrees import pytree, static
from jbsa.core.types import AnyArray, Count, Key, Mask
from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.proposals import Proposal
from jbsa.mcmc.samplers.metropolis import candidates_of
from jbsa.mcmc.samplers.sampler import Candidates, Points, Proposer

# The kinds of step: a uniformly random point, a plain Metropolis move, and a short or a long walk on the model.
UNIFORM, PLAIN, SHORT, LONG = range(4)


class Walker(Protocol):
    """A model to walk on, such as a `Guide`."""

    @property
    def reaches(self) -> Array: ...

    def walk(self, key: Key, x: Array, reach: Array) -> tuple[Array, Array]: ...


class Experience(NamedTuple):
    """What warm-up has seen.

    Attributes:
        x, outcomes: A ring of the latest evaluations.
        written: The place in the ring of the next one.
        tries, distance: For each kind of step, its candidates, and how far it has carried the chains.
    """

    x: Array
    outcomes: Outcomes
    written: Count
    tries: Array
    distance: Array


class GuidedChains(NamedTuple):
    x: Array
    outcomes: Outcomes
    experience: Experience


class OfAKind(NamedTuple):
    """`Candidates`, and the kind of step that proposed them."""

    x: Array
    hastings: Array
    kind: Count


@pytree
class Guided(Proposer):
    """The kind of each step is drawn by `shares`, whatever the positions, so the mixture is exact too."""

    moves: Proposal
    guide: Walker
    sizes: AnyArray
    shares: AnyArray
    ring_size: int = static()

    def init(self, position: Points, rng_key: Key | None = None) -> GuidedChains:
        ring = jnp.zeros((self.ring_size, position.x.shape[1]), position.x.dtype)
        zeros = jnp.zeros(len(self.shares), jnp.float32)
        return GuidedChains(*position, Experience(ring, Outcomes.invalid(self.ring_size), jnp.int32(0), zeros, zeros))

    def propose(self, key: Key, state: GuidedChains) -> OfAKind:
        kind_key, key = jax.random.split(key)
        kind = jax.random.choice(kind_key, len(self.shares), p=self.shares).astype(jnp.int32)
        x, clamp = state.x, self.density.restriction.clamp

        def uniform() -> Candidates:
            rows = jax.random.randint(key, x.shape, 0, self.sizes).astype(x.dtype)
            return Candidates(rows if clamp is None else clamp.apply(rows), jnp.zeros(len(x), jnp.float32))

        def walk() -> Candidates:
            return Candidates(*self.guide.walk(key, x, self.guide.reaches[kind - SHORT]))

        rows, log_ratio = lax.switch(kind, (uniform, lambda: candidates_of(self.moves, key, x), walk))
        return OfAKind(rows, log_ratio, kind)

    def accept(
        self, key: Key, state: GuidedChains, candidates: OfAKind, outcomes: Outcomes
    ) -> tuple[GuidedChains, Mask]:
        points, accepted = super().accept(key, Points(state.x, state.outcomes), candidates, outcomes)
        seen = state.experience
        is_kept = self.adapts & outcomes.is_feasible & (jnp.arange(len(outcomes)) < self.ring_size)
        places = (seen.written + jnp.cumsum(is_kept, dtype=jnp.int32) - 1) % self.ring_size
        places = jnp.where(is_kept, places, self.ring_size)
        seen = Experience(
            x=seen.x.at[places].set(candidates.x, mode="drop"),
            outcomes=seen.outcomes.with_entries(places, outcomes),
            written=(seen.written + is_kept.sum(dtype=jnp.int32)) % self.ring_size,
            tries=seen.tries.at[candidates.kind].add(len(outcomes)),
            distance=seen.distance.at[candidates.kind].add((points.x != state.x).sum(dtype=jnp.float32)),
        )
        return GuidedChains(points.x, points.outcomes, seen), accepted
