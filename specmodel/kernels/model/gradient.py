"""The likelihood's value and gradient without the Jacobian or curvature, for the sampler."""

import math

from specmodel.kernels.model.evaluation import (
    add_factor_derivatives,
    begin_evaluation,
    differentiate_yield,
    get_partial_yield,
    is_zero_factor,
    sum_means,
)
from specmodel.kernels.model.layout import Block, Model, Sample, Workspace
from specmodel.kernels.model.terms import evaluate_block_terms
from specmodel.kernels.model.variations import add_shape_derivatives, load_block_parameters
from specmodel.kernels.model.zero_means import has_negative_mean
from specmodel.kernels.runtime.linear_algebra import add_scaled, fill
from specmodel.kernels.runtime.native import kernel


@kernel
def add_sample_gradient(model: Model, work: Workspace, block: Block, sample: Sample) -> None:
    """Sum over rows first, so that each factor of the whole sample is differentiated once."""
    column_gradient, log_yield_derivative, zero_factor_derivative = work.column_sum, 0.0, 0.0
    for row in range(block.row_count):
        cell, term_derivative = sample.first_cell + row, work.term_derivative[block.first_row + row]
        coefficient = term_derivative * work.cell_scale[cell]
        log_yield_derivative += term_derivative * work.cell_yield[cell]
        zero_factor_derivative += term_derivative * get_partial_yield(work, cell, 1)
        for index in range(sample.first_shape, sample.end_shape):
            add_shape_derivatives(
                model, work, model.variations[index], row, column_gradient, coefficient, 0.0
            )
        for factor_index in range(model.first_cell_factor[cell], model.first_cell_factor[cell + 1]):
            node = model.cell_factor_node[factor_index]
            derivative = term_derivative * differentiate_yield(work, cell, node)
            add_factor_derivatives(model, work, node, column_gradient, derivative, 1.0)
    for index in range(sample.first_rate, sample.first_shape):
        rate = model.variations[index]
        add_scaled(
            column_gradient[rate.first_column :],
            log_yield_derivative,
            work.log_derivative[rate.derivative_offset :],
            rate.column_count,
        )
    for factor_index in range(sample.first_factor, sample.end_factor):
        node = model.sample_factor_node[factor_index]
        derivative = (
            zero_factor_derivative
            if is_zero_factor(work, node)
            else log_yield_derivative / work.node_value[node]
        )
        add_factor_derivatives(model, work, node, column_gradient, derivative, 1.0)


@kernel
def compute_value_and_gradient(model: Model, work: Workspace) -> float:
    """Return -ln L, which is infinite or NaN where undefined, and fill `work.gradient`."""
    begin_evaluation(model, work)
    for index in range(model.block_count):
        block = model.blocks[index]
        load_block_parameters(model, work, block)
        sum_means(model, work, block)
        work.value += evaluate_block_terms(work, block, 0.0)
        fill(work.column_sum, 0.0, block.column_count)
        for sample in range(block.first_sample, block.end_sample):
            add_sample_gradient(model, work, block, model.samples[sample])
        parameters = model.column_parameter[block.first_column :]
        for column in range(block.column_count):
            work.gradient[parameters[column]] += work.column_sum[column]
    if work.penalty == math.inf and has_negative_mean(model, work, False):
        work.value = math.inf
    return work.value
