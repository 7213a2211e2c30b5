"""What every problem offers."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbsa.core.checks import is_traced
from jbsa.core.platform import under_trace
from jbsa.core.pytrees import lenient, pytree, static
from jbsa.mcmc.target import Target
from jbsa.problems.exact import NeedsX64
from jbsa.problems.precision import X64, available
from jbsa.space.space import Space

SENSES = ("max", "min")
T = TypeVar("T")
P = ParamSpec("P")


@pytree
class Problem:
    """A function of `n` bits with a sense, as a callable pytree.

    Attributes:
        n: The number of variables.
        space: Their `Space`, unless they are plain bits.
        sense: "max" or "min".
        optimum: The best value, where it is known.
        format: The file format that the problem was read from, if any.
        x64: What 64-bit types do for its values.
    """

    n: int = static()
    space: Space | None = static(default=None)
    sense: str = static(default="max")
    optimum: Array | None = None
    format: str | None = static(default=None)
    x64: X64 = static(default=X64.NEEDLESS)

    def __call__(self, x: Any) -> Array:
        """The value of one point, or of each along the leading axes."""
        return self.at(self._indices(x))

    @lenient
    def at(self, indices: Array) -> Array:
        """The same for checked indices, in the space's own type."""
        return self.precisely(lambda problem: problem._value(indices), indices)

    @lenient
    def violation(self, x: Any) -> Array:
        """How many hard constraints `x` breaks; zero if it is feasible."""
        return self._violation(self._indices(x))

    @property
    def bound(self) -> Array | None:
        """A value that no point beats, so that a search which reaches it may stop."""
        return self.optimum

    @property
    def domain(self) -> Space:
        return self.space or Space(self.n)

    @property
    def is_constrained(self) -> bool:
        """Whether it has known terms that must hold."""
        return False

    @property
    def flips_connect(self) -> bool:
        """Whether single changes are sure to lead from any feasible point to any other."""
        return True

    @property
    def sweep_work(self) -> int:
        """Roughly, the operations in one sweep of one chain; zero if the terms are not known."""
        return 0

    def target(self, rough: bool = False) -> Target:
        """Its terms as something to raise, for sweeps. A `rough` target may round its weights to be quicker."""
        raise NotImplementedError

    def incidences(self) -> tuple[Any, Any] | None:
        """Of a sparse target on bits, in the order of its details: the move and the term of each."""
        return None

    def repaired(self, x: Array) -> Array:
        """From random points, ones that its target can start at."""
        return x

    def restating(self) -> dict[str, Any]:
        """The fields of a `Restated` of it."""
        return {"whole": self, **{name: getattr(self, name) for name in ("n", "space", "sense", "x64")}}

    @property
    def sign(self) -> int:
        return 1 if self.sense == "max" else -1

    def precision(self, *args: Any) -> contextlib.AbstractContextManager[Any]:
        """A context with the types that its values need. `args` are whatever else may be traced.

        Raises:
            NeedsX64: If only 64 bits will do, and a trace has them turned off or has rounded the data.
        """
        if not self.x64:
            return contextlib.nullcontext()
        whole = any(getattr(leaf, "itemsize", 0) == 8 for leaf in jax.tree.leaves(self))
        if whole and (jax.enable_x64.value or not under_trace(self, args)):
            return jax.enable_x64(True)
        if self.x64 == X64.NEEDED:
            raise NeedsX64(
                "this problem's values do not fit in 32 bits, and it was passed through a JAX transformation that has "
                "no more. Call jbsa.solve or the problem outside jit, or set JAX_ENABLE_X64=1 in the environment, or "
                'call jax.config.update("jax_enable_x64", True) first'
            )
        return contextlib.nullcontext()

    def on_device(self) -> Any:
        """With every leaf a JAX array, in the types that are on at present."""

        def moved(leaf: Any) -> Any:
            # JAX remembers its own conversion of a NumPy array, even after x64 is switched.
            in_numpy = isinstance(leaf, np.ndarray)
            return jax.device_put(leaf.astype(available(leaf.dtype), copy=False)) if in_numpy else leaf

        return jax.tree.map(moved, self)

    def precisely(self, compute: Callable[[Any], T], *args: Any) -> T:
        """`compute(problem)` with the right types. 64-bit results come in NumPy if JAX would go on to round them."""
        if not self.x64:
            return compute(self)
        outside = jax.enable_x64.value
        with self.precision(*args):
            results = compute(self.on_device())
            if jax.enable_x64.value == outside:
                return results
            return jax.tree.map(lambda leaf: np.asarray(leaf)[()] if leaf.itemsize == 8 else leaf, results)

    @lenient
    def _indices(self, x: Any) -> Array:
        space = self.space
        if space is not None and space.form == "indices":
            rows = jnp.asarray(x) if is_traced(x) else np.asarray(x)
            flat = rows.reshape(-1, rows.shape[-1]) if rows.ndim > 2 else rows
            return jnp.asarray(space.encode(flat, "x")).reshape(rows.shape)
        if space is not None:
            if is_traced(x) or (isinstance(x, dict) and all(isinstance(cell, Array) for cell in x.values())):
                return space.from_traced_form(x)
            indices = jnp.asarray(space.encode(x, "x", traced_form=True))
            return indices[0] if space.is_one_row(x) else indices
        bits = jnp.asarray(x)
        if bits.shape[-1:] != (self.n,):
            raise ValueError(f"x must have shape (..., {self.n}), not {bits.shape}")
        return bits.astype(bool)

    def _value(self, x: Array) -> Array:
        raise NotImplementedError

    def _violation(self, x: Array) -> Array:
        return jnp.zeros(x.shape[:-1], jnp.int32)


@pytree
class Restated(Problem):
    """The values of `whole`, with a target that moves otherwise."""

    whole: Problem

    @property
    def bound(self) -> Array | None:
        return self.whole.bound

    @property
    def is_constrained(self) -> bool:
        return self.whole.is_constrained

    def _value(self, x: Array) -> Array:
        return self.whole.at(x)

    def _violation(self, x: Array) -> Array:
        return self.whole._violation(x)


def in_its_precision(fun: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function of a `Problem` or a callable, so that a problem has the types that its values need."""

    @functools.wraps(fun)
    def wrapped(*args: P.args, **options: P.kwargs) -> T:
        problem = next((given for given in (*args, *options.values()) if isinstance(given, Problem)), None)
        with contextlib.nullcontext() if problem is None else problem.precision(args, options):
            return fun(*args, **options)

    return wrapped


def checked(problem: Any, advice: str = "") -> Problem:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {problem!r:.80}{advice}")
    return problem


def with_terms(problem: Problem, purpose: str) -> Problem:
    """Refuse anything but a problem whose terms are known."""
    if not checked(problem).sweep_work:
        raise ValueError(
            f"{purpose} needs a problem whose terms are known: Max-Cut, QUBO, Ising, MaxSAT or hyperedge_sum"
        )
    return problem
