"""The global search: restarts that look for minima below the first local minimum."""

import math
from typing import NamedTuple

from specmodel._utils.array_types import Floats
from specmodel.kernels.model.evaluation import evaluate_model
from specmodel.kernels.model.layout import Model, Workspace
from specmodel.kernels.optimizer.local_minimizer import (
    COARSE_TOLERANCE,
    CONVERGED,
    INFEASIBLE,
    MAX_ROUNDS,
    minimize_coarsely,
    minimize_locally,
)
from specmodel.kernels.optimizer.lower_bounds import (
    compute_lower_bounds,
    find_restart_point,
    select_next_parameter,
)
from specmodel.kernels.optimizer.random_starts import (
    draw_start,
    measure_nonlinearity,
    sort_random_parameters,
)
from specmodel.kernels.optimizer.start_budget import (
    NONCONVEXITY_THRESHOLD,
    count_random_starts,
    needs_nonlinearity,
)
from specmodel.kernels.optimizer.state import (
    BOUND_GRID_SIZE,
    MAX_DISTINCT_VALUES,
    MAX_LOCAL_MINIMA,
    OptimizerState,
)
from specmodel.kernels.runtime.linear_algebra import copy, fill
from specmodel.kernels.runtime.native import kernel

# SEARCH_ALL_MINIMA tries more starts than SEARCH_GLOBAL, and also records the higher minima.
SEARCH_LOCAL, SEARCH_GLOBAL, SEARCH_ALL_MINIMA = range(3)

VALUE_TOLERANCE = 1e-6  # minima whose values differ by less are equal
COARSE_VALUE_MARGIN = 0.03  # a coarse fit ends at most this far above its minimum
MAX_REPORTED_EXCESS = 25.0  # a distant restart that ends this far above the best is not reported


class MinimizerResult(NamedTuple):
    value: float
    status: int
    minimum_count: int
    evaluation_count: int


@kernel
def store_best(
    model: Model, work: Workspace, state: OptimizerState, best: MinimizerResult, status: int
) -> None:
    copy(state.best_point, work.point, model.parameter_count)
    copy(state.best_gradient, work.gradient, model.parameter_count)
    if status == INFEASIBLE:  # no bounds to compute, but other starts may be feasible
        fill(state.bound_values, math.inf, model.shared_count * BOUND_GRID_SIZE)
        state.nonconvexity = NONCONVEXITY_THRESHOLD
    elif state.search_mode != SEARCH_LOCAL:
        compute_lower_bounds(model, work, state)
    state.nonlinearity, state.random_count = -1.0, 0
    is_exhaustive = state.search_mode == SEARCH_ALL_MINIMA
    if state.search_mode != SEARCH_LOCAL and needs_nonlinearity(state, is_exhaustive):
        measure_nonlinearity(model, work, state)
    copy(state.best_mean_curvature, work.mean_curvature, model.parameter_count)
    best.value = math.inf if status == INFEASIBLE else work.value  # type: ignore[misc]
    best.status = status  # type: ignore[misc]


@kernel
def restart_parameter(
    model: Model,
    work: Workspace,
    state: OptimizerState,
    best: MinimizerResult,
    i: int,
    start: float,
    is_bounded: bool,
) -> bool:
    """Minimize from the best point with parameter `i` set to `start`. Return whether it improved.

    If `is_bounded`, the coarse fit may move `i` only 40% of the way back to its best value.
    """
    lower, upper = state.lower[i], state.upper[i]
    if not lower <= start <= upper or lower == upper:
        return False
    copy(work.point, state.best_point, model.parameter_count)
    work.point[i], best_position = start, state.best_point[i]
    temporary_bound = 0.6 * start + 0.4 * best_position
    if is_bounded:
        state.lower[i], state.upper[i] = (
            (temporary_bound, upper) if start > best_position else (lower, temporary_bound)
        )
    status = minimize_coarsely(model, work, state)
    state.lower[i], state.upper[i] = lower, upper
    if status == INFEASIBLE:
        return False
    is_at_temporary_bound = (
        work.point[i] == temporary_bound and work.value > best.value + COARSE_TOLERANCE
    )
    if is_at_temporary_bound and best.status == CONVERGED:
        return False
    status = minimize_locally(model, work, state)
    has_moved = abs(work.point[i] - best_position) > 0.1 * abs(start - best_position) > 0.0
    return update_best(model, work, state, best, status, has_moved)


