"""The two models' kernels against plain NumPy, in both forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jbsa
from jbsa.core.hash_rng import HashRng
from jbsa.core.platform import forms
from jbsa.data.levelling import levelled
from jbsa.data.outcomes import Outcomes
from jbsa.models import gp
from jbsa.models.hyperedges import design, optima, regression
from jbsa.models.hyperedges.landscape import Landscape
from jbsa.models.hyperedges.terms import Scaling, Terms, linear_terms
from jbsa.search.archive import Archive, hashes_of
from jbsa.space.domain import Domain

KEY = jax.random.key(0)
SPACE = jbsa.Space([2] * 6 + [3, 4, range(5)])
DOMAIN, SPLITS = jax.device_put((Domain.of(SPACE), Domain.of(SPACE).splits()))
EVERY_INDEX = np.array(list(itertools.product(*map(range, SPACE.sizes))))
EVERY_POINT = Domain.of(SPACE).to_rows(EVERY_INDEX)
every_form = pytest.mark.parametrize("kind", ["narrow", "wide"])
pytestmark = pytest.mark.usefixtures("quick_compile")


def random_terms(rng, count=128):
    answers, valued = (np.resize(part, (count, *part.shape[1:])) for part in jax.device_get(linear_terms(SPLITS)))
    owner = np.asarray(DOMAIN.variables[SPLITS.column])[np.asarray(SPLITS.chance) > 0]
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
        data, scale = design.Data.of(SPLITS, x, y, valid, 1024), Scaling.of(SPLITS, terms)
        count = jnp.int32(128)
        return (
            design.predict(data, terms, count, scale.sign_weights(jnp.asarray(weights))).swapaxes(1, 2).ravel()[:700],
            scale.term_products(design.correlate(data, terms, count, data.y)),
            design.correlate_neighbours(data, SPLITS, terms, count, data.y),
            regression.cholesky_fit(data, SPLITS, terms, count, trust, weights).weights,
        )

    with forms(kind):
        predicted, correlations, neighbours, fitted = jax.jit(products)(terms)
    matrix = columns(terms, x) * valid[:, None] * real
    np.testing.assert_allclose(predicted, matrix @ weights, atol=1e-3)
    np.testing.assert_allclose(correlations * real, y @ matrix, atol=1e-2)
    parities, splits = real & ~terms.has_values, matrix[:, 1 : 1 + SPLITS.size] * y[:, None]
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
        landscape = Landscape.of(DOMAIN, SPLITS, terms, Scaling.of(SPLITS, terms).sign_weights(jnp.asarray(weights)))
        chains = DOMAIN.sample(HashRng(KEY), 32)
        return optima.search(KEY, DOMAIN, SPLITS, landscape, chains, chains[0], jnp.int32(4)).rows[0]

    with forms(kind):
        np.testing.assert_array_equal(
            jax.jit(best)(terms), EVERY_POINT[(columns(terms, EVERY_POINT) @ weights).argmax()]
        )


def test_conjugate_gradients_reach_the_exact_posterior_on_uniform_rows():
    rng = np.random.default_rng(5)
    terms, real = random_terms(rng)
    x, y = rng.choice(EVERY_POINT, 1024), rng.normal(size=1024).astype(np.float32)
    data, shrinkage = design.Data.of(SPLITS, x, y, np.ones(1024, bool), 1024), np.float32(0.5) * real
    fit = jax.jit(lambda start: regression.conjugate_gradient_fit(data, SPLITS, terms, 128, shrinkage, start).weights)
    matrix = columns(terms, x) * real
    exact = np.linalg.solve(matrix.T @ matrix + (1024 - shrinkage.sum()) * np.eye(128), y @ matrix)
    np.testing.assert_allclose(fit(fit(fit(np.zeros(128, np.float32)))), exact, atol=0.05 * abs(exact).max())


def test_the_gaussian_process_agrees_with_numpy():
    rng = np.random.default_rng(2)
    x, new = np.split(rng.permutation(EVERY_INDEX)[:50], [32])
    y = np.sin(x @ rng.normal(size=SPACE.n))
    y = ((y - y.mean()) / y.std()).astype(np.float32)
    told = np.ones(32, bool)

    @jax.jit
    def predict():
        window = gp.Window(DOMAIN.to_rows(x), y, 0 * y, told, ~told, told)
        _, posterior = gp.fit(gp.init(DOMAIN), DOMAIN, window, False, passes=1, steps_a_pass=1, warp=False)
        return gp.predict(posterior, DOMAIN, DOMAIN.to_rows(new)), posterior.hyperparameters

    prediction, hyperparameters = predict()

    def kernel(a, b):
        """From the distances and products of the variables themselves, at the prior's median weights."""
        a, weight = a[:, None], gp._DISTANCE.median / SPACE.n
        weights = weight * np.where(SPACE.ordered, 0.1, 1)
        ranks = [np.sqrt(8 * 0.9 * weight) * (rows[..., -1] / 4 - 0.5) for rows in (a, b)]
        ones = [np.sqrt(2 * 0.1 * weight) * (rows[..., :6] - 0.5).sum(-1) for rows in (a, b)]
        distance = (a != b) @ weights + (ranks[0] - ranks[1]) ** 2 / 2 + (ones[0] - ones[1]) ** 2 / 2
        products = ((a == b) - 1 / SPACE.sizes) @ weights + ranks[0] * ranks[1] + ones[0] * ones[1]
        polynomial = (
            hyperparameters.constant + hyperparameters.linear * products + hyperparameters.quadratic * products**2
        )
        return np.exp(-distance) + polynomial

    covariance = kernel(x, x)
    noise = hyperparameters.noise + 5e-5 * covariance.diagonal()
    gain = np.linalg.solve(covariance + np.diag(noise), kernel(x, new)).T
    np.testing.assert_allclose(prediction.mean[:, 0], gain @ y, atol=2e-3)
    np.testing.assert_allclose(prediction.variance, (kernel(new, new) - gain @ kernel(x, new)).diagonal(), atol=2e-3)


