"""A test of whether most pairs of variables share no term.

Near a good row, two changes are made alone and together. If the gains add up exactly, the two share no term. Where most
pairs add up, the function is likely a sum of small terms, which repays thousands of uniform rows that show no gain
until the end. A knapsack, a measured landscape or a cross-validation score does not.

Only the changes with the largest effects are paired. A variable that hardly matters adds up with any other, and it is
a large loss that betrays a penalty on many variables at once.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import select
from jbsa.core.types import Count, Flag, Mask, Rows, Scalar
from jbsa.search.archive import hashes_of
from jbsa.search.sources.mutation import changed, highest
from jbsa.search.sources.source import Context, Offer
from jbsa.space.domain import Domain

_SINGLES = 12
# By their ranks in size: each of the two largest changes, with each smaller one of the eight largest.
_FIRST, _SECOND = np.array([(first, second) for first in range(2) for second in range(first + 1, 8)], np.int32).T
NUM_ROWS = 1 + _SINGLES + len(_FIRST)
_LONGEST_WAIT = 16  # a rule of the user's may forbid the rows


class Test(NamedTuple):
    """The state of the test.

    Attributes:
        rows: A centre, some single changes of it, and pairs of those.
        wanted: The rows that should be evaluated next.
        began: The size of the archive when these rows were chosen; 0 before the first time.
        batches_waited: Since then, for their results.
        last_seen: The size of the archive at the last update. Many rounds of one batch are one wait.
        net_additive: The pairs that added up, less those that did not. Earlier centres count half as much as the next.
    """

    rows: Rows
    wanted: Mask
    began: Count
    batches_waited: Count
    last_seen: Count
    net_additive: Scalar

    @property
    def is_running(self) -> Flag:
        return self.wanted.any()

    @property
    def offer(self) -> Offer:
        return Offer(self.rows, self.wanted)


def init(domain: Domain) -> Test:
    zero = jnp.zeros((), jnp.int32)
    rows = jnp.zeros((NUM_ROWS, domain.width), jnp.int32)
    return Test(rows, jnp.zeros(NUM_ROWS, bool), zero, zero, zero, jnp.zeros((), jnp.float32))


def update(rng: HashRng, test: Test, context: Context) -> Test:
    """Look the rows up in the archive. The test begins again at a new incumbent, once the archive has doubled."""
    archive, domain, incumbent = context.archive, context.domain, context.incumbent
    begins = (test.began == 0) | ((archive.num_told >= 2 * test.began) & (incumbent.row != test.rows[0]).any())
    rows = jnp.where(begins, _singles_around(rng, context), test.rows[: 1 + _SINGLES])
    batches_waited = jnp.where(begins, 0, test.batches_waited + (archive.num_told > test.last_seen))

    def look_up(rows: Rows) -> tuple[Array, Mask]:
        return archive.find(hashes_of(domain.pack(rows)))

    slots, is_known = look_up(rows)
    centre = incumbent._replace(outcome=archive.outcomes[slots[0]])
    gains = jnp.where(is_known, centre.gains(archive.outcomes[slots]), 0)
    largest = lax.top_k(abs(gains), _SECOND.max() + 1)[1]
    first, second = largest[_FIRST], largest[_SECOND]
    is_changed = rows != rows[0]
    is_usable = (gains[second] != 0) & ~(is_changed[first] & is_changed[second]).any(1)

    pairs = jnp.where(is_changed[first], rows[first], rows[second])
    pairs = domain.repair(pairs, rng.uniform(*pairs.shape))
    slots, is_pair_known = look_up(pairs)
    add_up = _add_up(gains[first], gains[second], centre.gains(archive.outcomes[slots]))
    net_additive = jnp.where(is_usable & is_pair_known, jnp.where(add_up, 1, -1), 0).sum(dtype=jnp.float32)

    has_singles = is_known.all() | (batches_waited >= _LONGEST_WAIT // 2)
    wanted = jnp.concatenate([~is_known & ~has_singles, is_usable & ~is_pair_known & has_singles]) & (
        batches_waited < _LONGEST_WAIT
    )
    new = Test(
        rows=jnp.concatenate([rows, pairs]),
        wanted=wanted,
        began=jnp.where(begins, archive.num_told, test.began),
        batches_waited=batches_waited,
        last_seen=archive.num_told,
        net_additive=jnp.where(wanted.any(), test.net_additive, test.net_additive / 2 + net_additive),
    )
    return select(begins | test.is_running, new, test)


def _singles_around(rng: HashRng, context: Context) -> Rows:
    """The incumbent, and some changes of it, in different variables as far as there are enough."""
    domain, centre = context.domain, context.incumbent.row
    centres = jnp.broadcast_to(centre, (_SINGLES, domain.width))
    columns = lax.top_k(domain.is_free + rng.uniform(domain.width), _SINGLES)[1]
    appeal = rng.uniform(*centres.shape) + (columns[:, None] == jnp.arange(domain.width))
    return jnp.concatenate(
        [centre[None], changed(domain, centres, domain.mutate(rng, centres), appeal, highest(domain, appeal))]
    )


def _add_up(first: Float[Array, " pairs"], second: Float[Array, " pairs"], both: Float[Array, " pairs"]) -> Mask:
    """Gains are in units of the size of the values, so a float32 function rounds them by about 2**-20."""
    size = abs(first) + abs(second)
    return jnp.isfinite(size) & (abs(both - first - second) <= jnp.clip(2.0**-20, 1e-5 * size, 2e-3 * size))
