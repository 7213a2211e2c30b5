"""`where` and `candidates`: rules on rows that are known in advance, and cost no evaluation."""

import functools
from collections.abc import Callable

import numpy as np
from jax import Array

from jbsa.core import checks
from jbsa.core.compiled import stage
from jbsa.core.control import Control
from jbsa.core.platform import Load
from jbsa.core.types import Key, Mask, Rows
from jbsa.search.algorithm import Algorithm, Batch, State
from jbsa.search.archive import hashes_of
from jbsa.search.default import AutoBSA
from jbsa.search.enumeration import numbered
from jbsa.search.sources.source import ROUND, Context, Offer, Refit
from jbsa.space import labels

_MOST_CANDIDATES = 2**22
_MOST_LISTED = 2**18  # a space this small is listed once the rule makes rows hard to find
_MOST_IDLE = 256
_CHUNK = 1024


class Rules:
    """The user's rules, as the `Rule` that sources consult."""

    def __init__(
        self, algorithm: Algorithm, where: Callable[..., object] | None, candidates: object, jit: bool
    ) -> None:
        if not isinstance(algorithm, AutoBSA):
            raise ValueError('where and candidates need method "auto" or "learning"; with other methods, use violation')
        if where is not None:
            checks.function("where", where)
        self.algorithm, self.space, self.where, self.jit = algorithm, algorithm.variables, where, jit
        self.candidates: np.ndarray | None = None
        self._members: set[bytes] = set()
        self._permits = functools.lru_cache(2**14)(self._permitted)
        self._column_of = np.argsort(algorithm.domain.variables)[: self.space.n]
        if candidates is not None:
            rows = self.space.encode(candidates, "candidates", traced_form=jit)
            checks.whole("the number of candidates", len(rows), 0, _MOST_CANDIDATES)
            self._list(rows)

    @classmethod
    def of(
        cls, algorithm: Algorithm, where: Callable[..., object] | None, candidates: object, jit: bool = False
    ) -> "Rules | None":
        return None if where is None and candidates is None else cls(algorithm, where, candidates, jit)

    def next_batch(self, key: Key, state: State, control: Control) -> tuple[Batch, State]:
        """`Algorithm.next_batch`, with only rows that are allowed."""
        return self.algorithm.batch_of(key, state, Refit(control, self, self.algorithm.fixed_batch))

    def allows(self, x: np.ndarray) -> np.ndarray:
        """For rows of indices."""
        test = self._permits if self.candidates is None else self._members.__contains__
        return np.array([test(row.tobytes()) for row in x], bool)

    def breaks_where(self, x: np.ndarray) -> np.ndarray:
        return np.array([not self._permits(row.tobytes()) for row in x], bool)

    def allowed(self, offer: Offer) -> Offer:
        mask = np.array(offer.mask)
        mask[mask] = self.allows(np.asarray(offer.rows)[mask][:, self._column_of].astype(self.space.dtype))
        return offer._replace(mask=mask)  # type: ignore[arg-type]

    def shortlist(self, context: Context, score: Callable[[Rows], Array] | None = None) -> Offer | None:
        if self.candidates is None:
            return None
        scores = [np.zeros(0, np.float32)]
        for at in range(0, len(self.candidates), _CHUNK):
            rows, mask = self._offer(self.candidates[at : at + _CHUNK], _CHUNK)
            is_new = np.asarray(_are_new(context, rows, mask))
            scores.append(np.where(is_new, 0 if score is None else score(rows), -np.inf)[mask])
            if score is None and is_new.sum() >= ROUND:
                break
        size, every = ROUND if score is None else _CHUNK, np.concatenate(scores)
        best = np.argsort(-every, kind="stable")[:size]
        return self._offer(self.candidates[best[every[best] > -np.inf]], size)

    def may_find_more(self, idle: int) -> bool:
        if idle and self.candidates is None and self.space.size <= _MOST_LISTED:
            numbers = np.arange(self.space.size, dtype=np.int32)
            self._list(numbered(numbers, self.space.sizes, np).astype(self.space.dtype))
            return True
        return idle < (_MOST_IDLE if self.candidates is None else 1)

    def _offer(self, x: np.ndarray, size: int) -> Offer:
        rows = np.pad(self.algorithm.domain.to_rows(x), [(0, size - len(x)), (0, 0)])
        return Offer(rows, np.arange(size) < len(x))  # type: ignore[arg-type]

    def _list(self, x: np.ndarray) -> None:
        """Keep the rows that qualify, in an order that does not depend on the user's."""
        x = np.unique(x, axis=0)
        if (bounds := self.algorithm.num_ones) is not None:
            x = x[np.clip(x.sum(1), *np.asarray(bounds)) == x.sum(1)]
        x = x if self.where is None else x[~self.breaks_where(x)]
        self.candidates = np.random.default_rng(0).permutation(x)
        self._members = {row.tobytes() for row in x}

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


@stage(load=Load.MODERATE)
def _are_new(context: Context, rows: Rows, mask: Mask) -> Mask:
    return context.are_new(hashes_of(context.domain.pack(rows)), mask)
