"""The exact matrix of second derivatives, stored without the zeros between local parameters."""

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.model.evaluation import (
    begin_evaluation,
    differentiate_yield,
    evaluate_block,
    get_nonzero_factor,
    get_partial_yield,
    is_zero_factor,
)
from specmodel.kernels.model.layout import POISSON, UNIT_NORMAL, Block, Model, Sample, Workspace
from specmodel.kernels.model.operations import CONSTANT, expand_operation
from specmodel.kernels.model.variations import add_shape_derivatives
from specmodel.kernels.runtime.linear_algebra import add_scaled, compute_gram_matrix, fill
from specmodel.kernels.runtime.native import Struct, entry, kernel


class Hessian(Struct):
    """The Hessian is this matrix plus its transpose. Parameters are in `Model.order`."""

    shared_columns: Floats  # shape (parameters, shared parameters)
    local_blocks: Floats  # shape (local parameters, max_local_count): pairs in the same row
    max_local_count: int
    gauss_newton: int  # if not 0, leave out the second derivatives of the means
    rank: Ints  # index of each local parameter among those of its row
    block_matrix: Floats  # shape (block columns, block columns)
    adjoint: Floats  # derivative of the value with respect to each node of the tape
    log_derivative: Floats
    cell_derivative: Floats
    sample_derivative: Floats
    factors: Ints


@kernel
def add_symmetric_element(
    model: Model, hessian: Hessian, first: int, second: int, value: float
) -> None:
    """Add to the elements (first, second) and (second, first)."""
    row = max(model.order_index[first], model.order_index[second])
    column = min(model.order_index[first], model.order_index[second])
    if column < model.shared_count:
        hessian.shared_columns[row * model.shared_count + column] += value
    else:
        hessian.local_blocks[
            (row - model.shared_count) * hessian.max_local_count + hessian.rank[column]
        ] += value


@kernel
def add_outer_product(
    model: Model, work: Workspace, hessian: Hessian, left: int, right: int, coefficient: float
) -> None:
    """Add `coefficient` times the symmetrized outer product of two nodes' gradients."""
    if coefficient == 0.0:
        return
    first, parameter = model.tape.first_entry, model.tape.entry_parameter
    for i in range(first[left], first[left + 1]):
        for j in range(first[right], first[right + 1]):
            value = coefficient * work.entry_derivative[i] * work.entry_derivative[j]
            add_symmetric_element(model, hessian, parameter[i], parameter[j], value)


@kernel
def add_node_vector_product(
    model: Model,
    work: Workspace,
    hessian: Hessian,
    block: Block,
    node: int,
    vector: Floats,
    coefficient: float,
) -> None:
    """Add `coefficient * outer(grad node, vector)`, where `vector` is over the block's columns."""
    columns = model.column_parameter[block.first_column :]
    for entry_index in range(model.tape.first_entry[node], model.tape.first_entry[node + 1]):
        target = hessian.shared_columns[
            model.order_index[model.tape.entry_parameter[entry_index]] * model.shared_count :
        ]
        for column in range(block.column_count):
            target[model.order_index[columns[column]]] += (
                coefficient * work.entry_derivative[entry_index] * vector[column]
            )


@kernel
def add_term_curvature(model: Model, work: Workspace, hessian: Hessian, block: Block) -> None:
    """Initialize `hessian.block_matrix` to half of J'WJ."""
    column_count, jacobian = block.column_count, work.jacobian[block.jacobian :]
    if block.kind == POISSON or block.kind == UNIT_NORMAL:
        compute_gram_matrix(
            hessian.block_matrix,
            jacobian,
            work.weight[block.first_row :],
            block.row_count,
            column_count,
        )
        for column in range(column_count):
            hessian.block_matrix[column * column_count + column] *= 0.5
        return
    fill(hessian.block_matrix, 0.0, column_count * column_count)
    curvature = work.hook_output[1 + block.row_count :]
    for row in range(block.row_count):
        for other in range(block.row_count):
            for column in range(column_count):
                coefficient = (
                    0.5
                    * curvature[row * block.row_count + other]
                    * jacobian[row * column_count + column]
                )
                add_scaled(
                    hessian.block_matrix[column * column_count :],
                    coefficient,
                    jacobian[other * column_count :],
                    column_count,
                )


