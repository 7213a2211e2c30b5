"""Optimise and sample functions of discrete variables by learning which variables belong together."""

import importlib
from typing import Any

__version__ = "0.3.0.dev0"
# Names load on first use, so that `jbsa --help` does not wait for JAX.
_HOMES = {
    "Algorithm": "search.algorithm",
    "CheckpointError": "drivers.files",
    "History": "drivers.history",
    "Hypergraph": "models.hypergraph",
    "Log": "drivers.result",
    "Optimizer": "api.optimizer",
    "Problem": "problems.base",
    "ReadError": "readers",
    "Result": "drivers.result",
    "Samples": "api.sampling.samples",
    "Space": "space.space",
    "State": "search.algorithm",
    "Stop": "drivers.limits",
    "anneal": "api.anneal",
    "annealer": "search.annealing",
    "auto_bsa": "search.default",
    "compiler_options": "core.platform",
    "fit_hypergraph": "models.fit",
    "learning_bsa": "search.default",
    "log_partition": "api.sampling.partition",
    "maximize": "api.optimize",
    "minimize": "api.optimize",
    "mixing_bsa": "search.mixing",
    "paper_bsa": "search.paper",
    "read": "readers",
    "run": "api.run",
    "sample": "api.sampling.sample",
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
