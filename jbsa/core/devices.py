"""Spread independent work over devices, hosts and cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from jbsa.core import platform

_AXIS = "jbsa"
_FASTEST_GROWTH = 8


def all_devices() -> Mesh | None:
    """Every visible device of every host; None if there is one, or the user has chosen one."""
    if jax.device_count() == 1 or jax.default_device.value is not None:
        return None
    return Mesh(np.array(jax.devices()), (_AXIS,), axis_types=(AxisType.Auto,))


def spread(mesh: Mesh | None, fun: Callable[..., Any], shared: Any, *divided: Any) -> Any:
    """`fun(shared, *divided)` inside jit, with the leading axis of `divided` and of the result dealt out to devices.

    Each device runs its own loops and branches. The result is gathered on all of them, so every host can read it.
    """
    if mesh is None:
        return fun(shared, *divided)
    specs = (Spec(), *[Spec(_AXIS)] * len(divided))
    parts = jax.shard_map(fun, mesh=mesh, in_specs=specs, out_specs=Spec(_AXIS), check_vma=False)(shared, *divided)
    return lax.with_sharding_constraint(parts, NamedSharding(mesh, Spec()))


def agreed(value: Any) -> Any:
    """The first host's value. Hosts must decide alike on whatever depends on a clock."""
    return value if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(np.asarray(value)).item()


def next_chunk(steps: int, seconds: float, wanted_seconds: float) -> int:
    """How many steps to take at once, if the last so many took so long. The first steps may be the cheapest by far."""
    return agreed(max(int(steps * min(wanted_seconds / (seconds + 1e-9), _FASTEST_GROWTH)), 1))


def side_by_side(program: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
    """Run a compiled program on each tuple of arguments, as many at a time as there are cores."""
    first, *rest = calls
    if not rest or platform.num_threads() == 1:
        return [program(*arguments) for arguments in (first, *rest)]
    x64 = jax.enable_x64.value  # a setting made by a context manager does not reach other threads

    def finish(arguments: tuple[Any, ...]) -> Any:
        with jax.enable_x64(x64):
            return jax.block_until_ready(program(*arguments))

    with ThreadPoolExecutor(platform.num_threads()) as pool:
        return list(pool.map(finish, (first, *rest)))