@kernel
def add_factor_curvature(
    model: Model, work: Workspace, hessian: Hessian, block: Block, sample: Sample, row: int
) -> None:
    """Add the mixed derivatives of one cell in a factor and a variation, or in two factors."""
    cell, count = sample.first_cell + row, 0
    term_derivative = work.term_derivative[block.first_row + row]
    for factor_index in range(sample.first_factor, sample.end_factor):
        hessian.factors[count] = model.sample_factor_node[factor_index]
        count += 1
    for factor_index in range(model.first_cell_factor[cell], model.first_cell_factor[cell + 1]):
        hessian.factors[count] = model.cell_factor_node[factor_index]
        count += 1
    for index in range(count):
        node = hessian.factors[index]
        inverse, is_zero = 1.0 / get_nonzero_factor(work, node), is_zero_factor(work, node)
        hessian.adjoint[node] += term_derivative * differentiate_yield(work, cell, node)
        if sample.end_shape > sample.first_rate and work.cell_zero_count[cell] == is_zero:
            add_node_vector_product(
                model, work, hessian, block, node, hessian.cell_derivative, inverse
            )
        for earlier in range(index):
            other = hessian.factors[earlier]
            partial = get_partial_yield(work, cell, is_zero + is_zero_factor(work, other))
            coefficient = term_derivative * (partial / get_nonzero_factor(work, other)) * inverse
            add_outer_product(model, work, hessian, node, other, coefficient)


@kernel
def add_sample_curvature(
    model: Model, work: Workspace, hessian: Hessian, block: Block, sample: Sample
) -> None:
    """Add the second derivatives of the sample's yields, weighted by `work.term_derivative`."""
    column_count, total = block.column_count, 0.0
    fill(hessian.log_derivative, 0.0, column_count)
    fill(hessian.sample_derivative, 0.0, column_count)
    for index in range(sample.first_rate, sample.first_shape):
        rate = model.variations[index]
        log_derivative = work.log_derivative[rate.derivative_offset :]
        add_scaled(
            hessian.log_derivative[rate.first_column :], 1.0, log_derivative, rate.column_count
        )
    for row in range(block.row_count):
        cell, term_derivative = sample.first_cell + row, work.term_derivative[block.first_row + row]
        total += term_derivative * work.cell_yield[cell]
        fill(hessian.cell_derivative, 0.0, column_count)
        # `cell_derivative` omits the cell's zero factors, for the mixed derivatives in those.
        has_zero = work.cell_zero_count[cell] > 0.0
        coefficient = term_derivative * (
            work.partial_scale[cell] if has_zero else work.cell_scale[cell]
        )
        for index in range(sample.first_shape, sample.end_shape):
            add_shape_derivatives(
                model, work, model.variations[index], row, hessian.cell_derivative, coefficient, 0.0
            )
        if not has_zero:
            add_scaled(hessian.sample_derivative, 1.0, hessian.cell_derivative, column_count)
        coefficient = term_derivative * (
            work.partial_yield[cell] if has_zero else work.cell_yield[cell]
        )
        add_scaled(hessian.cell_derivative, coefficient, hessian.log_derivative, column_count)
        add_factor_curvature(model, work, hessian, block, sample, row)
    add_scaled(hessian.sample_derivative, 0.5 * total, hessian.log_derivative, column_count)
    for column in range(column_count):
        if hessian.log_derivative[column] != 0.0:
            vector = hessian.block_matrix[column * column_count :]
            add_scaled(
                vector, hessian.log_derivative[column], hessian.sample_derivative, column_count
            )
    for index in range(sample.first_rate, sample.first_shape):
        rate = model.variations[index]
        for column in range(rate.column_count):
            second_derivative = (
                0.5 * total * work.log_second_derivative[rate.derivative_offset + column]
            )
            hessian.block_matrix[(rate.first_column + column) * (column_count + 1)] += (
                second_derivative
            )


