import json
import socket
import subprocess
import sys

import jax
import numpy as np
import on_devices
import pytest

import jbsa
from jbsa.core import platform
from jbsa.drivers import device_stepper


@pytest.fixture(scope="module")
def expected():
    return launch([1])[0][1]


def launch(*argument_lists):
    commands = [[sys.executable, on_devices.__file__, *map(str, arguments)] for arguments in argument_lists]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        return [json.loads(child.communicate(timeout=400)[0].splitlines()[-1]) for child in children]
    finally:
        for child in children:
            child.kill()


def test_four_devices_and_two_hosts_give_the_results_of_one_device(expected):
    assert launch([4]) == [[4, expected]]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    assert launch([2, port, 0], [2, port, 1]) == [[4, expected]] * 2


def test_seeds_are_split_to_fit_and_regrouped_without_changing(monkeypatch):
    problem, widths, advance = (
        jbsa.problems.shuffled(jbsa.problems.trap(30)),
        set(),
        device_stepper.DeviceStepper._advance,
    )
    monkeypatch.setattr(
        device_stepper.DeviceStepper,
        "_advance",
        lambda self, stage, runs: widths.add(stage.width) or advance(self, stage, runs),
    )
    monkeypatch.setattr(platform, "num_threads", lambda: 1)
    together = jbsa.solve(problem, method="mixing", num_seeds=5)
    monkeypatch.setattr(platform, "batch_bytes", lambda: 1)
    monkeypatch.setattr(platform, "num_threads", lambda: 2)
    apart = jbsa.solve(problem, method="mixing", num_seeds=5)
    assert widths == {1, 5}
    np.testing.assert_array_equal(together.history, apart.history)


def test_threads_do_not_change_an_anneal(monkeypatch):
    outcomes = []
    for threads in 1, 3:
        monkeypatch.setattr(platform, "num_threads", lambda threads=threads: threads)
        outcomes.append(jbsa.anneal(jax.random.key(0), jbsa.problems.spin_glass(64), num_chains=200, num_sweeps=20)[0])
    np.testing.assert_array_equal(*outcomes)
