"""Test statistics and their asymptotic distributions (Cowan, Cranmer, Gross and Vitells, 2011)."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from specmodel._utils.gaussian import compute_log_normal_tail
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import Fitter
from specmodel.optimize.minimum import Minimum
from specmodel.optimize.profile import Profile

#: The expected band, in standard deviations of the estimate: CLs and limits rise along it.
BAND_SIGMAS = (-2, -1, 0, 1, 2)
MIN_BACKGROUND_EVENTS = 3.0


class RootStatistic(NamedTuple):
    """The square root of a test statistic, and its derivative in the tested value."""

    value: float
    derivative: float


def create_physical_profile(likelihood: Likelihood, poi: str, fitter: Fitter) -> Profile:
    """Return the profile of `poi` with a lower bound of 0, as q0 and q-tilde require."""
    upper = max(float(likelihood.upper[likelihood.index(poi)]), 0.0)
    return Profile(likelihood.with_range(poi, 0.0, upper), [poi], fitter)


def compute_root_q_tilde(profile: Profile, mu: float) -> RootStatistic:
    """Return the root of q-tilde at `mu`, which is 0 if the best fit is above `mu`.

    `profile` must have a lower bound of 0.
    """
    if profile.center[0] >= mu:
        return RootStatistic(0.0, 0.0)
    root = RootStatistic(*profile.compute_root_statistic([mu], np.ones(1)))
    return (
        root if profile.center[0] < mu else RootStatistic(0.0, 0.0)
    )  # that fit may move the best one


def compute_log_cls(observed: float, asimov: float) -> tuple[float, float]:
    """ln CLs+b and ln CLb, from the square roots of q-tilde on the data and on Asimov data."""
    if observed == math.inf:
        return -math.inf, 0.0
    if observed <= asimov:
        shift = observed - asimov
    else:
        shift = (observed - asimov) * (observed + asimov) / (2 * max(asimov, 1e-6 * observed))
    return compute_log_normal_tail(shift + asimov), compute_log_normal_tail(shift)


def compute_expected_cls(asimov: float, sigmas: float) -> float:
    """Return the expected CLs at `sigmas`, from the root of q-tilde on Asimov data."""
    return math.exp(compute_log_normal_tail(asimov - sigmas) - compute_log_normal_tail(-sigmas))


class ExclusionTest:
    """q-tilde on the data, and on the Asimov data of the fit with no signal."""

    def __init__(self, likelihood: Likelihood, poi: str, fitter: Fitter) -> None:
        self.observed = create_physical_profile(likelihood, poi, fitter)
        if self.observed.center[0] >= self.observed.likelihood.upper[likelihood.index(poi)]:
            self.observed = Profile(likelihood.with_range(poi, 0.0, math.inf), [poi], fitter)
        self.null = fit_null(self.observed)
        asimov = self.observed.likelihood.with_asimov(self.null.point)
        with asimov.open_evaluator() as evaluator:
            value = evaluator.evaluate(self.null.point)
        # The generating point is the minimum for its Asimov data.
        best = Minimum(self.null.point, value, np.zeros_like(self.null.point), True)
        self.asimov = Profile(asimov, [poi], fitter, best)


def fit_null(profile: Profile) -> Minimum:
    """Fit with the POI at 0. If that is infeasible, mask the bins that only signal can fill."""
    minimum = profile.fit_at(0.0)
    if minimum.is_feasible:
        return minimum
    likelihood = profile.likelihood.with_fixed({profile.likelihood.names[profile.indices[0]]: 0.0})
    is_empty = (likelihood.compute_means(minimum.point) == 0) & likelihood.structure.is_poisson
    data = replace(likelihood.data, values=np.where(is_empty, np.nan, likelihood.data.values))
    return profile.fitter.minimise(likelihood.with_terms(data))


def check_low_background(likelihood: Likelihood, null: Minimum, poi: str, mu: float) -> list[str]:
    """Warn if most of the sensitivity to `mu` comes from bins with almost no background."""
    signal_point = null.point.copy()
    signal_point[likelihood.index(poi)] = mu
    is_used = likelihood.structure.is_poisson & ~np.isnan(likelihood.data.values)
    background, total = (
        likelihood.compute_means(point)[is_used] for point in (null.point, signal_point)
    )
    for events in likelihood.data.external:
        peak_background, peak_signal = events.compute_equivalent_counts(
            likelihood.compute_means(null.point), likelihood.compute_means(signal_point)
        )
        background, total = (
            np.append(background, peak_background),
            np.append(total, peak_background + peak_signal),
        )
    sensitivity = np.nan_to_num(np.sqrt(total.clip(0)) - np.sqrt(background.clip(0))) ** 2
    if 2 * sensitivity[background < MIN_BACKGROUND_EVENTS].sum() <= sensitivity.sum():
        return []
    return [
        "Low counts: most of the sensitivity is in bins or peaks that expect under "
        f"{MIN_BACKGROUND_EVENTS:g} background events, where asymptotic formulae may be off. "
        "Check with --method toys."
    ]
