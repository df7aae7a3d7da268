"""Terms and parameters that have no effect on the likelihood.

A parameter can cancel, like the constant factor of a normalised density. Its derivatives are then
rounding errors. Those look like the derivatives of a parameter in very small units, but they do not
predict the gradient at another point.
"""

import math

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.protocols import Evaluator

#: A parameter x is probed only if x**2 times its second derivative is below this.
MAX_RELATIVE_CURVATURE = 1e-6
PROBE_STEP = 1e-3  # in standard deviations, which changes a true value by 5e-7
MAX_PROBE_CHANGE = 1e-8


def find_empty_terms(likelihood: Likelihood, point: Floats) -> NDArray[np.bool_]:
    """The terms whose means are zero at `point`, and stay so when floating parameters move."""
    is_empty = likelihood.compute_means(point) == 0
    if is_empty.any():
        distinct_factors = np.sqrt(
            np.arange(2, len(point) + 2) / len(point)
        )  # so that no effects cancel
        step = 0.3 * distinct_factors * np.where(point == 0, 1.0, point) * ~likelihood.fixed
        for factor in (1.0, -1.0, 1e40, -1e40):  # a parameter may be zero only up to rounding
            is_empty &= ~(likelihood.compute_means(point + factor * step) > 0)
    return is_empty


def find_unconstrained_parameters(likelihood: Likelihood) -> NDArray[np.bool_]:
    """The floating parameters without a constraint term: only they can lie in a flat direction."""
    is_unconstrained = ~likelihood.fixed
    is_unconstrained[likelihood.hints.constrained_indices] = False
    return is_unconstrained


def find_inert_parameters(
    likelihood: Likelihood, evaluator: Evaluator, point: Floats, gradient: Floats, diagonal: Floats
) -> list[int]:
    """Return the indices of the parameters that cancel in the likelihood.

    `gradient` and the Hessian's `diagonal` must be evaluated at `point`.
    """
    if not likelihood.hints.can_cancel_parameters:
        return []  # only formulas and densities can cancel a parameter
    with np.errstate(all="ignore"):
        has_low_curvature = np.abs(diagonal) * point**2 < MAX_RELATIVE_CURVATURE
    is_candidate = has_low_curvature & (diagonal != 0) & find_unconstrained_parameters(likelihood)
    return [
        index
        for index in np.flatnonzero(is_candidate).tolist()
        if _is_inert(likelihood, evaluator, point, index, gradient[index], diagonal[index])
    ]


def _is_inert(
    likelihood: Likelihood,
    evaluator: Evaluator,
    point: Floats,
    index: int,
    derivative: float,
    second_derivative: float,
) -> bool:
    lower_distance, upper_distance = (
        point[index] - likelihood.lower[index],
        likelihood.upper[index] - point[index],
    )
    step = min(
        PROBE_STEP / math.sqrt(abs(second_derivative)), max(lower_distance, upper_distance) / 2
    )
    shifted_point = point.copy()
    for _ in range(6):
        shifted_point[index] = point[index] + (step if upper_distance >= lower_distance else -step)
        if evaluator.evaluate(shifted_point) < math.inf:
            change = evaluator.gradient[index] - derivative
            expected = second_derivative * (shifted_point[index] - point[index])
            is_predicted = abs(change - expected) <= 0.01 * abs(expected)
            return bool(abs(change) * step < MAX_PROBE_CHANGE and not is_predicted)
        step *= 1e-2
    return False
