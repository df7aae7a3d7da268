"""Histograms and kernel estimates as lookup tables: rows of a start and a cubic's coefficients."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.expressions import Symbol, Value
from specmodel.kernels.unbinned.event_tape import PIECE_SIZE
from specmodel.spec.densities.tables import MIN_RELATIVE_BANDWIDTH, KernelEstimate

CELLS_PER_SEGMENT, SEGMENTS_PER_BANDWIDTH, KERNEL_RADIUS = 8, 8, 9  # radius in bandwidths


def tabulate_histogram(
    edges: Sequence[Sequence[float]],
    contents: Sequence[Value],
    ranges: Sequence[tuple[float, float]],
    x: Sequence[Value],
) -> tuple[Value, Value, list[Floats]]:
    """The shape, its integral over the ranges, and where it jumps along each axis."""
    cell: Value = 0.0  # flat bin index, with underflow and overflow bins on each axis
    cuts, widths_in_range = [], []
    for axis, (low, high), position in zip(edges, ranges, x, strict=True):
        cuts.append(np.unique(np.clip([low, *axis, high], low, high)))
        bins = np.searchsorted(axis, cuts[-1][:-1], side="right")
        cell = cell * (len(axis) + 1.0) + _create_step_function(position, cuts[-1], bins)
        widths_in_range.append(np.diff(np.clip(axis, low, high)))
    volumes = reduce(np.multiply.outer, map(np.diff, edges))
    fractions_in_range = (reduce(np.multiply.outer, widths_in_range) / volumes).ravel()
    padded_shape = np.pad(volumes, 1).shape
    cell_indices = np.flatnonzero(np.pad(np.ones(volumes.shape), 1))

    heights = np.zeros(math.prod(padded_shape))
    constant_contents = np.array(
        [0.0 if isinstance(entry, Symbol) else entry for entry in contents]
    )
    heights[cell_indices] = constant_contents / volumes.ravel()
    shape, area = (
        _create_step_function(cell, np.arange(len(heights) + 1) - 0.5, heights),
        float(constant_contents @ fractions_in_range),
    )
    for index, content in enumerate(contents):
        if isinstance(content, Symbol):
            step_edges = cell_indices[index] + np.array([-1.5, -0.5, 0.5, 1.5])
            shape += content * _create_step_function(
                cell, step_edges, [0.0, 1 / volumes.item(index), 0.0]
            )
            area += content * fractions_in_range.item(index)
    return shape, area, cuts


def _create_step_function(
    x: Value, edges: np.ndarray, heights: Sequence[float] | np.ndarray
) -> Value:
    table = np.zeros((len(edges), PIECE_SIZE))
    table[:, 0], table[:-1, 1] = edges, heights
    return Symbol("lookup", (x,), table)


def tabulate_kernel_estimate(
    estimate: KernelEstimate, name: str, low: float, high: float
) -> Floats:
    """The normalised density. Points are shared between the nearest cells of a fine grid."""
    columns = estimate.points.events or {}
    points = np.asarray(columns[name])
    weights = np.asarray(columns[estimate.weight]) if estimate.weight else np.ones_like(points)
    points, weights = (array[(low <= points) & (points <= high)] for array in (points, weights))
    bandwidth = estimate.bandwidth or max(
        _compute_silverman_bandwidth(points, weights), MIN_RELATIVE_BANDWIDTH * (high - low)
    )
    bandwidth = min(bandwidth, 3 * (high - low))  # a wider kernel is uniform too
    segment_count = math.ceil(SEGMENTS_PER_BANDWIDTH * (high - low) / bandwidth)
    cell_count = segment_count * CELLS_PER_SEGMENT
    position = (points - low) * (cell_count / (high - low))
    cell = np.minimum(position.astype(int), cell_count - 1)
    upper = weights * (position - cell)
    grid = np.bincount(cell, weights - upper, cell_count + 1) + np.bincount(
        cell + 1, upper, cell_count + 1
    )
    grid[[0, -1]] *= 2  # reflection maps each boundary cell onto itself

    step = (high - low) / cell_count / bandwidth
    radius = math.ceil(KERNEL_RADIUS / step)
    z = np.arange(-radius, radius + 1) * step
    mirrored, gaussian = np.pad(grid, radius, mode="reflect"), np.exp(-0.5 * z * z)
    value, derivative = (
        np.convolve(mirrored, taps, "valid")[::CELLS_PER_SEGMENT]
        for taps in (gaussian, -z * gaussian * step * CELLS_PER_SEGMENT)
    )
    increment, first, last = np.diff(value), derivative[:-1], derivative[1:]
    cubic = np.column_stack(
        [value[:-1], first, 3 * increment - 2 * first - last, first + last - 2 * increment]
    )
    table = np.zeros((segment_count + 1, PIECE_SIZE))
    table[:, 0] = np.linspace(low, high, segment_count + 1)
    table[:-1, 1:] = cubic / ((cubic @ [1, 1 / 2, 1 / 3, 1 / 4]).mean() * (high - low))
    return table


def _compute_silverman_bandwidth(points: Floats, weights: Floats) -> float:
    absolute_weights = np.abs(weights)
    standard_deviation = math.sqrt(np.cov(points, aweights=absolute_weights, ddof=0))
    quartiles = np.quantile(points, [0.25, 0.75], weights=absolute_weights, method="inverted_cdf")
    effective_count = weights.sum() ** 2 / (weights @ weights)
    return (
        0.9
        * min(standard_deviation, np.ptp(quartiles) / 1.349 or standard_deviation)
        * effective_count**-0.2
    )
