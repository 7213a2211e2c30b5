"""The source that tries the optima of a `Hypergraph` from an earlier run."""

from typing import ClassVar

import jax.numpy as jnp

from jbsa.core.compiled import stage
from jbsa.core.hash_rng import HashRng
from jbsa.core.platform import Load
from jbsa.core.pytrees import pytree
from jbsa.core.types import Key
from jbsa.models.hyperedges import optima
from jbsa.models.hyperedges.landscape import Landscape
from jbsa.models.hyperedges.priors import Guess
from jbsa.models.hyperedges.terms import on_uniform_rows
from jbsa.search.sources.source import Context, Offer, Refit, Source
from jbsa.space.domain import Domain
from jbsa.space.splits import Splits

_STRETCHES = 10


@pytree
class PriorOptima(Source[Offer]):
    """Its model never changes, so one search serves. Its share fades like any other if the rows disappoint."""

    splits: Splits
    guess: Guess
    num_rows: ClassVar[int] = optima.NUM_ROWS

    def init(self, key: Key, domain: Domain) -> Offer:
        return Offer(jnp.zeros((self.num_rows, domain.width), jnp.int32), jnp.zeros(self.num_rows, bool))

    def propose(self, key: Key, state: Offer, context: Context) -> Offer:
        return state

    def refit(self, key: Key, state: Offer, context: Context, refit: Refit) -> Offer:
        return _optima(key, context.domain, self.splits, self.guess)


@stage(load=Load.MODERATE)
def _optima(key: Key, domain: Domain, splits: Splits, guess: Guess) -> Offer:
    splits = on_uniform_rows(splits, domain)
    landscape = Landscape.of(domain, splits, guess.terms, guess.weights)
    chains = domain.sample(HashRng(key, jnp.int32(0)), optima.NUM_CHAINS)
    found = optima.search(key, domain, splits, landscape, chains, chains[0], jnp.int32(_STRETCHES))
    return Offer(found.rows, jnp.ones(optima.NUM_ROWS, bool))
