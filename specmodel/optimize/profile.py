"""The profile likelihood of one or more parameters."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.covariance import compute_covariance
from specmodel.optimize.fitter import Bounds, Fitter, require_converged
from specmodel.optimize.minimum import Minimum
from specmodel.optimize.roots import find_root
lazy from specmodel.optimize.phase_search import ALL_MINIMA_MARGIN, find_frequency_window

MIN_IMPROVEMENT = 1e-7  # a conditional fit this far below the free fit restarts it


class Profile:
    """Conditional fits, cached for one analysis. `best` is updated if one of them is lower."""

    def __init__(
        self,
        likelihood: Likelihood,
        names: Sequence[str],
        fitter: Fitter,
        best: Minimum | None = None,
    ) -> None:
        self.likelihood, self.fitter = likelihood, fitter
        self.indices = np.array([likelihood.index(name) for name in names])
        self.best = best or fitter.minimise(likelihood)
        self.has_other_minima = self.best.has_other_minima
        self._has_searched_phases = bool(
            best is None and fitter.search == "global" and likelihood.structure.phases
        )
        self._fits: dict[tuple[float, ...], Minimum] = {}

    @property
    def center(self) -> Floats:
        return self.best.point[self.indices]

    def fit_at(self, *values: float) -> Minimum:
        """Fit with the parameters fixed at `values`. The value is infinite if infeasible."""
        if values not in self._fits:
            self._fits[values] = self._fit_conditional(values)
        return self._fits[values]

    def compute_statistic(self, *values: float) -> float:
        """-2 ln of the profile likelihood ratio."""
        value = self.fit_at(*values).value
        return max(2 * (value - self.best.value), 0.0)

    def compute_root_statistic(
        self, values: Sequence[float], direction: Floats
    ) -> tuple[float, float]:
        """Return the statistic's square root and its derivative along `direction`.

        The root is nearly linear, which suits root finding.
        """
        statistic = self.compute_statistic(*values)
        derivative = float(self.fit_at(*values).gradient[self.indices] @ direction)
        is_resolved = statistic > 100 * self.fitter.tolerance
        return math.sqrt(statistic), derivative / math.sqrt(statistic) if is_resolved else 0.0

    def make_excess_function(
        self, origin: Floats, direction: Floats, threshold: float
    ) -> Callable[[float], tuple[float, float]]:
        """Return f(t) = sqrt(statistic) - sqrt(`threshold`) at `origin + t * direction`.

        The function returns its value and its derivative.
        """

        def compute_excess(t: float) -> tuple[float, float]:
            root, derivative = self.compute_root_statistic(
                self.clip_to_bounds(origin + t * direction).tolist(), direction
            )
            return root - math.sqrt(threshold), derivative

        return compute_excess

    def find_crossing_distance(
        self, origin: Floats, direction: Floats, threshold: float, guess: float
    ) -> float:
        """Return the t at which `origin + t * direction` crosses `threshold` or a bound.

        It is infinite if neither happens.
        """
        lower, upper = self.likelihood.lower[self.indices], self.likelihood.upper[self.indices]
        bound_offsets = np.where(direction > 0, upper, lower) - origin
        max_distance = float((bound_offsets[direction != 0] / direction[direction != 0]).min())
        distance = (
            find_root(self.make_excess_function(origin, direction, threshold), guess, max_distance)
            if max_distance
            else None
        )
        return max_distance if distance is None else distance

    def estimate_errors(self) -> Floats:
        """Return a rough error for each parameter, as the size of a first step."""
        variances = compute_covariance(self.likelihood, self.best).compute_variances()[self.indices]
        precision = np.where(variances > 0, variances, math.inf) ** -0.5
        precision += np.abs(self.best.gradient[self.indices])  # non-zero at a bound
        return 1 / np.where(np.isfinite(precision) & (precision > 1e-150), precision, 1.0)

    def clip_to_bounds(self, values: Floats) -> Floats:
        return values.clip(self.likelihood.lower[self.indices], self.likelihood.upper[self.indices])

    def _fit_conditional(self, values: tuple[float, ...]) -> Minimum:
        likelihood, is_global = self.likelihood, self.fitter.search == "global"
        if self.best.point[self.indices].tolist() == list(values):
            return self.best
        lower, upper = (bound.copy() for bound in likelihood.bounds)
        is_in_bounds = np.all((lower[self.indices] <= values) & (values <= upper[self.indices]))
        lower[self.indices] = upper[self.indices] = values
        start = self._find_nearest_fit(values).point if is_global else None
        minimum = self._fit_in_frequency_window(start, (lower, upper))
        minimum = minimum or self.fitter.try_minimize(likelihood, start, (lower, upper))
        if minimum.is_feasible:
            require_converged(likelihood, minimum, (lower, upper))
        self.has_other_minima |= minimum.has_other_minima
        if is_global and is_in_bounds and minimum.value < self.best.value - MIN_IMPROVEMENT:
            self.best = self.fitter.minimise(likelihood, minimum.point)
        return minimum

    @cached_property
    def _frequency_window(self) -> Bounds | None:
        if not self._has_searched_phases:
            return None
        return find_frequency_window(self.likelihood, self.best)

    def _fit_in_frequency_window(self, start: Floats | None, bounds: Bounds) -> Minimum | None:
        """Return a conditional fit without a scan of the frequencies, or None if it needs one."""
        if self._frequency_window is None:
            return None
        lower, upper = (bound.clip(*bounds) for bound in self._frequency_window)
        if np.array_equal((lower, upper), bounds):
            return None
        minimum = self.fitter.try_minimize(self.likelihood, start, (lower, upper))
        is_at_window = ((minimum.point <= lower) & (lower > bounds[0])) | (
            (minimum.point >= upper) & (upper < bounds[1])
        )
        is_low = minimum.value < self.best.value + ALL_MINIMA_MARGIN / 2
        return minimum if minimum.converged and is_low and not is_at_window.any() else None

    def _find_nearest_fit(self, values: tuple[float, ...]) -> Minimum:
        recent = [fit for fit in list(self._fits.values())[-8:] if fit.is_feasible]
        return min([self.best, *recent], key=lambda fit: math.dist(fit.point[self.indices], values))
