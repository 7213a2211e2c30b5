"""Mixing BSA: climb, transplant hyperedges between the local optima, and restart larger on a stall."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core import checks
from jbsa.core.control import TRACED
from jbsa.core.hash_rng import HashRng
from jbsa.core.pytrees import pytree, select, static, take
from jbsa.data.outcomes import Outcomes
from jbsa.hypergraph import bits, transplants
from jbsa.hypergraph.bits import WORD
from jbsa.search import climbing
from jbsa.search.algorithm import Algorithm, State, shape_of
from jbsa.space.space import Space

MAX_CAPACITY = 2**15  # covariances of more individuals overflow int32
_STALL_ROUNDS = 32


class Individuals(NamedTuple):
    """Individuals in words of 32: the bits of their indices, packed (words, planes, n), and outcomes (words, 32)."""

    x: Array
    outcomes: Outcomes


class MixingSearch(NamedTuple):
    population: Individuals
    optima: Individuals  # each individual as its climb left it, for the next restart
    words: Array  # the population size, in words
    climbed: Array  # the words that have finished climbing; mixing begins when all have
    climb: climbing.Climb
    evidence: transplants.Evidence
    age: Array  # generations of mixing since the restart
    leader: Outcomes  # the best that mixing has made since then
    led_at: Array


@pytree
class MixingBSA(Algorithm):
    """Built by `mixing_bsa`."""

    first_words: int = static()
    max_words: int = static()  # at first
    exploration: float | Array

    @property
    def batch_size(self) -> int:
        return WORD

    @property
    def _sizes(self) -> np.ndarray | None:
        return None if self.space is None or self.space.is_binary else self.space.sizes

    @property
    def _planes(self) -> int:
        return 1 if self._sizes is None else max(int(self._sizes.max()) - 1, 1).bit_length()

    def start(self, key: Array) -> MixingSearch:
        nobody = Individuals(
            jnp.zeros((self.max_words, self._planes, self.n), jnp.uint32),
            Outcomes.invalid(self.max_words, WORD).on_device(),
        )
        zero = jnp.zeros((), jnp.int32)
        return MixingSearch(
            population=nobody,
            optima=nobody,
            words=zero + self.first_words,
            climbed=zero,
            climb=climbing.start(key, self.n, self._sizes),
            evidence=transplants.no_evidence(self.n),
            age=zero,
            leader=Outcomes.invalid().on_device(),
            led_at=zero,
        )

    def propose(self, key: Array, state: State) -> tuple[Array, Array, MixingSearch]:
        search, rng, sizes = state.search, HashRng(key), self._sizes
        newborns = (
            rng.bits(1, self.n) if sizes is None else bits.pack_planes(rng.below(sizes, WORD, self.n), self._planes)
        )
        mixing = search.climbed == search.words
        word = jnp.where(_is_newborn(search), newborns, search.population.x[_turn(search)])
        parents = bits.unpack_planes(word, state.best_x.dtype)
        children, active, climb = climbing.propose(rng, search.climb, parents, sizes)
        children, evidence = TRACED.when(
            mixing,
            lambda: transplants.propose(
                rng, search.evidence, search.population.x, search.words, parents, self.exploration
            ),
            (children, search.evidence),
        )
        return children, active | mixing, search._replace(climb=climb, evidence=evidence)

    def update(self, key: Array, state: State, population: Array, told: Outcomes) -> MixingSearch:
        search, tried = state.search, state.active
        turn, mixing, newborn = _turn(search), search.climbed == search.words, _is_newborn(search)
        parents, children = take(search.population, turn), bits.pack_planes(population, self._planes)
        won = told.beats(parents.outcomes)
        kept = newborn | (tried & ~parents.outcomes.beats(told))
        changed = parents.x ^ children
        survivors = Individuals(parents.x ^ (changed & bits.pack(kept)), select(kept, told, parents.outcomes))
        search = search._replace(population=_store(search.population, turn, survivors))

        climb, over = climbing.update(search.climb, tried, won)
        after_climbing = search._replace(climb=climb, climbed=search.climbed + over)
        # Row 0 holds the best of earlier restarts, which says nothing of this one's progress.
        newcomers = told.where(won & ((turn > 0) | (jnp.arange(WORD) > 0)))
        leader = newcomers[newcomers.best_index()]
        leads = leader.beats(search.leader)
        after_mixing = search._replace(
            evidence=transplants.update(search.evidence, bits.any_plane(changed), children[0], tried, won),
            age=search.age + 1,
            leader=select(leads, leader, search.leader),
            led_at=jnp.where(leads, search.age, search.led_at),
        )
        search = select(mixing, after_mixing, after_climbing)
        search = TRACED.when(~mixing & (search.climbed == search.words), lambda: _begin_mixing(search, state), search)
        stalled = search.age > 2 * search.led_at + _STALL_ROUNDS * search.words
        return TRACED.when(stalled, lambda: self._restart(search), search)

    def parents(self, state: State) -> Array:
        return bits.unpack_planes(state.search.population.x[_turn(state.search)], state.best_x.dtype)

    def _restart(self, search: MixingSearch) -> MixingSearch:
        """Go back to the local optima, already paid for, and add more. At capacity, start afresh."""
        words = jnp.minimum(search.words + (search.words + 1) // 2, len(search.population.x))
        zero = jnp.zeros((), jnp.int32)
        return search._replace(
            population=search.optima,
            words=words,
            climbed=jnp.where(words > search.words, search.words, 0),
            evidence=transplants.no_evidence(self.n),
            age=zero,
            leader=Outcomes.invalid().on_device(),
            led_at=zero,
        )

    @property
    def default_patience(self) -> int:
        return 5000 * len(climbing.moves(self.n, self._sizes))

    def is_full(self, state: State) -> Array:
        words = len(state.search.population.x)
        return (state.search.climbed == words) & (words < MAX_CAPACITY // WORD)

    def enlarged(self, state: State) -> State:
        search, words = state.search, len(state.search.population.x)
        rows = np.minimum(np.arange(min(8 * words, MAX_CAPACITY // WORD)), words - 1)
        population, optima = take(jax.device_get((search.population, search.optima)), rows)
        return state._replace(search=search._replace(population=population, optima=optima))


def _is_newborn(search: MixingSearch) -> Array:
    return (search.climbed < search.words) & (search.climb.step == 0)


def _turn(search: MixingSearch) -> Array:
    """The word of the population that this generation works on."""
    return jnp.where(search.climbed < search.words, search.climbed, search.age % search.words)


def _store(individuals: Individuals, word: Array, new: Individuals) -> Individuals:
    return Individuals(individuals.x.at[word].set(new.x), individuals.outcomes.with_entries(word, new.outcomes))


def _begin_mixing(search: MixingSearch, state: State) -> MixingSearch:
    """Remember the local optima, and let the best point so far join them."""
    first = take(search.population, 0)
    joined = Individuals(
        (first.x >> 1 << 1) | bits.pack_planes(state.best_x[None], len(first.x)),
        first.outcomes.with_entries(0, state.best_outcome),
    )
    return search._replace(optima=search.population, population=_store(search.population, jnp.int32(0), joined))


def mixing_bsa(
    n: int | Space, *, population_size: int = 32, capacity: int | None = None, exploration: float | Array = 0.5
) -> MixingBSA:
    """Transplant hyperedges between hill-climbed individuals. It only compares values, and costs little a step.

    Args:
        n: The number of bits, or a `Space`.
        population_size: The first population, rounded up to a multiple of 32. It grows by half at each stall.
        capacity: The largest population that the state can hold: by default 256, or the first if that is larger.
            `maximize` raises it as needed; under `run`, a full population that stalls is drawn afresh.
        exploration: The weight, in wins, of the prior belief that an untried hyperedge will win.

    >>> import jax, jbsa
    >>> state, _ = jbsa.run(jax.random.key(0), jbsa.mixing_bsa(20), jbsa.problems.trap(20), 500)
    >>> int(state.best_value)
    20
    """
    size = checks.whole("population_size", population_size, 1, MAX_CAPACITY)
    capacity = max(256, size) if capacity is None else checks.whole("capacity", capacity, size, MAX_CAPACITY)
    return MixingBSA(
        **shape_of(n),
        first_words=-(-size // WORD),
        max_words=-(-capacity // WORD),
        exploration=checks.real("exploration", exploration, 1e-6, 1e6),
    )
