"""Local samples: mutations of the best point, of whichever kinds are paying off."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbsa.core import scores
from jbsa.core.noise import Noise

# Each kind of mutation flips a few variables or many, chosen blindly, among those that are cheap to flip alone,
# or by merit. A swap flips ones and zeros in turn. The first kind is the single flip that has waited longest.
_SINGLE = 0
_BLIND, _CHEAP, _MERITED = range(3)
_CHOICE = np.array([_BLIND, _BLIND, _CHEAP, _MERITED, _BLIND, _MERITED, _BLIND, _CHEAP], np.int32)
_SWAP = np.array([0, 0, 0, 0, 1, 1, 0, 0], bool)
_MANY = np.array([0, 0, 0, 0, 0, 0, 1, 1], bool)
_NEVER = -(2**20)
_FIRST_PROBES = 12


class Local(NamedTuple):
    x: Array
    score: Array
    clock: Array  # local generations
    moved_at: Array
    gains: Array  # of flipping each variable alone, when that was last tried, in units of 2**unit
    tried_at: Array
    measured_at: Array  # the same, but only where the flip was evaluated
    merit: Array  # how well the mutations that flipped each variable have ranked in their batches
    unit: Array
    merging: Array  # whether to try all the flips that helped at once
    kinds: Array  # of the pending rows
    singles: Array  # the variable that each pending row flips alone, or n
    tries: Array  # fading counts by kind
    wins: Array
    spent: Array
    stall: Array  # evaluations since the last gain
    rate: Array  # recent gains for every n evaluations
    probes: Array  # pairs of flips whose gain was compared with the sum of their own, and those that were equal to it
    additive: Array
    probed_at: Array


def start(n: int, rows: int) -> Local:
    zero, nothing, counts = jnp.int32(0), jnp.float32(0), jnp.zeros(len(_CHOICE), jnp.float32)
    return Local(
        x=jnp.zeros(n, bool),
        score=jnp.asarray(scores.INVALID),
        clock=zero,
        moved_at=zero,
        gains=jnp.zeros(n, jnp.float32),
        tried_at=jnp.full(n, _NEVER, jnp.int32),
        measured_at=jnp.zeros(n, jnp.int32),
        merit=jnp.zeros(n, jnp.float32),
        unit=zero + _NEVER,
        merging=jnp.ones((), bool),
        kinds=jnp.zeros(rows, jnp.int32),
        singles=jnp.zeros(rows, jnp.int32),
        tries=counts,
        wins=counts.at[_SINGLE].set(2),
        spent=zero,
        stall=zero,
        rate=nothing,
        probes=nothing,
        additive=nothing,
        probed_at=zero,
    )


def in_first_pass(local: Local) -> Array:
    return local.clock * len(local.kinds) <= len(local.x) + len(local.kinds)


def wants_probe(local: Local) -> Array:
    """Whether to test, near the best point, if the objective is a sum of small terms."""
    early = (local.probes < _FIRST_PROBES) & ((local.clock - 7) * len(local.kinds) < len(local.x))
    return ~in_first_pass(local) & (early | (local.clock >= local.probed_at + 40))


def sparsity(local: Local) -> Array:
    """From 0 to 1: the belief that most pairs of variables share no term."""
    return jnp.clip(((local.additive + 0.45) / (local.probes + 1) - 0.45) / 0.2, 0, 1)


def propose(noise: Noise, local: Local) -> tuple[Array, Local]:
    n, rows = len(local.x), len(local.kinds)
    stale, helped = local.tried_at <= local.moved_at, local.gains > 0
    merge = local.merging & (helped.sum() > 1)
    waited = (local.clock - local.tried_at).astype(jnp.float32) + noise.uniform(n) * jnp.where(
        local.tried_at < 0, 2**16, 1
    )
    urgency = jnp.where(helped, jnp.where(merge, -1, 1e9), waited)
    probing = wants_probe(local)
    # A probe pairs ones with zeros, since a limit on their number couples them, and flips that have some effect.
    telling = noise.uniform(n) + 2 * (local.gains != 0) + jnp.stack([local.x, ~local.x])
    singles = lax.top_k(jnp.where(probing, telling, urgency), min(rows, n))[1]
    singles = jnp.where(probing, jnp.resize(singles.T, (rows,)), jnp.resize(singles[0], (rows,)))

    kinds = noise.choice(_win_rates(local).at[_SINGLE].multiply(2 * stale.any()) ** 1.5, rows)
    row = jnp.arange(rows)
    kinds = jnp.where(probing | ((row < helped.sum()) & ~merge), _SINGLE, kinds)
    variable = singles[jnp.cumsum(kinds == _SINGLE) - 1]
    flips = jnp.where((kinds == _SINGLE)[:, None], variable[:, None] == jnp.arange(n), _mutations(noise, local, kinds))
    # A probe is some single flips, and then pairs of them.
    pairs = jnp.roll(flips[: rows // 2], 1, 0) | flips[: rows // 2]
    flips = jnp.where(probing, jnp.concatenate([flips[: rows // 2], pairs]), flips)
    flips = flips.at[-1].set(jnp.where(merge & ~probing, helped, flips[-1]))
    alone = jnp.where(flips.sum(1) == 1, flips.argmax(1), n).astype(jnp.int32)
    pending = local._replace(
        kinds=kinds, singles=alone, merging=merge & ~probing, probed_at=jnp.where(probing, local.clock, local.probed_at)
    )
    started = scores.is_valid(local.score)
    population = jnp.where(started, local.x ^ flips, noise.coins(rows, n))
    return population, pending._replace(singles=jnp.where(started, alone, n))


def _win_rates(local: Local) -> Array:
    return (local.wins + 0.25) / (local.tries + 5)


def _mutations(noise: Noise, local: Local, kinds: Array) -> Array:
    n, rows = len(local.x), len(kinds)
    most = min(max(n // 4, 6), n, 64)
    choice, swap, many = (jnp.asarray(trait)[kinds][:, None] for trait in (_CHOICE, _SWAP, _MANY))
    cost, costly = abs(local.gains), local.gains != 0
    usual = jnp.exp(jnp.log(jnp.where(costly, cost, 1)).sum() / jnp.maximum(costly.sum(), 1))
    leanings = 1 / (cost / usual + 0.2) ** 2 + 1e-20, jnp.exp(6 * local.merit)
    appeal = jnp.select([choice == _CHEAP, choice == _MERITED], leanings, 1) / noise.uniform(rows, n)
    few = 2 + (noise.uniform(rows, 1) ** 3 * 3).astype(jnp.int32)
    size = jnp.where(many, (3 * (most / 3) ** noise.uniform(rows, 1) + 0.5).astype(jnp.int32), few)
    first_side = ~swap | (local.x == noise.coins(rows, 1))
    sides = jnp.stack([first_side, ~first_side])
    sizes = jnp.stack([jnp.where(swap, (size + 1) // 2, size), size // 2])
    ranked = lax.top_k(jnp.where(sides, appeal, 0), most)[0]
    least = jnp.take_along_axis(ranked, jnp.minimum(sizes, most) - 1, 2)
    return (sides & (appeal >= least)).any(0)


def update(noise: Noise, local: Local, population: Array, told: Array, tried: Array) -> Local:
    n, clock = len(local.x), local.clock + 1
    flips = population ^ local.x
    won, lost = scores.beats(told, local.score), scores.beats(local.score, told)
    comparable = tried & scores.is_valid(told) & (told[:, 0] == local.score[0])
    unit = jnp.where(local.unit < -1500, jnp.maximum(scores.exponent_of(told).max(), local.unit), local.unit)
    change = jnp.clip(abs(scores.difference(told, local.score, unit)), 1e-25, 1e15)
    change = jnp.where(comparable, change, 4) * (won.astype(jnp.float32) - lost)
    # A flip that was left out had been seen before, so it is no gain.
    known = jnp.where(tried, change, -abs(local.gains[local.singles]))
    current = jnp.zeros(n, bool).at[local.singles].set(tried & (flips.sum(1) == 1), mode="drop")
    measured_at = jnp.where(current, clock, local.measured_at)
    gains = local.gains.at[local.singles].set(known, mode="drop")
    tried_at = local.tried_at.at[local.singles].set(clock, mode="drop")

    measured = (measured_at > local.moved_at) & (gains != 0)
    probe = tried & (flips.sum(1) == 2) & ((flips & measured).sum(1) == 2)
    mismatch, size = abs(change - (flips * gains).sum(1)), (flips * abs(gains)).sum(1)
    rounding = 2.0**-20 * abs(scores.difference(local.score, jnp.zeros_like(local.score), unit))
    additive = probe & comparable & (mismatch <= jnp.clip(rounding, 1e-5 * size, 2e-3 * size))

    several = tried & (flips.sum(1) > 1) & scores.is_valid(local.score)
    ahead = scores.beats(told[:, None], told).astype(jnp.float32) * (several[:, None] & several)
    rank, flipped = (ahead - ahead.T).sum(1) / jnp.maximum(several.sum(), 1), flips & several[:, None]
    merit = local.merit + 0.2 * (
        flipped * (rank[:, None] - local.merit) / jnp.maximum(flips.sum(1, keepdims=True) / 2, 1)
    ).sum(0)

    order = jnp.argsort(noise.bits(len(told)))  # ties are broken at random, so that plateaus are walked
    best = order[scores.best_index(told[order])]
    gained, moved = won[best], tried[best] & ~lost[best]
    used, count = (
        (local.kinds == jnp.arange(len(_CHOICE))[:, None]) & scores.is_valid(local.score),
        tried.sum(dtype=jnp.int32),
    )
    tries, fading = (used & tried).sum(1, dtype=jnp.float32), jnp.exp(-count / np.float32(n / 2 + 8))
    # A kind remembers about its last four wins, so a high rate is quickly revised and a low one is measured for long.
    forget = jnp.exp(-tries * _win_rates(local) / 4)
    local = local._replace(
        clock=clock,
        gains=gains,
        tried_at=tried_at,
        measured_at=measured_at,
        merit=jnp.clip(merit, -1, 1).astype(jnp.float32),
        unit=unit,
        merging=~local.merging | won[-1],
        tries=forget * local.tries + tries,
        wins=forget * local.wins + (used & won).sum(1, dtype=jnp.float32),
        spent=local.spent + count,
        stall=jnp.where(gained, 0, local.stall + count),
        rate=fading * local.rate + 2 * gained,
        probes=local.probes + probe.sum(dtype=jnp.float32),
        additive=local.additive + additive.sum(dtype=jnp.float32),
    )
    return move(local, population[best], told[best], moved)


def move(local: Local, x: Array, score: Array, condition: Array) -> Local:
    """Make `x` the centre, if the condition holds."""
    return local._replace(
        x=jnp.where(condition, x, local.x),
        score=jnp.where(condition, score, local.score),
        gains=jnp.where(condition & (x != local.x), -abs(local.gains), local.gains),
        merit=jnp.where(condition & (x != local.x), -local.merit, local.merit),
        moved_at=jnp.where(condition, local.clock, local.moved_at),
    )
