"""Expected improvement under the Gaussian process: its formula, its maximisation, and the choice of a batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jbsa.core.hash_rng import HashRng
from jbsa.core.indexing import entry, with_rows
from jbsa.core.linalg import dot
from jbsa.core.pytrees import concatenate, take
from jbsa.core.types import Count, Flag, Key, Mask, Rows, Scalar
from jbsa.models import gp
from jbsa.models.gp import INFEASIBILITY, VALUE, Posterior, Window
from jbsa.search.sources.mutation import changed, highest
from jbsa.search.sources.source import ROUND, Offer
from jbsa.space.domain import Domain

_PARENTS = 16
_MOST_GENERATIONS = 10  # and no more than the root of the number of columns
_FINALISTS = 256
_LATEST = 16  # rows, of which half should be feasible
_LAST_RESORT = 1000  # what a cautious search takes off the log score of a row that it expects to fail
_LOG_ROOT_TWO_PI = 0.9189385
_GREED = np.array([0, 2, 8, 32], np.float32)  # how strongly a child's changes follow the slopes; 0 is blind
# One entry for each child of a parent: it changes every column whose odds are within this factor of the best column's.
_REACH = np.array([1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 6, 12], np.float32)


class Candidates(NamedTuple):
    """Rows, and their `log_expected_improvement`."""

    rows: Rows
    scores: Float[Array, " rows"]


class Goal(NamedTuple):
    """What a round of rows is chosen for.

    Attributes:
        threshold: The value to improve on: the incumbent's, plus a margin.
        is_cautious: Whether rows that are expected to fail, or to break a constraint, come after all others.
    """

    posterior: Posterior
    threshold: Scalar
    is_cautious: Flag


def goal_of(key: Key, posterior: Posterior, domain: Domain, window: Window) -> Goal:
    """Aim higher while the best row stays the same, and take care while most rows are infeasible.

        margin = u * min(rows since the best / neighbours of a row, 1) * the prior deviation,  u ~ Uniform(0, 1)

    Plain expected improvement spends its rows on tiny gains around a local optimum. As many fruitless rows as a row
    has neighbours are the sign of one, and a margin then favours rows that might gain much.
    """
    age = window.is_told.sum() - jnp.cumsum(window.is_told)  # the told rows after each one
    rows_since_best = age[jnp.where(window.may_be_best, window.y, -jnp.inf).argmax()].astype(jnp.float32)
    fraction = HashRng(key).uniform(1)[0] * jnp.minimum(rows_since_best / domain.num_neighbours, 1)
    margin = fraction * jnp.sqrt(posterior.amplitude[VALUE])
    is_latest = window.is_told & (age < _LATEST)
    return Goal(posterior, posterior.incumbent + margin, 2 * (is_latest & window.may_be_best).sum() < is_latest.sum())


def log_expected_improvement(
    goal: Goal, mean: Float[Array, "rows 2"], variance: Float[Array, " rows"]
) -> Float[Array, " rows"]:
    """log E[max(f - threshold, 0)], plus the log of the chance that the row is valid and feasible."""
    deviations = jnp.sqrt(jnp.maximum(variance, 1e-6)[:, None] * goal.posterior.amplitude)
    is_expected_to_fail = mean[:, INFEASIBILITY] > 0
    z = (mean[:, VALUE] - goal.threshold) / deviations[:, VALUE]
    # Values often soar past a constraint, and would outweigh the small chance that it holds there.
    z = jnp.where(is_expected_to_fail, jnp.minimum(z, -1), z)
    log_density = -z * z / 2 - _LOG_ROOT_TWO_PI
    near = jnp.log(jnp.maximum(z * lax.erfc(-z / 2**0.5) / 2 + jnp.exp(log_density), 1e-30))
    far = log_density - jnp.log(z * z + 3)  # the asymptote, where float32 would cancel to nothing
    improvement = jnp.log(deviations[:, VALUE]) + jnp.where(z > -4, near, far)

    risk = jnp.minimum(mean[:, INFEASIBILITY] / deviations[:, INFEASIBILITY], 1e6)
    log_feasible = jax.nn.log_sigmoid(-1.6 * risk) - jnp.maximum(risk, 0) ** 2 / 2  # close to log Φ(-risk)
    return jnp.fmax(improvement + log_feasible - _LAST_RESORT * (goal.is_cautious & is_expected_to_fail), -1e30)


def score(goal: Goal, domain: Domain, rows: Rows) -> Float[Array, " rows"]:
    prediction = gp.predict(goal.posterior, domain, rows)
    return log_expected_improvement(goal, prediction.mean, prediction.variance)


def maximise(key: Key, goal: Goal, domain: Domain, window: Window) -> Candidates:
    """Every row that a short evolution tries. It starts from the best rows of the window, and from uniform rows.

    Some children are mutated blindly. Others follow the slope of the posterior mean, which matters when there are
    too many single changes to try.
    """
    count = _PARENTS * len(_REACH)
    greed = np.resize(_GREED, (count, 1))
    log_reach = np.log(np.repeat(_REACH, _PARENTS))[:, None]
    parent = (np.arange(count) + np.arange(count) // _PARENTS) % _PARENTS

    def generation(parents: Candidates, index: Count) -> tuple[Candidates, Candidates]:
        rng = HashRng(key, index)
        rows = parents.rows[parent]
        others = domain.mutate(rng, rows)
        slopes = gp.slopes(goal.posterior, domain, parents.rows)[parent]
        gains = domain.by_column(slopes * (domain.features(others) - domain.features(rows)))
        appeal = gains * greed / (abs(gains).max(1, keepdims=True) + 1e-20) + rng.gumbel(*rows.shape)
        rows = changed(domain, rows, others, appeal, highest(domain, appeal) - log_reach)
        is_uniform = (index == 0) & (np.arange(count) >= count // 2)[:, None]
        rows = jnp.where(is_uniform, domain.sample(rng, count), rows)
        children = Candidates(rows, score(goal, domain, rows))

        everyone = concatenate(parents, children)
        is_repeat = jnp.tril(everyone.scores[:, None] == everyone.scores, -1).any(1)
        return take(everyone, lax.top_k(jnp.where(is_repeat, -jnp.inf, everyone.scores), _PARENTS)[1]), children

    leaders = window.rows[lax.top_k(jnp.where(window.may_be_best, window.y, -jnp.inf), _PARENTS)[1]]
    start = Candidates(leaders, jnp.full(_PARENTS, -jnp.inf, jnp.float32))
    num_generations = min(round(domain.width**0.5), _MOST_GENERATIONS)
    _, tried = lax.scan(generation, start, jnp.arange(num_generations, dtype=jnp.int32))
    return Candidates(tried.rows.reshape(-1, domain.width), tried.scores.ravel())


class _Picks(NamedTuple):
    """A batch in the making.

    Attributes:
        turn: At which each finalist was picked; `ROUND` if it has not been.
        factors: The rows of the Cholesky factor of the finalists' covariance, one for each pick.
    """

    turn: Int[Array, " finalists"]
    variance: Float[Array, " finalists"]
    factors: Float[Array, "picks finalists"]


def pick(goal: Goal, domain: Domain, candidates: Candidates, mask: Mask, count: int) -> Offer:
    """`count` of the masked candidates, one by one. Each pick counts as observed at its mean, so a batch is varied."""
    posterior = goal.posterior
    scores, finalists = lax.top_k(jnp.where(mask, candidates.scores, -jnp.inf), _FINALISTS)
    rows = candidates.rows[finalists]
    prediction = gp.predict(posterior, domain, rows)
    z = prediction.z
    covariance = gp.kernel(posterior.hyperparameters, z, z) - dot(prediction.explained, prediction.explained.T)
    noise = posterior.hyperparameters.noise + 1e-3
    feasible_means = jnp.where(prediction.mean[:, INFEASIBILITY] <= 0, prediction.mean[:, VALUE], -jnp.inf)

    def step(turn: Count, picks: _Picks) -> _Picks:
        is_left = (scores > -jnp.inf) & (picks.turn == ROUND)
        threshold = jnp.where(picks.turn < ROUND, feasible_means, -jnp.inf).max(initial=goal.threshold)
        now = log_expected_improvement(goal._replace(threshold=threshold), prediction.mean, picks.variance)
        chosen = jnp.where(is_left, now, -jnp.inf).argmax()
        factor = entry(covariance, chosen) - (entry(picks.factors.T, chosen)[:, None] * picks.factors).sum(0)
        factor *= lax.rsqrt(jnp.maximum(entry(picks.variance, chosen), 0) + noise)
        turns = jnp.where(is_left & (jnp.arange(_FINALISTS) == chosen), turn, picks.turn)
        return _Picks(turns, picks.variance - factor**2, with_rows(picks.factors, turn, factor[None]))

    unpicked = jnp.full(_FINALISTS, ROUND, jnp.int32)
    start = _Picks(unpicked, prediction.variance, jnp.zeros((count, _FINALISTS), jnp.float32))
    end = lax.fori_loop(np.int32(0), np.int32(count), step, start)
    is_picked = end.turn == jnp.arange(ROUND)[:, None]
    return Offer(rows[is_picked.argmax(1)], is_picked.any(1))
