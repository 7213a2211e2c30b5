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
from jbsa.api.result import bit_text
from jbsa.problems import NeedsX64, Problem, named


def solve(options: Namespace) -> int:
    problem = _load(options)
    result = jbsa.solve(
        problem,
        method=options.method,
        seed=options.seed,
        target=options.target,
        max_seconds=options.max_seconds,
        max_evaluations=options.max_evaluations,
    )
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
    return 0


def sample(options: Namespace) -> int:
    problem = _load(options)
    if options.output is not None and not os.path.isdir(os.path.dirname(options.output) or "."):
        raise ValueError(f"--output: the folder of {options.output} does not exist")
    names = ("beta", "method", "num_chains", "num_draws", "num_warmup", "thin", "seed")
    samples = jbsa.sample(problem, problem.n, **{name: getattr(options, name) for name in names})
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
    return 0


def _load(options: Namespace) -> Problem:
    if not os.path.exists(options.problem) and re.fullmatch(r"\w{2,}:\w*", options.problem):
        if options.format is not None or options.index is not None:
            raise ValueError("--format and --index are for files, not for a built-in benchmark")
        problem = named(options.problem)
        same = options.sense in (None, problem.sense)
        return problem if same else dataclasses.replace(problem, sense=options.sense, optimum=None)
    choices = {"format": options.format, "index": options.index, "sense": options.sense}
    try:
        return jbsa.read(options.problem, **choices)
    except NeedsX64:
        jax.config.update("jax_enable_x64", True)
        return jbsa.read(options.problem, **choices)


def _describe(problem: Problem) -> dict[str, Any]:
    return {"n": problem.n, "sense": problem.sense, "format": problem.format}


def _print(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report))
        return
    for name, value in report.items():
        if value is not None:
            print(f"{name + ':':13}{('no', 'yes')[value] if isinstance(value, bool) else value}")
