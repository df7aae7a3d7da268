"""Lower bounds on -ln L along each systematic, which select restarts for the global search.

Each term is convex in its mean, so replacing it by its tangent gives a lower bound along one
parameter, whatever the other parameters do to first order. If that bound is nowhere below the
current minimum, the parameter has no lower minimum and needs no restart.
"""

import math

from specmodel._utils.array_types import Floats
from specmodel.kernels.model.layout import (
    ASYMMETRY,
    EXTERNAL,
    LOG_EVEN,
    LOG_ODD,
    POLYNOMIAL,
    POWERS,
    Model,
    Variation,
    Workspace,
)
from specmodel.kernels.model.operations import expand_smooth_abs
from specmodel.kernels.optimizer.state import BOUND_GRID_SIZE, OptimizerState
from specmodel.kernels.runtime.linear_algebra import add_scaled, fill, solve_cholesky
from specmodel.kernels.runtime.native import kernel

GRID_SPACING = 0.25
NEGLIGIBLE_CURVATURE = 0.005  # a rate variation with less is treated as small and smooth
BOUND_MARGIN = 0.04  # the bound is approximate, so it may be this far above the minimum
LOCAL_MINIMUM_MARGIN = 3.0  # the same at a local minimum of the bound
MIN_RESTART_DISTANCE = 0.3  # over this distance the constraint alone exceeds BOUND_MARGIN


