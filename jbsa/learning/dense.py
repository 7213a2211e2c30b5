"""The dense model: every hyperedge at once, integrated out.

If each variable joins a hyperedge by chance and weights are Gaussian, two values covary as exp(-weighted distance).
That is a Gaussian process, exact for any rows. Its cost is cubic, so it sees a window of the log.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jbsa.core import scores
from jbsa.core.lattice import Lattice
from jbsa.core.log import Log
from jbsa.core.pytrees import like, pytree, select
from jbsa.learning.terms import dot, whitener
from jbsa.learning.values import levelled, standardised

_ADAM = optax.adam(0.15, b1=0.6, b2=0.9)
_JITTER = 5e-5
# In deviations, where a tail turns logarithmic. The best rows lie in the high one, so it is tamed only gently.
_LOW_TAILS, _HIGH_TAILS = np.array([[2], [0.3]], np.float32), np.array([[1], [0.3]], np.float32)
_PLAIN_ODDS = 2  # the log prior odds of leaving the values as they are
_COUNT_WEIGHT = 0.4


@pytree
class Settings:
    """Logs of factors on the prior's usual values. They are one vector, so that a step on them is one kernel.

    Attributes:
        scale, each: Of the weight of every variable in the distance, and of each one.
        ones: Of the weight of the number of ones, on which every bit may have much the same effect.
        linear, pairs, noise: Variances, over that of the exponential part.
        rough: For each ordered variable, the odds of the part of its distance that ignores the order.
    """

    logs: Array
    scale = property(lambda self: self.logs[0])
    ones = property(lambda self: self.logs[1])
    linear = property(lambda self: self.logs[2])
    pairs = property(lambda self: self.logs[3])
    noise = property(lambda self: self.logs[4])
    each = property(lambda self: self.logs[5::2])
    rough = property(lambda self: self.logs[6::2])


def _prior_spreads(n: int) -> np.ndarray:
    scale, ones, linear, pairs, noise, each, rough = 1.5, 2, 2, 2, 3, 0.7, 2
    return np.array([scale, ones, linear, pairs, noise, *[each, rough] * n], np.float32)


class Belief(NamedTuple):
    settings: Settings
    moments: optax.OptState


class Window(NamedTuple):
    """Rows of the log. Those that wait come after those that were told.

    Attributes:
        y: The values, levelled; the negated violations while nothing is feasible.
        broken: Positive where a row is invalid or infeasible and negative elsewhere; 0 if no such row was seen.
        feasible: The rows that may be the best.
    """

    x: Array
    y: Array
    broken: Array
    told: Array
    waiting: Array
    feasible: Array


class Posterior(NamedTuple):
    """Columns of `white` and entries of `amplitude` are for the value and for `Window.broken`."""

    settings: Settings
    features: Array
    whiten: Array  # the inverse Cholesky factor; its columns are zero for empty rows
    white: Array
    amplitude: Array
    record: Array  # the best mean at a feasible or waiting row


def first_belief(lattice: Lattice) -> Belief:
    settings = Settings(logs=jnp.zeros_like(_prior_spreads(lattice.n)))
    return Belief(settings, _ADAM.init(settings))


def select_rows(log: Log, size: int) -> Array:
    """Slots: first the best half and the latest of the rest, then the latest rows that wait."""
    best = log.scores[scores.best_index(log.scores)]
    unit = jnp.where(log.scores[:, 1] != 0, scores.exponent_of(log.scores), 2048).min()
    behind = scores.difference(log.scores, best, jnp.where(best[1] != 0, scores.exponent_of(best), unit))
    merit = jnp.where(scores.is_feasible(log.scores), jnp.maximum(behind, -1e30), -1e31 * (1 - log.scores[:, 0]))
    leaders = lax.top_k(jnp.where(log.is_told, merit, -jnp.inf), size // 2)[1]
    age = (log.told + log.waiting - log.serial).astype(jnp.float32)
    priority = jnp.where(log.serial < 0, -jnp.inf, -age.at[leaders].min(jnp.where(log.is_told[leaders], 0, jnp.inf)))
    slots = lax.top_k(priority, size)[1]
    return slots[jnp.argsort(log.serial[slots])]


def window_of(log: Log, lattice: Lattice, size: int) -> Window:
    slots = select_rows(log, min(size, log.capacity))
    told, is_told = log.scores[slots], log.is_told[slots]
    valid, feasible = is_told & scores.is_valid(told), is_told & scores.is_feasible(told)
    excess = jnp.where(valid, -told[:, 0], 0)
    excess /= jnp.maximum(excess.sum() / jnp.maximum((excess > 0).sum(dtype=jnp.float32), 1), 1e-37)
    broken = jnp.where(feasible, -0.5, 0.5 + 2 * jnp.log1p(excess / 2)) * (
        is_told & (is_told & ~feasible).any() & feasible.any()
    )
    y = jnp.where(feasible.any(), levelled(told, valid).y, standardised(-excess, valid) * valid)
    x, waiting = lattice.unpack(log.words[slots]), log.serial[slots] >= log.told
    return Window(x, y, broken.astype(jnp.float32), is_told, waiting, jnp.where(feasible.any(), feasible, valid))


def node_features(settings: Settings, lattice: Lattice) -> tuple[Array, Array]:
    """The scale of each node's indicator, and that of each variable's place in its order."""
    weights = jnp.exp(settings.scale + settings.each) * 2 / lattice.num_free
    rough = jnp.where(lattice.ordered, jax.nn.sigmoid(settings.rough - 2), 1)
    smooth = jnp.where(lattice.ordered, jnp.sqrt(8 * weights * jax.nn.sigmoid(2 - settings.rough)), 0)
    return jnp.where(lattice.value >= 0, jnp.sqrt(weights * rough)[lattice.owner], 0), smooth


def count_features(settings: Settings, lattice: Lattice) -> Array:
    """What each variable's one adds to the last feature."""
    return jnp.where(lattice.sizes == 2, jnp.sqrt(_COUNT_WEIGHT * jnp.exp(settings.ones) / lattice.num_free), 0)


