"""Solves for a Newton step with the matrix D + J'WJ, in time linear in the number of rows.

D is diagonal: constraints and second derivatives of the means. J is the Jacobian of the means,
and W the curvature of their terms. Each row's local parameters are eliminated first. What is
left is solved over the shared parameters or, if rows are fewer, over rows (Woodbury).
"""

import math

from specmodel._utils.array_types import Floats
from specmodel.kernels.model.layout import Model, Workspace
from specmodel.kernels.optimizer.state import OptimizerState
from specmodel.kernels.runtime.linear_algebra import (
    add_scaled,
    compute_gram_matrix,
    dot,
    factorize_cholesky,
    fill,
    solve_cholesky,
)
from specmodel.kernels.runtime.native import kernel

# Damping keeps the matrix invertible. Woodbury divides by it, and so needs more.
MIN_DAMPING, MIN_ROW_DAMPING = 1e-13, 1e-10


@kernel
def build_diagonal(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Set `state.diagonal` to D: constraints, curvature of the means, and damping."""
    diagonal, gauss_newton_diagonal = state.diagonal, state.gauss_newton_diagonal
    for parameter in range(model.parameter_count):
        row, derivative = model.local_row[parameter], work.local_derivative[parameter]
        gauss_newton_diagonal[parameter] = (
            state.weight[row] * derivative * derivative if row >= 0 else 0.0
        )
        diagonal[parameter] = 0.0
    for term in range(model.row_count, model.term_count):
        constraint = model.constraints[term - model.row_count]
        diagonal[constraint.parameter] += state.weight[term] * constraint.scale * constraint.scale
    for index in range(model.block_count):
        block = model.blocks[index]
        fill(work.column_sum, 0.0, block.column_count)
        for row in range(block.row_count):
            jacobian_row = work.jacobian[block.jacobian + row * block.column_count :]
            weight = state.weight[block.first_row + row]
            for column in range(block.column_count):
                work.column_sum[column] += weight * jacobian_row[column] * jacobian_row[column]
        parameters = model.column_parameter[block.first_column :]
        for column in range(block.column_count):
            gauss_newton_diagonal[parameters[column]] += work.column_sum[column]
    for parameter in range(model.parameter_count):
        is_inverted = model.in_row_space or model.local_row[parameter] >= 0
        damping = max(state.damping, MIN_ROW_DAMPING if is_inverted else MIN_DAMPING)
        element = diagonal[parameter]
        element += max(work.mean_curvature[parameter], -state.max_curvature_reduction * element)
        element += damping * (element + gauss_newton_diagonal[parameter])
        if element < 1e-150:  # no curvature: take a long step along the gradient
            step_length = 10.0 * max(abs(work.point[parameter]), 1.0) / (1.0 + state.damping)
            element = max(abs(work.gradient[parameter]) / step_length, 1e-150)
        diagonal[parameter] = element


@kernel
def factorize_over_parameters(model: Model, work: Workspace, state: OptimizerState) -> None:
    size, matrix = model.shared_count, state.factor
    fill(matrix, 0.0, size * size)
    for index in range(model.block_count):
        block = model.blocks[index]
        weight, width = state.row_weight[block.first_row :], block.column_count
        compute_gram_matrix(
            state.scratch, work.jacobian[block.jacobian :], weight, block.row_count, width
        )
        parameters = model.column_parameter[block.first_column :]
        for i in range(width):
            if not state.is_fixed[parameters[i]]:
                for j in range(i + 1):
                    a, b = model.order_index[parameters[i]], model.order_index[parameters[j]]
                    if not state.is_fixed[parameters[j]]:
                        matrix[max(a, b) * size + min(a, b)] += state.scratch[i * width + j]
    for order_index in range(size):
        matrix[order_index * size + order_index] += state.diagonal[model.order[order_index]]
    factorize_cholesky(matrix, size)


@kernel
def factorize_over_rows(model: Model, work: Workspace, state: OptimizerState) -> None:
    size, width, sqrt_inverse = model.row_count, model.shared_count, state.residual
    fill(state.scratch, 0.0, size * width)
    for parameter in range(model.parameter_count):
        sqrt_inverse[parameter] = math.sqrt(state.inverse_diagonal[parameter])
    for index in range(model.block_count):
        block = model.blocks[index]
        parameters = model.column_parameter[block.first_column :]
        for row in range(block.first_row, block.first_row + block.row_count):
            source = work.jacobian[block.jacobian + (row - block.first_row) * block.column_count :]
            scaled_row, row_scale = state.scratch[row * width :], math.sqrt(state.row_weight[row])
            for column in range(block.column_count):
                parameter = parameters[column]
                scaled_row[model.order_index[parameter]] = (
                    row_scale * source[column] * sqrt_inverse[parameter]
                )
            for other in range(row + 1):
                state.factor[row * size + other] = dot(
                    scaled_row, state.scratch[other * width :], width
                )
            state.factor[row * size + row] += 1.0
    factorize_cholesky(state.factor, size)


@kernel
def factorize_matrix(
    model: Model, work: Workspace, state: OptimizerState, can_reuse_factor: bool
) -> None:
    """Factorize the Newton matrix. `can_reuse_factor` keeps the last factor over parameters."""
    fill(state.row_value, 0.0, model.row_count)
    for parameter in range(model.parameter_count):
        inverse = 0.0 if state.is_fixed[parameter] else 1.0 / state.diagonal[parameter]
        state.inverse_diagonal[parameter] = inverse
        if model.local_row[parameter] >= 0:
            derivative = work.local_derivative[parameter]
            state.row_value[model.local_row[parameter]] += derivative * derivative * inverse
    for row in range(model.row_count):
        weight = state.weight[row]
        state.row_weight[row] = weight / (1.0 + weight * state.row_value[row])
    if model.in_row_space:
        factorize_over_rows(model, work, state)
    elif not can_reuse_factor:
        factorize_over_parameters(model, work, state)


@kernel
def multiply_jacobian(model: Model, work: Workspace, state: OptimizerState) -> None:
    """Set `row_value` to the change that the step makes in each mean, plus its offset."""
    step, rows = state.step, state.row_value
    for index in range(model.block_count):
        block = model.blocks[index]
        parameters = model.column_parameter[block.first_column :]
        for column in range(block.column_count):
            work.column_sum[column] = step[parameters[column]]
        for row in range(block.row_count):
            jacobian_row = work.jacobian[block.jacobian + row * block.column_count :]
            change = dot(jacobian_row, work.column_sum, block.column_count)
            rows[block.first_row + row] = change + state.row_offset[block.first_row + row]
    for order_index in range(model.shared_count, model.parameter_count):
        parameter = model.order[order_index]
        rows[model.local_row[parameter]] += work.local_derivative[parameter] * step[parameter]


@kernel
def multiply_transpose(model: Model, work: Workspace, rows: Floats, shared: Floats) -> None:
    """Set `shared` to J' @ `rows`, for the shared parameters."""
    fill(shared, 0.0, model.shared_count)
    for index in range(model.block_count):
        block = model.blocks[index]
        fill(work.column_sum, 0.0, block.column_count)
        for row in range(block.row_count):
            jacobian_row = work.jacobian[block.jacobian + row * block.column_count :]
            add_scaled(
                work.column_sum, rows[block.first_row + row], jacobian_row, block.column_count
            )
        parameters = model.column_parameter[block.first_column :]
        for column in range(block.column_count):
            shared[model.order_index[parameters[column]]] += work.column_sum[column]


@kernel
def solve_newton_step(
    model: Model, work: Workspace, state: OptimizerState, gradient: Floats
) -> None:
    """Set `state.step` to the minimum of the quadratic model with this `gradient`."""
    step, rows, reduced = state.step, state.row_value, state.reduced
    for parameter in range(model.parameter_count):
        step[parameter] = state.fixed_step[parameter]
        if model.in_row_space or model.local_row[parameter] >= 0:
            step[parameter] -= state.inverse_diagonal[parameter] * gradient[parameter]
    multiply_jacobian(model, work, state)
    if model.in_row_space:
        for row in range(model.row_count):
            rows[row] *= math.sqrt(state.row_weight[row])
        solve_cholesky(state.factor, rows, model.row_count)
        for row in range(model.row_count):
            rows[row] *= math.sqrt(state.row_weight[row])
        multiply_transpose(model, work, rows, reduced)
        for order_index in range(model.shared_count):
            step[model.order[order_index]] -= (
                state.inverse_diagonal[model.order[order_index]] * reduced[order_index]
            )
    else:
        for row in range(model.row_count):
            rows[row] *= state.row_weight[row]
        multiply_transpose(model, work, rows, reduced)
        for order_index in range(model.shared_count):
            parameter = model.order[order_index]
            reduced[order_index] = (
                0.0 if state.is_fixed[parameter] else reduced[order_index] + gradient[parameter]
            )
        solve_cholesky(state.factor, reduced, model.shared_count)
        for order_index in range(model.shared_count):
            step[model.order[order_index]] -= reduced[order_index]
        multiply_jacobian(model, work, state)
        for row in range(model.row_count):
            rows[row] *= state.row_weight[row]
    for order_index in range(model.shared_count, model.parameter_count):
        parameter = model.order[order_index]
        local_gradient = work.local_derivative[parameter] * rows[model.local_row[parameter]]
        step[parameter] -= state.inverse_diagonal[parameter] * local_gradient
