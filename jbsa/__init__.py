"""Optimise and sample functions of discrete variables by learning which variables belong together."""

import importlib
from typing import Any

__version__ = "0.2.0"
# Names load on first use, so that `jbsa --help` does not wait for JAX.
_HOMES = {
    "Algorithm": "algorithms.base",
    "CheckpointError": "api.files",
    "History": "drivers.run",
    "Hypergraph": "learning.surrogate",
    "Log": "api.result",
    "Optimizer": "api.optimizer",
    "Problem": "problems.base",
    "ReadError": "readers",
    "Result": "api.result",
    "Samples": "sampling.samples",
    "Space": "core.space",
    "State": "algorithms.base",
    "Stop": "drivers.limited",
    "anneal": "drivers.anneal",
    "annealer": "algorithms.annealing",
    "auto_bsa": "algorithms.auto",
    "compiler_options": "core.platform",
    "fit_hypergraph": "learning.table",
    "learning_bsa": "algorithms.auto",
    "log_partition": "sampling.partition",
    "maximize": "api.optimize",
    "minimize": "api.optimize",
    "mixing_bsa": "algorithms.mixing",
    "paper_bsa": "algorithms.paper",
    "read": "readers",
    "run": "drivers.run",
    "sample": "sampling.sample",
    "solve": "api.solve",
}
_SUBPACKAGES = ("chains", "hypergraph", "plots", "problems")
__all__ = [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"jbsa.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"jbsa.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jbsa' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
