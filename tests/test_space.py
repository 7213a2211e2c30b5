import io
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest

import jbsa
from jbsa import Space

AWKWARD = Space(
    {
        "additive": [None, "water", "Co", "CO"],
        "lot": ["01", "02", "1e3"],
        "dose": [0.1 + 0.2, 0.1, 1 / 3],
        "shape": [(1, 2), (3,), ("a", None)],
        "depth": [None, 3, 5],
        "dry": [True, False],
        "fixed": ["only"],
    }
)


def random_rows(space, count=200):
    return np.random.default_rng(0).integers(space.sizes, size=(count, space.n))


@pytest.mark.parametrize("options", [{}, {"float_format": "%.15g"}, {"encoding": "utf-8-sig"}])
def test_labels_survive_a_csv_file(options):
    indices, file = random_rows(AWKWARD), io.BytesIO()
    pandas.DataFrame(AWKWARD.decode(indices)).assign(note="x").iloc[:, ::-1].to_csv(file, **options)
    frame = pandas.read_csv(io.BytesIO(file.getvalue())).rename(columns={"lot": " Lot "})
    for rows in frame, frame.to_dict("records"), AWKWARD.to_frame(indices):
        np.testing.assert_array_equal(AWKWARD.encode(rows), indices)


@pytest.mark.parametrize("space", [AWKWARD, Space(4), Space([3, range(5)]), Space([["a", "b"], [1.5, np.inf]])])
def test_a_space_survives_json(space):
    again, indices = Space.described(json.loads(json.dumps(space.describe()))), random_rows(space)
    assert again == space
    assert repr(again.decode(indices)) == repr(space.decode(indices))
    np.testing.assert_array_equal(again.encode(space.decode(indices)), indices)
    np.testing.assert_array_equal(again.encode(space.decode(indices[0])), indices[:1])


@pytest.mark.parametrize(
    "labels", [["1", "01"], [1, "1.0"], [None, "NA"], [None, ""], [True, 1], [0.3, 0.1 + 0.2], [(1,), "(1,)"], "aa "]
)
def test_labels_that_could_be_confused_are_refused(labels):
    with pytest.raises(ValueError, match=r"'v'.*confused"):
        Space({"v": list(labels)})


@pytest.mark.parametrize("variables", [[], [0], {"a": []}, {"a": "xy"}, {"a": {1, 2}}, [2.5], [range(10**9)], "ab"])
def test_a_wrong_space_is_refused(variables):
    with pytest.raises((TypeError, ValueError), match=r"variable|n must"):
        Space(variables)


def test_a_wrong_cell_is_named():
    rows = AWKWARD.decode(random_rows(AWKWARD, 3))
    with pytest.raises(ValueError, match="'07' in row 2, column 'lot'"):
        AWKWARD.encode([*rows[:2], rows[2] | {"lot": "07"}])
    with pytest.raises(ValueError, match="no column 'dose'"):
        AWKWARD.encode(pandas.DataFrame(rows).drop(columns="dose"))
    with pytest.raises(ValueError, match="3 in row 1, column 0"):
        Space([3, 4]).encode([[0, 3], [3, 0]])


def test_under_jit_numbers_stay_and_text_becomes_indices():
    space = Space({"metal": ["Pd", "Ni"], "heat": [80, 20, 50]})
    assert space.ordered.tolist() == [False, True]
    assert jax.jit(space.traced_form)(np.array([1, 2])) == {"metal": 1, "heat": 80}
    assert jax.jit(space.encode)({"metal": 1, "heat": 80}).tolist() == [[1, 2]]


METALS = jbsa.Space({"heat": [20, 50, 80], "metal": ["Pd", "Ni", "Cu"]})


@pytest.mark.parametrize(
    "fun",
    [
        lambda row: 5.0 * (row["metal"] == "Ni"),
        lambda row: jnp.array([1, 2, 3])[row["metal"]] * row["heat"] + (row["metal"] not in ("Ni", "Cu")),
        jax.jit(lambda row: jnp.where(row["metal"] != "Ni", 0, row["heat"])),
        lambda row: {"Pd": 1, "Ni": 2, "Cu": 3}[row["metal"]],
    ],
)
@pytest.mark.parametrize("call", [jbsa.maximize, jbsa.sample])
def test_a_text_label_that_is_used_as_text_under_jit_is_refused(call, fun):
    with pytest.raises(TypeError, match="jit=False"):
        call(fun, METALS)


@pytest.mark.parametrize("banned", ["Cu", 2])
def test_where_may_name_a_label_or_its_index_beside_a_jitted_function(banned):
    result = jbsa.maximize(
        lambda row: row["heat"] * (row["metal"] + (row["metal"] == 1)), METALS, where=lambda row: row["metal"] != banned
    )
    assert (result.x, result.nfev) == ({"heat": 80, "metal": 1}, 6)
