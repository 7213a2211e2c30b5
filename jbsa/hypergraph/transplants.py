"""Hyperedges grown from a donor along the variables that co-vary, and the evidence on which of them win."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core.hash_rng import HashRng
from jbsa.hypergraph import bits
from jbsa.hypergraph.bits import WORD

# A hyperedge takes the variables whose squared correlation with its root is at least this share of the strongest.
# The first level keeps the root alone.
_LEVELS = np.array([2.0, 0.95, 0.6, 0.35, 0.15, 0.04], np.float32)


class Evidence(NamedTuple):
    """Fading counts of tries and wins: for each variable's even and odd values, and for each level of linkage."""

    node_tries: Array  # (2, n)
    node_wins: Array
    level_tries: Array
    level_wins: Array
    levels: Array  # the level that each row of the pending generation used


def no_evidence(n: int) -> Evidence:
    nodes, levels = jnp.zeros((2, n), jnp.int32), jnp.zeros(len(_LEVELS), jnp.int32)
    return Evidence(nodes, nodes, levels, levels, jnp.zeros(WORD, jnp.int32))


def propose(
    rng: HashRng, evidence: Evidence, population: Array, words: Any, parents: Array, exploration: Array | float
) -> tuple[Array, Evidence]:
    """Each parent, with its donor's values on a hyperedge.

    `population` is packed along individuals, and its first `words` rows are alive.
    """
    alive, n = jnp.arange(len(population))[:, None] < words, parents.shape[1]
    ones = jnp.where(alive[:, None], bits.count_ones(population), 0).sum(0, dtype=jnp.int32)
    roots = _choose_roots(
        rng, evidence, parents.astype(jnp.int32) % 2 == 1, ((ones > 0) & (ones < WORD * words)).any(0), exploration
    )
    holders = jnp.where(alive, _differing(population[:, :, roots], parents[jnp.arange(WORD), roots]), 0)
    donors = _choose_donors(rng, population, holders, parents.dtype)
    is_root = roots[:, None] == jnp.arange(n, dtype=jnp.int32)
    if parents.dtype != bool:  # of the other values, only the donor's counts
        holders = jnp.where(alive, ~_differing(population[:, :, roots], donors[jnp.arange(WORD), roots]), 0)
    linkage = jnp.where((donors != parents) & ~is_root, _linkage(population, words, ones[0], holders, donors), 0)
    levels = rng.choice(_win_rate(evidence.level_wins, evidence.level_tries, exploration), WORD)
    least = jnp.asarray(_LEVELS)[levels] * linkage.max(1)
    taken = (linkage > 0) & (linkage >= least[:, None]) | is_root
    children = parents ^ taken if parents.dtype == bool else jnp.where(taken, donors, parents)
    return children, evidence._replace(levels=levels)


def _differing(planes: Array, values: Array) -> Array:
    """Words of the individuals whose index, in planes along the last axis but one, is not the given one."""
    places = jnp.arange(planes.shape[-2], dtype=jnp.int32)[:, None]
    return bits.any_plane(planes ^ bits.spread((values.astype(jnp.int32)[..., None, :] >> places) & 1 == 1))


def _win_rate(wins: Array, tries: Array, exploration: Array | float) -> Array:
    """The posterior mean, with a prior worth `exploration` wins in twice as many tries."""
    prior = jnp.asarray(exploration, jnp.float32)
    return (wins.astype(jnp.float32) + prior) / (tries.astype(jnp.float32) + (prior + prior))


def _choose_roots(rng: HashRng, evidence: Evidence, parents: Array, varied: Array, exploration: Array | float) -> Array:
    """For each parent, a variable whose other value has been winning and which somebody holds."""
    rate = _win_rate(evidence.node_wins, evidence.node_tries, exploration) * jnp.where(varied, 1, np.float32(1e-6))
    # Dividing by a uniform draw picks nearly in proportion to the rate, without a logarithm.
    return _argmax(jnp.where(parents, rate[0], rate[1]) / rng.uniform(*parents.shape))


def _argmax(positive: Array) -> Array:
    """argmax along rows as a plain maximum, which vectorises: the index replaces the lowest bits."""
    low = (1 << (positive.shape[1] - 1).bit_length()) - 1
    if low >= 2**14:
        return positive.argmax(1).astype(jnp.int32)
    tagged = (lax.bitcast_convert_type(positive, jnp.int32) & ~low) | jnp.arange(positive.shape[1], dtype=jnp.int32)
    return tagged.max(1) & low


def _choose_donors(rng: HashRng, population: Array, holders: Array, dtype: np.dtype) -> Array:
    """For each column of `holders`, one of the individuals in it."""
    word = _argmax(bits.count_ones(holders.T).astype(jnp.float32) / rng.uniform(WORD, len(holders)))
    held, turn = holders[word, jnp.arange(WORD)], rng.bits(WORD) % WORD
    place = (WORD - 1 - lax.clz((held >> turn) | (held << (WORD - turn))) + turn) % WORD
    planes = (population[word] >> place[:, None, None]) & 1
    return bits.any_plane(planes << jnp.arange(planes.shape[1], dtype=jnp.uint32)[:, None]).astype(dtype)


def _linkage(population: Array, words: Array, ones: Array, holders: Array, donors: Array) -> Array:
    """The squared correlation of each root's value with the donor's other values, up to a factor a row."""

    def count(holding: Callable[[Array], Array]) -> Array:
        start = jnp.zeros(donors.shape, jnp.int32)
        return lax.fori_loop(0, words, lambda word, total: total + bits.count_ones(holding(word)), start)

    size = WORD * words
    if donors.dtype == bool:  # counting ones serves every donor, up to a sign
        both, sign = count(lambda word: holders[word][:, None] & population[word]), jnp.where(donors, 1, -1)
    else:
        both, sign = count(lambda word: holders[word][:, None] & ~_differing(population[word], donors)), jnp.int32(1)
        ones = count(lambda word: ~_differing(population[word], donors))
    covariance = size * both - bits.count_ones(holders).sum(0, dtype=jnp.int32)[:, None] * ones
    towards_donor = jnp.maximum(sign * covariance, 0).astype(jnp.float32)
    return towards_donor * towards_donor / jnp.maximum(ones * (size - ones), 1).astype(jnp.float32)


def update(evidence: Evidence, changed: Array, children: Array, tried: Array, won: Array) -> Evidence:
    """Count one generation. `changed` and `children` are packed words, (n,)."""
    taken = jnp.stack([changed & ~children, changed & children])
    used = evidence.levels == jnp.arange(len(_LEVELS))[:, None]
    node_tries, node_wins = _fade(
        evidence.node_tries + bits.count_ones(taken & bits.pack(tried)),
        evidence.node_wins + bits.count_ones(taken & bits.pack(won)),
        memory=64,
    )
    level_tries, level_wins = _fade(
        evidence.level_tries + (used & tried).sum(1, dtype=jnp.int32),
        evidence.level_wins + (used & won).sum(1, dtype=jnp.int32),
        memory=256,
    )
    return Evidence(node_tries, node_wins, level_tries, level_wins, evidence.levels)


def _fade(tries: Array, wins: Array, memory: int) -> tuple[Array, Array]:
    """Halve long records. Integer counts keep a seed's run the same under vmap, bit for bit."""
    return jnp.where(tries > memory, tries // 2, tries), jnp.where(tries > memory, wins // 2, wins)
