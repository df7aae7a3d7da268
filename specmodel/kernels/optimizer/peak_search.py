"""The search for the best peak, over the grids of positions and widths from the compiler."""

import math

from specmodel.kernels.model.layout import Model, PeakGridPoint, Workspace
from specmodel.kernels.optimizer.global_search import MinimizerResult, update_best
from specmodel.kernels.optimizer.local_minimizer import (
    COARSE_TOLERANCE,
    CONVERGED,
    INFEASIBLE,
    minimize_coarsely,
    minimize_locally,
)
from specmodel.kernels.optimizer.state import OptimizerState
from specmodel.kernels.runtime.linear_algebra import copy
from specmodel.kernels.runtime.native import kernel

MIN_SIGNIFICANT_DECREASE = 20.0  # of -ln L; no random cluster of a few events gives this


@kernel
def minimize_with_fixed_peak(
    model: Model, work: Workspace, state: OptimizerState, peak: PeakGridPoint
) -> float:
    """Minimize coarsely with the position and width fixed at `peak`, and return the value."""
    i, j = peak.parameter, peak.width_parameter if peak.width_parameter >= 0 else peak.parameter
    ranges = state.lower[i], state.upper[i], state.lower[j], state.upper[j]
    state.lower[j] = state.upper[j] = min(max(peak.width, ranges[2]), ranges[3])
    state.lower[i] = state.upper[i] = min(max(peak.position, ranges[0]), ranges[1])
    amplitude = peak.amplitude_parameter if peak.amplitude_parameter >= 0 else i
    amplitude_lower = state.lower[amplitude]
    if amplitude != i and amplitude_lower < 0.0 < state.upper[amplitude]:  # exclude deficits
        state.lower[amplitude] = 0.0
    status = minimize_coarsely(model, work, state)
    state.lower[amplitude] = amplitude_lower
    state.lower[i], state.upper[i], state.lower[j], state.upper[j] = ranges
    return math.inf if status == INFEASIBLE else work.value


@kernel
def minimize_from_peak(
    model: Model, work: Workspace, state: OptimizerState, best: MinimizerResult, peak: PeakGridPoint
) -> None:
    """Minimize from `peak` with its position and width free, and update `best`."""
    copy(work.point, state.best_point, model.parameter_count)
    value, amplitude = minimize_with_fixed_peak(model, work, state, peak), peak.amplitude_parameter
    if amplitude >= 0 and work.point[amplitude] == 0.0 and value >= best.value:
        return  # the fitted amplitude is zero
    status, width = minimize_locally(model, work, state), peak.width_parameter
    # If the width can reach zero, every random cluster of events gives a minimum or a singularity.
    has_collapsed = (
        width >= 0 and state.lower[width] <= 0.0 and work.point[width] < 0.25 * peak.width
    )
    if status == CONVERGED and not (
        has_collapsed and work.value > best.value - MIN_SIGNIFICANT_DECREASE
    ):
        update_best(model, work, state, best, status, False)


@kernel
def search_peaks(
    model: Model, work: Workspace, state: OptimizerState, best: MinimizerResult
) -> None:
    """Profile each scan of grid points, and minimize from every local minimum of the profile."""
    previous_value = max_value = math.inf
    for index in range(model.peak_count):
        peak = model.peaks[index]
        amplitude, i = peak.amplitude_parameter, peak.parameter
        if amplitude >= 0 and state.lower[amplitude] == state.upper[amplitude] == 0.0:
            continue
        if state.lower[i] == state.upper[i] and not peak.is_scan_end:
            continue
        # After a fit with zero amplitude, its result is the better start.
        if amplitude < 0 or work.point[amplitude] != 0.0 or previous_value == math.inf:
            copy(work.point, state.best_point, model.parameter_count)
        value = minimize_with_fixed_peak(model, work, state, peak)
        if previous_value <= value and previous_value < max_value - 2.0 * COARSE_TOLERANCE:
            minimize_from_peak(model, work, state, best, model.peaks[index - 1])
            max_value = value
        previous_value, max_value = value, max(max_value, value)
        if peak.is_scan_end:
            if previous_value < max_value - 2.0 * COARSE_TOLERANCE:
                minimize_from_peak(model, work, state, best, peak)
            previous_value = max_value = math.inf
