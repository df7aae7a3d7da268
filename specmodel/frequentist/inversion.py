"""Inverts a test whose p-value is noisy and expensive, by running toys only near the crossing."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from specmodel.toys.distribution import ProbabilityEstimate

MIN_SPACING_RATIO = 1.2  # at this ratio of x, a finite difference exceeds the noise
MAX_GUESS_RATIO = 1e4  # times the guess
EXACT_WIDTH, SAMPLED_WIDTH = 1e-7, 4e-3  # of the last bracket, where the p-value jumps


class Crossing(NamedTuple):
    value: float
    error: float


class _SearchPoint(NamedTuple):
    x: float
    root_log_p: float  # sqrt(-2 ln p), which is near linear in x
    error: float


def find_crossing(
    estimate_p_value: Callable[[float], ProbabilityEstimate],
    size: float,
    guess: float,
    *,
    cached_values: Iterable[float] = (),
    max_x: float = math.inf,
    tolerance: float = 0.0,
) -> Crossing | None:
    """Return the largest x up to `max_x` at which a p-value that starts near 1 falls to `size`.

    Return None if it never does. `cached_values` are values of x whose results are cached. The
    search stops at a point within two standard errors of the crossing, or within `tolerance`
    standard deviations of the fit.
    """
    target = math.sqrt(-2 * math.log(size))
    points = [
        _create_search_point(x, estimate_p_value(x))
        for x in sorted({*cached_values} or {min(guess, max_x)})
    ]
    while True:
        last_accepted = max(
            (i for i, point in enumerate(points) if point.root_log_p < target), default=-1
        )
        if last_accepted < 0:
            if points[0].x < guess / MAX_GUESS_RATIO**2:
                return Crossing(0.0, 0.0)
            x = points[0].x * min(max(target / points[0].root_log_p, 0.25), 1 / MIN_SPACING_RATIO)
        elif last_accepted == len(points) - 1:
            if points[-1].x >= min(max_x, guess * MAX_GUESS_RATIO):
                return None
            x = min(
                points[-1].x
                * max(target / max(points[-1].root_log_p, target / 4), MIN_SPACING_RATIO),
                max_x,
            )
        else:
            low, high = points[last_accepted : last_accepted + 2]
            error, width = max(low.error, high.error), high.x - low.x
            fraction = (target - low.root_log_p) / (high.root_log_p - low.root_log_p)
            residual = min(target - low.root_log_p, high.root_log_p - target)
            is_converged = residual <= (max(2 * error, tolerance) if error else EXACT_WIDTH / 10)
            if is_converged or width < (SAMPLED_WIDTH if error else EXACT_WIDTH) * high.x:
                x = low.x + fraction * width
                noise = (low.error + fraction * (high.error - low.error)) / _estimate_derivative(
                    points, x, target
                )
                return Crossing(
                    x, noise if is_converged or not error else math.hypot(noise, width / 2)
                )
            x = low.x + min(max(fraction, 0.1), 0.9) * width
        points = sorted([*points, _create_search_point(x, estimate_p_value(x))])


def _create_search_point(x: float, p_value: ProbabilityEstimate) -> _SearchPoint:
    root_log_p = math.sqrt(min(-2 * p_value.log_value, 1e4))
    return _SearchPoint(x, root_log_p, p_value.relative_error / max(root_log_p, 1.0))


def _estimate_derivative(points: list[_SearchPoint], x: float, target: float) -> float:
    """Estimate the derivative from the nearest well-separated points, or else from the origin."""
    min_ratio = math.sqrt(MIN_SPACING_RATIO)
    low = max((point for point in points if point.x * min_ratio <= x), default=points[0])
    high = min((point for point in points if point.x >= x * min_ratio), default=points[-1])
    is_usable = high.x > min_ratio * low.x and high.root_log_p > low.root_log_p
    return (high.root_log_p - low.root_log_p) / (high.x - low.x) if is_usable else target / x
