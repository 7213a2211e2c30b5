"""Count the kernels that a GPU launches, and the conditions that it sends to the host to be tested."""

import argparse
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from benchmark_sweeps import BETAS, built
from suite import print_header, print_row
from timing import seconds

import jbsa


def launches(call: Callable[[], Any]) -> tuple[int, int]:
    """From a profile of one call. Copies on the device count as kernels, and copies to the host as conditions."""
    jax.block_until_ready(call())
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(call())
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    streams = [line for plane in profile.planes if "GPU" in plane.name for line in plane.lines if "Stream" in line.name]
    names = [event.name for stream in streams for event in stream.events]
    return len(names) - names.count("MemcpyD2H"), names.count("MemcpyD2H")


def solve_trap(key: jax.Array) -> jax.Array:
    return jbsa.solve(jbsa.problems.shuffled(jbsa.problems.trap(90)), seed=key, max_evaluations=4000).success


def sweeps() -> None:
    for name in "G22", "G70", "dense", "uf250":
        anneal = functools.partial(jbsa.anneal, jax.random.key(0), built(name), betas=BETAS)
        counts = (round(count / len(BETAS)) for count in launches(anneal))
        print_row(f"A sweep of {name}", *counts, f"{seconds(anneal, 3) / len(BETAS):.2g}")


def default(seeds: int) -> None:
    keys = jax.random.split(jax.random.key(0), seeds)
    solve = functools.partial(*((jax.jit(jax.vmap(solve_trap)), keys) if seeds > 1 else (jax.jit(solve_trap), keys[0])))
    counts = (f"{count:,}" for count in launches(solve))
    assert solve().all()
    print_row(f"The default on trap5_90 inside jit, {seeds} at once", *counts, f"{seconds(solve, 2):.2g}")


if __name__ == "__main__":
    cases = {"sweeps": sweeps, "one": functools.partial(default, 1), "many": functools.partial(default, 256)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    names = parser.parse_args().cases
    if jax.default_backend() != "gpu":
        raise SystemExit("This needs a GPU.")
    print(jax.devices()[0].device_kind, "with jax", jax.__version__)
    print_header("Work", "Kernels", "Tested conditions", "Seconds")
    for name in names:
        cases[name]()
