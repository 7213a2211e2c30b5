"""Learning BSA: sample uniformly, revise a hypergraph model of the objective, and try the model's optima."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.algorithms.base import Algorithm, State
from jbsa.core import checks
from jbsa.core.noise import Noise
from jbsa.core.platform import Tuned, edge_chunk
from jbsa.core.pytrees import pytree, select, static, when
from jbsa.hypergraph import bits
from jbsa.hypergraph.bits import WORD
from jbsa.learning import archive, model, regression
from jbsa.learning.archive import Archive
from jbsa.learning.model import Knowledge, Model
from jbsa.learning.search import search as search_model
from jbsa.learning.surrogate import Hypergraph, hypergraph_of, knowledge_of

EXACT = 0.9995  # an accuracy past which more samples teach nothing
_HELD_OUT = np.array([1, 8, 32, 128], np.int32)  # the uniform generations that test the model and are never fitted
_LONGEST_SEARCH = 1500


class LearningSearch(NamedTuple):
    archive: Archive
    held_out: Archive
    model: Model
    accuracy: Array
    revised_at: Array  # in words of the archive, as is the next
    progressed_at: Array
    error_then: Array
    chains: Array  # (n, 32), best first
    search_at: Array  # the evaluations at which to search again
    fruitless: Array  # searches in a row that did not improve on the best point
    exploiting: Array  # whether the pending generation holds the model's optima


@pytree
class LearningBSA(Algorithm):
    """Built by `learning_bsa`."""

    archive_size: int = static()
    max_edges: int = static()
    revision_rate: float | Array
    known: Knowledge | None

    @property
    def batch_size(self) -> int:
        return WORD

    @property
    def usual_rows(self) -> int:
        return 8

    def start(self, key: Array) -> LearningSearch:
        guessed = self.known is not None and jnp.any(self.known.weights != 0)
        return LearningSearch(
            archive=archive.empty(self.n, self.archive_size),
            held_out=archive.empty(self.n, WORD * len(_HELD_OUT)),
            model=model.blank(self.n, self.max_edges, self.known),
            accuracy=jnp.where(guessed, 0.9, 0).astype(jnp.float32),
            revised_at=jnp.int32(0),
            progressed_at=jnp.int32(0),
            error_then=jnp.float32(0.5),
            chains=Noise(key).coins(self.n, WORD),
            search_at=jnp.where(guessed, 0, np.iinfo(np.int32).max).astype(jnp.int32),
            fruitless=jnp.int32(0),
            exploiting=jnp.zeros((), bool),
        )

    def revision_is_due(self, search: LearningSearch) -> Array:
        growth = jnp.where(search.accuracy > EXACT, 1, self.revision_rate) * search.revised_at
        return search.archive.written >= jnp.maximum(search.revised_at + jnp.maximum(growth, 1), 2 + self.n // WORD)

    def has_optima(self, search: LearningSearch, evaluations: Array) -> Array:
        """Whether the next generation tries the model's optima."""
        return self.revision_is_due(search) | (evaluations >= search.search_at)

    def propose(self, key: Array, state: State) -> tuple[Array, Array, LearningSearch]:
        sample_key, revision_key, search_key = jax.random.split(key, 3)
        search = state.search._replace(exploiting=self.has_optima(state.search, state.evaluations))
        search = when(self.revision_is_due(search), lambda: self._revise(revision_key, search), search)
        quality = jnp.clip(search.accuracy, 0, 1) ** 4
        # A rough model deserves only a short search. A good one that fails to pay is searched harder each time.
        length = 8 + 100 * quality * 2.0 ** jnp.where(search.accuracy > 0.98, jnp.minimum(search.fruitless, 6), 0)
        length = jnp.minimum(length, _LONGEST_SEARCH).astype(jnp.int32)
        chains, spliced = when(
            search.exploiting,
            lambda: search_model(search_key, search.model, search.chains, state.best_x, length, self.num_ones),
            (search.chains, state.best_x),
        )
        optima = jnp.concatenate([spliced[None], chains.T[:-1]])
        repeated = jnp.tril((optima[:8, None] == optima[:8]).all(2), -1).any(1)
        wanted = jnp.pad(~repeated & (jnp.arange(8) < 1 + 7 * quality), (0, WORD - 8))
        population = jnp.where(search.exploiting, optima, Noise(sample_key).coins(WORD, self.n))
        return population, wanted | ~search.exploiting, search._replace(chains=chains)

    def _revise(self, key: Array, search: LearningSearch, rounds: int = 0) -> LearningSearch:
        data, written = archive.data_of(search.archive), search.archive.written
        revised = model.revise(key, search.model, data, regression.uniform_fit, self.known, rounds)
        accuracy = jnp.nan_to_num(model.accuracy(revised, search.held_out))
        progressed = 1 - accuracy < 0.75 * search.error_then
        return search._replace(
            model=revised,
            accuracy=accuracy,
            revised_at=written,
            progressed_at=jnp.where(progressed, written, search.progressed_at),
            error_then=jnp.where(progressed, 1 - accuracy, search.error_then),
            fruitless=jnp.where(progressed & (search.accuracy < 0.98), 0, search.fruitless),
        )

    def update(self, key: Array, state: State, population: Array, told: Array) -> LearningSearch:
        search = state.search
        held = (search.archive.written + search.held_out.written == _HELD_OUT).any()
        sampled = ~search.exploiting & state.active.any()
        paid = state.active.any() & (state.improved_at == state.evaluations)
        fruitless = jnp.where(paid, 0, search.fruitless + 1)
        # Waiting twice as long each time keeps a model that has given all it has from using up the clock.
        wait = jnp.minimum(WORD << jnp.minimum(fruitless, 24), np.iinfo(np.int32).max - state.evaluations)
        again = jnp.where(search.accuracy > 0.98, state.evaluations + wait, np.iinfo(np.int32).max)
        search = select(search.exploiting, search._replace(fruitless=fruitless, search_at=again), search)
        return search._replace(
            archive=archive.add(search.archive, population, told, sampled & ~held),
            held_out=archive.add(search.held_out, population, told, sampled & held),
        )

    @property
    def default_patience(self) -> int:
        return 1000 + 100 * self.n

    @property
    def workspace(self) -> int:
        return 32 * self.max_edges * self.n + 8192 * edge_chunk(self.max_edges) + 2**23

    def is_slow(self, state: State) -> Array:
        return self.has_optima(state.search, state.evaluations)

    def hypergraph(self, state: State, sense: str) -> Hypergraph | None:
        if state.search.archive.written == 0:
            return None
        # A run can reach its target while the model is still falling into place; finishing that costs no evaluations.
        settled, accuracy = _settled(self, state.search)
        return hypergraph_of(settled, accuracy, sense)


