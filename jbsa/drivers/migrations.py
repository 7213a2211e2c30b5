"""Files of the earlier format versions, brought up to date one version at a time.

Version 1 held a search's private state and no log. Version 2 had a log without numbers, and kept the rows that waited
and those that were not yet told in tables of their own.
"""

from pathlib import Path

import numpy as np

from jbsa.data.log import GIVEN, Kind, Status
from jbsa.data.outcomes import Outcomes
from jbsa.drivers import files
from jbsa.drivers.files import Arrays, Header


def read_current(path: Path) -> tuple[Header, Arrays]:
    """`files.read`, with any older file brought up to date."""
    header, arrays = files.read(path)
    with files.unpacking(path):
        for migration in (_from_version_1, _from_version_2)[header["version"] - 1 :]:
            arrays = migration(header, arrays)
    return header, arrays


def _from_version_2(header: Header, old: Arrays) -> Arrays:
    header["sources"] = []
    kept = "best_x", "evaluations", "invalid", "improved_at", "generation", "started", "fractional", "x0"
    new = {name: old[name] for name in (*kept, "history.evaluations", "history.lengths") if name in old}
    new |= {"best_outcome": old["best_score"][:, None], "history.best_outcome": old["history.best_score"][:, None]}
    for name in filter(lambda name: name.startswith("race."), old):
        new[name + ".key" * name.endswith((".first", ".mark"))] = old[name]

    logs = [_log_of_seed(header, old, seed) for seed in range(len(old["evaluations"]))]
    new |= {f"log.{name}": np.concatenate([log[name] for log in logs]) for name in logs[0]}
    new["log.lengths"] = new["next_number"] = np.array([len(log["x"]) for log in logs])
    if "last_asked" in old:  # they are the latest of the rows that wait
        new["last_asked"] = new["log.number"][len(new["log.number"]) - len(old["last_asked"]) :]
    return new


def _log_of_seed(header: Header, old: Arrays, seed: int) -> Arrays:
    def own(table: str, column: str) -> np.ndarray:
        return np.split(old[f"{table}.{column}"], np.cumsum(old[f"{table}.lengths"]))[seed]

    told, untold = own("log", "x"), own("paid", "x")
    waiting = old.get("pending", told[:0])
    # The latest rows of a whole log are the counted ones, and those before them were observed.
    is_whole = header["identity"]["method"] in ("AutoBSA", "LearningBSA")
    observed = max(len(told) - int(old["evaluations"][seed]), 0) if is_whole else 0
    statuses = Status.OBSERVED, Status.TOLD, Status.EVALUATED, Status.WAITING
    status = np.repeat(statuses, [observed, len(told) - observed, len(untold), len(waiting)])
    told_kind = np.full(len(told), Kind.DOUBLE if old["fractional"][seed] else Kind.INTEGER)
    keys = np.concatenate([own("log", "scores"), own("paid", "scores"), Outcomes.invalid(len(waiting)).key])
    return {
        "number": np.arange(len(status)),
        "x": np.concatenate([told, untold, waiting]),
        "outcomes": keys[:, None],
        "status": status,
        "kind": np.concatenate([told_kind, own("paid", "kind"), np.full(len(waiting), Kind.INTEGER)]),
        "source": np.full(len(status), GIVEN),
    }


def _from_version_1(header: Header, old: Arrays) -> Arrays:
    stages, identity, states = old["stage"].tolist(), header["identity"], []
    for index, stage in enumerate(stages):
        prefix, place = f"stage{stage}.", stages[:index].count(stage)
        states.append(
            {name.removeprefix(prefix): array[place] for name, array in old.items() if name.startswith(prefix)}
        )
    names = "best_x", "best_score", "evaluations", "invalid", "improved_at", "generation"
    new = {name: np.stack([state[name] for state in states]) for name in names}
    new |= {"started": new["evaluations"], "fractional": old["fractional"], "history.lengths": new["generation"]}
    new |= {"history.evaluations": old["evaluations"], "history.best_score": old["best_score"]}
    for name in states[0] if identity["noisy"] else ():
        if name.startswith("search.") and not name.startswith("search.inner"):
            new[name.replace("search", "race", 1)] = np.stack([state[name] for state in states])
    logs = [_rows_in_state(state, identity) for state in states]
    new |= {
        f"log.{name}": np.concatenate(column)
        for name, column in zip(("x", "scores"), zip(*logs, strict=True), strict=True)
    }
    new |= {"log.lengths": np.array([len(x) for x, _ in logs]), "paid.lengths": np.zeros(len(states), int)}
    new |= {"paid.x": new["log.x"][:0], "paid.scores": new["log.scores"][:0], "paid.kind": np.zeros(0, np.int8)}
    if identity["kind"] == "Optimizer":
        waiting = old["population"][states[0]["active"]] if "population" in old and header["asked"] else new["paid.x"]
        new |= {"pending": waiting, "last_asked": waiting} | ({"x0": old["x0"]} if "x0" in old else {})
        new["started"] = new["started"] + len(waiting)
    return new


def _rows_in_state(state: Arrays, identity: Header) -> tuple[np.ndarray, np.ndarray]:
    """The best point, and the evaluated rows that the state happened to hold: its samples and populations."""
    best = Outcomes.of_keys(state["best_score"])
    x: list[np.ndarray] = []
    told: list[np.ndarray] = []
    for name in state if identity["method"] in ("AutoBSA", "LearningBSA") else ():
        table, _, field = name.rpartition(".")
        is_sample = table.endswith(("archive", "held_out"))
        if field == "scores" and (is_sample or table.endswith(("population", "optima"))):
            keys = state[name].reshape(-1, 5)
            own = Outcomes.of_keys(keys)
            # Samples were stored without their violations, so one that beats the best must have broken a constraint.
            had_violations = identity.get("violation") or (not identity["noisy"] and own.beats(best).any())
            if not (is_sample and had_violations):
                bits = (state[f"{table}.x"][:, None] >> np.arange(32, dtype=np.uint32)[:, None]) & 1 == 1
                x.append(bits.reshape(len(keys), -1)[own.is_valid])
                told.append(keys[own.is_valid])
    count = int(best.is_valid)
    rows = np.concatenate([state["best_x"][None][:count], *x])
    keys = np.concatenate([state["best_score"][None][:count], *told])
    first = np.roll(np.sort(np.unique(rows, axis=0, return_index=True)[1]), -1)
    return rows[first], keys[first]
