"""Solve every published instance with default settings, and compare with its best known value."""

import argparse
import json

from suite import data_folder, print_header, print_row

import jbsa

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="only the paths that hold one of these")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = data_folder() / "instances"
    print_header("File", "Best known", "Found", "Gap", "Seconds")
    for file in json.loads((folder / "index.json").read_text()):
        if any(name in file["path"] for name in options.names):
            several = isinstance(file["best_known"], list)
            for index, best in enumerate(file["best_known"]) if several else [(None, file["best_known"])]:
                problem = jbsa.read(folder / file["path"], index=index, sense=file["sense"])
                # The target only ends the run early; the search does not see it.
                result = jbsa.solve(problem, target=best, max_seconds=options.seconds, seed=options.seed)
                miss = f"{abs(result.fun / best - 1):.2%}" if best else str(result.fun)
                gap = "none" if result.success else miss
                found = f"{result.fun:.10g}" + " (infeasible)" * (not result.feasible)
                print_row(file["path"] + f" no. {index}" * several, best, found, gap, f"{result.seconds:.1f}")
