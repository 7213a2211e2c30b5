"""A noisy trap, and the cost of reading and solving files of one and of ten times the size of G70."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from suite import RUNS, instance, print_header, print_row

import jbsa


def noisy_trap(key: jax.Array, x: jax.Array, problem: jbsa.Problem) -> jax.Array:
    return problem(x) + jax.random.normal(key)


def noise() -> None:
    solved, errors = 0, []
    for run in range(RUNS):
        problem = instance("trap5_45", run)
        result = jbsa.maximize(noisy_trap, 45, args=(problem,), noisy=True, seed=run, max_evaluations=20_000)
        solved += int(problem(result.x) == 45)
        errors.append(abs(result.fun - int(problem(result.x))) / result.stderr)
    print(f"trap5_45 with noise of deviation 1, 20,000 evaluations: {solved} of {RUNS} runs recommend the optimum;")
    print(f"the reported value is at most {max(errors):.1f} standard errors from the truth")


def read_and_solve(path: str) -> None:
    """The first eight anneals, which are the same number of sweeps at any size."""
    jbsa.solve(jbsa.problems.spin_glass(16), max_evaluations=1)  # load JAX and its compiler
    base, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    problem = jbsa.read(path)
    read = time.process_time()
    jbsa.solve(problem, callback=lambda result: result.state.search.length > 600)
    extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - base) / 1e3
    print_row(f"{problem.n:,}", f"{read - began:.2f}", f"{time.process_time() - read:.1f}", f"{extra:.0f}")


def sizes() -> None:
    print_header("Vertices and edges", "Read, s", "Compile and solve, s", "Memory over JAX's own, MB")
    for n in 10_000, 100_000:
        edges = np.random.default_rng(0).integers(1, n + 1, (n, 2))
        edges = edges[edges[:, 0] != edges[:, 1]]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.txt")
            np.savetxt(path, edges, "%d %d 1", header=f"{n} {len(edges)}", comments="")
            subprocess.run([sys.executable, __file__, path], check=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        read_and_solve(sys.argv[1])
    else:
        sizes()
        noise()
