"""`sample`."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.api.sampling import exact, lengths
from jbsa.api.sampling.driver import Driver, TracedDriver
from jbsa.api.sampling.memory import check_room
from jbsa.api.sampling.method import METHODS, Running, Setting, sampler_of, start, start_automatically, warm
from jbsa.api.sampling.samples import MAX_RHAT, Samples
from jbsa.api.sampling.support import find_support, refuse_nothing
from jbsa.core import checks, devices, platform
from jbsa.core.compiled import compiled
from jbsa.core.pytrees import lenient
from jbsa.data.outcomes import Outcomes
from jbsa.drivers.host_objective import HostObjective
from jbsa.drivers.objective import objective_of, total_violation
from jbsa.drivers.progress import progress_bar
from jbsa.drivers.width import widening
from jbsa.mcmc.proposals import Proposal
from jbsa.mcmc.samplers.sampler import Beta, Points
from jbsa.mcmc.samplers.tempering import RUNGS
from jbsa.mcmc.starts import Restriction, given_starts, restriction_of
from jbsa.mcmc.sweep_rng import random_points
from jbsa.models.hypergraph import Hypergraph
from jbsa.problems.base import Problem, checked, in_its_precision
from jbsa.space.space import Space

_MOST_STEPS = 2**31 - 1
_WORTH_LISTING = 10  # times the evaluations that chains would make, if they are compiled
_GROWING = ("auto", "sweeps", "gradient")


@in_its_precision
@widening
def sample(
    logdensity: Callable[..., Any],
    n: int | Space | None = None,
    *,
    args: tuple[Any, ...] = (),
    method: str | Proposal | Hypergraph = "auto",
    num_chains: int = 16,
    num_draws: int = 1000,
    num_warmup: int | None = None,
    thin: int | None = None,
    beta: float | Array = 1.0,
    seed: int | Array = 0,
    x0: Any = None,
    clamp: Mapping[Any, Any] | None = None,
    num_ones: int | tuple[int | None, int | None] | None = None,
    jit: bool = True,
    vectorized: bool = False,
    progress: bool | None = None,
) -> Samples:
    """Draw points with probability proportional to `exp(beta * logdensity(x, *args))`.

    A step proposes one move for each chain. On a `Problem` under jit it is a sweep. The call may be traced.

    Args:
        logdensity: Takes one point and returns a real scalar. NaN and infinities mean zero density.
            A `Problem` is sampled in its own sense, with zero density where it is infeasible.
        n: The number of bits, or a `Space`. A `Problem` needs none.
        args: Extra arguments. They are traced, so new data of the same shape does not recompile.
        method: "auto", "exact", "sweeps", "gradient", "guided", "metropolis", "tempering", a proposal from
            `jbsa.chains`, or a `Hypergraph` of `logdensity` to be guided by.
        num_chains: The number of chains.
        num_draws: The draws kept from each chain.
        num_warmup: The steps discarded first; 500 by default.
        thin: The steps from one draw to the next; 1 by default. If neither is given, "auto", "sweeps" and "gradient"
            raise both until the chains mix, within a limit on their work.
        beta: The inverse temperature.
        seed: An integer or a PRNG key.
        x0: Starts, (n,) or (k, n), which the chains take in turn. By default they are uniformly random.
        clamp: Variables that are held at given values, such as `{0: True}`: the draws are conditional on them.
        num_ones: Draw only points with exactly this many ones, or with (least, most).
        jit: If False, `logdensity` is any Python function and gets NumPy arrays.
        vectorized: If True, `logdensity` takes a (batch, n) array and returns one value a row.
        progress: Show a progress bar. The default shows one for a long run on a terminal or in a notebook.

    Returns:
        The draws and their diagnostics. Print it, or check `mixed`, before you trust them.

    Raises:
        ValueError: If no point of positive density is found, or the draws cannot fit in memory.

    Example:
        >>> import jbsa
        >>> samples = jbsa.sample(lambda x: 2.2 * x[0] - 2.2 * x[1], 2)
        >>> samples.draws.shape, samples.marginals.round(1).tolist(), samples.mixed
        ((16, 1000, 2), [0.9, 0.1], True)
    """
    checks.function("logdensity", logdensity)
    space, key = _space_of(logdensity, n), checks.prng_key("seed", seed)
    shape = checks.whole("num_chains", num_chains), checks.whole("num_draws", num_draws)
    name = "proposal" if isinstance(method, Proposal) else "hypergraph" if isinstance(method, Hypergraph) else None
    name = name or checks.one_of("method", method, METHODS)
    grows = num_warmup is None and thin is None and name in _GROWING
    num_warmup = checks.whole("num_warmup", lengths.WARMUP if num_warmup is None else num_warmup, 0)
    thin = checks.whole("thin", 1 if thin is None else thin)
    beta = checks.real("beta", beta, 0, sys.float_info.max)
    check_room(*shape, space, shape[0] * (RUNGS if name == "tempering" else 1))
    steps = checks.whole("num_warmup + num_draws * thin", num_warmup + shape[1] * thin, 1, _MOST_STEPS)
    restriction, starts = restriction_of(clamp, num_ones, space), given_starts(x0, space, shape[0])
    objective = objective_of(logdensity, space, args=args, vectorized=vectorized, jit=jit, batch_size=shape[0])
    traced = platform.under_trace(key, objective, beta, restriction, starts)
    if traced and (not jit or progress):
        raise ValueError(
            f"{'progress' if jit else 'jit=False'} needs the host, so call sample outside jit, vmap and scan"
        )
    objective = lax.stop_gradient(objective) if traced else dataclasses.replace(objective, mesh=devices.all_devices())
    host = None
    if not jit:
        labels = None if space.form == "bits" else space
        host = HostObjective(logdensity, total_violation(logdensity, None), args, vectorized, space=labels)

    points = exact.count_points(exact.free_sizes(space, restriction))
    with progress_bar(False if traced else progress, steps, "steps") as bar:
        driver = (TracedDriver if traced else Driver)(objective, host, Beta.of(beta), restriction, shape[0], bar)
        setting = Setting(logdensity, args, vectorized, space, beta, driver, num_warmup)
        few = points <= min((_WORTH_LISTING if jit else 1) * shape[0] * steps, exact.MOST_POINTS)
        if name == "exact" or (name == "auto" and few):
            return _listed(key, setting, shape, points)
        warm_key, draw_key = jax.random.split(key)
        running = _warmed(warm_key, setting, name, method, starts, steps)
        if grows and jit and not traced:
            return _until_mixed(draw_key, setting, running, shape[1], name == "auto")
        return _drawn(draw_key, setting, running, shape[1], thin)[1]


def _space_of(logdensity: Any, n: int | Space | None) -> Space:
    """A problem over a `Space` brings it along, so its number of variables will do."""
    if n is None:
        return checked(logdensity, "; for a function, pass n too").domain
    space, own = Space.of(n), logdensity.space if isinstance(logdensity, Problem) else None
    if own is not None and space not in (own, Space(own.n)):
        raise ValueError(f"n is {n!r}, but the problem is over {own!r}")
    return own or space


@lenient
def _listed(key: Array, setting: Setting, shape: tuple[int, int], count: float) -> Samples:
    driver, space = setting.driver, setting.space
    x, told = exact.draw_exactly(key, space, driver, shape)
    if not isinstance(driver, TracedDriver):
        x, told = jax.device_get((x, told))
        refuse_nothing(told, int(count))
    return _samples(setting, x, told, np.ones(shape[0]), int(count) if driver.host is None else driver.nfev, "exact")


@lenient
def _warmed(key: Array, setting: Setting, name: str, method: Any, starts: Any, steps: int) -> Running:
    (start_key, seek_key, key), driver = jax.random.split(key, 3), setting.driver
    sampler = None if name == "auto" else sampler_of(setting, method)
    driver.moves = setting.moves_of(setting.plain)
    sweeps = setting.can_sweep if sampler is None else sampler.reads_terms
    checks.whole("num_warmup + num_draws * thin", steps, 1, _MOST_STEPS // (1 if sweeps else driver.moves))
    x = _starts(setting.space, driver.num_chains, start_key, starts, driver.density.restriction)
    points = find_support(seek_key, driver, setting.space, x)
    if sampler is None:
        return start_automatically(key, setting, points)
    return start(key, setting, name, sampler, points, setting.num_warmup)


@compiled(0, 1)
def _starts(space: Space, chains: int, key: Array, given: Array | None, restriction: Restriction) -> Array:
    x = random_points(key, space, chains) if given is None else given[jnp.arange(chains) % len(given)]
    return restriction.repair(key, x)


@lenient
def _drawn(key: Array, setting: Setting, running: Running, num_draws: int, thin: int) -> tuple[Running, Samples]:
    state, record = setting.driver.draw(key, running.sampler, running.state, num_draws, thin)
    acceptance = record.tally.accepted / record.tally.evaluated.clip(1)
    x, told = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), record.draws)
    return running._replace(state=state), _samples(
        setting, x, told, acceptance, setting.driver.nfev, running.name, thin
    )


def _until_mixed(key: Array, setting: Setting, running: Running, num_draws: int, may_switch: bool) -> Samples:
    """Draws that have not mixed become warm-up for thinner ones."""
    thin, most = 1, lengths.most_thin(setting.step_work(running.sampler), setting.driver.num_chains, num_draws)
    while True:
        key, draw_key, warm_key = jax.random.split(key, 3)
        running, samples = _drawn(draw_key, setting, running, num_draws, thin)
        if running.name == "guided" or not samples.largest_rhat > MAX_RHAT:
            return samples
        if (further := lengths.longer(thin, samples.largest_rhat, most)) is not None:
            del samples
            thin, running = further, warm(warm_key, setting, running, lengths.WARMUP * further // 4)
        elif may_switch and setting.can_learn and most > 1:
            points = Points(running.state.x, running.state.outcomes)
            thin, running = 1, start(warm_key, setting, "guided", sampler_of(setting, "guided"), points, lengths.WARMUP)
        else:
            return samples


def _samples(setting: Setting, x: Any, told: Outcomes, acceptance: Any, nfev: Any, name: str, thin: int = 1) -> Samples:
    space = None if setting.space.form == "bits" else setting.space
    draws = x if space is None else x.astype(np.int32)
    return Samples(draws, cast(np.ndarray, setting.driver.values(told)), acceptance, nfev, name, thin, space)
