"""What `sample` returns."""

import dataclasses
import functools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jbsa.core.checks import is_traced
from jbsa.core.extras import require
from jbsa.core.pytrees import static
from jbsa.mcmc import diagnostics
from jbsa.space.space import Space

MAX_RHAT = 1.05
MIN_ESS = 100


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Draws, with diagnostics that are computed on first use. Printing it gives the summary.

    Attributes:
        draws: (chain, draw, n): Booleans, or int32 indices over a `Space`.
        values: (chain, draw): the function at each draw, in its own sign and without beta.
        acceptance: For each chain, the share of its evaluated candidates that it accepted after warm-up.
        nfev: The number of evaluations, warm-up included. A sweep counts as one.
        method: The method that made the draws.
        thin: The steps from one draw to the next.
        space: The `Space`, unless the variables are plain bits.
    """

    draws: np.ndarray
    values: np.ndarray
    acceptance: np.ndarray
    nfev: int
    method: str = static(default="")
    thin: int = static(default=1)
    space: Space | None = dataclasses.field(default=None, metadata={"static": True})

    @cached_property
    def marginals(self) -> np.ndarray:
        """The share of draws in which each bit is one. Over a `Space`: (n, values), the share of each value."""
        if self.space is None:
            return self.draws.mean((-3, -2))
        xp = self.draws.__array_namespace__()
        return xp.stack([(self.draws == value).mean((-3, -2)) for value in range(self.space.sizes.max())], axis=-1)

    @cached_property
    def frozen(self) -> np.ndarray:
        """Whether each variable has one value in all draws. It may be nearly certain, or stuck."""
        return (self.draws == self.draws[..., :1, :1, :]).all((-3, -2))

    @cached_property
    def rhat(self) -> np.ndarray:
        """The split R-hat of each variable, at its worst value; NaN if it is frozen."""
        return functools.reduce(np.fmax, map(diagnostics.rhat, self._indicators()))

    @cached_property
    def ess(self) -> np.ndarray:
        """The effective sample size of each variable, at its worst value; NaN if it is frozen."""
        return functools.reduce(np.fmin, map(diagnostics.ess, self._indicators()))

    def _indicators(self) -> Iterator[np.ndarray]:
        draws = np.asarray(self.draws)
        if draws.ndim != 3:
            raise ValueError("diagnostics are for one call; index these vmapped samples with jax.tree.map first")
        return iter([draws]) if self.space is None else (draws == value for value in range(self.space.sizes.max()))

    @cached_property
    def _ranked_values(self) -> np.ndarray:
        """They count too, since they show modes that no one variable does."""
        return diagnostics.normal_scores(np.asarray(self.values))[..., None]

    @cached_property
    def largest_rhat(self) -> float:
        return float(np.fmax.reduce(np.append(self.rhat, diagnostics.rhat(self._ranked_values))))

    @cached_property
    def least_ess(self) -> float:
        return float(np.fmin.reduce(np.append(self.ess, diagnostics.ess(self._ranked_values))))

    @property
    def mixed(self) -> bool:
        """Whether the draws are exact, or the values and all that moved have R-hat <= 1.05 and ESS >= 100."""
        return self.method == "exact" or (self.largest_rhat <= MAX_RHAT and self.least_ess >= MIN_ESS)

    @property
    def message(self) -> str:
        """Whether the draws can be trusted, in words."""
        frozen = int(self.frozen.sum())
        if self.method == "exact":
            return "The draws are exact and independent: every point was evaluated."
        if self.draws.shape[1] < diagnostics.MIN_DRAWS:
            return "There are too few draws to tell whether the chains have mixed."
        if frozen == self.draws.shape[2]:
            return "The chains have NOT mixed, unless one string holds nearly all the mass: every bit is frozen."
        figures = f"largest R-hat {self.largest_rhat:.3f}, least ESS {self.least_ess:,.0f}"
        verdict = f"The chains agree ({figures})."
        if not self.mixed:
            verdict = (
                f"The chains have NOT mixed ({figures}), so do not trust these draws. "
                "Raise the warm-up and the thinning, or try tempering."
            )
        note = f" Frozen {self._noun}s: {frozen:,}. They never moved: clamped, nearly certain, or stuck."
        return verdict + note * bool(frozen)

    @property
    def _noun(self) -> str:
        return "bit" if self.space is None else "variable"

    def summary(self, max_bits: int | None = 20) -> str:
        """A table of marginals, R-hat and ESS, under the acceptance rate and the verdict.

        Args:
            max_bits: List at most this many bits; all if None.

        Example:
            >>> draws = np.array([[[False], [False], [False], [False]]])
            >>> print(Samples(draws, np.zeros((1, 4)), np.zeros(1), 5).summary().splitlines()[-1])
                  0     0.000    frozen
        """
        chains, length, n = self.draws.shape
        noun = self._noun
        how = f", method {self.method}, thin {self.thin:,}" if self.method else ""
        lines = [
            f"{chains:,} chains, {length:,} draws each, {n:,} {noun}s, {self.nfev:,} evaluations, "
            f"acceptance {self.acceptance.mean():.3f}{how}",
            self.message,
            f"{noun:>7}{'marginal':>10}{'R-hat':>10}{'ESS':>10}" + "  likeliest" * (self.space is not None),
        ]
        listed = self.frozen[:max_bits]
        for v, frozen in enumerate(listed):
            figures = f"{'frozen':>10}" if frozen else f"{self.rhat[v]:10.3f}{self.ess[v]:10,.0f}"
            name, shares = v if self.space is None else self.space.names[v], self.marginals[v]
            label = "" if self.space is None else f"  {self.space.labels[v][int(shares.argmax())]}"
            lines.append(f"{name!s:>{len(noun) if self.space else 7}}{shares.max():10.3f}{figures}{label}")
        return "\n".join(lines + ([f"    ... and {n - len(listed):,} more"] if len(listed) < n else []))

    def __repr__(self) -> str:
        plain = isinstance(self.draws, np.ndarray | jax.Array) and self.draws.ndim == 3 and not is_traced(self.draws)
        return self.summary() if plain else f"Samples(draws={self.draws!r:.80}, method={self.method!r})"

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` for arviz, with `x` (chain, draw, bit) as integers, and `value` (chain, draw).

        Example:
            >>> Samples(np.zeros((2, 4, 3), bool), np.zeros((2, 4)), np.zeros(2), 10).to_xarray().x.dims
            ('chain', 'draw', 'bit')
        """
        xarray = require("xarray", "xarray")
        axes = ("chain", "draw", "bit")
        coords = {axis: np.arange(size) for axis, size in zip(axes, self.draws.shape, strict=True)}
        # Integers, since arviz subtracts draws from each other.
        return xarray.Dataset(
            {
                "x": (axes, np.asarray(self.draws, np.int32 if self.space else np.int8)),
                "value": (axes[:2], self.values),
            },
            coords,
        )
