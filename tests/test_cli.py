import json
import subprocess
import sys

import pytest

import jbsa
from jbsa.cli import main


def command(*words):
    return subprocess.run([sys.executable, "-m", "jbsa", *map(str, words)], capture_output=True, text=True)


def test_mixing_finds_the_optimal_cut_of_a_published_graph(data, capsys):
    path = data / "instances/biqmac/g05_100.0"
    assert main(["solve", str(path), "--method", "mixing", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report.keys() == {"value", "x", "n", "sense", "format", "feasible", "evaluations", "seconds", "message"}
    assert (report["value"], report["format"], report["sense"]) == (1430, "maxcut", "max")
    assert jbsa.read(path)([bit == "1" for bit in report["x"]]) == 1430


def test_a_benchmark_by_name(capsys):
    assert main(["solve", "trap5:30", "--method", "mixing"]) == 0
    assert "1" * 30 in capsys.readouterr().out


@pytest.mark.parametrize(
    ("second", "verdict"), [("h 2 0", "all hard clauses hold"), ("h -1 0", "1 hard clauses are broken")]
)
def test_it_says_whether_hard_clauses_hold(tmp_path, capsys, second, verdict):
    (tmp_path / "a.wcnf").write_text(f"h 1 0\n{second}\n3 -2 0\n")
    assert main(["solve", str(tmp_path / "a.wcnf"), "--method", "mixing", "--max-evaluations", "1e3"]) == 0
    assert verdict in capsys.readouterr().out


def test_a_truncated_file_is_named_without_a_traceback(tmp_path):
    (tmp_path / "cut.txt").write_text("3 3\n1 2 1\n2 3")
    done = command("solve", tmp_path / "cut.txt")
    assert done.returncode == 1
    assert "cut.txt, line" in done.stderr
    assert "Traceback" not in done.stderr


def test_weights_past_int32_stay_exact(tmp_path):
    (tmp_path / "big.txt").write_text(f"3 2\n1 2 {2**55}\n2 3 1\n")
    done = command("solve", tmp_path / "big.txt", "--json", "--target", 2**55 + 1)
    assert json.loads(done.stdout)["value"] == 2**55 + 1


def test_help_does_not_import_jax():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "jbsa", "--help"], capture_output=True, text=True)
    assert "solve" in done.stdout
    assert "jbsa.cli" in done.stderr
    assert "jax" not in done.stderr


def test_compiled_programs_are_cached(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "a.qubo").write_text("p qubo 0 2 2 1\n0 0 -0.1\n1 1 -0.2\n0 1 0.05\n")
    done = command("solve", tmp_path / "a.qubo", "--json", "--max-evaluations", 64)
    assert json.loads(done.stdout)["value"] == pytest.approx(-0.25, abs=1e-15)
    assert any("advance" in path.name for path in (tmp_path / "jbsa").iterdir())


def test_a_published_graph_is_sampled_by_sweeps_that_mix(data, capsys):
    assert main(["sample", str(data / "instances/gset/G11.txt")]) == 0
    printed = capsys.readouterr().out
    assert "method sweeps" in printed
    assert printed.splitlines()[-1].startswith("The chains agree")


def test_a_shuffled_benchmark_hides_its_optimum_and_a_file_cannot_be_shuffled(tmp_path, capsys):
    assert main(["solve", "trap5:30", "--method", "mixing", "--shuffle", "--seed", "4", "--json"]) == 0
    x = [bit == "1" for bit in json.loads(capsys.readouterr().out)["x"]]
    assert not all(x)
    assert jbsa.problems.shuffled(jbsa.problems.trap(30), 4)(x) == 30

    (tmp_path / "a.cnf").write_text("p cnf 1 1\n1 0\n")
    assert main(["solve", str(tmp_path / "a.cnf"), "--shuffle"]) != 0
    assert "--shuffle is for a built-in benchmark" in capsys.readouterr().err
