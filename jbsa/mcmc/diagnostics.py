"""Split R-hat and effective sample size, for series of shape (chain, draw, variable)."""

from collections.abc import Callable

import numpy as np
import scipy.fft
import scipy.special
import scipy.stats

MIN_DRAWS = 4
_BLOCK = 2**21


def rhat(draws: np.ndarray) -> np.ndarray:
    """The split R-hat of each variable: near 1 if the halves of all chains agree.

    Args:
        draws: Of shape (chain, draw, variable).

    Returns:
        NaN for a variable that never varies, and infinity if chains are stuck at different values.

    Example:
        >>> rhat(np.array([[[0, 1]] * 4, [[1, 1]] * 4])).tolist()
        [inf, nan]
    """
    if draws.dtype != bool or draws.shape[1] < MIN_DRAWS:
        return _by_blocks(_rhat, draws)
    # The variance of a bit follows from its mean, which is far quicker to find.
    half = draws.shape[1] // 2
    means = (
        np.concatenate([part.view(np.uint8).sum(1, dtype=np.uint32) for part in (draws[:, :half], draws[:, -half:])])
        / half
    )
    spread = (means * (1 - means)).mean(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt((spread + means.var(0, ddof=1)) / (spread * half / (half - 1)))


def ess(draws: np.ndarray) -> np.ndarray:
    """The effective sample size of each variable's mean, by Geyer's initial monotone sequence over split chains.

    Args:
        draws: Of shape (chain, draw, variable).

    Returns:
        NaN for a variable that never varies.

    Example:
        >>> bool(3000 < ess(np.random.default_rng(0).random((4, 1000, 1)) < 0.5)[0] < 5000)
        True
    """
    return _by_blocks(_ess, draws)


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Ranks as normal quantiles, on which the diagnostics do not depend on scale, offset or tails."""
    ranks = np.unique(values, return_inverse=True)[1]  # exact for large integers too
    return scipy.special.ndtri((scipy.stats.rankdata(ranks) - 0.375) / (values.size + 0.25)).reshape(values.shape)


def _by_blocks(statistic: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """A few variables at a time, since their floats take far more room than their bits."""
    chains, length, count = draws.shape
    result, half, width = np.full(count, np.nan), length // 2, max(1, _BLOCK // (chains * length))
    for at in range(0, count if length >= MIN_DRAWS else 0, width):
        block = np.moveaxis(draws[..., at : at + width], 2, 0)
        halves = np.concatenate([block[..., :half], block[..., -half:]], 1).astype(float, order="C")
        varies = np.ptp(halves, axis=(1, 2)) > 0
        result[at : at + width][varies] = statistic(halves[varies])
    return result


def _variances(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within chains, and the estimate that adds the spread between them."""
    within = (halves - halves[..., :1]).var(2, ddof=1).mean(1)
    return within, within * (1 - 1 / halves.shape[2]) + halves.mean(2).var(1, ddof=1)


def _rhat(halves: np.ndarray) -> np.ndarray:
    within, total = _variances(halves)
    with np.errstate(divide="ignore"):
        return np.sqrt(total / within)


def _ess(halves: np.ndarray) -> np.ndarray:
    _, chains, length = halves.shape
    within, total = _variances(halves)
    size = scipy.fft.next_fast_len(2 * length, real=True)
    power = (abs(scipy.fft.rfft(halves - halves.mean(2, keepdims=True), size)) ** 2).mean(1)
    rho = 1 - (within[:, None] - scipy.fft.irfft(power, size)[:, :length] / length) / total[:, None]
    rho[:, 0] = 1
    pairs = rho[:, : length - 1 : 2] + rho[:, 1::2]
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0), 1).sum(1) - 1
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
