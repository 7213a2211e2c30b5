"""Time the default method, annealing and sampling on the default device, and check each against this machine's CPU.

It needs jbsa alone: no data, no network and no other file. It starts no case after three minutes.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jbsa

_SECONDS_A_CASE = 2.0
_DEADLINE = 180

Call = Callable[[], tuple[float, np.ndarray]]


class Case(NamedTuple):
    """`prepare(size)` returns a call that gives the work done, and a result for each of `size` seeds or chains."""

    unit: str
    prepare: Callable[[int], Call]
    cpu_size: int
    sizes: tuple[int, ...]  # on an accelerator, the most wanted first
    agree: Callable[[np.ndarray, np.ndarray], bool]


def annealing(chains: int) -> Call:
    """A random graph with the size and density of G22."""
    edges = np.random.default_rng(0).choice(np.stack(np.triu_indices(2000, 1), 1), 19_990, replace=False)
    problem = jbsa.problems.maxcut(2000, edges)
    anneal = partial(jbsa.anneal, jax.random.key(0), problem, num_chains=chains, num_sweeps=500)
    return lambda: (2000 * 500 * chains, np.asarray(anneal()[1]))


def sampling(chains: int) -> Call:
    """A spin glass on a 30 x 30 torus."""
    settings = {"num_chains": chains, "num_warmup": 1000, "num_draws": 20, "thin": 50, "beta": 0.5, "progress": False}
    sample = partial(jbsa.sample, jbsa.problems.spin_glass(900), 900, **settings)
    return lambda: (900 * 2000 * chains, sample().values.mean(1))


def solving(method: str, n: int, seeds: int) -> Call:
    problem = jbsa.problems.shuffled(jbsa.problems.trap(n))

    def call() -> tuple[float, np.ndarray]:
        result = jbsa.solve(problem, method=method, num_seeds=seeds if seeds > 1 else None, progress=False)
        solved = np.atleast_1d(result.fun == n)
        return solved.sum(), np.where(solved, result.nfev, np.inf)

    return call


def alike_in_mean(values: np.ndarray, reference: np.ndarray) -> bool:
    error = reference.std() * np.sqrt(1 / len(values) + 1 / len(reference))
    return bool(abs(values.mean() - reference.mean()) < 5 * error)


def alike_in_size(counts: np.ndarray, reference: np.ndarray) -> bool:
    """For a few runs whose evaluations vary from seed to seed."""
    return bool(1 / 3 < np.median(counts) / np.median(reference) < 3)


CASES = {
    "annealing": Case("spin updates/s", annealing, 256, (1024, 1, 16_384), alike_in_mean),
    "sampling": Case("spin updates/s", sampling, 64, (1024, 16), alike_in_mean),
    "mixing, trap5_180": Case("runs/s", partial(solving, "mixing", 180), 32, (1024, 1), alike_in_size),
    "default, trap5_90": Case("runs/s", partial(solving, "auto", 90), 1, (256, 1, 1024), alike_in_size),
}


def measure(case: Case, device: Any, size: int) -> tuple[dict[str, float], np.ndarray]:
    with jax.default_device(device):
        began, call = time.perf_counter(), case.prepare(size)
        call()
        first, began, times = time.perf_counter() - began, time.perf_counter(), []
        while not times or (len(times) < 20 and time.perf_counter() - began < _SECONDS_A_CASE):
            start = time.perf_counter()
            work, result = call()
            times.append(time.perf_counter() - start)
    return {"size": size, "rate": float(work / min(times)), "seconds": min(times), "first_call": first}, result


def main(output: Path, deadline: float) -> int:
    began, cpu, device = time.perf_counter(), jax.local_devices(backend="cpu")[0], jax.local_devices()[0]
    report: dict[str, Any] = {"device": device.device_kind, "jax": jax.__version__, "rows": []}
    print(f"Device: {device.device_kind}; jax {jax.__version__}\n")
    print("| Case | Device | Seeds or chains | Rate | Times the CPU's | A call, s | First call, s | Agrees |")
    print("|---" * 8 + "|")
    jobs = [(name, cpu, case.cpu_size) for name, case in CASES.items()]
    if device != cpu:
        jobs += [(name, device, size) for k in range(3) for name in CASES for size in CASES[name].sizes[k : k + 1]]
    references: dict[str, Any] = {}
    for name, place, size in jobs:
        if time.perf_counter() - began > deadline:
            print(f"| {name} | {place.device_kind} | {size} | skipped for lack of time |")
            continue
        row, result = measure(CASES[name], place, size)
        cpu_rate, reference = references.setdefault(name, (row["rate"], result))
        agrees = None if place == cpu else CASES[name].agree(result, reference)
        report["rows"].append({"case": name, "device": place.device_kind, "agrees": agrees, **row})
        rates = f"{row['rate']:.3g} {CASES[name].unit} | {row['rate'] / cpu_rate:.3g}"
        times = f"{row['seconds']:.3g} | {row['first_call']:.1f}"
        print(f"| {name} | {place.device_kind} | {size} | {rates} | {times} | {agrees} |", flush=True)
        output.write_text(json.dumps(report, indent=1))
    return int(any(row["agrees"] is False for row in report["rows"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("accelerator.json"))
    parser.add_argument("--deadline", type=float, default=_DEADLINE, help="seconds after which no case is started")
    options = parser.parse_args()
    raise SystemExit(main(options.output, options.deadline))
