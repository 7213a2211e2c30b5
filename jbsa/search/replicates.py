"""The best point of an archive in which some points were told more than once."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jbsa.core.pytrees import select
from jbsa.core.types import Count
from jbsa.data.outcomes import NO_EXPONENT, Outcomes
from jbsa.search.archive import Archive


def best_by_mean(archive: Archive) -> tuple[Count, Outcomes]:
    """The slot and the outcome of the best point, when each point is judged by the mean of its valid evaluations."""
    is_valid = archive.outcomes.is_valid
    order = jnp.lexsort((archive.arrival, archive.hashes[1], archive.hashes[0], ~is_valid))
    is_valid, outcomes, hashes = is_valid[order], archive.outcomes[order], archive.hashes[:, order]
    is_first = (hashes != jnp.roll(hashes, 1, 1)).any(0).at[0].set(True)
    first = jnp.maximum.accumulate(jnp.where(is_first, jnp.arange(archive.capacity), 0))

    def mean(values: Float[Array, " slots"]) -> Float[Array, " slots"]:
        """Of each point, at its first place."""
        zeros = jnp.zeros(archive.capacity, jnp.float32)
        total = zeros.at[first].add(jnp.where(is_valid, values, 0))
        return total / jnp.maximum(zeros.at[first].add(is_valid.astype(jnp.float32)), 1)

    unit = jnp.full(archive.capacity, NO_EXPONENT).at[first].max(jnp.where(is_valid, outcomes.exponent, NO_EXPONENT))
    change = mean(outcomes.minus(outcomes[first], unit[first]))
    means = select(change != 0, jax.vmap(Outcomes.plus)(outcomes, change, unit), outcomes)
    means = means.with_violation(mean(outcomes.violation)).where(is_first & is_valid)
    by_age = jnp.argsort(archive.arrival[order])  # the first of equals stays best
    best = by_age[means[by_age].best_index()]
    return order[best], means[best]
