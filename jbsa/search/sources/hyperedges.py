"""The source that solves sums of small terms: uniform rows teach the hyperedge model, and its optima are evaluated."""

from functools import partial
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from jbsa.core.compiled import stage
from jbsa.core.hash_rng import HashRng
from jbsa.core.platform import Load, on_accelerator
from jbsa.core.pytrees import concatenate, in_its_lanes, largest_lane, like, pytree, static, take
from jbsa.core.types import AnyArray, Count, Flag, Key, Row, Scalar
from jbsa.data.levelling import levelled, standardised
from jbsa.models.hyperedges import model as models
from jbsa.models.hyperedges import optima, regression
from jbsa.models.hyperedges.design import Data, PerRow
from jbsa.models.hyperedges.landscape import Landscape
from jbsa.models.hyperedges.model import Model
from jbsa.models.hyperedges.optima import Optima
from jbsa.models.hyperedges.terms import MAX_ORDER, Terms, on_uniform_rows
from jbsa.search.sources import additivity
from jbsa.search.sources.source import ROUND, Context, Evaluated, Offer, Refit, Source
from jbsa.space.domain import Domain
from jbsa.space.splits import Splits

GOOD = 0.9  # an accuracy at which the optima of a model are worth building on
_EXACT = 0.9995  # an accuracy past which more rows teach nothing
_PENALTY = 2  # the deviation that violations get beside the values' 1
_MOST_ROUNDS = 12
_DISCOVERY = 0.03  # a round whose new terms explain this share of the residual is followed by another
_NOISE_FALL = 0.75  # as is a round that shrinks the noise by this factor
_SLIGHT_FALL = 0.99
_OPTIMA_WHILE_LEARNING = 0.03  # the chance of offering each optimum but the best
_DOUBTFUL_ROWS = (
    1 / 16
)  # the share of its uniform rows that it offers if the function has failed the test of additivity
_WORTH_SEARCHING = 0.5  # the accuracy above which every refit is followed by a search
_ROWS_A_SWEEP = 16  # evaluations, for each sweep of the model's anneal
_MOST_STRETCHES = 21  # of `optima.STRETCH` sweeps
_LEAST_FRESH = 8  # rows, for a test of the accuracy
# The rows for which a sum of small terms is awaited: so many, and so many more a split.
_HORIZON, _HORIZON_A_SPLIT = 1500, 40
_SOME_ACCURACY, _EXTENSION = 0.1, 2.5  # above this accuracy, the horizon is so many times as far
_AFTER_A_LEAP = 1.4  # the growth of the rows for which a leap in accuracy counts as learning


class Progress(NamedTuple):
    """How the model is coming along.

    Attributes:
        accuracy: R² on the latest rows, before they joined the fit.
        noise: The deviation that the last fit left unexplained, for values of deviation 1.
        num_rows: The rows in that fit.
        tested_to: The index in the archive of the first row that has not been used to measure the accuracy.
        leap_rows, leap_error: `num_rows` and 1 - accuracy when that last fell by half, or for a good model tenfold.
        searched_rows: `num_rows` at the last search of the model.
        rounds: The rounds of growth at the last refit.
    """

    accuracy: Scalar
    noise: Scalar
    num_rows: Scalar
    tested_to: Count
    leap_rows: Scalar
    leap_error: Scalar
    searched_rows: Scalar
    rounds: Count


class HyperedgeState(NamedTuple):
    """The model, its optima at the last search, how it is coming along, and the test of additivity."""

    model: Model
    optima: Optima
    progress: Progress
    test: additivity.Test


