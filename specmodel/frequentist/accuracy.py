"""Measures, without toys, how far a likelihood ratio is from its Gaussian limit.

The granularity is the change of the statistic's root that one event causes, averaged over the terms
with their share of the statistic. For a single count of n events it is 1 / sqrt(n). It follows from
fitted means alone, and so depends on no start value and on no parameter's unit.
"""

import math
from collections.abc import Iterator

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.terms import Term
from specmodel.optimize.profile import Profile

#: Below this root of the statistic, the two fits are too close to measure a difference.
MIN_ROOT_STATISTIC = 0.02
#: In several observables, this many events serve in place of a costlier quadrature rule.
MIN_EVENT_NODES = 1000
#: The granularities up to which `auto` keeps the asymptotic formula; see benchmarks/calibration.py.
MAX_DISCOVERY_GRANULARITY, MAX_EXCLUSION_GRANULARITY = 0.25, 0.15


def measure_granularity(profile: Profile, value: float) -> float:
    """Compare the best fit of `profile` with its conditional fit at `value`."""
    root, derivative = profile.compute_root_statistic([value], np.ones(1))
    if root < MIN_ROOT_STATISTIC or root == math.inf:
        return 0.0 if root < MIN_ROOT_STATISTIC else math.inf
    if not profile.likelihood.data.functions:
        return _measure_from_means(profile, value, 0.0)
    # A Python function has no means, but for a count the profile's skewness has the same value.
    # A parabola with the best fit's slope, which is not 0 on a bound, has a `slope_ratio` of 1.
    best, [index] = profile.best, profile.indices
    slope_ratio = (root * derivative + best.gradient[index]) * (value - best.point[index]) / root**2
    skewness = 3 * abs(math.log(slope_ratio)) / root if slope_ratio > 0 else math.inf
    return max(skewness, _measure_from_means(profile, value, root**2))


def _measure_from_means(profile: Profile, value: float, min_divergence: float) -> float:
    """A term's share is its part of the symmetrized Kullback-Leibler divergence of the fits."""
    likelihood, points = profile.likelihood, (profile.best.point, profile.fit_at(value).point)
    first, second = (likelihood.compute_means(point) for point in points)
    kinds, has_data = likelihood.structure.kinds, ~np.isnan(likelihood.data.values)
    shifts = np.where(has_data, second - first, 0.0)
    normal_terms = np.flatnonzero(has_data & ((kinds == Term.MEAN) | (kinds == Term.LOG_MEAN)))
    divergence = np.square(shifts[kinds == Term.PULL]).sum()
    divergence += np.square(shifts[normal_terms] / first[normal_terms + 1]).sum()
    is_count, step_sum = has_data & likelihood.structure.is_poisson, 0.0
    for means in [(first[is_count], second[is_count]), *_iterate_event_means(likelihood, points)]:
        low, high = np.minimum(*means).clip(0), np.maximum(*means)
        low, high = low[high > low], high[high > low]
        steps = np.log(high / np.maximum(low, 1e-30 * high + 1e-300))
        divergence += (high - low) @ steps
        step_sum += (high - low) @ steps**2
    return float(step_sum / max(divergence, min_divergence) ** 1.5) if step_sum else 0.0


def _iterate_event_means(
    likelihood: Likelihood, points: tuple[Floats, Floats]
) -> Iterator[tuple[Floats, Floats]]:
    """Yield each unbinned channel's expected events at the nodes of a quadrature rule."""
    for events in likelihood.data.external:
        if events.points is None:
            continue
        spectra = [likelihood.spectrum(events.model.channel, point) for point in points]
        intensity, axis_count = events.model.intensity, len(events.points)
        if not events.has_quadrature or (axis_count > 1 and events.total > MIN_EVENT_NODES):
            # The events are a sample of the first fit's intensity.
            first, second = (s.evaluate_program(intensity, events.points) for s in spectra)
            weights = (1.0 if events.weights is None else events.weights) / first
        else:
            nodes, weights = spectra[1].build_quadrature()
            first, second = (s.evaluate_program(intensity, nodes) for s in spectra)
        yield weights * first, weights * second
