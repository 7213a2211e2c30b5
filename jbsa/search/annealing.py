"""Longer and longer anneals of a known hypergraph, as an init/ask/tell algorithm."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import checks
from jbsa.core.compiled import compiled
from jbsa.core.platform import Load, annealing_effort, on_the_cpu
from jbsa.core.pytrees import pytree, select, static
from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.rules import metropolis
from jbsa.mcmc.schedule import heat_at, log_temperatures, pilots
from jbsa.mcmc.starts import Clamp
from jbsa.mcmc.sweep import annealing, descend
from jbsa.mcmc.sweep_rng import random_points
from jbsa.problems.base import Problem, with_terms
from jbsa.search.algorithm import Algorithm, State, shape_of

_LONGEST = 2**22


class AnnealingSearch(NamedTuple):
    x: Array  # (n, chains)
    done: Array  # sweeps of the present anneal
    length: Array


@pytree
class Annealing(Algorithm):
    """Built by `annealer`. A generation is a stretch of sweeps; its population is where the chains then stand."""

    problem: Problem
    knots: Array
    num_chains: int = static()
    stretch: int = static()  # sweeps a generation; an anneal has a whole number of generations
    growth: float | Array
    generations: Array | int = 0  # that the run is expected to have; 0 if that is not known
    opening: Array | float = 0.05  # the share of those that go to short anneals

    @property
    def batch_size(self) -> int:
        return self.num_chains

    def start(self, key: Array) -> AnnealingSearch:
        x = self.problem.repaired(random_points(key, self.variables, self.num_chains))
        return AnnealingSearch(x.T, jnp.int32(0), jnp.int32(self.stretch))

    def propose(self, key: Array, state: State) -> tuple[Array, Array, AnnealingSearch]:
        (x, done, length), problem = state.search, lax.stop_gradient(self.problem.on_device())
        kernel = annealing(
            problem.target(rough=True), metropolis, partial(heat_at, self.knots, length), self.num_chains
        )
        chains = kernel.run(key, kernel.init(x.T, done=done), self.stretch)
        x = lax.cond(
            chains.done >= length, lambda x: descend(problem.target(), x), lambda x: x, kernel.position(chains)
        )
        return x, jnp.ones(self.num_chains, bool), AnnealingSearch(x.T, chains.done, length)

    def update(self, key: Array, state: State, population: Array, told: Outcomes) -> AnnealingSearch:
        search = state.search
        stretches = jnp.ceil(jnp.minimum(search.length.astype(float) * self.growth, _LONGEST) / self.stretch)
        # A long anneal does more than several short ones, so after a few of those one takes all the time that is left.
        left = self.generations - state.generation
        stretches = jnp.where(left == 0, 1, stretches.astype(jnp.int32))  # any time to spare begins anew
        last = (left > 0) & ((state.generation >= self.opening * self.generations) | (2 * stretches > left))
        longer = jnp.where(last, jnp.minimum(left, _LONGEST // self.stretch), stretches) * self.stretch
        return select(search.done >= search.length, self.start(key)._replace(length=longer), search)

    @property
    def workspace(self) -> int:
        return self.problem.sweep_work * self.num_chains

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
    usual_chains, work = annealing_effort()
    num_chains = usual_chains if num_chains is None else checks.whole("num_chains", num_chains)
    return Annealing(
        problem=with_terms(problem, "annealing"),
        knots=default_knots(problem),
        **shape_of(problem.domain),
        num_chains=num_chains,
        # Evaluating the chains costs as much as dozens of sweeps, so it is never done more often.
        stretch=int(np.clip(work // (problem.sweep_work * num_chains), 128, 4096)),
        growth=checks.real("growth", growth, 1, 100),
    )


def default_knots(problem: Problem, clamp: Clamp | None = None) -> Array:
    """The logarithms of the default schedule's temperatures, hottest first."""
    return problem.precisely(lambda own: on_the_cpu(_schedule, own, clamp), clamp)


@compiled(options=Load.MODERATE)
def _schedule(problem: Problem, clamp: Clamp | None) -> Array:
    """It depends on the problem alone, and on no seed."""
    problem = lax.optimization_barrier(lax.stop_gradient(problem))
    target, x = problem.target(rough=True), problem.repaired(pilots(problem.domain))
    return log_temperatures(target, x) if clamp is None else log_temperatures(target, clamp.apply(x), clamp.mask)
