"""Find the model's optima, which costs no evaluations."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.annealing.engine import sweeps
from jbsa.annealing.parities import parity_landscape
from jbsa.core.cardinality import surplus
from jbsa.core.noise import Noise
from jbsa.learning import design
from jbsa.learning.model import Model, confident_weights


def search(
    key: Array, model: Model, chains: Array, incumbent: Array, length: Array, num_ones: Array | None = None
) -> tuple[Array, Array]:
    """Anneal Boolean (n, chains) for `length` sweeps. Returns the chains, best first, and a point spliced from them."""
    n, count = chains.shape
    group_key, sweep_key = jax.random.split(key)
    weights = confident_weights(model)
    landscape = parity_landscape(n, model.edges, weights, groups_to_flip(Noise(group_key), model, -(-n // 2)))
    # The better chains are reheated less, so they refine what they have while the others start afresh.
    cooler = np.geomspace(2.5, 1, count, dtype=np.float32)

    def beta(sweep: Array) -> Array:
        return landscape.beta_at((sweep + 1) / length) * cooler

    chains = landscape.positions(sweeps(sweep_key, landscape, landscape.start(chains), 0, length, length, beta=beta))
    if num_ones is not None:
        chains = _within(chains, model.edges, weights, num_ones)
    chains = chains[:, jnp.argsort(-design.dot(weights, design.spin_products(chains, model.edges)))]
    if num_ones is not None:  # splicing would change the count
        return jnp.roll(chains, -1, 1), chains[:, 0]
    return chains, _splice(chains[:, 0], jnp.concatenate([incumbent[None], chains.T[1:]]), model.edges, weights)


def _within(chains: Array, edges: Array, weights: Array, bounds: Array) -> Array:
    """Flip the bits that the model values least, one at a time, until the number of ones is within bounds."""
    holders = design.members(edges, len(chains)).T * weights

    def flip(chains: Array) -> Array:
        excess, losses = surplus(chains, bounds, 0), design.dot(holders, design.spin_products(chains, edges))
        cheapest = jnp.where(chains == (excess > 0), losses, jnp.inf).argmin(0)
        return chains ^ ((jnp.arange(len(chains))[:, None] == cheapest) & (excess != 0))

    return lax.while_loop(lambda chains: surplus(chains, bounds, 0).any(), flip, chains)


def groups_to_flip(noise: Noise, model: Model, count: int) -> Array:
    """Some of the model's hyperedges, mostly the largest. Rows of padding fill up the list."""
    orders = (model.edges < model.n).sum(1)
    appeal = jnp.where((orders > 1) & (model.chance > 0.5), 8.0**orders / noise.uniform(len(orders)), 0)
    appeal, chosen = lax.top_k(appeal, count)
    return model.edges[jnp.where(appeal > 0, chosen, 0)]


def _splice(best: Array, donors: Array, edges: Array, weights: Array) -> Array:
    """Where two points differ falls into parts that share no term. Take each part from whichever is better on it."""
    n = len(best)
    edges = jnp.where(weights[:, None] != 0, edges, n)
    adjacent = jnp.eye(n, dtype=bool).at[edges[:, :, None], edges[:, None, :]].set(True, mode="drop")

    def take_gains(best: Array, donor: Array) -> tuple[Array, None]:
        differs = best != donor

        def spread(labels: tuple[Array, Array]) -> tuple[Array, Array]:
            highest = jnp.where(differs, jnp.where(adjacent, labels[0][:, None], -1).max(0), -1)
            return jnp.where(differs, highest[highest], -1), labels[0]

        start = jnp.where(differs, jnp.arange(n, dtype=jnp.int32), -1), jnp.full(n, -2, jnp.int32)
        parts = lax.while_loop(lambda labels: (labels[0] != labels[1]).any(), spread, start)[0]
        products = design.spin_products(jnp.stack([best, donor], 1), edges)
        owner = jnp.append(parts, -1)[edges].max(1)
        gains = jnp.zeros(n, jnp.float32).at[owner].add(weights * (products[:, 1] - products[:, 0]))
        return jnp.where(gains[parts] > 0, donor, best), None

    return lax.scan(take_gains, best, donors)[0]
