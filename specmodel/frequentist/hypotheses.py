"""A statistic's distributions under two hypotheses, and the power that they give."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel._utils.gaussian import invert_normal_tail
from specmodel.errors import AnalysisError
from specmodel.frequentist.discovery import IMPORTANCE_SAMPLING_THRESHOLD, Sampling
from specmodel.frequentist.mixture import MixtureComponent, sample_mixture
from specmodel.toys.batch import Statistic
from specmodel.toys.distribution import Distribution
from specmodel.toys.runner import ToyRunner

INTERMEDIATE_POINT_COUNT = 4


class PowerEstimate(NamedTuple):
    power: float
    power_error: float
    size: float
    size_error: float
    critical: float
    critical_error: float


def sample_distributions(
    runner: ToyRunner,
    statistic: Statistic,
    points: tuple[Floats, Floats],
    observed: float,
    size: float,
    sampling: Sampling,
) -> tuple[Distribution, Distribution]:
    """Sample the null and the alternative. Use importance sampling for a rare null tail."""
    null = Distribution.from_toys(runner.run_ensemble("null", points[0], statistic))
    alternative = Distribution.from_toys(runner.run_ensemble("alternative", points[1], statistic))
    is_rare = min(null.estimate_tail(observed).value, size) < IMPORTANCE_SAMPLING_THRESHOLD
    if sampling == "plain" or (sampling == "auto" and not is_rare):
        return null, alternative
    median = null.get_upper_quantile(0.5)
    median_separation = alternative.get_upper_quantile(0.5) - median
    critical = (
        (null.get_upper_quantile(0.05) - median)
        * invert_normal_tail(size)
        / invert_normal_tail(0.05)
    )
    target_distance = max(observed - median, critical)
    if not (0 < median_separation < math.inf and 0 < target_distance < math.inf):
        return null, alternative
    toy_count = runner.options.toys
    sources = [
        MixtureComponent("null", points[0], toy_count),
        MixtureComponent("alternative", points[1], toy_count),
    ]
    for step in range(1, INTERMEDIATE_POINT_COUNT + 1):
        point = points[0] + (points[1] - points[0]) * (
            target_distance / median_separation * step / INTERMEDIATE_POINT_COUNT
        )
        with suppress(AnalysisError):  # the line may leave the model beyond the alternative
            runner.likelihood.compute_valid_means(point)
            sources.append(MixtureComponent(f"rung {step}", point, math.ceil(toy_count / 2)))
    return sample_mixture(runner, statistic, sources, 1)[0], alternative


def estimate_power(null: Distribution, alternative: Distribution, size: float) -> PowerEstimate:
    """Return the power of the loosest non-randomized cut whose size is at most `size`."""
    outcomes = np.concatenate([null.values, alternative.values])

    def find_critical_value(size: float) -> float:
        max_accepted = null.get_upper_quantile(size * (1 + 1e-9))
        return float(
            outcomes[outcomes > max_accepted + null.get_tie_tolerance(max_accepted)].min(
                initial=math.inf
            )
        )

    critical, step = (
        find_critical_value(size),
        null.estimate_tail(null.get_upper_quantile(size)).relative_error * size,
    )
    cuts = find_critical_value(size + step), critical, find_critical_value(size - step)
    loose, power, tight = (
        alternative.estimate_probability(alternative.is_in_tail(cut)) for cut in cuts
    )
    actual = null.estimate_probability(null.is_in_tail(critical))
    power_error = math.hypot(power.error, (loose.value - tight.value) / 2)
    spread = (cuts[2] - cuts[0]) / 2 if cuts[2] > cuts[0] else 0.0
    return PowerEstimate(power.value, power_error, actual.value, actual.error, critical, spread)
