"""`Outcomes`: values and violations in one exact, comparable form, whatever their dtype, scale or offset.

A search's state has a fixed dtype, yet must order int32, int64 and float64 values exactly. So an outcome is stored as a
key of five float32 numbers that compare from left to right: minus the violation (-inf if the value is invalid), the
signed binary exponent, and three signed 21-bit digits of the mantissa. No other module reads a key.
"""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from types import ModuleType
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from jbsa.core.types import AnyArray, stand_in

KEY_LENGTH = 5
NO_EXPONENT = -2048  # the exponent of zero, far below that of any other value
_DIGIT = 21
_SHIFTS = (2 * _DIGIT, _DIGIT, 0)
_FLOAT32 = np.finfo(np.float32)
_INVALID = np.array([-np.inf, 0, 0, 0, 0], np.float32)
_PENALTY = np.array([1, 0, 0, 0, 0], np.float32)
_NEGATION = np.array([1, -1, -1, -1, -1], np.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Outcomes:
    """An array of outcomes, of any shape, on the host or on a device. Higher values are better.

    A feasible outcome beats an infeasible one, less violation beats more, and any valid outcome beats an invalid one.

    >>> outcomes = Outcomes.of_numbers([2**60, 2**60 + 1, 9e99, math.nan], violations=[0, 0, 1, 0])
    >>> outcomes[1].beats(outcomes).tolist(), outcomes.is_valid.tolist()
    ([True, False, True, True], [True, True, True, False])
    """

    key: Float[Array, "*shape 5"]  # as in any pytree, NumPy's arrays may stand in for JAX's

    @classmethod
    def of(cls, values: ArrayLike, violations: ArrayLike | None = None) -> Self:
        """From device arrays. NaN and infinite values are invalid, and a violation up to zero is feasible."""
        values = jnp.asarray(values)
        values = values.astype(jnp.float32) if values.dtype == bool else values
        exponent, digits = (_split_float if jnp.issubdtype(values.dtype, jnp.floating) else _split_integer)(values)
        sign = jnp.sign(values).astype(jnp.float32)
        parts = [sign * part.astype(jnp.float32) for part in (exponent - NO_EXPONENT, *digits)]
        excess = jnp.zeros(values.shape) if violations is None else jnp.asarray(violations)
        penalty = jnp.where(excess > 0, -jnp.clip(excess.astype(jnp.float32), _FLOAT32.tiny, _FLOAT32.max), 0)
        valid = jnp.isfinite(values) & ~jnp.isnan(excess)
        return cls(jnp.where(valid[..., None], jnp.stack([penalty, *parts], -1), _INVALID))

    @classmethod
    def of_numbers(cls, values: Sequence[float], violations: Sequence[float] | None = None) -> Self:
        """From Python numbers. It is exact for every float, and for integers below 2**63."""
        keys = map(_key_of, values, [0] * len(values) if violations is None else violations)
        return cls.of_keys(np.array(list(keys), np.float32).reshape(-1, KEY_LENGTH))

    @classmethod
    def of_keys(cls, keys: np.ndarray) -> Self:
        """From keys on the host, such as those of a file."""
        return cls(stand_in(keys))

    @classmethod
    def invalid(cls, *shape: int) -> Self:
        return cls.of_keys(np.tile(_INVALID, (*shape, 1)))

    @classmethod
    def unreachable(cls) -> Self:
        """One that beats the outcome of any evaluation."""
        return cls.of_keys(_PENALTY)

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, index: object) -> Self:
        return type(self)(self.key[index])

    def on_device(self) -> Self:
        return type(self)(jnp.asarray(self.key))

    def on_host(self) -> Self:
        return self.of_keys(np.asarray(self.key))

    def with_entries(self, index: ArrayLike, entries: "Outcomes") -> Self:
        """A copy with these entries replaced. On a device, an index past the end is ignored."""
        if _namespace(self.key, index, entries.key) is jnp:
            return type(self)(jnp.asarray(self.key).at[index].set(entries.key, mode="drop"))
        key = np.array(self.key)
        key[np.asarray(index)] = entries.key
        return self.of_keys(key)

    def where(self, mask: AnyArray) -> Self:
        """Invalid wherever the mask is false."""
        return type(self)(_namespace(self.key, mask).where(mask[..., None], self.key, _INVALID))

    def oriented(self, sense: str) -> Self:
        """From the user's sign to higher-is-better, or back. Violations stay as they are."""
        return self if sense == "max" else type(self)(self.key * _NEGATION)

    def with_violation(self, violation: AnyArray) -> Self:
        """The same values with another violation, where they are valid."""
        xp = _namespace(self.key, violation)
        penalty = xp.where(self.is_valid, 0 - xp.asarray(violation, np.float32), -np.inf)
        return type(self)(xp.where(_PENALTY > 0, penalty[..., None], self.key))

    @property
    def violation(self) -> Array:
        """Zero if feasible, and infinite if invalid."""
        return 0 - self.key[..., 0]

    @property
    def is_valid(self) -> Array:
        return self.key[..., 0] > -np.inf

    @property
    def is_feasible(self) -> Array:
        return self.key[..., 0] == 0

    @property
    def exponent(self) -> Array:
        """The least e for which |value| < 2**e; `NO_EXPONENT` for zero."""
        return abs(self.key[..., 1]).astype(np.int32) + NO_EXPONENT

    @property
    def fits_float32(self) -> Array:
        return (self.key[..., 3] % 2**18 == 0) & (self.key[..., 4] == 0)

    def values(self, dtype: DTypeLike, sense: str = "max") -> Array:
        """The values in the user's sign. An invalid one is the worst infinity, or 0 as an integer."""
        own = self.oriented(sense)
        if not jnp.issubdtype(dtype, jnp.floating):
            return own._integers(np.dtype(dtype))
        wide = np.float64 if np.dtype(dtype).itemsize == 8 else np.float32
        high, middle, low = (own.key[..., 2 + k].astype(wide) * 2.0 ** (shift - 63) for k, shift in enumerate(_SHIFTS))
        fraction = low + middle + high
        worst = -np.inf if sense == "max" else np.inf
        return _namespace(own.key).where(own.is_valid, _scaled(fraction, own.exponent), worst).astype(dtype)

    def _integers(self, dtype: np.dtype) -> Array:
        xp = _namespace(self.key)
        unsigned = np.uint64 if dtype.itemsize == 8 else np.uint32
        magnitude = xp.zeros(self.exponent.shape, unsigned)
        for k in range(3):
            digit = abs(self.key[..., 2 + k]).astype(unsigned)
            shift = self.exponent - (k + 1) * _DIGIT
            magnitude |= digit << xp.maximum(shift, 0).astype(unsigned) >> xp.clip(-shift, 0, 31).astype(unsigned)
        return xp.where(self.key[..., 1] < 0, xp.negative(magnitude), magnitude).astype(dtype)

    def beats(self, other: "Outcomes") -> Array:
        """Whether each is strictly better than the other. The two broadcast."""
        a, b = self.key, other.key
        ahead = a[..., 4] > b[..., 4]
        for k in (3, 2, 1, 0):
            ahead = (a[..., k] > b[..., k]) | ((a[..., k] == b[..., k]) & ahead)
        return ahead

    def best_index(self) -> Array:
        """The place of the first of the best, in a vector of outcomes."""
        if _namespace(self.key) is np:
            return self.ranking()[0]

        def better(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
            ahead = a[KEY_LENGTH] < b[KEY_LENGTH]
            for k in reversed(range(KEY_LENGTH)):
                ahead = (a[k] > b[k]) | ((a[k] == b[k]) & ahead)
            return tuple(jnp.where(ahead, left, right) for left, right in zip(a, b, strict=True))

        columns = (*(self.key[:, k] for k in range(KEY_LENGTH)), jnp.arange(len(self), dtype=jnp.int32))
        worst = (*[np.float32(-np.inf)] * KEY_LENGTH, np.int32(len(self)))
        return lax.reduce(columns, worst, better, (0,))[KEY_LENGTH]

    def ranking(self) -> Array:
        """The places from best to worst, in a vector of outcomes. Equal ones keep their order."""
        return _namespace(self.key).lexsort(-self.key.T[::-1]).astype(np.int32)

    def minus(self, other: "Outcomes", unit: ArrayLike) -> Array:
        """(value - the other's value) / 2**unit, in float32. What the two share cancels exactly, however large."""
        top = jnp.maximum(self.exponent, other.exponent)
        mine, theirs = (side.key[..., 2:] * _power_of_two(side.exponent - top)[..., None] for side in (self, other))
        digits = mine - theirs
        total = (digits[..., 0] + digits[..., 1] * 2.0**-_DIGIT) + digits[..., 2] * 2.0 ** (-2 * _DIGIT)
        return total * _power_of_two(jnp.minimum(top - unit - _DIGIT, 80))

    def plus(self, change: Array, unit: Array) -> Self:
        """For one outcome, value + change * 2**unit. A small change to a large value is not rounded away."""
        key = jnp.asarray(self.key)
        sign = jnp.sign(key[1])
        exponent = jnp.where(sign == 0, unit, self.exponent)
        rest = change * _power_of_two(jnp.minimum(unit - exponent + _DIGIT, 80))
        # If the sum has another exponent, then the change is large, and float32 is precise enough.
        rough = jnp.asarray(Outcomes.of((key[2] + key[3] * 2.0**-_DIGIT + rest) * 2.0**-_DIGIT).key)
        rough = rough.at[1].add(jnp.sign(rough[1]) * exponent.astype(jnp.float32)).at[0].set(key[0])
        digits = []
        for digit in key[2:]:
            digits.append(sign * (digit + jnp.trunc(rest)))
            rest = (rest - jnp.trunc(rest)) * 2**_DIGIT
        for k in 2, 1:
            carry = jnp.floor(digits[k] * 2.0**-_DIGIT)
            digits[k - 1] += carry
            digits[k] -= carry * 2**_DIGIT
        same_exponent = (digits[0] >= 2 ** (_DIGIT - 1)) & (digits[0] < 2**_DIGIT)
        return type(self)(jnp.where(same_exponent, key.at[2:].set(sign * jnp.stack(digits)), rough))

    def agrees_with(self, other: "Outcomes") -> Array:
        """Whether two outcomes of one point are the same, but for the last bits of a float32 or a float64."""
        a, b = self.on_device(), other.on_device()
        single = a.fits_float32 & b.fits_float32
        whole = (a.exponent <= 24) & (a.values(jnp.float32) % 1 == 0) & (b.values(jnp.float32) % 1 == 0)
        apart = abs(a.minus(b, jnp.maximum(a.exponent, b.exponent)))
        close = apart <= jnp.where(single & ~whole, 2.0**-19, 2.0**-46)
        return close & jnp.isclose(a.violation, b.violation, rtol=1e-5, atol=0)


def _namespace(*arrays: object) -> ModuleType:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def _key_of(value: float, excess: float) -> Sequence[float]:
    is_integer = isinstance(value, numbers.Integral)
    if math.isnan(excess) or not (is_integer or math.isfinite(value)):
        return _INVALID.tolist()
    if is_integer:
        exponent = abs(int(value)).bit_length()
        mantissa = (abs(int(value)) << 3 * _DIGIT) >> exponent
    else:
        fraction, exponent = math.frexp(abs(value))
        mantissa = int(math.ldexp(fraction, 3 * _DIGIT))
    sign = int(value > 0) - int(value < 0)
    penalty = -min(max(excess, float(_FLOAT32.tiny)), float(_FLOAT32.max)) if excess > 0 else 0
    return penalty, sign * (exponent - NO_EXPONENT), *(sign * ((mantissa >> shift) % 2**_DIGIT) for shift in _SHIFTS)


def _split_float(values: Array) -> tuple[Array, list[Array]]:
    """The exponent, and the digits of the mantissa."""
    rest, exponent = jnp.frexp(abs(values).astype(jnp.float64 if values.dtype.itemsize == 8 else jnp.float32))
    digits = []
    for _ in _SHIFTS:
        digits.append(jnp.floor(rest * 2**_DIGIT))
        rest = rest * 2**_DIGIT - digits[-1]
    return exponent, digits


def _split_integer(values: Array) -> tuple[Array, list[Array]]:
    width = 64 if values.dtype.itemsize == 8 else 32
    bits = values.astype(f"uint{width}")
    magnitude = jnp.where(values < 0, -bits, bits)
    zeros = lax.clz(magnitude)
    digits = [(magnitude << zeros << (k * _DIGIT)) >> (width - _DIGIT) for k in range(3)]
    return width - zeros.astype(jnp.int32), digits


def _scaled(fraction: Array, power: Array) -> Array:
    """`ldexp`, which on a GPU is off by a rounding in float64."""
    if _namespace(fraction) is np:
        return stand_in(np.ldexp(fraction, power))
    form = np.finfo(fraction.dtype)
    for half in power // 2, power - power // 2:
        field = jnp.clip(half + form.maxexp - 1, 0, 2 * form.maxexp - 1).astype(f"i{fraction.dtype.itemsize}")
        fraction = fraction * lax.bitcast_convert_type(field << form.nmant, fraction.dtype)
    return fraction


def _power_of_two(exponent: Array) -> Array:
    return lax.bitcast_convert_type(jnp.clip(exponent + 127, 0, 254).astype(jnp.int32) << 23, jnp.float32)
