"""The source that changes a few variables of the incumbent, guided by a running estimate of what each change gains."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import like, pytree
from jbsa.core.types import Count, Key, Mask, Row, Rows, Scalar
from jbsa.search.sources.mutation import changed
from jbsa.search.sources.source import Context, Evaluated, Offer, Source
from jbsa.space.block import FeatureRows
from jbsa.space.domain import Domain

_ROWS = 64
_MOST_CHANGES = 32
_SINGLES_AT_FIRST, _SINGLES = 0.95, 0.4  # the share of the rows that change one column
_BALANCED = 0.7  # the share of the others in which rises and falls are level
_UNTRIED_BONUS = 100
_LOG_DEVIATION = 0.64  # the log of a normal number's deviation, less the mean log of its size
_REMEMBERED = 32  # gains, in the running estimate of their size
_LEAST_UNKNOWN = 0.1  # of its prior variance, until a slope has been measured alone

PerFeature = Float[Array, " features"]
PerColumn = Float[Array, "rows columns"]


class LocalState(NamedTuple):
    """A linear model of the gains near the incumbent, with a Kalman filter for the slope of each feature.

    Attributes:
        slopes: The posterior means, in units of `scale`.
        unknown: What is left of each slope's prior variance of 1.
        age: The share of the variables that have changed since each slope was measured.
        drift: The variance that a slope gains for each unit of age. It is near 0 on a linear function.
        scale: The usual size of a gain, in units of 2**unit; 0 until one has been seen.
        favourite: For each column, the code that is believed to gain most.
    """

    slopes: PerFeature
    unknown: PerFeature
    age: PerFeature
    drift: Scalar
    scale: Scalar
    unit: Count
    favourite: Row

    @property
    def variance(self) -> PerFeature:
        return self.unknown + jnp.minimum(self.drift * self.age, 1)


@pytree
class Local(Source[LocalState]):
    """Its cost is linear in the number of variables, so it serves spaces and runs that are too large for the GP."""

    num_rows: ClassVar[int] = _ROWS

    def init(self, key: Key, domain: Domain) -> LocalState:
        zeros = jnp.zeros(domain.num_features, jnp.float32)
        return LocalState(
            slopes=zeros,
            unknown=zeros + 1,
            age=zeros,
            drift=jnp.float32(2),
            scale=jnp.float32(0),
            unit=jnp.int32(0),
            favourite=jnp.zeros(domain.width, jnp.int32),
        )

    def propose(self, key: Key, state: LocalState, context: Context) -> Offer:
        """The first row makes every change that is believed to gain. The others change what a draw of gains favours."""
        rng, domain = HashRng(key), context.domain
        centres = jnp.broadcast_to(context.incumbent.row, (_ROWS, domain.width))
        is_merge = (np.arange(_ROWS) == 0)[:, None]
        has_favourite = (state.favourite != centres) & (is_merge | rng.coins(_ROWS, 1))
        others = jnp.where(has_favourite, state.favourite, domain.mutate(rng, centres))
        steps = _steps(domain, others, context.incumbent.row)
        means = domain.by_column(steps * state.slopes)
        deviations = jnp.sqrt(domain.by_column(steps**2 * state.variance))
        is_untried = domain.by_column(steps**2 * (state.unknown > 0)) > 0

        # Single changes teach the most, so they go first while some have never been tried.
        is_single = rng.uniform(_ROWS, 1) < jnp.where(is_untried[-1].any(), _SINGLES_AT_FIRST, _SINGLES)
        blindness = 3 * rng.uniform(_ROWS, 1) ** 3  # so that a wrong belief cannot hide a change for ever
        drawn = means + (deviations + blindness) * rng.logistic(*means.shape)
        drawn = jnp.where(domain.is_free, drawn + _UNTRIED_BONUS * (is_untried & is_single), -jnp.inf)
        drawn = jnp.where(~is_single & (rng.uniform(_ROWS, 1) < _BALANCED), _balanced(drawn, others > centres), drawn)
        highest, _ = lax.top_k(drawn, _MOST_CHANGES)
        least_drawn = jnp.take_along_axis(highest, _counts(rng, domain, is_single) - 1, 1)

        appeal = jnp.where(is_merge, means - deviations / 2, drawn)
        rows = changed(domain, centres, others, appeal, least=jnp.where(is_merge, 1e-9, least_drawn))
        return Offer(rows, jnp.broadcast_to(context.incumbent.outcome.is_valid, _ROWS))

    def update(self, key: Key, state: LocalState, context: Context, evaluated: Evaluated) -> LocalState:
        domain, before = context.domain, evaluated.before
        counts = (evaluated.rows != before.row).sum(1, dtype=jnp.float32)
        is_near = evaluated.mask & before.outcome.is_valid & (counts > 0) & (counts <= _nearness(domain))
        gains = jnp.where(is_near, before.gains(evaluated.outcomes), 0)
        new = _rescaled(state, gains, counts, before.unit)
        # A row that breaks a constraint, or fails, counts as a large loss.
        gains = jnp.where(jnp.isinf(gains), 3 * jnp.sign(gains), gains / jnp.maximum(new.scale, 1e-30))
        steps = _steps(domain, evaluated.rows, before.row) * is_near[:, None]
        new = _filtered(new, steps, gains, is_near, counts, domain.num_free)

        moved = (context.incumbent.row != before.row).sum(dtype=jnp.float32) / domain.num_free
        return like(state, new._replace(age=new.age + moved, favourite=_favourite(new, context, evaluated.rows)))


def _counts(rng: HashRng, domain: Domain, is_single: Bool[Array, "rows 1"]) -> Int[Array, "rows 1"]:
    """How many columns each row changes. Past 1 it is mostly 2, and at most `_nearness`."""
    most = jnp.minimum(_nearness(domain), _MOST_CHANGES)
    return jnp.where(is_single, 1, 2 * (most / 2) ** rng.uniform(_ROWS, 1) ** 3).astype(jnp.int32)


def _nearness(domain: Domain) -> Scalar:
    """The most changes in a row from which slopes are learned."""
    return jnp.maximum(domain.num_free / 4, 6)


def _balanced(appeal: PerColumn, rises: Bool[Array, "rows columns"]) -> PerColumn:
    """With the best rise and the best fall level. A limit on their balance, as of a budget, is a common coupling."""
    best_rise = jnp.where(rises, appeal, -1e30).max(1, keepdims=True)
    best_fall = jnp.where(rises, -1e30, appeal).max(1, keepdims=True)
    return appeal - jnp.where(rises, best_rise, best_fall)


def _steps(domain: Domain, rows: Rows, centre: Row) -> FeatureRows:
    """The changes of the features, scaled so that a typical change of one variable has length 1."""
    return (domain.features(rows) - domain.features(centre[None])) / 2**0.5


def _rescaled(state: LocalState, gains: Float[Array, " rows"], counts: Array, unit: Count) -> LocalState:
    """With `scale` moved towards these gains, as a running geometric mean."""
    old = state.scale * jnp.exp2(jnp.clip(state.unit - unit, -60, 60).astype(jnp.float32))
    is_telling = jnp.isfinite(gains) & (gains != 0)
    logs = jnp.where(is_telling, jnp.log(abs(gains) / jnp.sqrt(jnp.maximum(counts, 1))) + _LOG_DEVIATION, 0)
    memory = jnp.where(old > 0, _REMEMBERED, 0)
    mean_log = (logs.sum() + memory * jnp.log(jnp.maximum(old, 1e-30))) / jnp.maximum(is_telling.sum() + memory, 1)
    scale = jnp.where(is_telling.any(), jnp.exp(mean_log), old)
    return state._replace(slopes=state.slopes * old / jnp.maximum(scale, 1e-30), scale=scale, unit=unit)


def _filtered(
    state: LocalState, steps: FeatureRows, gains: Array, is_near: Mask, counts: Array, num_free: Scalar
) -> LocalState:
    """One Kalman update with all the rows at once, which ignores that the errors of the slopes are correlated."""
    squares = steps**2
    interactions = state.drift * counts * (counts - 1) / (2 * num_free)
    expected_variance = squares @ state.variance + interactions + 1e-12
    surprise = jnp.where(is_near, gains - steps @ state.slopes, 0)
    limit = jnp.where(counts == 1, jnp.inf, 4 * jnp.sqrt(expected_variance + 1))
    # A slope that was measured alone is exact, and rows with several changes could only spoil it.
    is_alone = (squares > 0) & (counts == 1)[:, None]
    evidence = jnp.where(is_alone | ~is_alone.any(0), steps, 0)
    information = state.variance * ((1 / expected_variance) @ evidence**2)
    correction = state.variance * ((jnp.clip(surprise, -limit, limit) / expected_variance) @ evidence)
    kept = 1 - jnp.minimum(information, 1)
    is_measured = (state.unknown == 0) | is_alone.any(0)

    # Rows whose variance is mostly drift tell whether that is too small: three in ten should surprise by a deviation.
    relevance = jnp.where(is_near, 1 - squares @ state.unknown / expected_variance, 0) ** 2
    excess = (relevance * jnp.where(surprise**2 > expected_variance, 1.4, -0.6)).sum() / (relevance.sum() + 2)
    return state._replace(
        slopes=state.slopes + correction / jnp.maximum(information, 1),
        unknown=jnp.where(is_measured, 0, jnp.maximum(state.unknown * kept, _LEAST_UNKNOWN)),
        age=state.age * kept,
        drift=jnp.clip(state.drift * jnp.exp(excess), 1e-6, 100),
    )


def _favourite(state: LocalState, context: Context, rows: Rows) -> Row:
    """For each column, the best code among these rows and the old favourite, other than the incumbent's."""
    domain, centre = context.domain, context.incumbent.row
    rows = jnp.concatenate([state.favourite[None], rows])
    gains = domain.by_column(_steps(domain, rows, centre) * state.slopes)
    gains = jnp.where(rows == centre, -jnp.inf, gains)
    return jnp.where(gains == gains.max(0), rows, -1).max(0)
