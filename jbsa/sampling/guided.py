"""`method="guided"`: walk on a model g of the log density f, then correct the whole walk with one evaluation.

The walk is reversible for exp(g), so accepting its end with probability min(1, exp(Δf - Δg)) is exact for f, however
poor g is.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core import scores
from jbsa.core.pytrees import pytree, static
from jbsa.sampling.base import Candidates, Points, Proposer, Turn
from jbsa.sampling.guide import Guide
from jbsa.sampling.metropolis import Metropolis

# The kinds of step: a uniformly random point, a plain Metropolis move, and a short or a long walk on the model.
UNIFORM, PLAIN, SHORT, LONG = range(4)


class Log(NamedTuple):
    """A ring of the latest warm-up evaluations, and how far each kind of step has carried the chains."""

    x: Array
    scores: Array
    written: Array
    tries: Array
    distance: Array


class GuidedChains(NamedTuple):
    x: Array
    scores: Array
    log: Log


class OfAKind(NamedTuple):
    x: Array
    hastings: Array
    kind: Array


@pytree
class Guided(Proposer):
    """The kind of each step is drawn whatever the positions, so the mixture is exact too."""

    plain: Metropolis
    guide: Guide
    shares: Any
    log_size: int = static()

    def init(self, position: Points, rng_key: Array | None = None) -> GuidedChains:
        rows = jnp.zeros((self.log_size, position.x.shape[1]), position.x.dtype)
        counts = jnp.zeros((2, len(self.shares)), jnp.float32)
        return GuidedChains(*position, Log(rows, jnp.tile(scores.INVALID, (self.log_size, 1)), jnp.int32(0), *counts))

    def propose(self, key: Array, state: GuidedChains, turn: Turn) -> OfAKind:
        (kind_key, key), x = jax.random.split(key), state.x
        kind = jax.random.choice(kind_key, len(self.shares), p=self.shares).astype(jnp.int32)

        def uniform() -> Candidates:
            rows = jax.random.randint(key, x.shape, 0, self.guide.lattice.sizes[: x.shape[1]]).astype(x.dtype)
            clamp = turn.restriction.clamp
            return Candidates(rows if clamp is None else clamp.apply(rows), jnp.zeros(len(x), jnp.float32))

        def plain() -> Candidates:
            return self.plain.propose(key, Points(x, state.scores), turn)

        def walk() -> Candidates:
            return Candidates(*self.guide.walk(key, x, self.guide.reaches[kind - SHORT]))

        candidates = lax.switch(kind, (uniform, plain, walk))
        return OfAKind(candidates.x, candidates.hastings, kind)

    def accept(
        self, key: Array, state: GuidedChains, turn: Turn, candidates: OfAKind, values: Array
    ) -> tuple[GuidedChains, Array]:
        points, accepted = self.plain.accept(key, Points(*state[:2]), turn, Candidates(*candidates[:2]), values)
        log, kept = state.log, turn.warmup & scores.is_feasible(values) & (jnp.arange(len(values)) < self.log_size)
        at = jnp.where(kept, (log.written + jnp.cumsum(kept, dtype=jnp.int32) - 1) % self.log_size, self.log_size)
        log = Log(
            log.x.at[at].set(candidates.x, mode="drop"),
            log.scores.at[at].set(values, mode="drop"),
            (log.written + kept.sum(dtype=jnp.int32)) % self.log_size,
            log.tries.at[candidates.kind].add(len(values)),
            log.distance.at[candidates.kind].add((points.x != state.x).sum(dtype=jnp.float32)),
        )
        return GuidedChains(*points, log), accepted
