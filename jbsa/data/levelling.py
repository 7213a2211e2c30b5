"""Outcomes as float32 numbers that a model can fit, whatever their scale, offset or outliers."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbsa.core.pytrees import concatenate
from jbsa.core.types import Mask
from jbsa.data.outcomes import Outcomes

_PARTS = 8
_CLIFF = 32  # a gap this many times the body of the values is a penalty or a sentinel, not a slope
_RARE = 0.1  # the share of the rows beyond a cliff, up to which they count as outliers


class Levelled(NamedTuple):
    """Values for a model.

    Attributes:
        y: Of mean 0 and deviation 1 over the usual rows; 0 where a row is not valid.
        usual: The valid rows, less the few that lie beyond a cliff.
    """

    y: Float[Array, " rows"]
    usual: Mask


def levelled(outcomes: Outcomes, valid: Mask) -> Levelled:
    """The values, with each cliff between them shrunk to the size of the slopes. Violations are ignored.

    A large constant penalty then stays one term of a sum, and does not round the other terms away.
    """
    order = outcomes.with_violation(jnp.zeros(len(valid))).where(valid).ranking()
    count = valid.sum(dtype=jnp.int32)
    rank = jnp.arange(len(valid), dtype=jnp.int32)
    gaps, is_rounding = _gaps(outcomes[order], (rank > 0) & (rank < count))

    # The body of the values is judged by the median of the spans of their octiles, which no cliff can stretch.
    octile = rank * _PARTS // jnp.maximum(count, 1)
    spans = jnp.where((octile == jnp.arange(_PARTS)[:, None]) & ~is_rounding, gaps, 0).sum(1)
    body = _PARTS * _median_of_positive(spans)
    slopes = jnp.where(gaps > _CLIFF * body, 0, gaps).sum()
    is_cliff = gaps > jnp.maximum(_CLIFF * body, 4 * slopes)
    depths = jnp.cumsum(jnp.where(is_cliff, slopes / 4, gaps))

    first_usual = jnp.where(is_cliff & (rank <= _RARE * count), rank, 0).max()
    first_outlier = jnp.where(is_cliff & (rank >= (1 - _RARE) * count), rank, count).min()
    place = jnp.zeros_like(rank).at[order].set(rank)
    usual = valid & (place >= first_usual) & (place < first_outlier)
    return Levelled(jnp.where(valid, standardised(-depths[place], usual), 0), usual)


def _gaps(falling: Outcomes, inside: Mask) -> tuple[Float[Array, " rows"], Mask]:
    """How far each outcome lies below the one before, in a typical gap's unit; and whether that is mere rounding."""
    above = concatenate(falling[:1], falling[:-1])
    # Each gap is taken in its own unit first, since a sentinel such as -1e300 would flush all the others to zero.
    own_unit = jnp.maximum(falling.exponent, above.exponent)
    fraction, exponent = jnp.frexp(jnp.where(inside, above.minus(falling, own_unit), 0))
    is_rounding = exponent <= jnp.where(falling.fits_float32 & above.fits_float32, -21, -49)
    exponent += own_unit
    is_gap = fraction > 0
    unit = jnp.where(is_gap, exponent, 0).sum(dtype=jnp.int32) // jnp.maximum(is_gap.sum(dtype=jnp.int32), 1)
    return fraction * jnp.exp2(jnp.clip(exponent - unit, -40, 40).astype(jnp.float32)), is_rounding


def _median_of_positive(values: Float[Array, " few"]) -> Float[Array, ""]:
    """The lower median; infinite if none is positive."""
    positive = values > 0
    at_most = (positive & (values <= values[:, None])).sum(1)
    return jnp.where(positive & (2 * at_most >= positive.sum()), values, jnp.inf).min()


def standardised(y: Float[Array, "... rows"], rows: Bool[Array, "... rows"]) -> Float[Array, "... rows"]:
    """With mean 0 and deviation 1 over some rows of the last axis; 0 if they are all alike."""
    count = jnp.maximum(rows.sum(-1, keepdims=True, dtype=jnp.float32), 1)
    centred = y - jnp.where(rows, y, 0).sum(-1, keepdims=True) / count
    deviation = jnp.sqrt(jnp.where(rows, centred * centred, 0).sum(-1, keepdims=True) / count)
    return jnp.where(deviation > 0, centred / deviation, 0)
