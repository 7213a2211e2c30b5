"""Which problems need 64 bits, and how they get them whatever JAX's setting."""

import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from jbsa.core.checks import is_traced
from jbsa.mcmc.target import narrowest
from jbsa.problems.exact import reach

_SAMPLE = 4096
_RANKS = 64
_COARSEST = 4  # weights with fractions are told apart at least as finely as this
_LAST_BITS = 1e-13
# The largest weight over the resolution. Float32 has 24 bits for both, and for the sum's growth.
_SPAN_FOR_BETTER = 2**11
_SPAN_FOR_NEEDED = 2**22


class X64(enum.IntEnum):
    """What 64 bits do for a problem. It uses them outside a trace unless they are needless."""

    NEEDLESS = 0
    BETTER = 1  # inside a 32-bit trace its values are rounded
    NEEDED = 2  # inside a 32-bit trace it is refused


class Precision(NamedTuple):
    dtype: np.dtype
    x64: X64 = X64.NEEDLESS

    @property
    def real(self) -> np.dtype:
        """The float that is as wide as the values."""
        return np.dtype(f"float{8 * self.dtype.itemsize}")

    def stored(self, array: Any, dtype: Any = None) -> Any:
        """Data that need their 64 bits stay in NumPy, where no setting of JAX can round them."""
        array = array.astype(dtype or self.dtype, copy=False)
        return np.asarray(array) if self.x64 and not is_traced(array) else jax.device_put(array)


def precision_of(name: str, *arrays: Any, extremes: Any = None, either_sign: bool = False) -> Precision:
    """For sums of these weights. `extremes` stands in for them where only some can be added at once."""
    if is_traced(arrays):
        known = precision_of(name, np.zeros(0, int), *(array for array in arrays if not is_traced(array)))
        types = [array.dtype for array in arrays if is_traced(array)] + [available(known.dtype)]
        floats = [dtype for dtype in types if dtype.kind == "f"]
        return Precision(max(floats or types, key=lambda dtype: dtype.itemsize), known.x64)
    largest = reach(name, *(arrays if extremes is None else extremes), either_sign=either_sign)
    if isinstance(largest, int):
        return Precision(np.dtype(np.int32)) if largest < 2**31 else Precision(np.dtype(np.int64), X64.NEEDED)
    span = max(abs(array).max(initial=0) for array in arrays) / min(resolution(*arrays), _COARSEST)
    if span > _SPAN_FOR_NEEDED or not (largest == 0 or 1e-30 < largest < 1e38):
        return Precision(np.dtype(np.float64), X64.NEEDED)
    return Precision(np.dtype(np.float64), X64.BETTER) if span > _SPAN_FOR_BETTER else Precision(available(np.float64))


def resolution(*arrays: np.ndarray) -> float:
    """The usual gap between distinct sizes of weight, in the finest array.

    Unlike the smallest weight, it shows small costs that were added to large penalties, and does not shrink as
    random weights grow in number.
    """
    samples = [np.union1d(abs(sample_of(array)).astype(float), [0.0]) for array in arrays]
    noise, finest = _LAST_BITS * max(sizes[-1] for sizes in samples), np.inf
    for sizes in samples:
        sizes = sizes[np.diff(sizes, prepend=-np.inf) > noise]
        gaps = np.sort(np.diff(sizes[:: -(-len(sizes) // _RANKS)]))
        finest = min(finest, gaps[(len(gaps) - 1) // 2] if len(gaps) else np.inf)
    return finest


def sample_of(array: np.ndarray) -> np.ndarray:
    flat = np.ravel(array)
    return flat if len(flat) <= _SAMPLE else flat[np.random.default_rng(0).integers(len(flat), size=_SAMPLE)]


def available(dtype: Any) -> np.dtype:
    """The type itself, or its 32-bit kin if JAX has 64 bits turned off."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def whole_loss_type(largest: float, value_type: np.dtype) -> np.dtype:
    """For whole losses. One spans both sides of zero, so it may not fit in the type of the values."""
    return narrowest(largest, np.int64 if value_type.itemsize == 8 and largest < 2**62 else np.float64)
