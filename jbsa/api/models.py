"""What the log of a run says about the function, in the user's units."""

from typing import Any

import jax
import numpy as np

from jbsa.algorithms.auto import AutoBSA
from jbsa.algorithms.base import State
from jbsa.api.runs import logged
from jbsa.core import scores
from jbsa.core.compiled import compiled
from jbsa.core.lattice import Lattice
from jbsa.core.log import Log
from jbsa.core.platform import Load
from jbsa.core.pytrees import take
from jbsa.drivers.observed import in_room
from jbsa.learning import dense
from jbsa.learning.surrogate import Hypergraph
from jbsa.learning.table import fit_scores
from jbsa.sources.optima import GOOD

_CERTAIN_Z = 6  # such a term would be found without the rows that test it
_WINDOW, _STEPS, _CHUNK = 512, 30, 1024


def hypergraph_of(algorithm: Any, state: State, sense: str) -> Hypergraph | None:
    """Fitted to the solitary rows if there are many, since rows near the best point say little of the rest."""
    if not isinstance(algorithm, AutoBSA) or algorithm.splits is None:
        return None
    (x, told, _), log = logged(algorithm, state), jax.device_get(state.search.log)
    solitary = log.solitary[np.argsort(log.serial)][-len(x) :] if len(x) else np.zeros(0, bool)
    if scores.is_valid(told).sum() < 4:
        return None
    if solitary.sum() >= max(len(x) / 3, 200):
        kept = np.flatnonzero(solitary)[-algorithm.archive_size :]
    else:
        kept = np.arange(len(x))[-algorithm.archive_size :]
    model = jax.device_get(state.search.sparse.optima.model)
    certain = (abs(model.weights) > _CERTAIN_Z * model.errors) & (model.chance > 0.5)
    certain = algorithm.splits.size + 1 + np.flatnonzero(certain[algorithm.splits.size + 1 :])
    first = take(model.terms, np.pad(certain, (0, -len(certain) % 256))) if len(certain) else None
    links = algorithm.known and algorithm.known.links
    return fit_scores(
        jax.random.key(0), algorithm.variables, x[kept], told[kept], sense, first, links, None, solitary[kept]
    )


def prediction(
    algorithm: AutoBSA, state: State, sense: str, x: np.ndarray, graph: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of the value at rows of indices. `graph()` gives the hypergraph, should it be wanted."""
    log, sparse = jax.device_get(state.search.log), state.search.sparse
    valid = scores.is_valid(log.scores) & (log.serial >= 0)
    values = scores.decode(scores.oriented(log.scores, sense), np.float64, np)
    if len(set(values[valid])) < 2:
        return np.full(len(x), values[valid][0] if valid.any() else np.nan), np.full(len(x), np.inf)
    if sparse is not None and (valid.sum() > _WINDOW or not algorithm.has_dense):
        model = graph()
        if model is not None and (model.accuracy > GOOD or not algorithm.has_dense):
            spread = values[valid & log.solitary].std()
            return model.at_indices(x), np.full(
                len(x), spread * np.sqrt(np.clip(1 - np.nan_to_num(model.accuracy), 1e-6, 1))
            )
    if not algorithm.has_dense:
        raise ValueError("predict needs a model, and this space is too large for one")
    posterior, slots, y = _posterior(_valid_part(log, valid), algorithm.points, algorithm.noisy)
    chunks = (in_room(x[at : at + _CHUNK]) for at in range(0, len(x), _CHUNK))
    parts = [np.asarray(_predict(posterior, algorithm.points, rows))[:, real] for rows, real in chunks]
    mean, deviation = np.concatenate([np.zeros((2, 0)), *parts], 1)
    seen = valid[np.asarray(slots)]
    in_units = _inverse(np.asarray(y, float)[seen], values[np.asarray(slots)][seen])
    return in_units(mean), abs(in_units(mean + deviation) - in_units(mean - deviation)) / 2


def _valid_part(log: Any, valid: np.ndarray) -> Log:
    told = log.scores.copy()
    told[valid, 0] = 0
    return log._replace(scores=told, serial=np.where(valid, log.serial, -1))


def _inverse(levelled: np.ndarray, values: np.ndarray) -> Any:
    """The map from levelled values back. It is a straight line, but for the cliffs that were closed."""
    levelled, first = np.unique(levelled, return_index=True)
    values = values[first]
    slope = np.median(np.diff(values) / np.diff(levelled)) if len(first) > 1 else 0
    return lambda y: np.interp(y, levelled, values) + slope * (y - np.clip(y, levelled[0], levelled[-1]))


@compiled(2, options=Load.MODERATE)
def _posterior(log: Log, lattice: Lattice, noisy: bool) -> tuple[dense.Posterior, jax.Array, jax.Array]:
    window = dense.window_of(log, lattice, _WINDOW)
    posterior = dense.revise(dense.first_belief(lattice), lattice, window, noisy, jax.numpy.int32(_STEPS), warp=False)[
        1
    ]
    return posterior, dense.select_rows(log, len(window.y)), window.y


@compiled(options=Load.MODERATE)
def _predict(posterior: dense.Posterior, lattice: Lattice, x: jax.Array) -> jax.Array:
    mean, doubt, _ = dense.predict(posterior, dense.features_of(posterior.settings, lattice, lattice.padded(x)))
    return jax.numpy.stack([mean[:, 0], jax.numpy.sqrt(posterior.amplitude[0] * doubt)])
