"""Change the few columns of each row that appeal most."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jbsa.core.types import Rows
from jbsa.space.domain import Domain

_LAST_RESORT = 1e4


def changed(
    domain: Domain, rows: Rows, others: Rows, appeal: Float[Array, "rows columns"], least: Float[Array, "rows 1"]
) -> Rows:
    """Each row, with the codes of `others` wherever the appeal is at least `least`."""
    is_changed = appeal >= least
    # A constraint is mended by the next most appealing changes, and only then by undoing the least appealing.
    reluctance = jnp.where(is_changed, _LAST_RESORT + appeal, -appeal)
    return domain.repair(jnp.where(is_changed, others, rows), reluctance)


def highest(domain: Domain, appeal: Float[Array, "rows columns"]) -> Float[Array, "rows 1"]:
    """Among the columns that can change."""
    return jnp.where(domain.is_free, appeal, -jnp.inf).max(1, keepdims=True)
