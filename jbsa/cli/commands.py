"""What each command does."""

import dataclasses
import json
import math
import os
import re
from argparse import Namespace
from typing import Any

import jax
import numpy as np

import jbsa
from jbsa.core import checks
from jbsa.core.extras import require
from jbsa.drivers.result import bit_text
from jbsa.problems import Problem, named, shuffled

_BITS_ON_A_SCREEN = 20


def run(options: Namespace) -> int:
    """Use 64-bit types for a file that has fractions, so that every printed digit is right."""
    _cache_compilations()
    command = {"solve": solve, "sample": sample}[options.command]
    problem = _load(options)
    if not any(leaf.dtype == np.float32 for leaf in jax.tree.leaves(problem)):
        return command(options, problem)
    with jax.enable_x64(True):
        return command(options, _load(options))


def solve(options: Namespace, problem: Problem) -> int:
    figure = None if options.plot is None else _blank_figure(options.plot)
    names = ("method", "seed", "target", "max_seconds", "max_evaluations", "checkpoint")
    try:
        result = jbsa.solve(problem, **{name: getattr(options, name) for name in names})
    except KeyboardInterrupt as interrupt:
        if not hasattr(interrupt, "result"):
            raise
        result = interrupt.result
    report = {
        "value": result.fun if math.isfinite(result.fun) else None,
        **_describe(problem),
        "feasible": result.feasible,
        "evaluations": result.nfev,
        "seconds": round(result.seconds, 3),
        "message": result.message,
        "x": bit_text(result.x),
    }
    if problem.format == "wcnf" and not options.json:
        report["feasible"] = (
            "yes: all hard clauses hold"
            if result.feasible
            else (f"no: {int(problem.violation(result.x))} hard clauses are broken")
        )
    _print(report, options.json)
    if figure is not None:
        _draw(figure, result, options)
    return 130 if result.reason == "interrupt" else 0


def sample(options: Namespace, problem: Problem) -> int:
    if options.output is not None:
        checks.output_path("--output", options.output)
    names = ("beta", "method", "num_chains", "num_draws", "num_warmup", "thin", "seed")
    samples = jbsa.sample(problem, **{name: getattr(options, name) for name in names})
    if options.output is not None:
        with open(options.output, "wb") as file:
            np.savez_compressed(file, draws=samples.draws, values=samples.values)
    report = {**_describe(problem), "beta": options.beta, "mean_value": float(samples.values.mean())}
    if options.json:
        report |= {"evaluations": samples.nfev, "acceptance": float(samples.acceptance.mean())}
        report |= {"mixed": samples.mixed, "message": samples.message, "frozen": samples.frozen.tolist()}
        for name in ("marginals", "rhat", "ess"):  # JSON has no NaN or infinity
            report[name] = [value if math.isfinite(value) else None for value in getattr(samples, name).tolist()]
    _print(report, options.json)
    if not options.json:
        print(samples.summary(max_bits=100))
        if problem.n > _BITS_ON_A_SCREEN:
            print(samples.message)
    return 0


def _blank_figure(path: str) -> Any:
    """Made before the search, so that a bad path or a missing matplotlib does not waste it."""
    figure = require("matplotlib.figure", "plot").Figure(layout="constrained")
    ending = checks.output_path("--plot", path).suffix[1:].lower()
    checks.one_of("the ending of --plot", ending, sorted(figure.canvas.get_supported_filetypes()))
    return figure


def _draw(figure: Any, result: jbsa.Result, options: Namespace) -> None:
    panels = figure.subplots(1, 1 if result.hypergraph is None else 2, squeeze=False)[0]
    figure.set_size_inches(5.5 * len(panels), 4.5)
    figure.suptitle(os.path.basename(options.problem), parse_math=False, usetex=False)
    jbsa.plots.convergence(result, ax=panels[0])
    if result.hypergraph is not None:
        jbsa.plots.hypergraph(result.hypergraph, ax=panels[1])
    figure.savefig(options.plot, dpi=130)


def _cache_compilations() -> None:
    """Keep compiled programs for the next command, unless the user has set up JAX's cache."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        jax.config.update("jax_compilation_cache_dir", os.path.join(home, "jbsa"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _load(options: Namespace) -> Problem:
    if not os.path.exists(options.problem) and re.fullmatch(r"\w{2,}:\w*", options.problem):
        if options.format is not None or options.index is not None:
            raise ValueError("--format and --index are for files, not for a built-in benchmark")
        problem = named(options.problem)
        same = options.sense in (None, problem.sense)
        problem = problem if same else dataclasses.replace(problem, sense=options.sense, optimum=None)
        return shuffled(problem, options.seed) if options.shuffle else problem
    if options.shuffle:
        raise ValueError("--shuffle is for a built-in benchmark, not for a file")
    if not os.path.exists(options.problem) and options.problem.isalnum():
        raise ValueError(f"there is no file {options.problem!r}; a built-in problem needs its size, as in trap5:90")
    return jbsa.read(options.problem, format=options.format, index=options.index, sense=options.sense)


def _describe(problem: Problem) -> dict[str, Any]:
    return {"n": problem.n, "sense": problem.sense, "format": problem.format}


def _print(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report))
        return
    for name, value in report.items():
        if value is not None:
            print(f"{name + ':':13}{('no', 'yes')[value] if isinstance(value, bool) else value}")
