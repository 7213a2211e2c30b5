"""The calls that wrote the files of format version 2, and that open them again.

Run with release 0.2.0, this file wrote `fixtures/*-version-2.*`. Never run it again: users hold such files.
"""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from hosts import N, rugged

import jbsa
from jbsa import problems

FIXTURES = Path(__file__).parent / "fixtures"
LAB = {"metal": ["Pd", "Ni", "Cu"], "base": ["KOH", None, "TEA"], "heat": [100, 20, 60, 40], "dose": [0.5, 0.1, 0.2]}
NOISE = np.random.default_rng(0)
KILLED_AT = 41


def reaction(row):
    if row["metal"] == "Cu" and row["heat"] == 100:
        return np.nan
    effects = {"Pd": 1.5, "Ni": 4.25, "Cu": 0}[row["metal"]] + 2 * (row["base"] is None)
    return effects - ((row["heat"] - 55) / 30) ** 2 + 3 * row["dose"]


def too_hot(row):
    return row["heat"] * row["dose"] - 25


def spotty(x):
    return np.nan if x[:3].all() else rugged(x)


OBSERVED = [{"metal": "Pd", "base": None, "heat": heat, "dose": 0.1} for heat in (20, 100)], [2.5, 1.25]
CALLS = {
    "named": partial(jbsa.maximize, reaction, jbsa.Space(LAB), jit=False, violation=too_hot, observed=OBSERVED),
    "noisy": partial(jbsa.maximize, lambda x: rugged(x) + NOISE.normal(), N, jit=False, noisy=True),
    "seeds": partial(jbsa.minimize, spotty, N, jit=False, num_seeds=3, seed=5, x0=np.zeros(N), num_ones=(0, 20)),
    "integers": partial(jbsa.maximize, lambda x: 2**60 + int(x @ np.arange(-9, N - 9)), N, jit=False),
    "learning": partial(jbsa.maximize, rugged, N, jit=False, method="learning"),
    "mixing": partial(jbsa.maximize, rugged, N, jit=False, method="mixing", num_seeds=2),
    "annealer": lambda **options: jbsa.solve(problems.spin_glass(64), **options),
}
BUDGETS = {"named": 40, "integers": 30, "annealer": 128}


def killed(fun=reaction, **options):
    return jbsa.maximize(fun, jbsa.Space(LAB), jit=False, batch_size=8, seed=2, **options)


def campaign(noisy):
    """Replicates, failures and violations, then two batches that wait."""
    optimizer = jbsa.Optimizer(jbsa.Space(LAB), sense="min", seed=7, observed=OBSERVED, noisy=noisy)
    for _ in range(3):
        rows = optimizer.ask(8)
        values = [np.nan, *(-reaction(row) for row in rows[1:])]
        optimizer.tell(values, [too_hot(row) for row in rows])
    optimizer.tell([-reaction(row) + 0.5 for row in rows[1:4]], rows=rows[1:4])
    optimizer.tell([-6.0], rows=[optimizer.result.x])
    optimizer.ask(3)
    optimizer.ask(2)
    return optimizer


def reported(result):
    """All that a user can read from a result, as plain lists."""
    fields = {name: getattr(result, name) for name in ("x", "fun", "stderr", "violation", "nfev", "ninvalid", "nit")}
    logs = result.log if isinstance(result.log, list) else [result.log]
    fields |= {"evaluations": result.history.evaluations, "best_value": result.history.best_value}
    fields |= {f"log.{name}": [getattr(log, name) for log in logs] for name in ("x", "values", "violations")}
    return json.loads(json.dumps(fields, default=lambda array: np.asarray(array).tolist()))


def _die_during_a_batch():
    rows = []

    def fun(row):
        if len(rows) == KILLED_AT:
            (FIXTURES / "killed.json").write_text(json.dumps(rows))
            os.kill(os.getpid(), signal.SIGKILL)
        rows.append(row)
        return reaction(row)

    killed(fun, checkpoint=FIXTURES / "killed-version-2.npz", max_evaluations=100)


def _write_fixtures():
    reports = {}
    for name, call in CALLS.items():
        path = FIXTURES / f"{name}-version-2.npz"
        reports[name] = reported(call(checkpoint=path, max_evaluations=BUDGETS.get(name, 150)))
    for name, noisy in ("campaign", False), ("noisy-campaign", True):
        optimizer = campaign(noisy)
        optimizer.save(FIXTURES / f"{name}-version-2.npz")
        reports[name] = reported(optimizer.result) | {"pending": optimizer.pending, "last_asked": optimizer.ask()}
    subprocess.run([sys.executable, __file__, "die"])
    reports["killed"] = json.loads((FIXTURES / "killed.json").read_text())
    (FIXTURES / "killed.json").unlink()
    (FIXTURES / ".killed-version-2.npz.lock").unlink()
    (FIXTURES / "version-2.json").write_text(json.dumps(reports, separators=(",", ":")))


if __name__ == "__main__":
    assert jbsa.__version__ == "0.2.0"
    _die_during_a_batch() if sys.argv[1:] else _write_fixtures()
