"""`Archive`: the evaluated rows that the default method keeps on the device, for its models to read."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jbsa.core.hash_rng import scramble
from jbsa.core.pytrees import concatenate
from jbsa.core.types import Count, Mask, Rows
from jbsa.data.outcomes import Outcomes
from jbsa.space.block import Words
from jbsa.space.domain import Domain

FIRST_CAPACITY = 2**12
MAX_CAPACITY = 2**18
_MAX_BYTES = 2**28
_RECENT = 256  # the earlier rows from which an exploratory row must keep its distance
_FEW = 256  # up to so many rows, comparing every pair is quicker than sorting

Hashes = UInt32[Array, "2 rows"]


class Archive(NamedTuple):
    """Rows in slots. Once it is full, the first half stays, and each new row replaces the oldest of the second half.

    Attributes:
        words: The packed rows.
        outcomes: Theirs; invalid for a row that waits, and for an empty slot.
        hashes: A 64-bit hash of each row.
        arrival: Each row's place in the order of arrival; -1 for an empty slot. Rows that wait come last.
        is_exploratory: Whether a row was no nearer to the rows before it than a uniform row would be.
        num_distinct: How many different points of the domain were told.
    """

    words: Words
    outcomes: Outcomes
    hashes: Hashes
    arrival: Int[Array, " capacity"]
    is_exploratory: Bool[Array, " capacity"]
    num_told: Count
    num_waiting: Count
    num_distinct: Count

    @classmethod
    def empty(cls, domain: Domain, capacity: int) -> "Archive":
        zero = jnp.zeros((), jnp.int32)
        return cls(
            words=jnp.zeros((capacity, domain.num_words), jnp.uint32),
            outcomes=jax.tree.map(lambda key: jnp.tile(key, (capacity, 1)), Outcomes.invalid()),
            hashes=jnp.zeros((2, capacity), jnp.uint32),
            arrival=jnp.full(capacity, -1, jnp.int32),
            is_exploratory=jnp.zeros(capacity, bool),
            num_told=zero,
            num_waiting=zero,
            num_distinct=zero,
        )

    @property
    def capacity(self) -> int:
        return self.arrival.shape[-1]

    @property
    def num_rows(self) -> Count:
        return self.num_told + self.num_waiting

    @property
    def is_told(self) -> Bool[Array, " capacity"]:
        return (self.arrival >= 0) & (self.arrival < self.num_told)

    def slot_of(self, index: Int[Array, "..."]) -> Int[Array, "..."]:
        half = self.capacity // 2
        return jnp.where(index < half, index, half + (index - half) % half)

    def enlarged(self, capacity: int) -> "Archive":
        """With more slots. No row may have been replaced yet."""
        more = capacity - self.capacity
        return self._replace(
            words=jnp.pad(self.words, [(0, more), (0, 0)]),
            outcomes=concatenate(self.outcomes, Outcomes.invalid(more)),
            hashes=jnp.pad(self.hashes, [(0, 0), (0, more)]),
            arrival=jnp.pad(self.arrival, (0, more), constant_values=-1),
            is_exploratory=jnp.pad(self.is_exploratory, (0, more)),
        )

    def head(self, count: int) -> "Archive":
        """The first slots alone, to be read by code that knows that no others are in use."""
        return self._replace(
            words=self.words[:count],
            outcomes=self.outcomes[:count],
            hashes=self.hashes[:, :count],
            arrival=self.arrival[:count],
            is_exploratory=self.is_exploratory[:count],
        )

    def find(self, hashes: Hashes) -> tuple[Int[Array, " rows"], Mask]:
        """A slot that holds each row, and whether there is one."""
        same = are_same(hashes, self.hashes) & (self.arrival >= 0)
        slots = jnp.where(same, jnp.arange(self.capacity, dtype=jnp.int32), -1).max(1)
        return slots, slots >= 0

    def are_new(self, hashes: Hashes, mask: Mask, memory: int | None = None) -> Mask:
        """The masked rows that equal no earlier masked row, and no row of the archive or of its latest `memory`."""
        oldest = 0 if memory is None else jnp.maximum(self.num_told - memory, 0)
        remembered = self.arrival >= oldest
        if len(mask) > _FEW and len(mask) * self.capacity > 2**24:
            both = jnp.concatenate([self.hashes, hashes], 1)
            return are_first(both, jnp.concatenate([remembered, mask]))[self.capacity :]
        repeated = jnp.tril(are_same(hashes, hashes) & mask, -1).any(1)
        return mask & ~repeated & ~(are_same(hashes, self.hashes) & remembered).any(1)

    def with_waiting(self, domain: Domain, rows: Rows, mask: Mask) -> "Archive":
        """With these rows waiting for their values too."""
        archive, _ = self._appended(domain.pack(rows), Outcomes.invalid(), mask)
        return archive._replace(num_waiting=self.num_waiting + mask.sum(dtype=jnp.int32))

    def with_told(self, domain: Domain, rows: Rows, outcomes: Outcomes, mask: Mask) -> "Archive":
        """With these evaluations. No row may be waiting."""
        words = domain.pack(rows)
        is_new = self.are_new(hashes_of(words), mask) & (domain.surplus(rows)[:, 0] == 0)
        archive, index = self._appended(words, outcomes, mask)
        exploratory = _are_exploratory(archive, domain, words, index)
        slots = jnp.where(mask, self.slot_of(index), self.capacity)
        return archive._replace(
            is_exploratory=archive.is_exploratory.at[slots].set(exploratory, mode="drop"),
            num_told=self.num_told + mask.sum(dtype=jnp.int32),
            num_distinct=self.num_distinct + is_new.sum(dtype=jnp.int32),
        )

    def _appended(self, words: Words, outcomes: Outcomes, mask: Mask) -> tuple["Archive", Int[Array, " rows"]]:
        """The archive with its counts unchanged, and the index that each row was given."""
        index = self.num_rows + jnp.cumsum(mask, dtype=jnp.int32) - 1
        slots = jnp.where(mask, self.slot_of(index), self.capacity)
        archive = self._replace(
            words=self.words.at[slots].set(words, mode="drop"),
            outcomes=self.outcomes.with_entries(slots, outcomes),
            hashes=self.hashes.at[:, slots].set(hashes_of(words), mode="drop"),
            arrival=self.arrival.at[slots].set(index, mode="drop"),
        )
        return archive, index


def largest_capacity(domain: Domain) -> int:
    """The most rows that an archive of this domain may hold: a power of two."""
    fitting = _MAX_BYTES // (4 * domain.num_words)
    return int(np.clip(2 ** fitting.bit_length() // 2, 256, MAX_CAPACITY))


def hashes_of(words: Words) -> Hashes:
    salts = scramble(np.arange(1, 2 * words.shape[1] + 1, dtype=np.uint32)).reshape(2, 1, -1)
    return scramble(scramble(words + salts) ^ salts[::-1]).sum(2, dtype=jnp.uint32)


def are_same(a: Hashes, b: Hashes) -> Bool[Array, "a b"]:
    return (a[0][:, None] == b[0]) & (a[1][:, None] == b[1])


def are_first(hashes: Hashes, mask: Mask) -> Mask:
    """The masked rows that equal no earlier masked row."""
    order = jnp.lexsort((hashes[1], hashes[0], ~mask))
    ordered = hashes[:, order]
    leads = (ordered != jnp.roll(ordered, 1, 1)).any(0).at[0].set(True)
    return jnp.zeros_like(mask).at[order].set(leads) & mask


def _are_exploratory(archive: Archive, domain: Domain, words: Words, index: Int[Array, " rows"]) -> Mask:
    """Whether each row is about as uncorrelated with the rows before it as a uniform row would be.

    The hyperedge model's regression treats its terms as orthogonal, which holds on such rows alone. The products of
    pairs of variables on two rows covary as the square of the rows' correlation, so a row's crowding is the sum of
    the fourth powers of its correlations.
    """
    chances = domain.chance_to_differ
    usual_distance = jnp.maximum(chances.sum(), 1e-3)
    correlation_variance = (chances * (1 - chances)).sum() / usual_distance**2

    def is_exploratory(row: tuple[Array, Count]) -> Array:
        own_words, own_index = row
        earlier = own_index - 1 - jnp.arange(_RECENT, dtype=jnp.int32)
        distances = domain.distance(own_words, archive.words[archive.slot_of(earlier)])
        crowding = jnp.where(earlier >= 0, jnp.maximum(1 - distances / usual_distance, 0) ** 4, 0).sum()
        by_chance = 1.5 * correlation_variance**2 * jnp.minimum(own_index, _RECENT)
        return crowding <= 0.3 + 2.5 * by_chance

    if len(words) <= _FEW:
        return jax.vmap(is_exploratory)((words, index))
    return lax.map(is_exploratory, (words, index), batch_size=_FEW)