@pytree
class Hyperedges(Source[HyperedgeState]):
    """Offers the model's optimum, any rows of the test of additivity, some other optima, and then uniform rows.

    Attributes:
        known_terms, known_links: The user's prior, as in `Knowledge`.
        max_edges: The room for terms.
        max_fitted: The most rows that are fitted: the latest of the exploratory ones.
        assumes_sparsity: Whether to go on learning for ever, without a test that the function is a sum of small terms.
    """

    splits: Splits
    known_terms: Terms | None
    known_links: AnyArray | None
    max_edges: int = static()
    max_fitted: int = static()
    assumes_sparsity: bool = static()
    num_rows: ClassVar[int] = additivity.NUM_ROWS + optima.NUM_ROWS + ROUND

    def init(self, key: Key, domain: Domain) -> HyperedgeState:
        zero = jnp.zeros((), jnp.float32)
        chains = domain.sample(HashRng(key), optima.NUM_CHAINS)
        return HyperedgeState(
            model=models.init(domain, on_uniform_rows(self.splits, domain), self.max_edges, self.known_terms),
            optima=Optima(chains, jnp.zeros((optima.NUM_ROWS, domain.width), jnp.int32)),
            progress=Progress(
                accuracy=zero,
                noise=zero + 1,
                num_rows=zero,
                tested_to=jnp.int32(0),
                leap_rows=zero,
                leap_error=zero + 0.5,
                searched_rows=zero,
                rounds=jnp.int32(0),
            ),
            test=additivity.init(domain),
        )

    def propose(self, key: Key, state: HyperedgeState, context: Context) -> Offer:
        rng, progress = HashRng(key), state.progress
        is_learning = self.is_learning(state, context.domain)
        chance = progress.accuracy**4 * jnp.where(is_learning, _OPTIMA_WHILE_LEARNING, 1)
        is_offered = (rng.uniform(optima.NUM_ROWS) < chance).at[0].set(True) & (progress.searched_rows > 0)
        explores = (~state.test.is_running | (state.test.net_additive > 0)) & (progress.accuracy < _EXACT)
        is_doubtful = (state.test.net_additive <= 0) & ~is_learning
        is_explored = explores & (~is_doubtful | (rng.uniform(ROUND) < _DOUBTFUL_ROWS))
        uniform = Offer(context.domain.sample(rng, ROUND), is_explored)
        found = Offer(state.optima.rows, is_offered)
        return concatenate(take(found, slice(1)), state.test.offer, take(found, slice(1, None)), uniform)

    def update(self, key: Key, state: HyperedgeState, context: Context, evaluated: Evaluated) -> HyperedgeState:
        if self.assumes_sparsity:
            return state
        if context.noisy:  # exact sums cannot be seen, so the function gets the benefit of the doubt
            return state._replace(test=state.test._replace(net_additive=jnp.float32(1)))
        return state._replace(test=additivity.update(HashRng(key), state.test, context))

    def refit(self, key: Key, state: HyperedgeState, context: Context, refit: Refit) -> HyperedgeState:
        domain = context.domain
        data, is_fresh = _training_data(context, self.splits, state.progress.tested_to, self.max_fitted)
        model, progress = _revised(
            key,
            state.model,
            state.progress,
            data,
            is_fresh,
            context.archive.num_told,
            domain,
            self.splits,
            self.known_links,
        )
        state = state._replace(model=model, progress=progress)
        search = partial(_searched, key, state, domain, self.splits, context.incumbent.row)
        return refit.control.when(_is_worth_searching(progress), search, state)

    def is_learning(self, state: HyperedgeState, domain: Domain) -> Flag:
        """The model of a sparse function explains little until, at some tens of rows a split, it falls into place."""
        progress = state.progress
        if self.assumes_sparsity:
            return progress.accuracy < _EXACT
        horizon = _HORIZON + _HORIZON_A_SPLIT * (self.splits.chance > 0).sum()
        horizon *= jnp.where(progress.accuracy > _SOME_ACCURACY, _EXTENSION, 1)
        is_awaited = (state.test.net_additive > 0) & (progress.num_rows < horizon) & (progress.accuracy < GOOD)
        has_just_leapt = progress.num_rows < _AFTER_A_LEAP * progress.leap_rows
        # A function of a few variables is one hyperedge, so it has no structure to find.
        is_large = domain.num_free > MAX_ORDER
        return is_large & (state.test.is_running | is_awaited | has_just_leapt) & (progress.accuracy < _EXACT)


@stage(static=(3,))
def _training_data(context: Context, splits: Splits, since: Count, size: int) -> tuple[Data, Bool[Array, "..."]]:
    """The latest `size` exploratory rows, and which of them have an index from `since` on."""
    archive = context.archive
    room = min(size, archive.capacity)
    wanted = archive.is_exploratory & archive.outcomes.is_valid
    place = jnp.cumsum(wanted, dtype=jnp.int32) - 1 - jnp.maximum(wanted.sum(dtype=jnp.int32) - room, 0)
    place = jnp.where(wanted & (place >= 0), place, room)
    slots = jnp.full(room, -1, jnp.int32).at[place].set(jnp.arange(archive.capacity, dtype=jnp.int32), mode="drop")

    outcomes = archive.outcomes[slots]
    y, usual = levelled(outcomes, slots >= 0)
    violations = jnp.where(usual, outcomes.violation, 0)
    y = standardised(y - _PENALTY * standardised(violations / jnp.maximum(violations.max(), 1e-37), usual), usual)
    # On a CPU spare room costs nothing, and saves compiling again when the archive grows.
    data = Data.of(splits, context.domain.unpack(archive.words[slots]), y, usual, room if on_accelerator() else size)
    return data, data.blocked(archive.arrival[slots] >= since) & data.valid


