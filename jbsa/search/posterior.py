"""What the archive of a search says about the function, in the user's units: its hypergraph, and predictions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.compiled import stage
from jbsa.core.platform import Load
from jbsa.core.pytrees import take
from jbsa.core.types import AnyArray, Rows, stand_in
from jbsa.models import gp
from jbsa.models.fit import fit_outcomes
from jbsa.models.hyperedges.terms import Terms
from jbsa.models.hypergraph import Hypergraph
from jbsa.search.algorithm import Algorithm, State
from jbsa.search.archive import Archive
from jbsa.search.default import AutoBSA
from jbsa.search.sources import gp as gp_source
from jbsa.search.sources.gp import WIDE_WINDOW, GaussianProcess
from jbsa.search.sources.hyperedges import GOOD, Hyperedges, HyperedgeState
from jbsa.search.sources.source import Context
from jbsa.space.block import Words
from jbsa.space.domain import Domain

_CERTAIN_Z = 6  # such a term would be found without the rows that test it
_PASSES = 10
_CHUNK = 1024


def hypergraph_of(algorithm: Algorithm, state: State, sense: str) -> Hypergraph | None:
    """Fitted to the exploratory rows if there are many, since rows near the best point say little of the rest."""
    if not isinstance(algorithm, AutoBSA) or (source := algorithm.source_of(Hyperedges)) is None:
        return None
    archive: Archive = jax.device_get(state.search.archive)
    if archive.outcomes.is_valid.sum() < 4:
        return None
    slots = np.argsort(archive.arrival)[-archive.is_told.sum() :]
    is_exploratory = archive.is_exploratory[slots]
    if is_exploratory.sum() >= max(len(slots) / 3, 200):
        slots = slots[is_exploratory]
    slots = slots[-source.max_fitted :]
    domain = algorithm.unconstrained_domain
    rows = _in_chunks(lambda words: _unpack(domain, words), archive.words[slots])
    certain = _certain_terms(source, state.search.states[algorithm.sources.index(source)])
    return fit_outcomes(
        jax.random.key(0),
        algorithm.variables,
        rows,
        archive.outcomes[slots],
        sense,
        known_terms=certain,
        known_links=source.known_links,
        is_typical=archive.is_exploratory[slots],
    )


def _certain_terms(source: Hyperedges, state: HyperedgeState) -> Terms | None:
    model = jax.device_get(state.model)
    is_certain = (abs(model.weights) > _CERTAIN_Z * model.errors) & (model.inclusion > 0.5)
    is_certain[: source.splits.size + 1] = False  # every model has the linear terms
    places = np.flatnonzero(is_certain)
    return take(model.terms, np.pad(places, (0, -len(places) % 256))) if len(places) else None


def prediction(
    algorithm: AutoBSA, state: State, sense: str, x: np.ndarray, graph: Callable[[], Hypergraph | None]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of the value at rows of indices. `graph()` gives the hypergraph, should it be wanted."""
    archive: Archive = jax.device_get(state.search.archive)
    is_valid = archive.outcomes.is_valid
    values = np.asarray(archive.outcomes.values(np.float64, sense))
    if len(set(values[is_valid])) < 2:
        return np.full(len(x), values[is_valid][0] if is_valid.any() else np.nan), np.full(len(x), np.inf)
    has_gp = algorithm.source_of(GaussianProcess) is not None
    model = graph() if is_valid.sum() > WIDE_WINDOW or not has_gp else None
    if model is not None and (model.accuracy > GOOD or not has_gp):
        unexplained = np.clip(1 - np.nan_to_num(model.accuracy), 1e-6, 1)
        return model.at_indices(x), np.full(len(x), values[is_valid & archive.is_exploratory].std() * unexplained**0.5)
    if not has_gp:
        raise ValueError("predict needs a model, and this space is too large for one")

    # The value of a row is wanted whether or not it is feasible.
    domain, none = algorithm.unconstrained_domain, np.zeros(archive.capacity)
    archive = archive._replace(
        outcomes=archive.outcomes.with_violation(none), arrival=stand_in(np.where(is_valid, archive.arrival, -1))
    )
    incumbent = state.search.incumbent._replace(outcome=archive.outcomes[archive.outcomes.best_index()])
    posterior, slots, y = _posterior(
        Context(domain=domain, archive=archive, incumbent=incumbent, noisy=algorithm.noisy)
    )
    mean, deviation = _in_chunks(lambda rows: _predict(posterior, domain, rows), domain.to_rows(x)).T.astype(float)
    is_seen = is_valid[np.asarray(slots)]
    in_units = _inverse(np.asarray(y, float)[is_seen], values[np.asarray(slots)][is_seen])
    return in_units(mean), abs(in_units(mean + deviation) - in_units(mean - deviation)) / 2


def _in_chunks(program: Callable[[np.ndarray], Array], rows: AnyArray) -> np.ndarray:
    """One compiled shape serves any number of rows."""
    padded = np.pad(rows, [(0, _CHUNK - len(rows) % _CHUNK), (0, 0)])
    return np.concatenate([program(chunk) for chunk in np.split(padded, len(padded) // _CHUNK)])[: len(rows)]


def _inverse(levelled: np.ndarray, values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The map from levelled values back. It is a straight line, but for the cliffs that were closed."""
    levelled, first = np.unique(levelled, return_index=True)
    values = values[first]
    slope = np.median(np.diff(values) / np.diff(levelled)) if len(first) > 1 else 0
    return lambda y: np.interp(y, levelled, values) + slope * (y - np.clip(y, levelled[0], levelled[-1]))


@stage()
def _unpack(domain: Domain, words: Words) -> Rows:
    return domain.unpack(words)


@stage(load=Load.MODERATE)
def _posterior(context: Context) -> tuple[gp.Posterior, Array, Array]:
    """Also the slots of its window, and their levelled values."""
    window = gp_source.window_of(context, WIDE_WINDOW)
    _, posterior = gp.fit(gp.init(context.domain), context.domain, window, context.noisy, _PASSES, warp=False)
    return posterior, gp_source.window_slots(context, WIDE_WINDOW), window.y


@stage(load=Load.MODERATE)
def _predict(posterior: gp.Posterior, domain: Domain, rows: Rows) -> Array:
    predicted = gp.predict(posterior, domain, rows)
    return jnp.stack([predicted.mean[:, gp.VALUE], jnp.sqrt(posterior.amplitude[gp.VALUE] * predicted.variance)], 1)
