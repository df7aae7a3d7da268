"""The yields that a posterior predicts, and the counts that a repeat of the experiment may give."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import (
    STANDARD_ERROR_COUNT,
    Scope,
    Values,
    declare_run_dependent,
    get_numbers,
)
from specmodel.bayes.sampler import Draws
from specmodel.bayes.summary import compute_mean_error
from specmodel.bayes.target import TargetDensity

MAX_PREDICTIVE_DRAWS = 2000
MAX_POISSON_MEAN = 1e18  # the limit of NumPy's Poisson generator


def _get_mean_noise(scope: Scope) -> Values:
    """Return the tolerance of each bin's mean, which sets the scale of the other numbers."""
    return STANDARD_ERROR_COUNT * get_numbers(scope, "mean_error")


def _scale_sample_mean(values: Values, scope: Scope) -> Values:
    """Samples may be anticorrelated, so that each one varies more than their sum."""
    draw_count = min(scope["min_ess"], MAX_PREDICTIVE_DRAWS)
    return _get_mean_noise(scope) + 2 * STANDARD_ERROR_COUNT * np.abs(values) / np.sqrt(draw_count)


def _scale_count_quantile(values: Values, scope: Scope) -> Values:
    return 1 + 4 * _get_mean_noise(scope) + np.sqrt(np.abs(values))


SAMPLE_MEAN = declare_run_dependent(_scale_sample_mean)
YIELD_QUANTILE = declare_run_dependent(lambda _, scope: 4 * _get_mean_noise(scope))
COUNT_QUANTILE = declare_run_dependent(_scale_count_quantile)


@dataclass(frozen=True)
class PosteriorPrediction:
    """Posterior predictions for each bin of a channel. Intervals are central."""

    samples: Mapping[str, tuple[float, ...]] = field(metadata=SAMPLE_MEAN)  # the mean of each
    mean: tuple[float, ...]
    mean_error: tuple[float, ...]  # Monte Carlo
    lower: tuple[float, ...] = field(metadata=YIELD_QUANTILE)
    upper: tuple[float, ...] = field(metadata=YIELD_QUANTILE)
    # With the Poisson fluctuation too.
    count_lower: tuple[float, ...] = field(metadata=COUNT_QUANTILE)
    count_upper: tuple[float, ...] = field(metadata=COUNT_QUANTILE)


def predict_from_draws(draws: Draws, level: float) -> dict[str, PosteriorPrediction]:
    """An unbinned channel counts as one bin."""
    target = draws.chains.target
    values = draws.values.reshape(target.size, -1)
    values = values[:, :: math.ceil(values.shape[1] / MAX_PREDICTIVE_DRAWS)].T
    return predict_from_values(target, values, draws.chains.rng, level)


def predict_from_values(
    target: TargetDensity, values: Floats, rng: np.random.Generator, level: float
) -> dict[str, PosteriorPrediction]:
    """`values` has a row for each draw, and a column for each floating parameter."""
    channels = target.likelihood.structure.channels
    points = np.tile(target.likelihood.start, (len(values), 1))
    points[:, target.free] = values
    [start_yields] = map(np.copy, target.likelihood.iterate_cell_yields(points[:1]))
    # Each cell's bin in the concatenated channels. Auxiliary cells map to an extra bin.
    bin_indices, spans, bin_count = np.full(len(start_yields), -1), {}, 0
    for name, channel in channels.items():
        for cell_slice in channel.cells.values():
            spans[name] = slice(bin_count, bin_count + cell_slice.stop - cell_slice.start)
            bin_indices[cell_slice] = np.arange(spans[name].start, spans[name].stop)
        bin_count = spans[name].stop
    bin_indices[bin_indices < 0] = bin_count
    cells, totals = np.zeros_like(start_yields), np.empty((len(values), bin_count))
    for row, yields in zip(totals, target.likelihood.iterate_cell_yields(points), strict=True):
        cells += yields
        row[:] = np.bincount(bin_indices, yields)[:bin_count]
    cells /= len(values)
    levels = [(1 - level) / 2, (1 + level) / 2]
    counts = rng.poisson(np.nan_to_num(totals).clip(0, MAX_POISSON_MEAN))
    columns = (
        totals.mean(axis=0),
        compute_mean_error(totals.T),
        *np.quantile(totals, levels, axis=0),
        *np.quantile(counts, levels, axis=0, method="inverted_cdf"),
    )
    return {
        name: PosteriorPrediction(
            {
                sample: tuple(cells[cell_slice].tolist())
                for sample, cell_slice in channel.cells.items()
            },
            *(tuple(column[spans[name]].tolist()) for column in columns),
        )
        for name, channel in channels.items()
    }