@kernel
def add_block_curvature(model: Model, work: Workspace, hessian: Hessian, block: Block) -> None:
    column_count, columns = block.column_count, model.column_parameter[block.first_column :]
    add_term_curvature(model, work, hessian, block)
    is_exact = not hessian.gauss_newton
    for index in range(block.first_sample, block.end_sample if is_exact else 0):
        add_sample_curvature(model, work, hessian, block, model.samples[index])
    for column in range(column_count):
        matrix_row = hessian.block_matrix[column * column_count :]
        for curve in range(model.curve_count if is_exact else 0):
            even_index = curve * model.max_column_count + column
            matrix_row[column] += (
                0.5 * work.even_adjoint[even_index] * work.even_second_derivative[even_index]
            )
        add_node_vector_product(model, work, hessian, block, columns[column], matrix_row, 1.0)


@entry
def fill_hessian(model: Model, work: Workspace, hessian: Hessian) -> None:
    begin_evaluation(model, work)
    order_index = model.shared_count
    for index in range(model.block_count):
        block = model.blocks[index]
        evaluate_block(model, work, block, 0.0 if hessian.gauss_newton else 1.0)
        add_block_curvature(model, work, hessian, block)
        while order_index < model.parameter_count:
            local = model.order[order_index]
            row = model.local_row[local]
            if row >= block.first_row + block.row_count:
                break
            coefficient = work.weight[row] * work.local_derivative[local]
            jacobian_row = work.jacobian[
                block.jacobian + (row - block.first_row) * block.column_count :
            ]
            add_node_vector_product(model, work, hessian, block, local, jacobian_row, coefficient)
            add_symmetric_element(
                model, hessian, local, local, 0.5 * coefficient * work.local_derivative[local]
            )
            for earlier in range(order_index - hessian.rank[order_index], order_index):
                other = model.order[earlier]
                add_symmetric_element(
                    model, hessian, local, other, coefficient * work.local_derivative[other]
                )
            order_index += 1
    for term in range(model.row_count, model.term_count):
        constraint = model.constraints[term - model.row_count]
        half_curvature = 0.5 * work.weight[term] * constraint.scale * constraint.scale
        add_symmetric_element(
            model, hessian, constraint.parameter, constraint.parameter, half_curvature
        )
    for node in range(model.tape.node_count - 1, model.parameter_count - 1, -1):
        instruction, adjoint = (
            model.tape.instructions[node - model.parameter_count],
            hessian.adjoint[node],
        )
        if instruction.operation != CONSTANT:
            left, right = instruction.left, instruction.right
            expansion = expand_operation(
                instruction.operation, work.node_value[left], work.node_value[right]
            )
            hessian.adjoint[left] += adjoint * expansion.left
            hessian.adjoint[right] += adjoint * expansion.right
            add_outer_product(model, work, hessian, left, left, 0.5 * adjoint * expansion.left_left)
            add_outer_product(model, work, hessian, left, right, adjoint * expansion.left_right)
            add_outer_product(
                model, work, hessian, right, right, 0.5 * adjoint * expansion.right_right
            )


@entry
def invert_triangles(lower: Floats, inverse: Floats, size: int, count: int) -> None:
    """Invert `count` lower triangular matrices into `inverse`, which must hold zeros.

    NumPy has no triangular inverse, and SciPy is slow to import.
    """
    for index in range(count):
        source, target = lower[index * size * size :], inverse[index * size * size :]
        for row in range(size):
            inverse_row, inverse_pivot = target[row * size :], 1.0 / source[row * size + row]
            for earlier in range(row):
                coefficient = -inverse_pivot * source[row * size + earlier]
                add_scaled(inverse_row, coefficient, target[earlier * size :], earlier + 1)
            inverse_row[row] = inverse_pivot
