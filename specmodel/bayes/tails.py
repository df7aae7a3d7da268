"""Detects a posterior that has infinite mass towards an end of a parameter's range.

Only an improper prior can cause that. The tail mass is estimated from the profile likelihood,
the prior, and the conditional widths of the other parameters.
"""

import math

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.bayes.modes import Modes
from specmodel.bayes.target import TargetDensity
from specmodel.errors import AnalysisError

DISTANCES = 10.0 ** np.array([1, 2, 3, 4, 5, 6])  # in standard deviations
#: Thresholds on the log tail mass per e-fold of distance, at the last distance.
IMPROPER_LOG_MASS = math.log(1e-4)
WARNING_LOG_MASS = math.log(1e-9)
MIN_LOG_MASS = -200.0


def check_tails(target: TargetDensity, modes: Modes) -> list[str]:
    """Raise an error that names each improper parameter; warn of tails that are barely proper."""
    likelihood, improper, warnings = target.likelihood, dict[str, float](), []
    parameters, widths = likelihood.structure.parameters, modes.metric.widths
    precisions = _compute_precisions(target, modes.best.point)
    for axis, (name, prior) in enumerate(zip(target.names, target.priors, strict=True)):
        # A per-bin parameter is constrained by its bin, unless it is degenerate with another.
        is_constrained = parameters[name].width is not None or (
            parameters[name].per_bin and 0.1 < precisions[axis] * widths[axis] ** 2 < 1000
        )
        for end in prior.divergent_ends:
            if math.isinf(end) and is_constrained and prior.is_flat:
                continue
            log_masses = _estimate_tail_log_masses(target, modes, axis, end, precisions)
            if len(log_masses) < len(DISTANCES):
                continue
            # A flat tail of tiny mass is common, as with a Gaussian error on an efficiency.
            growth = (log_masses[-1] - log_masses[-2]) / math.log(DISTANCES[-1] / DISTANCES[-2])
            if growth > (0.5 if math.isinf(end) else -0.01) or (
                log_masses[-1] > IMPROPER_LOG_MASS and growth > -0.05
            ):
                improper.setdefault(name, end)
            elif math.isinf(end) and log_masses[-1] > WARNING_LOG_MASS:
                warnings.append(
                    f"The posterior of {name} has a very long tail towards {end:g}, so its mean "
                    "and standard deviation are unreliable. Give it a range or a prior."
                )
    if improper:
        ends = " or as ".join(f"{name!r} goes to {end:g}" for name, end in [*improper.items()][:6])
        raise AnalysisError(
            f"{likelihood.structure.format_location(next(iter(improper)), 'prior')}the posterior "
            f"is improper: it does not decay as {ends}, so it cannot be normalised. Give "
            f"{'each' if len(improper) > 1 else 'it'} a proper prior or a finite range ('min' and "
            "'max'), or fix it."
        )
    return warnings


def _estimate_tail_log_masses(
    target: TargetDensity, modes: Modes, axis: int, end: float, precisions: Floats
) -> list[float]:
    """Return the log tail mass at each of `DISTANCES`, until it is negligible."""
    likelihood, index, prior = target.likelihood, target.free[axis], target.priors[axis]
    center, widths = modes.best.point[index], modes.metric.widths
    side = 1.0 if end == prior.upper else -1.0
    if math.isinf(end):
        spans = widths[axis] * np.append(1.0, DISTANCES)
        values = center + side * spans
    else:
        first = min(max(abs(center - end), widths[axis]), (prior.upper - prior.lower) / 2)
        spans = first / np.append(1.0, DISTANCES**2) ** 0.75
        values = end - side * spans
    lower, upper = (bound.copy() for bound in target.fit_likelihood.bounds)
    points, log_masses = modes.best.point[None].copy(), list[float]()
    other_axes = [
        other_axis
        for other_axis in target.nonuniform_axes
        if other_axis != axis and target.priors[other_axis].quantiles
    ]
    base = (
        modes.best.value
        - target.compute_log_prior(modes.best.point, other_axes)
        - prior.evaluate_log_density(values[0])
    )
    for span, value in zip(spans[1:] / spans[0], values[1:], strict=True):
        lower[index] = upper[index] = value
        points[0], nll, _, is_converged, _ = likelihood.minimize_newton(
            points[0], (lower, upper), 1e-4, "local", abort_on_stall=False
        )
        variance_ratios = (precisions + widths**-2) / (
            _compute_precisions(target, points[0]) + widths**-2
        )
        log_mass = (
            base - nll + target.compute_log_prior(points[0], [axis, *other_axes]) + math.log(span)
        )
        log_mass += 0.5 * np.log(np.delete(variance_ratios, axis)).sum()
        if not log_mass > MIN_LOG_MASS:
            break
        # A stalled fit underestimates the mass, so that the next would appear to grow.
        log_masses.append(log_mass if is_converged else max([log_mass, *log_masses[-1:]]))
    return log_masses


def _compute_precisions(target: TargetDensity, point: Floats) -> Floats:
    """Return the inverse conditional variance of each floating parameter."""
    likelihood = target.likelihood
    with np.errstate(all="ignore"):
        precisions = (
            abs(likelihood.compute_block_hessian(point).diagonal())
            + likelihood.gradient(point) ** 2
        )
    return np.nan_to_num(precisions[target.free], posinf=1e300)
