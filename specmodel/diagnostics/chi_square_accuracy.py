"""Decides, without toys, whether the saturated statistic follows a chi-squared distribution."""

import math

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.terms import Term
from specmodel.optimize.minimum import Minimum

#: The estimated error of Z at which the formula is rejected.
MAX_OVERSTATEMENT, MAX_UNDERSTATEMENT = 0.13, 0.3
MAX_ASSESSED_Z = 5.0
#: A single count's ties change Z by up to this over the square root of its mean.
DISCRETENESS_FACTOR = 0.8
#: The estimate is not reliable if counts below `SPARSE_MEAN` are over this fraction of the dof.
SPARSE_MEAN, MAX_SPARSE_FRACTION = 3.0, 0.2
MIN_SERIES_MEAN, MAX_SUMMED_COUNT = 20.0, 70
NEGLIGIBLE_BOUND_DISTANCE = 4.0  # in standard deviations


def is_chi_square_accurate(
    likelihood: Likelihood, minimum: Minimum, errors: Floats, statistic: float, dof: int
) -> bool:
    """Estimate the error of Z from the exact moments of the Poisson deviances, and from bounds.

    `errors` has each parameter's standard deviation, and 0 where it has none.
    """
    all_means = likelihood.compute_means(minimum.point)
    is_count = likelihood.structure.is_poisson & ~np.isnan(likelihood.data.values)
    means = all_means[is_count & (all_means > 0)]
    if np.count_nonzero(means < SPARSE_MEAN) > MAX_SPARSE_FRACTION * dof:
        return False
    if (is_sigma := likelihood.structure.kinds == Term.SIGMA).any():
        shifted_point = minimum.point + errors * np.linspace(0.5, 1, len(errors))
        widths = likelihood.compute_means(shifted_point.clip(*likelihood.bounds))[is_sigma]
        if not np.allclose(widths, all_means[is_sigma], rtol=0.01, atol=0):
            return False
    deviance_means, deviance_variances = _compute_deviance_moments(means)
    mean_excess, variance_excess = deviance_means - 1, deviance_variances - 2
    # A parameter that cannot move in one direction removes only half a degree of freedom.
    bound_excess = _compute_bound_excess(likelihood, minimum, errors)
    z = min(max(_compute_normal_score(statistic, dof), 0.0), MAX_ASSESSED_Z)
    value = dof * (1 - 2 / (9 * dof) + z * math.sqrt(2 / (9 * dof))) ** 3

    def compute_z(mean_shift: float, variance_shift: float) -> float:
        mean, variance = dof + mean_shift, 2 * dof + variance_shift
        return _compute_normal_score(2 * mean * value / variance, 2 * mean**2 / variance)

    lowest_z = compute_z(
        mean_excess.clip(min=0).sum() + bound_excess,
        variance_excess.clip(min=0).sum() + 2.5 * bound_excess,
    )
    highest_z = compute_z(mean_excess.clip(max=0).sum(), variance_excess.clip(max=0).sum())
    discreteness = DISCRETENESS_FACTOR * math.sqrt((1 / means.clip(1)).max(initial=0)) / dof
    return z - lowest_z + discreteness < MAX_OVERSTATEMENT and highest_z - z < MAX_UNDERSTATEMENT


def _compute_normal_score(value: float, dof: float) -> float:
    """Return the Z of a chi-squared `value`, by Wilson and Hilferty's transform."""
    variance = 2 / (9 * dof)
    return (math.cbrt(value / dof) - 1 + variance) / math.sqrt(variance)


def _compute_deviance_moments(means: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the variance of the Poisson deviance at each of `means`."""
    inverse = 1 / means.clip(MIN_SERIES_MEAN)
    first, variance = 1 + (inverse + inverse**2) / 6, 2 + 2 * inverse / 3 + 4 * inverse**2 / 3
    counts, is_low = np.arange(float(MAX_SUMMED_COUNT)), means < MIN_SERIES_MEAN
    low_means, log_counts = means[is_low, None], np.log(counts.clip(1))
    probabilities = np.exp(counts * np.log(low_means) - low_means - np.cumsum(log_counts))
    deviances = 2 * (low_means - counts + counts * (log_counts - np.log(low_means)))
    first[is_low] = np.vecdot(probabilities, deviances)
    variance[is_low] = np.vecdot(probabilities, deviances**2) - first[is_low] ** 2
    return first, variance


def _compute_bound_excess(likelihood: Likelihood, minimum: Minimum, errors: Floats) -> float:
    """Return the mean increase of the statistic from parameters whose fits bounds can stop."""
    from scipy.special import ndtr

    gaps = np.array([minimum.point - likelihood.lower, likelihood.upper - minimum.point])
    distances = gaps[:, errors > 0] / errors[errors > 0]
    distances = distances[distances < NEGLIGIBLE_BOUND_DISTANCE]
    densities = np.exp(-(distances**2) / 2) / math.sqrt(2 * math.pi)
    excess = ((1 + distances**2) * ndtr(-distances) - distances * densities).sum()
    held_count = np.count_nonzero(minimum.is_at_bound(likelihood) & ~(errors > 0))
    return float(excess + (held_count + minimum.has_other_minima) / 2)
