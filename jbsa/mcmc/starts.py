"""Where chains start, and where they may go."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core import checks
from jbsa.space import cardinality
from jbsa.space.space import Space


class Clamp(NamedTuple):
    """Whether each variable is held, and the index of the value that it is held at."""

    mask: Any
    values: Any

    def apply(self, x: Any) -> Array:
        """Rows with the held variables set."""
        return jnp.where(self.mask[None], self.values[None], x)


class Restriction(NamedTuple):
    """Points outside it have zero density."""

    clamp: Clamp | None = None
    ones: Any = None  # (least, most)

    def allows(self, x: Array) -> Array:
        allowed = jnp.ones(len(x), bool) if self.clamp is None else (self.clamp.apply(x) == x).all(1)
        return allowed if self.ones is None else allowed & (cardinality.surplus(x, self.ones, 1)[:, 0] == 0)

    def repair(self, key: Array, x: Array) -> Array:
        """The nearest rows that it allows."""
        x = x if self.clamp is None else self.clamp.apply(x)
        if self.ones is None:
            return x
        reluctance = jax.random.uniform(key, x.shape, jnp.float32)
        if self.clamp is not None:
            reluctance = jnp.where(self.clamp.mask[None], jnp.inf, reluctance)
        return cardinality.repair(x, reluctance, self.ones)


def clamp_of(clamp: Mapping[Any, Any] | None, space: Space) -> Clamp | None:
    """The variables must be concrete, and their values may be traced."""
    if clamp is not None and not isinstance(clamp, Mapping):
        raise TypeError(f"clamp must be a dict from variables to values, such as {{0: True}}, not {clamp!r:.80}")
    if not clamp:
        return None
    mask, row = np.zeros(space.n, bool), space.decode(np.zeros(space.n, int), checks.is_traced(list(clamp.values())))
    row = row.tolist() if isinstance(row, np.ndarray) else row
    for name, value in clamp.items():
        index = space.index_of(name, "a variable in clamp")
        mask[index], row[name if space.form == "dict" else index] = True, value
    return Clamp(mask, space.encode(row, "clamp")[0])


def restriction_of(clamp: Mapping[Any, Any] | None, num_ones: Any, space: Space) -> Restriction:
    held = clamp_of(clamp, space)
    if num_ones is None:
        return Restriction(held)
    if not space.is_binary:
        raise ValueError("num_ones needs variables of two values each")
    ones = cardinality.bounds_of(num_ones, space.n)
    if held is not None and not checks.is_traced((held, ones)):
        least = int(held.values[held.mask].sum())
        if least > ones[1] or least + (~held.mask).sum() < ones[0]:
            raise ValueError(f"no point has both this clamp and num_ones={num_ones!r}")
    return Restriction(held, ones)


def given_starts(x0: Any, space: Space, num_chains: int) -> Any:
    """`x0` as (k, n) indices, which the chains take in turn. It may be traced, or None."""
    if x0 is None:
        return None
    rows = space.encode(x0, "x0", traced_form=True)
    if not 0 < len(rows) <= num_chains:
        raise ValueError(f"x0 must have from 1 to num_chains rows, which is {num_chains}, but has {len(rows)}")
    return rows
