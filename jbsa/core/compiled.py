"""`jax.jit` that lets go of old programs.

Each compiled program holds memory maps, and Linux allows a process 65,530 before LLVM aborts it. JAX keeps a program
for as long as its function lives, so each one here gets a function of its own, in a list of the latest used.
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax

from jbsa.core import platform
from jbsa.core.platform import Load
from jbsa.core.pytrees import lenient

_BRIEF_SIZE = 2**18  # elements of all the arguments, past which no program is brief


class Signature(NamedTuple):
    structure: Any
    static: tuple[tuple[int, Hashable], ...]
    shapes: tuple[Any, ...]
    settings: tuple[bool, bool]
    nested: bool


def _make(program: "Program", signature: Signature) -> Any:
    def own(*leaves: Any) -> Any:  # JAX would keep the structure, and with it any user's function
        args = signature.structure.unflatten(leaves)
        for place, value in signature.static:
            args.insert(place, value)
        return lenient(program.fun)(*args)

    own.__name__ = own.__qualname__ = program.fun.__name__
    # Only an outermost jit may set the compiler's options.
    options = None if signature.nested else program.options
    if options is Load.BRIEF and sum(map(math.prod, signature.shapes)) > _BRIEF_SIZE:
        options = Load.MODERATE
    if isinstance(options, Load):
        options = platform.quick_compiling(platform.default_device().platform, options)
    return jax.jit(own, compiler_options=options)


_SMALL, _LARGE = functools.lru_cache(160)(_make), functools.lru_cache(12)(_make)


class Program:
    """Takes positional arguments only. One that holds a user's function is `large`: fewer of those are kept."""

    def __init__(
        self, fun: Callable[..., Any], static: tuple[int, ...], large: bool, options: Any, inline: bool
    ) -> None:
        self.inline = inline
        self.fun, self.static, self.options, self._kept = fun, static, options, _LARGE if large else _SMALL

    def __call__(self, *args: Any) -> Any:
        if self.inline and platform.under_trace():
            return lenient(self.fun)(*args)
        jitted, leaves = self._jitted(args)
        return jitted(*leaves)

    def ahead_of_time(self, *args: Any) -> Callable[..., Any]:
        """Compiled now, so that threads can share it. It takes the arguments that are not static."""
        jitted, leaves = self._jitted(args)
        executable = jitted.lower(*leaves).compile()
        return lambda *args: executable(*jax.tree.leaves(args))

    def _jitted(self, args: tuple[Any, ...]) -> tuple[Any, list[Any]]:
        leaves, structure = jax.tree.flatten([arg for place, arg in enumerate(args) if place not in self.static])
        static, shapes = ((place, args[place]) for place in self.static), (getattr(a, "shape", ()) for a in leaves)
        settings = platform.on_accelerator(), jax.enable_x64.value
        signature = Signature(structure, (*static,), (*shapes,), settings, platform.under_trace(leaves))
        return self._kept(self, signature), leaves


def compiled(
    *static: int, large: bool = False, options: Any = Load.BRIEF, inline: bool = False
) -> Callable[[Any], Program]:
    """A decorator. `static` are the places of the arguments that are part of the program.

    `options` are the compiler's, or the `Load` from which they follow. With `inline`, a call inside a trace is a plain
    one, so that nothing here holds on to its arguments.
    """
    return lambda fun: Program(fun, static, large, options, inline)


def stage(static: tuple[int, ...] = (), load: Load = Load.BRIEF) -> Callable[[Any], Program]:
    """A decorator for one stage of a generation: a program of its own on the host, and inlined under a trace.

    `static` are the places of the arguments that are part of the program.
    """
    return compiled(*static, options=load, inline=True)
