"""A Gaussian process on the features of a domain: every hyperedge at once, with its weight integrated out.

    k(x, y) = exp(-|z(x) - z(y)|² / 2) + c + a z(x)·z(y) + b (z(x)·z(y))²

where z holds the features, each scaled by the root of its weight. The model has two outputs with this one kernel: the
value, and how far a row is from being feasible. Its cost is cubic in the rows, so it is given a window of them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from jbsa.core.linalg import dot, inverse_cholesky
from jbsa.core.pytrees import like, select
from jbsa.core.types import Count, Mask, Rows, Scalar
from jbsa.space.block import FeatureRows
from jbsa.space.domain import Domain

VALUE, INFEASIBILITY = range(2)  # the outputs
_ADAM = optax.adam(0.15, b1=0.6, b2=0.9)
_JITTER = 5e-5
_STEPS = 3  # of Adam, in one pass
_TAILS = np.array([[2], [0.3]], np.float32)  # how far below the best, in deviations, a warp turns logarithmic
_PLAIN_LOG_ODDS = 2  # the prior odds of leaving the values as they are


class LogNormal(NamedTuple):
    median: float
    log_spread: float


_DISTANCE = LogNormal(2, 1.5)  # the exponent of the kernel between two rows that differ in every variable
# With c small, the mean far from the data is that of the values, which is hopeful enough to keep a search exploring.
_CONSTANT = LogNormal(0.03, 3)  # c
_LINEAR = LogNormal(1, 2)  # a
_QUADRATIC = LogNormal(0.03, 2)  # b
_NOISE = LogNormal(1e-3, 3)
_NOISY = 100  # times the noise, if the user says that there is some


class Hyperparameters(NamedTuple):
    """Variances are relative to that of the kernel's exponential part."""

    scales: Float[Array, " features"]
    constant: Scalar
    linear: Scalar
    quadratic: Scalar
    noise: Scalar


class GPState(NamedTuple):
    """Where the optimisation of the hyperparameters stands. Each fit goes on from the last.

    Attributes:
        logs: The logarithm of each hyperparameter over its prior median. One vector makes a step one kernel.
    """

    logs: Float[Array, " hyperparameters"]
    moments: optax.OptState


class Window(NamedTuple):
    """The rows that a fit sees. Those that wait for their values come after those that were told.

    Attributes:
        y: The values, levelled. While nothing is feasible, they are the negated violations.
        infeasibility: Positive where a row is invalid or infeasible, and negative elsewhere; 0 if there is no such row.
        may_be_best: The feasible rows; while there are none, the valid ones.
    """

    rows: Rows
    y: Float[Array, " rows"]
    infeasibility: Float[Array, " rows"]
    is_told: Mask
    is_waiting: Mask
    may_be_best: Mask


class Posterior(NamedTuple):
    """A fitted process.

    Attributes:
        z: The scaled features of the window.
        whiten: The inverse Cholesky factor of their covariance, with zeros in the columns of empty rows.
        white: The whitened outputs.
        amplitude: The variance of each output that multiplies the kernel.
        incumbent: The best mean at a row that may be the best, or that waits.
    """

    hyperparameters: Hyperparameters
    z: FeatureRows
    whiten: Float[Array, "rows rows"]
    white: Float[Array, "rows 2"]
    amplitude: Float[Array, " 2"]
    incumbent: Scalar


class Prediction(NamedTuple):
    """The posterior at new rows. Multiply a variance by an output's amplitude.

    Attributes:
        explained: The covariance of two rows is their kernel, less the product of their rows of this.
    """

    mean: Float[Array, "rows 2"]
    variance: Float[Array, " rows"]
    z: FeatureRows
    explained: Float[Array, "rows window"]


def init(domain: Domain) -> GPState:
    """At the prior's median."""
    logs = jnp.zeros_like(_log_spreads(domain))
    return GPState(logs, _ADAM.init(logs))


def _log_spreads(domain: Domain) -> np.ndarray:
    shared = [prior.log_spread for prior in (_DISTANCE, _CONSTANT, _LINEAR, _QUADRATIC, _NOISE)]
    return np.concatenate([shared, domain.weights.log_spread]).astype(np.float32)


