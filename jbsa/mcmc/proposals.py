"""Ways to propose a chain's next position."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import checks
from jbsa.core.closures import Closure
from jbsa.core.pytrees import pytree, static
from jbsa.mcmc.arguments import instance, reals
from jbsa.mcmc.priors import Prior

_MOST_FLIPS = 4
_SYMMETRIC = np.float32(0)


@pytree
class Proposal:
    """`proposal(rng_key, x)` gives a candidate y, and the Hastings term `log q(x | y) - log q(y | x)`."""

    def __call__(self, rng_key: Array, position: Any) -> tuple[Any, Any]:
        raise NotImplementedError


def _bits(position: Any) -> Array:
    if not hasattr(position, "dtype") or position.ndim != 1 or jnp.issubdtype(position.dtype, jnp.floating):
        raise TypeError(
            "this proposal moves one vector of bits; use random_walk for reals, or custom_proposal for other pytrees"
        )
    return position


def _pick(key: Array, weights: Array) -> Array:
    edges = jnp.cumsum(weights)
    return (jax.random.uniform(key, dtype=edges.dtype) * edges[-1] >= edges[:-1]).sum()


@pytree
class Flip(Proposal):
    more: Array

    def __call__(self, rng_key: Array, position: Array) -> tuple[Array, Any]:
        n = len(_bits(position))
        # The choice does not look at the position, so it is symmetric whatever bias the modulus leaves.
        words = jax.random.bits(rng_key, (_MOST_FLIPS + 1,), jnp.uint32)
        chance = (words[-1] >> 8).astype(jnp.float32) * 2.0**-24
        for k in range(_MOST_FLIPS):
            position = position ^ ((np.arange(n, dtype=np.uint32) == words[k] % n) & (chance < self.more**k))
        return position, _SYMMETRIC


@pytree
class Swap(Proposal):
    def __call__(self, rng_key: Array, position: Array) -> tuple[Array, Any]:
        ones = jnp.cumsum(_bits(position), dtype=jnp.uint32)
        zeros = jnp.arange(1, len(position) + 1, dtype=jnp.uint32) - ones
        words = jax.random.bits(rng_key, (2,), jnp.uint32)
        one, zero = words[0] % jnp.maximum(ones[-1], 1) + 1, words[1] % jnp.maximum(zeros[-1], 1) + 1
        chosen = jnp.where(position, ones == one, zeros == zero)
        return position ^ (chosen & (ones[-1] > 0) & (zeros[-1] > 0)), _SYMMETRIC


@pytree
class HyperedgeFlip(Proposal):
    variables: Array
    weights: Array
    reach: int = static()

    def __call__(self, rng_key: Array, position: Array) -> tuple[Array, Any]:
        n = len(_bits(position))
        if self.reach > n:
            raise ValueError(f"edges name variable {self.reach - 1}, but the position has only {n} bits")
        edge = self.variables[_pick(rng_key, self.weights)]
        return position ^ jnp.zeros(n, bool).at[edge].set(True, mode="drop", wrap_negative_indices=False), _SYMMETRIC


@pytree
class FromPrior(Proposal):
    prior: Prior

    def __call__(self, rng_key: Array, position: Any) -> tuple[Any, Any]:
        candidate = self.prior.sample(rng_key)
        return candidate, self.prior.logdensity(position) - self.prior.logdensity(candidate)


@pytree
class RandomWalk(Proposal):
    scale: Array

    def __call__(self, rng_key: Array, position: Any) -> tuple[Any, Any]:
        def move(key: Array, leaf: Array) -> Array:
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                return leaf
            return leaf + self.scale * jax.random.normal(key, leaf.shape, leaf.dtype)

        leaves, structure = jax.tree.flatten(position)
        if not any(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves):
            raise TypeError("random_walk moves floats, and the position has none; use flip for bits")
        return jax.tree.unflatten(structure, map(move, jax.random.split(rng_key, len(leaves)), leaves)), _SYMMETRIC


@pytree
class Mixture(Proposal):
    parts: tuple[Proposal, ...]
    weights: Array

    def __call__(self, rng_key: Array, position: Any) -> tuple[Any, Any]:
        which, move = jax.random.split(rng_key)
        branches = [lambda part=part: propose(part, move, position) for part in self.parts]
        return lax.switch(_pick(which, self.weights), branches)


@pytree
class CustomProposal(Proposal):
    fun: Closure

    def __call__(self, rng_key: Array, position: Any) -> tuple[Any, Any]:
        result = self.fun(rng_key, position)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError("a custom proposal must return (candidate, Hastings term); the term is 0 if symmetric")
        return result


def propose(proposal: Proposal, rng_key: Array, position: Any) -> tuple[Any, Array]:
    """Call a proposal, and hold its candidate to the position's shapes and dtypes."""

    def conform(old: Array, new: Any) -> Array:
        if jnp.shape(new) != old.shape:
            raise ValueError(f"the proposal gave shape {jnp.shape(new)} for a position of shape {old.shape}")
        return jnp.asarray(new, old.dtype)

    candidate, hastings = proposal(rng_key, position)
    checks.returned_shape("the proposal's Hastings term", jnp.shape(hastings), ())
    return jax.tree.map(conform, position, candidate), jnp.asarray(hastings, float)


