"""Compile times and run times, beside those of another version of jbsa. It needs Linux.

Each figure is CPU time on one core, from a process of its own with no compilation cache.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent.parent


def traced_search(budget: int) -> float:
    import jax

    import jbsa

    problem = jbsa.problems.shuffled(jbsa.problems.trap(30))
    keys = jax.random.split(jax.random.key(0), 8)
    search = jax.jit(jax.vmap(lambda key: jbsa.maximize(problem, 30, seed=key, max_evaluations=budget).fun))
    began = time.process_time()
    search.lower(keys).compile()
    return time.process_time() - began


def campaign() -> float:
    """The whole process, imports included."""
    import jbsa

    table = np.random.default_rng(0).normal(size=(5, 4, 10, 5))
    optimizer = jbsa.Optimizer(jbsa.Space([5, 4, range(10), range(5)]))
    for _ in range(3):
        optimizer.tell([table[tuple(row)] for row in optimizer.ask(24)])
    assert optimizer.result.hypergraph is not None
    return time.process_time()


def once_compiled(work: Callable[[], object], repeats: int = 1) -> float:
    import timing

    work()
    return timing.seconds(work, repeats, time.process_time)


def own_time() -> float:
    import jbsa

    problems = [jbsa.problems.shuffled(jbsa.problems.trap(180), seed) for seed in range(3)]
    return once_compiled(lambda: [jbsa.solve(problem).fun for problem in problems]) / 3


def many_seeds() -> float:
    import jbsa

    problem = jbsa.problems.shuffled(jbsa.problems.trap(45))
    return once_compiled(lambda: jbsa.solve(problem, num_seeds=8).fun)


def chains(name: str, count: int) -> float:
    import benchmark_accelerator

    return once_compiled(getattr(benchmark_accelerator, name)(count), repeats=5)


CASES = {
    "small": ("Compile `jit(vmap(maximize))` for 100 evaluations", lambda: traced_search(100)),
    "large": ("The same for 3,000 evaluations", lambda: traced_search(3000)),
    "campaign": ("A fresh process: three plates of 24, and the hypergraph", campaign),
    "own": ("Solve a shuffled trap5_180, once compiled", own_time),
    "seeds": ("Solve trap5_45 with `num_seeds=8`, once compiled", many_seeds),
    "annealing": ("Anneal 1,024 chains on a graph like G22, once compiled", lambda: chains("annealing", 1024)),
    "sampling": ("Sample 256 chains of a spin glass of 900, once compiled", lambda: chains("sampling", 256)),
}


def measure(name: str, checkout: Path) -> float:
    core = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, sys.executable, __file__, "--here", name]
    settings = {"PYTHONPATH": str(checkout), "JAX_ENABLE_COMPILATION_CACHE": "false", "JAX_PLATFORMS": "cpu"}
    return float(subprocess.check_output(command, text=True, env=os.environ | settings).split()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--against", type=Path, help="the folder of another version of jbsa")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        print(CASES[options.here][1]())
        raise SystemExit
    print("| Work | Seconds | The other version's | Ratio |\n|---|---|---|---|")
    for name in options.cases:
        ours = measure(name, HERE)
        theirs = measure(name, options.against) if options.against else np.nan
        print(f"| {CASES[name][0]} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2f} |", flush=True)
