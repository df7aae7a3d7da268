"""Starts chains at the modes, and fits the coordinates and the step to the posterior.

The first metric is the fit's curvature. That can be far from typical at a bound, or for a
one-sided systematic, so later ones are the curvature averaged over draws. Unlike the draws' own
covariance, this needs few of them, however many parameters there are.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from specmodel._utils import progress
from specmodel._utils.array_types import Floats
from specmodel.bayes.chains import Batch, Chains, Geometry
from specmodel.bayes.metric import (
    Metric,
    create_identity_metric,
    create_whitening_metric,
    get_blocks,
    rescale_hessian,
)
from specmodel.bayes.modes import Modes
from specmodel.bayes.target import TargetDensity, compute_potentials
from specmodel.bayes.transforms import AxisTransforms, fit_transforms, subtract_mode_means
from specmodel.errors import AnalysisError

TARGET_ACCEPTANCE = 0.82
MAX_WINDOWS = 8
HESSIAN_COUNT = 32  # the number of Hessians averaged for a metric
DRAWS_PER_DIMENSION = 50  # that a full covariance needs
MAX_GRADIENT = 6.0  # gradients are unbounded at a domain edge, and one outlier would dominate
MIN_MODE_DISTANCE = 3.0  # in standard deviations; closer modes are merged
MIN_BOUND_DISTANCE = 0.3  # in margins; a mode exactly on a bound has an infinite position


class WarmUpWindow(NamedTuple):
    """The later draws of all chains, in rows."""

    points: Floats
    values: Floats


def warm_up(chains: Chains, modes: Modes) -> WarmUpWindow:
    """Adapt the geometry and step size of `chains`, and return the last window's draws."""
    target = chains.target
    minima = modes.points[:, target.free]
    axes = AxisTransforms(target.lower, target.upper, np.zeros(target.size), modes.metric.widths)
    _initialize_chains(chains, _create_geometry(axes, modes.metric, minima), minima)
    # Small models are cheap, and they are the ones that are far from Gaussian.
    length = max(100, 4000 // target.cost) * 4 // min(chains.count, 4)
    for index in range(MAX_WINDOWS):
        window = tune_step_size(chains, length, TARGET_ACCEPTANCE)
        previous = chains.geometry
        axes = fit_transforms(
            previous.axes, window.values, previous.find_nearest_modes(window.points)
        )
        positions = axes.to_positions(window.values)
        widths = subtract_mode_means(positions, previous.find_nearest_modes(window.points)).std(
            axis=0
        )
        metric = _compute_average_metric(target, axes, positions, np.maximum(widths, axes.width))
        _set_geometry(chains, _create_geometry(axes, metric, minima), window)
        previous_positions = subtract_mode_means(
            previous.axes.to_positions(window.values), previous.find_nearest_modes(window.points)
        )
        if index and (previous_positions.std(axis=0) < 4 * previous.metric.widths).all():
            break
    window = tune_step_size(chains, 2 * length, TARGET_ACCEPTANCE)
    _set_geometry(chains, _refine_geometry(chains, window.points), window)
    return tune_step_size(chains, length, TARGET_ACCEPTANCE)


def tune_step_size(chains: Chains, length: int, acceptance: float) -> WarmUpWindow:
    """Run `length` adaptive iterations, then set the step to the chains' geometric mean."""
    points, values = np.empty((2, chains.count, length, chains.target.size))
    steps = np.empty((chains.count, length))
    with progress.track_task("Warm-up", chains.count * length) as advance:

        def store_batch(batch: Batch) -> None:
            index = batch.chain, batch.iterations
            points[index], values[index], steps[index] = (
                batch.points,
                batch.values,
                batch.transitions["step"],
            )
            advance(len(batch.points))

        chains.run(length, store_batch, acceptance)
    chains.step = math.exp(np.log(steps[:, length // 2 :]).mean())
    return WarmUpWindow(*(np.concatenate(array[:, length // 5 :]) for array in (points, values)))


def _create_geometry(axes: AxisTransforms, metric: Metric, minima: Floats) -> Geometry:
    modes: list[Floats] = []
    for point in metric.to_points(axes.to_positions(minima, MIN_BOUND_DISTANCE)):
        if not modes or np.linalg.norm(point - modes, axis=1).min() > MIN_MODE_DISTANCE:
            modes.append(point)
    return Geometry(axes, metric, np.array(modes))


def _initialize_chains(chains: Chains, geometry: Geometry, minima: Floats) -> None:
    """Start the chains at random points of nonzero density, cycling through `minima`."""
    target = chains.target
    chains.geometry = geometry
    centers = geometry.to_points(minima, MIN_BOUND_DISTANCE)
    # If every point near a minimum is outside the model, try the minimum and the start values.
    start = target.likelihood.start[target.free].clip(target.lower, target.upper)
    fallbacks = [
        geometry.to_points(values, min_distance)
        for values in (minima[0], start)
        for min_distance in (1e-3, 1e-9)
    ]
    scales = 0.8 ** np.arange(40)[:, None]
    with target.open_density(geometry.axes, geometry.metric) as density:
        for index in range(chains.count):
            offsets = scales * chains.rng.standard_normal((len(scales), target.size))
            trials = np.array([*(centers[index % len(centers)] + offsets), *fallbacks])
            trial_potentials = compute_potentials(density, trials)
            # A typical potential is size / 2 above the minimum. A far higher one forces tiny steps.
            is_acceptable = (
                trial_potentials < trial_potentials[: len(scales)].min() + target.size + 10
            )
            if not is_acceptable.any():
                raise AnalysisError(
                    "the posterior is zero around the best fit and at the start values. Check "
                    "that the priors allow values at which the data are possible."
                )
            chains.points[index] = trials[is_acceptable.argmax()]


def _set_geometry(chains: Chains, geometry: Geometry, window: WarmUpWindow) -> None:
    """Change coordinates. Each chain stays at its last draw."""
    last = window.values.reshape(chains.count, -1, chains.target.size)[:, -1]
    points = np.array(geometry.to_points(last), order="C")
    with chains.target.open_density(geometry.axes, geometry.metric) as density:
        # Rounding can put a draw at an edge outside the model. The old coordinates then stay.
        if (compute_potentials(density, points) < math.inf).all():
            chains.geometry, chains.points = geometry, points


def _compute_average_metric(
    target: TargetDensity, axes: AxisTransforms, positions: Floats, widths: Floats
) -> Metric:
    free, likelihood = target.free, target.likelihood
    jacobian, extra = np.zeros(len(likelihood.names)), np.zeros(target.size)
    selected = positions[:: math.ceil(len(positions) / HESSIAN_COUNT)]
    mean = likelihood.compute_block_hessian()
    for total in get_blocks(mean):
        total[...] = 0.0
    with target.open_density(axes, create_identity_metric(target.size)) as density:
        for position in selected:
            is_in_domain = (
                compute_potentials(density, position)[0] < math.inf
            )  # rounding may put it outside
            jacobian[free] = density.axis_derivatives
            with np.errstate(all="ignore"):
                curvature = rescale_hessian(
                    likelihood.compute_block_hessian(density.parameter_values), jacobian
                )
                extra_curvature = density.compute_extra_curvature(free)
            if is_in_domain and np.isfinite(extra_curvature + curvature.diagonal()[free]).all():
                extra += extra_curvature / len(selected)
                for total, part in zip(get_blocks(mean), get_blocks(curvature), strict=True):
                    total += part / len(selected)
    # Bounds and kinks add no curvature, so limit each variance by that of the draws.
    extra = np.maximum(extra, 0.7 / widths**2 - mean.diagonal()[free])
    return create_whitening_metric(positions.mean(axis=0), mean, free, extra, widths)


def _refine_geometry(chains: Chains, points: Floats) -> Geometry:
    """Match the draws' spread within modes, and move each mode to the mean of its draws."""
    geometry, size = chains.geometry, points.shape[1]
    nearest = geometry.find_nearest_modes(points)
    centered = subtract_mode_means(points, nearest)
    root: Any
    if len(points) >= DRAWS_PER_DIMENSION * size:
        root = np.linalg.cholesky(centered.T @ centered / len(points) + 1e-6 * np.eye(size))
        column_count = size
    else:
        gradients = chains.evaluate(geometry.axes, geometry.metric, points).gradients
        gradients, column_count = (
            np.nan_to_num(gradients).clip(-MAX_GRADIENT, MAX_GRADIENT),
            geometry.metric.dense_column_count,
        )
        root = _estimate_covariance_root(
            centered, subtract_mode_means(gradients, nearest), column_count
        )
        points = points - gradients @ root @ root.T  # the same means, with less noise
    modes = geometry.modes.copy()
    for mode in np.flatnonzero(np.bincount(nearest) >= DRAWS_PER_DIMENSION):
        modes[mode] = points[nearest == mode].mean(axis=0)
    previous = geometry.metric
    metric = Metric(
        previous.to_positions(points.mean(axis=0)), previous.matrix @ root, column_count
    )
    return Geometry(geometry.axes, metric, metric.to_points(previous.to_positions(modes)))


def _estimate_covariance_root(points: Floats, gradients: Floats, columns: int) -> Any:
    """Factor the geometric mean of the points' covariance and the gradients' precision.

    Their noise cancels where the posterior is Gaussian, so few draws suffice. After the first
    `columns`, it is diagonal.
    """
    ridge = (columns + 10) / len(points)
    covariance, precision = (
        rows[:, :columns].T @ rows[:, :columns] / len(rows) + ridge * np.eye(columns)
        for rows in (points, gradients)
    )
    ratios, directions = eigh(covariance, precision, type=2)
    variance_ratios = (points[:, columns:].var(axis=0) + 0.1) / (
        gradients[:, columns:].var(axis=0) + 0.1
    )
    return sparse.block_diag(
        [directions * ratios**0.25, sparse.diags_array(variance_ratios**0.25)], "csc"
    )