def hyperparameters_of(logs: Float[Array, " hyperparameters"], domain: Domain, noisy: bool) -> Hyperparameters:
    factors = jnp.exp(logs)
    distance, constant, linear, quadratic, noise = factors[:5]
    weights = factors[5:] * domain.weights.median * distance * _DISTANCE.median / domain.num_free
    return Hyperparameters(
        scales=jnp.sqrt(weights)[domain.weights.of_coordinate],
        constant=constant * _CONSTANT.median,
        linear=linear * _LINEAR.median,
        quadratic=quadratic * _QUADRATIC.median,
        noise=noise * _NOISE.median * (_NOISY if noisy else 1),
    )


def kernel(hyperparameters: Hyperparameters, a: FeatureRows, b: FeatureRows) -> Float[Array, "a b"]:
    """Between two sets of scaled features."""
    products = dot(a, b.T)
    exponent = products - (a * a).sum(1, keepdims=True) / 2 - (b * b).sum(1) / 2
    return (
        hyperparameters.constant
        + jnp.exp(exponent)
        + products * (hyperparameters.linear + hyperparameters.quadratic * products)
    )


def _prior_variance(hyperparameters: Hyperparameters, z: FeatureRows) -> Float[Array, " rows"]:
    norms = (z * z).sum(1)
    return 1 + hyperparameters.constant + norms * (hyperparameters.linear + hyperparameters.quadratic * norms)


def fit(
    state: GPState,
    domain: Domain,
    window: Window,
    noisy: bool,
    passes: Count | int,
    steps_a_pass: int = _STEPS,
    warp: bool = True,
) -> tuple[GPState, Posterior]:
    """Take Adam steps up the marginal likelihood, with the amplitudes profiled out. Also returns the last posterior.

    The steps come in passes of a fixed length, since a GPU must ask the host whether a loop of unknown length goes on.
    """
    coordinates = domain.coordinates(domain.features(window.rows))
    in_use = window.is_told | window.is_waiting
    count = jnp.maximum(window.is_told.sum(dtype=jnp.float32), 1)
    candidates, log_priors = _warps(window) if warp else (window.y[None], jnp.zeros(1, jnp.float32))
    outputs = jnp.concatenate([candidates, window.infeasibility[None]]).T

    def covariance(logs: Array) -> Array:
        hyperparameters = hyperparameters_of(logs, domain, noisy)
        z = coordinates * hyperparameters.scales
        matrix = jnp.where(in_use[:, None] & in_use, kernel(hyperparameters, z, z), 0)
        jitter = _JITTER * lax.stop_gradient(_prior_variance(hyperparameters, z))
        return matrix + jnp.diag(jnp.where(in_use, hyperparameters.noise + jitter, 1))

    def step(_: Count, last: _Fit) -> _Fit:
        matrix, pull_back = jax.vjp(covariance, last.state.logs)
        whiten = inverse_cholesky(matrix) * in_use
        # Rows that wait come last, so leaving out their part of the factor takes their means for their values.
        whiten_told = whiten * window.is_told[:, None]
        whitened = dot(whiten_told, outputs)
        amplitudes = (whitened * whitened).sum(0) / count
        chosen_warp = (log_priors - count / 2 * jnp.log(amplitudes[:-1] + 1e-20)).argmax()
        chosen = jnp.stack([chosen_warp, len(log_priors)])
        white, amplitude = whitened[:, chosen], amplitudes[chosen]

        # For each output, minus the log likelihood has the gradient (K⁻¹ - alpha alpha' / amplitude) / 2 by K.
        alpha = dot(whiten_told.T, white)
        is_used = amplitude > 1e-12
        misfit = dot(alpha * jnp.where(is_used, 1 / amplitude, 0), alpha.T)
        (gradient,) = pull_back((is_used.sum(dtype=jnp.float32) * dot(whiten_told.T, whiten_told) - misfit) / 2)
        change, moments = _ADAM.update(gradient + last.state.logs / _log_spreads(domain) ** 2, last.state.moments)
        stepped = like(last.state, GPState(last.state.logs + change, moments))

        # Rounding can leave the matrix without a factor. The last hyperparameters that had one then stay.
        new = _Fit(stepped, last.state.logs, whiten, white, amplitude + 1e-12, dot(matrix, alpha[:, VALUE]), alpha)
        fallback = last._replace(state=last.state._replace(logs=last.logs))
        return select(jnp.isfinite(amplitude.sum()), new, fallback)

    zeros = jnp.zeros((len(in_use), len(in_use)), jnp.float32)
    by_output = zeros[:, :2]
    start = _Fit(
        state,
        state.logs,
        whiten=zeros,
        white=by_output,
        amplitude=by_output[0] + 1e-12,
        fitted=zeros[0],
        alpha=by_output,
    )
    end = lax.fori_loop(0, passes, lambda _, last: lax.fori_loop(0, steps_a_pass, step, last), start)
    hyperparameters = hyperparameters_of(end.logs, domain, noisy)
    means = end.fitted - hyperparameters.noise * end.alpha[:, VALUE]
    # Without noise, what the model calls noise is roughness: it is part of the values that are to be beaten.
    values = means if noisy else jnp.where(window.is_told, end.fitted, means)
    incumbent = jnp.where(window.may_be_best | window.is_waiting, values, -jnp.inf).max()
    z = coordinates * hyperparameters.scales
    return end.state, Posterior(hyperparameters, z, end.whiten, end.white, end.amplitude, incumbent)


