"""Hyperedges: sets of variables with a value for each (Lee, Lee and Zhang 2009, section 3)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbsa.core import checks
from jbsa.core.hash_rng import scramble


class Hyperedges(NamedTuple):
    """A list of hyperedges, one a row, padded on the right to a common width.

    Attributes:
        variables: int32 (edges, width); -1 is padding.
        values: (edges, width): Booleans, or the indices of values.

    >>> import jax.numpy as jnp
    >>> edges = Hyperedges.from_masks(jnp.array([[True, False, True]]), jnp.array([[True, True, False]]))
    >>> edges.variables.tolist(), edges.values.tolist(), edges.orders.tolist()
    ([[0, 2, -1]], [[True, False, False]], [2])
    """

    variables: Array
    values: Array

    @property
    def orders(self) -> Array:
        """The number of variables in each hyperedge."""
        return (self.variables >= 0).sum(-1, dtype=jnp.int32)

    @classmethod
    def from_masks(cls, members: Array, values: Array, width: int | None = None) -> "Hyperedges":
        """Hyperedges from two (edges, n) arrays. Variables past `width` are dropped."""
        count, n = members.shape
        slots = jnp.where(members, jnp.cumsum(members, 1) - 1, n)
        variables = jnp.full((count, width or n), -1, jnp.int32)
        variables = variables.at[jnp.arange(count)[:, None], slots].set(jnp.arange(n, dtype=jnp.int32), mode="drop")
        return cls(variables, _only(variables >= 0, jnp.take_along_axis(values, variables, 1)))

    def masks(self, n: int) -> tuple[Array, Array]:
        """(edges, n) arrays of the members and of their values."""
        at = jnp.arange(len(self.variables))[:, None], jnp.where(self.variables >= 0, self.variables, n)
        blank = jnp.zeros((len(self.variables), n), bool)
        return blank.at[at].set(True, mode="drop"), blank.astype(self.values.dtype).at[at].set(self.values, mode="drop")


def _only(used: Array, values: Array) -> Array:
    return jnp.where(used, values, jnp.zeros_like(values))


def random_hyperedges(key: Array, sources: Array, order: int | tuple[int, int]) -> Hyperedges:
    """One hyperedge from each row of `sources`: distinct random variables, with that row's values.

    Args:
        key: A PRNG key.
        sources: (edges, n), Booleans or indices.
        order: A fixed order, or (least, most) for orders drawn uniformly, both ends included.

    >>> import jax, jax.numpy as jnp
    >>> random_hyperedges(jax.random.key(0), jnp.ones((2, 9), bool), 3).orders.tolist()
    [3, 3]
    """
    count, n = sources.shape
    least, most = order_range(order, n)
    variable_key, order_key = jax.random.split(key)
    variables = lax.top_k(jax.random.uniform(variable_key, (count, n), jnp.float32), most)[1]
    used = jnp.arange(most) < jax.random.randint(order_key, (count, 1), least, most + 1, jnp.int32)
    return Hyperedges(jnp.where(used, variables, -1), _only(used, jnp.take_along_axis(sources, variables, 1)))


def order_range(order: int | tuple[int, int], n: int) -> tuple[int, int]:
    """A checked (least, most) order."""
    least, most = order if isinstance(order, tuple | list) else (order, order)
    least = checks.whole("order", least, 1, n)
    return least, checks.whole("order", most, least, n)


def extend_hyperedges(edges: Hyperedges, additions: Hyperedges, n: int) -> Hyperedges:
    """The union of two lists, row by row. Where both hold a variable, `edges` gives its value.

    >>> import jax.numpy as jnp
    >>> one = Hyperedges(jnp.array([[2]]), jnp.array([[True]]))
    >>> extend_hyperedges(one, Hyperedges(jnp.array([[0, 2]]), jnp.array([[False, False]])), 3).values.tolist()
    [[False, True, False]]
    """
    (members, values), (new_members, new_values) = edges.masks(n), additions.masks(n)
    return Hyperedges.from_masks(members | new_members, jnp.where(members, values, new_values))


def multiplicities(edges: Hyperedges) -> Array:
    """w(E): how many times each hyperedge occurs in the list, whatever the order of its variables.

    Hyperedges are compared by a 64-bit hash.

    >>> import jax.numpy as jnp
    >>> multiplicities(Hyperedges(jnp.array([[0, 1], [1, 0], [1, -1]]), jnp.ones((3, 2), bool))).tolist()
    [2, 2, 1]
    """
    nodes = (scramble(edges.variables.astype(jnp.uint32)) + edges.values.astype(jnp.uint32))[..., None]
    codes = scramble(scramble(nodes + 1) + jnp.array([1, 0x5BD1E995], jnp.uint32))
    hashes = jnp.where(edges.variables[..., None] >= 0, codes, 0).sum(1, dtype=jnp.uint32)
    _, group, sizes = jnp.unique(hashes, axis=0, size=len(hashes), return_inverse=True, return_counts=True)
    return sizes[group.ravel()]


def log_probability(edges: Hyperedges, x: Array) -> Array:
    """The log of the paper's eq. 1: p(x) = prod_i sum_E [(i, x_i) in E] w(E) / sum w. It is not normalised over x.

    >>> import jax.numpy as jnp
    >>> edges = Hyperedges(jnp.array([[0, 1], [1, -1]]), jnp.ones((2, 2), bool))
    >>> round(float(jnp.exp(log_probability(edges, jnp.array([True, True])))), 3)
    0.5
    """
    members, values = edges.masks(x.shape[-1])
    return jnp.log((members & (values == x[..., None, :])).mean(-2)).sum(-1)