def _weights(weights: Any, count: int) -> Array:
    shares = reals("weights", np.ones(count) if weights is None else weights, 0)
    if shares.shape != (count,) or not (weights is None or checks.is_traced(weights) or np.any(weights)):
        raise ValueError(f"weights must be {count} numbers, not all zero")
    return shares


def flip(more: float | Array = 0.2) -> Proposal:
    """Flip one random bit, and sometimes up to three more.

    Args:
        more: The chance of each further flip. At 0, a chain on a flat density alternates between odd and even counts.

    Example:
        >>> int(flip(more=0)(jax.random.key(0), jnp.zeros(5, bool))[0].sum())
        1
    """
    return Flip(more=reals("more", checks.real("more", more, 0, 1)))


def swap() -> Proposal:
    """Exchange a random one with a random zero, which keeps the number of ones.

    Example:
        >>> jax.jit(swap())(jax.random.key(0), jnp.array([True, False]))[0].tolist()
        [False, True]
    """
    return Swap()


def hyperedge_flip(edges: Any, weights: Any = None) -> Proposal:
    """Flip all the variables of one random hyperedge. Mix it with `flip` to reach every string.

    Args:
        edges: Lists of variables, an (edges, width) array padded with -1, or `Hyperedges`. An array may be traced.
        weights: How often each is chosen; equally by default.

    Example:
        >>> hyperedge_flip([[0, 2]])(jax.random.key(0), jnp.zeros(3, bool))[0].tolist()
        [True, False, True]
    """
    edges = getattr(edges, "variables", edges)
    if isinstance(edges, list | tuple) and all(hasattr(edge, "__len__") for edge in edges):
        width = max(map(len, edges), default=0)
        edges = [[*edge, *[-1] * (width - len(edge))] for edge in edges]
    traced = checks.is_traced(edges)
    variables: Any = jnp.asarray(edges) if traced else np.asarray(edges)
    if variables.ndim != 2 or not variables.size or variables.dtype.kind not in "iu":
        raise ValueError("edges must be one or more lists of variables, counted from 0")
    if not traced and variables.min() < -1:
        raise ValueError(f"edges must count variables from 0, with -1 as padding, not {variables.min()}")
    reach = 0 if traced else int(variables.max()) + 1
    return HyperedgeFlip(variables=jnp.asarray(variables), weights=_weights(weights, len(variables)), reach=reach)


def from_prior(prior: Prior) -> Proposal:
    """Draw afresh, whatever the position.

    Args:
        prior: The law to draw from. It need not be the model's prior.

    Example:
        >>> from jbsa.chains import bernoulli_prior
        >>> from_prior(bernoulli_prior([0.0, 1.0]))(jax.random.key(0), jnp.ones(2, bool))[0].tolist()
        [False, True]
    """
    return FromPrior(prior=instance("prior", prior, Prior))


def random_walk(scale: Any = 1.0) -> Proposal:
    """Add normal noise to every floating leaf, and leave the other leaves alone.

    Args:
        scale: The standard deviation, which broadcasts against each such leaf.

    Example:
        >>> bool(abs(random_walk(0.01)(jax.random.key(0), jnp.array(3.0))[0] - 3) < 0.1)
        True
    """
    return RandomWalk(scale=reals("scale", scale, 0))


def mixture(proposals: Sequence[Proposal], weights: Any = None) -> Proposal:
    """Use one of several proposals, chosen at random, with its own Hastings term.

    Args:
        proposals: The choices.
        weights: How often each is chosen; equally by default.

    Example:
        >>> moves = mixture([flip(), hyperedge_flip([[0, 1, 2], [3, 4]])], weights=[3, 1])
        >>> jax.eval_shape(moves, jax.random.key(0), jnp.zeros(5, bool))[0].shape
        (5,)
    """
    if not isinstance(proposals, list | tuple) or not proposals:
        raise ValueError("proposals must be a list of one or more proposals")
    parts = tuple(instance("each of proposals", part, Proposal) for part in proposals)
    return Mixture(parts=parts, weights=_weights(weights, len(parts)))


def custom_proposal(fun: Callable[[Array, Any], tuple[Any, Any]]) -> Proposal:
    """Any proposal.

    Args:
        fun: Takes a key and a position x. Returns a candidate y and `log q(x | y) - log q(y | x)`.

    Example:
        >>> custom_proposal(lambda key, x: (~x, 0.0))(jax.random.key(0), jnp.array([True, False]))[0].tolist()
        [False, True]
    """
    checks.function("fun", fun)
    return CustomProposal(fun=Closure.of(fun))
