"""Hill climbing of 32 individuals at once, one flip each a generation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbsa.core.noise import Noise
from jbsa.hypergraph.bits import WORD


class Climb(NamedTuple):
    """Each row walks round one shuffled list of the variables, from a start of its own."""

    variables: Array
    starts: Array
    step: Array  # step 0 evaluates the random starting points
    quiet: Array  # flips known not to help, since each row last improved
    retests: Array  # flips tried after a row's first pass, over the whole run
    retest_wins: Array


def start(key: Array, n: int) -> Climb:
    zeros = jnp.zeros(WORD, jnp.int32)
    variables = jnp.argsort(Noise(key).bits(n)).astype(jnp.int32)
    return Climb(variables, zeros, zeros[0], zeros, jnp.float32(0), jnp.float32(0))


def skipped(climb: Climb) -> Climb:
    """A climb that ends as soon as its starting points are evaluated."""
    return climb._replace(step=jnp.zeros_like(climb.step), quiet=jnp.full_like(climb.quiet, len(climb.variables)))


def unfinished(climb: Climb) -> Array:
    """The rows that still have a flip worth trying."""
    n = len(climb.variables)
    # Where second passes have never paid, as on separable functions, one pass is enough.
    retesting = 4 * n * (climb.retest_wins + 1) > climb.retests
    rows = (climb.quiet < n) & ((climb.step <= n) | retesting)
    # The last few climbers would leave the batch mostly idle; mixing tries single flips too.
    return rows & (rows.sum() > WORD // 4)


def propose(noise: Noise, climb: Climb) -> tuple[Array, Array, Climb]:
    """Boolean (32, n) flips, and the rows that are still climbing."""
    n = len(climb.variables)
    first = climb.step == 0
    climb = climb._replace(starts=jnp.where(first, noise.below(n, WORD), climb.starts))
    variable = climb.variables[(climb.starts + climb.step) % n]
    return (variable[:, None] == jnp.arange(n, dtype=jnp.int32)) & ~first, unfinished(climb) | first, climb


def update(climb: Climb, tried: Array, won: Array) -> tuple[Climb, Array]:
    """The climb after one step, and whether it is over, in which case it is ready for the next 32 rows."""
    retesting = climb.step > len(climb.variables)
    climb = climb._replace(
        step=climb.step + 1,
        quiet=jnp.where(climb.step == 0, climb.quiet, jnp.where(won, 1, climb.quiet + 1)),
        retests=climb.retests + retesting * tried.sum(dtype=jnp.float32),
        retest_wins=climb.retest_wins + retesting * won.sum(dtype=jnp.float32),
    )
    over = ~unfinished(climb).any()
    step, quiet = jax.tree.map(lambda count: jnp.where(over, 0, count), (climb.step, climb.quiet))
    return climb._replace(step=step, quiet=quiet), over
