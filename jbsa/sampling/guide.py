"""A frozen model g of the log density, and walks on it that are reversible for exp(g)."""

import dataclasses
import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.compiled import compiled
from jbsa.core.lattice import Lattice
from jbsa.core.noise import Noise
from jbsa.core.platform import Load
from jbsa.core.space import Space
from jbsa.engine.rules import heat_bath
from jbsa.engine.starts import Clamp
from jbsa.engine.sweep import Heat, Sweep
from jbsa.learning.landscape import Landscape, Learned, Moves, Sets, landscape_of, sets_of
from jbsa.learning.priors import Guess, guess_of
from jbsa.learning.surrogate import Hypergraph
from jbsa.learning.terms import Splits, splits_of

_WORK_A_WALK = 2**19  # terms that one chain may visit
_OFFERS = 4  # of each move, in a long walk
_SHORT_SHARE = 1 / 12
_LARGEST_WEIGHT = 1e4


class Guide(NamedTuple):
    """Its moves are the variables, and the hyperedges that lie within no other.

    Attributes:
        coldness: The log density for one of `landscape.values`.
        reaches: Half the sweeps of a short and of a long walk.
    """

    lattice: Lattice
    splits: Splits
    landscape: Landscape
    sets: Sets
    coldness: Array
    reaches: Array

    def walk(self, key: Array, x: Array, reach: Array) -> tuple[Array, Array]:
        """The ends of the walks, and their Hastings terms."""
        offset = (jax.random.bits(key, dtype=jnp.uint32) >> 2).astype(jnp.int32)
        target = Learned(
            lattice=self.lattice,
            splits=self.splits,
            landscape=self.landscape,
            sets=self.sets,
            num_moves=_num_moves(self.lattice),
            order=partial(there_and_back, offset, reach),
        )
        kernel, start = Sweep(target, heat_bath, lambda index: Heat(1 / self.coldness)), self.lattice.padded(x)
        end = kernel.position(kernel.run(key, kernel.init(start), 2 * reach + 1))
        fall = self.landscape.values(self.splits, start) - self.landscape.values(self.splits, end)
        return end[:, : x.shape[1]].astype(x.dtype), self.coldness * fall


def there_and_back(offset: Array, reach: Array, sweep: Array) -> Array:
    """Each sweep is reversible, and so is a list of them that reads the same backwards."""
    return offset + abs(sweep - reach)


def guide_of(graph: Hypergraph | None, space: Space, clamp: Clamp | None, factor: float) -> Guide:
    """A guide to `factor * graph`."""
    # A step to a nearby value of an ordered variable is not as likely as the step back, so any value may be next.
    lattice, splits = dataclasses.replace(Lattice.of(space), has_order=False), splits_of(space, required=True)
    guess, size = guess_of(graph, space, splits)
    groups = [] if graph is None else [[graph.space.index_of(name) for name in group] for group in graph.maximal]
    members = np.eye(_num_moves(lattice), lattice.n, dtype=np.float32)
    for row, group in zip(members[lattice.n :], groups, strict=False):
        row[group] = 1
    members *= (lattice.sizes > 1) & (True if clamp is None else np.pad(~clamp.mask, (0, lattice.n - space.n)))
    scale = np.float32(min(abs(factor) * size, _LARGEST_WEIGHT))
    return _guide(lattice, splits, guess._replace(weights=guess.weights * math.copysign(1, factor)), members, scale)


def _num_moves(lattice: Lattice) -> int:
    return 3 * lattice.n


@compiled(options=Load.MODERATE)
def _guide(lattice: Lattice, splits: Splits, guess: Guess, members: Array, scale: Array) -> Guide:
    landscape = landscape_of(lattice, splits, *guess)
    moves = Moves(members, jnp.full(members.shape, -1, jnp.int32))
    sets = sets_of(Noise(jax.random.key(0)), moves, landscape.adjacent(lattice.n))
    sweeps = _OFFERS * members.sum() / jnp.maximum((sets.labels >= 0).sum(1).mean(dtype=jnp.float32), 1)
    sweeps = jnp.minimum(sweeps, _WORK_A_WALK / len(landscape.weights))
    reaches = (jnp.stack([_SHORT_SHARE * sweeps, jnp.maximum(sweeps, 8)]) / 2).astype(jnp.int32)
    return Guide(lattice, splits, landscape, sets, scale * landscape.unit, reaches)
