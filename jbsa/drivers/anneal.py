"""One anneal of many chains."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.algorithms.annealing import landscape_of
from jbsa.annealing.engine import sweeps
from jbsa.core import checks
from jbsa.core.noise import Noise
from jbsa.core.platform import jit_with_full_vectors
from jbsa.problems.base import Problem


def anneal(
    key: Array,
    problem: Problem,
    *,
    num_chains: int = 64,
    num_sweeps: int | None = None,
    betas: Any | Callable[[Array], Array] = None,
) -> tuple[Array, Array]:
    """Simulated annealing from random points, for a problem whose terms are known. It is pure: jit and vmap it.

    Args:
        key: A PRNG key.
        problem: A Max-Cut, QUBO, Ising, MaxSAT or hyperedge-sum problem.
        num_chains: The number of independent chains.
        num_sweeps: How often each move is offered: by default 1,000, or the length of `betas`.
        betas: One inverse temperature a sweep, for the density `exp(beta * value)` (`-value` when minimising), or an
            optax schedule that gives them. By default the range comes from the weights.

    Returns:
        The final states, Boolean (num_chains, n), and their exact values. Check hard clauses with `problem.violation`.

    >>> import jax, jbsa
    >>> x, values = jbsa.anneal(jax.random.key(0), jbsa.problems.maxcut(3, [(0, 1), (1, 2)]), num_chains=8)
    >>> x.shape, int(values.max())
    ((8, 3), 2)
    """
    landscape_of(problem)
    length = 1000 if num_sweeps is None else checks.whole("num_sweeps", num_sweeps, 1, 2**31 - 1)
    if callable(betas):
        betas = jax.vmap(betas)(jnp.arange(length))
    if betas is not None:
        betas = jnp.asarray(betas, jnp.float32) if checks.is_traced(betas) else np.asarray(betas, np.float32)
        if betas.ndim != 1 or not betas.size or (num_sweeps is not None and len(betas) != length):
            raise ValueError(f"betas must hold one number for each of num_sweeps sweeps, not shape {betas.shape}")
        if not checks.is_traced(betas) and not (betas >= 0).all():
            raise ValueError("betas must not be negative or NaN")
        length = len(betas)
    return _anneal(checks.prng_key("key", key), problem, betas, length, checks.whole("num_chains", num_chains))


def _final_states(key: Array, problem: Problem, betas: Array | None, length: int, chains: int) -> tuple[Array, Array]:
    landscape, (start_key, sweep_key) = landscape_of(problem), jax.random.split(key)
    start = landscape.start(Noise(start_key).coins(problem.n, chains))
    beta = None if betas is None else lambda sweep: betas[sweep]
    x = landscape.positions(sweeps(sweep_key, landscape, start, 0, length, length, problem.sense, beta)).T
    return x, problem(x)


_anneal = jit_with_full_vectors(_final_states, static_argnums=(3, 4))