def places(lattice: Lattice, values: Array, variables: Array | slice = slice(None)) -> Array:
    """From -1/2 to 1/2."""
    return values / jnp.maximum(lattice.sizes[variables] - 1, 1).astype(jnp.float32) - 0.5


def features_of(settings: Settings, lattice: Lattice, x: Array) -> Array:
    """Centred, and such that half the squared distance between two rows' is the kernel's exponent."""
    by_node, by_place = node_features(settings, lattice)
    features = (lattice.holds(x) - 1 / lattice.sizes[lattice.owner].astype(jnp.float32)) * by_node
    ones = ((x - lattice.share_of_ones) * count_features(settings, lattice)).sum(1, keepdims=True)
    return jnp.concatenate([features, *[places(lattice, x) * by_place] * lattice.has_order, ones], 1)


def polynomial(settings: Settings) -> tuple[Array, Array]:
    """The factors on the product of two rows' features, and on its square."""
    return 0.3 * jnp.exp(settings.linear), 0.03 * jnp.exp(settings.pairs)


def nearness(a: Array, b: Array) -> tuple[Array, Array]:
    """The products of the features, and the exponential part of the kernel."""
    products = dot(a, b.T)
    return products, jnp.exp(jnp.minimum(products - (a * a).sum(1, keepdims=True) / 2 - (b * b).sum(1) / 2, 0))


def kernel(settings: Settings, a: Array, b: Array) -> Array:
    (products, near), (linear, pairs) = nearness(a, b), polynomial(settings)
    return 1 + near + products * (linear + pairs * products)


def prior_variance(settings: Settings, features: Array) -> Array:
    norms, (linear, pairs) = (features * features).sum(1), polynomial(settings)
    return 2 + norms * (linear + pairs * norms)


def noise_of(settings: Settings, noisy: bool) -> Array:
    return (0.1 if noisy else 1e-3) * jnp.exp(settings.noise)


def _covariance(settings: Settings, features: Array, live: Array, noisy: bool) -> Array:
    noise = jnp.where(live, noise_of(settings, noisy) + _JITTER * prior_variance(settings, features), 1)
    return jnp.where(live[:, None] & live, kernel(settings, features, features), 0) + jnp.diag(noise)


