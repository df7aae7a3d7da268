"""Local minimization: Newton iterations, repeated across kinks and with increasing penalties."""

import math

from specmodel.kernels.model.evaluation import evaluate_model
from specmodel.kernels.model.layout import Model, Workspace
from specmodel.kernels.model.terms import MAX_PENALTY, increase_penalty, reset_penalty
from specmodel.kernels.optimizer.newton import MAX_STALLED_STEPS, run_newton
from specmodel.kernels.optimizer.state import OptimizerState
from specmodel.kernels.runtime.linear_algebra import copy
from specmodel.kernels.runtime.native import kernel

CONVERGED, FAILED, INFEASIBLE = range(3)

BELOW_ZERO = -1e-300  # the negative side of a kink
MAX_ROUNDS = 20
COARSE_TOLERANCE = 3e-3  # enough to decide whether a restart found a lower minimum


@kernel
def set_kink_bounds(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Restrict each parameter with a kink to its current side, by treating zero as a bound."""
    copy(state.effective_lower, state.lower, model.parameter_count)
    copy(state.effective_upper, state.upper, model.parameter_count)
    for index in range(model.kink_count):
        i = model.kinks[index]
        if work.point[i] >= 0.0:
            state.effective_lower[i] = max(state.lower[i], 0.0)
        else:
            state.effective_upper[i] = min(state.upper[i], BELOW_ZERO)


@kernel
def cross_kinks(model: Model, work: Workspace, state: OptimizerState) -> bool:
    """Move each parameter at a kink across it if that is downhill. Return whether any moved."""
    has_crossed = False
    for index in range(model.kink_count):
        i = model.kinks[index]
        if work.point[i] == 0.0 and work.gradient[i] > 0.0 and state.lower[i] < 0.0:
            work.point[i], has_crossed = BELOW_ZERO, True
        elif work.point[i] == BELOW_ZERO and work.gradient[i] < 0.0 and state.upper[i] > 0.0:
            work.point[i], has_crossed = 0.0, True
    return has_crossed


@kernel
def minimize_across_kinks(
    model: Model, work: Workspace, state: OptimizerState, min_step_count: int
) -> bool:
    for attempt in range(MAX_ROUNDS):
        set_kink_bounds(model, work, state)
        state.evaluation_count += 1
        previous_value = evaluate_model(model, work)
        if previous_value == math.inf or not run_newton(model, work, state, min_step_count):
            return False
        if attempt > 0 and previous_value - work.value <= state.tolerance:
            return True
        if not cross_kinks(model, work, state):
            return True
    return False


@kernel
def minimize_with_penalty(
    model: Model, work: Workspace, state: OptimizerState, has_soft_barriers: int
) -> int:
    """Minimize with an increasing penalty until no mean is negative, and return the status."""
    reset_penalty(model, work, has_soft_barriers)
    min_step_count = 0
    while work.penalty < MAX_PENALTY:
        has_converged = minimize_across_kinks(model, work, state, min_step_count)
        if work.value == math.inf:
            break
        if state.stalled_step_count == MAX_STALLED_STEPS or not increase_penalty(model, work):
            return CONVERGED if has_converged else FAILED
        min_step_count = 1
    return INFEASIBLE


@kernel
def minimize_locally(model: Model, work: Workspace, state: OptimizerState) -> int:
    """From `work.point`, find a local minimum with no negative mean, and return the status."""
    for i in range(model.parameter_count):
        work.point[i] = min(max(work.point[i], state.lower[i]), state.upper[i])
    for has_soft_barriers in range(2):  # an infeasible start needs soft barriers
        status = minimize_with_penalty(model, work, state, has_soft_barriers)
        if status != INFEASIBLE:
            return status
    return INFEASIBLE


@kernel
def minimize_coarsely(model: Model, work: Workspace, state: OptimizerState) -> int:
    tolerance, state.tolerance = state.tolerance, max(state.tolerance, COARSE_TOLERANCE)
    status = minimize_locally(model, work, state)
    state.tolerance = tolerance
    return status