class _Round(NamedTuple):
    """The state between rounds of growth. `forecast` is what the model predicted before the first."""

    number: Count
    goes_on: Flag
    model: Model
    noise: Scalar
    forecast: PerRow


@stage(load=Load.HEAVY)
def _revised(
    key: Key,
    model: Model,
    progress: Progress,
    data: Data,
    is_fresh: Array,
    num_told: Count,
    domain: Domain,
    splits: Splits,
    known_links: Array | None,
) -> tuple[Model, Progress]:
    """Fit and grow, for as long as that pays. Each term found lowers the noise that hides the others."""
    splits = on_uniform_rows(splits, domain)

    def step(last: _Round) -> _Round:
        model, fit = models.fit(last.model, data, splits, regression.conjugate_gradient_fit)
        model, discovered = models.grow(HashRng(key, last.number), model, fit, data, domain, splits, known_links)
        # Terms that are found and dropped again would keep it going, so the last finds must have lowered the noise.
        has_paid = (last.number == 0) | (fit.noise < _SLIGHT_FALL * last.noise)
        pays = ((discovered > _DISCOVERY) & has_paid) | (fit.noise < _NOISE_FALL * last.noise)
        forecast = jnp.where(last.number == 0, fit.forecast, last.forecast)
        new = _Round(last.number + 1, pays & (last.number + 1 < _MOST_ROUNDS), model, fit.noise, forecast)
        return in_its_lanes(last.goes_on, new, last)

    start = _Round(jnp.int32(0), jnp.bool_(True), model, progress.noise, data.y)
    end = lax.while_loop(lambda now: largest_lane(now.goes_on), step, start)
    progress = _tested(progress, data, end.forecast, is_fresh, num_told)._replace(noise=end.noise, rounds=end.number)
    return end.model, progress


def _tested(progress: Progress, data: Data, forecast: PerRow, is_fresh: Array, num_told: Count) -> Progress:
    """With the accuracy of the forecast on the fresh rows."""
    is_fresh = is_fresh.ravel()
    count = is_fresh.sum(dtype=jnp.float32)
    # The scale of the values has changed a little since the forecast, so their correlation is what counts.
    forecast, y = standardised(jnp.stack([forecast.ravel(), data.y.ravel()]), is_fresh)
    latest = jnp.maximum(jnp.where(is_fresh, forecast * y, 0).sum() / jnp.maximum(count, 1), 0) ** 2
    # A few rows are a noisy test, so only a leap is taken at its word.
    latest = jnp.where(1 - latest < (1 - progress.accuracy) / 8, latest, (latest + progress.accuracy) / 2)
    accuracy = jnp.where(count >= _LEAST_FRESH, latest, progress.accuracy)
    has_leapt = 1 - accuracy < progress.leap_error / jnp.where(progress.leap_error > 1 - GOOD, 2, 10)
    new = progress._replace(
        accuracy=accuracy,
        num_rows=data.num_rows,
        tested_to=jnp.where(count >= _LEAST_FRESH, num_told, progress.tested_to),
        leap_rows=jnp.where(has_leapt, data.num_rows, progress.leap_rows),
        leap_error=jnp.where(has_leapt, 1 - accuracy, progress.leap_error),
    )
    return like(progress, new)


@stage()
def _is_worth_searching(progress: Progress) -> Flag:
    return (
        (progress.accuracy > _WORTH_SEARCHING)
        | (progress.rounds > 1)
        | (progress.num_rows > 2 * progress.searched_rows)
    )


@stage(load=Load.MODERATE)
def _searched(key: Key, state: HyperedgeState, domain: Domain, splits: Splits, incumbent: Row) -> HyperedgeState:
    """With the model's optima. The longer a run has gone on, the longer its anneals."""
    splits, progress = on_uniform_rows(splits, domain), state.progress
    landscape = Landscape.of(domain, splits, state.model.terms, state.model.sign_weights(splits))
    stretches = jnp.clip(jnp.round(progress.tested_to / (_ROWS_A_SWEEP * optima.STRETCH)), 1, _MOST_STRETCHES)
    stretches = jnp.where(progress.accuracy > _WORTH_SEARCHING, stretches, 1).astype(np.int32)
    found = optima.search(key, domain, splits, landscape, state.optima.chains, incumbent, stretches)
    return state._replace(optima=found, progress=progress._replace(searched_rows=progress.num_rows))
