"""What `sample` returns."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from jbsa.core.extras import require
from jbsa.sampling import diagnostics

MAX_RHAT = 1.05
MIN_ESS = 100


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Draws, with diagnostics that are computed on first use. Printing it gives the summary.

    Attributes:
        draws: bool (chain, draw, n).
        values: (chain, draw): the function at each draw, in its own sign and without beta.
        acceptance: For each chain, the share of its evaluated candidates that it accepted after warm-up.
        nfev: The number of evaluations, warm-up included.
    """

    draws: np.ndarray
    values: np.ndarray
    acceptance: np.ndarray
    nfev: int

    @cached_property
    def marginals(self) -> np.ndarray:
        """The share of draws in which each bit is one."""
        return self.draws.mean((0, 1))

    @property
    def frozen(self) -> np.ndarray:
        """Whether each bit has one value in all draws. It may be nearly certain, or stuck."""
        return (self.marginals == 0) | (self.marginals == 1)

    @cached_property
    def rhat(self) -> np.ndarray:
        """The split R-hat of each bit; NaN if it is frozen."""
        return diagnostics.rhat(self.draws)

    @cached_property
    def ess(self) -> np.ndarray:
        """The effective sample size of each bit; NaN if it is frozen."""
        return diagnostics.ess(self.draws)

    @cached_property
    def _worst(self) -> tuple[float, float]:
        """The largest R-hat and least ESS. The values count too, since they show modes that no one bit does."""
        series = diagnostics.normal_scores(self.values)[..., None]
        rhats, sizes = np.append(self.rhat, diagnostics.rhat(series)), np.append(self.ess, diagnostics.ess(series))
        return float(np.fmax.reduce(rhats)), float(np.fmin.reduce(sizes))

    @property
    def mixed(self) -> bool:
        """Whether the values and every bit that moved have R-hat at most 1.05 and ESS at least 100."""
        return self._worst[0] <= MAX_RHAT and self._worst[1] >= MIN_ESS

    @property
    def message(self) -> str:
        """Whether the draws can be trusted, in words."""
        frozen = int(self.frozen.sum())
        if self.draws.shape[1] < diagnostics.MIN_DRAWS:
            return "There are too few draws to tell whether the chains have mixed."
        if frozen == self.draws.shape[2]:
            return "The chains have NOT mixed, unless one string holds nearly all the mass: every bit is frozen."
        figures = f"largest R-hat {self._worst[0]:.3f}, least ESS {self._worst[1]:,.0f}"
        verdict = f"The chains agree ({figures})."
        if not self.mixed:
            verdict = (
                f"The chains have NOT mixed ({figures}), so do not trust these draws. "
                "Raise the warm-up and the thinning, or try tempering."
            )
        return verdict + (f" Frozen bits: {frozen:,}. They never moved: nearly certain, or stuck." if frozen else "")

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
        lines = [
            f"{chains:,} chains, {length:,} draws each, {n:,} bits, {self.nfev:,} evaluations, "
            f"acceptance {self.acceptance.mean():.3f}",
            self.message,
            f"{'bit':>7}{'marginal':>10}{'R-hat':>10}{'ESS':>10}",
        ]
        listed = self.frozen[:max_bits]
        for bit, frozen in enumerate(listed):
            figures = f"{'frozen':>10}" if frozen else f"{self.rhat[bit]:10.3f}{self.ess[bit]:10,.0f}"
            lines.append(f"{bit:7}{self.marginals[bit]:10.3f}{figures}")
        return "\n".join(lines + ([f"    ... and {n - len(listed):,} more"] if len(listed) < n else []))

    def __repr__(self) -> str:
        return self.summary()

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` for arviz, with `x` (chain, draw, bit) as 0 and 1, and `value` (chain, draw).

        Example:
            >>> Samples(np.zeros((2, 4, 3), bool), np.zeros((2, 4)), np.zeros(2), 10).to_xarray().x.dims
            ('chain', 'draw', 'bit')
        """
        xarray = require("xarray", "xarray")
        axes = ("chain", "draw", "bit")
        coords = {axis: np.arange(size) for axis, size in zip(axes, self.draws.shape, strict=True)}
        # Integers, since arviz subtracts draws from each other.
        return xarray.Dataset({"x": (axes, self.draws.astype(np.int8)), "value": (axes[:2], self.values)}, coords)
