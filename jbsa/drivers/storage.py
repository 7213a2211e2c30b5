"""Runs as named arrays, for a file. The log and the record are the data; the search's own state is only a cache."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

from jbsa.core.pytrees import concatenate
from jbsa.data.log import Growing, Log, Status, packed, renumbered
from jbsa.data.outcomes import Outcomes
from jbsa.drivers.files import Arrays, Header, unpacking
from jbsa.drivers.identity import release, scheme_of
from jbsa.drivers.runs import Records, Run

T = TypeVar("T")
_RECORD = "best_x", "evaluations", "invalid", "improved_at", "generation", "started"
_LOG = "number", "status", "kind", "source"


def cache_scheme(run: Run) -> str:
    return scheme_of(run.algorithm, run.state.search)


def header_of(runs: list[Run], identity: Header) -> Header:
    return {
        "identity": identity,
        "objectives": [{"name": "value", "sense": identity["sense"]}],
        "sources": list(runs[0].algorithm.source_names),
        "release": release(),
        "scheme": cache_scheme(runs[0]),
    }


def pack_runs(runs: list[Run]) -> Arrays:
    """Outcomes get an axis of objectives, and the seeds' tables lie end to end."""
    arrays = {name: np.stack([getattr(run.state, name) for run in runs]) for name in _RECORD}
    arrays["best_outcome"] = _stored(concatenate(*(run.state.best_outcome.on_host()[None] for run in runs)))
    arrays["fractional"] = np.array([run.is_fractional for run in runs])
    arrays["next_number"] = np.array([run.next_number for run in runs])
    arrays |= _stacked("race", [run.state.race for run in runs])

    logs = [concatenate(run.log, run.open) for run in runs]
    log = concatenate(*logs)
    arrays |= {f"log.{name}": getattr(log, name) for name in _LOG}
    arrays["log.x"] = log.x(runs[0].algorithm.variables)
    arrays["log.reals"] = np.zeros((len(log), 0))
    arrays["log.outcomes"] = _stored(log.outcomes)
    arrays["log.lengths"] = np.array([len(own) for own in logs])

    histories = [run.records.whole() for run in runs]
    history = concatenate(*histories)
    arrays["history.evaluations"] = history.evaluations
    arrays["history.best_outcome"] = _stored(history.best_outcome)
    arrays["history.lengths"] = np.array([len(own.evaluations) for own in histories])

    # Seeds whose searches have the same shapes are stacked.
    shapes = [str([np.shape(leaf) for leaf in jax.tree.leaves(run.state.search)]) for run in runs]
    arrays["cache"] = groups = np.unique(shapes, return_inverse=True)[1]
    for group in set(groups.tolist()):
        arrays |= _stacked(f"cache{group}", [runs[seed].state.search for seed in np.flatnonzero(groups == group)])
    return arrays


def unpack_runs(path: Path, header: Header, arrays: Arrays, fresh: list[Run]) -> list[Run]:
    """The runs, none of them stopped: whether they may go on is for the new call's limits to say."""
    was_noisy = header["identity"]["noisy"]
    is_cached = header.get("scheme") == cache_scheme(fresh[0]) and was_noisy == fresh[0].algorithm.noisy
    runs = []
    with unpacking(path):
        columns = {name: arrays[f"log.{name}"] for name in _LOG}
        columns["source"] = renumbered(columns["source"], header["sources"], fresh[0].algorithm.source_names)
        log = Log.of(packed(arrays["log.x"]), _loaded(arrays["log.outcomes"]), **columns)
        history = Records(arrays["history.evaluations"], _loaded(arrays["history.best_outcome"]))
        tables = zip(fresh, _parts(log, arrays["log.lengths"]), _parts(history, arrays["history.lengths"]), strict=True)
        for seed, (run, own_log, own_history) in enumerate(tables):
            is_closed = own_log.status >= Status.TOLD
            run = dataclasses.replace(
                run,
                closed=Growing(own_log[is_closed]),
                open=own_log[~is_closed],
                records=Growing(own_history),
                next_number=int(arrays["next_number"][seed]),
                is_fractional=bool(arrays["fractional"][seed]),
            )
            record: dict[str, object] = {
                name: _conformed(getattr(run.state, name), arrays[name][seed]) for name in _RECORD
            }
            record["best_outcome"] = _loaded(arrays["best_outcome"])[seed]
            if was_noisy:
                record["race"] = _unstacked(arrays, "race", run.state.race, seed)
            if is_cached:
                group = arrays["cache"][seed]
                place = (arrays["cache"][:seed] == group).sum()
                record["search"] = _unstacked(arrays, f"cache{group}", run.state.search, place)
            runs.append(run.with_record(**record) if is_cached else run.rebuilt(**record))
    return runs


def _stored(outcomes: Outcomes) -> np.ndarray:
    return np.asarray(outcomes.key)[:, None]


def _loaded(array: np.ndarray) -> Outcomes:
    return Outcomes.of_keys(array[:, 0])


def _parts(table: T, lengths: np.ndarray) -> Iterator[T]:
    for end, length in zip(np.cumsum(lengths), lengths, strict=True):
        yield jax.tree.map(lambda column, part=slice(end - length, end): column[part], table)


def _named(prefix: str, tree: object) -> Arrays:
    return {prefix + jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _stacked(prefix: str, trees: list[T]) -> Arrays:
    return _named(prefix, jax.tree.map(lambda *leaves: np.stack(leaves), *trees))


def _unstacked(arrays: Arrays, prefix: str, blank: T, index: int) -> T:
    leaves = [arrays[name][index].astype(leaf.dtype) for name, leaf in _named(prefix, blank).items()]
    return jax.tree.unflatten(jax.tree.structure(blank), leaves)


def _conformed(expected: np.ndarray, stored: np.ndarray) -> np.ndarray:
    if stored.shape != expected.shape:
        raise ValueError(f"shape {stored.shape} where {expected.shape} belongs")
    return stored.astype(expected.dtype)
