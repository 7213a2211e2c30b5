"""`where` and `candidates`: rules on rows that are known in advance, and cost no evaluation."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jbsa.algorithms.auto import AutoBSA
from jbsa.algorithms.enumeration import numbered
from jbsa.core import checks, labels
from jbsa.core.log import Log
from jbsa.core.pytrees import concatenate
from jbsa.learning.dense import Posterior
from jbsa.sources import batch, promise
from jbsa.sources.shares import UNIFORM
from jbsa.sources.steps import Search

_MOST_CANDIDATES = 2**22
_MOST_LISTED = 2**18  # a space this small is listed once the rule makes rows hard to find
_MOST_IDLE = 256
_CHUNK = 1024


class Rules:
    """The `Rule` of `AutoBSA.propose`."""

    def __init__(self, algorithm: Any, where: Callable[[Any], Any] | None, candidates: Any, jit: bool = False) -> None:
        if not isinstance(algorithm, AutoBSA):
            raise ValueError('where and candidates need method "auto" or "learning"; with other methods, use violation')
        if where is not None:
            checks.function("where", where)
        self.algorithm, self.space, self.where, self.jit = algorithm, algorithm.variables, where, jit
        self.candidates: np.ndarray | None = None
        self._members: set[bytes] = set()
        self._permits = functools.lru_cache(2**14)(self._permitted)
        if candidates is not None:
            rows = self.space.encode(candidates, "candidates", traced_form=jit)
            checks.whole("the number of candidates", len(rows), 0, _MOST_CANDIDATES)
            self._list(rows)

    @classmethod
    def of(cls, algorithm: Any, where: Any, candidates: Any, jit: bool = False) -> "Rules | None":
        return None if where is None and candidates is None else cls(algorithm, where, candidates, jit)

    def allows(self, x: Any, wanted: Any) -> Any:
        rows = np.asarray(x)[:, : self.space.n].astype(self.space.dtype)
        test = self._permits if self.candidates is None else self._members.__contains__
        return np.array(
            [asked and test(row.tobytes()) for row, asked in zip(rows, np.asarray(wanted), strict=True)], bool
        )

    def breaks_where(self, rows: np.ndarray) -> np.ndarray:
        return np.array([not self._permits(row.tobytes()) for row in rows], bool)

    def applied(self, offers: batch.Offers, search: Search) -> tuple[batch.Offers, Search]:
        if (listed := self.listed(search.log, None)) is not None:
            offers = concatenate(
                offers, batch.offer(listed.x[: batch.ROWS], UNIFORM, listed.promise[: batch.ROWS] > -np.inf)
            )
        if (model := search.dense) is not None:  # its rows may be from before the rule
            search = search._replace(dense=model._replace(offers=self._only_allowed(model.offers)))
        return self._only_allowed(offers), search

    def may_find_more(self, idle: int) -> bool:
        if idle and self.candidates is None and self.space.size <= _MOST_LISTED:
            numbers = np.arange(self.space.size, dtype=np.int32)
            self._list(numbered(numbers, self.space.sizes, np).astype(self.space.dtype))
            return True
        return idle < (_MOST_IDLE if self.candidates is None else 1)

    def _only_allowed(self, offers: batch.Offers) -> batch.Offers:
        return offers._replace(real=self.allows(offers.x, offers.real))

    def listed(self, log: Log, posterior: Posterior | None) -> promise.Pool | None:
        if self.candidates is None:
            return None
        lattice, promises = self.algorithm.lattice, [np.zeros(0, np.float32)]
        for at in range(0, len(self.candidates), _CHUNK):
            x, real = self._chunk(self.candidates[at : at + _CHUNK])
            new = np.asarray(batch.are_new(log, lattice, x, real, self.algorithm.noisy))
            promises.append(
                np.where(new, 0 if posterior is None else promise.rate(posterior, lattice, x), -np.inf)[real]
            )
            if posterior is None and new.sum() >= batch.ROWS:
                break
        best = np.argsort(-(every := np.concatenate(promises)), kind="stable")[:_CHUNK]
        padded = np.pad(every[best], (0, _CHUNK - len(best)), constant_values=-np.inf).astype(np.float32)
        return promise.Pool(self._chunk(self.candidates[best])[0], padded)  # type: ignore[arg-type]

    def _chunk(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        padding = [(0, _CHUNK - len(rows)), (0, self.algorithm.points.n - self.space.n)]
        return np.pad(rows.astype(np.int32), padding), np.arange(_CHUNK) < len(rows)

    def _list(self, rows: np.ndarray) -> None:
        """Keep those that qualify, in an order that does not depend on the user's."""
        rows = np.unique(rows, axis=0)
        if (bounds := self.algorithm.num_ones) is not None:
            rows = rows[np.clip(rows.sum(1), *np.asarray(bounds)) == rows.sum(1)]
        rows = rows if self.where is None else rows[~self.breaks_where(rows)]
        self.candidates = np.random.default_rng(0).permutation(rows)
        self._members = {row.tobytes() for row in rows}

    def _permitted(self, packed: bytes) -> bool:
        """It gets a row as the function does, but comparing an index with its label holds."""
        if self.where is None:
            return True
        space = self.space
        row = space.decode(np.frombuffer(packed, space.dtype), self.jit)
        for place in space.indexed if self.jit else ():
            index = row[space.names[place]]
            row[space.names[place]] = labels.Index.of(index, space.labels[place][index])
        return bool(self.where(row))
