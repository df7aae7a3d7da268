"""CLs, limits and their bands, from the distributions of q-tilde with and without signal."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from specmodel._utils.gaussian import compute_normal_tail
from specmodel.errors import AnalysisError
from specmodel.frequentist.asymptotic import BAND_SIGMAS, ExclusionTest
from specmodel.frequentist.exact import compute_exact_distributions, find_single_count_term
from specmodel.frequentist.inversion import find_crossing
from specmodel.frequentist.mixture import MixtureComponent, sample_mixture
from specmodel.frequentist.statistics import ProfileRatio
from specmodel.optimize.minimum import Minimum
from specmodel.optimize.profile import Profile
from specmodel.toys.distribution import Distribution, ProbabilityEstimate
from specmodel.toys.runner import ToyRunner

MIN_TAIL_TOYS = 10  # beyond the observed value, for a ratio of tails to be an estimate
DISTANT_STATISTIC = 4.0  # in -2 ln of a likelihood ratio
BAND_TOLERANCE = 0.15  # the largest distance to interpolate over, in standard deviations


class ToyCls(NamedTuple):
    """The statistic is q-tilde with a sign: negative where the best fit is above the tested value.

    The observed CLs counts all those outcomes as ties at 0. The band keeps their order, as the
    asymptotic band does.
    """

    q: float
    with_signal: Distribution
    background: Distribution

    @property
    def threshold(self) -> float:
        return self.q if self.q > 0 else -math.inf

    def estimate_observed(self) -> ProbabilityEstimate:
        values = self.background.values
        if (
            self.background.strata
            and self.background.is_in_tail(self.threshold).sum() < MIN_TAIL_TOYS
        ):
            # CLs falls as q rises, so that of a lower q is a bound.
            return self._estimate_at(float(np.sort(values)[-MIN_TAIL_TOYS:][0]))._replace(
                is_bound=True
            )
        return self._estimate_at(self.threshold)

    def estimate_expected(self) -> list[ProbabilityEstimate]:
        band: list[ProbabilityEstimate] = []
        for probability in (compute_normal_tail(-sigmas) for sigmas in BAND_SIGMAS):
            step = self.background.estimate_tail_error(probability)
            low, middle, high = (
                self.background.get_upper_quantile(probability + n * step) for n in (-1, 0, 1)
            )
            log_cls_change = (
                min(self._compute_log_cls(high) - self._compute_log_cls(low), 2.0)
                if high < low
                else 0.0
            )
            elasticity = log_cls_change * probability / (2 * step) if log_cls_change > 0 else 0.0
            estimate = self.with_signal.estimate_tail_ratio(self.background, middle, elasticity)
            band.append(
                estimate._replace(
                    log_value=max([estimate.log_value, *(previous.log_value for previous in band)])
                )
            )
        return band

    def _compute_log_cls(self, threshold: float) -> float:
        return self.with_signal.compute_log_tail(threshold) - self.background.compute_log_tail(
            threshold
        )

    def _estimate_at(self, threshold: float) -> ProbabilityEstimate:
        return self.with_signal.estimate_tail_ratio(self.background, threshold)


def fit_tested_value(profile: Profile, mu: float) -> Minimum:
    """Return the conditional fit at which toys with signal are generated."""
    if not (tested_fit := profile.fit_at(mu)).is_feasible:
        raise AnalysisError(
            f"the data are impossible with {profile.likelihood.names[profile.indices[0]]} = "
            f"{mu:g}, so no toys can be made there. Test another value."
        )
    return tested_fit


def compute_toy_cls(runner: ToyRunner, test: ExclusionTest, mu: float) -> ToyCls:
    """Generate toys at the conditional fits for `mu` and 0, and reweight all of them to both."""
    profile = test.observed
    likelihood, [index] = profile.likelihood, profile.indices.tolist()
    tested_fit = fit_tested_value(profile, mu)
    lower, upper = (bound.copy() for bound in likelihood.bounds)
    if upper[index] <= mu:
        upper[index] = math.inf
    statistic = ProfileRatio([index], tested_fit.point, (lower, upper), signed=True)
    q, toy_count = runner.compute_observed(statistic), runner.options.toys
    sources = [
        MixtureComponent("signal", tested_fit.point, toy_count),
        MixtureComponent("null", test.null.point, toy_count),
    ]
    if (term := find_single_count_term(likelihood, [index])) is not None:
        points = [source.point for source in sources]
        return ToyCls(
            q, *compute_exact_distributions(likelihood, runner.fitter, term, statistic, points)
        )
    if (
        min(q, profile.compute_statistic(0.0)) > DISTANT_STATISTIC
    ):  # neither ensemble would come near the data
        sources.append(MixtureComponent("best fit", profile.best.point, toy_count))
    return ToyCls(q, *sample_mixture(runner, statistic, sources, 2))


class ClsPoint(NamedTuple):
    mu: float
    cls: float
    cls_expected: tuple[float, ...]


class ToyLimits(NamedTuple):
    limits: tuple[float | None, ...]  # the observed one, then the band
    errors: tuple[float | None, ...]
    is_bound: bool
    points: tuple[ClsPoint, ...]


def find_toy_limits(
    compute_cls: Callable[[float], ToyCls], size: float, guesses: Sequence[float | None]
) -> ToyLimits:
    """Find the observed and expected limits from `guesses`, sharing every evaluated point."""
    curves: dict[float, list[ProbabilityEstimate]] = {}

    def estimate_cls(curve_index: int, mu: float) -> ProbabilityEstimate:
        if mu not in curves:
            toy_result = compute_cls(mu)
            curves[mu] = [toy_result.estimate_observed(), *toy_result.estimate_expected()]
        return curves[mu][curve_index]

    crossings = [
        find_crossing(
            partial(estimate_cls, curve_index),
            size,
            guess,
            cached_values=list(curves),
            tolerance=BAND_TOLERANCE * bool(curve_index),
        )
        if guess
        else None
        for curve_index, guess in enumerate(guesses)
    ]
    limits = [crossing and crossing.value for crossing in crossings]
    for curve_index in range(2, len(limits)):  # keep the band monotonic despite sampling noise
        limits[curve_index] = limits[curve_index] and max(
            limits[curve_index] or 0, limits[curve_index - 1] or 0
        )
    nearest = min(curves, key=lambda mu: abs(mu - (limits[0] or 0)))
    points = (
        ClsPoint(mu, observed.value, tuple(estimate.value for estimate in band))
        for mu, (observed, *band) in sorted(curves.items())
    )
    errors = tuple(crossing and crossing.error for crossing in crossings)
    return ToyLimits(tuple(limits), errors, curves[nearest][0].is_bound, tuple(points))
