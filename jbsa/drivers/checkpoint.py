"""The checkpoint of one call of `maximize`."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from jbsa.core import checks
from jbsa.core.pytrees import concatenate
from jbsa.data.log import Log, Status, packed
from jbsa.data.outcomes import KEY_LENGTH, Outcomes
from jbsa.drivers import files, storage
from jbsa.drivers.files import CheckpointError, Header, Journal
from jbsa.drivers.identity import check_identity
from jbsa.drivers.migrations import read_current
from jbsa.drivers.runs import Run
from jbsa.space.space import Space

SAVE_SECONDS = 2.0
_LEAST_NEW = 256  # journalled evaluations that are worth writing the whole file for
_SAVING_SHARE = 0.05  # of the time, at most, where there is no journal

Reevaluate = Callable[[np.ndarray], Outcomes | None]  # evaluates one row once more, unless time is up


class Checkpoint:
    """Each evaluation on the host goes into the journal at once, and the whole file is written as the run doubles."""

    def __init__(self, path: Path, identity: Header) -> None:
        self.path, self.identity, self.journal = path, {"kind": "call", **identity}, Journal(path, "")
        self.due_at, self.saved_evaluations = 0.0, 0

    def load(self, fresh: list[Run], evaluate: Reevaluate) -> list[Run]:
        """The stored runs, or else the fresh ones."""
        if not self.path.exists():
            return fresh
        header, arrays = read_current(self.path)
        check_identity(self.path, header, self.identity)
        runs = storage.unpack_runs(self.path, header, arrays, fresh)
        layout = _record_type(fresh[0].algorithm.variables)
        records = np.frombuffer(b"".join(Journal(self.path, header.get("token", "")).read(layout.itemsize)), layout)
        journalled = Log.of(
            packed(records["x"]), Outcomes.of_keys(records["outcome"]), Status.EVALUATED, records["kind"]
        )
        for seed in set(records["seed"].tolist()):
            runs[seed] = runs[seed].with_open(journalled[records["seed"] == seed])
        if not runs[0].algorithm.noisy:
            self._check_function(runs, evaluate)
        return runs

    def _check_function(self, runs: list[Run], evaluate: Reevaluate) -> None:
        bests = (
            Log.of(packed(np.asarray(run.state.best_x)[None]), run.state.best_outcome[None], Status.TOLD)
            for run in runs
        )
        known = concatenate(*bests, *(run.open for run in runs))
        best = known[[int(known.outcomes.best_index())]]
        stored = best.outcomes[0]
        now = evaluate(best.x(runs[0].algorithm.variables)[0]) if stored.is_valid else None
        if now is not None and not now.agrees_with(stored):
            before, after = (outcome.values(np.float64, self.identity["sense"]) for outcome in (stored, now))
            raise CheckpointError(
                f"{self.path} belongs to another function or other data: its best point had the value {before:.17g} "
                f"and the violation {stored.violation:g}, and now has {after:.17g} and {now.violation:g}. Pass another "
                "path to start afresh. If the function is merely noisy, pass noisy=True to go on with this file"
            )

    def note(self, seed: int, rows: Log, space: Space) -> None:
        if jax.process_index() == 0 and len(rows):
            records = np.zeros(len(rows), _record_type(space))
            records["seed"], records["kind"] = seed, rows.kind
            records["outcome"], records["x"] = rows.outcomes.key, rows.x(space)
            self.journal.add([record.tobytes() for record in records])

    def save(self, runs: list[Run]) -> None:
        began, token = time.perf_counter(), secrets.token_hex(8)
        if jax.process_index() == 0:
            header = storage.header_of(runs, self.identity) | {"token": token}
            files.write(self.path, header, storage.pack_runs(runs))
            self.journal = Journal(self.path, token)
            self.journal.remove()
        now, self.saved_evaluations = time.perf_counter(), _evaluations(runs)
        self.due_at = now + max(SAVE_SECONDS, (now - began) / _SAVING_SHARE)

    def save_if_due(self, runs: list[Run], journalled: bool) -> None:
        new = _evaluations(runs) - self.saved_evaluations
        if time.perf_counter() >= self.due_at and (not journalled or new >= max(self.saved_evaluations, _LEAST_NEW)):
            self.save(runs)


@contextlib.contextmanager
def opened(path: object, identity: Callable[[], Header]) -> Iterator[Checkpoint | None]:
    if path is None:
        yield None
        return
    path = checks.output_path("checkpoint", path)
    with files.locked(path) if jax.process_index() == 0 else contextlib.nullcontext():
        yield Checkpoint(path, identity())


def _evaluations(runs: list[Run]) -> int:
    return sum(int(run.state.evaluations) for run in runs)


def _record_type(space: Space) -> np.dtype:
    """The layout of the journal, which is the same in format versions 2 and 3."""
    x = "x", space.dtype.newbyteorder("<"), (space.n,)
    return np.dtype([("seed", "<i4"), ("kind", "i1"), ("outcome", "<f4", (KEY_LENGTH,)), x])
