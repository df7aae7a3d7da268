"""Bound-constrained Newton iteration with L-BFGS corrections."""

import math

from specmodel.kernels.model.layout import Model, Workspace
from specmodel.kernels.model.terms import get_barrier_threshold, get_penalty_coefficient
from specmodel.kernels.model.zero_means import NEGLIGIBLE_EVENTS
from specmodel.kernels.optimizer.line_search import run_line_search
from specmodel.kernels.optimizer.newton_step import (
    build_diagonal,
    factorize_matrix,
    multiply_jacobian,
    solve_newton_step,
)
from specmodel.kernels.optimizer.state import LBFGS_MEMORY, OptimizerState
from specmodel.kernels.runtime.linear_algebra import add_scaled, copy, dot, fill
from specmodel.kernels.runtime.native import kernel

MAX_STEPS = 200
# The estimated distance to the minimum that is accepted when rounding prevents further progress.
STALLED_DISTANCE = 1e-6
# Below this estimated distance, steps are used to update the L-BFGS curvature.
NEAR_DISTANCE = 0.2
# A step has stalled if both its length and its decrease of the value are below these thresholds.
STALL_STEP_LENGTH, STALL_DECREASE, MAX_STALLED_STEPS = 0.3, 1e-3, 4


@kernel
def update_term_weights(
    model: Model, work: Workspace, state: OptimizerState, is_first_step: bool
) -> None:
    """Move each Poisson weight from the expected to the observed curvature as the fit converges.

    The expected curvature 1/mean gives better steps far from the minimum, and count/mean**2 is
    exact. A primal-dual estimate of count/mean interpolates between them.
    """
    for term in range(model.term_count):
        count, mean, is_poisson = work.data[term], work.mean[term], model.is_poisson[term]
        dual, weight = 1.0, work.weight[term]
        if is_poisson and count > NEGLIGIBLE_EVENTS and mean > get_barrier_threshold(work, count):
            previous_mean = state.previous_mean[term]
            if not is_first_step and previous_mean > 0.0:
                ratio = count / mean
                dual = (count - state.dual[term] * (mean - previous_mean)) / previous_mean
                dual = min(max(dual, min(ratio, 1.0)), max(ratio, 1.0))
            weight = dual / mean
        elif is_poisson and count <= NEGLIGIBLE_EVENTS:  # linear: the full step would be infinite
            dual = 0.5 if is_first_step else 0.1 * state.dual[term]
            weight += dual / max(mean, 1.0)
        state.dual[term], state.weight[term], state.previous_mean[term] = dual, weight, mean


@kernel
def update_active_set(model: Model, work: Workspace, state: OptimizerState) -> bool:
    """Fix each parameter at a bound that -gradient points past. Return whether the set changed."""
    has_changed = False
    for i in range(model.parameter_count):
        is_fixed = (work.point[i] <= state.effective_lower[i] and work.gradient[i] >= 0.0) or (
            work.point[i] >= state.effective_upper[i] and work.gradient[i] <= 0.0
        )
        has_changed |= is_fixed != (state.is_fixed[i] != 0.0)
        state.is_fixed[i], state.fixed_step[i] = 1.0 if is_fixed else 0.0, 0.0
    return has_changed


