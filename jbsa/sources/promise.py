"""Rows that the dense model finds promising: by their expected improvement, and unlike each other."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special, stats

from jbsa.core.compiled import compiled
from jbsa.core.indexing import with_rows
from jbsa.core.lattice import Lattice
from jbsa.core.noise import Noise
from jbsa.core.platform import Load
from jbsa.core.pytrees import concatenate, take
from jbsa.learning import dense
from jbsa.learning.dense import Belief, Posterior, Prediction, Window
from jbsa.learning.terms import dot

ROWS = 32
_LEAST_ROWS = 4
_CHAINS, _STEPS = 32, 16
_STOPS = np.array([1, 3, 7, _STEPS - 1], np.int32)
_POOL, _ROUNDS, _PARENTS = 256, 4, 16
_FINALISTS = 256


class Pool(NamedTuple):
    x: Array
    promise: Array


@compiled(6, options=Load.MODERATE)
def search(
    key: Array, belief: Belief, lattice: Lattice, window: Window, hints: Array, steps: Array, noisy: bool
) -> tuple[Belief, Posterior, Pool]:
    """Revise the model and search it, starting also from the rows `hints` that other sources offer."""
    belief, posterior = dense.revise(belief, lattice, window, noisy, steps)
    noise = Noise(key)
    leaders = window.x[lax.top_k(jnp.where(window.feasible, window.y, -jnp.inf), _PARENTS)[1]]
    paths = _climb(noise, posterior, lattice, window, leaders)
    node = lax.top_k(
        jnp.where(lattice.value >= 0, noise.uniform(len(lattice.value)), 0), min(_POOL, len(lattice.value))
    )[1]
    nearest = jnp.where(
        lattice.owner[node][:, None] == jnp.arange(lattice.n), jnp.maximum(lattice.value[node], 0)[:, None], leaders[0]
    )
    first = jnp.concatenate([hints, paths, nearest])
    first = jnp.concatenate([first, lattice.sample(noise, -len(first) % _POOL)]).reshape(-1, _POOL, lattice.n)

    def refine(best: Pool, index: Array) -> tuple[Pool, Pool]:
        """After the first rows, the neighbours of the most promising so far."""
        noise, parents = Noise(key, index), jnp.repeat(best.x, _POOL // _PARENTS, 0)
        changed = jnp.where(lattice.sizes > 1, noise.uniform(*parents.shape), 0)
        changed = changed == changed.max(1, keepdims=True)
        near = jnp.where(changed, lattice.other_values(noise, parents), parents)
        near = lattice.repair(near, noise.uniform(*near.shape) + changed)
        x = jnp.where(index < len(first), first[jnp.minimum(index, len(first) - 1)], near)
        pool = Pool(x, jnp.where(lattice.surplus(x)[:, 0] == 0, _rate(posterior, lattice, x), -jnp.inf))
        both = concatenate(best, pool)
        repeated = jnp.tril(both.promise[:, None] == both.promise, -1).any(1)
        return take(both, lax.top_k(jnp.where(repeated, -jnp.inf, both.promise), _PARENTS)[1]), pool

    start = Pool(leaders, jnp.full(_PARENTS, -jnp.inf, jnp.float32))
    pools = lax.scan(refine, start, jnp.arange(len(first) + _ROUNDS, dtype=jnp.int32))[1]
    return belief, posterior, Pool(pools.x.reshape(-1, lattice.n), pools.promise.ravel())


def is_informed(window: Window) -> Array:
    return (window.told.sum() >= _LEAST_ROWS) & (window.y != 0).any()


def _climb(noise: Noise, posterior: Posterior, lattice: Lattice, window: Window, leaders: Array) -> Array:
    """Each chain climbs its own draw from the posterior: random weights, corrected by the data. Some are bolder."""
    settings, features, nodes = posterior.settings, posterior.features, len(lattice.value)
    (linear, pairs), (by_node, by_place) = dense.polynomial(settings), dense.node_features(settings, lattice)
    boldness = np.linspace(0, 1, _CHAINS, dtype=np.float32)[:, None] * jnp.sqrt(posterior.amplitude[0] * (0.5 + linear))
    drawn = boldness * noise.logistic(_CHAINS, features.shape[1])
    caution = np.resize(np.array([0.25, 0.5, 1, 2], np.float32), (_CHAINS, 1))
    white = posterior.white[:, 0] - caution * posterior.white[:, 1] - (drawn @ features.T) @ posterior.whiten.T
    alphas = dot(white * window.told, posterior.whiten)
    place = by_place[lattice.owner] * dense.places(lattice, lattice.value, lattice.owner)
    by_one = dense.count_features(settings, lattice)[lattice.owner] * lattice.value
    most = 1 if lattice.num_ones is not None else max(lattice.n // 32, 1)

    def step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        # Matching the chains against the window gives, to first order, the gain of every single change at once.
        index, luck = inputs
        own = dense.features_of(settings, lattice, x)
        products, near = dense.nearness(own, features)
        pull = (alphas * (near + linear + 2 * pairs * products)) @ features + drawn
        worth = (
            pull[:, :nodes] * by_node + (pull[:, -1:] - own[:, -1:] * (alphas * near).sum(1, keepdims=True)) * by_one
        )
        if lattice.has_order:
            worth += place * (pull[:, nodes + lattice.owner] - place * (alphas * near).sum(1, keepdims=True) / 2)
        now, surplus = x[:, lattice.owner], lattice.surplus(x)
        gain = worth - jnp.take_along_axis(worth, lattice.first[lattice.owner] + now, 1)
        legal = (lattice.value >= 0) & (lattice.value != now) & ((lattice.value - now) * surplus <= 0)
        gain = jnp.where(legal, gain + luck * abs(gain), -jnp.inf)
        gain, node = lax.top_k(gain, most)
        made = ((gain > 0) | (surplus != 0)) & (jnp.arange(most) <= index // 2)
        chosen = jnp.where(
            made[:, :, None] & (lattice.owner[node][:, :, None] == jnp.arange(lattice.n)),
            lattice.value[node][:, :, None],
            -1,
        ).max(1)
        return (x := jnp.where(chosen >= 0, chosen, x)), x

    origins = jnp.concatenate([jnp.repeat(leaders[:1], _CHAINS - _PARENTS, 0), leaders])[
        np.arange(_CHAINS) * 13 % _CHAINS
    ]
    path = lax.scan(step, origins, (jnp.arange(_STEPS), 0.2 * noise.logistic(_STEPS, _CHAINS, nodes)))[1]
    return path[_STOPS].reshape(-1, lattice.n)


def _promise(posterior: Posterior, mean: Array, doubt: Array, record: Array) -> Array:
    """The log of the expected improvement, times the chance that the row is valid and feasible."""
    deviation = jnp.sqrt(posterior.amplitude * jnp.maximum(doubt, 1e-6)[:, None])
    z = (mean[:, 0] - record) / deviation[:, 0]
    # Values often soar past a constraint, and would outweigh the small chance that it holds there.
    z = jnp.where(mean[:, 1] > 0, jnp.minimum(z, -1), z)
    near = jnp.log(jnp.maximum(z * special.ndtr(z) + stats.norm.pdf(z), 1e-30))
    improvement = jnp.log(deviation[:, 0]) + jnp.where(z > -4, near, stats.norm.logpdf(z) - jnp.log(z * z + 3))
    risk = jnp.minimum(mean[:, 1] / deviation[:, 1], 1e6)
    return jnp.nan_to_num(improvement + jax.nn.log_sigmoid(-1.6 * risk) - jnp.maximum(risk, 0) ** 2 / 2, nan=-1e30)


def _rate(posterior: Posterior, lattice: Lattice, x: Array) -> Array:
    mean, doubt, _ = dense.predict(posterior, dense.features_of(posterior.settings, lattice, x))
    return _promise(posterior, mean, doubt, posterior.record)


rate = compiled(options=Load.MODERATE)(_rate)


@compiled(4, options=Load.MODERATE)
def pick(posterior: Posterior, lattice: Lattice, pool: Pool, allowed: Array, noisy: bool) -> tuple[Array, Array]:
    """ROWS rows in order, and which of them are real. Each pick shrinks the doubt about the rows like it."""
    promise, best = lax.top_k(jnp.where(allowed, pool.promise, -jnp.inf), _FINALISTS)
    x = pool.x[best]
    features = dense.features_of(posterior.settings, lattice, x)
    prediction: Prediction = dense.predict(posterior, features)
    joint = dense.kernel(posterior.settings, features, features) - dot(prediction.explained, prediction.explained.T)
    noise = dense.noise_of(posterior.settings, noisy) + 1e-3

    real, gains = promise > -jnp.inf, jnp.where(prediction.mean[:, 1] <= 0, prediction.mean[:, 0], -jnp.inf)

    class Picks(NamedTuple):
        turn: Array  # at which each row was picked; ROWS if it has not been
        doubt: Array
        factors: Array

    def step(turn: Array, now: Picks) -> Picks:
        left = real & (now.turn == ROWS)
        record = jnp.where(now.turn < ROWS, gains, -jnp.inf).max(initial=posterior.record)
        chosen = jnp.where(left, _promise(posterior, prediction.mean, now.doubt, record), -jnp.inf).argmax()
        factor = joint[chosen] - (now.factors[:, chosen, None] * now.factors).sum(0)
        factor *= lax.rsqrt(jnp.maximum(now.doubt[chosen], 0) + noise)
        turns = jnp.where(left & (jnp.arange(_FINALISTS) == chosen), turn, now.turn)
        return Picks(turns, now.doubt - factor**2, with_rows(now.factors, turn, factor[None]))

    start = Picks(jnp.full(_FINALISTS, ROWS, jnp.int32), prediction.doubt, jnp.zeros((ROWS, _FINALISTS), jnp.float32))
    picked = lax.fori_loop(np.int32(0), np.int32(ROWS), step, start).turn == jnp.arange(ROWS)[:, None]
    return x[picked.argmax(1)], picked.any(1)
