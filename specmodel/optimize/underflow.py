"""Detects a fit that has stopped where the density at an event underflows.

Such a point is no minimum, but MIGRAD cannot step past it and may report convergence there.
"""

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.unbinned.diagnostics import describe_point
from specmodel.optimize.minimum import Minimum

#: An event is near the underflow at exp(-600) if its intensity is this fraction of the largest.
NEAR_UNDERFLOW_RATIO = 1e-200
#: A point is not stationary if a Newton step in one parameter would lower `nll` by this much.
MIN_DECREASE = 1e-4


def describe_underflow(
    likelihood: Likelihood, minimum: Minimum, bounds: tuple[Floats, Floats]
) -> str | None:
    """Return a sentence that names the event if one keeps the fit from a stationary point."""
    for events in likelihood.data.external if minimum.is_feasible else ():
        if events.points is None or not events.total:
            continue
        spectrum = likelihood.spectrum(events.model.channel, minimum.point)
        intensity = spectrum.evaluate_program(events.model.intensity, events.points)
        is_near = intensity.min() < NEAR_UNDERFLOW_RATIO * intensity.max()
        if is_near and not _is_stationary(likelihood, minimum, bounds):
            event = describe_point(
                spectrum, events.model.axes, events.points[:, intensity.argmin()]
            )
            return (
                f"channel {events.model.channel!r} has an event at {event}, where its density "
                "underflows before the fit reaches a minimum. Add a sample that covers it, or "
                "narrow the observable's range."
            )
    return None


def _is_stationary(likelihood: Likelihood, minimum: Minimum, bounds: tuple[Floats, Floats]) -> bool:
    can_descend = np.where(
        minimum.gradient > 0, minimum.point > bounds[0], minimum.point < bounds[1]
    )
    curvature = np.abs(likelihood.compute_block_hessian(minimum.point).diagonal())
    return not (can_descend & (minimum.gradient**2 > 2 * MIN_DECREASE * curvature)).any()
