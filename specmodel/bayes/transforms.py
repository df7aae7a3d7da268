"""Transforms from bounded parameters to unbounded positions: see `AxisTransform`."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import erfcinv

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.posterior_density import MARGIN

SOFTNESS = 1.2  # in standard deviations; maps a half-normal density to a nearly normal one
#: Ratios of upper to lower quantile distances: 2.6 for a half-normal, 4.7 for an exponential.
LONG_TAIL_RATIO = 3.3
SHORT_TAIL_RATIO = 1.8
MAX_WIDTH_RATIO = 2.5  # of a marginal width to the conditional width
MAX_RIDGE_AXES = 500  # searched for ridges; per-bin parameters come last


class AxisTransforms(NamedTuple):
    lower: Floats
    upper: Floats
    log_offset: Floats  # the offset in log(1 + (value - lower) / offset); 0 for no logarithm
    width: Floats  # sets the margins; in the units after the log transform

    def get_columns(self, parameters: Ints) -> tuple[Floats | Ints, ...]:
        """Return the `axis_columns` of a `PosteriorDensity`."""
        return (parameters, *self._compute_margins(), self.lower, self.log_offset)

    def to_positions(self, values: Floats, min_distance: float = 1e-300) -> Floats:
        """Invert the kernel's map, with `values` at least `min_distance` margins from a bound."""
        low, high, softness = self._compute_margins()
        margin, transformed = MARGIN * softness, self.apply_log_transform(values)
        distance = np.minimum(transformed - low, high - transformed) / margin
        is_in_margin = distance < 1
        depth = np.zeros_like(transformed)
        depth[is_in_margin] = math.sqrt(2) * erfcinv(distance[is_in_margin].clip(min_distance))
        inward = margin - depth * softness
        return np.where(
            is_in_margin,
            np.where(transformed - low < high - transformed, low + inward, high - inward),
            transformed,
        )

    def apply_log_transform(self, values: Floats) -> Floats:
        transformed, is_logarithmic = np.array(values), self.log_offset > 0
        transformed[..., is_logarithmic] = np.log1p(
            (transformed[..., is_logarithmic] - self.lower[is_logarithmic])
            / self.log_offset[is_logarithmic]
        )
        return transformed

    def _compute_margins(self) -> tuple[Floats, Floats, Floats]:
        low, high = self.apply_log_transform(self.lower), self.apply_log_transform(self.upper)
        return low, high, np.minimum(SOFTNESS * self.width, (high - low) / (2 * MARGIN))


def fit_transforms(previous: AxisTransforms, draws: Floats, modes: Ints) -> AxisTransforms:
    """Fit transforms that make `draws` nearly Gaussian. `modes` has each draw's mode index."""
    quantiles = np.quantile(draws, [0.02, 0.1, 0.5, 0.9, 0.98], axis=0) - previous.lower
    is_bounded, log_offset = (
        np.isfinite(previous.lower) & (quantiles[0] > 0),
        np.zeros_like(previous.log_offset),
    )
    for axis in np.flatnonzero(is_bounded):
        log_offset[axis] = _choose_log_offset(*quantiles[:, axis])
    axes = previous._replace(log_offset=log_offset)
    axes = _linearize_ridges(
        axes, draws, modes, np.where(is_bounded & (previous.lower >= 0), quantiles[0] / 10, 0.0)
    )
    # Chains that have not moved were given too wide a scale.
    return axes._replace(width=np.where(axes.width > 0, axes.width, previous.width / 100))


def _choose_log_offset(
    low: float, first_decile: float, median: float, last_decile: float, high: float
) -> float:
    """Return the largest offset that shortens a long upper tail, or 0 if none is needed."""
    if high - median <= LONG_TAIL_RATIO * (median - low):
        return 0.0
    for log_offset in (last_decile, median, first_decile):
        below, above = np.diff(np.log(log_offset + np.array([low, median, high])))
        if above < SHORT_TAIL_RATIO * below:
            return log_offset
    return low


def _linearize_ridges(
    axes: AxisTransforms, draws: Floats, modes: Ints, candidate_offsets: Floats
) -> AxisTransforms:
    """Set the widths, and keep narrow ridges straight.

    A constraint on a sum is linear in the values, and one on a product in their logarithms. A
    margin is nonlinear in both, so it must not be much wider than the ridge.
    """

    def fit_gaussian(log_offset: Floats, indices: Ints) -> tuple[float, Floats, Floats]:
        """Return a Gaussian's misfit, and the marginal and conditional widths."""
        trial = AxisTransforms(
            axes.lower[indices], axes.upper[indices], log_offset[indices], axes.width[indices]
        )
        transformed, is_logarithmic = (
            trial.apply_log_transform(draws[:, indices]),
            trial.log_offset > 0,
        )
        log_jacobian = (
            transformed.mean(axis=0)[is_logarithmic] + np.log(trial.log_offset[is_logarithmic])
        ).sum()
        transformed = subtract_mode_means(transformed, modes)
        widths = transformed.std(axis=0).clip(1e-150)
        matrix = (transformed / widths).T @ (transformed / widths) / len(
            transformed
        ) + 1e-12 * np.eye(len(indices))
        misfit = np.linalg.slogdet(matrix)[1] / 2 + np.log(widths).sum() + log_jacobian
        return misfit, widths, widths / np.sqrt(np.linalg.inv(matrix).diagonal())

    centered = subtract_mode_means(axes.apply_log_transform(draws), modes)[:, :MAX_RIDGE_AXES]
    centered /= centered.std(axis=0).clip(1e-150)
    correlation_scores = ((centered.T @ centered / len(centered)) ** 4).sum(axis=0)
    indices = np.argsort(-correlation_scores, kind="stable")[: len(draws) // 10]
    log_offset, (min_misfit, marginal_widths, conditional_widths) = (
        axes.log_offset,
        fit_gaussian(axes.log_offset, indices),
    )
    ridge_axes = [
        axis
        for axis in indices[marginal_widths > MAX_WIDTH_RATIO * conditional_widths]
        if candidate_offsets[axis]
    ]
    for group in (ridge_axes, *([axis] for axis in ridge_axes[:8])) if ridge_axes else ():
        for choice in (candidate_offsets, np.zeros_like(log_offset)):
            trial = log_offset.copy()
            trial[group] = choice[group]
            misfit, *widths = fit_gaussian(trial, indices)
            if misfit < min_misfit - 0.05:
                log_offset, min_misfit, (marginal_widths, conditional_widths) = (
                    trial,
                    misfit,
                    widths,
                )
    axes = axes._replace(log_offset=log_offset)
    width = subtract_mode_means(axes.apply_log_transform(draws), modes).std(axis=0)
    width[indices] = np.minimum(width[indices], MAX_WIDTH_RATIO * conditional_widths)
    return axes._replace(width=width)


def subtract_mode_means(rows: Floats, modes: Ints) -> Floats:
    """Subtract from each row the mean of the rows with the same mode index."""
    centered = rows.copy()
    for mode in np.unique(modes):
        centered[modes == mode] -= rows[modes == mode].mean(axis=0)
    return centered
