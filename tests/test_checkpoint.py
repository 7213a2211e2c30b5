import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import chex
import numpy as np
import pytest
from hosts import Logged, N, rugged

import jbsa
from jbsa.drivers import files, identity

HERE = Path(__file__).parent
MIXING = {"method": "mixing", "jit": False, "max_evaluations": 200}


def assert_same(a, b):
    chex.assert_trees_all_equal((a.state, a.history), (b.state, b.history))


def test_a_finished_run_evaluates_only_its_best_point_and_can_be_extended(tmp_path):
    first, fun = jbsa.maximize(rugged, N, checkpoint=tmp_path / "run", **MIXING), Logged(rugged)
    again = jbsa.maximize(fun, N, checkpoint=tmp_path / "run", **MIXING)
    assert (again.fun, again.reason, fun.values) == (first.fun, "budget", [first.fun])
    longer = jbsa.maximize(fun, N, checkpoint=tmp_path / "run", **{**MIXING, "max_evaluations": 900})
    assert (longer.nfev, len(fun.values)) == (900, 702)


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
        ({"fun": lambda x, w: rugged(x), "args": (np.ones(3),)}, "args"),
        ({"n": jbsa.Space([2] * N)}, "space"),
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
            assert path.read_bytes() == damaged
            refusals += 1
    assert refusals > 30


def test_a_later_version_is_refused(tmp_path):
    files.write(tmp_path / "run", {"version": 4, "identity": {}}, {})
    with pytest.raises(jbsa.CheckpointError, match="version 4"):
        jbsa.maximize(rugged, N, checkpoint=tmp_path / "run", **MIXING)


def test_an_edited_function_is_refused_and_a_noisy_one_may_go_on(tmp_path):
    path = tmp_path / "run"
    jbsa.maximize(rugged, N, checkpoint=path, **MIXING)
    assert jbsa.maximize(lambda x: rugged(x) * (1 + 3e-16), N, checkpoint=path, **MIXING).nfev == 200
    before = path.read_bytes()
    with pytest.raises(jbsa.CheckpointError, match="noisy=True"):
        jbsa.maximize(lambda x: rugged(x) + 1e-9, N, checkpoint=path, **MIXING)
    assert path.read_bytes() == before
    fun = Logged(rugged)
    assert jbsa.maximize(fun, N, checkpoint=path, noisy=True, **MIXING | {"max_evaluations": 300}).nfev == 300
    assert len(fun.values) == 100


def test_a_file_of_another_release_goes_on_from_its_log(tmp_path, monkeypatch):
    options = {"jit": False, "checkpoint": tmp_path / "run"}
    first = jbsa.maximize(rugged, N, max_evaluations=100, **options)
    monkeypatch.setattr(identity, "release", lambda: "later")
    later = jbsa.maximize(rugged, N, max_evaluations=150, **options)
    np.testing.assert_array_equal(later.log.x[:100], first.log.x)
    np.testing.assert_array_equal(later.history.best_value[: first.nit], first.history.best_value)
    assert len(np.unique(later.log.x, axis=0)) == later.nfev == 150


@pytest.mark.parametrize("options", [{"locality": 5.0}, {"prior": [[0, 1]]}])
def test_other_options_of_the_method_make_another_run(tmp_path, options):
    call = {"jit": False, "checkpoint": tmp_path / "run", "max_evaluations": 8}
    jbsa.maximize(rugged, N, **call)
    with pytest.raises(jbsa.CheckpointError, match="the method's options"):
        jbsa.maximize(rugged, N, method=jbsa.auto_bsa(N, **options), **call)


def test_a_process_killed_at_random_moments_ends_like_an_unbroken_one(tmp_path):
    options = {"method": "mixing", "jit": False, "max_evaluations": 20_000}
    code = f"""
import jbsa, hosts
from jbsa.drivers import checkpoint
checkpoint.Checkpoint.save_if_due = lambda self, runs, **_: self.save(runs)  # so that most kills land inside a save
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
        while child.poll() is None and not (path.exists() and files.read(path)[1]["evaluations"].any()):
            time.sleep(0.1)
        child.send_signal(signal.SIGINT)
        report = json.loads(child.stdout.read())
    assert (child.returncode, report["message"]) == (130, "interrupted")
    assert report["value"] == jbsa.problems.trap(45)([bit == "1" for bit in report["x"]])


def test_the_sources_of_rows_are_stored_by_name(tmp_path):
    optimizer = jbsa.Optimizer(30)
    for _ in range(3):
        optimizer.tell(optimizer.ask().sum(1))
    optimizer.save(tmp_path / "a.npz")
    sources = ["uniform"] * 6 + ["GaussianProcess"] * 4
    assert jbsa.Optimizer.load(tmp_path / "a.npz").result.log.sources.tolist() == sources

    header, arrays = files.read(tmp_path / "a.npz")
    files.write(tmp_path / "a.npz", header | {"sources": ["Gone"] * len(header["sources"])}, arrays)
    assert jbsa.Optimizer.load(tmp_path / "a.npz").result.log.sources.tolist() == ["uniform"] * 6 + ["given"] * 4