@pytest.mark.parametrize(
    ("penalty", "share"), [(0, 0), (1e4, 0.25), (1e12, 0.7), (1e9, 0.03), (1e300, 0.03), (-1e9, 0.03)]
)
def test_a_cliff_does_not_hide_the_slopes(penalty, share):
    rng = np.random.default_rng(3)
    slopes, beyond = rng.integers(12, size=400), rng.random(400) < share
    told = Outcomes.of_numbers((slopes - penalty * beyond).tolist())
    y, usual = map(np.asarray, jax.jit(levelled)(told, np.ones(400, bool)))
    np.testing.assert_array_equal(usual, ~beyond | (share > 0.1))
    matrix = np.c_[slopes, beyond, np.ones(400)][usual]
    weights = np.linalg.lstsq(matrix, y[usual])[0]
    np.testing.assert_allclose(matrix @ weights, y[usual], atol=1e-4)
    assert weights[0] > 0.05


def test_a_full_archive_keeps_its_first_half_and_the_latest_rows():
    rows, archive = np.random.default_rng(4).permutation(EVERY_POINT)[:200], Archive.empty(DOMAIN, 64)
    tell = jax.jit(Archive.with_told)
    for at in range(0, 200, 10):
        archive = tell(archive, DOMAIN, rows[at : at + 10], Outcomes.of(np.arange(at, at + 10)), np.ones(10, bool))
    order, kept = np.argsort(archive.arrival), np.r_[:32, 168:200]
    np.testing.assert_array_equal(DOMAIN.unpack(archive.words[order]), rows[kept])
    np.testing.assert_array_equal(archive.outcomes[order].values(np.int32), kept)


@pytest.mark.parametrize("count", [100, 5000], ids=["by comparing", "by sorting"])
def test_an_archive_knows_which_rows_are_new(count):
    rng = np.random.default_rng(count)
    known, offered = rng.integers(len(EVERY_POINT), size=200), rng.integers(len(EVERY_POINT), size=count)
    mask = rng.random(count) < 0.8

    @jax.jit
    def are_new():
        archive = Archive.empty(DOMAIN, 4096).with_waiting(DOMAIN, EVERY_POINT[known], np.ones(200, bool))
        return archive.are_new(hashes_of(DOMAIN.pack(EVERY_POINT[offered])), mask)

    seen = set(known)
    expected = [
        bool(wanted and point not in seen and not seen.add(point)) for point, wanted in zip(offered, mask, strict=True)
    ]
    assert are_new().tolist() == expected
