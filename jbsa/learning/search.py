"""Find the sparse model's optima, which costs no evaluations."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.lattice import Lattice
from jbsa.core.noise import Noise
from jbsa.core.pytrees import take
from jbsa.engine.rules import hashed_metropolis
from jbsa.engine.sweep import Heat, Sweep
from jbsa.hypergraph.bits import WORD
from jbsa.learning import design
from jbsa.learning.landscape import Landscape, Learned, Moves, changes, lacks_of, sets_of
from jbsa.learning.terms import Splits

STRETCH = 48  # sweeps. An accelerator asks the host whether to go on once a stretch
_NEIGHBOURS = 16
_NEAR_OPTIMA = 96
_DESCENT = 0.15  # the share of the sweeps that accept no loss
_COLDEST = 1e-3  # a move that loses nothing is still made


def search(
    key: Array,
    lattice: Lattice,
    splits: Splits,
    landscape: Landscape,
    chains: Array,
    incumbent: Array,
    stretches: Array,
) -> tuple[Array, Array]:
    """Anneal (32, n) chains. Returns them best first; and in turn with them, the first's neighbours and optima."""
    noise, n = Noise(key), lattice.n
    adjacent, moves = landscape.adjacent(n), _moves(noise, lattice, splits, landscape)
    sets = sets_of(noise, moves, adjacent)
    target = Learned(lattice=lattice, splits=splits, landscape=landscape, sets=sets, num_moves=len(moves.members))

    def anneal(start: tuple[Array, Array, Array]) -> Array:
        chains = _anneal(key, target, *start)
        return lattice.repair(chains, noise.uniform(*chains.shape))

    # Long anneals end in much the same place. A descent from uniform rows gives local optima that differ.
    lengths = jnp.stack([stretches, np.int32(1)])
    starts = jnp.stack([chains, lattice.sample(noise, WORD)]), lengths, jnp.array([True, False])
    chains, quenched = lax.map(anneal, starts)
    chains = chains[jnp.argsort(-landscape.values(splits, chains))]
    spliced = _spliced(splits, landscape, chains.at[-1].set(incumbent), adjacent)
    best = spliced[landscape.values(splits, spliced).argmax()]
    # Should the optimum fail or mislead, the points next to it come after it.
    changed = moves.members[
        lax.top_k(moves.members.sum(1) + noise.uniform(len(moves.members)), min(_NEAR_OPTIMA, n))[1]
    ]
    near = jnp.where(changed > 0, lattice.other_values(noise, jnp.broadcast_to(best, changed.shape)), best)
    near = lattice.repair(near, noise.uniform(*near.shape))
    values = landscape.values(splits, near)
    chains = jnp.concatenate([best[None], chains[:-1]])
    rows = jnp.stack(
        [lattice.repair(chains, noise.uniform(*chains.shape)), near[jnp.argsort(-values)[:WORD]], quenched], 1
    )
    return chains, rows.reshape(-1, n)


def _moves(noise: Noise, lattice: Lattice, splits: Splits, landscape: Landscape) -> Moves:
    """Each variable, and some hyperedges, mostly the largest."""
    n, orders = lattice.n, landscape.terms.orders(splits).astype(jnp.float32)
    appeal, chosen = lax.top_k(
        jnp.where(orders > 1, 8**orders / noise.uniform(len(orders)), 0), min(n // 2, len(orders))
    )
    variables, terms = jnp.where(appeal[:, None] > 0, landscape.variables[chosen], n), take(landscape.terms, chosen)
    low = jnp.append(splits.low, 0)[terms.answers // 2]
    values = jnp.where(terms.valued[:, None], jnp.where(terms.answers % 2 == 1, low, jnp.maximum(low - 1, 0)), -1)
    wanted = (
        jnp.full((len(chosen), n), -1, jnp.int32)
        .at[jnp.arange(len(chosen))[:, None], variables]
        .set(values, mode="drop")
    )
    members = jnp.concatenate([jnp.diag(lattice.sizes > 1).astype(jnp.float32), design.members(variables, n)])
    return Moves(members, jnp.pad(wanted, [(n, 0), (0, 0)], constant_values=-1))


def _anneal(key: Array, target: Learned, chains: Array, stretches: Array, heated: Array) -> Array:
    # The better chains are reheated less, so they refine what they have while the others start afresh.
    hottest = heated * target.landscape.typical / np.geomspace(10, 4, WORD, dtype=np.float32)
    cooling = (1 - _DESCENT) * STRETCH * stretches.astype(jnp.float32)

    def schedule(index: Array) -> Heat:
        return Heat(jnp.maximum(hottest * (1 - (index + 1).astype(jnp.float32) / cooling), _COLDEST))

    kernel = Sweep(target, hashed_metropolis, schedule)
    state = lax.fori_loop(
        jnp.int32(0), stretches, lambda _, state: kernel.run(key, state, STRETCH), kernel.init(chains)
    )
    return kernel.position(state)


def _spliced(splits: Splits, landscape: Landscape, chains: Array, adjacent: Array) -> Array:
    """Where two points differ falls into parts that share no term. Each chain takes the better parts of every other."""
    n, columns = len(adjacent), np.arange(WORD)
    linked, neighbours = lax.top_k(adjacent, _NEIGHBOURS)
    own = jnp.arange(n, dtype=jnp.int32)[:, None]
    neighbours = jnp.where(linked > 0, neighbours, own)

    def exchange(level: Array, x: Array) -> Array:
        y = x[columns ^ (1 << level)]
        differs = (x != y).T

        def spread(_: Array, parts: Array) -> Array:
            highest = jnp.where(differs, jnp.maximum(parts[neighbours].max(1), parts), -1)
            return jnp.where(differs, highest[highest, columns], -1)

        parts = lax.fori_loop(0, 8, spread, jnp.where(differs, own, -1))
        owner = jnp.pad(parts, [(0, 1), (0, 0)], constant_values=-1)[landscape.variables].max(1)
        by_term = changes(landscape.terms, landscape.weights, lacks_of(splits, x), lacks_of(splits, y), WORD)
        gains = jnp.zeros((n, WORD), jnp.int32).at[owner, columns].add(by_term)
        child = jnp.where(gains[parts, columns].T > 0, y, x)
        # Parts that were not found whole can mislead.
        return jnp.where((landscape.values(splits, child) >= landscape.values(splits, x))[:, None], child, x)

    return lax.fori_loop(0, 5, exchange, chains)