class _Fit(NamedTuple):
    """The state after a step, and the factorisation at the `logs` before it.

    Attributes:
        whiten, white, amplitude: As in `Posterior`.
        fitted: The warped value of each told row, and the mean at each row that waits.
        alpha: The outputs times the inverse covariance.
    """

    state: GPState
    logs: Array
    whiten: Array
    white: Array
    amplitude: Array
    fitted: Array
    alpha: Array


def _warps(window: Window) -> tuple[Float[Array, "warps rows"], Float[Array, " warps"]]:
    """The values as they are, and with their low tail tamed in a few degrees; and the log prior weight of each.

    The weights include the Jacobians, so that the marginal likelihood can choose among the warps. The high tail is
    never tamed: that would stretch the differences among poor rows, and flatten a rare peak.
    """
    y = window.y
    top = jnp.where(window.may_be_best, y, -jnp.inf).max(initial=y.min())
    below_top = jnp.maximum(top - y, 0)
    above_top = jnp.maximum(y - top, 0)
    warps = jnp.concatenate([y[None], above_top / _TAILS - jnp.log1p(below_top / _TAILS)])
    slopes = jnp.concatenate([jnp.ones_like(y)[None], 1 / (_TAILS + below_top)])
    count = jnp.maximum(window.is_told.sum(dtype=jnp.float32), 1)
    means = jnp.where(window.is_told, warps, 0).sum(1, keepdims=True) / count
    log_jacobians = jnp.where(window.is_told, jnp.log(slopes), 0).sum(1)
    plain_bonus = np.eye(len(warps), dtype=np.float32)[0] * _PLAIN_LOG_ODDS
    return jnp.where(window.is_told, warps - means, 0), log_jacobians + plain_bonus


def predict(posterior: Posterior, domain: Domain, rows: Rows) -> Prediction:
    hyperparameters = posterior.hyperparameters
    z = domain.coordinates(domain.features(rows)) * hyperparameters.scales
    explained = dot(kernel(hyperparameters, z, posterior.z), posterior.whiten.T)
    variance = _prior_variance(hyperparameters, z) - (explained * explained).sum(1)
    return Prediction(dot(explained, posterior.white), jnp.maximum(variance, 1e-6), z, explained)


def slopes(posterior: Posterior, domain: Domain, rows: Rows) -> FeatureRows:
    """The gradient by the features of the posterior mean of the value, less that of the infeasibility."""
    hyperparameters = posterior.hyperparameters
    alpha = dot(posterior.white[:, VALUE] - posterior.white[:, INFEASIBILITY], posterior.whiten)

    def total(features: FeatureRows) -> Scalar:
        z = domain.coordinates(features) * hyperparameters.scales
        return (kernel(hyperparameters, z, posterior.z) * alpha).sum()

    return jax.grad(total)(domain.features(rows))
