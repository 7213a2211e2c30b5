"""The two models' kernels against plain NumPy, in both forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa
from jbsa.core import log as logs
from jbsa.core import scores
from jbsa.core.lattice import Lattice
from jbsa.core.noise import Noise
from jbsa.core.platform import forms
from jbsa.learning import dense, design, regression, search
from jbsa.learning.landscape import landscape_of
from jbsa.learning.terms import Splits, Terms, first_terms, scaling, sign_weights, term_products
from jbsa.learning.values import levelled

KEY = jax.random.key(0)
SPACE = jbsa.Space([2] * 6 + [3, 4, range(5)])
LATTICE, SPLITS = jax.device_put((Lattice.of(SPACE), Splits.of(SPACE)))
EVERY_POINT = np.pad(list(itertools.product(*map(range, SPACE.sizes))), [(0, 0), (0, LATTICE.n - SPACE.n)])
every_form = pytest.mark.parametrize("kind", ["narrow", "wide"])
pytestmark = pytest.mark.usefixtures("quick_compile")


def random_terms(rng, count=128):
    answers, valued = (np.resize(part, (count, *part.shape[1:])) for part in jax.device_get(first_terms(SPLITS)))
    owner = np.asarray(SPLITS.owner)[np.asarray(SPLITS.chance) > 0]
    for row in range(1 + SPLITS.size, count):
        valued[row] = row % 2
        variables = rng.permutation(SPACE.n if valued[row] else 6)[: rng.integers(2, 5)]
        chosen = [
            2 * rng.choice(np.flatnonzero(owner == v)) + (rng.integers(2) if valued[row] else 1) for v in variables
        ]
        answers[row] = np.pad(chosen, (0, 8 - len(chosen)), constant_values=2 * SPLITS.size)
    real = np.r_[True, np.asarray(SPLITS.chance) > 0, np.ones(count - 1 - SPLITS.size, bool)]
    return Terms(answers, valued), real


def columns(terms, x):
    """Each term by its definition, scaled over every point."""
    owner, low, high = jax.device_get(SPLITS[:3])

    def column(answers, valued, x):
        held = [
            ((low[a // 2] <= x[:, owner[a // 2]]) & (x[:, owner[a // 2]] <= high[a // 2])) == a % 2 for a in answers
        ]
        held = np.reshape(held, (-1, len(x)))
        return held.all(0) * 1.0 if valued else np.prod(2.0 * held - 1, 0), np.c_[np.ones(len(x)), held.T]

    matrix = []
    for answers, valued in zip(*terms, strict=True):
        answers = answers[answers < 2 * SPLITS.size]
        (whole, linear), (here, linear_here) = (column(answers, valued, rows) for rows in (EVERY_POINT, x))
        kept = slice(0 if not valued else 1 if len(answers) == 1 else None)
        part = np.linalg.lstsq(linear[:, kept], whole)[0]
        size = np.sqrt(np.mean((whole - linear[:, kept] @ part) ** 2))
        matrix.append((here - linear_here[:, kept] @ part) / max(size, 1e-9))
    return np.transpose(matrix)


@every_form
def test_products_and_the_exact_posterior_agree_with_numpy(kind):
    rng = np.random.default_rng(0)
    x, y, valid = rng.choice(EVERY_POINT, 700), rng.normal(size=700).astype(np.float32), rng.random(700) < 0.9
    terms, real = random_terms(rng)
    weights, trust = (rng.normal(size=128) * real).astype(np.float32), np.float32(0.5) * real

    def products(terms):
        data, scale = design.data_of(SPLITS, x, y, valid, 1024), scaling(SPLITS, terms)
        count = jnp.int32(128)
        return (
            design.predict(data, terms, count, sign_weights(scale, jnp.asarray(weights))).swapaxes(1, 2).ravel()[:700],
            term_products(scale, design.correlate(data, terms, count, data.y)),
            design.correlate_neighbours(data, SPLITS, terms, count, data.y),
            regression.exact_fit(data, SPLITS, terms, count, trust, weights).weights,
        )

    with forms(kind):
        predicted, correlations, neighbours, fitted = jax.jit(products)(terms)
    matrix = columns(terms, x) * valid[:, None] * real
    np.testing.assert_allclose(predicted, matrix @ weights, atol=1e-3)
    np.testing.assert_allclose(correlations * real, y @ matrix, atol=1e-2)
    parities, splits = real & ~terms.valued, matrix[:, 1 : 1 + SPLITS.size] * y[:, None]
    expected = matrix[:, parities].T @ splits
    np.testing.assert_allclose(
        neighbours[parities] * real[1 : 1 + SPLITS.size], expected, atol=0.5 if kind == "wide" else 1e-2
    )
    ridge = valid.sum() - trust.sum()
    np.testing.assert_allclose(fitted, np.linalg.solve(matrix.T @ matrix + ridge * np.eye(128), y @ matrix), atol=1e-5)


@every_form
def test_the_search_finds_the_optimum_of_a_model(kind):
    rng = np.random.default_rng(1)
    terms, real = random_terms(rng)
    weights = (rng.normal(size=128) * real).astype(np.float32)

    def best(terms):
        landscape = landscape_of(LATTICE, SPLITS, terms, sign_weights(scaling(SPLITS, terms), jnp.asarray(weights)))
        chains = LATTICE.sample(Noise(KEY), 32)
        return search.search(KEY, LATTICE, SPLITS, landscape, chains, chains[0], jnp.int32(4))[1][0]

    with forms(kind):
        np.testing.assert_array_equal(
            jax.jit(best)(terms), EVERY_POINT[(columns(terms, EVERY_POINT) @ weights).argmax()]
        )


def test_the_dense_posterior_agrees_with_numpy():
    rng = np.random.default_rng(2)
    x, new = np.split(rng.permutation(EVERY_POINT)[:50].astype(np.int32), [32])
    y = np.sin(x @ rng.normal(size=LATTICE.n)).astype(np.float32)

    @jax.jit
    def predict():
        log = logs.with_told(logs.empty(LATTICE, 64), LATTICE, x, scores.encode(y), np.ones(32, bool))
        window = dense.window_of(log, LATTICE, 64)
        posterior = dense.revise(dense.first_belief(LATTICE), LATTICE, window, False, 1, warp=False)[1]
        return dense.predict(posterior, dense.features_of(posterior.settings, LATTICE, new))[:2]

    def kernel(a, b):
        weight, rough = 2 / SPACE.n, 1 / (1 + np.e**2)
        weights, a, b = np.where(SPACE.ordered, weight * rough, weight), a[:, None, : SPACE.n], b[:, : SPACE.n]
        places = (
            np.sqrt(8 * weight * (1 - rough)) * (a[..., -1] / 4 - 0.5),
            np.sqrt(8 * weight * (1 - rough)) * (b[..., -1] / 4 - 0.5),
        )
        distance = (a != b) @ weights + (places[0] - places[1]) ** 2 / 2
        products = ((a == b) - 1 / SPACE.sizes) @ weights + places[0] * places[1]
        ones = [(rows[..., :6] - 0.5).sum(-1) * np.sqrt(0.4 / SPACE.n) for rows in (a, b)]
        distance, products = distance + (ones[0] - ones[1]) ** 2 / 2, products + ones[0] * ones[1]
        return 1 + np.exp(-distance) + 0.3 * products + 0.03 * products**2

    (mean, doubt), covariance = predict(), kernel(x, x)
    gain = np.linalg.solve(covariance + np.diag(1e-3 + 5e-5 * covariance.diagonal()), kernel(x, new)).T
    np.testing.assert_allclose(mean[:, 0], gain @ (y - y.mean()) / y.std(), atol=2e-3)
    np.testing.assert_allclose(doubt, (kernel(new, new) - gain @ kernel(x, new)).diagonal(), atol=2e-3)


@pytest.mark.parametrize(
    ("penalty", "share"), [(0, 0), (1e4, 0.25), (1e12, 0.7), (1e9, 0.03), (1e300, 0.03), (-1e9, 0.03)]
)
def test_a_cliff_does_not_hide_the_slopes(penalty, share):
    rng = np.random.default_rng(3)
    slopes, beyond = rng.integers(12, size=400), rng.random(400) < share
    told = scores.encode_host((slopes - penalty * beyond).tolist())
    y, usual = map(np.asarray, jax.jit(levelled)(told, np.ones(400, bool)))
    np.testing.assert_array_equal(usual, ~beyond | (share > 0.1))
    matrix = np.c_[slopes, beyond, np.ones(400)][usual]
    weights = np.linalg.lstsq(matrix, y[usual])[0]
    np.testing.assert_allclose(matrix @ weights, y[usual], atol=1e-4)
    assert weights[0] > 0.05


def test_a_full_log_keeps_its_first_half_and_the_latest_rows():
    rows, log = np.random.default_rng(4).permutation(EVERY_POINT)[:200], logs.empty(LATTICE, 64)
    tell = jax.jit(logs.with_told)
    for at in range(0, 200, 10):
        log = tell(log, LATTICE, rows[at : at + 10], scores.encode(np.arange(at, at + 10)), np.ones(10, bool))
    order, kept = np.argsort(log.serial), np.r_[:32, 168:200]
    np.testing.assert_array_equal(LATTICE.unpack(log.words[order]), rows[kept])
    np.testing.assert_array_equal(scores.decode(log.scores[order], np.int32), kept)
