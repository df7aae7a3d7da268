"""Summary statistics of draws, with Monte Carlo errors and convergence diagnostics.

Draws come as an array of chains by iterations. Monte Carlo errors are from the means of batches.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
lazy from arviz_stats.base.array import array_stats

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import (
    ToleranceRule,
    declare_factor_of_three,
    declare_run_dependent,
    declare_tolerance,
    get_numbers,
)

BATCH_COUNT = 48
GROUP_COUNT = 8  # for the shortest interval, whose error falls only as the cube root of their size
LIMIT_LEVEL = 0.95


class ChainDiagnostics(NamedTuple):
    r_hat: float
    ess: float


def _declare_estimate(factor: float, exponent: float = 1 / 2) -> dict[str, ToleranceRule]:
    """Bound a batch-means error, which is itself noisy, by `factor * std / draws**exponent`.

    Antithetic chains have an ESS above their number of draws, but for the mean alone.
    """
    return declare_tolerance(
        min_error=lambda _, scope: (
            factor
            * get_numbers(scope, "std")
            / np.fmin(get_numbers(scope, "ess"), get_numbers(scope, "kept_draws")) ** exponent
        )
    )


CENTRAL_ESTIMATE = _declare_estimate(1.5)
TAIL_ESTIMATE = _declare_estimate(3.0)
SHORTEST_END = _declare_estimate(1.0, 1 / 3)
EFFECTIVE_SIZE = declare_factor_of_three()
R_HAT = declare_run_dependent(lambda values, _: 0.05 + 3 * np.abs(values - 1))


@dataclass(frozen=True)
class Marginal:
    """One parameter's posterior. Each KEY_error is the Monte Carlo standard error of KEY."""

    mean: float = field(metadata=CENTRAL_ESTIMATE)
    mean_error: float
    std: float = field(metadata=TAIL_ESTIMATE)
    std_error: float
    median: float = field(metadata=CENTRAL_ESTIMATE)
    median_error: float
    lower: float = field(metadata=TAIL_ESTIMATE)  # of the central interval
    lower_error: float
    upper: float = field(metadata=TAIL_ESTIMATE)
    upper_error: float
    shortest_lower: float = field(metadata=SHORTEST_END)
    shortest_lower_error: float
    shortest_upper: float = field(metadata=SHORTEST_END)
    shortest_upper_error: float
    upper_limit: float = field(metadata=TAIL_ESTIMATE)
    upper_limit_error: float
    ess: float = field(metadata=EFFECTIVE_SIZE)
    r_hat: float = field(metadata=R_HAT)


def compute_diagnostics(draws: Floats) -> ChainDiagnostics:
    """The rank-normalised split R-hat, and the bulk effective sample size (Vehtari et al. 2021)."""
    if len(draws) == 1:  # R-hat needs two chains, so split a single one
        draws = draws[0, draws.size % 2 :].reshape(2, -1)
    # Ranking here, with one table of scores for all parameters, saves most of the time.
    bulk, folded = _rank_normalize(draws), _rank_normalize(np.abs(draws - np.median(draws)))
    with np.errstate(all="ignore"):
        r_hat = max(float(array_stats.rhat(scores, method="split")) for scores in (bulk, folded))
        ess = float(array_stats.ess(bulk, method="mean"))
    is_degenerate = not (r_hat < math.inf and ess > 0) or (np.ptp(draws, axis=1) == 0).any()
    return ChainDiagnostics(math.inf, 0.0) if is_degenerate else ChainDiagnostics(r_hat, ess)


def _rank_normalize(draws: Floats) -> Floats:
    scores = np.empty(draws.size)
    scores[draws.argsort(axis=None)] = _compute_normal_scores(draws.size)
    return scores.reshape(draws.shape)


@lru_cache(maxsize=1)
def _compute_normal_scores(count: int) -> Floats:
    return ndtri((np.arange(count) + 5 / 8) / (count + 1 / 4))


def compute_mean_noise(series: Floats) -> Floats:
    """Return each batch's error term for the mean along the last axis.

    Error terms of means over the same draws can be added, which preserves their correlation.
    """
    length = series.shape[-1] // BATCH_COUNT
    means = (
        series[..., : length * BATCH_COUNT]
        .reshape(*series.shape[:-1], BATCH_COUNT, length)
        .mean(-1)
    )
    return (means - means.mean(axis=-1, keepdims=True)) / math.sqrt(BATCH_COUNT * (BATCH_COUNT - 1))


def compute_mean_error(series: Floats) -> Floats:
    return np.linalg.norm(compute_mean_noise(series), axis=-1)


def estimate_quantiles(
    series: Floats, sorted_draws: Floats, levels: list[float]
) -> tuple[Floats, Floats]:
    """Return the quantiles, and errors propagated from the empirical distribution function."""

    def interpolate_quantile(level: Floats) -> Floats:
        position = (level * (len(sorted_draws) - 1)).clip(0, len(sorted_draws) - 1)
        index = np.minimum(position.astype(int), len(sorted_draws) - 2)
        return sorted_draws[index] + (position - index) * (
            sorted_draws[index + 1] - sorted_draws[index]
        )

    values = interpolate_quantile(probabilities := np.array(levels))
    spread = 2 * compute_mean_error(series <= values[:, None])  # type: ignore[arg-type]
    return values, (
        interpolate_quantile(probabilities + spread) - interpolate_quantile(probabilities - spread)
    ) / 4


def summarize_marginal(
    draws: Floats, level: float, bounds: tuple[float, float], diagnostics: ChainDiagnostics
) -> Marginal:
    series = draws.ravel()
    ordered, mean, std = np.sort(series), series.mean(), series.std(ddof=1)
    levels = [0.5, (1 - level) / 2, (1 + level) / 2, LIMIT_LEVEL]
    median, lower, upper, limit = zip(*estimate_quantiles(series, ordered, levels), strict=True)
    groups = np.sort(series[: len(series) // GROUP_COUNT * GROUP_COUNT].reshape(GROUP_COUNT, -1))
    group_std = np.std(
        [_find_shortest_interval(group, level, bounds) for group in groups], axis=0, ddof=1
    )
    shortest = zip(
        _find_shortest_interval(ordered, level, bounds),
        group_std / GROUP_COUNT ** (1 / 3),
        strict=True,
    )
    moments = (
        (mean, compute_mean_error(series)),
        (std, compute_mean_error((series - mean) ** 2) / (2 * std)),
    )
    pairs = (*moments, median, lower, upper, *shortest, limit)
    return Marginal(*map(float, chain(*pairs, (diagnostics.ess, diagnostics.r_hat))))


def _find_shortest_interval(
    ordered: Floats, level: float, bounds: tuple[float, float]
) -> tuple[float, float]:
    """Return the shortest interval, preferring one at a bound if equal within the noise."""
    draw_count = min(int(level * len(ordered)), len(ordered) - 1)
    lengths = ordered[draw_count:] - ordered[: len(ordered) - draw_count]
    first = int(lengths.argmin())
    max_length = lengths[first] * (1 + 0.5 / math.sqrt(len(ordered)))
    if ordered[draw_count] - bounds[0] <= max_length:
        return bounds[0], ordered[draw_count]
    if bounds[1] - ordered[-1 - draw_count] <= max_length:
        return ordered[-1 - draw_count], bounds[1]
    return ordered[first], ordered[first + draw_count]