@Tuned
def _settled(algorithm: LearningBSA, search: LearningSearch) -> tuple[Model, Array]:
    """The model and its accuracy, which is measured before the held-out samples join the fit."""
    held = bits.unpack(search.held_out.x[: len(_HELD_OUT)]), search.held_out.scores[: len(_HELD_OUT)].reshape(-1, 5)

    def settle(search: LearningSearch, last: Array) -> tuple[LearningSearch, Array]:
        search = search._replace(archive=archive.add(search.archive, *held, last))
        search = algorithm._revise(jax.random.key(0), search, rounds=10)
        return search, model.accuracy(search.model, search.held_out)

    search, accuracies = jax.lax.scan(settle, search, jnp.array([False, True]))
    return search.model, accuracies[0]


def learning_bsa(
    n: int,
    *,
    prior: Hypergraph | Iterable[Iterable[int]] | None = None,
    archive_size: int | None = None,
    max_edges: int | None = None,
    revision_rate: float | Array = 0.04,
) -> LearningBSA:
    """Learn a hypergraph model of the objective from uniform samples, and evaluate the model's optima.

    It needs the fewest evaluations on sums of small terms, and is poor on anything else; `auto_bsa` covers both.

    Args:
        n: The number of variables, at most 2,048.
        prior: The `Hypergraph` of an earlier run, or groups of variables that are expected to interact.
        archive_size: The most samples kept; newer ones replace older. The default grows with n, up to 32,768.
        max_edges: The most hyperedges kept; likelier ones replace the rest. The default grows with n, up to 4,096.
        revision_rate: The model is revised whenever the archive has grown by this share.

    >>> import jbsa
    >>> result = jbsa.maximize(jbsa.problems.trap(15), 15, method=jbsa.learning_bsa(15))
    >>> result.fun, result.nfev < 1000
    (15, True)
    """
    n = checks.whole("n", n, 1, model.MAX_VARIABLES)
    if archive_size is None:
        archive_size = min(max(200 * n, 4096), 32768)
    if max_edges is None:
        max_edges = max(min(40 * n, 4096, 2 ** min(n, 12)), 2 * n)
    return LearningBSA(
        n=n,
        archive_size=checks.whole("archive_size", archive_size, WORD, 2**20),
        max_edges=checks.whole("max_edges", max_edges, n + 1, 2**15),
        revision_rate=checks.real("revision_rate", revision_rate, 0, 10),
        known=knowledge_of(prior, n),
    )
