"""Runs on disk: one .npz file of plain arrays and a JSON header, replaced atomically."""

import dataclasses
import glob
import hashlib
import json
import os
import secrets
import shutil
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jbsa.algorithms.base import Algorithm
from jbsa.api.runs import Run, TrailLog, blank_state
from jbsa.core import checks
from jbsa.core.pytrees import take
from jbsa.drivers.limited import Trail

VERSION = 1
SAVE_SECONDS = 2.0
_INCIDENTAL = "landscape", "stretch", "format"  # fields that depend on the device or the file, not on the run
Arrays = dict[str, np.ndarray]


class CheckpointError(ValueError):
    """A checkpoint is damaged or belongs to another run. The file is left as it was."""


def fingerprint(value: Any) -> str:
    """A hash of the sizes, options and data of an algorithm, a problem or an array."""

    def describe(part: Any) -> Any:
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            names = [field.name for field in dataclasses.fields(part) if field.name not in _INCIDENTAL]
            return [type(part).__name__, {name: describe(getattr(part, name)) for name in names}]
        if isinstance(part, tuple | list):
            return [describe(item) for item in part]
        if isinstance(part, np.ndarray | jax.Array):
            array = np.asarray(part, float if part.dtype.kind == "f" else np.int64)
            return [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        return part if isinstance(part, str | int | float | None) else "function"

    return hashlib.sha256(json.dumps(describe(value), sort_keys=True).encode()).hexdigest()[:20]


def write(path: Path, header: dict[str, Any], arrays: Arrays) -> None:
    """Whenever the process dies, the file holds either all of the old contents or all of the new."""
    text = np.array(json.dumps({"format": "jbsa checkpoint", "version": VERSION, **header}))
    for left_by_a_kill in path.parent.glob(f".{glob.escape(path.name)}.*.draft"):
        left_by_a_kill.unlink(missing_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            np.savez_compressed(file, allow_pickle=False, header=text, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> tuple[dict[str, Any], Arrays]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                arrays = dict(archive)
            header = json.loads(str(arrays.pop("header")))
            version, _ = header["version"], header["identity"].keys()
        except Exception as error:  # zipfile, zlib and NumPy each fail in ways of their own
            raise CheckpointError(f"{path} is damaged or is not a jbsa checkpoint: {error}") from error
    if version != VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, and this jbsa reads version {VERSION}; upgrade jbsa"
        )
    return header, arrays


def check_identity(path: Path, header: dict[str, Any], identity: dict[str, Any]) -> None:
    for name, wanted in identity.items():
        if (found := header["identity"].get(name)) != wanted:
            raise CheckpointError(
                f"{path} belongs to another run: it differs in {name} ({found!r} there, {wanted!r} here). "
                "Pass another path to start afresh"
            )


def _names(state: Any) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state)]


def pack_runs(runs: list[Run]) -> Arrays:
    """Seeds at one stage have the same shapes, so their states are stacked."""
    trails = [run.trail.whole() for run in runs]
    arrays = {name: np.concatenate(parts) for name, *parts in zip(Trail._fields, *trails, strict=True)}
    arrays |= {"key": np.stack([run.key for run in runs]), "stage": np.array([run.stage for run in runs])}
    arrays["fractional"] = np.array([not np.issubdtype(run.dtype, np.integer) for run in runs])
    for stage in {run.stage for run in runs}:
        states = [run.state for run in runs if run.stage == stage]
        for name, *leaves in zip(_names(states[0]), *map(jax.tree.leaves, states), strict=True):
            arrays[f"stage{stage}{name}"] = np.stack(leaves)
    return arrays


def unpack_runs(path: Path, arrays: Arrays, algorithm: Algorithm) -> list[Run]:
    """The runs, none of them stopped: whether they may go on is for the new call's limits to say."""
    try:
        stages, loaded = arrays["stage"].tolist(), {}
        for stage in range(max(stages) + 1):
            if stage in stages:
                blank = blank_state(algorithm)
                leaves = [arrays[f"stage{stage}{name}"] for name in _names(blank)]
                stacked = jax.tree.map(_conformed, blank, jax.tree.unflatten(jax.tree.structure(blank), leaves))
                loaded[stage] = algorithm, iter([take(stacked, index) for index in range(stages.count(stage))])
            algorithm = algorithm.enlarged() or algorithm
        runs, end = [], 0
        for key, stage, fractional in zip(arrays["key"], stages, arrays["fractional"], strict=True):
            algorithm, states = loaded[stage]
            state = next(states)
            start, end = end, end + int(state.generation)
            trail = TrailLog(Trail(*(arrays[name][start:end] for name in Trail._fields)))
            runs.append(Run(key, algorithm, state, trail, dtype=np.float64 if fractional else np.int64, stage=stage))
    except (KeyError, ValueError, IndexError) as error:
        raise CheckpointError(f"{path} is damaged: its arrays do not fit the method ({error})") from error
    return runs


def _conformed(expected: Any, stacked: np.ndarray) -> np.ndarray:
    if stacked.shape[1:] != expected.shape:
        raise ValueError(f"shape {stacked.shape[1:]} where {expected.shape} belongs")
    return stacked.astype(expected.dtype)


class Checkpoint:
    """The file of one call of `maximize`."""

    def __init__(self, path: Any, identity: dict[str, Any]) -> None:
        self.path, self.identity = checks.output_path("checkpoint", path), identity
        self.saved_at = time.perf_counter()

    def load(self, algorithm: Algorithm) -> list[Run] | None:
        if not self.path.exists():
            return None
        header, arrays = read(self.path)
        check_identity(self.path, header, {"kind": "call", **self.identity})
        return unpack_runs(self.path, arrays, algorithm)

    def save(self, runs: list[Run]) -> None:
        if jax.process_index() == 0:
            write(self.path, {"identity": {"kind": "call", **self.identity}}, pack_runs(runs))
        self.saved_at = time.perf_counter()

    def save_if_due(self, runs: list[Run]) -> None:
        if time.perf_counter() - self.saved_at >= SAVE_SECONDS:
            self.save(runs)