@kernel
def compute_lbfgs_step(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Set `state.step` by the L-BFGS two-loop recursion, starting from the Newton matrix."""
    size, oldest = model.parameter_count, max(0, state.pair_count - LBFGS_MEMORY)
    copy(state.residual, work.gradient, size)
    for pair in range(state.pair_count - 1, oldest - 1, -1):
        slot = pair % LBFGS_MEMORY
        alpha = dot(state.pair_step[slot * size :], state.residual, size)
        state.pair_alpha[slot] = alpha = alpha * state.pair_weight[slot]
        add_scaled(state.residual, -alpha, state.pair_change[slot * size :], size)
    solve_newton_step(model, work, state, state.residual)
    for pair in range(oldest, state.pair_count):
        slot = pair % LBFGS_MEMORY
        beta = state.pair_weight[slot] * dot(state.pair_change[slot * size :], state.step, size)
        coefficient = -state.pair_alpha[slot] - beta
        add_scaled(state.step, coefficient, state.pair_step[slot * size :], size)


@kernel
def store_lbfgs_pair(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Store the last step and gradient change, or clear the history if the curvature is too low."""
    size, slot = model.parameter_count, state.pair_count % LBFGS_MEMORY
    step, change = state.pair_step[slot * size :], state.pair_change[slot * size :]
    for i in range(size):
        step[i] = work.point[i] - state.previous_point[i]
        change[i] = 0.0 if state.is_fixed[i] else work.gradient[i] - state.previous_gradient[i]
    curvature = dot(step, change, size)
    if curvature > -1e-3 * dot(step, state.previous_gradient, size) and curvature > 1e-200:
        state.pair_weight[slot] = 1.0 / curvature
        state.pair_count += 1
    else:
        state.pair_count = 0


@kernel
def clip_step_to_bounds(model: Model, work: Workspace, state: OptimizerState) -> bool:
    """Fix each parameter that the step takes past a bound there. Return whether any was fixed."""
    has_crossed = False
    for i in range(model.parameter_count):
        target = work.point[i] + state.step[i]
        clipped = min(max(target, state.effective_lower[i]), state.effective_upper[i])
        if clipped != target and not state.is_fixed[i]:
            state.is_fixed[i], state.fixed_step[i] = 1.0, clipped - work.point[i]
            has_crossed = True
    return has_crossed


@kernel
def penalize_negative_means(
    model: Model, work: Workspace, state: OptimizerState, distance: float
) -> bool:
    """Penalize each Poisson mean that the step would make negative. Return whether any was."""
    multiply_jacobian(model, work, state)
    has_penalty = False
    for row in range(model.row_count):
        count, mean, change = work.data[row], work.mean[row], state.row_value[row]
        if not model.is_poisson[row] or state.row_offset[row] != 0.0 or change >= 0.0:
            continue
        gap = stiffness = 0.0
        if count <= NEGLIGIBLE_EVENTS:
            stiffness = get_penalty_coefficient(work, row)
            gap = mean - work.multiplier[row] / stiffness
        elif count > 0.0 and not work.has_soft_barriers:
            # Scaled by the predicted decrease, so that the mean stays well above zero.
            gap, stiffness = 0.7 * mean, 40.0 * distance / (-change * mean)
        if 0.0 < gap < -change and stiffness > state.weight[row]:
            state.weight[row], state.row_offset[row], has_penalty = stiffness, gap, True
    return has_penalty


@kernel
def run_newton(model: Model, work: Workspace, state: OptimizerState, min_step_count: int) -> bool:
    """Minimize from `work.point`, which must be evaluated. Return whether the fit converged."""
    state.pair_count, state.damping, state.stalled_step_count = 0, 0.0, 0
    distance, no_progress_count, can_reuse_factor = math.inf, 0, False
    for iteration in range(MAX_STEPS):
        update_term_weights(model, work, state, iteration == 0)
        if update_active_set(model, work, state):
            state.pair_count, can_reuse_factor = 0, False
        fill(state.row_offset, 0.0, model.row_count)
        state.max_curvature_reduction = 0.7 if distance < NEAR_DISTANCE else 0.0
        build_diagonal(model, work, state)
        factorize_matrix(model, work, state, can_reuse_factor)
        compute_lbfgs_step(model, work, state)
        distance = -0.5 * dot(work.gradient, state.step, model.parameter_count)
        # Damping shortens the step, so the distance is then underestimated.
        is_distance_valid = state.damping == 0.0 and distance > -state.tolerance
        if is_distance_valid and distance < state.tolerance and iteration >= min_step_count:
            return True
        is_constrained = False
        while clip_step_to_bounds(model, work, state) or penalize_negative_means(
            model, work, state, distance
        ):
            is_constrained = True
            factorize_matrix(model, work, state, False)
            solve_newton_step(model, work, state, work.gradient)
        # The line search reads the change of the means, which is now in `state.row_value`.
        previous_value = work.value
        length = run_line_search(model, work, state)
        if previous_value - work.value < 1e-13 * (1.0 + abs(previous_value)):
            no_progress_count += 1
            if (
                is_distance_valid
                and distance < STALLED_DISTANCE
                and (no_progress_count > 1 or length == 0.0)
            ):
                return True
            if no_progress_count > 20:
                break
        if (
            state.abort_on_stall
            and length < STALL_STEP_LENGTH
            and previous_value - work.value < STALL_DECREASE
        ):
            state.stalled_step_count += 1
            if state.stalled_step_count == MAX_STALLED_STEPS:
                break
        can_reuse_factor = (
            length == 1.0
            and distance < NEAR_DISTANCE
            and state.damping == 0.0
            and not is_constrained
        )
        if length == 0.0 and state.pair_count == 0:
            state.damping = max(100.0 * state.damping, 1e-4)
        elif length < 0.05 and state.pair_count == 0:
            state.damping = max(10.0 * state.damping, 1e-6)
        elif length == 1.0:
            state.damping = 0.01 * state.damping if state.damping > 1e-7 else 0.0
        if length > 0.0 and distance < NEAR_DISTANCE and not is_constrained:
            store_lbfgs_pair(model, work, state)
        else:
            state.pair_count = 0
    return False
