"""The dimod sampler, by dimod's own checks and by the meanings of dwave-samplers' keywords."""

import itertools
import unittest

import dimod
import dimod.testing
import numpy as np
import pytest
import scipy.sparse
from scipy import stats

import jbsa
from jbsa.adapters.dimod import AnnealingSampler
from jbsa.api import anneal

sample = AnnealingSampler().sample
TRIANGLE = dimod.BQM({"a": 0.5, "b": -1}, {"ab": 1, "bc": -0.5, "ca": 0.25}, 3, "SPIN")


@dimod.testing.load_sampler_bqm_tests(AnnealingSampler)
class TestDimodsOwnChecks(unittest.TestCase):
    def test_api(self):
        dimod.testing.assert_sampler_api(AnnealingSampler())


@pytest.mark.parametrize(("vartype", "scale"), [("BINARY", 1), ("SPIN", 1e30)])
def test_dimod_ground_states_with_any_labels(vartype, scale):
    bqm = dimod.generators.gnp_random_bqm(["z", 3, ("a", 1), 0, frozenset([2]), "b"], 0.8, vartype, random_state=1)
    bqm.add_linear_from((v, -0.7) for v in bqm.variables)
    bqm.scale(scale)
    found = AnnealingSampler().sample(bqm, num_reads=10, seed=0)
    assert len(found) == 10
    assert found.first.energy == pytest.approx(dimod.ExactSolver().sample(bqm).first.energy)


def test_dimod_costs_survive_beside_large_penalties():
    costs = np.random.default_rng(0).normal(size=12)
    bqm = dimod.BQM({"on": -1e11, **dict(enumerate(costs + 1e9))}, {("on", k): -1e9 for k in range(12)}, 1e11, "BINARY")
    assert AnnealingSampler().sample(bqm, seed=0).first.energy == pytest.approx(costs[costs < 0].sum(), abs=1e-3)


def test_every_triangle_of_a_matrix_gives_dimods_energies():
    upper = np.triu(np.random.default_rng(0).integers(-9, 9, (6, 6)))
    x = np.random.default_rng(1).random((20, 6)) < 0.5
    expected = dimod.BQM(upper, "BINARY").energies((x.astype(np.int8), range(6)))
    for matrix in upper, upper.T, (upper + upper.T) / 2, scipy.sparse.csr_array(upper):
        np.testing.assert_array_equal(jbsa.problems.qubo(matrix)(x), expected)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize(
    "keywords", [{"proposal_acceptance_criteria": "Gibbs"}, {"randomize_order": True}], ids=["Gibbs", "random"]
)
def test_a_beta_is_in_the_units_of_the_energy(vartype, keywords):
    bqm = TRIANGLE.change_vartype(vartype, inplace=False)
    found = sample(bqm, beta_range=(0.7, 0.7), num_sweeps=30, num_reads=2000, seed=0, **keywords)
    levels = dimod.ExactSolver().sample(bqm).record.energy
    levels, ways = np.unique(levels, return_counts=True)
    law = ways * np.exp(-0.7 * levels)
    assert stats.chisquare((found.record.energy == levels[:, None]).sum(1), 2000 * law / law.sum()).pvalue > 1e-4


@pytest.mark.parametrize(
    ("keywords", "flipped"),
    [({}, 1), ({"proposal_acceptance_criteria": "gibbs"}, 0.5), ({"randomize_order": True}, (1 - np.exp(-2)) / 2)],
)
def test_one_sweep_of_free_spins_flips_as_many_as_its_rule_says(keywords, flipped):
    bqm = dimod.BQM(np.zeros(100), {}, 0, "SPIN")
    found = sample(bqm, betas=[1], initial_states=(np.ones((64, 100)), range(100)), seed=0, **keywords)
    assert (found.record.sample < 0).mean() == pytest.approx(flipped, abs=0.035)


def test_schedules_that_say_the_same_give_the_same():
    def states(**keywords):
        return sample(TRIANGLE, seed=0, **keywords).record.sample.tolist()

    custom = states(beta_schedule_type="custom", beta_schedule=[0.125, 0.125, 0.25, 0.25, 0.5, 0.5])
    assert states(beta_range=(0.125, 0.5), num_sweeps=6, num_sweeps_per_beta=2) == custom
    assert states(betas=[0.125, 0.25, 0.5], num_sweeps_per_beta=2) == custom
    assert states(beta_range=(0, 1), beta_schedule_type="linear", num_sweeps=3) == states(betas=[0, 0.5, 1]) != custom
    assert states(beta_range=(0.01, 2), num_sweeps=1) == states(betas=[2])


def test_initial_states_set_the_reads_and_survive_no_sweeps():
    starts = [{"c": 1, "a": -1, "b": 1}, {"c": -1, "a": -1, "b": 1}]
    assert list(sample(TRIANGLE, initial_states=starts, num_sweeps=0).samples(sorted_by=None)) == starts
    tiled = sample(TRIANGLE, initial_states=starts, initial_states_generator="tile", num_reads=4, num_sweeps=0)
    assert list(tiled.samples(sorted_by=None)) == starts * 2
    assert len(sample(TRIANGLE, num_sweeps=0)) == 64


def test_an_interrupt_returns_the_reads_so_far():
    calls = itertools.count(1)
    assert len(sample(TRIANGLE, num_reads=10**6, interrupt_function=lambda: next(calls) == 70)) == 70
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert len(sample(TRIANGLE, interrupt_function=lambda: 1 / 0)) == 1


def test_info_has_the_schedule_and_the_timing():
    info, larger = sample(TRIANGLE).info, sample(TRIANGLE * 8).info
    assert info["beta_schedule_type"] == "geometric"
    assert 0 < info["beta_range"][0] < info["beta_range"][1]
    assert np.multiply(larger["beta_range"], 8) == pytest.approx(info["beta_range"], rel=0.2)
    assert min(info["timing"][f"{stage}_ns"] for stage in ("preprocessing", "sampling", "postprocessing")) > 0


@pytest.mark.parametrize(
    "keywords",
    [
        {"beta_range": (0, 1)},
        {"beta_schedule": [1]},
        {"beta_schedule_type": "custom"},
        {"beta_schedule_type": "cubic"},
        {"betas": [1, -1]},
        {"betas": [1, 2], "num_sweeps": 3},
        {"num_sweeps": 10, "num_sweeps_per_beta": 3},
        {"proposal_acceptance_criteria": "greedy"},
        {"initial_states": {"a": 1, "b": 1, "c": 1}, "initial_states_generator": "none", "num_reads": 2},
    ],
    ids=str,
)
def test_keywords_that_make_no_sense_are_refused(keywords):
    with pytest.raises(ValueError, match=r"beta|criteria|initial states"):
        sample(TRIANGLE, **keywords)


def test_an_unknown_keyword_is_a_warning():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning):
        sample(TRIANGLE, colour="red")


def test_models_of_similar_sizes_share_a_program(monkeypatch):
    traces, sweep = [], anneal.annealing
    monkeypatch.setattr(anneal, "annealing", lambda *parts: (traces.append(1), sweep(*parts))[1])
    with jbsa.core.platform.forms("narrow"):
        for n, edges in (200, 590), (210, 610), (220, 630):
            sample(dimod.generators.gnm_random_bqm(n, edges, "SPIN", random_state=n), num_reads=7, num_sweeps=11)
    assert len(traces) == 1
