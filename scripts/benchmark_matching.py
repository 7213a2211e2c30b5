"""Match 3,000 hyperedges of orders 1 to 8 against 1,500 individuals of 180 bits, beside a float32 matmul."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from timing import seconds

from jbsa import hypergraph


@jax.jit
def by_matmul(signed_edges: Array, population: Array) -> Array:
    agreement = signed_edges @ jnp.where(population, 1.0, -1.0).T
    return (agreement == abs(signed_edges).sum(1, keepdims=True)).sum(1)


if __name__ == "__main__":
    population_key, edge_key = jax.random.split(jax.random.key(0))
    population = jax.random.bernoulli(population_key, shape=(1500, 180))
    edges = hypergraph.random_hyperedges(edge_key, jnp.tile(population, (2, 1)), (1, 8))
    members, values = edges.masks(180)
    signed_edges, packed = members * jnp.where(values, 1.0, -1.0), jax.jit(hypergraph.likelihood)
    np.testing.assert_array_equal(packed(edges, population), by_matmul(signed_edges, population))
    ours, theirs = (
        seconds(lambda: packed(edges, population), 200),
        seconds(lambda: by_matmul(signed_edges, population), 30),
    )
    print(f"packed bits {ours * 1e3:.3f} ms, packing included; matmul {theirs * 1e3:.1f} ms; {theirs / ours:.0f} times")
