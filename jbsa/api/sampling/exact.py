"""`method="exact"`: evaluate every point, and draw from the table."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.api.sampling.driver import Driver, wanted_outcomes
from jbsa.core.compiled import compiled
from jbsa.core.pytrees import concatenate
from jbsa.data.outcomes import Outcomes
from jbsa.drivers.objective import Objective
from jbsa.mcmc.samplers.sampler import Beta, Points
from jbsa.mcmc.starts import Restriction
from jbsa.search.enumeration import numbered
from jbsa.space.space import Space

MOST_POINTS = 2**22
_BYTES_AT_ONCE = 2**26
_MOST_ROWS = 1024


def free_sizes(space: Space, restriction: Restriction) -> np.ndarray:
    """The number of values that each variable may take."""
    clamp = restriction.clamp
    return space.sizes if clamp is None else np.where(clamp.mask, 1, space.sizes).astype(np.int32)


def count_points(sizes: np.ndarray) -> float:
    """Infinite, if they are far too many to list."""
    return math.prod(sizes[sizes > 1].tolist()) if (sizes > 1).sum() < 64 else math.inf


def draw_exactly(key: Array, space: Space, driver: Driver, shape: tuple[int, int]) -> Points:
    """Independent draws. Their outcomes are not feasible if no point has positive density."""
    density = driver.density
    sizes = free_sizes(space, density.restriction)
    if (count := count_points(sizes)) > MOST_POINTS:
        raise ValueError(f'method "exact" lists at most {MOST_POINTS:,} points, and this space has more')
    rows = int(np.clip(_BYTES_AT_ONCE // (driver.objective.workspace + 8 * space.n), 1, min(count, _MOST_ROWS)))
    listing, told = Listing(sizes, density.restriction, np.zeros(0, space.dtype)), None
    if driver.host is not None:
        batches = (_batch(listing, np.int32(first), rows, np.int32(count)) for first in range(0, int(count), rows))
        told = concatenate(*(driver.evaluate_some(*batch) for batch in batches))
    return _draw(int(count), rows, shape, key, listing, driver.objective, told, density.beta)


class Listing(NamedTuple):
    sizes: Any
    restriction: Restriction
    like: Any  # an array of the rows' type

    def points(self, numbers: Array) -> Array:
        x, clamp = numbered(numbers, self.sizes).astype(self.like.dtype), self.restriction.clamp
        return x if clamp is None else clamp.apply(x)


@compiled(2, inline=True)
def _batch(listing: Listing, first: Array, rows: int, count: Array | int) -> tuple[Array, Array]:
    """Some points, and which of them may have any mass."""
    numbers = first + jnp.arange(rows, dtype=jnp.int32)
    x = listing.points(numbers)
    return x, listing.restriction.allows(x) & (numbers < count)


@compiled(0, 1, 2, large=True, options=None)
def _draw(
    count: int,
    rows: int,
    shape: tuple[int, int],
    key: Array,
    listing: Listing,
    objective: Objective,
    told: Outcomes | None,
    beta: Beta,
) -> Points:
    """`told` are the outcomes of all the points, if the host has evaluated them."""

    def evaluate(first: Array) -> Outcomes:
        return wanted_outcomes(objective, *_batch(listing, first, rows, count))

    told = lax.map(evaluate, jnp.arange(0, count, rows, dtype=jnp.int32)) if told is None else told
    told = jax.tree.map(lambda leaf: leaf.reshape(-1, leaf.shape[-1])[:count], told)
    mass = jnp.where(told.is_feasible, jnp.exp(beta.log_ratio(told, told[told.best_index()][None])), 0)
    chosen = jnp.minimum(_down_the_tree(key, mass, math.prod(shape)), count - 1)
    return Points(listing.points(chosen).reshape(*shape, -1), told[chosen.reshape(shape)])


def _down_the_tree(key: Array, mass: Array, count: int) -> Array:
    """Indices in proportion to their mass. Unlike one long cumulative sum, sums of halves round no small mass away."""
    levels = [jnp.pad(mass, (0, 2 ** (len(mass) - 1).bit_length() - len(mass)))]
    while len(levels[-1]) > 1:
        levels.append(levels[-1][::2] + levels[-1][1::2])
    tree = jnp.concatenate([jnp.zeros(1, mass.dtype), *levels[::-1]])  # node k has the children 2k and 2k + 1

    def descend(node: Array, key: Array) -> tuple[Array, None]:
        chance = jax.random.uniform(key, (count,), mass.dtype)
        return 2 * node + (chance * tree[node] < tree[2 * node + 1]), None

    return lax.scan(descend, jnp.ones(count, jnp.int32), jax.random.split(key, len(levels) - 1))[0] - len(levels[0])
