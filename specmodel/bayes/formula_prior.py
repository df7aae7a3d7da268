"""Computes the mass, quantiles and peaks of a formula prior numerically."""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from scipy.integrate import quad
from scipy.optimize import bisect, minimize_scalar
from scipy.signal import find_peaks

from specmodel._utils.array_types import Floats
from specmodel.bayes.prior_mass import QUANTILE_LEVELS, PriorMass
from specmodel.errors import AnalysisError
from specmodel.expressions import parse_formula

DECADE_COUNT = 30  # over which a formula is integrated, to each side of the parameter's value
MAX_PEAKS = 8
MAX_DISCONTINUITIES = 100

Function = Callable[[float], float]


def integrate_formula(name: str, text: str, lower: float, upper: float, start: float) -> PriorMass:
    """Integrate decade by decade away from the ends, the start value and each peak."""
    parsed, unit = parse_formula(text), abs(start) or 1.0

    def evaluate_density(value: float) -> float:
        height = parsed.evaluate({name: value})
        if height < 0:
            raise AnalysisError(
                f"the prior of {name!r} is {height:.3g} at {value:.6g}, but a density cannot be "
                "negative. Change its formula, or narrow the parameter's range."
            )
        return height if math.isfinite(height) else 0.0

    def is_defined(value: float) -> bool:
        return not (
            math.isnan(parsed.evaluate({name: value})) or parsed.has_overflow({name: value})
        )

    def integrate_interval(first: float, second: float) -> float:
        with warnings.catch_warnings(action="ignore"):  # raised for intervals of negligible mass
            return abs(quad(evaluate_density, first, second, epsabs=0, epsrel=1e-8)[0])

    def list_decade_steps(anchor: float) -> Floats:
        steps = unit * 10.0 ** np.arange(-DECADE_COUNT, DECADE_COUNT + 1)
        return steps[steps > 1e-12 * abs(anchor)]

    scan = _scan_density(evaluate_density, lower, upper, start)
    peaks = _find_density_peaks(evaluate_density, *scan)
    anchors = [point for point in (lower, start, upper, *peaks) if math.isfinite(point)]
    edges = np.concatenate(
        [
            location + sign * list_decade_steps(location)
            for location in anchors
            for sign in (-1, 0, 1)
        ]
    )
    edges = np.unique([*edges.clip(lower, upper), *_iter_discontinuities(evaluate_density, *scan)])
    cumulative_mass = np.cumsum(
        [0.0, *(integrate_interval(*cell) for cell in pairwise(edges.tolist()))]
    )
    divergent_ends = []
    for end, inward in ((lower, 1), (upper, -1)):
        if math.isfinite(end):
            outer, middle, inner = (end + inward * list_decade_steps(end)[:3]).clip(lower, upper)
        else:  # use the last decades in which the formula does not overflow
            tail_points = (start - inward * list_decade_steps(start)).tolist()
            defined = [location for location in tail_points if is_defined(location)]
            inner, middle, outer = ([start] * 3 + defined)[-3:]
        if integrate_interval(middle, outer) > max(
            0.9 * integrate_interval(inner, middle), 1e-9 * cumulative_mass[-1]
        ):
            divergent_ends.append(end)
    quantiles = (
        ()
        if divergent_ends
        else np.interp(QUANTILE_LEVELS * cumulative_mass[-1], cumulative_mass, edges)
    )
    return PriorMass(cumulative_mass[-1], tuple(divergent_ends), tuple(quantiles), peaks)


def _scan_density(
    density: Function, lower: float, upper: float, start: float
) -> tuple[Floats, Floats]:
    steps = (abs(start) or 1.0) * np.logspace(-4, 6, 1500)
    uniform_grid = np.linspace(lower, upper, 1000) if upper - lower < math.inf else np.zeros(0)
    grid = np.unique(
        np.concatenate([start - steps, start + steps, uniform_grid]).clip(lower, upper)
    )
    heights = np.empty(len(grid))
    for i in np.argsort(np.abs(grid - start)):  # so that an error names a value near the start
        heights[i] = density(grid.item(i))
    return grid, heights


def _iter_discontinuities(density: Function, grid: Floats, heights: Floats) -> Iterator[float]:
    """Yield the discontinuities, which quadrature misses near the end of an interval."""
    change = np.abs(np.diff(heights))
    is_jump = change > 5 * (np.append(change[1:], 0) + np.append(0, change[:-1]))
    for i in np.flatnonzero(is_jump & (change > 1e-9 * heights.max()))[:MAX_DISCONTINUITIES]:
        halfway = (heights[i] + heights[i + 1]) / 2
        yield bisect(lambda x, level=halfway: density(x) - level, grid[i], grid[i + 1], disp=False)


def _find_density_peaks(density: Function, grid: Floats, heights: Floats) -> tuple[float, ...]:
    """Return the positions of the highest local maxima."""
    padded = np.log(np.pad(heights, 1).clip(1e-320))
    indices = find_peaks(padded, prominence=0.5)[0] - 1
    peaks = []
    for i in indices[np.argsort(-heights[indices], kind="stable")[:MAX_PEAKS]]:
        bracket = grid[max(i - 1, 0)], grid[min(i + 1, len(grid) - 1)]
        result = minimize_scalar(lambda x: -density(x), bounds=bracket, options={"xatol": 0})
        peaks.append(float(result.x if -result.fun > heights[i] else grid[i]))
    return tuple(peaks)
