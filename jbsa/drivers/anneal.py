"""One anneal of many chains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jbsa.algorithms.annealing import landscape_of
from jbsa.annealing.engine import chain_words, sweeps
from jbsa.core import checks, devices, platform
from jbsa.core.noise import Noise
from jbsa.core.pytrees import take
from jbsa.problems.base import Problem

_CHAINS_A_THREAD = 64  # fewer do not fill a vector


def anneal(
    key: Array,
    problem: Problem,
    *,
    num_chains: int = 64,
    num_sweeps: int | None = None,
    betas: Any | Callable[[Array], Array] = None,
) -> tuple[Array, Array]:
    """Simulated annealing from random points, for a problem whose terms are known. It is pure: jit and vmap it.

    Called directly, it spreads the chains over all devices or cores, which does not change the result.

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
    key, count = checks.prng_key("key", key), checks.whole("num_chains", num_chains)
    if platform.under_trace(key, problem, betas):
        return _anneal(None, count, count, length, key, problem, betas, np.zeros(1, np.int32))
    mesh = devices.all_devices()
    parts = mesh.size if mesh else max(min(platform.num_threads(), count // _CHAINS_A_THREAD), 1)
    share = -(-count // parts)
    firsts = np.arange(parts, dtype=np.int32) * share
    if mesh or parts == 1:
        return _anneal(mesh, share, count, length, key, problem, betas, firsts)
    program = _anneal.outermost.lower(None, share, share, length, key, problem, betas, firsts[:1]).compile()
    x, values = zip(
        *devices.side_by_side(program, ((key, problem, betas, first) for first in firsts[:, None])), strict=True
    )
    return jnp.concatenate(x)[:count], jnp.concatenate(values)[:count]


@partial(platform.Tuned, static_argnums=(0, 1, 2, 3))
def _anneal(
    mesh: Mesh | None, share: int, count: int, length: int, key: Array, problem: Problem, betas: Any, firsts: Array
) -> tuple[Array, Array]:
    """The first `count` of `share` chains on each device, which are numbered from its entry of `firsts`."""

    def final_states(shared: tuple[Any, ...], first: Array) -> tuple[Array, Array]:
        key, problem, betas = shared
        landscape, (start_key, sweep_key) = landscape_of(problem), jax.random.split(key)
        start = landscape.start(chain_words(Noise(start_key).bits(), jnp.arange(problem.n), first[0], share) >> 31 == 1)
        beta = None if betas is None else lambda sweep: betas[sweep]
        x = landscape.positions(sweeps(sweep_key, landscape, start, 0, length, length, problem.sense, beta, first[0])).T
        return x, problem(x)

    return take(devices.spread(mesh, final_states, (key, problem, betas), firsts), slice(count))