@kernel
def is_at_best_point(work: Workspace, state: OptimizerState) -> bool:
    """Return whether the systematics of a coarse fit agree with those of the best point."""
    for index in range(state.systematic_count):
        i = state.random_order[index]
        difference = abs(work.point[i] - state.best_point[i])
        if difference > 0.1 or (difference > 0.02 and work.point[i] * state.best_point[i] < 0.0):
            return False
    return True


@kernel
def add_distinct_value(state: OptimizerState, value: float) -> bool:
    """List the coarse `value` of a higher minimum, and return whether it is a new one."""
    for index in range(state.distinct_value_count):
        if abs(value - state.distinct_values[index]) < COARSE_VALUE_MARGIN:
            return False
    if state.distinct_value_count < MAX_DISTINCT_VALUES:
        state.distinct_values[state.distinct_value_count] = value
        state.distinct_value_count += 1
    return True


@kernel
def restart_randomly(
    model: Model, work: Workspace, state: OptimizerState, best: MinimizerResult, start_index: int
) -> bool:
    """Minimize from a random start, and return whether that improved on `best`.

    A coarse fit is refined only if it may be the lowest minimum, or a new one to report.
    """
    if state.random_count == 0:
        sort_random_parameters(model, state)
    if state.systematic_count == 0:
        return False
    draw_start(model, work, state, start_index)
    if best.status == CONVERGED:
        status = minimize_coarsely(model, work, state)
        excess = work.value - best.value
        if status == INFEASIBLE or (excess > 0.0 and is_at_best_point(work, state)):
            return False
        if excess > COARSE_VALUE_MARGIN and not (
            add_distinct_value(state, work.value)
            and state.search_mode == SEARCH_ALL_MINIMA
            and excess < MAX_REPORTED_EXCESS
        ):
            return False
    return update_best(model, work, state, best, minimize_locally(model, work, state), False)


@kernel
def record_local_minimum(model: Model, state: OptimizerState, point: Floats, value: float) -> None:
    """Record `point` as another minimum, unless one has that `value`. The lowest ones are kept."""
    highest = 0
    for index in range(state.other_minimum_count):
        if abs(state.other_values[index] - value) < VALUE_TOLERANCE + 100 * state.tolerance:
            return
        if state.other_values[index] > state.other_values[highest]:
            highest = index
    slot = state.other_minimum_count
    if slot < MAX_LOCAL_MINIMA:
        state.other_minimum_count += 1
    elif value < state.other_values[highest]:
        slot = highest
    else:
        return
    copy(state.other_points[slot * model.parameter_count :], point, model.parameter_count)
    state.other_values[slot] = value


@kernel
def update_best(
    model: Model,
    work: Workspace,
    state: OptimizerState,
    best: MinimizerResult,
    status: int,
    has_moved: bool,
) -> bool:
    """Store the current result if it is better than `best`, and return whether it was.

    `has_moved` marks it as a distinct minimum even if the values are equal.
    """
    decrease, tolerance = best.value - work.value, max(state.tolerance, VALUE_TOLERANCE)
    if status == CONVERGED == best.status and (has_moved or abs(decrease) > 100 * tolerance):
        if decrease > tolerance:
            record_local_minimum(model, state, state.best_point, best.value)
        else:
            record_local_minimum(model, state, work.point, work.value)
    is_newly_converged = status == CONVERGED != best.status and decrease > -VALUE_TOLERANCE
    if status == INFEASIBLE or not (decrease > tolerance or is_newly_converged):
        return False
    store_best(model, work, state, best, status)
    return True


@kernel
def find_sensitive_offset(
    model: Model,
    work: Workspace,
    state: OptimizerState,
    best: MinimizerResult,
    i: int,
    offset: float,
) -> float:
    """Scale `offset` up until adding it to parameter `i` raises the value; 0 if it never does."""
    copy(work.point, state.best_point, model.parameter_count)
    for _ in range(8):
        work.point[i] = state.best_point[i] + offset
        state.evaluation_count += 1
        if not evaluate_model(model, work) < best.value + 0.5:
            return offset
        offset *= 100.0
    return 0.0


