"""The optima of the sparse model, which is fitted to the solitary rows of the log."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jbsa.core import scores
from jbsa.core.compiled import compiled
from jbsa.core.lattice import Lattice
from jbsa.core.log import Log
from jbsa.core.noise import Noise
from jbsa.core.platform import Load, is_wide
from jbsa.core.pytrees import like
from jbsa.hypergraph.bits import WORD
from jbsa.learning import design, model, regression, search
from jbsa.learning.design import Data
from jbsa.learning.landscape import landscape_of
from jbsa.learning.model import Model
from jbsa.learning.priors import Guess
from jbsa.learning.terms import Splits, Terms, scaling, sign_weights
from jbsa.learning.values import levelled, standardised

ROWS = 3 * WORD
GOOD = 0.9  # an accuracy at which the optima of a model are worth building on
EXACT = 0.9995  # an accuracy past which more rows teach nothing
_PENALTY = 2  # the deviation that violations get beside the values' 1


class Optima(NamedTuple):
    """Attributes:
    chains: Where the last search ended, best first.
    rows: The optima and the points next to them, best first.
    accuracy: R² on the latest rows, before they joined the fit.
    fitted, fitted_to: The number of rows in the fit, and of rows in the log by then.
    progressed_at, error_then: `fitted` and 1 - accuracy when that last fell by half, or for a good model tenfold.
    """

    model: Model
    chains: Array
    rows: Array
    accuracy: Array
    fitted: Array
    fitted_to: Array
    progressed_at: Array
    error_then: Array


def start(key: Array, lattice: Lattice, splits: Splits, capacity: int, known: Terms | None) -> Optima:
    chains, zero = lattice.sample(Noise(key), WORD), jnp.zeros((), jnp.float32)
    blank = model.blank(lattice, splits.within(lattice), capacity, known)
    return Optima(blank, chains, jnp.tile(chains, (3, 1)), zero, zero, jnp.int32(0), zero, zero + 0.5)


@compiled(4)
def select_rows(log: Log, lattice: Lattice, splits: Splits, since: Array, size: int) -> tuple[Data, Array]:
    """The latest `size` solitary rows, and which of them came after the serial `since`."""
    wanted = log.is_told & log.solitary & scores.is_valid(log.scores)
    room = min(size, log.capacity)
    place = jnp.cumsum(wanted, dtype=jnp.int32) - 1 - jnp.maximum(wanted.sum(dtype=jnp.int32) - room, 0)
    slots = (
        jnp.full(room, -1, jnp.int32)
        .at[jnp.where(wanted & (place >= 0), place, room)]
        .set(jnp.arange(log.capacity, dtype=jnp.int32), mode="drop")
    )
    told = log.scores[slots]
    y, usual = levelled(told, slots >= 0)
    broken = jnp.where(usual, told[:, 0], 0)
    y = standardised(y + _PENALTY * standardised(broken / jnp.maximum(-broken.min(), 1e-37), usual), usual)
    data = design.data_of(splits, lattice.unpack(log.words[slots]), y, usual, room if is_wide() else size)
    fresh = design.in_blocks(jnp.pad(log.serial[slots] >= since, (0, data.y.size - room)), data.y[0].size)
    return data, fresh & data.valid


@compiled(options=Load.HEAVY)
def revise(
    key: Array,
    optima: Optima,
    lattice: Lattice,
    splits: Splits,
    links: Array | None,
    data: Data,
    fresh: Array,
    told: Array,
    rounds: Array,
) -> Optima:
    revised, guess = model.revise(
        key, optima.model, data, lattice, splits.within(lattice), regression.uniform_fit, links, rounds
    )
    # The scale of the values has changed a little since the guess, so its correlation is what counts.
    guess, y, count = *(standardised(part.ravel(), fresh.ravel()) for part in (guess, data.y)), fresh.sum()
    latest = jnp.maximum(jnp.where(fresh.ravel(), guess * y, 0).sum() / jnp.maximum(count, 1), 0) ** 2
    # A few rows are a noisy test, so only a leap is taken at its word.
    latest = jnp.where(1 - latest < (1 - optima.accuracy) / 8, latest, (latest + optima.accuracy) / 2)
    accuracy = jnp.where(count >= 8, latest, optima.accuracy)
    progressed = 1 - accuracy < optima.error_then / jnp.where(optima.error_then > 1 - GOOD, 2, 10)
    new = optima._replace(
        model=revised,
        accuracy=accuracy,
        fitted=data.rows,
        fitted_to=jnp.where(count >= 8, told, optima.fitted_to),
        progressed_at=jnp.where(progressed, data.rows, optima.progressed_at),
        error_then=jnp.where(progressed, 1 - accuracy, optima.error_then),
    )
    return like(optima, new)


@compiled(options=Load.MODERATE)
def search_model(
    key: Array,
    optima: Optima,
    lattice: Lattice,
    splits: Splits,
    incumbent: Array,
    stretches: Array,
    guess: Guess | None,
) -> Optima:
    """Search the model, or else a `guess`."""
    splits, terms = splits.within(lattice), optima.model.terms
    terms, weights = guess or (terms, sign_weights(scaling(splits, terms), optima.model.confident_weights))
    landscape = landscape_of(lattice, splits, terms, weights)
    chains, rows = search.search(key, lattice, splits, landscape, optima.chains, incumbent, stretches)
    return optima._replace(chains=chains, rows=rows)
