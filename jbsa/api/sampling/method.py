"""The choice of a method, and the warm-up of each."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.api.sampling import gradient_warmup, guided_warmup
from jbsa.api.sampling.driver import Driver, TracedDriver
from jbsa.core.compiled import compiled
from jbsa.core.jax_compat import work_of
from jbsa.mcmc.moves import plain_moves
from jbsa.mcmc.proposals import Proposal
from jbsa.mcmc.samplers import gradient
from jbsa.mcmc.samplers.guided import Guided
from jbsa.mcmc.samplers.metropolis import Metropolis
from jbsa.mcmc.samplers.sampler import Points, Sampler
from jbsa.mcmc.samplers.sweeps import Sweeps
from jbsa.mcmc.samplers.tempering import TunedTempering
from jbsa.models.hyperedges.guide import Guide, guide_of
from jbsa.models.hyperedges.priors import check_fits
from jbsa.models.hypergraph import Hypergraph
from jbsa.problems import Problem
from jbsa.problems.base import with_terms
from jbsa.problems.counted import counted
from jbsa.space.space import Space

METHODS = ("auto", "exact", "sweeps", "gradient", "guided", "metropolis", "tempering")
_MOST_GUIDED = 512  # past this many single changes, a model costs more time than it is likely to repay
_MOST_MISSED = 0.25  # of the variance of single flips' gains, for a gradient to be preferred to a model
_LEAST_TRIAL = 64  # warm-up steps, to find out whether a gradient pays
_MOVES_WORK = 2**20  # array elements that one chain's step of plain moves on a `Problem` may read
_STEP_OVERHEAD = 2000  # in operations on array elements, as are the next two
_OVERHEAD_A_VARIABLE = 10
_SWEEP_LANES = 4


class Running(NamedTuple):
    """Chains after their warm-up."""

    name: str
    sampler: Sampler
    state: Any


@dataclasses.dataclass
class Setting:
    """What a call of `sample` is about."""

    fun: Any
    args: tuple[Any, ...]
    vectorized: bool
    space: Space
    beta: Any
    driver: Driver
    num_warmup: int

    @property
    def plain(self) -> Metropolis:
        return Metropolis(
            density=self.driver.density, proposal=plain_moves(self.space, self.driver.density.restriction)
        )

    @property
    def has_terms(self) -> bool:
        return isinstance(self.fun, Problem) and self.fun.sweep_work > 0

    @functools.cached_property
    def swept(self) -> Problem | None:
        """The problem as sweeps see it, if they can."""
        if not self.has_terms or self.driver.host is not None:
            return None
        ones = self.driver.density.restriction.ones
        return self.fun if ones is None else counted(self.fun, ones)

    @property
    def can_sweep(self) -> bool:
        return self.swept is not None

    @property
    def can_learn(self) -> bool:
        size = int((self.space.sizes - 1).sum())
        free = self.driver.density.restriction.ones is None and not self.has_terms
        enough = size <= _MOST_GUIDED and self.num_warmup * self.driver.num_chains >= 10 * (size + 10)
        return free and enough and not isinstance(self.driver, TracedDriver)

    def guide_of(self, graph: Hypergraph | None, sign: int = 1) -> Guide:
        return guide_of(graph, self.space, self.driver.density.restriction.clamp, sign * self.beta)

    def moves_of(self, sampler: Sampler) -> int:
        """Each plain move evaluates a whole `Problem`, so a step on a large one has fewer than `n`."""
        if (
            not isinstance(self.fun, Problem)
            or self.driver.host
            or not isinstance(sampler, Metropolis | TunedTempering)
            or sampler.reads_terms
        ):
            return 1
        return int(np.clip(_MOVES_WORK // self._evaluation_work, 1, self.space.n))

    def step_work(self, sampler: Sampler, moves: int | None = None) -> int:
        if isinstance(sampler, Sweeps):
            plain = 0 if sampler.moves is None else sampler.num_moves * self.step_work(self.plain, 1)
            return sampler.problem.sweep_work // _SWEEP_LANES + _OVERHEAD_A_VARIABLE * self.space.n + plain
        slope = work_of(sampler.slope.code.jaxpr) if isinstance(sampler, gradient.Gradient) else 0
        return (moves or self.moves_of(sampler)) * (self._evaluation_work + slope + _STEP_OVERHEAD)

    @property
    def _evaluation_work(self) -> int:
        objective = self.driver.objective
        own = 0 if objective.fun is None else work_of(objective.fun.code.jaxpr) // (objective.rows or 1)
        return own + _OVERHEAD_A_VARIABLE * self.space.n


def sampler_of(setting: Setting, method: Any) -> Sampler:
    """For any method but "auto" and "exact"."""
    if isinstance(method, Proposal):
        return Metropolis(density=setting.driver.density, proposal=method)
    if isinstance(method, Hypergraph) or method == "guided":
        return _guided(setting, method if isinstance(method, Hypergraph) else None)
    if method == "gradient":
        return _gradient(setting)
    if method == "sweeps":
        problem = with_terms(setting.fun, 'method "sweeps"')
        if not setting.can_sweep:
            raise ValueError('method "sweeps" needs jit=True, and cannot keep num_ones for this problem; use "auto"')
        return _sweeps(setting, setting.swept is not problem)
    if method == "tempering":
        return TunedTempering.of(_sweeps(setting, True) if setting.can_sweep else setting.plain)
    return setting.plain


def _sweeps(setting: Setting, with_plain: bool) -> Sweeps:
    """Where flips may be stuck, the plain moves are as many as in a step of "metropolis"."""
    problem, stuck = jax.lax.stop_gradient(setting.swept.on_device()), not setting.fun.flips_connect  # type: ignore[union-attr]
    moves = setting.plain.proposal if with_plain or stuck else None
    count = setting.moves_of(setting.plain) if stuck else 1
    return Sweeps(density=setting.driver.density, problem=problem, moves=moves, num_moves=count)


def start(key: Array, setting: Setting, name: str, sampler: Sampler, points: Points, steps: int) -> Running:
    """Warm up chains that begin at these points."""
    setting.driver.moves = setting.moves_of(sampler)
    return warm(
        key, setting, Running(name, sampler, _init(sampler.without_function, Points(points.x, points.outcomes))), steps
    )


def warm(key: Array, setting: Setting, running: Running, steps: int) -> Running:
    (name, sampler, state), driver = running, setting.driver
    if isinstance(sampler, gradient.Gradient):
        return Running(name, *gradient_warmup.warm_up(key, driver, sampler, state, steps))
    if not isinstance(sampler, Guided):
        return Running(name, sampler, driver.advance(key, sampler, state, steps))
    fit_key, key = jax.random.split(key)

    def advance(stage: int, sampler: Sampler, state: Any, steps: int) -> Any:
        return driver.advance(jax.random.fold_in(key, stage), sampler, state, steps)

    learning = guided_warmup.Learning(setting.space, setting.beta, setting.guide_of) if name == "guided" else None
    return Running(name, *guided_warmup.warm_up(fit_key, advance, sampler, state, steps, learning))


def start_automatically(key: Array, setting: Setting, points: Points) -> Running:
    """Sweeps on known terms; otherwise a gradient that tells the truth, a learned model, any gradient, plain moves."""
    (test_key, key), driver, steps = jax.random.split(key), setting.driver, setting.num_warmup
    if setting.can_sweep:
        running = start(key, setting, "sweeps", sampler_of(setting, "sweeps"), points, max(steps - 1, 0))
        if not steps:
            return running
        state = driver.advance(test_key, running.sampler, running.state, 1)
        if isinstance(driver, TracedDriver) or (state.x != running.state.x).any():
            return running._replace(state=state)
        # No chain moves. Penalties may be the cause, which exchanges get around.
        return start(test_key, setting, "metropolis", setting.plain, state, steps)
    sloped = _gradient_if_any(setting) if steps >= _LEAST_TRIAL and not isinstance(driver, TracedDriver) else None
    if sloped is not None and setting.can_learn:
        rounds = gradient_warmup.probes_for(steps)
        missed, steps = gradient_warmup.calibrated(test_key, driver, sloped, points, rounds)[1], steps - rounds
        sloped = sloped if missed <= _MOST_MISSED else None
    if sloped is not None:
        running = start(key, setting, "gradient", sloped, points, steps)
        if gradient.pays(running.state):
            return running
        key, points = test_key, Points(running.state.x, running.state.outcomes)
    name = "guided" if setting.can_learn else "metropolis"
    return start(key, setting, name, sampler_of(setting, name), points, steps)


def _guided(setting: Setting, graph: Hypergraph | None) -> Guided:
    space, driver = setting.space, setting.driver
    if isinstance(driver, TracedDriver):
        raise ValueError("guided sampling tunes itself on the host, so it cannot be traced; choose another method")
    if graph is not None:
        check_fits("method", graph, space)
    guide = setting.guide_of(graph, 1 if driver.objective.sense == "max" else -1)
    ring_size = guided_warmup.ring_size(setting.num_warmup, driver.num_chains)
    return Guided(
        density=driver.density,
        moves=setting.plain.proposal,
        guide=guide,
        sizes=space.sizes,
        shares=jnp.asarray(guided_warmup.TESTING),
        ring_size=ring_size,
    )


def _gradient(setting: Setting) -> gradient.Gradient:
    space, clamp = setting.space, setting.driver.density.restriction.clamp
    if setting.driver.host is not None or space.form != "bits" or isinstance(setting.fun, Problem):
        raise ValueError('method "gradient" needs a JAX function of n bits, with jit=True')
    try:
        slope = gradient.slope_of(setting.fun, space.n, setting.args, setting.vectorized)
    except Exception as error:  # a function that is written for Booleans may fail in any way
        raise ValueError(f'method "gradient" needs a function that JAX can differentiate at floats: {error}') from error
    free = np.ones(space.n, bool) if clamp is None else ~clamp.mask
    line = np.array([[1, 0], [1, 0]], np.float32)
    return gradient.Gradient(
        density=setting.driver.density,
        moves=setting.plain.proposal,
        slope=jax.lax.stop_gradient(slope),
        line=line,
        free=free,
    )  # type: ignore


def _gradient_if_any(setting: Setting) -> gradient.Gradient | None:
    try:
        return _gradient(setting) if setting.driver.density.restriction.ones is None else None
    except ValueError:
        return None


@compiled(large=True, options=None)
def _init(sampler: Sampler, points: Points) -> Any:
    return sampler.init(points)