@kernel
def get_grid_point(index: int) -> float:
    return GRID_SPACING * (index - BOUND_GRID_SIZE // 2)


@kernel
def evaluate_rate(model: Model, rate: Variation, column: int, x: float) -> float:
    planes = model.coefficients[rate.coefficients + column :]
    if rate.curve != POLYNOMIAL or abs(x) >= 1.0:
        odd, even = planes[LOG_ODD * rate.column_count], planes[LOG_EVEN * rate.column_count]
        return math.exp(odd * x + even * expand_smooth_abs(x)[0])
    value = 0.0
    for power in range(6):
        value = x * (value + planes[(POWERS + 5 - power) * rate.column_count])
    return 1.0 + value


@kernel
def compute_tangent_residual(x: float, position: float) -> float:
    """Return the smooth even function at `x` minus its tangent at `position`."""
    current_value, derivative, _ = expand_smooth_abs(position)
    return expand_smooth_abs(x)[0] - current_value - derivative * (x - position)


@kernel
def add_even_part(bound_values: Floats, position: float, coefficient: float) -> None:
    for index in range(BOUND_GRID_SIZE):
        bound_values[index] += coefficient * compute_tangent_residual(
            get_grid_point(index), position
        )


@kernel
def add_large_rate(
    model: Model,
    rate: Variation,
    column: int,
    bound_values: Floats,
    position: float,
    log_yield_derivative: float,
) -> None:
    """Replace the contribution of `rate` to `Workspace.asymmetry` by its exact curve."""
    asymmetry = model.coefficients[rate.coefficients + ASYMMETRY * rate.column_count + column]
    add_even_part(bound_values, position, -log_yield_derivative * asymmetry)
    current_value = evaluate_rate(model, rate, column, position)
    derivative = (evaluate_rate(model, rate, column, position + 1e-6) - current_value) / 1e-6
    for index in range(BOUND_GRID_SIZE):
        x = get_grid_point(index)
        bound_values[index] += (
            log_yield_derivative
            * (evaluate_rate(model, rate, column, x) - current_value - derivative * (x - position))
            / current_value
        )


@kernel
def get_variance(model: Model, state: OptimizerState, i: int) -> float:
    """Return the variance of shared parameter `i` from the last Newton matrix; 1 in row space."""
    if math.isnan(state.variance[i]):
        fill(state.reduced, 0.0, model.shared_count)
        state.reduced[model.order_index[i]] = 1.0
        solve_cholesky(state.factor, state.reduced, model.shared_count)
        state.variance[i] = state.reduced[model.order_index[i]]
    return state.variance[i]


@kernel
def add_large_rates(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Add the exact curves of large rate variations to the bounds, and set `state.nonconvexity`.

    Large variations of one sample also multiply each other, which no one-dimensional bound shows.
    The nonconvexity is the largest negative curvature that this causes in any sample.
    """
    for index in range(model.block_count):
        block = model.blocks[index]
        for sample_index in range(block.first_sample, block.end_sample):
            sample, log_yield_derivative, sum_of_squares = model.samples[sample_index], 0.0, 0.0
            for row in range(block.row_count):
                log_yield_derivative += (
                    work.term_derivative[block.first_row + row]
                    * work.cell_yield[sample.first_cell + row]
                )
            for variation in range(sample.first_rate, sample.first_shape):
                rate = model.variations[variation]
                planes = model.coefficients[rate.coefficients :]
                for column in range(rate.column_count):
                    odd = planes[LOG_ODD * rate.column_count + column]
                    magnitude = abs(odd) + abs(planes[LOG_EVEN * rate.column_count + column])
                    if (
                        magnitude > 0.2
                        and abs(log_yield_derivative) * magnitude * magnitude > NEGLIGIBLE_CURVATURE
                    ):
                        i = model.column_parameter[block.first_column + rate.first_column + column]
                        bound_values = state.bound_values[model.order_index[i] * BOUND_GRID_SIZE :]
                        add_large_rate(
                            model, rate, column, bound_values, work.point[i], log_yield_derivative
                        )
                        sum_of_squares += (
                            magnitude * magnitude * min(get_variance(model, state, i), 1.0)
                        )
            state.nonconvexity = max(state.nonconvexity, -log_yield_derivative * sum_of_squares)


@kernel
def compute_even_norms(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Sum the squared shifts of the means by each parameter's even part, in standard deviations."""
    even_effect = work.column_sum
    for index in range(model.block_count):
        block = model.blocks[index]
        fill(work.column_curvature, 0.0, block.column_count)
        for row in range(block.row_count):
            fill(even_effect, 0.0, block.column_count)
            for sample_index in range(block.first_sample, block.end_sample):
                sample = model.samples[sample_index]
                for variation_index in range(sample.first_rate, sample.end_shape):
                    variation, cell = model.variations[variation_index], sample.first_cell + row
                    plane, coefficient = 2 * row + 1, work.cell_scale[cell]
                    if variation_index < sample.first_shape:
                        plane, coefficient = ASYMMETRY, work.cell_yield[cell]
                    even = model.coefficients[
                        variation.coefficients + plane * variation.column_count :
                    ]
                    add_scaled(
                        even_effect[variation.first_column :],
                        coefficient,
                        even,
                        variation.column_count,
                    )
            weight = state.row_weight[block.first_row + row]
            for column in range(block.column_count):
                work.column_curvature[column] += weight * even_effect[column] * even_effect[column]
        for column in range(block.column_count):
            i = model.column_parameter[block.first_column + column]
            state.even_squared_norm[i] += (
                math.inf if block.kind == EXTERNAL else work.column_curvature[column]
            )


@kernel
def add_data_curvature(
    model: Model, state: OptimizerState, order_index: int, position: float
) -> None:
    """Raise the bound by the curvature from the data, less what the even part can cancel."""
    i = model.order[order_index]
    precision = math.sqrt(max(1.0 / get_variance(model, state, i) - state.diagonal[i], 0.0))
    for index in range(BOUND_GRID_SIZE):
        x = get_grid_point(index)
        max_even_shift = math.sqrt(state.even_squared_norm[i]) * abs(
            compute_tangent_residual(x, position)
        )
        if max_even_shift < precision * abs(x - position):
            # Half of the quadratic estimate, since the means are not quite linear.
            state.bound_values[order_index * BOUND_GRID_SIZE + index] += (
                0.25 * (precision * abs(x - position) - max_even_shift) ** 2
            )


@kernel
def compute_lower_bounds(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Tabulate each shared parameter's bound on a grid, relative to the current minimum."""
    for order_index in range(model.shared_count):
        i, bound_values = (
            model.order[order_index],
            state.bound_values[order_index * BOUND_GRID_SIZE :],
        )
        for index in range(BOUND_GRID_SIZE):
            bound_values[index] = 0.5 * (get_grid_point(index) - work.point[i]) ** 2
        add_even_part(bound_values, work.point[i], work.asymmetry[i])
        state.even_squared_norm[i], state.variance[i] = 0.0, 1.0 if model.in_row_space else math.nan
    state.nonconvexity = 0.0
    add_large_rates(model, work, state)
    has_even_norms = False
    for order_index in range(model.shared_count):
        i, bound_values = (
            model.order[order_index],
            state.bound_values[order_index * BOUND_GRID_SIZE :],
        )
        # The tangents ignore the curvature from the data, which is large with many bins.
        if not model.in_row_space and has_restart_point(bound_values, work.point[i], True):
            if not has_even_norms:
                compute_even_norms(model, work, state)
                has_even_norms = True
            add_data_curvature(model, state, order_index, work.point[i])
        if work.asymmetry[i] < -1.0 and has_restart_point(bound_values, work.point[i], False):
            state.nonconvexity = max(state.nonconvexity, -0.05 * work.asymmetry[i])


@kernel
def has_restart_point(bound_values: Floats, position: float, is_exhaustive: bool) -> bool:
    below, above = (
        find_restart_point(bound_values, position, -1.0, is_exhaustive),
        find_restart_point(bound_values, position, 1.0, is_exhaustive),
    )
    return not (math.isnan(below) and math.isnan(above))


@kernel
def find_restart_point(
    bound_values: Floats, position: float, direction: float, is_exhaustive: bool
) -> float:
    """Return the grid point in `direction` with the lowest bound, or NaN if none is low enough.

    If `is_exhaustive`, the bound may exceed the current minimum by a margin, so that higher local
    minima are found too.
    """
    best_position, min_value = math.nan, math.inf
    for index in range(BOUND_GRID_SIZE):
        value = bound_values[index]
        is_local_minimum = (
            0 < index < BOUND_GRID_SIZE - 1
            and bound_values[index - 1] > value < bound_values[index + 1]
        )
        margin = (
            (LOCAL_MINIMUM_MARGIN if is_local_minimum else BOUND_MARGIN) if is_exhaustive else 0.0
        )
        if (
            value < min(min_value, margin)
            and direction * (get_grid_point(index) - position) > MIN_RESTART_DISTANCE
        ):
            best_position, min_value = get_grid_point(index), value
    return best_position


@kernel
def select_next_parameter(model: Model, state: OptimizerState, is_exhaustive: bool) -> int:
    """Return the order index of the parameter whose restart has the lowest bound; -1 if none."""
    best_index, min_value = -1, math.inf
    for order_index in range(model.shared_count):
        i = model.order[order_index]
        if state.is_restarted[i]:
            continue
        bound_values, is_selectable = state.bound_values[order_index * BOUND_GRID_SIZE :], False
        for direction in range(2):
            sign = 2.0 * direction - 1.0
            start = find_restart_point(bound_values, state.best_point[i], sign, is_exhaustive)
            if not math.isnan(start):
                value = bound_values[int(start / GRID_SPACING) + BOUND_GRID_SIZE // 2]
                is_selectable = True
                if value < min_value:
                    best_index, min_value = order_index, value
        if not is_selectable:  # later calls in this round skip it
            state.is_restarted[i] = 1.0
    return best_index
