"""`Source`: one way of proposing rows. The default method is a tuple of them."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jbsa.core.control import Control
from jbsa.core.pytrees import pytree, static
from jbsa.core.types import Count, Flag, Key, Mask, Row, Rows
from jbsa.data.outcomes import Outcomes
from jbsa.search.archive import Archive
from jbsa.space.domain import Domain

ROUND = 32  # the most rows that are proposed, or learned from, at once
_NOISY_MEMORY = 32  # under noise, a row may be proposed again once it is this old

SourceState = TypeVar("SourceState")


class Incumbent(NamedTuple):
    """The best row so far. It moves on to a row that is as good, so that plateaus are crossed.

    Attributes:
        unit: A binary exponent of the size of the values. Gains are given in units of 2**unit.
    """

    row: Row
    outcome: Outcomes
    unit: Count

    def gains(self, outcomes: Outcomes) -> Float[Array, " rows"]:
        """How much better each outcome is. That is infinite, either way, if its violation is not the incumbent's."""
        differences = jnp.clip(outcomes.minus(self.outcome, self.unit), -1e12, 1e12)
        shortfalls = outcomes.violation - self.outcome.violation
        return jnp.where(shortfalls == 0, differences, jnp.where(shortfalls < 0, jnp.inf, -jnp.inf))


@pytree
class Context:
    """What every source may read."""

    domain: Domain
    archive: Archive
    incumbent: Incumbent
    noisy: bool = static()

    def are_new(self, hashes: Array, mask: Mask) -> Mask:
        return self.archive.are_new(hashes, mask, _NOISY_MEMORY if self.noisy else None)


class Offer(NamedTuple):
    """Rows in their source's order of preference. Those that are masked out, or are not new, are passed over.

    A row has an int32 code for each of the domain's `width` columns, some of which are padding.
    """

    rows: Rows
    mask: Mask


class Evaluated(NamedTuple):
    """At most `ROUND` rows that have just been evaluated, whichever source proposed them.

    Attributes:
        before: The incumbent before these rows.
    """

    rows: Rows
    outcomes: Outcomes
    mask: Mask
    before: Incumbent


class Rule(Protocol):
    """Which rows may be proposed. A rule is the user's Python code, so it exists only on the host."""

    def allowed(self, offer: Offer) -> Offer:
        """The offer, with the forbidden rows masked out."""

    def shortlist(self, context: Context, score: Callable[[Rows], Array] | None = None) -> Offer | None:
        """If the allowed rows are known, some that are new: those of the highest score, or else any."""

    def may_find_more(self, idle: int) -> bool:
        """Whether to go on looking, after so many rounds in a row that found nothing."""


class Refit(NamedTuple):
    """How a batch was asked for, which a refit may need to know.

    Attributes:
        size: The rows of the batch that is being filled, if the user has chosen that number.
    """

    control: Control
    rule: Rule | None
    size: int | None


@pytree
class Source(Generic[SourceState]):
    """A pure proposer of rows, with a state of its own. A subclass must write `propose`; the rest is optional.

    `propose` and `update` run in every generation, so they should be cheap. A source that fits a model does so in
    `refit`, which runs only when the source's share of the rows has earned it.

    Attributes:
        min_rows: It takes part once so many rows have been evaluated. A smaller budget never compiles it.
        first_refit: Likewise for `refit`, which is never called if this is None.
        refit_growth: Refits wait until the archive's size passes a power of 1 plus this.
        weight: A factor on its share of the rows.
        num_rows: The number of rows in its offers.
    """

    min_rows: int = static(default=0)
    first_refit: int | None = static(default=None)
    refit_growth: float | Array = dataclasses.field(default=0.0)
    weight: float | Array = dataclasses.field(default=1.0)
    num_rows: ClassVar[int] = ROUND

    def init(self, key: Key, domain: Domain) -> SourceState:
        """The first state: any pytree of numeric arrays, whose shapes never change."""
        return ()  # type: ignore[return-value]

    def propose(self, key: Key, state: SourceState, context: Context) -> Offer:
        """`num_rows` rows, which must keep the domain's constraints: see `Domain.repair`."""
        raise NotImplementedError

    def update(self, key: Key, state: SourceState, context: Context, evaluated: Evaluated) -> SourceState:
        """Learn from new evaluations. The context includes them already."""
        return state

    def refit(self, key: Key, state: SourceState, context: Context, refit: Refit) -> SourceState:
        """Fit a model to the archive. It is not compiled as a whole, so it should call functions that are stages."""
        return state

    def is_learning(self, state: SourceState, domain: Domain) -> Flag | bool:
        """Whether its rows are paying in knowledge, though they may not improve on the incumbent."""
        return False
