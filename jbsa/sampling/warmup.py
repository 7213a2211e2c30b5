"""The guided sampler's warm-up: learn a model, test it where the chains are, weigh the kinds of step, and freeze."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jbsa.core import scores
from jbsa.core.space import Space
from jbsa.learning.surrogate import Hypergraph
from jbsa.learning.table import fit_scores
from jbsa.sampling.guide import Guide
from jbsa.sampling.guided import PLAIN, Guided, GuidedChains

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


def log_size(num_warmup: int, num_chains: int) -> int:
    rows = max(_STAGE_SHARE * num_warmup * num_chains, 512)
    return min(2 ** math.ceil(math.log2(rows)), _MOST_ROWS)


def warm_up(
    key: Array, advance: Advance, sampler: Guided, state: GuidedChains, steps: int, learning: Learning | None
) -> tuple[Guided, GuidedChains]:
    """`advance(stage, sampler, state, steps)` takes warm-up steps. Without `learning`, the sampler's guide is kept."""
    if learning is not None:
        space, stage = learning.space, int(_STAGE_SHARE * steps)
        exploring = min(stage, -(-sampler.log_size // len(state.x)))
        state = advance(0, dataclasses.replace(sampler, shares=EXPLORING), state, exploring)
        graph = _fit(key, space, *jax.device_get(state.log[:2]))
        sampler = dataclasses.replace(sampler, guide=learning.guide_of(graph))
        state = advance(1, sampler, _cleared(state), stage)
        sampler = dataclasses.replace(
            sampler, guide=learning.guide_of(_checked(key, space, graph, state, learning.beta))
        )
        steps -= exploring + stage
    state = advance(2, sampler, _cleared(state), steps)
    # Where the model is poor its walks are refused, and plain moves get nearly all the steps.
    tries, distance = jax.device_get((state.log.tries, state.log.distance))
    reach = (distance / np.maximum(tries, 1)) ** 2 + 1e-9 * (np.arange(len(tries)) == PLAIN)
    shares = reach / reach.sum() + _LEAST_SHARES if steps else TESTING
    return dataclasses.replace(sampler, shares=(shares / shares.sum()).astype(np.float32)), state


def _cleared(state: GuidedChains) -> GuidedChains:
    log = jax.tree.map(np.zeros_like, state.log)
    return state._replace(log=log._replace(scores=log.scores + scores.INVALID))


def _fit(key: Array, space: Space, x: np.ndarray, told: np.ndarray) -> Hypergraph | None:
    return fit_scores(key, space, x, told, may_multiply=False) if scores.is_valid(told).sum() >= 8 else None


def _checked(key: Array, space: Space, graph: Hypergraph | None, state: GuidedChains, beta: float) -> Hypergraph | None:
    """The model, or one fitted to the points near the chains if it is poor there and the new one is better."""
    x, told = jax.device_get(state.log[:2])
    valid, values = scores.is_valid(told), scores.decode(told, np.float64, np)
    if not valid.any() or beta == 0:
        return graph
    near = valid & (values >= min(values.max() - _FAR_BELOW / beta, np.median(values[valid])))
    error = np.std(
        beta * (values[near] - values.max() - (0 if graph is None else graph.at_indices(x[near]) - graph.offset))
    )
    if error < _GOOD_ENOUGH:
        return graph
    local = _fit(key, space, x, np.where(near[:, None], told, scores.INVALID))
    better = local is not None and (1 - local.accuracy) * np.var(beta * (values[near] - values.max())) < error**2
    return local if better else graph
