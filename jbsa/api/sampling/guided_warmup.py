"""The guided sampler's warm-up: learn a model, test it where the chains are, weigh the kinds of step, and freeze."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jbsa.data.outcomes import Outcomes
from jbsa.mcmc.samplers.guided import PLAIN, Guided, GuidedChains
from jbsa.models.fit import fit_outcomes
from jbsa.models.hyperedges.guide import Guide
from jbsa.models.hypergraph import Hypergraph
from jbsa.space.domain import Domain
from jbsa.space.space import Space

_STAGE_SHARE = 0.3
_MOST_ROWS = 4096
_GOOD_ENOUGH = 0.3  # the deviation of a model's error, in log density
_FAR_BELOW = 12  # log density under the best; a point further down says little about where the chains will be
EXPLORING = np.array([1, 0, 0, 0], np.float32)
TESTING = np.array([0.04, 0.36, 0.3, 0.3], np.float32)
_LEAST_SHARES = np.array([0, 0.1, 0.02, 0.02], np.float32)

Advance = Callable[[int, Guided, GuidedChains, int], GuidedChains]


class Learning(NamedTuple):
    space: Space
    beta: float
    guide_of: Callable[[Hypergraph | None], Guide]


def ring_size(num_warmup: int, num_chains: int) -> int:
    rows = max(_STAGE_SHARE * num_warmup * num_chains, 512)
    return min(2 ** math.ceil(math.log2(rows)), _MOST_ROWS)


def warm_up(
    key: Array, advance: Advance, sampler: Guided, state: GuidedChains, steps: int, learning: Learning | None
) -> tuple[Guided, GuidedChains]:
    """`advance(stage, sampler, state, steps)` takes warm-up steps. Without `learning`, the sampler's guide is kept."""
    if learning is not None:
        space, stage = learning.space, int(_STAGE_SHARE * steps)
        exploring = min(stage, -(-sampler.ring_size // len(state.x)))
        state = advance(0, dataclasses.replace(sampler, shares=EXPLORING), state, exploring)
        graph = _fit(key, space, *_evaluations(state))
        sampler = dataclasses.replace(sampler, guide=learning.guide_of(graph))
        state = advance(1, sampler, _cleared(state), stage)
        sampler = dataclasses.replace(
            sampler, guide=learning.guide_of(_checked(key, space, graph, state, learning.beta))
        )
        steps -= exploring + stage
    state = advance(2, sampler, _cleared(state), steps)
    # Where the model is poor its walks are refused, and plain moves get nearly all the steps.
    tries, distance = jax.device_get((state.experience.tries, state.experience.distance))
    reach = (distance / np.maximum(tries, 1)) ** 2 + 1e-9 * (np.arange(len(tries)) == PLAIN)
    shares = reach / reach.sum() + _LEAST_SHARES if steps else TESTING
    return dataclasses.replace(sampler, shares=(shares / shares.sum()).astype(np.float32)), state


def _cleared(state: GuidedChains) -> GuidedChains:
    blank = jax.tree.map(np.zeros_like, state.experience)
    return state._replace(experience=blank._replace(outcomes=Outcomes.invalid(len(blank.x))))


def _evaluations(state: GuidedChains) -> tuple[np.ndarray, Outcomes]:
    return np.asarray(state.experience.x), state.experience.outcomes.on_host()


def _fit(key: Array, space: Space, x: np.ndarray, told: Outcomes) -> Hypergraph | None:
    if told.is_valid.sum() < 8:
        return None
    return fit_outcomes(key, space, Domain.of(space).to_rows(x), told, may_multiply=False)


def _checked(key: Array, space: Space, graph: Hypergraph | None, state: GuidedChains, beta: float) -> Hypergraph | None:
    """The model, or one fitted to the points near the chains if it is poor there and the new one is better."""
    x, told = _evaluations(state)
    valid, values = told.is_valid, told.values(np.float64)
    if not valid.any() or beta == 0:
        return graph
    near = valid & (values >= min(values.max() - _FAR_BELOW / beta, np.median(values[valid])))
    error = np.std(
        beta * (values[near] - values.max() - (0 if graph is None else graph.at_indices(x[near]) - graph.offset))
    )
    if error < _GOOD_ENOUGH:
        return graph
    local = _fit(key, space, x, told.where(near))
    better = local is not None and (1 - local.accuracy) * np.var(beta * (values[near] - values.max())) < error**2
    return local if better else graph
