"""Check the narrow and wide forms on the default device against this machine's CPU, and print and save their rates.

It needs jbsa alone: no data, no network and no other file. It takes under eight minutes.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jbsa
from jbsa.core.platform import forms

_SECONDS_A_CASE = 4.0
_DEADLINE = 400  # seconds after which no further case is started


class Case(NamedTuple):
    """`prepare(size)` returns a call that gives (work done, a result to check). Larger sizes suit an accelerator."""

    unit: str
    prepare: Callable[[int], Callable[[], tuple[float, Any]]]
    cpu_size: int
    accelerator_size: int
    agree: Callable[[Any, Any], bool]
    wide_on_cpu: bool = True  # whether that takes a bearable time


def matching(size: int) -> Callable[[], tuple[float, Any]]:
    rows = jax.numpy.asarray(np.random.default_rng(0).random((size, 180)) < 0.8)
    edges = jbsa.hypergraph.random_hyperedges(jax.random.key(0), rows[np.arange(3000) % size], (1, 8))
    count = jax.jit(jbsa.hypergraph.likelihood)
    return lambda: (3000 * size, np.asarray(count(edges, rows)))


def annealing(chains: int) -> Callable[[], tuple[float, Any]]:
    """A random graph with the size and density of G22."""
    problem = jbsa.problems.maxcut(2000, np.random.default_rng(0).integers(2000, size=(19_990, 2)))

    def call() -> tuple[float, Any]:
        return 2000 * 50 * chains, np.asarray(
            jbsa.anneal(jax.random.key(0), problem, num_chains=chains, num_sweeps=50)[1]
        )

    return call


def solving(method: str, n: int) -> Callable[[int], Callable[[], tuple[float, Any]]]:
    def prepare(seeds: int) -> Callable[[], tuple[float, Any]]:
        problem = jbsa.problems.shuffled(jbsa.problems.trap(n))

        def call() -> tuple[float, Any]:
            result = jbsa.solve(problem, method=method, num_seeds=seeds, max_seconds=60, progress=False)
            solved = result.fun == n
            return solved.sum(), result.nfev[solved]

        return call

    return prepare


def alike_in_mean(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(abs(a.mean() - b.mean()) < 5 * np.sqrt(a.var() / len(a) + b.var() / len(b)))


def alike_in_size(a: np.ndarray, b: np.ndarray) -> bool:
    """For a few runs whose evaluations vary from seed to seed."""
    return len(a) > 0 and len(b) > 0 and bool(0.5 < np.median(a) / np.median(b) < 2)


CASES = {
    "matching": Case("pairs/s", matching, 1500, 1500, np.array_equal),
    "annealing": Case("spin updates/s", annealing, 256, 8192, alike_in_mean),
    "mixing, trap5_180": Case("runs/s", solving("mixing", 180), 32, 1024, alike_in_size),
    "learning, trap5_180": Case("runs/s", solving("learning", 180), 1, 64, alike_in_size, wide_on_cpu=False),
    "learning, trap5_45": Case("runs/s", solving("learning", 45), 2, 64, alike_in_size),
}


def measure(case: Case, device: Any, form: str) -> dict[str, Any]:
    size = case.cpu_size if device.platform == "cpu" else case.accelerator_size
    with jax.default_device(device), forms(form):
        began, call = time.perf_counter(), case.prepare(size)
        call()
        first, began, times = time.perf_counter() - began, time.perf_counter(), []
        while not times or (len(times) < 20 and time.perf_counter() - began < _SECONDS_A_CASE):
            start = time.perf_counter()
            work, result = call()
            times.append(time.perf_counter() - start)
    return {
        "size": size,
        "rate": float(work / min(times)),
        "seconds": min(times),
        "first_call": first,
        "result": result,
    }


def main(output: Path) -> int:
    began, cpu, device = time.perf_counter(), jax.local_devices(backend="cpu")[0], jax.local_devices()[0]
    report: dict[str, Any] = {"device": device.device_kind, "jax": jax.__version__, "rows": []}
    print(f"Device: {device.device_kind}; jax {jax.__version__}\n")
    print(
        "| Case | Device | Form | Size | Rate | Times the CPU's | A call, s | First call, s | Agrees |\n"
        + "|---" * 9
        + "|"
    )
    references: dict[str, Any] = {}
    # The narrow forms on an accelerator are slow and least wanted, so they come last.
    for place, form in [(cpu, "narrow"), (device, "wide")] + [(device, "narrow")] * (device != cpu):
        for name, case in CASES.items():
            late = time.perf_counter() - began > _DEADLINE - 60 * name.startswith("learning")
            if late or (place == cpu and form == "wide" and not case.wide_on_cpu):
                print(f"| {name} | {place.device_kind} | {form} | skipped for lack of time |")
                continue
            row = measure(case, place, form)
            reference = references.setdefault(name, dict(row))
            agrees = case.agree(row.pop("result"), reference["result"])
            report["rows"].append({"case": name, "device": place.device_kind, "form": form, "agrees": agrees, **row})
            rates = f"{row['rate']:.3g} {case.unit} | {row['rate'] / reference['rate']:.3g}"
            times = f"{row['seconds']:.3g} | {row['first_call']:.1f}"
            print(
                f"| {name} | {place.device_kind} | {form} | {row['size']} | {rates} | {times} | {agrees} |", flush=True
            )
            output.write_text(json.dumps(report, indent=1))
    return 0 if all(row["agrees"] for row in report["rows"]) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("accelerator.json"))
    raise SystemExit(main(parser.parse_args().output))
