"""Files that release 0.2.0 wrote, by the calls of `version_2_calls.py`. Never rewrite them: users hold such files."""

import json
import shutil

import numpy as np
import pytest
from hosts import Logged
from version_2_calls import CALLS, FIXTURES, KILLED_AT, killed, reaction, reported

import jbsa

REPORTED = json.loads((FIXTURES / "version-2.json").read_text())  # by that release


def assert_as_reported(result, name):
    for field, value in reported(result).items():
        if field == "stderr":
            np.testing.assert_allclose(value, REPORTED[name][field], rtol=1e-6)
        else:
            np.testing.assert_equal(value, REPORTED[name][field], err_msg=field)


@pytest.mark.parametrize("name", CALLS)
def test_a_checkpoint_opens_whole_and_goes_on(tmp_path, name):
    path = shutil.copy(FIXTURES / f"{name}-version-2.npz", tmp_path)
    spent = np.max(REPORTED[name]["nfev"])
    for _ in range(2):  # the second time it has the present format
        result = CALLS[name](checkpoint=path, max_evaluations=spent)
        assert_as_reported(result, name)
    longer = CALLS[name](checkpoint=path, max_evaluations=spent + 20)
    assert (longer.nfev == np.int64(spent + 20)).all()
    assert name == "noisy" or np.all(np.subtract(longer.fun, result.fun) * (1 if result.sense == "max" else -1) >= 0)
    if name in ("named", "integers", "learning"):
        assert len({str(row) for row in longer.log.x}) == len(longer.log) == len(result.log) + 20


@pytest.mark.parametrize("name", ["campaign", "noisy-campaign"])
def test_an_optimizer_opens_with_its_waiting_rows_and_goes_on(tmp_path, name):
    path = FIXTURES / f"{name}-version-2.npz"
    for _ in range(2):  # the second time it has the present format
        optimizer = jbsa.Optimizer.load(path)
        assert_as_reported(optimizer.result, name)
        assert (optimizer.pending, optimizer.ask()) == (REPORTED[name]["pending"], REPORTED[name]["last_asked"])
        path = tmp_path / "campaign.npz"
        optimizer.save(path)
    waiting = optimizer.pending
    optimizer.tell([-reaction(row) for row in waiting], rows=waiting)
    assert (optimizer.result.nfev, optimizer.pending) == (REPORTED[name]["nfev"] + 5, [])
    assert len(optimizer.ask(4)) == 4


def test_the_journal_of_a_killed_run_is_read(tmp_path):
    for path in FIXTURES.glob("killed-version-2.*"):
        shutil.copy(path, tmp_path)
    fun = Logged(reaction)
    result = killed(fun, checkpoint=tmp_path / "killed-version-2.npz", max_evaluations=60)
    assert result.log.x[:KILLED_AT] == REPORTED["killed"]
    np.testing.assert_array_equal(result.log.values, [reaction(row) for row in result.log.x])
    assert len(fun.values) == 60 - KILLED_AT + 1  # and the best point once more
