"""Hill climbing of 32 individuals at once, one change each a generation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.hash_rng import HashRng
from jbsa.hypergraph.bits import WORD


class Climb(NamedTuple):
    """Each row walks round one shuffled list of the moves, from a start of its own."""

    moves: Array  # (moves, 2): a variable, and the step round its values
    starts: Array
    step: Array  # step 0 evaluates the random starting points
    quiet: Array  # flips known not to help, since each row last improved
    retests: Array  # flips tried after a row's first pass, over the whole run
    retest_wins: Array


def moves(n: int, sizes: np.ndarray | None) -> np.ndarray:
    """`sizes` is None for bits."""
    counts = np.ones(n, int) if sizes is None else np.maximum(sizes - 1, 1)
    variables = np.repeat(np.arange(n), counts)
    return np.stack([variables, np.arange(len(variables)) - (np.cumsum(counts) - counts)[variables] + 1], 1).astype(
        np.int32
    )


def start(key: Array, n: int, sizes: np.ndarray | None) -> Climb:
    zeros, listed = jnp.zeros(WORD, jnp.int32), jnp.asarray(moves(n, sizes))
    return Climb(
        listed[jnp.argsort(HashRng(key).bits(len(listed)))], zeros, zeros[0], zeros, jnp.float32(0), jnp.float32(0)
    )


def unfinished(climb: Climb) -> Array:
    """The rows that still have a flip worth trying."""
    n = len(climb.moves)
    # Where second passes have never paid, as on separable functions, one pass is enough.
    retesting = 4 * n * (climb.retest_wins + 1) > climb.retests
    rows = (climb.quiet < n) & ((climb.step <= n) | retesting)
    # The last few climbers would leave the batch mostly idle; mixing tries single flips too.
    return rows & (rows.sum() > WORD // 4)


def propose(rng: HashRng, climb: Climb, parents: Array, sizes: np.ndarray | None) -> tuple[Array, Array, Climb]:
    """The children, and the rows that are still climbing."""
    n = len(climb.moves)
    first = climb.step == 0
    climb = climb._replace(starts=jnp.where(first, rng.below(n, WORD), climb.starts))
    variable, step = climb.moves[(climb.starts + climb.step) % n].T
    changed = (variable[:, None] == jnp.arange(parents.shape[1], dtype=jnp.int32)) & ~first
    children = parents ^ changed if sizes is None else (parents + changed * step[:, None]) % sizes
    return children, unfinished(climb) | first, climb


def update(climb: Climb, tried: Array, won: Array) -> tuple[Climb, Array]:
    """The climb after one step, and whether it is over, in which case it is ready for the next 32 rows."""
    retesting = climb.step > len(climb.moves)
    climb = climb._replace(
        step=climb.step + 1,
        quiet=jnp.where(climb.step == 0, climb.quiet, jnp.where(won, 1, climb.quiet + 1)),
        retests=climb.retests + retesting * tried.sum(dtype=jnp.float32),
        retest_wins=climb.retest_wins + retesting * won.sum(dtype=jnp.float32),
    )
    over = ~unfinished(climb).any()
    step, quiet = jax.tree.map(lambda count: jnp.where(over, 0, count), (climb.step, climb.quiet))
    return climb._replace(step=step, quiet=quiet), over
