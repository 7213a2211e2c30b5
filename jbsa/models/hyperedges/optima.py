"""Find the optima of the hyperedge model by annealing it, which costs no evaluations."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import largest_lane, take
from jbsa.core.types import Count, Key, Row, Rows
from jbsa.hypergraph.bits import WORD
from jbsa.mcmc.rules import hashed_metropolis
from jbsa.mcmc.sweep import Heat, Sweep
from jbsa.models.hyperedges.landscape import Adjacency, Landscape, Learned, Moves, MoveSets, gains, lacks_of
from jbsa.models.hyperedges.terms import members
from jbsa.space.domain import Domain
from jbsa.space.splits import Splits

NUM_CHAINS = WORD
NUM_ROWS = 3 * NUM_CHAINS
STRETCH = 48  # sweeps. An accelerator asks the host whether to go on once a stretch
_NEIGHBOURS = 16
_DESCENT = 0.15  # the share of the sweeps that accept no loss
_COLDEST = 1e-3  # a move that loses nothing is still made


class Optima(NamedTuple):
    """The result of a search.

    Attributes:
        chains: Where the anneal ended, best first. The next search goes on from there.
        rows: Rows to evaluate: in turn a chain, a neighbour of the best one, and a local optimum from a random start.
    """

    chains: Rows
    rows: Rows


def search(
    key: Key, domain: Domain, splits: Splits, landscape: Landscape, chains: Rows, incumbent: Row, stretches: Count
) -> Optima:
    """Anneal the chains for so many stretches of sweeps, then combine their better parts with the incumbent's."""
    rng = HashRng(key)
    adjacency = landscape.adjacency(domain.width)
    moves = _moves(rng, domain, splits, landscape)
    sets = MoveSets.of(rng, moves, adjacency, most=96)
    target = Learned(domain=domain, splits=splits, landscape=landscape, sets=sets, num_moves=len(moves.members))

    # Long anneals end in much the same place, so as many chains again descend from uniform rows.
    ends = _anneal(key, target, jnp.concatenate([chains, domain.sample(rng, NUM_CHAINS)]), stretches)
    chains, quenched = jnp.split(domain.repair(ends, rng.uniform(*ends.shape)), 2)
    chains = _best_first(splits, landscape, chains)
    spliced = _spliced(splits, landscape, chains.at[-1].set(incumbent), adjacency)
    best = spliced[landscape.values(splits, spliced).argmax()]
    chains = jnp.concatenate([best[None], chains[:-1]])

    # Should the optimum fail or mislead, the points next to it come after it. Large moves are tried first.
    appeal = moves.members.sum(1) + rng.uniform(len(moves.members))
    is_changed = moves.members[lax.top_k(appeal, min(NUM_ROWS, domain.width))[1]] > 0
    near = jnp.where(is_changed, domain.mutate(rng, jnp.broadcast_to(best, is_changed.shape)), best)
    rows = jnp.stack([chains, _best_first(splits, landscape, near)[:NUM_CHAINS], quenched], 1).reshape(NUM_ROWS, -1)
    return Optima(chains, domain.repair(rows, rng.uniform(*rows.shape)))


def _best_first(splits: Splits, landscape: Landscape, rows: Rows) -> Rows:
    return rows[jnp.argsort(-landscape.values(splits, rows))]


def _moves(rng: HashRng, domain: Domain, splits: Splits, landscape: Landscape) -> Moves:
    """Each column, and some terms, mostly the largest."""
    width = domain.width
    orders = landscape.terms.orders(splits).astype(jnp.float32)
    appeal = jnp.where(orders > 1, 8**orders / rng.uniform(len(orders)), 0)
    appeal, chosen = lax.top_k(appeal, min(width // 2, len(orders)))
    terms = take(landscape.terms, chosen)
    columns = jnp.where(appeal[:, None] > 0, landscape.columns[chosen], width)

    low = jnp.append(splits.low, 0)[terms.answers // 2]
    codes = jnp.where(terms.answers % 2 == 1, low, jnp.maximum(low - 1, 0))
    imposes = terms.has_values[:, None, None] & (columns[:, :, None] == jnp.arange(width))
    wanted = jnp.where(imposes, codes[:, :, None], -1).max(1)
    return Moves(
        members=jnp.concatenate([jnp.diag(domain.is_free).astype(jnp.float32), members(columns, width)]),
        wanted=jnp.pad(wanted, [(width, 0), (0, 0)], constant_values=-1),
    )


def _anneal(key: Key, target: Learned, rows: Rows, stretches: Count) -> Rows:
    # The better chains are reheated less, so they refine what they have. The second half is not heated at all.
    heat = np.pad(np.geomspace(0.1, 0.25, NUM_CHAINS, dtype=np.float32), (0, NUM_CHAINS))
    hottest = target.landscape.typical * heat
    cooling_sweeps = (1 - _DESCENT) * STRETCH * stretches.astype(jnp.float32)

    def schedule(sweep: Count) -> Heat:
        return Heat(jnp.maximum(hottest * (1 - (sweep + 1).astype(jnp.float32) / cooling_sweeps), _COLDEST))

    kernel = Sweep(target, hashed_metropolis, schedule)
    stretches = largest_lane(stretches)
    end = lax.fori_loop(jnp.int32(0), stretches, lambda _, state: kernel.run(key, state, STRETCH), kernel.init(rows))
    return kernel.position(end)


def _spliced(splits: Splits, landscape: Landscape, chains: Rows, adjacency: Adjacency) -> Rows:
    """Partition crossover. Where two rows differ falls into parts that share no term, and the better of each is kept.

    Partners are paired as in a butterfly network, so that in the end each chain has met every other.
    """
    width = len(adjacency)
    chain = np.arange(NUM_CHAINS, dtype=np.int32)
    column = np.arange(width, dtype=np.int32)[:, None]
    is_linked, neighbours = lax.top_k(adjacency, _NEIGHBOURS)
    neighbours = jnp.where(is_linked > 0, neighbours, column)

    def exchange(level: Count, rows: Rows) -> Rows:
        partners = rows[chain ^ (1 << level)]
        differs = (rows != partners).T

        def spread(_: Count, parts: Array) -> Array:
            """Each part comes to be named by its highest column."""
            highest = jnp.where(differs, jnp.maximum(parts[neighbours].max(1), parts), -1)
            return jnp.where(differs, highest[highest, chain], -1)

        parts = lax.fori_loop(0, 8, spread, jnp.where(differs, column, -1))
        part_of_term = jnp.pad(parts, [(0, 1), (0, 0)], constant_values=-1)[landscape.columns].max(1)
        old, new = lacks_of(splits, rows), lacks_of(splits, partners)
        by_term = gains(landscape.terms, landscape.weights, old, new, NUM_CHAINS)
        by_part = jnp.zeros((width, NUM_CHAINS), jnp.int32).at[part_of_term, chain].add(by_term)
        children = jnp.where(by_part[parts, chain].T > 0, partners, rows)
        # Parts that were not found whole can mislead.
        gain = gains(landscape.terms, landscape.weights, old, lacks_of(splits, children), NUM_CHAINS).sum(0)
        return jnp.where((gain >= 0)[:, None], children, rows)

    return lax.fori_loop(0, NUM_CHAINS.bit_length() - 1, exchange, chains)
