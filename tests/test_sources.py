"""Each source alone, the rule for their shares, and what it takes to add a source or a kind of variable."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from quality import SEEDS, assert_reaches, search

import jbsa
from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import pytree
from jbsa.search import shares
from jbsa.search.sources.gp import GaussianProcess
from jbsa.search.sources.hyperedges import Hyperedges
from jbsa.search.sources.local import Local
from jbsa.search.sources.niches import Niches
from jbsa.search.sources.source import ROUND, Offer, Source
from jbsa.space import domain as domains
from jbsa.space.block import Weights
from jbsa.space.categories import Categories

WORTH = np.random.default_rng(0).normal(size=30)
MASK = np.random.default_rng(1).random(30) < 0.5
ORDER = np.random.default_rng(2).permutation(30)


def linear(x):
    return x @ WORTH


def trap(x):
    ones = (x[:, ORDER] ^ MASK).reshape(len(x), -1, 3).sum(2)
    return np.where(ones == 3, 3, 2 - ones).sum(1)


def only(*sources):
    return dataclasses.replace(jbsa.auto_bsa(30), sources=sources)


HYPEREDGES = jbsa.auto_bsa(30).source_of(Hyperedges)
TOP = WORTH[WORTH > 0].sum() - 1e-9


@pytest.mark.parametrize(
    ("source", "fun", "target", "within"),
    [
        (GaussianProcess(first_refit=4), linear, TOP, 60),
        (Local(min_rows=2), linear, TOP, 100),
        (Niches(min_rows=64), trap, 30, 5000),
        (HYPEREDGES, trap, 30, 500),
    ],
    ids=["gp", "local", "niches", "hyperedges"],
)
def test_each_source_alone_solves_what_it_is_for(source, fun, target, within):
    assert_reaches(fun, target, within, method=only(source))


def test_every_source_keeps_the_number_of_ones():
    log = search(lambda x: np.sin(x @ WORTH), num_ones=(4, 6), max_evaluations=2600).log
    assert {"GaussianProcess", "Hyperedges", "Local", "Niches"} <= set(log.sources)
    assert set(log.x.sum(1)) == {4, 5, 6}


def test_the_local_source_trades_one_item_for_another_at_a_budgets_edge():
    worth, weight = np.random.default_rng(3).uniform(1, 2, (2, 30))
    room, best_first = weight.sum() / 2, np.argsort(weight / worth)
    greedy = worth[best_first][np.cumsum(weight[best_first]) <= room].sum()

    def knapsack(x):
        return x @ worth - 100 * np.maximum(x @ weight - room, 0)

    assert_reaches(knapsack, 0.98 * greedy, within=600, method=only(Local(min_rows=2)))


@pytest.mark.parametrize(("fun", "is_sparse"), [(trap, True), (lambda x: np.tanh(x @ WORTH / 4), False)])
def test_the_test_of_additivity_tells_a_sum_of_small_terms(fun, is_sparse):
    results = [search(fun, method=only(HYPEREDGES), max_evaluations=200, seed=seed) for seed in SEEDS]
    verdicts = [bool(result.state.search.states[0].test.net_additive > 0) for result in results]
    assert verdicts.count(is_sparse) >= 9


def test_the_shares_follow_the_manuals_formula():
    ledger = shares.Ledger(jnp.array([0.0, 16, 48, 500]), jnp.zeros(4), jnp.array([False, False, False, True]))
    claims = np.array([1, 1, 2, 0.5]) / (16 + np.array([0, 16, 48, 0])) ** 2
    np.testing.assert_allclose(shares.shares_of(ledger, jnp.array([1, 1, 2, 0.5])), claims / claims.sum(), rtol=1e-6)

    source, won = jnp.array([0, 1, 1, 2, 3, -1]), jnp.array([False, False, False, True, False, True])
    after = shares.settled(ledger, source, jnp.ones(6, bool), won, ledger.is_learning)
    assert after.stall.tolist() == [1, 18, 0, 500]


def test_offers_take_turns_by_their_shares_and_yield_those_that_they_cannot_use():
    offer_of, claims = np.repeat(np.arange(3), 20), jnp.array([0.6, 0.3, 0.1])

    @jax.jit
    @jax.vmap
    def counts(key, usable):
        chosen = shares.times(HashRng(key), offer_of, usable, claims).argsort()[:15]
        return jnp.bincount(jnp.asarray(offer_of)[chosen], length=3)

    keys = jax.random.split(jax.random.key(0), 500)
    np.testing.assert_allclose(counts(keys, np.ones((500, 60), bool)).mean(0), [9, 4.5, 1.5], atol=0.15)
    first_has_three = np.tile((np.arange(60) < 3) | (offer_of > 0), (500, 1))
    np.testing.assert_allclose(counts(keys, first_has_three).mean(0), [3, 9, 3], atol=0.15)


@pytree
class Opposite(Source):
    """Offers the incumbent with every variable changed, and counts the rows that it is told."""

    def init(self, key, domain):
        return jnp.int32(0)

    def propose(self, key, state, context):
        rows = context.domain.mutate(HashRng(key), jnp.tile(context.incumbent.row, (ROUND, 1)))
        return Offer(rows, jnp.ones(ROUND, bool))

    def update(self, key, state, context, evaluated):
        return state + evaluated.mask.sum(dtype=jnp.int32)


def test_a_new_source_takes_part_on_the_host_and_under_jit():
    def needle(x):
        """The best point is the opposite of the one to which the slopes lead."""
        right = (x == MASK).sum(-1)
        return right + 100 * (right == 0)

    method = only(Local(min_rows=2), Opposite(min_rows=2))
    assert not search(needle, method=only(Local(min_rows=2)), target=100, max_evaluations=200).success
    traced = jax.jit(lambda key: jbsa.maximize(needle, 30, method=method, target=100, max_evaluations=200, seed=key))
    for result in search(needle, method=method, target=100, max_evaluations=200), traced(jax.random.key(0)):
        assert result.success
        assert result.log.sources[result.log.values.argmax()] == "Opposite"
        assert result.state.search.states[1] == result.nfev


@pytree
class Counting(Source):
    """Offers the numbers from 0 on in binary, and leaves noise in the padding."""

    def propose(self, key, state, context):
        bits = (jnp.arange(ROUND)[:, None] >> jnp.arange(context.domain.width)) & 1
        return Offer(jnp.where(context.domain.is_free, bits, HashRng(key).coins(*bits.shape)), jnp.ones(ROUND, bool))


def test_no_row_is_repeated_or_held_back_when_sources_offer_the_same():
    log = search(lambda x: np.zeros(len(x)), method=only(Counting(weight=1e-6), Counting()), max_evaluations=60).log
    assert (log.x[:6] @ 2 ** np.arange(30)).tolist() == list(range(6))
    assert len(np.unique(log.x, axis=0)) == 60


@pytree
class Angles(Categories):
    """A kind of variable whose 360 values lie on a circle."""

    @staticmethod
    def takes(size, ordered):
        return size == 360

    def features(self, rows):
        angles = rows * (2 * np.pi / 360)
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], 1) * jnp.tile(self.sizes > 1, 2)

    @property
    def feature_columns(self):
        return np.tile(np.arange(self.width, dtype=np.int32), 2)

    @property
    def weights(self):
        return Weights(self.feature_columns, np.ones(self.width), np.full(self.width, 0.7))


def test_a_new_kind_of_variable_is_one_class_and_one_entry(monkeypatch):
    def waves(x):
        return np.cos(np.radians(x[:, :3] - [355, 120, 3])).sum(1) + x[:, 3]

    monkeypatch.setattr(domains, "KINDS", (Angles, *domains.KINDS))
    assert_reaches(waves, 3.98, within=50, n=jbsa.Space([360, 360, 360, 2]))
