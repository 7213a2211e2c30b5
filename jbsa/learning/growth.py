"""Propose hyperedges: the neighbours of the present ones, and short walks along likely links."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbsa.annealing.engine import with_rows
from jbsa.core.noise import Noise
from jbsa.learning import design, evidence
from jbsa.learning.archive import Data
from jbsa.learning.design import CHUNK
from jbsa.learning.evidence import Beliefs

_SHORTLIST = 512
_WALKS = 512
_FILTER = 2**20


class Growth(NamedTuple):
    edges: Array
    own: Array  # as `evidence.log_linked` takes it
    links: Array  # (n, n) log odds from all the evidence
    places: Array  # by order: how many hyperedges outside the model lie within linked variables


def propose(
    noise: Noise,
    data: Data,
    residual: Array,
    edges: Array,
    count: Array,
    chance: Array,
    support: Array,
    links: Array,
    beliefs: Beliefs,
) -> Growth:
    """`chance` and `support` are those of the model's own hyperedges, and `links` is what was known beforehand."""
    n, width = len(links), edges.shape[1]
    orders = (edges < n).sum(1, dtype=jnp.int32)
    z = design.correlate_neighbours(data, edges, count, residual)
    codes = jnp.append(noise.bits(n) % _FILTER, jnp.uint32(0))
    hashes = hash_edges(edges, codes)
    present = jnp.zeros(_FILTER, bool).at[hashes].set(True)

    def chunk(part: Any) -> tuple[Array, ...]:
        inside = design.members(part(edges), n)
        absent = ~present[part(hashes)[:, None] ^ codes[:n]]
        order, parent = part(orders)[:, None], part(chance)[:, None]
        return inside, absent & (parent > 0) & ((order < width) | (inside > 0)), order, parent, part(z)

    def add_support(part: Any, first: Array, half: Array) -> Array:
        inside, absent, order, parent, z = chunk(part)
        # A pair is reached from both of its ends, and the result is added to its transpose.
        added = evidence.support(z, order + 1, beliefs, parent) * jnp.where(order == 1, 0.5, 1).astype(jnp.float32)
        own = part(support)[:, None] / 2
        return half + design.dot(inside.T, jnp.where(inside > 0, own, jnp.where(absent, added, 0)))

    half = design.over_chunks(edges, count, add_support, jnp.zeros_like(links))
    links = jnp.where(jnp.eye(n, dtype=bool), -30, links + half + half.T)
    linked, further = jnp.exp(evidence.first_link(links, beliefs)), evidence.further_link(links, beliefs)

    def shortlist(part: Any, first: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        inside, absent, order, parent, z = chunk(part)
        # Rough, since the links still hold each neighbour's own evidence. The survivors are weighed properly later.
        joined = parent * jnp.minimum(design.dot(inside, linked), 1) * jnp.exp(design.dot(inside, further))
        promise = jnp.where(absent, jnp.where(inside > 0, parent, joined) * evidence.bayes_factor(z, beliefs), 0)
        places = carry[2].at[order[:, 0] + 1].add(jnp.where(absent, joined, 0).sum(1), mode="drop")
        best = lax.top_k(promise, carry[0].shape[1])
        return with_rows(carry[0], first, best[0]), with_rows(carry[1], first, best[1]), places

    shape = len(edges), min(4, n)
    blank: tuple[Array, ...] = (
        jnp.zeros(shape, jnp.float32),
        jnp.zeros(shape, jnp.int32),
        jnp.zeros(width + 1, jnp.float32),
    )
    promise, variables, places = design.over_chunks(edges, count, shortlist, blank)
    chosen = lax.top_k(promise.ravel(), min(_SHORTLIST, promise.size // CHUNK * CHUNK))[1]
    parents, variables = chosen // shape[1], variables.ravel()[chosen]
    neighbours = _toggled(edges[parents], variables[:, None], n)
    own = evidence.support(z[parents, variables], orders[parents] + 1, beliefs, chance[parents])
    own = jnp.where(neighbours == variables[:, None], own[:, None], 0)
    walks = _walks(noise, edges, chance * (orders > 0), linked)
    own = jnp.concatenate([own, jnp.zeros(walks.shape, jnp.float32)])
    return Growth(jnp.concatenate([neighbours, walks]), own, links, places / jnp.maximum(jnp.arange(width + 1), 1))


def _walks(noise: Noise, edges: Array, weights: Array, linked: Array) -> Array:
    """Hyperedges two steps from the model's. They reach terms that have no neighbour, as when all orders are even."""
    n = len(linked)
    walked = edges[noise.choice(weights, _WALKS)]
    for _ in range(2):
        anchors = walked[jnp.arange(_WALKS), noise.below(jnp.maximum((walked < n).sum(1), 1), _WALKS)]
        steps = (linked[anchors] / noise.uniform(_WALKS, n)).argmax(1).astype(jnp.int32)
        walked = _toggled(walked, steps[:, None], n)
    return walked


def _toggled(edges: Array, variables: Array, n: int) -> Array:
    """Remove the variable from each hyperedge that has it, and append it to each other that has room."""
    places, found = jnp.arange(edges.shape[1]), edges == variables
    shifted = jnp.pad(edges[:, 1:], [(0, 0), (0, 1)], constant_values=n)
    removed = jnp.where(places >= found.argmax(1, keepdims=True), shifted, edges)
    appended = jnp.where(places == (edges < n).sum(1, keepdims=True), variables, edges)
    return jnp.where(found.any(1, keepdims=True), removed, appended)


def hash_edges(edges: Array, codes: Array) -> Array:
    return lax.reduce(codes[edges], jnp.uint32(0), lax.bitwise_xor, (1,))
