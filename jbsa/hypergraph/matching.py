"""Which individuals hold a hyperedge, on packed bits or by a matmul."""

import jax.numpy as jnp
from jax import Array, lax

from jbsa.core.platform import on_accelerator
from jbsa.hypergraph import bits
from jbsa.hypergraph.edges import Hyperedges

_FUSED = 8  # XLA fuses up to this many row gathers into one pass


def match(edges: Hyperedges, population: Array) -> Array:
    """Boolean (edges, individuals): whether the individual has every value of the hyperedge.

    >>> import jax.numpy as jnp
    >>> edges = Hyperedges(jnp.array([[0, 2]]), jnp.array([[True, False]]))
    >>> match(edges, jnp.array([[1, 1, 0], [1, 0, 1]], bool)).tolist()
    [[True, False]]
    """
    if edges.values.dtype != bool:
        return ((population.T[edges.variables] == edges.values[..., None]) | (edges.variables < 0)[..., None]).all(1)
    if on_accelerator():
        return _matches_by_matmul(edges, population)
    return bits.unpack(_packed_matches(edges, population).T, len(population)).T


def likelihood(edges: Hyperedges, population: Array) -> Array:
    """The number of individuals that match each hyperedge (the paper's eq. 4, as its text reads).

    >>> import jax.numpy as jnp
    >>> likelihood(Hyperedges(jnp.array([[0]]), jnp.array([[True]])), jnp.array([[1, 1], [1, 0]], bool)).tolist()
    [2]
    """
    if on_accelerator() or edges.values.dtype != bool:
        return match(edges, population).sum(1, dtype=jnp.int32)
    return bits.count_ones(_packed_matches(edges, population)).sum(1, dtype=jnp.int32)


def _matches_by_matmul(edges: Hyperedges, population: Array) -> Array:
    """Signs are exact in bfloat16, and their sums in float32."""
    members, values = edges.masks(population.shape[1])
    signed_edges, signed = (jnp.where(x, jnp.bfloat16(1), jnp.bfloat16(-1)) for x in (values, population))
    return jnp.matmul(signed_edges * members, signed.T, preferred_element_type=jnp.float32) == edges.orders[:, None]


def _packed_matches(edges: Hyperedges, population: Array) -> Array:
    """AND together, for each hyperedge, the sets of individuals that hold each of its nodes."""
    size, n = population.shape
    ones, everyone = bits.pack(population.astype(bool)).T, bits.pack(jnp.ones(size, bool))
    holders = lax.optimization_barrier(jnp.concatenate([ones ^ everyone, ones, everyone[None]]))
    nodes = jnp.where(edges.variables >= 0, edges.variables + n * edges.values, 2 * n)

    def narrow(matched: Array, columns: Array) -> Array:
        for column in columns:
            matched &= holders.at[column].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return matched

    start = jnp.broadcast_to(everyone, (len(nodes), len(everyone)))
    if nodes.shape[1] <= _FUSED:
        return narrow(start, nodes.T)
    padded = jnp.pad(nodes.T, [(0, -nodes.shape[1] % _FUSED), (0, 0)], constant_values=2 * n)
    groups = padded.reshape(-1, _FUSED, len(nodes))
    used = jnp.where((groups < 2 * n).any((1, 2)), jnp.arange(1, len(groups) + 1), 0).max()
    return lax.fori_loop(0, used, lambda group, matched: narrow(matched, groups[group]), start)
