"""Several data sets of one model, fitted together in one call of the kernel."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.protocols import BatchFits
from specmodel.likelihood.terms import TermData
from specmodel.optimize.fitter import Bounds, Fitter
from specmodel.optimize.positivity import is_in_domain
lazy from specmodel.optimize.phase_search import move_to_lowest_minima


class ToyFits(NamedTuple):
    points: Floats
    values: Floats  # infinite where the data are impossible, NaN where the fit failed


@dataclass(frozen=True)
class ToyBatch:
    """Data sets, one row each.

    A data set with events or function terms is a batch of one, and is stored in `likelihood`.
    """

    likelihood: Likelihood
    fitter: Fitter
    values: Floats
    truth: Floats  # the generating point, or a row for each toy

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Likelihood]:
        data = self.likelihood.data
        rows = (TermData(row, data.external, data.functions) for row in self.values)
        return map(self.likelihood.with_terms, rows)

    def select_rows(self, rows: Any) -> ToyBatch:
        truth = self.truth[rows] if self.truth.ndim == 2 else self.truth
        return replace(self, values=self.values[rows], truth=truth)

    def fit_all(self, start: Floats, bounds: Bounds | None = None) -> ToyFits:
        """Minimise each from `start`, one point or a row for each, and retry those that fail."""
        bounds = bounds or self.likelihood.bounds
        if self.fitter.minimizer == "minuit":
            return self._fit_separately(np.broadcast_to(start, (len(self), len(bounds[0]))), bounds)
        points, (values, is_converged) = self._minimize_batch(start, bounds)
        if self.likelihood.data.external and not (
            is_converged[0] and is_in_domain(self.likelihood, points[0])
        ):
            return self._fit_separately(np.broadcast_to(start, points.shape), bounds)
        if not (retry_rows := np.flatnonzero(~is_converged)).size:
            return ToyFits(points, values)
        retry_points, retry_fits = self.select_rows(retry_rows)._minimize_batch(
            self.likelihood.start, bounds
        )
        is_better = retry_fits.values < values[retry_rows] + 10 * self.fitter.tolerance
        rows = retry_rows[is_better]
        points[rows], values[rows] = retry_points[is_better], retry_fits.values[is_better]
        is_converged[rows] = retry_fits.is_converged[is_better]
        has_failed = ~is_converged & (values < math.inf)
        starts = np.broadcast_to(start, points.shape)
        for row in np.flatnonzero(values == math.inf):
            # A finite likelihood at the start means that the fit failed, not the data.
            if self.select_rows([row]).compute_nll(starts[row])[0] < math.inf:
                points[row], has_failed[row] = starts[row], True
        rows = np.flatnonzero(has_failed)
        points[rows], retry_values = self.select_rows(rows)._fit_separately(points[rows], bounds)
        values[rows] = np.where(retry_values < math.inf, retry_values, math.nan)
        return ToyFits(points, values)

    def compute_nll(self, point: Floats) -> Floats:
        """Return each toy's negative log-likelihood at `point`, less a per-toy constant."""
        return self.likelihood.evaluate_batch(self.values, point)

    def _minimize_batch(self, start: Floats, bounds: Bounds) -> tuple[Floats, BatchFits]:
        points = np.empty((len(self), start.shape[-1]))
        points[:] = start
        search: Literal["lowest", "local"] = "lowest" if self.fitter.search == "global" else "local"
        tolerance = self.fitter.tolerance
        likelihood, values = self.likelihood, self.values
        fits = likelihood.minimize_batch(values, points, bounds, tolerance, search)
        has_phases = search == "lowest" and likelihood.structure.phases
        if has_phases and move_to_lowest_minima(likelihood, values, points, bounds):
            fits = likelihood.minimize_batch(values, points, bounds, tolerance, search)
        return points, fits

    def _fit_separately(self, starts: Floats, bounds: Bounds) -> ToyFits:
        fits = ToyFits(np.empty(starts.shape), np.empty(len(self)))
        for row, toy in enumerate(self):
            minimum = self.fitter.try_minimize(toy, starts[row], bounds)
            has_failed = minimum.is_feasible and not minimum.converged
            fits.points[row], fits.values[row] = (
                minimum.point,
                math.nan if has_failed else minimum.value,
            )
        return fits


#: Gives a number, or a row of numbers, for each toy; NaN marks a failure. It must depend on a
#: toy's data and truth alone, and an executor must be able to pickle it.
Statistic = Callable[[ToyBatch], Floats]
