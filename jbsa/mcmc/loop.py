"""Advance any kernel with `lax.scan`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax

from jbsa.core import checks
from jbsa.core.traced import call_afresh
from jbsa.mcmc.arguments import leading_axis


def run(
    rng_key: Array,
    kernel: Any,
    state: Any,
    num_steps: int | None = None,
    *,
    data: Any = None,
    keep: Callable[[Any, Any], Any] | None = None,
) -> tuple[Any, Any]:
    """Take many steps. It can be jitted and vmapped.

    Args:
        rng_key: A PRNG key.
        kernel: Any kernel of this package.
        state: From `kernel.init`, or from an earlier run.
        num_steps: How many; by default, one for each row of `data`.
        data: Observations, one row a step, for `canonical_bea` and `particle_filter`.
        keep: Takes each new state and its info, and returns what to record. By default, the info.

    Returns:
        The last state, and the records with one row a step.

    Example:
        >>> from jbsa import chains
        >>> kernel = chains.metropolis_hastings(lambda x: -(x**2) / 2, chains.random_walk())
        >>> run(jax.random.key(0), kernel, kernel.init(0.0), 50, keep=lambda state, info: state.position)[1].shape
        (50,)
    """
    if num_steps is None and data is not None:
        num_steps = len(jax.tree.leaves(data)[0])
    num_steps = checks.whole("num_steps", num_steps, 0)
    rows = () if data is None else (leading_axis("data", data, num_steps),)
    return call_afresh(partial(_scan, num_steps, keep), (checks.prng_key("rng_key", rng_key), kernel, state, rows))


def _scan(num_steps: int, keep: Any, inputs: tuple[Any, ...]) -> tuple[Any, Any]:
    key, kernel, state, rows = inputs

    def step(state: Any, inputs: tuple[Any, ...]) -> tuple[Any, Any]:
        state, info = kernel.step(inputs[0], state, *inputs[1:])
        return state, info if keep is None else keep(state, info)

    return lax.scan(step, state, (jax.random.split(key, num_steps), *rows))
