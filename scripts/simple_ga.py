"""The paper's baseline: truncation selection, one-point crossover and 1% mutation."""

import jax
import jax.numpy as jnp
from jax import Array

from jbsa import Algorithm, State
from jbsa.core.pytrees import pytree, static
from jbsa.data.outcomes import Outcomes


@pytree
class SimpleGA(Algorithm):
    """Its own state is the better half of the last population."""

    size: int = static()

    @property
    def batch_size(self) -> int:
        return self.size

    def start(self, key: Array) -> Array:
        return jax.random.bernoulli(key, shape=(self.size // 2, self.n))

    def propose(self, key: Array, state: State) -> tuple[Array, Array, Array]:
        parent_key, cut_key, mutation_key = jax.random.split(key, 3)
        mothers, fathers = jax.random.choice(parent_key, state.search, (2, self.size))
        cut = jax.random.randint(cut_key, (self.size, 1), 1, self.n)
        mutations = jax.random.bernoulli(mutation_key, 0.01, mothers.shape)
        return (
            jnp.where(jnp.arange(self.n) < cut, mothers, fathers) ^ mutations,
            jnp.ones(self.size, bool),
            state.search,
        )

    def update(self, key: Array, state: State, population: Array, told: Outcomes) -> Array:
        return population[told.ranking()[: self.size // 2]]
