"""Keeps the result of a fit inside the domain where no density is negative.

The kernels minimize a continuation of the likelihood beyond that domain. A minimum inside it
stands as it is, and one outside it is the start of a constrained minimization.
"""

import math
from collections.abc import Callable

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.engine import MINIMUM_RESOLUTION
from specmodel.likelihood.function_term import Bounds
from specmodel.optimize.minimum import Minimum
lazy from specmodel.likelihood.density_domain import DensityDomain
lazy from specmodel.optimize.density_edge import minimize_within_domain

MIN_DISTINCT_DIFFERENCE = 1e-4  # of the values of two constrained minima


def is_in_domain(likelihood: Likelihood, point: Floats) -> bool:
    return not likelihood.data.external or DensityDomain(likelihood).contains(point)


def restrict_to_domain(
    likelihood: Likelihood,
    relaxed: Minimum,
    start: Floats,
    bounds: Bounds,
    tolerance: float,
    search_again: Callable[[Floats, Bounds], Minimum] | None,
) -> Minimum:
    """Return the constrained minimum, given the kernels' minimum `relaxed` from `start`.

    `search_again` repeats the kernels' global search; it is None for a local fit.
    """
    if not likelihood.data.external:
        return relaxed
    domain = DensityDomain(likelihood)
    if domain.contains(relaxed.point):
        if not relaxed.other_minima:
            return relaxed
        return relaxed._replace(other_minima=tuple(filter(domain.contains, relaxed.other_minima)))
    best = relaxed._replace(value=math.inf, converged=False, other_minima=())
    if np.array_equal(*bounds):
        return best
    starts = [relaxed.point] * relaxed.converged + [start]
    starts += [] if start is likelihood.start else [likelihood.start]
    hints, minima = likelihood.hints, []
    is_multimodal = search_again is not None and bool(len(hints.peaks) or len(hints.restarts))
    for point in starts:
        minima.append(minimize_within_domain(likelihood, point, bounds, tolerance))
        if minima[-1].converged:
            break
    if search_again is not None and is_multimodal:
        points = [
            *relaxed.other_minima,
            *_search_positive_peaks(likelihood, start, bounds, search_again),
        ]
        minima += [minimize_within_domain(likelihood, point, bounds, tolerance) for point in points]
    return _select_lowest(minima)


def _search_positive_peaks(
    likelihood: Likelihood,
    start: Floats,
    bounds: Bounds,
    search_again: Callable[[Floats, Bounds], Minimum],
) -> list[Floats]:
    """Return the best fit with no negative peak, which a deficit outside the domain can hide."""
    amplitudes = np.unique(likelihood.hints.peaks["amplitude_parameter"])
    lower, upper = bounds[0].copy(), bounds[1]
    signed = [i for i in amplitudes.tolist() if i >= 0 and lower[i] < 0 < upper[i]]
    if not signed:
        return []
    lower[signed] = 0.0
    return [search_again(start, (lower, upper)).point]


def _select_lowest(minima: list[Minimum]) -> Minimum:
    """Return the lowest of `minima`, with the distinct converged ones as its other minima."""
    minima.sort(key=lambda minimum: minimum.value - MINIMUM_RESOLUTION * minimum.converged)
    previous_value, others = minima[0].value, []
    for minimum in minima[1:]:
        if minimum.converged and minimum.value > previous_value + MIN_DISTINCT_DIFFERENCE:
            others.append(minimum.point)
            previous_value = minimum.value
    return minima[0]._replace(other_minima=tuple(others))
