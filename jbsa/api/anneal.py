"""One anneal of many chains."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jbsa.core import checks, devices, platform
from jbsa.core.compiled import compiled
from jbsa.core.pytrees import take
from jbsa.mcmc.rules import WINDOW, Rule, metropolis
from jbsa.mcmc.schedule import heat_at
from jbsa.mcmc.starts import Clamp, clamp_of, given_starts
from jbsa.mcmc.sweep import Heat, annealing, descend
from jbsa.mcmc.sweep_rng import random_points
from jbsa.mcmc.target import Target
from jbsa.problems.base import Problem, with_terms
from jbsa.search.annealing import default_knots


class _Job(NamedTuple):
    """What all chains share. It has `betas`, or else the `knots` of the default schedule."""

    key: Array
    problem: Problem
    betas: Any
    knots: Any
    starts: Any
    clamp: Clamp | None


def anneal(
    key: Array,
    problem: Problem,
    *,
    num_chains: int = 64,
    num_sweeps: int | None = None,
    betas: Any | Callable[[Array], Array] = None,
    x0: Any = None,
    clamp: Mapping[Any, Any] | None = None,
) -> tuple[Any, Any]:
    """Simulated annealing, for a problem whose terms are known. It is pure: jit and vmap it.

    Called directly, it spreads the chains over all devices or cores, which does not change the result.

    Args:
        key: A PRNG key.
        problem: A Max-Cut, QUBO, Ising, MaxSAT or hyperedge-sum problem.
        num_chains: The number of independent chains.
        num_sweeps: How often each move is offered: by default 1,000, or the length of `betas`.
        betas: One inverse temperature a sweep, for the density `exp(beta * value)` (`-value` when minimising), or an
            optax schedule that gives them. The chains are then returned as they stand. By default the range comes
            from the problem, and a descent takes each chain to a local optimum.
        x0: Starts, (n,) or (k, n), which the chains take in turn. By default they are random. The default schedule
            begins hot enough to forget them, so pass `betas` too.
        clamp: Variables that keep a given value, such as `{0: True}`.

    Returns:
        The final states, Boolean (num_chains, n) or rows of the problem's space, and their exact values. Check hard
        clauses with `problem.violation`.

    >>> import jax, jbsa
    >>> x, values = jbsa.anneal(jax.random.key(0), jbsa.problems.maxcut(3, [(0, 1), (1, 2)]), num_chains=8)
    >>> x.shape, int(values.max())
    ((8, 3), 2)
    """
    with_terms(problem, "annealing")
    key, count = checks.prng_key("key", key), checks.whole("num_chains", num_chains)
    length = 1000 if num_sweeps is None else checks.whole("num_sweeps", num_sweeps, 1, 2**31 - 1)
    if betas is not None:
        betas = checked_betas(jax.vmap(betas)(jnp.arange(length)) if callable(betas) else betas, num_sweeps and length)
        length = len(betas)
    starts, fixed = given_starts(x0, problem.domain, count), clamp_of(clamp, problem.domain)
    x, values = final_states(key, problem, count, length, betas, starts, fixed)
    if problem.space is not None:
        labelled = problem.space.form != "indices" and not checks.is_traced(x)
        x = problem.space.decode(x) if labelled else problem.space.traced_form(x)
    return x, values


def final_states(
    key: Array,
    problem: Problem,
    count: int,
    length: int,
    betas: Any,
    starts: Any,
    clamp: Clamp | None,
    rule: Rule = metropolis,
    knots: Array | None = None,
) -> tuple[Array, Array]:
    """`anneal` on checked arguments and indices. `knots` are the `default_knots`, if the caller has them."""

    def chains(problem: Problem) -> tuple[Array, Array]:
        default = None if betas is not None else default_knots(problem, clamp) if knots is None else knots
        return _spread(_Job(key, problem, betas, default, starts, clamp), rule, count, length)

    return problem.precisely(chains, key, betas, starts, clamp)


def checked_betas(betas: Any, length: int | None) -> Any:
    betas = jnp.asarray(betas) if checks.is_traced(betas) else np.array(betas, float)
    if betas.ndim != 1 or not betas.size or length not in (None, len(betas)):
        raise ValueError(f"betas must hold one number for each of num_sweeps sweeps, not shape {betas.shape}")
    if not checks.is_traced(betas) and not (betas >= 0).all():
        raise ValueError("betas must not be negative or NaN")
    return betas


def _spread(job: _Job, rule: Rule, count: int, length: int) -> tuple[Array, Array]:
    if platform.under_trace(job):
        return _anneal(rule, None, count, count, length, job, np.zeros(1, np.int32))
    mesh = devices.all_devices()
    parts = mesh.size if mesh else max(min(platform.num_threads(), count // WINDOW), 1)
    share = count if parts == 1 else -(-count // (parts * WINDOW)) * WINDOW
    firsts = np.arange(parts, dtype=np.int32) * share
    if mesh or parts == 1:
        return _anneal(rule, mesh, share, count, length, job, firsts)
    program = _anneal.ahead_of_time(rule, None, share, count, length, job, firsts[:1])
    x, values = zip(*devices.side_by_side(program, ((job, at) for at in firsts[firsts < count, None])), strict=True)
    return jnp.concatenate(x)[:count], jnp.concatenate(values)[:count]


@compiled(0, 1, 2, 3, 4, options=platform.SMALL_KERNELS)
def _anneal(
    rule: Rule, mesh: Mesh | None, share: int, count: int, length: int, job: _Job, firsts: Array
) -> tuple[Array, Array]:
    """The first `count` of `share` chains on each device, which are numbered from its entry of `firsts`."""

    def ends(job: _Job, first: Array) -> Array:
        # Without the barrier, XLA would spend seconds folding a problem that the caller's jit has captured.
        key, problem, betas, knots, starts, clamp = lax.optimization_barrier(lax.stop_gradient(job))
        x = random_points(key, problem.domain, share, (first[0], count))
        if starts is not None:
            x = starts[(first[0] + jnp.arange(share, dtype=jnp.int32)) % len(starts)]
        x, clamped = (x, None) if clamp is None else (clamp.apply(x), clamp.mask)

        def schedule(index: Array) -> Heat:
            if betas is None:
                return heat_at(knots, length, index)
            return Heat(1 / betas.astype(float)[index], (index + 1).astype(jnp.float32) / length)

        def swept(target: Target, x: Array, done: int, end: int) -> Array:
            kernel = annealing(target, rule, schedule, count, clamped, (first[0], count))
            return kernel.position(kernel.run(key, kernel.init(x, done=done), end - done))

        # Rounded weights are quicker, but the last word goes to the true ones, however small they are.
        rough, exact = problem.target(rough=True), problem.target()
        if betas is None:
            return descend(exact, swept(rough, x, 0, length), clamped)
        if rough.dtype == exact.dtype:
            return swept(exact, x, 0, length)
        return swept(exact, swept(rough, x, 0, length - 1), length - 1, length)

    def with_values(job: _Job, first: Array) -> tuple[Array, Array]:
        x = ends(job, first)
        return x, job.problem.at(x)

    return take(devices.spread(mesh, with_values, job, firsts), slice(count))
