"""A summary of the data that a function reads from outside its arguments.

A compiled function keeps the values that it saw when it was traced. With this summary in the cache's key, a user who
changes a global and calls again gets a fresh trace, and not the answer to the old question.
"""

import argparse
import dis
import functools
import inspect
import numbers
import sys
import types
import weakref
import zlib
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np

_DEPTH = 8
_REMEMBERED = 32
_checksums: dict[int, int] = {}
_same_as: dict[Hashable, Hashable] = {}


class ByIdentity:
    """Lets an unhashable object be part of a key."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value


def captured(fun: Any) -> Hashable:
    summary = tuple(_summary(fun, _DEPTH, set(), watch=True))
    return _same_as.get(summary, summary)


def note_side_effects(fun: Any, before: Hashable) -> None:
    """What a function changes while it is traced, such as a count of its calls, is no reason to trace it again."""
    if (after := tuple(_summary(fun, _DEPTH, set(), watch=False))) != before:
        _same_as[after] = before
        if len(_same_as) > _REMEMBERED:
            del _same_as[next(iter(_same_as))]


def _summary(value: Any, depth: int, visited: set[int], watch: bool) -> Iterator[Hashable]:
    if isinstance(value, numbers.Number | str | np.generic | None):
        yield repr(value)
    elif isinstance(value, np.ndarray) or (hasattr(type(value), "to_numpy") and not isinstance(value, type)):
        yield np.shape(value), _checksum(np.asarray(value), watch)
    elif depth and id(value) not in visited and not isinstance(value, jax.core.Tracer):
        visited.add(id(value))
        parts = _parts(value)
        # A method object is made anew each time it is named, and containers are told by their contents.
        yield len(parts) if isinstance(value, tuple | list | dict | types.MethodType) else ByIdentity(value)
        for part in parts:
            yield from _summary(part, depth - 1, visited, watch)


def _checksum(array: np.ndarray, watch: bool) -> int:
    checksum = zlib.crc32(array.tobytes())
    if id(array) not in _checksums:
        weakref.finalize(array, _checksums.pop, id(array))
    elif watch and _checksums[id(array)] != checksum:
        # JAX remembers its 32-bit copy of a NumPy array by identity, so even a fresh trace would see the old contents.
        jax.clear_caches()
    _checksums[id(array)] = checksum
    return checksum


def _parts(value: Any) -> list[Any]:
    if isinstance(value, tuple | list | dict):
        return [*value, *value.values()] if isinstance(value, dict) else list(value)
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.isfunction(value):
        return _variables(value) if _is_users(value.__module__) else [getattr(value, "__wrapped__", None)]
    if isinstance(value, type | types.ModuleType):
        own = _is_users(value.__module__ if isinstance(value, type) else value.__name__)
        return [part for name, part in vars(value).items() if name == "__call__" or name[:2] != "__"] if own else []
    plain = isinstance(value, types.SimpleNamespace | argparse.Namespace) or _is_users(type(value).__module__)
    return [type(value), *getattr(value, "__dict__", {}).values()] if plain else []


@functools.cache
def _is_users(module: str | None) -> bool:
    """Libraries keep caches and counters of their own, which say nothing of the function."""
    if (module or "").partition(".")[0] in {*sys.stdlib_module_names, "jbsa"}:
        return False
    return "-packages" not in (getattr(sys.modules.get(module or ""), "__file__", None) or "")


def _variables(fun: types.FunctionType) -> list[Any]:
    """The values of the globals, enclosing variables and defaults that it reads."""
    names = [step.argval for step in _instructions(fun.__code__) if step.opname == "LOAD_GLOBAL"]
    cells = [cell.cell_contents for cell in fun.__closure__ or () if not _is_empty(cell)]
    return [*map(fun.__globals__.get, names), *cells, *(fun.__defaults__ or ())]


def _is_empty(cell: types.CellType) -> bool:
    return cell == types.CellType()


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
