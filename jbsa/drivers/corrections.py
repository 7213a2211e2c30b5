"""Take rows out of a run's log, as if they had never been told."""

import dataclasses

import numpy as np

from jbsa.data.log import Growing, Status
from jbsa.data.outcomes import Outcomes
from jbsa.drivers.runs import Records, Run


def without_rows(run: Run, dropped: np.ndarray) -> Run:
    """`dropped` marks rows of the log. The search, the best point, the counts and the history follow from the rest."""
    if not dropped.any():
        return run
    log, state, records = run.log, run.state, run.records.whole()
    counted = np.flatnonzero(log.status == Status.TOLD)
    # A file of format version 1 held only some of its rows, which are taken for the latest.
    unlogged = int(state.evaluations) - len(counted)

    def recounted(evaluations: np.ndarray) -> np.ndarray:
        lost = np.r_[0, np.cumsum(dropped[counted])]
        return (evaluations - lost[np.clip(evaluations - unlogged, 0, len(counted))]).astype(np.int32)

    last_row = np.r_[-1, counted][np.clip(records.evaluations - unlogged, 0, len(counted))]
    is_affected = last_row >= dropped.argmax()
    best_so_far = _running_best(log.outcomes.where(~dropped))[last_row[is_affected]]
    records = Records(recounted(records.evaluations), records.best_outcome.with_entries(is_affected, best_so_far))
    return dataclasses.replace(run, closed=Growing(log[~dropped]), records=Growing(records)).rebuilt(
        evaluations=recounted(np.asarray(state.evaluations)),
        invalid=np.int32(state.invalid - (dropped & ~log.outcomes.is_valid)[counted].sum()),
        improved_at=recounted(np.asarray(state.improved_at)),
        generation=state.generation,
        started=state.started,
    )


def _running_best(outcomes: Outcomes) -> Outcomes:
    ranking = outcomes.ranking()
    return outcomes[ranking[np.minimum.accumulate(np.argsort(ranking))]]
