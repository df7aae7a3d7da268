"""The likelihood's value and gradient, and the Jacobian of its means, block by block."""

import math

from specmodel._utils.array_types import Floats
from specmodel.kernels.model.layout import ASYMMETRY, EXTERNAL, Block, Model, Sample, Workspace
from specmodel.kernels.model.tape import run_tape
from specmodel.kernels.model.terms import evaluate_block_terms, evaluate_constraint_terms
from specmodel.kernels.model.variations import (
    add_shape_derivatives,
    compute_rate_factor,
    compute_shape_shift,
    load_block_parameters,
)
from specmodel.kernels.model.zero_means import has_negative_mean
from specmodel.kernels.runtime.linear_algebra import add_scaled, factorize_cholesky, fill
from specmodel.kernels.runtime.native import kernel

# Derivatives divide a yield by its factors. A factor below this counts as zero and is omitted.
MIN_FACTOR = 1e-150


@kernel
def is_zero_factor(work: Workspace, node: int) -> bool:
    return abs(work.node_value[node]) < MIN_FACTOR


@kernel
def get_nonzero_factor(work: Workspace, node: int) -> float:
    return 1.0 if is_zero_factor(work, node) else work.node_value[node]


@kernel
def get_partial_yield(work: Workspace, cell: int, zero_count: int) -> float:
    """Return the yield of `cell` with `zero_count` of its zero factors omitted."""
    if zero_count == 0:
        return work.cell_yield[cell]
    return work.partial_yield[cell] if work.cell_zero_count[cell] == zero_count else 0.0


@kernel
def differentiate_yield(work: Workspace, cell: int, node: int) -> float:
    """Return the derivative of the yield of `cell` with respect to its factor `node`."""
    if is_zero_factor(work, node):
        return get_partial_yield(work, cell, 1)
    return work.cell_yield[cell] / work.node_value[node]


@kernel
def sum_means(model: Model, work: Workspace, block: Block) -> None:
    """Compute the yield of each cell of `block`, and sum the yields into `work.mean`."""
    means = work.mean[block.first_row :]
    fill(means, 0.0, block.row_count)
    for index in range(block.first_sample, block.end_sample):
        sample = model.samples[index]
        factor, sample_zero_count = 1.0, 0
        for rate in range(sample.first_rate, sample.first_shape):
            factor *= compute_rate_factor(model, work, model.variations[rate])
        for factor_index in range(sample.first_factor, sample.end_factor):
            factor *= get_nonzero_factor(work, model.sample_factor_node[factor_index])
            sample_zero_count += is_zero_factor(work, model.sample_factor_node[factor_index])
        for row in range(block.row_count):
            cell = sample.first_cell + row
            scale, base, zero_count = factor, model.nominal[cell], sample_zero_count
            for factor_index in range(
                model.first_cell_factor[cell], model.first_cell_factor[cell + 1]
            ):
                scale *= get_nonzero_factor(work, model.cell_factor_node[factor_index])
                zero_count += is_zero_factor(work, model.cell_factor_node[factor_index])
            for shape in range(sample.first_shape, sample.end_shape):
                base += compute_shape_shift(model, work, model.variations[shape], row)
            cell_scale = 0.0 if base < sample.floor else scale
            cell_yield = scale * max(base, sample.floor)
            if zero_count:
                work.partial_scale[cell], work.partial_yield[cell] = cell_scale, cell_yield
                cell_scale, cell_yield = 0.0, 0.0 * cell_yield  # NaN stays NaN
            work.cell_scale[cell], work.cell_yield[cell] = cell_scale, cell_yield
            work.cell_zero_count[cell] = zero_count
            means[row] += cell_yield


@kernel
def add_factor_derivatives(
    model: Model,
    work: Workspace,
    node: int,
    jacobian_row: Floats,
    yield_derivative: float,
    term_derivative: float,
) -> None:
    """Apply the chain rule through the factor `node`; `yield_derivative` is d(yield)/d(node)."""
    if node < model.parameter_count and model.local_row[node] >= 0:
        work.local_derivative[node] += yield_derivative
        work.gradient[node] += term_derivative * yield_derivative
        return
    for entry_index in range(model.tape.first_entry[node], model.tape.first_entry[node + 1]):
        column = work.column_index[model.tape.entry_parameter[entry_index]]
        jacobian_row[column] += yield_derivative * work.entry_derivative[entry_index]
        work.column_curvature[column] += (
            term_derivative * yield_derivative * work.entry_second_derivative[entry_index]
        )


