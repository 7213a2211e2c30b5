"""A frozen model g of the log density, and walks on it that are reversible for exp(g)."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.compiled import compiled
from jbsa.core.hash_rng import HashRng
from jbsa.core.platform import Load
from jbsa.mcmc.rules import heat_bath
from jbsa.mcmc.starts import Clamp
from jbsa.mcmc.sweep import Heat, Sweep
from jbsa.models.hyperedges.landscape import Landscape, Learned, Moves, MoveSets
from jbsa.models.hyperedges.priors import Guess, guess_of
from jbsa.models.hypergraph import Hypergraph
from jbsa.space.domain import Domain
from jbsa.space.space import Space
from jbsa.space.splits import Splits

_WORK_A_WALK = 2**19  # terms that one chain may visit
_OFFERS = 4  # of each move, in a long walk
_SHORT_SHARE = 1 / 12
_LARGEST_WEIGHT = 1e4


class Guide(NamedTuple):
    """A model, ready for walks. Its moves are the variables, and the hyperedges that lie within no other.

    Attributes:
        coldness: The log density for one of `landscape.values`.
        reaches: Half the sweeps of a short and of a long walk.
    """

    domain: Domain
    splits: Splits
    landscape: Landscape
    sets: MoveSets
    coldness: Array
    reaches: Array

    def walk(self, key: Array, x: Array, reach: Array) -> tuple[Array, Array]:
        """The ends of the walks, and their Hastings terms."""
        offset = (jax.random.bits(key, dtype=jnp.uint32) >> 2).astype(jnp.int32)
        target = Learned(
            domain=self.domain,
            splits=self.splits,
            landscape=self.landscape,
            sets=self.sets,
            num_moves=_num_moves(self.domain),
            order=partial(there_and_back, offset, reach),
        )
        kernel = Sweep(target, heat_bath, lambda index: Heat(1 / self.coldness))
        start = self.domain.to_rows(x)
        end = kernel.position(kernel.run(key, kernel.init(start), 2 * reach + 1))
        fall = self.landscape.values(self.splits, start) - self.landscape.values(self.splits, end)
        return self.domain.to_indices(end, x.shape[1]).astype(x.dtype), self.coldness * fall


def there_and_back(offset: Array, reach: Array, sweep: Array) -> Array:
    """Each sweep is reversible, and so is a list of them that reads the same backwards."""
    return offset + abs(sweep - reach)


def guide_of(graph: Hypergraph | None, space: Space, clamp: Clamp | None, factor: float) -> Guide:
    """A guide to `factor * graph`."""
    domain = Domain.of(space)
    guess, size = guess_of(graph, space, domain)
    groups = [] if graph is None else [[graph.space.index_of(name) for name in group] for group in graph.maximal]
    members = np.eye(_num_moves(domain), domain.width, dtype=np.float32)
    for row, group in zip(members[domain.width :], groups, strict=False):
        row[np.isin(domain.variables, group)] = 1
    may_move = (space.sizes > 1) & (True if clamp is None else ~clamp.mask)
    members *= domain.to_rows(may_move[None])
    scale = np.float32(min(abs(factor) * size, _LARGEST_WEIGHT))
    guess = guess._replace(weights=guess.weights * math.copysign(1, factor))
    return _guide(domain, domain.required_splits(), guess, members, scale)


def _num_moves(domain: Domain) -> int:
    return 3 * domain.width


@compiled(options=Load.MODERATE)
def _guide(domain: Domain, splits: Splits, guess: Guess, members: Array, scale: Array) -> Guide:
    landscape = Landscape.of(domain, splits, *guess)
    moves = Moves(members, jnp.full(members.shape, -1, jnp.int32))
    sets = MoveSets.of(HashRng(jax.random.key(0)), moves, landscape.adjacency(domain.width))
    sweeps = _OFFERS * members.sum() / jnp.maximum((sets.move >= 0).sum(1).mean(dtype=jnp.float32), 1)
    sweeps = jnp.minimum(sweeps, _WORK_A_WALK / len(landscape.weights))
    reaches = (jnp.stack([_SHORT_SHARE * sweeps, jnp.maximum(sweeps, 8)]) / 2).astype(jnp.int32)
    return Guide(domain, splits, landscape, sets, scale * landscape.unit, reaches)
