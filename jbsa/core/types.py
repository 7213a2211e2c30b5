"""Names for the kinds of array that recur, with their shapes."""

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

AnyArray = jax.Array | np.ndarray  # on the device or on the host
Key = PRNGKeyArray
Count = Int[Array, ""]
Flag = Bool[Array, ""]
Scalar = Float[Array, ""]

# A row holds one int32 code for each column of a `Domain`.
Row = Int[Array, " columns"]
Rows = Int[Array, "rows columns"]
Mask = Bool[Array, " rows"]
