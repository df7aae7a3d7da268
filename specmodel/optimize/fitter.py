"""The two minimisers behind one interface."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError, ConvergenceError
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.engine import MINIMUM_RESOLUTION
from specmodel.optimize.inert import find_inert_parameters
from specmodel.optimize.minimum import TOLERANCE, Minimum
from specmodel.optimize.normalizations import find_far_starts
from specmodel.optimize.positivity import is_in_domain, restrict_to_domain
from specmodel.optimize.start_search import is_far_outside_ranges, search_start_point
from specmodel.optimize.underflow import describe_underflow
lazy from specmodel.optimize.bundle_method import minimize_with_bundle
lazy from specmodel.optimize.minuit import run_migrad
lazy from specmodel.optimize.phase_grid import find_phase_axes
lazy from specmodel.optimize.phase_search import ALL_MINIMA_MARGIN, PhaseSearch

Bounds = tuple[Floats, Floats]

MAX_VALUE = 1e150  # of the likelihood or a derivative, so that its square is finite


@dataclass(frozen=True)
class Fitter:
    minimizer: Literal["newton", "minuit"] = "newton"
    search: Literal["global", "local"] = "global"
    tolerance: float = TOLERANCE

    def try_minimize(
        self, likelihood: Likelihood, start: Floats | None = None, bounds: Bounds | None = None
    ) -> Minimum:
        """Minimize, and report a failure in the result. Equal bounds fix a parameter."""
        bounds = bounds or likelihood.bounds
        start = likelihood.start if start is None else start
        if self.search == "global" and likelihood.structure.phases:
            return self._minimize_over_phases(likelihood, start, bounds)
        return self._minimize_from_start(likelihood, start, bounds)

    def _minimize_over_phases(
        self, likelihood: Likelihood, start: Floats, bounds: Bounds
    ) -> Minimum:
        """Search the frequencies and angles, and finish the fit from the lowest minimum."""
        if not (axes := find_phase_axes(likelihood, bounds)):
            return self._minimize_from_start(likelihood, start, bounds)
        # A first fit sets the normalizations, and the parameters that have their own search.
        first = self._run_newton(likelihood, start, bounds, likelihood.hints.has_kinks)
        search = PhaseSearch(likelihood, bounds, axes, ALL_MINIMA_MARGIN)
        minima = search.find_minima(first.point if first.is_feasible else start)
        result = self._minimize_from_start(likelihood, minima[0][1] if minima else start, bounds)
        return result._replace(other_minima=search.list_other_minima(result))

    def _minimize_from_start(
        self, likelihood: Likelihood, start: Floats, bounds: Bounds
    ) -> Minimum:
        if self.minimizer == "minuit" and not np.array_equal(*bounds):
            return self._minimize_with_minuit(likelihood, start, bounds)
        result = self._minimize_with_newton(likelihood, start, bounds)
        if result.converged or not result.is_feasible:
            return result
        return self._finish_with_minuit(likelihood, result, bounds)

    def _minimize_with_minuit(
        self, likelihood: Likelihood, start: Floats, bounds: Bounds
    ) -> Minimum:
        """Run MIGRAD from `start`, and again from any lower point that Newton steps then find.

        For a local search those steps start at MIGRAD's result, which they check. MIGRAD has no
        global search, so for that they start at `start`. Nor can it follow the edge of zero
        density, so a minimum there is that of the Newton steps.
        """
        newton_result = None
        if self.search == "global" or likelihood.data.external:
            newton_result = self._minimize_with_newton(likelihood, start, bounds)
            if newton_result.density_edge:
                return newton_result
        result = self._run_migrad(likelihood, start, bounds)
        if newton_result is None or (self.search == "local" and result.is_feasible):
            newton_start = result.point if result.is_feasible else start
            newton_result = self._minimize_with_newton(likelihood, newton_start, bounds)
        if result.converged and result.value < newton_result.value + 1e-7:
            return result._replace(other_minima=newton_result.other_minima)
        return (
            self._finish_with_minuit(likelihood, newton_result, bounds)
            if newton_result.is_feasible
            else newton_result
        )

    def _run_migrad(self, likelihood: Likelihood, start: Floats, bounds: Bounds) -> Minimum:
        result = run_migrad(likelihood, start, bounds, self.tolerance)
        if not is_in_domain(likelihood, result.point):
            return result._replace(value=math.inf, converged=False)
        if result.converged and describe_underflow(likelihood, result, bounds):
            return result._replace(converged=False)
        return result

    def _finish_with_minuit(
        self, likelihood: Likelihood, start: Minimum, bounds: Bounds
    ) -> Minimum:
        result = self._run_migrad(likelihood, start.point, bounds)
        return result._replace(other_minima=start.other_minima) if result.converged else start

    def _minimize_with_newton(
        self, likelihood: Likelihood, start: Floats, bounds: Bounds
    ) -> Minimum:
        has_kinks = likelihood.hints.has_kinks
        minimum = self._run_newton(likelihood, start, bounds, has_kinks)
        if not minimum.is_feasible and start is not likelihood.start:
            minimum = self._run_newton(likelihood, start := likelihood.start, bounds, has_kinks)
        if np.array_equal(*bounds):
            return minimum._replace(converged=minimum.is_feasible)
        has_shapes = len(likelihood.hints.restarts) or likelihood.data.external
        if start is likelihood.start and (has_shapes or not minimum.converged):
            minimum = self._minimize_normalizations_first(likelihood, minimum, bounds) or minimum
        if minimum.is_feasible and not minimum.converged:
            minimum = self._minimize_without_inert(likelihood, start, bounds) or minimum
        if minimum.is_feasible and not minimum.converged and has_kinks:
            bundle_result = minimize_with_bundle(likelihood, minimum.point, bounds, self.tolerance)
            minimum = (
                bundle_result._replace(other_minima=minimum.other_minima)
                if bundle_result.converged
                else minimum
            )
        if minimum.is_feasible and not minimum.converged:
            minimum = self._minimize_by_continuation(likelihood, minimum.point, bounds)
        if not minimum.converged or (
            start is likelihood.start and is_far_outside_ranges(likelihood, minimum.point, bounds)
        ):
            minimum = self._minimize_from_searched_start(likelihood, minimum, bounds) or minimum
        return minimum

    def _minimize_from_searched_start(
        self, likelihood: Likelihood, minimum: Minimum, bounds: Bounds
    ) -> Minimum | None:
        """Restart an unbinned fit; return None if that does not improve on `minimum`."""
        if (start := search_start_point(likelihood, bounds)) is None:
            return None
        other = self._run_newton(likelihood, start, bounds)
        margin = -MINIMUM_RESOLUTION if minimum.converged else MINIMUM_RESOLUTION
        return other if not minimum.is_feasible or other.value < minimum.value + margin else None

    def minimise(
        self, likelihood: Likelihood, start: Floats | None = None, bounds: Bounds | None = None
    ) -> Minimum:
        """Return the minimum, or raise an `AnalysisError` that gives the cause of the failure."""
        minimum = self.try_minimize(likelihood, start, bounds)
        require_converged(likelihood, minimum, bounds)
        return minimum

    def _minimize_normalizations_first(
        self, likelihood: Likelihood, minimum: Minimum, bounds: Bounds
    ) -> Minimum | None:
        """Restart if a normalization started far from `minimum`; None if that is no better."""
        start = likelihood.start.clip(*bounds)
        if not (is_far := find_far_starts(start, minimum.point)).any():
            return None
        is_normalization = likelihood.find_normalizations()
        if not (is_far & is_normalization).any():
            return None
        lower, upper = (np.where(is_normalization, bound, start) for bound in bounds)
        local_fitter, has_kinks = replace(self, search="local"), likelihood.hints.has_kinks
        start = (
            replace(local_fitter, tolerance=0.1)
            ._run_newton(likelihood, start, (lower, upper), True)
            .point
        )
        candidate = local_fitter._run_newton(likelihood, start, bounds, has_kinks)
        margin = -MINIMUM_RESOLUTION if minimum.converged else MINIMUM_RESOLUTION
        if not (candidate.converged and candidate.value < minimum.value + margin):
            return None
        return self._run_newton(likelihood, candidate.point, bounds, has_kinks)

    def _minimize_without_inert(
        self, likelihood: Likelihood, start: Floats, bounds: Bounds
    ) -> Minimum | None:
        """Fix the parameters that cancel, since Newton steps follow their rounding errors."""

        def find_inert(point: Floats) -> list[int]:
            with likelihood.open_evaluator() as evaluator:
                diagonal = evaluator.compute_block_hessian(point).diagonal()
                gradient = evaluator.gradient.copy()
                return find_inert_parameters(likelihood, evaluator, point, gradient, diagonal)

        start, (lower, upper) = start.clip(*bounds), (bound.copy() for bound in bounds)
        if not (inert := find_inert(start)):
            return None
        lower[inert] = upper[inert] = start[inert]
        minimum = self._run_newton(likelihood, start, (lower, upper))
        is_inert = minimum.converged and set(inert) <= set(find_inert(minimum.point))
        return minimum if is_inert else None

    def _minimize_by_continuation(
        self, likelihood: Likelihood, start: Floats, bounds: Bounds
    ) -> Minimum:
        """Minimize with a decreasing floor on the positive counts, and finally without one.

        A tiny count acts as a steep logarithmic barrier, which makes Newton steps very short.
        """
        values, local_fitter = likelihood.data.values, replace(self, search="local")
        is_positive_count = likelihood.structure.is_poisson & (values > 0)
        for floor in (10.0, 1.0, 0.1, 1e-2, 1e-4, 1e-6):
            floored_values = np.where(is_positive_count, np.maximum(values, floor), values)
            relaxed_likelihood = likelihood.with_terms(
                replace(likelihood.data, values=floored_values)
            )
            start = local_fitter._run_newton(relaxed_likelihood, start, bounds).point
        return local_fitter._run_newton(likelihood, start, bounds)

    def _run_newton(
        self, likelihood: Likelihood, start: Floats, bounds: Bounds, abort_on_stall: bool = False
    ) -> Minimum:
        search: Literal["all", "local"] = "all" if self.search == "global" else "local"

        def minimize_relaxed(start: Floats, bounds: Bounds) -> Minimum:
            return Minimum(
                *likelihood.minimize_newton(start, bounds, self.tolerance, search, abort_on_stall)
            )

        relaxed = minimize_relaxed(start, bounds)
        return restrict_to_domain(
            likelihood,
            relaxed,
            start,
            bounds,
            self.tolerance,
            minimize_relaxed if search == "all" else None,
        )


def require_converged(
    likelihood: Likelihood, minimum: Minimum, bounds: Bounds | None = None
) -> None:
    """Raise an `AnalysisError` unless `minimum` is a valid, converged minimum."""
    density_error = likelihood.find_density_problem(
        minimum.point, at_events=not minimum.is_feasible
    )
    if (
        minimum.is_feasible
        and max(minimum.value, np.abs(minimum.gradient).max(initial=0)) > MAX_VALUE
    ):
        raise AnalysisError(
            f"the negative log-likelihood or its gradient is above {MAX_VALUE:g}, where a fit "
            "overflows. Check the yields, the observed counts and the parameters' start values."
        )
    if minimum.converged and not density_error:
        return
    lower, upper = bounds or likelihood.bounds
    fixed_indices = np.flatnonzero((lower == upper) & ~likelihood.fixed)
    condition = "".join(f" with {likelihood.names[i]} = {lower[i]:.6g}" for i in fixed_indices[:3])
    if density_error := density_error or describe_underflow(likelihood, minimum, (lower, upper)):
        raise AnalysisError(f"the fit{condition} ends outside the model: {density_error}")
    if not minimum.is_feasible:
        raise AnalysisError(
            f"the data are impossible{condition}: {_describe_impossible_data(likelihood, minimum)}"
        )
    gradient_magnitudes = np.abs(np.nan_to_num(minimum.gradient)) * (
        (lower < minimum.point) & (minimum.point < upper)
    )
    steepest_parameters = ", ".join(
        f"{likelihood.names[i]} = {minimum.point[i]:.6g}"
        for i in np.argsort(-gradient_magnitudes)[:3]
        if gradient_magnitudes[i]
    )
    raise ConvergenceError(
        f"the fit{condition} did not converge with either minimiser; the gradient is largest for "
        f"{steepest_parameters or 'a bound'}. Give those parameters ranges or better start "
        "values, or fix them."
    )


def _describe_impossible_data(likelihood: Likelihood, minimum: Minimum) -> str:
    means, data = likelihood.compute_means(minimum.point), likelihood.data.values
    is_poisson = likelihood.structure.is_poisson
    is_invalid = ~np.isfinite(means) | (is_poisson & ((means < 0) | ((means == 0) & (data > 0))))
    for term in np.flatnonzero(is_invalid)[:1].tolist():
        return (
            f"{likelihood.describe_term(term)} expects {means[term]:.4g}, and no parameter values "
            "within the bounds were found that give a finite likelihood. Check its yields and "
            "formulas, and the parameters' values and ranges."
        )
    return "the likelihood is zero or undefined. Check the parameters' values and ranges."
