import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import chex
import numpy as np
import pytest
from hosts import METHODS, Logged, N, rugged

import jbsa
from jbsa.api import checkpoint

HERE = Path(__file__).parent
MIXING = {"method": "mixing", "jit": False, "max_evaluations": 200}


def assert_same(a, b):
    chex.assert_trees_all_equal((a.state, a.history), (b.state, b.history))


def failing_after(calls, error):
    def fun(x):
        if len(logged.values) == calls:
            raise error
        return rugged(x)

    logged = Logged(fun)
    return logged


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_broken_run_resumes_bit_for_bit_and_loses_no_batch(tmp_path, method, error):
    options = {"method": method, "jit": False, "max_evaluations": 500, "num_seeds": 2}
    with pytest.raises(error):
        jbsa.maximize(failing_after(555, error), N, checkpoint=tmp_path / "run", **options)
    rest = Logged(rugged)
    resumed = jbsa.maximize(rest, N, checkpoint=tmp_path / "run", **options)
    assert_same(resumed, jbsa.maximize(rugged, N, **options))
    assert 555 + len(rest.values) < 1000 + resumed.algorithm[0].batch_size
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_finished_run_evaluates_nothing_and_can_be_extended(tmp_path):
    first, fun = jbsa.maximize(rugged, N, checkpoint=tmp_path / "run", **MIXING), Logged(rugged)
    again = jbsa.maximize(fun, N, checkpoint=tmp_path / "run", **MIXING)
    assert (again.fun, again.reason, fun.values) == (first.fun, "budget", [])
    longer = jbsa.maximize(fun, N, checkpoint=tmp_path / "run", **{**MIXING, "max_evaluations": 900})
    assert (longer.nfev, len(fun.values)) == (900, 700)


def test_a_compiled_run_resumes_across_stages(tmp_path):
    problem = jbsa.problems.shuffled(jbsa.problems.trap(45))
    options = {"method": jbsa.mixing_bsa(45, capacity=32), "target": 46, "max_evaluations": 5000}
    jbsa.solve(problem, checkpoint=tmp_path / "run", callback=lambda result: result.nfev > 3000, **options)
    assert_same(jbsa.solve(problem, checkpoint=tmp_path / "run", **options), jbsa.solve(problem, **options))
    with pytest.raises(jbsa.CheckpointError, match="differs in problem"):
        jbsa.solve(jbsa.problems.shuffled(jbsa.problems.trap(45), 1), checkpoint=tmp_path / "run", **options)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"n": N + 1}, "n"),
        ({"seed": 1}, "seed"),
        ({"method": "paper"}, "method"),
        ({"method": jbsa.mixing_bsa(N, exploration=2.0)}, "the method's options"),
        ({"num_ones": 3}, "num_ones"),
        ({"num_seeds": 2}, "num_seeds"),
        ({"x0": np.ones(N)}, "x0"),
        ({"noisy": True}, "noisy"),
        ({"violation": np.sum}, "violation"),
    ],
)
def test_another_runs_file_is_refused_and_untouched(tmp_path, change, name):
    options = {"fun": rugged, "n": N, "checkpoint": tmp_path / "run", **MIXING}
    jbsa.maximize(**options)
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(jbsa.CheckpointError, match=f"differs in {name} "):
        jbsa.maximize(**options | change)
    with pytest.raises(jbsa.CheckpointError, match="differs in sense"):
        jbsa.minimize(**options)
    assert (tmp_path / "run").read_bytes() == before


def test_a_damaged_file_is_refused_and_untouched(tmp_path):
    path, rng = tmp_path / "run", np.random.default_rng(0)
    expected = jbsa.maximize(rugged, N, checkpoint=path, **MIXING)
    good, refusals = path.read_bytes(), 0
    flipped = [good[:at] + bytes([good[at] ^ 255]) + good[at + 1 :] for at in rng.integers(len(good), size=60)]
    for damaged in [b"", b"my notes", good[: len(good) // 2], *flipped]:
        path.write_bytes(damaged)
        try:
            assert_same(jbsa.maximize(rugged, N, checkpoint=path, **MIXING), expected)  # some bytes carry nothing
        except jbsa.CheckpointError:
            refusals += path.read_bytes() == damaged
    assert refusals > 30


def test_a_later_version_is_refused(tmp_path):
    checkpoint.write(tmp_path / "run", {"version": 2, "identity": {}}, {})
    with pytest.raises(jbsa.CheckpointError, match="version 2"):
        jbsa.maximize(rugged, N, checkpoint=tmp_path / "run", **MIXING)


@pytest.mark.parametrize("method", METHODS)
def test_version_1_files_open_whole(tmp_path, method):
    """Each was written by the first call below. Never rewrite them: users hold such files."""
    path, fun = shutil.copy(HERE / "fixtures" / f"{method}-version-1.npz", tmp_path), Logged(rugged)
    stored = checkpoint.read(Path(path))[1]
    result = jbsa.maximize(fun, N, method=method, jit=False, max_evaluations=400, checkpoint=path)
    assert (result.nfev, fun.values) == (400, [])
    assert result.fun == pytest.approx(rugged(result.x))
    chex.assert_trees_all_equal(checkpoint.read(Path(path))[1], stored)
    assert jbsa.maximize(fun, N, method=method, jit=False, max_evaluations=450, checkpoint=path).nfev == 450


def test_a_process_killed_at_random_moments_ends_like_an_unbroken_one(tmp_path):
    options = {"method": "mixing", "jit": False, "max_evaluations": 20_000}
    code = f"""
import jbsa, hosts
from jbsa.api import checkpoint
checkpoint.SAVE_SECONDS = 0  # so that most kills land inside a save
path = {str(tmp_path / "run")!r}
jbsa.maximize(hosts.rugged, hosts.N, checkpoint=path, callback=lambda _: print(flush=True), **{options})
"""
    for delay in np.random.default_rng(0).uniform(0, 0.2, 4):
        with subprocess.Popen([sys.executable, "-c", code], cwd=HERE, stdout=subprocess.PIPE) as child:
            assert child.stdout.readline()
            time.sleep(delay)
            child.kill()
    rest = Logged(rugged)
    assert_same(jbsa.maximize(rest, N, checkpoint=tmp_path / "run", **options), jbsa.maximize(rugged, N, **options))
    assert 0 < len(rest.values) < 20_000
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_ctrl_c_in_the_command_prints_the_best_so_far(tmp_path):
    path = tmp_path / "run"
    words = ["solve", "trap5:45", "--method", "mixing", "--target", "46", "--max-seconds", "300", "--json"]
    # A shell that starts the tests in the background makes children ignore the signal.
    code = (
        "import signal, sys; signal.signal(2, signal.default_int_handler); from jbsa.cli import main; sys.exit(main())"
    )
    with subprocess.Popen([sys.executable, "-c", code, *words, "--checkpoint", path], stdout=subprocess.PIPE) as child:
        while child.poll() is None and not (path.exists() and len(checkpoint.read(path)[1]["evaluations"])):
            time.sleep(0.1)
        child.send_signal(signal.SIGINT)
        report = json.loads(child.stdout.read())
    assert (child.returncode, report["message"]) == (130, "interrupted")
    assert report["value"] == jbsa.problems.trap(45)([bit == "1" for bit in report["x"]])
