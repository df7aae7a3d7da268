"""Gauss-Newton least squares for small systems whose start values may have any scale.

SciPy's solvers take their difference steps and trust regions from the start values, so they stop
at a start value that is many orders of magnitude from the solution.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Residuals = Callable[[Floats], Floats]

#: Solutions are rounded to this many digits, so that a solution of 1 or 0 is exact.
_SIGNIFICANT_DIGITS = 14
#: Singular values and null-vector components of the normalised Jacobian below this are zero.
_RANK_TOLERANCE = 1e-6
_RELATIVE_STEP = 1e-6
#: A difference of residuals below this fraction of their size is dominated by rounding.
_MIN_RELATIVE_DIFFERENCE = 1e-8
_MAX_ITERATIONS = 200
_MAX_STEP_CHANGES = 100


def solve_least_squares(
    compute_residuals: Residuals, start: Floats, lower: Floats, upper: Floats
) -> Floats:
    """Minimise the sum of squared residuals within the bounds.

    A component that the residuals do not determine keeps its `start` value.
    """
    point, residuals = start, compute_residuals(start)
    for _ in range(_MAX_ITERATIONS):
        columns = [
            _compute_difference_quotient(compute_residuals, point, residuals, i)
            for i in range(len(start))
        ]
        norms = np.linalg.norm(columns, axis=1)
        widths = 1 / np.where(norms > 0, norms, 1.0)
        jacobian = np.transpose(columns) * widths
        step = widths * np.linalg.lstsq(jacobian, -residuals, rcond=_RANK_TOLERANCE)[0]
        for halving_count in range(_MAX_STEP_CHANGES):
            trial = np.clip(point + step / 2**halving_count, lower, upper)
            if (
                trial_residuals := compute_residuals(trial)
            ) @ trial_residuals < residuals @ residuals:
                point, residuals = trial, trial_residuals
                break
        else:
            break
    _, singular_values, directions = np.linalg.svd(jacobian)
    null_space = directions[np.count_nonzero(singular_values > _RANK_TOLERANCE) :]
    is_determined = np.linalg.norm(null_space, axis=0) < _RANK_TOLERANCE
    rounded = [_round_solution(*pair) for pair in zip(point, widths, strict=True)]
    return np.where(is_determined, np.clip(rounded, lower, upper), start)


def _compute_difference_quotient(
    compute_residuals: Residuals, point: Floats, residuals: Floats, index: int
) -> Floats:
    """Return a one-sided difference quotient, with a step that grows until it exceeds rounding."""
    step = _RELATIVE_STEP * (abs(point[index]) or 1.0)
    for _ in range(_MAX_STEP_CHANGES // 4):
        for signed_step in (step, -step):
            shifted = point.copy()
            shifted[index] += signed_step
            difference = compute_residuals(shifted) - residuals
            is_resolved = np.abs(difference) > _MIN_RELATIVE_DIFFERENCE * (np.abs(residuals) + 1)
            if np.isfinite(difference).all() and is_resolved.any():
                return difference / (shifted[index] - point[index])
        step *= 100
    return np.zeros_like(residuals)


def _round_solution(value: float, width: float) -> float:
    magnitude = math.floor(math.log10(max(abs(value), width)))
    return round(float(value), _SIGNIFICANT_DIGITS - 1 - magnitude) + 0.0
