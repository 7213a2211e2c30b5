"""Names for the kinds of array that recur, with their shapes."""

from typing import TypeVar, cast

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

AnyArray = jax.Array | np.ndarray  # on the device or on the host
SameArray = TypeVar("SameArray", jax.Array, np.ndarray)
Key = PRNGKeyArray
Count = Int[Array, ""]
Flag = Bool[Array, ""]
Scalar = Float[Array, ""]

# A row holds one int32 code for each column of a `Domain`.
Row = Int[Array, " columns"]
Rows = Int[Array, "rows columns"]
Mask = Bool[Array, " rows"]


def stand_in(array: AnyArray | np.generic) -> Array:
    """A NumPy array, unchanged, for a place whose type is JAX's. A program takes it without a copy beforehand."""
    return cast(Array, array)
