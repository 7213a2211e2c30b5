"""How long chains run when the user has not said. It goes by counted work and no clock, so a seed fixes the draws."""

import math

WARMUP = 500
_MOST_WORK = 2**35  # operations on array elements: some ten seconds of one core
_LEAST_GROWTH = 8  # allowed however dear a step is
_LONGEST_JUMP = 16
_LEAST_DRAWS = 100  # fewer cannot show whether chains have mixed
_AIM = 0.04  # for R-hat squared less one, which falls as the inverse of the length


def most_thin(step_work: int, num_chains: int, num_draws: int) -> int:
    if num_draws < _LEAST_DRAWS:
        return 1
    return max(_MOST_WORK // (step_work * num_chains * num_draws), _LEAST_GROWTH)


def longer(thin: int, rhat: float, most: int) -> int | None:
    """The next thinning to try, or None if none that is allowed has any hope."""
    needed = thin * (rhat**2 - 1) / _AIM if math.isfinite(rhat) else math.inf
    if 1.5 * thin > most or (thin > 1 and needed > _LONGEST_JUMP * most):
        return None
    return min(math.ceil(min(max(needed, 2 * thin), _LONGEST_JUMP * thin)), most)
