"""Longer and longer anneals of a known hypergraph, as an init/ask/tell algorithm."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.algorithms.base import Algorithm, State
from jbsa.annealing.engine import Landscape, sweeps
from jbsa.core import checks
from jbsa.core.noise import Noise
from jbsa.core.platform import annealing_effort
from jbsa.core.pytrees import pytree, select, static
from jbsa.problems.base import Problem

_FIRST_LENGTH = 32
_LONGEST = 2**22


class AnnealingSearch(NamedTuple):
    x: Array  # (n, chains)
    done: Array  # sweeps of the present anneal
    length: Array


@pytree
class Annealing(Algorithm):
    """Built by `annealer`. A generation is a stretch of sweeps; its population is where the chains then stand."""

    landscape: Landscape
    sense: str = static()
    num_chains: int = static()
    stretch: int = static()  # sweeps a generation
    growth: float | Array

    @property
    def batch_size(self) -> int:
        return self.num_chains

    def start(self, key: Array) -> AnnealingSearch:
        x = Noise(key).coins(self.n, self.num_chains)
        return AnnealingSearch(x, jnp.int32(0), jnp.int32(_FIRST_LENGTH))

    def propose(self, key: Array, state: State) -> tuple[Array, Array, AnnealingSearch]:
        x, done, length = state.search
        last = jnp.minimum(done + self.stretch, length)
        chains: Any = sweeps(key, self.landscape, self.landscape.start(x), done, last, length, self.sense)
        x = self.landscape.positions(chains)
        return x.T, jnp.ones(self.num_chains, bool), AnnealingSearch(x, last, length)

    def update(self, key: Array, state: State, population: Array, told: Array) -> AnnealingSearch:
        search = state.search
        longer = jnp.minimum(jnp.ceil(search.length * self.growth), _LONGEST).astype(jnp.int32)
        return select(search.done == search.length, self.start(key)._replace(length=longer), search)

    @property
    def workspace(self) -> int:
        return self.landscape.work * self.num_chains

    def is_slow(self, state: State) -> Array:
        return jnp.ones((), bool)

    @property
    def default_patience(self) -> int:
        return 100 * self.num_chains


def annealer(problem: Problem, *, num_chains: int | None = None, growth: float | Array = 1.5) -> Annealing:
    """The default method of `solve` for a problem whose terms are known. An evaluation is a look at one chain.

    Args:
        problem: A Max-Cut, QUBO, Ising, MaxSAT or hyperedge-sum problem.
        num_chains: By default 64 on a CPU, and 2,048 on an accelerator.
        growth: Each anneal has this many times the sweeps of the one before.

    >>> import jbsa
    >>> problem = jbsa.problems.maxcut(4, [(0, 1), (1, 2), (2, 3), (3, 0)])
    >>> jbsa.solve(problem, method=jbsa.annealer(problem, num_chains=16), target=4).fun
    4
    """
    landscape, (usual_chains, work) = landscape_of(problem), annealing_effort()
    num_chains = usual_chains if num_chains is None else checks.whole("num_chains", num_chains)
    return Annealing(
        landscape=landscape,
        n=problem.n,
        sense=problem.sense,
        num_chains=num_chains,
        # Evaluating the chains costs as much as dozens of sweeps, so it is never done more often.
        stretch=int(np.clip(work // (landscape.work * num_chains), 128, 4096)),
        growth=checks.real("growth", growth, 1, 100),
    )


def landscape_of(problem: Problem) -> Landscape:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {problem!r:.80}")
    if problem.landscape is None:
        raise ValueError(
            "annealing needs a problem whose terms are known: Max-Cut, QUBO, Ising, MaxSAT or hyperedge_sum"
        )
    return problem.landscape
