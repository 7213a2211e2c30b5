"""What makes one run another. Its limits do not, so that a run can be extended."""

import dataclasses
import functools
import hashlib
import json
import numbers
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jbsa import __version__
from jbsa.core import checks
from jbsa.drivers.files import CheckpointError
from jbsa.drivers.limits import Limits
from jbsa.drivers.steps import typed
from jbsa.search.algorithm import Algorithm

# Fields that depend on the device, the file or the limits, or that the identity states by themselves.
_INCIDENTAL = (
    "layout",
    "knots",
    "stretch",
    "generations",
    "opening",
    "format",
    "noisy",
    "space",
    "capacity",
    "fixed_batch",
    "max_rows",
)
# These are hashes of private fields, so they say nothing once those have changed.
PRIVATE = "the method's options", "problem"


def fingerprint(value: Any) -> str:
    """A hash of the sizes, options and data of an algorithm, a problem or some arrays."""

    def describe(part: Any) -> Any:
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            names = [field.name for field in dataclasses.fields(part) if field.name not in _INCIDENTAL]
            return [type(part).__name__, {name: describe(getattr(part, name)) for name in names}]
        if isinstance(part, tuple | list):
            return [describe(item) for item in part]
        if isinstance(part, np.generic):
            return describe(np.asarray(part))
        if isinstance(part, np.ndarray | jax.Array):
            array = np.asarray(checks.plain(part))
            wide = {"b": np.int64, "i": np.int64, "u": np.int64, "f": float, "c": complex}.get(array.dtype.kind)
            data = repr([*map(_cell, array.flat)]).encode() if wide is None else array.astype(wide).tobytes()
            return [array.shape, hashlib.sha256(data).hexdigest()]
        return part if isinstance(part, str | int | float | None) else "function"

    return hashlib.sha256(json.dumps(describe(value), sort_keys=True).encode()).hexdigest()[:20]


def _cell(cell: Any) -> str:
    return str(cell) if isinstance(cell, str | bytes | numbers.Number | np.generic) else type(cell).__name__


def data_in(args: tuple[Any, ...]) -> Iterator[Any]:
    """Its numbers, and the arrays and tables anywhere inside it. A list of numbers may well be a record of calls."""
    yield from (float(arg) for arg in args if isinstance(arg, numbers.Real))
    for leaf in jax.tree.leaves(args):
        if hasattr(type(leaf), "tocoo"):
            yield leaf.tocoo().data, *leaf.tocoo().coords
        elif isinstance(leaf, np.ndarray | jax.Array) or hasattr(type(leaf), "to_numpy"):
            yield leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)


@functools.cache
def release() -> str:
    """A hash of jbsa's own source. Private fields mean the same only while this is the same."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return fingerprint([__version__, *(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)])


def scheme_of(*trees: Any) -> str:
    """It changes with the release, and with the private fields of an algorithm, its state or a problem."""
    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(trees)]
    return fingerprint([release(), names])


def identity_of(algorithm: Algorithm, sense: str, key: jax.Array, limits: Limits) -> dict[str, Any]:
    high, low = jax.random.key_data(typed(key)).tolist()
    return {
        "n": algorithm.n,
        "space": algorithm.space and algorithm.space.describe(),
        "sense": sense,
        "seed": high << 32 | low,
        "method": type(algorithm).__name__,
        "noisy": algorithm.noisy,
        "num_ones": None if algorithm.num_ones is None else algorithm.num_ones.tolist(),
        "x0": None if limits.starts is None else fingerprint(limits.starts),
        "the method's options": fingerprint(algorithm),
    }


def check_identity(path: Path, header: dict[str, Any], identity: dict[str, Any]) -> None:
    """A run may turn out to be noisy. What an older format did not record is not compared."""
    same_release = header.get("release") == release()
    for name, wanted in identity.items():
        found = header["identity"].get(name, None if name == "space" else wanted)
        if found != wanted and (same_release or name not in PRIVATE) and (name, wanted) != ("noisy", True):
            raise CheckpointError(
                f"{path} belongs to another run: it differs in {name} ({found!r:.200} there, {wanted!r:.200} here). "
                "Pass another path to start afresh"
            )
