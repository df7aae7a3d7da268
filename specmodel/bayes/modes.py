"""The likelihood's minima, from which chains start."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.bayes.metric import Metric, create_whitening_metric, get_blocks
from specmodel.bayes.target import TargetDensity
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import Fitter, require_converged
from specmodel.optimize.minimum import Minimum

MAX_MODES = 256
MAX_FITS = 200  # after which no more modes are searched from
MAX_DELTA_NLL = 25.0  # a minimum this far above the lowest has negligible posterior mass


class Modes(NamedTuple):
    best: Minimum
    metric: Metric  # from the curvature there
    points: Floats  # a row of all parameters for each minimum


def find_modes(target: TargetDensity, fitter: Fitter) -> Modes:
    likelihood = target.fit_likelihood
    # A divergent or stalled fit is still a usable start: the chains have their own diagnostics.
    best = fitter.try_minimize(likelihood)
    if not best.is_feasible:
        require_converged(likelihood, best)
    metric, minima = _compute_laplace_metric(target, best), [best]
    local_fitter = replace(fitter, minimizer="newton", search="local", tolerance=1e-4)
    mode_points = [metric.to_points(best.point[target.free])]
    fit_count = 0
    for minimum in minima:  # the loop appends to this list
        if fitter.search == "local" or fit_count > MAX_FITS:
            break
        if minimum.value > best.value + MAX_DELTA_NLL / 5:
            continue
        for start in (*minimum.other_minima, *_iter_restart_points(likelihood, minimum.point)):
            fit_count += 1
            candidate = local_fitter.try_minimize(likelihood, start)
            point = metric.to_points(candidate.point[target.free])
            if (
                candidate.converged
                and np.linalg.norm(point - np.array(mode_points), axis=1).min() > 0.5
            ):
                minima.append(candidate)
                mode_points.append(point)
    for name, prior in zip(target.names, target.priors, strict=True):
        for peak in prior.peaks if len(prior.peaks) > 1 else ():
            if (
                candidate := local_fitter.try_minimize(
                    likelihood.with_fixed({name: peak}), best.point
                )
            ).is_feasible:
                minima.append(candidate)
    potentials = np.array(
        [
            mode.value - target.compute_log_prior(mode.point, target.nonuniform_axes)
            for mode in minima
        ]
    )
    order = np.argsort(potentials, kind="stable")[:MAX_MODES]
    selected_points = [
        minima[i].point for i in order if not potentials[i] > potentials.min() + MAX_DELTA_NLL
    ]
    return Modes(best, metric, np.array(selected_points))


def _iter_restart_points(likelihood: Likelihood, point: Floats) -> Iterator[Floats]:
    """Yield mirrored start points, since a fit merges minima that have equal values."""
    curvatures = likelihood.compute_mean_curvatures(point)
    lower, upper = likelihood.bounds
    for i, value, mirror, max_curvature in likelihood.hints.restarts.tolist():
        start = point.copy()
        start[i] = value - mirror * point[i]
        if curvatures[i] < max_curvature and lower[i] < start[i] < upper[i]:
            yield start


def _compute_laplace_metric(target: TargetDensity, best: Minimum) -> Metric:
    """Return the initial metric. Bounds use the gradient's scale; flat axes the prior's."""
    center, likelihood = best.point[target.free], target.likelihood
    curvature = likelihood.compute_block_hessian(best.point)
    for block in get_blocks(curvature):  # the Hessian of a divergent fit can overflow
        block[~(np.abs(block) < 1e150)] = 0.0
    prior_widths = np.array([_estimate_prior_width(prior.quantiles) for prior in target.priors])
    extra = np.nan_to_num(likelihood.gradient(best.point)[target.free]) ** 2 + prior_widths**-2.0
    diagonal = np.abs(curvature.diagonal()[target.free]) + extra
    size = np.maximum(np.abs(center), 1.0)
    widths = np.where(diagonal > 0, 10 / np.sqrt(diagonal.clip(1e-300)), size)
    return create_whitening_metric(center, curvature, target.free, extra, widths)


def _estimate_prior_width(quantiles: tuple[float, ...]) -> float:
    """Use the outer quantiles too: a diffuse prior's central ones can all be near zero."""
    if not quantiles:
        return np.inf
    first, low, _, high, last = quantiles
    return max((high - low) / 2, (last - first) / 1000)
