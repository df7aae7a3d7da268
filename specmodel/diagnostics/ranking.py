"""The shift of a parameter of interest when each other parameter is fixed off its best fit."""

import math

import numpy as np

from specmodel._utils import progress
from specmodel._utils.array_types import Floats
from specmodel._utils.workers import WorkerPool
from specmodel.optimize.covariance import FactoredCovariance
from specmodel.optimize.minimum import Minimum
from specmodel.optimize.profile import MIN_IMPROVEMENT, Profile


class ImpactRanking:
    """`shifts` has a row for each parameter, and columns like `widths`: up, down, up, down.

    They are linear estimates until `refit_parameters` replaces them. NaN marks a missing shift.
    """

    def __init__(self, profile: Profile, covariance: FactoredCovariance, widths: Floats) -> None:
        self.profile, self.covariance = profile, covariance
        self.likelihood, self.best = profile.likelihood, profile.best
        self.poi_index = int(profile.indices[0])
        self.variances = np.where(
            covariance.is_free & ~covariance.is_flat, covariance.compute_variances(), 1.0
        )
        steps = np.where(widths > 0, widths, np.nan) * (1, -1, 1, -1)
        unclipped_values = self.best.point[:, None] + steps
        self.shifted_values = unclipped_values.clip(
            self.likelihood.lower[:, None], self.likelihood.upper[:, None]
        )
        derivatives = self._compute_covariance_column(self.poi_index) / self.variances
        self.shifts = derivatives[:, None] * (self.shifted_values - self.best.point[:, None])
        self.is_ranked = ~self.likelihood.fixed & (np.arange(len(steps)) != self.poi_index)
        self.is_clipped = self.is_ranked & (np.abs(self.shifted_values - unclipped_values) > 0).any(
            axis=1
        )
        self.is_refitted = np.zeros(len(steps), dtype=bool)

    def refit_parameters(self, max_per_bin_count: int, thread_count: int | None) -> None:
        """Replace the linear shifts with conditional fits.

        If one is below the best fit, `profile.best` is updated and this ranking is invalid.
        """
        is_per_bin = np.array(
            [info.per_bin for info in self.likelihood.structure.parameters.values()]
        )
        order = np.argsort(-np.nan_to_num(np.abs(self.shifts[:, 2])), kind="stable")
        indices = np.flatnonzero(self.is_ranked & ~is_per_bin).tolist()
        indices += order[(self.is_ranked & is_per_bin)[order]][:max_per_bin_count].tolist()
        lowest, thread_count = self.best, self.likelihood.choose_thread_count(thread_count)
        with (
            WorkerPool(thread_count) as pool,
            progress.track_task("Impacts", len(indices)) as advance,
        ):
            for minimum in pool.map_in_order(self._refit_parameter, indices):
                lowest = min(lowest, minimum, key=lambda fit: fit.value)
                advance(1)
        self.is_refitted[indices] = True
        if (
            self.profile.fitter.search == "global"
            and lowest.value < self.best.value - MIN_IMPROVEMENT
        ):
            self.profile.best = self.profile.fitter.minimise(self.likelihood, lowest.point)
            self.profile.has_other_minima = True

    def _refit_parameter(self, index: int) -> Minimum:
        """Fill in one parameter's shifts, and return the lowest fit seen."""
        best, fits = self.best, [self.best]
        lower, upper = (bound.copy() for bound in self.likelihood.bounds)
        response = self._compute_covariance_column(index) / self.variances[index]
        for column in np.flatnonzero(~np.isnan(self.shifted_values[index])):
            lower[index] = upper[index] = value = self.shifted_values[index, column]
            start = (best.point + response * (value - best.point[index])).clip(lower, upper)
            minimum = self.profile.fitter.try_minimize(self.likelihood, start, (lower, upper))
            shift = minimum.point[self.poi_index] - best.point[self.poi_index]
            self.shifts[index, column] = shift if minimum.converged else math.nan
            fits += [minimum] * minimum.converged
        return min(fits, key=lambda fit: fit.value)

    def _compute_covariance_column(self, index: int) -> Floats:
        """Every parameter's covariance with this one."""
        shared_factor, local_factor, group = (
            self.covariance.shared_factor,
            self.covariance.local_factor,
            self.covariance.group,
        )
        return shared_factor @ shared_factor[index] + (local_factor @ local_factor[index]) * (
            group == group[index]
        )
