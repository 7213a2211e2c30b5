import dataclasses

import numpy as np
import pytest
from hosts import N
from matplotlib.figure import Figure

import jbsa
from jbsa.cli import main

NAMES = ["$5 or $", r"$\frac{$", "_hidden", "a & b"]
GRAPH = jbsa.Hypergraph(
    n=4,
    sense="max",
    edges=np.array([[0, 2, 3], [0, 3, 4], [1, 4, 4]]),
    weights=np.array([3.0, -4.0, 1.0]),
    errors=np.zeros(3),
    offset=0.0,
    accuracy=1.0,
)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def result():
    return jbsa.minimize(np.sum, N, method="mixing", jit=False, num_seeds=5, target=3, max_evaluations=730)


def test_convergence_is_the_median_in_a_band(ax, result):
    assert jbsa.plots.convergence(result, ax=ax, label=NAMES[1]) is ax
    ax.figure.draw_without_rendering()
    assert ax.lines[0].get_ydata()[[0, -1]].tolist() == np.median(result.history.best_value, 0)[[0, -1]].tolist()
    assert len(ax.collections) == 1


def test_solved_steps_up_where_each_seed_reached_the_target(ax, result):
    x, y = jbsa.plots.solved(result, 3, ax=ax).lines[0].get_data()
    assert list(x[1:-1]) == sorted(result.nfev[result.success])
    assert y[-1] == result.success.mean() > 0


def test_history_as_a_table(result):
    assert result.history.to_frame().groupby("seed").best_value.min().tolist() == result.fun.tolist()


def test_the_matrix_is_sorted_by_group_and_names_stay_text(ax):
    jbsa.plots.interactions(GRAPH, names=NAMES, ax=ax).figure.draw_without_rendering()
    order = [NAMES.index(label.get_text()) for label in ax.get_xticklabels()]
    assert order[-1] == 1
    assert ax.images[0].get_array()[order.index(0), order.index(3)] == pytest.approx(5)


def test_the_hypergraph_has_a_shape_for_each_maximal_hyperedge(ax):
    jbsa.plots.hypergraph(GRAPH, names=NAMES, ax=ax).figure.draw_without_rendering()
    assert len(ax.patches) == 1
    with pytest.raises(ValueError, match="names"):
        jbsa.plots.hypergraph(GRAPH, names=NAMES[1:], ax=ax)


def test_effects_show_labels_as_text_with_the_strongest_variable_first(ax):
    space = jbsa.Space({"$x": [NAMES[1], "b", "c"], "dry": [False, True]})
    edges, spans = np.array([[0], [1]]), np.array([[[1, 1]], [[1, 1]]])
    graph = dataclasses.replace(GRAPH, n=2, edges=edges, weights=np.array([3.0, 2]), _space=space, _spans=spans)
    jbsa.plots.effects(graph, ax=ax).figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["dry", "$x"]
    assert [text.get_text() for text in ax.texts] == ["False", "True", NAMES[1], "b", "c"]
    np.testing.assert_allclose(ax.collections[1].get_array(), [[-1, 2, -1]])


def test_marginals(ax):
    draws = np.random.default_rng(0).random((2, 50, 4)) < [0, 0.3, 0.6, 1]
    jbsa.plots.marginals(jbsa.Samples(draws, draws.sum(2), np.ones(2), 0), names=NAMES, ax=ax)
    ax.figure.draw_without_rendering()
    assert [bar.get_height() for bar in ax.patches] == draws.mean((0, 1)).tolist()


def test_marginals_take_their_names_from_the_space(ax):
    draws, space = np.random.default_rng(0).integers(3, size=(2, 50, 2)), jbsa.Space({"metal": 3, "base": 3})
    jbsa.plots.marginals(jbsa.Samples(draws, draws.sum(2), np.ones(2), 0, space=space), ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["metal", "base"]


def test_the_command_saves_a_plot_or_refuses_before_solving(tmp_path, capsys):
    assert main(["solve", "trap5:30", "--method", "mixing", "--plot", str(tmp_path / "run.txt")]) == 1
    assert not capsys.readouterr().out
    assert main(["solve", "trap5:30", "--method", "mixing", "--plot", str(tmp_path / "run.png")]) == 0
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
