"""The wide forms, which accelerators use, against the narrow ones. Annealing's are in test_annealing.py."""

import chex
import jax
import numpy as np
import pytest
from test_learning import random_model

import jbsa
from jbsa import hypergraph
from jbsa.core import scores
from jbsa.core.platform import forms, is_wide
from jbsa.learning import archive, design, model
from jbsa.learning.search import search

KEY = jax.random.key(0)


def test_matching_products_and_search_agree():
    rng, n = np.random.default_rng(0), 14
    x, (edges, weights) = rng.random((700, n)) < 0.7, random_model(rng, n, 256)
    table = model.blank(n, 256)._replace(edges=edges, weights=weights, chance=np.ones(256, np.float32))

    def compute(edges, weights, values):
        drawn = hypergraph.random_hyperedges(KEY, x[:50], (1, 12))
        data = archive.data_of(archive.add(archive.empty(n, 2000), x, scores.encode(values)))
        products = [product(data, edges, 256, data.y) for product in (design.correlate, design.correlate_neighbours)]
        best = search(KEY, jax.tree.map(jax.numpy.asarray, table), x[:32].T, x[0], np.int32(100))[1]
        exact = hypergraph.match(drawn, x), hypergraph.likelihood(drawn, x), best
        return exact, (design.predict(data, edges, 256, weights), *products)

    outcomes, values = [], rng.normal(size=700)
    for kind in "narrow", "wide":
        with forms(kind):
            assert is_wide() == (kind == "wide")
            outcomes.append(jax.jit(compute)(edges, weights, values))
    chex.assert_trees_all_equal(outcomes[0][0], outcomes[1][0])
    chex.assert_trees_all_close(outcomes[0][1], outcomes[1][1], atol=2e-3)


def test_the_wide_learner_solves_a_trap():
    with forms("wide"):
        result = jbsa.maximize(
            jbsa.problems.shuffled(jbsa.problems.trap(30)), 30, method="learning", max_evaluations=1276
        )
    assert result.fun == 30


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_wide_forms_lower_without_a_host_round_trip(platform):
    with forms("wide"):
        glass, clauses = jbsa.problems.spin_glass(64), jbsa.problems.maxsat(3, [[1, 2], [-3]], hard=[True, False])

        def everything(key):
            searches = [jbsa.run(key, make(64), glass, 2)[0].best_x for make in (jbsa.auto_bsa, jbsa.paper_bsa)]
            return searches, jbsa.anneal(key, glass), jbsa.anneal(key, clauses)

        assert "callback" not in jax.export.export(jax.jit(everything), platforms=[platform])(KEY).mlir_module()
