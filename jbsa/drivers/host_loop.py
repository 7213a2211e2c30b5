"""The host loop: advance the runs until each has a reason to stop."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from tqdm import tqdm

from jbsa.core.devices import agreed
from jbsa.core.pytrees import concatenate
from jbsa.data.log import Log
from jbsa.drivers.checkpoint import Checkpoint
from jbsa.drivers.host_stepper import Note
from jbsa.drivers.limits import Limits, Stop
from jbsa.drivers.result import Reporter, Result
from jbsa.drivers.runs import Run


class Stepper(Protocol):
    """How runs are advanced: a generation at a time by `HostStepper`, or in compiled chunks by `DeviceStepper`."""

    limits: Limits

    @property
    def is_journalled(self) -> bool:
        """Whether it notes each evaluation at once."""

    @property
    def calls_python(self) -> bool:
        """Whether the objective is an ordinary function, which the time limit stops at once."""

    def sweep(self, runs: list[Run], note: Note) -> Iterator[None]:
        """Advance every live run once, in place. It yields wherever the loop may end."""


@dataclasses.dataclass
class Loop:
    """One call of `maximize` on the host. `began` is by `time.perf_counter`."""

    runs: list[Run]
    stepper: Stepper
    report: Reporter
    began: float
    max_seconds: float | None
    callback: Callable[[Result], object] | None
    checkpoint: Checkpoint | None
    bar: tqdm

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def finish(self) -> None:
        """However it ends, the checkpoint holds every finished evaluation, and an exception carries the `result`."""
        try:
            with _catching_lost_interrupts() as raise_if_interrupted:
                self._save()  # a path that cannot be written should fail before anything is evaluated
                while any(run.stop == Stop.RUNNING for run in self.runs):
                    self._sweep()
                    raise_if_interrupted()
            self._save()
        except BaseException as error:
            with contextlib.suppress(OSError):  # the journal still has them, and the first error says more
                self._save()
            self._end(Stop.INTERRUPT if isinstance(error, KeyboardInterrupt) else Stop.ERROR)
            object.__setattr__(error, "result", self.report(self.runs, self.seconds))
            raise

    def _sweep(self) -> None:
        for _ in self.stepper.sweep(self.runs, self._note):
            self._show()
            if self._is_late():
                return self._end(Stop.TIME)
        if self.checkpoint is not None:
            self.checkpoint.save_if_due(self.runs, journalled=self.stepper.is_journalled)
        if self.callback is not None and agreed(bool(self.callback(self.report(self.runs, self.seconds)))):
            self._end(Stop.CALLBACK)

    def _note(self, seed: int, rows: Log) -> None:
        self.bar.update(len(rows))
        if self.checkpoint is not None:
            self.checkpoint.note(seed, rows, self.runs[seed].algorithm.variables)

    def _save(self) -> None:
        if self.checkpoint is not None:
            self.checkpoint.save(self.runs)

    def _is_late(self) -> bool:
        """Past the time limit. A compiled objective first gives every seed a result, and sees the warm starts."""
        if self.max_seconds is None or not agreed(self.seconds >= self.max_seconds):
            return False
        least = 0 if self.stepper.calls_python else max(self.stepper.limits.num_starts, 1)
        return all(run.state.evaluations >= least or run.stop != Stop.RUNNING for run in self.runs)

    def _end(self, stop: Stop) -> None:
        self.runs[:] = [dataclasses.replace(run, stop=stop) if run.stop == Stop.RUNNING else run for run in self.runs]

    def _show(self) -> None:
        if not self.bar.disable:
            bests = concatenate(*(run.state.best_outcome.on_host()[None] for run in self.runs))
            value = bests[bests.best_index()].values(np.float64, self.report.sense)
            self.bar.set_postfix_str(f"best {value:.10g}", refresh=False)
            self.bar.update(sum(int(run.state.evaluations) + len(run.open) for run in self.runs) - self.bar.n)


@contextlib.contextmanager
def _catching_lost_interrupts() -> Iterator[Callable[[], None]]:
    """Python drops a Ctrl-C that lands in JAX's garbage-collection hook. The function that this yields raises it."""
    lost: list[object] = []
    usual_hook = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        (lost.append if unraisable.exc_type is KeyboardInterrupt else usual_hook)(unraisable)

    def raise_if_interrupted() -> None:
        if lost:
            raise KeyboardInterrupt

    sys.unraisablehook = hook
    try:
        yield raise_if_interrupted
    finally:
        if sys.unraisablehook is hook:  # a search in another thread may have set its own since
            sys.unraisablehook = usual_hook