@kernel
def add_sample_derivatives(model: Model, work: Workspace, block: Block, sample: Sample) -> None:
    """Add the contribution of `sample` to the block's Jacobian and diagonal curvature."""
    log_yield_derivative = 0.0
    for row in range(block.row_count):
        cell, term_derivative = sample.first_cell + row, work.term_derivative[block.first_row + row]
        cell_yield, scale = work.cell_yield[cell], work.cell_scale[cell]
        jacobian_row = work.jacobian[block.jacobian + row * block.column_count :]
        log_yield_derivative += term_derivative * cell_yield
        for index in range(sample.first_shape, sample.end_shape):
            add_shape_derivatives(
                model,
                work,
                model.variations[index],
                row,
                jacobian_row,
                scale,
                term_derivative * scale,
            )
        for index in range(sample.first_rate, sample.first_shape):
            rate = model.variations[index]
            add_scaled(
                jacobian_row[rate.first_column :],
                cell_yield,
                work.log_derivative[rate.derivative_offset :],
                rate.column_count,
            )
        for factor_index in range(sample.first_factor, sample.end_factor):
            node = model.sample_factor_node[factor_index]
            add_factor_derivatives(
                model,
                work,
                node,
                jacobian_row,
                differentiate_yield(work, cell, node),
                term_derivative,
            )
        for factor_index in range(model.first_cell_factor[cell], model.first_cell_factor[cell + 1]):
            node = model.cell_factor_node[factor_index]
            add_factor_derivatives(
                model,
                work,
                node,
                jacobian_row,
                differentiate_yield(work, cell, node),
                term_derivative,
            )
    for index in range(sample.first_rate, sample.first_shape):
        rate = model.variations[index]
        log_derivative, log_second_derivative = (
            work.log_derivative[rate.derivative_offset :],
            work.log_second_derivative[rate.derivative_offset :],
        )
        second_derivative = work.column_curvature[rate.first_column :]
        for column in range(rate.column_count):
            second_derivative[column] += log_yield_derivative * (
                log_second_derivative[column] + log_derivative[column] * log_derivative[column]
            )
        asymmetry = model.coefficients[rate.coefficients + ASYMMETRY * rate.column_count :]
        add_scaled(
            work.column_asymmetry[rate.first_column :],
            log_yield_derivative,
            asymmetry,
            rate.column_count,
        )


@kernel
def differentiate_block(model: Model, work: Workspace, block: Block) -> None:
    """Fill the Jacobian of `block`, and add to the gradient, mean curvature and asymmetry."""
    column_count, jacobian = block.column_count, work.jacobian[block.jacobian :]
    fill(jacobian, 0.0, block.row_count * column_count)
    fill(work.column_curvature, 0.0, column_count)
    fill(work.column_asymmetry, 0.0, column_count)
    fill(work.column_sum, 0.0, column_count)
    for curve in range(model.curve_count):
        fill(work.even_adjoint[curve * model.max_column_count :], 0.0, column_count)
    for index in range(block.first_sample, block.end_sample):
        add_sample_derivatives(model, work, block, model.samples[index])
    for row in range(block.row_count):
        add_scaled(
            work.column_sum,
            work.term_derivative[block.first_row + row],
            jacobian[row * column_count :],
            column_count,
        )
    for curve in range(model.curve_count):
        even_adjoint, second_derivative = (
            work.even_adjoint[curve * model.max_column_count :],
            work.even_second_derivative[curve * model.max_column_count :],
        )
        for column in range(column_count):
            work.column_curvature[column] += even_adjoint[column] * second_derivative[column]
            work.column_asymmetry[column] += even_adjoint[column]
    parameters = model.column_parameter[block.first_column :]
    for column in range(column_count):
        parameter = parameters[column]
        work.gradient[parameter] += work.column_sum[column]
        work.mean_curvature[parameter] += work.column_curvature[column]
        work.asymmetry[parameter] += work.column_asymmetry[column]


@kernel
def whiten_jacobian(work: Workspace, block: Block) -> None:
    """Multiply the Jacobian by the Cholesky factor of a hook's curvature, giving unit weights."""
    factor, jacobian = work.hook_output[1 + block.row_count :], work.jacobian[block.jacobian :]
    factorize_cholesky(factor, block.row_count)
    for row in range(block.row_count):
        jacobian_row = jacobian[row * block.column_count :]
        for column in range(block.column_count):
            jacobian_row[column] *= factor[row * block.row_count + row]
        for later_row in range(row + 1, block.row_count):
            coefficient = factor[later_row * block.row_count + row]
            add_scaled(
                jacobian_row,
                coefficient,
                jacobian[later_row * block.column_count :],
                block.column_count,
            )


@kernel
def begin_evaluation(model: Model, work: Workspace) -> None:
    """Clear the accumulators, run the tape and evaluate the constraint terms."""
    for parameter in range(model.parameter_count):
        work.gradient[parameter] = work.local_derivative[parameter] = 0.0
        work.mean_curvature[parameter] = work.asymmetry[parameter] = 0.0
    run_tape(model.tape, work)
    work.value = evaluate_constraint_terms(model, work)


@kernel
def evaluate_block(model: Model, work: Workspace, block: Block, is_exact: float) -> None:
    load_block_parameters(model, work, block)
    sum_means(model, work, block)
    work.value += evaluate_block_terms(work, block, is_exact)
    differentiate_block(model, work, block)


@kernel
def evaluate_model(model: Model, work: Workspace) -> float:
    """Return -ln L at `work.point` up to a constant, or infinity where it is undefined."""
    begin_evaluation(model, work)
    for index in range(model.block_count):
        block = model.blocks[index]
        evaluate_block(model, work, block, 0.0)
        if block.kind == EXTERNAL:
            whiten_jacobian(work, block)
    if not abs(work.value) < math.inf:  # fast-math may fold math.isfinite to true
        work.value = math.inf
    if work.penalty == math.inf and has_negative_mean(model, work, True):
        work.value = math.inf
    return work.value
