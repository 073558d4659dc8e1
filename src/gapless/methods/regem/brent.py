"""Brent's (1973) search for a minimum between two bounds, as in MATLAB's `fminbnd`.

SciPy's `minimize_scalar(method="bounded")` takes the same steps, but kernels cannot call it.
"""

import math
from collections.abc import Callable

from gapless.numerics.arrays import EPS
from gapless.numerics.jit import inner

_GOLDEN = (3 - math.sqrt(5)) / 2
_MOST_STEPS = 500


@inner
def minimize[T](
    f: Callable[[float, T], float], given: T, low: float, high: float, tolerance: float
) -> float:
    """A local minimum of `f(x, given)`, to within the tolerance."""
    best = second = third = low + _GOLDEN * (high - low)
    f_best = f_second = f_third = f(best, given)
    step = step_before = 0.0
    for _ in range(_MOST_STEPS):
        middle = (low + high) / 2
        least = math.sqrt(EPS) * abs(best) + tolerance / 3
        if abs(best - middle) <= 2 * least - (high - low) / 2:
            break

        # The parabola through the three best points has its vertex at best + p / q.
        r, q = (best - second) * (f_best - f_third), (best - third) * (f_best - f_second)
        p, q = (best - third) * q - (best - second) * r, 2 * (q - r)
        p, q = -p if q > 0 else p, abs(q)
        shrinks = abs(step_before) > least and abs(p) < abs(q * step_before / 2)
        # Two of the points start out equal. Fused arithmetic would leave rounding in p and q.
        if shrinks and second != third and q * (low - best) < p < q * (high - best):
            step_before, step = step, p / q
            if best + step - low < 2 * least or high - (best + step) < 2 * least:
                step = least if middle >= best else -least
        else:
            step_before = (low if best >= middle else high) - best
            step = _GOLDEN * step_before

        trial = best + (max(step, least) if step >= 0 else min(step, -least))
        f_trial = f(trial, given)
        if f_trial <= f_best:
            low, high = (best, high) if trial >= best else (low, best)
            best, second, third = trial, best, second
            f_best, f_second, f_third = f_trial, f_best, f_second
            continue
        low, high = (trial, high) if trial < best else (low, trial)
        if f_trial <= f_second or second == best:
            second, third, f_second, f_third = trial, second, f_trial, f_second
        elif f_trial <= f_third or third == best or third == second:  # noqa: SIM109
            third, f_third = trial, f_trial
    return best