def _warped(window: Window, whiten: Array) -> Array:
    """Of a few rising functions of the values, the one with the most evidence. Each tames a tail, or neither."""
    y, rows = window.y, window.told
    count = jnp.maximum(rows.sum(dtype=jnp.float32), 1)
    top, above = jnp.where(window.feasible, y, -jnp.inf).max(initial=y.min()), y - y.min()
    below, beyond = jnp.maximum(top - y, 0), jnp.maximum(y - top, 0)
    warps = jnp.concatenate(
        [y[None], beyond / _LOW_TAILS - jnp.log1p(below / _LOW_TAILS), jnp.log1p(above / _HIGH_TAILS)]
    )
    slopes = jnp.concatenate([jnp.ones_like(y)[None], 1 / (_LOW_TAILS + below), 1 / (_HIGH_TAILS + above)])
    warps = jnp.where(rows, warps - jnp.where(rows, warps, 0).sum(1, keepdims=True) / count, 0)
    misfit = (jnp.where(rows, dot(warps, whiten.T), 0) ** 2).sum(1)
    evidence = jnp.where(rows, jnp.log(slopes), 0).sum(1) - count / 2 * jnp.log(misfit + 1e-20)
    return standardised(warps[evidence.at[0].add(_PLAIN_ODDS).argmax()], rows) * rows


def revise(
    belief: Belief, lattice: Lattice, window: Window, noisy: bool, steps: Array, warp: bool = True
) -> tuple[Belief, Posterior]:
    """Some steps up the evidence, from the last settings, and the posterior under the settings reached."""
    count, live = jnp.maximum(window.told.sum(dtype=jnp.float32), 1), window.told | window.waiting

    def step(index: Array, carry: tuple[Belief, Belief, Posterior]) -> tuple[Belief, Belief, Posterior]:
        belief, settings = carry[0], carry[0].settings

        def covariance(settings: Settings) -> tuple[Array, Array]:
            features = features_of(settings, lattice, window.x)
            return _covariance(settings, features, live, noisy), features

        matrix, pull_back, features = jax.vjp(covariance, settings, has_aux=True)
        whiten = whitener(matrix) * live
        # Rows that wait come last, so leaving out their part of the factor takes their means for their values.
        known = whiten * window.told[:, None]
        white = dot(known, jnp.stack([_warped(window, known) if warp else window.y, window.broken], 1))
        alpha, amplitude = dot(known.T, white), (white * white).sum(0) / count
        used = amplitude > 1e-12
        misfit = dot(alpha * jnp.where(used, 1 / amplitude, 0), alpha.T)
        slope = pull_back((used.sum(dtype=jnp.float32) * dot(known.T, known) - misfit) / 2)[0]
        slope = Settings(logs=slope.logs + settings.logs / _prior_spreads(lattice.n) ** 2)
        change, moments = _ADAM.update(slope, belief.moments)
        means = dot(matrix, alpha[:, 0]) - noise_of(settings, noisy) * alpha[:, 0]
        record = jnp.where(window.feasible | window.waiting, means, -jnp.inf).max()
        posterior = Posterior(settings, features, whiten, white, amplitude + 1e-12, record)
        stepped = like(belief, Belief(optax.apply_updates(settings, change), moments))
        # Rounding can leave the matrix without a factor; the last settings that had one then stay.
        return select(jnp.isfinite(whiten.sum()), (stepped, belief, posterior), (carry[1], *carry[1:]))

    features, size = features_of(belief.settings, lattice, window.x), len(live)
    zeros = jnp.zeros((size, size), jnp.float32)
    blank = Posterior(belief.settings, features, zeros, zeros[:, :2], zeros[0, :2] + 1e-12, zeros[0, 0])
    return lax.fori_loop(jnp.int32(0), steps, step, (belief, belief, blank))[::2]


class Prediction(NamedTuple):
    """Of the value and of `Window.broken`, in the columns of `mean`. Variances are over the amplitudes."""

    mean: Array
    doubt: Array
    explained: Array  # (rows, window): the covariance of two rows falls by the product of theirs


def predict(posterior: Posterior, features: Array) -> Prediction:
    explained = dot(kernel(posterior.settings, features, posterior.features), posterior.whiten.T)
    doubt = prior_variance(posterior.settings, features) - (explained * explained).sum(1)
    return Prediction(dot(explained, posterior.white), jnp.maximum(doubt, 1e-6), explained)
