"""Auto BSA: divide the evaluations between local samples, uniform samples, the model's optima and mixing."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.algorithms import local, seen, shares
from jbsa.algorithms.base import Algorithm, State
from jbsa.algorithms.learning import LearningBSA, LearningSearch, learning_bsa
from jbsa.algorithms.mixing import MixingBSA, MixingSearch, mixing_bsa
from jbsa.algorithms.shares import GOOD_MODEL, LEARNING, LOCAL, MIXING
from jbsa.core import checks, scores
from jbsa.core.noise import Noise
from jbsa.core.pytrees import pytree, select, static, when
from jbsa.hypergraph.bits import WORD
from jbsa.learning.model import MAX_LEARNED
from jbsa.learning.surrogate import Hypergraph

_LONGEST_IDLE = 2000


class AutoSearch(NamedTuple):
    local: local.Local
    mixing: MixingSearch
    learning: LearningSearch | None
    seen: seen.Seen
    source: Array  # of the pending generation
    debts: Array  # each source's evaluations over its share; the least goes next
    mixing_paid_at: Array
    idle: Array  # generations in a row with nothing new to evaluate


@pytree
class AutoBSA(Algorithm):
    """Built by `auto_bsa`. Each generation comes from one source."""

    mixing: MixingBSA
    learning: LearningBSA | None
    locality: float | Array
    noisy: bool = static(default=False)

    @property
    def batch_size(self) -> int:
        return WORD

    @property
    def usual_rows(self) -> int:
        return 8 if self.n <= MAX_LEARNED else WORD

    def start(self, key: Array) -> AutoSearch:
        mixing_key, learning_key = jax.random.split(key)
        zero = jnp.int32(0)
        return AutoSearch(
            local=local.start(self.n, self.usual_rows),
            mixing=self.mixing.start(mixing_key),
            learning=None if self.learning is None else self.learning.start(learning_key),
            seen=seen.empty(self.n),
            source=zero,
            debts=jnp.zeros(2 + (self.learning is not None), jnp.float32),
            mixing_paid_at=zero,
            idle=zero,
        )

    def propose(self, key: Array, state: State) -> tuple[Array, Array, AutoSearch]:
        search = state.search
        source = jnp.where(
            local.in_first_pass(search.local) | local.wants_probe(search.local), LOCAL, search.debts.argmin()
        )
        if self.learning is not None:
            source = jnp.where(self.learning.has_optima(search.learning, state.evaluations), LEARNING, source)
        search = search._replace(source=source.astype(jnp.int32))

        def sample_locally() -> tuple[Array, Array, local.Local]:
            rows, pending = local.propose(Noise(key), search.local)
            return jnp.resize(rows, (WORD, self.n)), jnp.arange(WORD) < len(rows), pending

        batch: Any = jnp.zeros((WORD, self.n), bool), jnp.zeros(WORD, bool)
        *batch, nearby = when(source == LOCAL, sample_locally, (*batch, search.local))
        *batch, mixing = when(source == MIXING, lambda: self._mix(key, state), (*batch, search.mixing))
        search = search._replace(local=nearby, mixing=mixing)
        if (learning := self.learning) is not None:
            own = state._replace(search=search.learning)
            *batch, learned = when(source == LEARNING, lambda: learning.propose(key, own), (*batch, search.learning))
            search = search._replace(learning=learned)
        return *batch, search

    def _mix(self, key: Array, state: State) -> tuple[Array, Array, MixingSearch]:
        search = state.search
        if search.learning is None:
            return self.mixing.propose(key, state._replace(search=search.mixing))
        # The chains of a good model stand on local optima already, which saves the evaluations of climbing.
        chains = search.learning.chains.T
        useful = (search.learning.accuracy > GOOD_MODEL) & (
            seen.novel(search.seen, chains, jnp.ones(WORD, bool)).sum() >= 22
        )
        return self.mixing.propose(key, state._replace(search=search.mixing), (chains, useful))

    def constrained(self, num_ones: int | tuple[int | None, int | None]) -> Self:
        learning = None if self.learning is None else self.learning.constrained(num_ones)
        return dataclasses.replace(super().constrained(num_ones), learning=learning)

    def parents(self, state: State) -> Array:
        mixed = self.mixing.parents(state._replace(search=state.search.mixing))
        return jnp.where(state.search.source == MIXING, mixed, state.search.local.x)

    def under_noise(self) -> Self:
        return dataclasses.replace(self, noisy=True)

    def worth_evaluating(self, state: State, population: Array) -> Array:
        return seen.novel(state.search.seen, population, state.active)

    def update(self, key: Array, state: State, population: Array, told: Array) -> AutoSearch:
        search, rows = state.search, self.usual_rows
        source, count = search.source, state.active.sum()
        nearby = when(
            source == LOCAL,
            lambda: local.update(Noise(key), search.local, population[:rows], told[:rows], state.active[:rows]),
            search.local,
        )
        # Under noise a lucky value would hold the centre for ever, so it follows the record, which is re-evaluated.
        nearby = local.move(
            nearby, state.best_x, state.best_score, self.noisy | scores.beats(state.best_score, nearby.score)
        )
        own = state._replace(search=search.mixing)
        mixing = when(source == MIXING, lambda: self.mixing.update(key, own, population, told), search.mixing)
        learned = search.learning
        if (learning := self.learning) is not None:
            own = state._replace(search=learned)
            learned = when(source == LEARNING, lambda: learning.update(key, own, population, told), learned)
            wants_chains = (mixing.climbed < mixing.words) & (source == MIXING) & (learned.accuracy > GOOD_MODEL)
            wants_chains &= (mixing.climbed != search.mixing.climbed) | (mixing.words != search.mixing.words)
            learned = select(wants_chains, learned._replace(search_at=jnp.int32(0), fruitless=jnp.int32(0)), learned)
        paid = (source == MIXING) & (count > 0) & (state.improved_at == state.evaluations)
        search = search._replace(
            local=nearby,
            mixing=mixing,
            learning=learned,
            seen=search.seen if self.noisy else seen.add(search.seen, population, state.active),
            mixing_paid_at=jnp.where(paid, state.evaluations, search.mixing_paid_at),
            idle=jnp.where(count > 0, 0, search.idle + 1),
        )
        return search._replace(debts=self._charge(search, state.evaluations, count))

    def _charge(self, search: AutoSearch, evaluations: Array, count: Array) -> Array:
        """Each source earns its share of this generation's evaluations, and the one that spent them pays."""
        if self.noisy:
            weights = shares.under_noise(self.learning is not None)
        else:
            weights = shares.by_payoff(search.local, search.learning, search.mixing_paid_at > 0.7 * evaluations)
        weights = weights.astype(jnp.float32).at[LOCAL].multiply(jnp.float32(self.locality))
        cost = jnp.maximum(count, 4) * ~local.in_first_pass(search.local)
        debts = search.debts + cost * ((jnp.arange(len(weights)) == search.source) - weights / weights.sum())
        return jnp.clip(debts, -2 * WORD, 2 * WORD)

    def converged(self, state: State) -> Array:
        """Whether every point has been seen, or nothing new comes any more."""
        if self.n > seen.EXACT_UP_TO:
            return state.search.idle >= _LONGEST_IDLE
        return (state.search.seen.filled.sum() >= 2**self.n) | (state.search.idle >= _LONGEST_IDLE)

    @property
    def default_patience(self) -> int:
        return 2000 + 200 * self.n

    def enlarged(self) -> "AutoBSA | None":
        larger = self.mixing.enlarged()
        return None if larger is None else dataclasses.replace(self, mixing=larger)

    def is_full(self, state: State) -> Array:
        return self.mixing.is_full(state._replace(search=state.search.mixing))

    def adopt(self, search: AutoSearch) -> AutoSearch:
        return search._replace(mixing=self.mixing.adopt(search.mixing))

    @property
    def workspace(self) -> int:
        return (self.learning or self.mixing).workspace

    def is_slow(self, state: State) -> Array:
        return (self.learning or self.mixing).is_slow(state._replace(search=state.search.learning))

    def hypergraph(self, state: State, sense: str) -> Hypergraph | None:
        return (self.learning or self.mixing).hypergraph(state._replace(search=state.search.learning), sense)


def auto_bsa(
    n: int, *, prior: Hypergraph | Iterable[Iterable[int]] | None = None, locality: float | Array = 1.0
) -> AutoBSA:
    """The default for black boxes. It spends evaluations where they are paying off, and none on a point twice.

    Args:
        n: The number of variables. Past 512, no model is learned unless a prior is given.
        prior: The `Hypergraph` of an earlier run, or groups of variables that are expected to interact.
        locality: Scales the share of evaluations that go to mutations of the best point.

    >>> import jbsa
    >>> result = jbsa.maximize(jbsa.problems.trap(15), 15, method=jbsa.auto_bsa(15))
    >>> result.fun, result.hypergraph.groups
    (15, [(0, 1, 2, 3, 4), (5, 6, 7, 8, 9), (10, 11, 12, 13, 14)])
    """
    n = checks.num_variables(n)
    return AutoBSA(
        n=n,
        mixing=mixing_bsa(n, capacity=1024 if n <= MAX_LEARNED else None),
        learning=learning_bsa(n, prior=prior) if n <= MAX_LEARNED or prior is not None else None,
        locality=checks.real("locality", locality, 0, 1e6),
    )
