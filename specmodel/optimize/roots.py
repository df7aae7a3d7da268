"""Root finding for an increasing function with a known derivative and costly evaluations."""

import math
from collections.abc import Callable

from specmodel.errors import ConvergenceError

MAX_STEPS = 200
MAX_GUESS_RATIO = 1e12  # times the first guess
PRECISION = 3e-4


def find_root(
    function: Callable[[float], tuple[float, float]], guess: float, max_x: float = math.inf
) -> float | None:
    """Return the root in (0, `max_x`] of a function that is negative at 0, or None.

    It uses Newton's method in a bracket. The function should be nearly linear, and of order
    1.
    """
    lower, upper, x, previous_residual = 0.0, math.inf, min(guess, max_x), math.inf
    log_derivatives = [0.0, 0.0]  # |df / d ln x| at each point so far
    for _ in range(MAX_STEPS):
        value, derivative = function(x)
        log_derivatives.append(abs(x * derivative))
        is_plateau = (
            upper == math.inf
            and log_derivatives[-3] > log_derivatives[-2] > log_derivatives[-1] < -1e-3 * value
        )
        if value < 0 and (
            x >= max_x or x > MAX_GUESS_RATIO * guess or (is_plateau and x > 100 * guess)
        ):
            return None
        lower, upper = (x, upper) if value < 0 else (lower, x)
        next_x = x - value / derivative if 0 < derivative < math.inf else math.nan
        # The last step is not checked by a fit: its error is of the order of its square.
        is_converged = abs(value) < PRECISION and abs(next_x - x) < PRECISION * x
        if is_converged and lower <= next_x <= min(upper, max_x):
            return next_x
        if upper - lower < 1e-9 * upper or upper < guess / MAX_GUESS_RATIO:
            return lower
        if upper == math.inf:
            next_x = min(next_x if next_x > x else 4 * x, 100 * x, max_x)
        elif not lower < next_x < upper or abs(value) > 0.7 * previous_residual:
            next_x = (lower + upper) / 2 if upper < 10 * lower else max(2 * lower, upper / 4)
        x, previous_residual = next_x, abs(value)
    raise ConvergenceError(
        "the search for a threshold crossing did not converge; inspect the profile with `scan`."
    )
