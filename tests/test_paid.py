"""No finished evaluation is lost, and the reported value is the function's value at the reported point."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import chex
import numpy as np
import pytest
from hosts import Logged, N, rugged

import jbsa
from jbsa.drivers import files

MIXING = {"method": "mixing", "jit": False, "max_evaluations": 200}


class Failing(Logged):
    """Raises at some calls, counted over all of its life."""

    def __init__(self, fun, calls, error):
        super().__init__(fun)
        self.failures, self.error, self.calls = set(calls), error, iter(range(10**9))

    def __call__(self, x):
        if next(self.calls) in self.failures:
            raise self.error("the simulator fell over")
        return super().__call__(x)


@pytest.mark.parametrize("seed", range(8))
def test_random_failures_lose_nothing_and_change_nothing(tmp_path, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(N, N)) * 10.0 ** rng.integers(-9, 9)
    search, error = (jbsa.maximize, jbsa.minimize)[seed // 4], (OSError, KeyboardInterrupt)[rng.integers(2)]
    options = {"method": ["auto", "mixing", "paper", "auto"][seed % 4], "num_seeds": [None, 2][seed % 4 > 1]}
    options |= {"jit": False, "max_evaluations": 150, "seed": seed}
    fun, result, resumed = Failing(lambda x: x @ matrix @ x, rng.integers(140, size=4), error), None, 0
    while result is None:
        try:
            result = search(fun, N, checkpoint=tmp_path / "run", **options)
        except error as caught:
            so_far, resumed = getattr(caught, "result", None), resumed + 1  # the check of the file may be what failed
        if result is None and so_far is not None and fun.values:
            pick = np.nanmin if seed // 4 else np.nanmax
            assert len(fun.values) - resumed < np.sum(so_far.nfev) <= len(fun.values)
            assert pick(so_far.fun) == pick(fun.values)
    unbroken = search(fun.fun, N, **options)
    chex.assert_trees_all_equal((result.state, result.history), (unbroken.state, unbroken.history))
    assert len(fun.values) <= np.sum(result.nfev) + resumed
    assert [fun.fun(x) for x in np.atleast_2d(result.x)] == np.atleast_1d(result.fun).tolist()
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("pool", [None, ThreadPoolExecutor, ThreadPool])
def test_an_exception_carries_every_finished_evaluation(pool):
    fun = Failing(rugged, [45], KeyError)
    with (pool or ThreadPool)(3) as workers, pytest.raises(KeyError) as caught:
        jbsa.maximize(fun, N, workers=pool and workers.map, **MIXING)
    result = caught.value.result
    assert (result.nfev, result.fun, result.reason) == (len(fun.values), max(fun.values), "error")


def test_a_dead_worker_loses_only_what_was_running(tmp_path):
    def fun(x, folder=tmp_path):
        if len(list(folder.iterdir())) >= 40:
            os._exit(1)
        (folder / f"{os.getpid()} {time.time_ns()}").touch()
        time.sleep(0.01)
        return x.sum()

    with pytest.raises(RuntimeError, match="terminated") as caught:
        jbsa.maximize(fun, N, workers=2, **MIXING)
    assert caught.value.result.nfev >= len(list(tmp_path.iterdir())) - 2


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fun(x):
        if len(logged.values) == 50:
            monkeypatch.setattr(files, "write", full)
            monkeypatch.setattr(files.Journal, "add", full)
        return rugged(x)

    with pytest.raises(OSError, match="No space") as caught:
        jbsa.maximize(logged := Logged(fun), N, checkpoint=tmp_path / "run", **MIXING)
    assert caught.value.result.nfev == len(logged.values) == 51
    monkeypatch.undo()
    with (tmp_path / "run.journal").open("ab") as journal:
        journal.write(b"half a record")
    assert jbsa.maximize(rest := Logged(rugged), N, checkpoint=tmp_path / "run", **MIXING).nfev == 200
    assert len(rest.values) == 150 + 1


def test_a_second_process_is_refused_and_a_kill_repeats_only_what_was_running(tmp_path):
    code = f"""
import jbsa, hosts, time
fun = hosts.Logged(lambda x: hosts.rugged(x) if len(fun.values) < 77 else print(flush=True) or time.sleep(600))
jbsa.maximize(fun, hosts.N, checkpoint={str(tmp_path / "run")!r}, **{MIXING})
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            with pytest.raises(jbsa.CheckpointError, match="in use"):
                jbsa.maximize(rugged, N, checkpoint=tmp_path / "run", **MIXING)
        finally:
            child.kill()
    resumed = jbsa.maximize(rest := Logged(rugged), N, checkpoint=tmp_path / "run", **MIXING)
    chex.assert_trees_all_equal(resumed.state, jbsa.maximize(rugged, N, **MIXING).state)
    assert len(rest.values) == 200 - 77 + 1
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_saving_costs_in_proportion_to_what_is_new(tmp_path, monkeypatch):
    writes, write = [], files.write
    monkeypatch.setattr("jbsa.drivers.checkpoint.SAVE_SECONDS", 0)
    monkeypatch.setattr("jbsa.drivers.checkpoint._SAVING_SHARE", 1e9)
    monkeypatch.setattr(
        files,
        "write",
        lambda path, header, arrays: writes.append(arrays["evaluations"].sum()) or write(path, header, arrays),
    )
    jbsa.maximize(rugged, N, checkpoint=tmp_path / "run", **MIXING | {"max_evaluations": 8000})
    assert len(writes) > 4
    assert sum(writes) < 3 * 8000


def test_no_evaluation_begins_after_the_time_is_up(tmp_path, monkeypatch):
    clock = [time.time()]
    for name in "time", "perf_counter":
        monkeypatch.setattr(time, name, lambda: clock[0])

    def slow(x):
        clock[0] += 10
        return rugged(x)

    result = jbsa.maximize(fun := Logged(slow), N, max_seconds=45, checkpoint=tmp_path / "run", **MIXING)
    assert (len(fun.values), result.nfev, result.reason) == (5, 5, "time")
    assert jbsa.maximize(fun, N, checkpoint=tmp_path / "run", **MIXING).nfev == len(fun.values) - 1 == 200