@kernel
def restart_at_fitted_scale(
    model: Model, work: Workspace, state: OptimizerState, best: MinimizerResult, first: int
) -> bool:
    """Restart a parameter at multiples of its fitted value, if its restarts are on another scale.

    In an unbounded range, those are multiples of the start value. `first` is the index of the
    parameter's first restart.
    """
    i = model.restarts[first].parameter
    lower, upper = state.lower[i], state.upper[i]
    origin = lower if lower > -math.inf else upper if upper < math.inf else 0.0
    offset, min_distance, max_distance = state.best_point[i] - origin, math.inf, 0.0
    for index in range(first, model.restart_count):
        restart = model.restarts[index]
        if restart.parameter != i:
            break
        if restart.mirror == 0.0:
            distance = abs(restart.value - origin)
            min_distance, max_distance = min(min_distance, distance), max(max_distance, distance)
    if upper - lower < math.inf:
        return False
    if abs(offset) < 0.5 * max_distance and not 0.0 < abs(offset) < 1e-4 * min_distance:
        sign = 1.0 if upper == math.inf else -1.0
        offset = find_sensitive_offset(model, work, state, best, i, sign * max_distance)
        if abs(offset) <= max_distance:
            return False
    has_improved = False
    for factor in (0.1, 4.0, 20.0, -0.1, -4.0, -20.0):
        other_count = state.other_minimum_count
        if restart_parameter(model, work, state, best, i, origin + factor * offset, False):
            has_improved = True
        elif work.value > best.value + MAX_REPORTED_EXCESS:
            state.other_minimum_count = other_count
    return has_improved


@kernel
def restart_along_bounds(
    model: Model, work: Workspace, state: OptimizerState, best: MinimizerResult
) -> bool:
    """Restart each parameter whose bound is low, lowest first. Return whether `best` improved."""
    has_improved, is_exhaustive = False, state.search_mode == SEARCH_ALL_MINIMA
    fill(state.is_restarted, 0.0, model.parameter_count)
    for _ in range(model.shared_count):
        order_index = select_next_parameter(model, state, is_exhaustive)
        if order_index < 0:
            break
        i = model.order[order_index]
        state.is_restarted[i] = 1.0
        bound_values = state.bound_values[order_index * BOUND_GRID_SIZE :]
        for direction in range(2):
            sign = 2.0 * direction - 1.0
            start = find_restart_point(bound_values, state.best_point[i], sign, is_exhaustive)
            if restart_parameter(model, work, state, best, i, start, True):
                has_improved = True
                break
    return has_improved


@kernel
def search_lower_minima(
    model: Model, work: Workspace, state: OptimizerState, best: MinimizerResult
) -> None:
    """Repeat the listed, bound-selected and random restarts until a round improves nothing."""
    state.random_state, state.distinct_value_count, start_index = 123456789, 0, 0
    for _ in range(MAX_ROUNDS):
        has_improved = False
        for index in range(model.restart_count):
            restart = model.restarts[index]
            start = restart.value - restart.mirror * state.best_point[restart.parameter]
            if state.best_mean_curvature[restart.parameter] < restart.max_curvature:
                has_improved |= restart_parameter(
                    model, work, state, best, restart.parameter, start, False
                )
            # This identifies the first restart of an unconstrained parameter.
            if restart.mirror == 1.0 and restart.max_curvature == math.inf:
                has_improved |= restart_at_fitted_scale(model, work, state, best, index)
        has_improved |= restart_along_bounds(model, work, state, best)
        first_index = start_index
        while not has_improved:
            start_count = count_random_starts(state, state.search_mode == SEARCH_ALL_MINIMA)
            # At least half of the starts follow the last improvement.
            if start_index >= max(start_count, first_index + start_count // 2):
                break
            has_improved = restart_randomly(model, work, state, best, start_index)
            start_index += 1
        if not has_improved:
            return
