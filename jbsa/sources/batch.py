"""Fill a batch from what the sources offer."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbsa.core import log as logs
from jbsa.core.compiled import compiled
from jbsa.core.lattice import Lattice
from jbsa.core.log import Log
from jbsa.core.noise import Noise
from jbsa.core.platform import Load
from jbsa.sources import shares
from jbsa.sources.shares import DENSE, MERGE, REPEAT, Payoff

ROWS = 32  # the most that one round adds
_NOISY_MEMORY = 32  # under noise, a row may be proposed again once it is this old


class Offers(NamedTuple):
    """Each source's rows come in its order of preference. `urgent` rows do not wait for their source's turn."""

    x: Array
    source: Array
    real: Array
    urgent: Array


def offer(x: Array, source: Array | int, real: Array | bool = True, urgent: Array | bool = False) -> Offers:
    columns = jnp.asarray(source, jnp.int32), jnp.asarray(real), jnp.asarray(urgent)
    return Offers(x, *(jnp.broadcast_to(column, len(x)) for column in columns))


def _are_new(log: Log, lattice: Lattice, x: Array, real: Array, noisy: bool) -> Array:
    return logs.novel(
        log, logs.prints_of(lattice.pack(x)), real, jnp.maximum(log.told - _NOISY_MEMORY, 0) if noisy else 0
    )


are_new = compiled(4, options=Load.MODERATE)(_are_new)


def fill(
    noise: Noise, log: Log, payoff: Payoff, lattice: Lattice, offers: Offers, weights: Array, size: Array, noisy: bool
) -> tuple[Log, Payoff]:
    """Add up to `size` new rows to those that wait. A source that has run out yields its turns to the others."""
    repeat = offers.source == REPEAT
    usable = _are_new(log, lattice, offers.x, offers.real & ~repeat, noisy) | (offers.real & repeat)
    groups = jnp.stack([offers.source <= MERGE, *(offers.source == source for source in range(DENSE, REPEAT))])
    weights = jnp.append(weights[:MERGE].sum(), weights[DENSE:REPEAT])[:, None]
    turns = (jnp.cumsum(groups & usable & ~offers.urgent, 1) - noise.uniform(len(groups), 1)) / (weights + 1e-6)
    turn = jnp.where(offers.urgent, -1.0 - repeat, jnp.where(groups, turns, 0).sum(0)).astype(jnp.float32)
    chosen = lax.top_k(jnp.where(usable, -turn, -jnp.inf), ROWS)[1]
    active, words = usable[chosen] & (jnp.arange(ROWS) < size), lattice.pack(offers.x[chosen])
    payoff = shares.proposed(payoff, logs.prints_of(words), offers.source[chosen], active.sum())
    return logs.with_waiting(log, words, active), payoff
