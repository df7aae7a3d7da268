"""Backtracking line search along a Newton step, with second-order corrections."""

import math

from specmodel.kernels.model.evaluation import evaluate_model
from specmodel.kernels.model.layout import Model, Workspace
from specmodel.kernels.model.zero_means import NEGLIGIBLE_EVENTS
from specmodel.kernels.optimizer.newton_step import factorize_matrix, solve_newton_step
from specmodel.kernels.optimizer.state import OptimizerState
from specmodel.kernels.runtime.linear_algebra import copy, dot, fill
from specmodel.kernels.runtime.native import kernel

MAX_TRIALS = 25
MAX_CORRECTIONS = 4
MAX_SYSTEMATIC_STEP = 1.5  # variations are strongly nonlinear over longer steps
MIN_MEAN_RATIO = 1e-4
# A step with a predicted decrease above LARGE_DECREASE covers only FRACTION_TO_BOUNDARY of the
# distance to a bound. A yield of exactly zero would remove the gradient of its sample's other
# parameters before the fit has established that it is zero.
LARGE_DECREASE, FRACTION_TO_BOUNDARY = 300.0, 0.99


@kernel
def has_collapsed_mean(model: Model, work: Workspace, state: OptimizerState) -> bool:
    """Whether a mean fell below `MIN_MEAN_RATIO` of both its count and its value before the step.

    From a far start such a step can still lower the value, but it takes hundreds of steps to undo.
    """
    has_collapsed = False
    for row in range(model.row_count):
        count = work.data[row]
        limit = MIN_MEAN_RATIO * min(count, state.previous_mean[row])
        is_counted = (model.is_poisson[row] != 0) & (count > NEGLIGIBLE_EVENTS)
        has_collapsed |= is_counted & (work.mean[row] < limit)
    return has_collapsed


@kernel
def clip_and_evaluate(model: Model, work: Workspace, state: OptimizerState) -> float:
    """Clip `work.point` to the bounds and return its value, or infinity if a mean collapsed."""
    for i in range(model.parameter_count):
        work.point[i] = min(max(work.point[i], state.effective_lower[i]), state.effective_upper[i])
    state.evaluation_count += 1
    evaluate_model(model, work)
    if not work.has_soft_barriers and has_collapsed_mean(model, work, state):
        work.value = math.inf
    return work.value


@kernel
def evaluate_step(model: Model, work: Workspace, state: OptimizerState, length: float) -> float:
    """Return the value at `state.previous_point + length * state.direction`."""
    for i in range(model.parameter_count):
        step = length * state.direction[i]
        if length == 1.0 and state.is_fixed[i]:  # reach the bound despite rounding
            step *= 2.0
        work.point[i] = state.previous_point[i] + step
    return clip_and_evaluate(model, work, state)


@kernel
def compute_linearization_error(
    model: Model, work: Workspace, state: OptimizerState, length: float
) -> float:
    """Set `state.row_offset` to each mean minus its linear prediction, and return the cost."""
    cost = 0.0
    for row in range(model.row_count):
        offset = work.mean[row] - state.previous_mean[row] - length * state.row_change[row]
        state.row_offset[row] = offset = 0.0 if math.isnan(work.data[row]) else offset
        cost += 0.5 * state.weight[row] * offset * offset
    return cost


@kernel
def apply_second_order_correction(
    model: Model, work: Workspace, state: OptimizerState, length: float, target_value: float
) -> bool:
    """Correct the step for the nonlinearity of the means. Return whether `target_value` is reached.

    High counts, or a mean near zero, make narrow curved valleys that a straight step leaves.
    """
    fill(state.fixed_step, 0.0, model.parameter_count)
    previous_cost = math.inf
    for _ in range(MAX_CORRECTIONS):
        cost = compute_linearization_error(model, work, state, length)
        is_error_dominant = work.value == math.inf or cost > 0.7 * (work.value - target_value)
        if not (is_error_dominant and cost < 0.2 * previous_cost):
            break
        factorize_matrix(model, work, state, False)
        fill(state.residual, 0.0, model.parameter_count)
        solve_newton_step(model, work, state, state.residual)
        for i in range(model.parameter_count):
            work.point[i] += state.step[i]
        if clip_and_evaluate(model, work, state) <= target_value:
            return True
        previous_cost = cost
    return False


@kernel
def run_line_search(model: Model, work: Workspace, state: OptimizerState) -> float:
    """Move along `state.step`. Return the accepted fraction, or 0 if none lowers the value."""
    start_value, derivative = work.value, dot(work.gradient, state.step, model.parameter_count)
    if not derivative < 0.0:
        return 0.0
    copy(state.direction, state.step, model.parameter_count)
    copy(state.previous_point, work.point, model.parameter_count)
    copy(state.previous_gradient, work.gradient, model.parameter_count)
    for row in range(model.row_count):
        state.row_change[row] = state.row_value[row] - state.row_offset[row]
    rounding_error, length = 1e-14 * (1.0 + abs(start_value)), 1.0
    for order_index in range(model.shared_count):
        if work.asymmetry[model.order[order_index]] != 0.0:
            length = min(length, MAX_SYSTEMATIC_STEP / abs(state.step[model.order[order_index]]))
    for i in range(model.parameter_count if -derivative > LARGE_DECREASE else 0):
        if state.fixed_step[i] != 0.0:
            length = min(length, FRACTION_TO_BOUNDARY)
    for _ in range(MAX_TRIALS):
        change, max_change = (
            evaluate_step(model, work, state, length) - start_value,
            1e-4 * length * derivative + rounding_error,
        )
        if change <= max_change or apply_second_order_correction(
            model, work, state, length, start_value + max_change
        ):
            return length
        if -length * derivative < rounding_error:
            break
        vertex = -0.5 * derivative * length / (change - length * derivative)
        length *= 0.3 if change == math.inf else min(max(vertex, 0.2), 0.5)
    evaluate_step(model, work, state, 0.0)
    return 0.0
