"""The distribution of q0 from an exact sum, plain toys, or importance sampling."""

import math
from typing import Literal

from specmodel._utils.gaussian import compute_normal_tail
from specmodel.frequentist.asymptotic import fit_null
from specmodel.frequentist.calibration import find_exact_count, has_precise_z, list_toy_counts
from specmodel.frequentist.exact import compute_exact_distributions, find_single_count_term
from specmodel.frequentist.mixture import MixtureComponent, sample_mixture
from specmodel.frequentist.signal_space import find_absent_under_null
from specmodel.frequentist.statistics import ProfileRatio
from specmodel.optimize.profile import Profile
from specmodel.toys.distribution import Distribution
from specmodel.toys.runner import ToyRunner

Sampling = Literal["auto", "plain", "importance"]

IMPORTANCE_SAMPLING_THRESHOLD = (
    0.01  # for a smaller p-value, importance sampling has the smaller error at equal cost
)


def compute_q0_distribution(
    runner: ToyRunner, profile: Profile, sampling: Sampling, toy_count: int
) -> tuple[float, Distribution]:
    """The observed q0 and its distribution. In `profile` the best fit must not be negative."""
    likelihood, indices, null = profile.likelihood, profile.indices.tolist(), fit_null(profile)
    statistic = ProfileRatio(indices, null.point, likelihood.bounds)
    observed = runner.compute_observed(statistic)
    if sampling == "auto" and (term := find_single_count_term(likelihood, indices)) is not None:
        [distribution] = compute_exact_distributions(
            likelihood, runner.fitter, term, statistic, [null.point]
        )
        return observed, distribution
    if sampling == "auto":
        # With a free mass, for example, the proposal would miss excesses at other masses.
        absent_indices = find_absent_under_null(likelihood, null, likelihood.names[indices[0]])
        is_rare = (
            compute_normal_tail(math.sqrt(observed)) < IMPORTANCE_SAMPLING_THRESHOLD
            and not absent_indices
        )
        sampling = "importance" if is_rare else "plain"
    if sampling == "importance" and 0 < observed < math.inf and toy_count >= 4:
        quarter_count, unbounded_profile = (
            toy_count // 4,
            _remove_active_upper_bound(profile),
        )
        sources = [
            MixtureComponent("null", null.point, quarter_count),
            MixtureComponent(
                "halfway",
                unbounded_profile.fit_at(float(unbounded_profile.center[0]) / 2).point,
                quarter_count,
            ),
            MixtureComponent(
                "best fit", unbounded_profile.best.point, toy_count - 2 * quarter_count
            ),
        ]
        [distribution] = sample_mixture(runner, statistic, sources, 1)
        return observed, distribution
    distribution = Distribution.from_toys(
        runner.run_ensemble("null", null.point, statistic, toy_count)
    )
    return observed, distribution


def sample_q0_to_precision(
    runner: ToyRunner, profile: Profile, sampling: Sampling, can_reweight: bool, is_expected: bool
) -> tuple[float, Distribution, int]:
    """Return q0, its distribution, and the number of toys that the target precision needed.

    If `is_expected`, q0 is the median at the best fit: Asimov counts lie between the outcomes.
    """
    is_sampled = find_exact_count(profile) is None
    if sampling == "auto" and can_reweight and is_sampled and profile.compute_statistic(0.0) > 1:
        sampling = "importance"
    for toy_count in list_toy_counts(runner.likelihood, runner.options, ensemble_count=2)[::2]:
        runner.plan_toys(toy_count * (1 + is_expected))
        q0, distribution = compute_q0_distribution(runner, profile, sampling, toy_count)
        if is_expected:
            q0 = _compute_median_q0(runner, profile, toy_count)
        if has_precise_z(distribution.estimate_tail(q0)):
            break
    return q0, distribution, toy_count


def _compute_median_q0(runner: ToyRunner, profile: Profile, toy_count: int) -> float:
    likelihood, indices, truth = profile.likelihood, profile.indices.tolist(), profile.best.point
    statistic = ProfileRatio(indices, fit_null(profile).point, likelihood.bounds)
    if (term := find_single_count_term(likelihood, indices)) is None:
        values = runner.run_ensemble("median", truth, statistic, toy_count)
        return Distribution.from_toys(values).get_upper_quantile(0.5)
    [distribution] = compute_exact_distributions(
        likelihood, runner.fitter, term, statistic, [truth]
    )
    return distribution.get_upper_quantile(0.5)


def _remove_active_upper_bound(profile: Profile) -> Profile:
    """Return the profile without the POI's upper bound, if that bound is active.

    Toys generated at the bound would not reach the observed statistic.
    """
    likelihood, [index] = profile.likelihood, profile.indices
    if profile.center[0] < likelihood.upper[index]:
        return profile
    name = likelihood.names[index]
    unbounded = likelihood.with_range(name, 0.0, math.inf)
    best = profile.fitter.try_minimize(unbounded, profile.best.point)
    return Profile(unbounded, [name], profile.fitter, best) if best.converged else profile
