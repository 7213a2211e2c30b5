"""The default method as an Optuna sampler."""

import math
import secrets
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbsa.api.optimizer import Optimizer
from jbsa.core import checks
from jbsa.core.extras import require
from jbsa.space.space import Space

optuna = require("optuna", "optuna")

_MOST_STEPS, _MOST_LOG_STEPS = 512, 96  # a longer range is searched on a grid of so many values
_STATE = optuna.trial.TrialState


class Sampler(optuna.samplers.BaseSampler):  # type: ignore[name-defined]
    """Models together the categorical, integer and stepped float parameters that all complete trials have.

    Failed and pruned trials are points to avoid. If trials have further parameters, values are taken to be noisy.

    Args:
        seed: By default a random one.
        independent_sampler: For all other parameters, and for the first trial. By default Optuna's TPE.

    >>> study = optuna.create_study(sampler=Sampler(seed=0))
    >>> study.optimize(lambda trial: sum((trial.suggest_int(name, 0, 9) - 3) ** 2 for name in "ab"), n_trials=20)
    >>> study.best_params
    {'a': 3, 'b': 3}
    """

    def __init__(self, seed: int | None = None, *, independent_sampler: Any = None) -> None:
        self._seed = secrets.randbits(32) if seed is None else checks.whole("seed", seed, 0, 2**32 - 1)
        self._independent = independent_sampler or optuna.samplers.TPESampler(seed=self._seed, multivariate=False)
        self._campaign: _Campaign | None = None
        self._lock = threading.Lock()

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        self._raise_error_if_multi_objective(study)
        shared = optuna.search_space.intersection_search_space(study.get_trials(deepcopy=False))
        return {name: own for name, own in shared.items() if _is_discrete(own) and not own.single()}

    def sample_relative(self, study: Any, trial: Any, search_space: dict[str, Any]) -> dict[str, Any]:
        discrete, chosen = {name: own for name, own in search_space.items() if _is_discrete(own)}, {}
        if discrete:
            with self._lock:
                trials = study.get_trials(deepcopy=False)
                others = (own for past in trials for name, own in past.distributions.items() if name not in discrete)
                kind = study._storage, study.study_name, discrete, not all(own.single() for own in others)
                if self._campaign is None or self._campaign.kind != kind:
                    self._campaign = _Campaign(kind, study.direction, self._seed)
                chosen = self._campaign.suggest(trials, trial.number)
        rest = {name: own for name, own in search_space.items() if name not in chosen}
        return chosen | {name: self.sample_independent(study, trial, name, own) for name, own in rest.items()}

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        self._raise_error_if_multi_objective(study)
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def reseed_rng(self) -> None:
        """Threads share one campaign, which never hands out a row twice."""
        self._independent.reseed_rng()

    def before_trial(self, study: Any, trial: Any) -> None:
        self._independent.before_trial(study, trial)

    def after_trial(self, study: Any, trial: Any, state: Any, values: Sequence[float] | None) -> None:
        self._independent.after_trial(study, trial, state, values)

    def __getstate__(self) -> dict[str, Any]:
        """The study has all that the campaign knows."""
        return {"seed": self._seed, "independent_sampler": self._independent}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Sampler.__init__(self, **state)


class _Campaign:
    """An `Optimizer` over one search space, kept in step with a study's trials."""

    def __init__(self, kind: tuple[Any, ...], direction: Any, seed: int) -> None:
        self.kind, (*_, self.distributions, noisy) = kind, kind
        self.grids = {name: _grid(own) for name, own in self.distributions.items()}
        space = Space(
            [
                len(grid) if _is_categorical(self.distributions[name]) else range(len(grid))
                for name, grid in self.grids.items()
            ]
        )
        sense = "max" if direction == optuna.study.StudyDirection.MAXIMIZE else "min"
        self.optimizer = Optimizer(space, sense=sense, seed=seed, noisy=noisy)
        self.asked: dict[int, tuple[int, ...]] = {}
        self.finished: set[int] = set()
        self.told: set[tuple[int, ...]] = set()

    def suggest(self, trials: list[Any], number: int) -> dict[str, Any]:
        """Empty once every point has been tried."""
        self._catch_up([trial for trial in trials if trial.state.is_finished() and trial.number not in self.finished])
        elsewhere = {self._row(t) for t in trials if t.state == _STATE.RUNNING and t.number not in self.asked} - {None}
        rows = self.optimizer.ask(1, where=(lambda row: tuple(row) not in elsewhere) if elsewhere else None)
        if not len(rows):
            return {}
        self.asked[number] = tuple(rows[0].tolist())
        named = zip(self.grids.items(), self.asked[number], strict=True)
        return {name: self.distributions[name].to_external_repr(float(grid[place])) for (name, grid), place in named}

    def _catch_up(self, trials: list[Any]) -> None:
        known = [(row, t.value if t.state == _STATE.COMPLETE else math.nan) for t in trials if (row := self._row(t))]
        if known:
            rows, values = zip(*known, strict=True)
            self.optimizer.tell(values, rows=np.array(rows))
            self.told.update(rows)
        self.finished.update(trial.number for trial in trials)
        # A trial may have failed before it took its parameters, or have had some of them fixed.
        ended = {self.asked.pop(trial.number) for trial in trials if trial.number in self.asked}
        if unused := ended - self.told - set(self.asked.values()):
            self.optimizer.forget(np.array(sorted(unused)))

    def _row(self, trial: Any) -> tuple[int, ...] | None:
        if any(trial.distributions.get(name) != own for name, own in self.distributions.items()):
            return None
        values = (own.to_internal_repr(trial.params[name]) for name, own in self.distributions.items())
        return tuple(int(abs(grid - value).argmin()) for grid, value in zip(self.grids.values(), values, strict=True))


def _is_categorical(distribution: Any) -> bool:
    return isinstance(distribution, optuna.distributions.CategoricalDistribution)


def _is_discrete(distribution: Any) -> bool:
    return _is_categorical(distribution) or distribution.step is not None


def _grid(distribution: Any) -> np.ndarray:
    """The values that may be suggested, in Optuna's internal form."""
    if _is_categorical(distribution):
        return np.arange(len(distribution.choices), dtype=float)
    low, high, step = distribution.low, distribution.high, distribution.step
    count = round((high - low) / step) + 1
    if distribution.log and count > _MOST_LOG_STEPS:
        return np.unique(np.geomspace(low, high, _MOST_LOG_STEPS).round())
    return np.minimum(low + step * np.linspace(0, count - 1, min(count, _MOST_STEPS)).round(), high)
