"""The Bayesian sampling algorithm as Lee, Lee and Zhang (2009) describe it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbsa import hypergraph
from jbsa.core import checks
from jbsa.core.pytrees import pytree, static, take
from jbsa.data.outcomes import Outcomes
from jbsa.hypergraph import Hyperedges
from jbsa.hypergraph.edges import order_range
from jbsa.search.algorithm import Algorithm, State, shape_of
from jbsa.space.space import Space


class PaperSearch(NamedTuple):
    edges: Hyperedges
    posterior: Array
    converged: Array


@pytree
class PaperBSA(Algorithm):
    """Built by `paper_bsa`."""

    population_size: int = static()
    num_edges: int = static()
    order: tuple[int, int] = static()
    prior: Callable[[Hyperedges], Array] | None = static()
    truncation: float | Array
    convergence: float | Array

    @property
    def batch_size(self) -> int:
        return self.population_size

    def start(self, key: Array) -> PaperSearch:
        # Children of empty hyperedges are uniformly random, so the first generation needs no case of its own.
        shape = self.num_edges, self.n
        edges = Hyperedges(jnp.full(shape, -1, jnp.int32), jnp.zeros(shape, self.variables.dtype))
        return PaperSearch(edges, jnp.full(self.num_edges, 1 / self.num_edges, jnp.float32), jnp.zeros((), bool))

    def propose(self, key: Array, state: State) -> tuple[Array, Array, PaperSearch]:
        search = state.search
        sizes = None if self.variables.is_binary else self.variables.sizes
        children = hypergraph.sample_children(key, search.edges, search.posterior, self.population_size, self.n, sizes)
        return children, jnp.full(self.population_size, ~search.converged), search

    def update(self, key: Array, state: State, population: Array, told: Outcomes) -> PaperSearch:
        search = state.search
        num_selected = jnp.maximum(jnp.round(self.truncation * state.active.sum()).astype(jnp.int32), 1)
        fittest_first = population[told.ranking()[jnp.arange(self.num_edges) % num_selected]]
        edges, prior = take((search.edges, search.posterior), jnp.argsort(-search.posterior))
        additions = hypergraph.random_hyperedges(key, fittest_first, self.order)
        edges = hypergraph.extend_hyperedges(edges, additions, self.n)
        if self.prior is not None:
            prior = jnp.where(state.generation == 1, jnp.asarray(self.prior(edges), jnp.float32), prior)
        # A row that was not evaluated is no evidence: a copy of the best row stands in for it.
        observed = jnp.where(state.active[:, None], population, fittest_first[0])
        posterior = hypergraph.posterior(hypergraph.likelihood(edges, observed), prior)
        # A value that more than half hold is the median.
        median = population.mean(0) > 0.5 if population.dtype == bool else jnp.sort(population, 0)[len(population) // 2]
        agreed = (population == median).sum(0) >= self.convergence * len(population) - 1e-3
        return PaperSearch(edges, posterior, search.converged | agreed.all())

    def converged(self, state: State) -> Array:
        return state.search.converged

    @property
    def default_patience(self) -> int:
        return max(super().default_patience, 100 * self.population_size)


def paper_bsa(
    n: int | Space,
    *,
    population_size: int | None = None,
    num_edges: int | None = None,
    order: int | tuple[int, int] | None = None,
    truncation: float | Array = 0.5,
    prior: Callable[[Hyperedges], Array] | None = None,
    convergence: float | Array = 0.95,
) -> PaperBSA:
    """The 2009 paper's algorithm, step by step. It is here for study: it does not solve deceptive problems.

    Args:
        n: The number of bits, or a `Space`.
        population_size: N. The default follows the paper's tables, from 100 to 3,000.
        num_edges: L, which the paper never gives. The default is N.
        order: How many variables are drawn for a hyperedge each generation: a number, or (least, most).
            The default is random, from 1 to 5.
        truncation: The share of the population that is selected.
        prior: A function from the first generation's `Hyperedges` to a weight for each. The default is uniform.
        convergence: The run ends when every position has one value in this share of the population.

    >>> import jax, jbsa
    >>> state, _ = jbsa.run(jax.random.key(0), jbsa.paper_bsa(15), jbsa.problems.onemax(15), 3)
    >>> int(state.evaluations)
    300
    """
    shape = shape_of(n)
    n = int(shape["n"])
    if population_size is None:
        population_size = 100 if n <= 30 else min(max(50 * n // 3, 1000), 3000)
    population_size = checks.whole("population_size", population_size, 2)
    if prior is not None:
        checks.function("prior", prior)
    return PaperBSA(
        **shape,
        population_size=population_size,
        num_edges=population_size if num_edges is None else checks.whole("num_edges", num_edges),
        order=order_range((1, min(5, n)) if order is None else order, n),
        prior=prior,
        truncation=checks.real("truncation", truncation, 0, 1),
        convergence=checks.real("convergence", convergence, 0.5, 1),
    )
