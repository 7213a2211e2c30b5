"""Every choice that depends on the kind of device.

A CPU is quickest on long loops of small gathers: the "narrow" forms. A GPU or TPU wants few, large steps, and matmuls
where possible: the "wide" forms. Kernels that have both ask `on_accelerator`.
"""

import contextlib
import enum
import functools
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from jbsa.core import checks, jax_compat

_CPU_BATCH_BYTES = 2**20  # seeds that run together should stay in the cache
# The CPU's compiler may use 512-bit vectors. It does not share small kernels between cores, which slows them fourfold.
LARGE_KERNELS = {"xla_cpu_prefer_vector_width": 512}
SMALL_KERNELS = {**LARGE_KERNELS, "xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class Load(enum.Enum):
    """How long a program of many kernels runs, which decides how much compiling it repays."""

    BRIEF = enum.auto()  # well under a millisecond a call
    MODERATE = enum.auto()
    HEAVY = enum.auto()


# Each step up about doubles the time to compile. Not every version of XLA has each option.
_QUICK = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
_QUICK_ON_CPU = {
    Load.BRIEF: _QUICK | {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0},
    Load.MODERATE: _QUICK | {"xla_cpu_use_fusion_emitters": False},
    Load.HEAVY: _QUICK,
}
_QUICK_ON_GPU = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_forced: str | None = None


def default_device() -> Any:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def on_accelerator() -> bool:
    return default_device().platform != "cpu" if _forced is None else _forced == "wide"


@contextlib.contextmanager
def forms(kind: str) -> Iterator[None]:
    """Use the "wide" or "narrow" forms whatever the device, for tests and benchmarks. Build problems inside."""
    global _forced
    before, _forced = _forced, checks.one_of("kind", kind, ("wide", "narrow"))
    jax.clear_caches()
    try:
        yield
    finally:
        _forced = before
        jax.clear_caches()


@functools.cache
def quick_compiling(platform: str, load: Load) -> dict[str, Any]:
    """The compiler's options."""
    wanted = _QUICK_ON_CPU[load] if platform == "cpu" else _QUICK_ON_GPU
    return SMALL_KERNELS | {
        name: value for name, value in wanted.items() if jax_compat.has_compiler_option(name, value)
    }


def compiler_options() -> dict[str, Any]:
    """For your own outermost `jax.jit`: the options with which jbsa compiles its sweeps in a direct call.

    They apply to your code in that `jit` too, whose kernels then do not share the cores of a CPU.

    >>> import jax, jbsa
    >>> def best(key):
    ...     return jbsa.anneal(key, jbsa.problems.maxcut(2, [(0, 1)]))[1].max()
    >>> int(jax.jit(best, compiler_options=jbsa.compiler_options())(jax.random.key(0)))
    1
    """
    return dict(SMALL_KERNELS)


def on_the_cpu(fun: Callable[..., Any], *args: Any) -> Any:
    """For a little work that an accelerator would take long to compile, unless it is traced or there is no choice."""
    chosen = jax.config.values["jax_platforms"]
    if default_device().platform == "cpu" or under_trace(args) or (chosen and "cpu" not in chosen):
        return fun(*args)
    with jax.default_device(cpu := jax.local_devices(backend="cpu")[0]):
        return jax.device_get(fun(*jax.device_put(args, cpu)))


def evaluation_chunk(usual_rows: int | None) -> int | None:
    """Rows cost a CPU their full time, so it skips padding; an accelerator evaluates a whole batch at once."""
    return None if on_accelerator() else usual_rows


def annealing_effort() -> tuple[int, int]:
    """The chains that `solve` anneals, and the operations between two looks at them."""
    return (2048, 2**37) if on_accelerator() else (64, 2**30)


def batch_bytes() -> float:
    """The memory for the seeds that one device runs together."""
    if not on_accelerator():
        return _CPU_BATCH_BYTES
    return (default_device().memory_stats() or {}).get("bytes_limit", host_bytes() / 4) / 2


def host_bytes() -> float:
    """The memory of the machine or of its container, where the system tells."""
    limit = math.inf
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return limit


def num_threads() -> int:
    """Programs to run side by side. One loop of small kernels cannot keep several cores busy."""
    if default_device().platform != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def under_trace(*args: Any) -> bool:
    return checks.is_traced(args) or jax_compat.is_inside_a_trace()
