"""The one rule for the sources' shares of a batch, and the filling of a batch by those shares.

    share ∝ weight / (PATIENCE + stall)²

A source's stall is the number of rows that it has spent since one of them beat the incumbent. The rows that were
evaluated before it began count too. While a source says that it is learning, its stall is taken as 0, and stands still.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jbsa.core.hash_rng import HashRng
from jbsa.core.types import Mask

PATIENCE = 16

PerSource = Float[Array, " sources"]


class Ledger(NamedTuple):
    """The account of each source.

    Attributes:
        stall: As above.
        credit: The rows that its shares have come to since its last refit; infinite before the first.
        is_learning: What it last said.
    """

    stall: PerSource
    credit: PerSource
    is_learning: Bool[Array, " sources"]


def shares_of(ledger: Ledger, weights: PerSource) -> PerSource:
    """They sum to 1, unless every weight is 0."""
    claims = weights / (PATIENCE + jnp.where(ledger.is_learning, 0, ledger.stall)) ** 2
    return claims / jnp.maximum(claims.sum(), 1e-30)


def settled(
    ledger: Ledger, source: Int[Array, " rows"], mask: Mask, won: Mask, is_learning: Bool[Array, " sources"]
) -> Ledger:
    """After these rows were evaluated. A row from elsewhere is news to every source, so it earns all of them credit."""
    is_own = (source[:, None] == np.arange(len(ledger.stall), dtype=np.int32)) & mask[:, None]
    spent = jnp.where(ledger.is_learning, 0, is_own.sum(0, dtype=jnp.float32))
    stall = jnp.where((is_own & won[:, None]).any(0), 0, ledger.stall + spent)
    return Ledger(stall, ledger.credit + (mask & ~is_own.any(1)).sum(dtype=jnp.float32), is_learning)


def times(rng: HashRng, offer_of: np.ndarray, usable: Mask, shares: PerSource) -> Float[Array, " rows"]:
    """When each row's turn comes, if the offers take turns in proportion to their shares; never, if it is not usable.

    The k-th usable row of an offer comes at the time (k - u) / share, where u is drawn from (0, 1) for each offer. So
    an offer that has run out yields its turns to the others, and a small share gets a row with the right chance.

    Args:
        offer_of: For each row, the number of the offer that it belongs to. The offers lie end to end.
    """
    is_earlier = np.tril(offer_of[:, None] == offer_of)
    rank = (is_earlier & usable).sum(1, dtype=jnp.float32)
    return jnp.where(usable, (rank - rng.uniform(len(shares))[offer_of]) / shares[offer_of], jnp.inf)
