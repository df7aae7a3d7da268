"""Interpolation of a sample's rate and shape between its variations.

Every loop runs over consecutive columns with no branch, so that it compiles to vector code.
"""

import math

from specmodel._utils.array_types import Floats
from specmodel.kernels.model.layout import (
    KINK,
    LOG_EVEN,
    LOG_ODD,
    POLYNOMIAL,
    POWERS,
    SMOOTH,
    Block,
    Model,
    Variation,
    Workspace,
)
from specmodel.kernels.model.operations import expand_smooth_abs
from specmodel.kernels.runtime.native import kernel


@kernel
def load_block_parameters(model: Model, work: Workspace, block: Block) -> None:
    """Gather the block's parameter values, and evaluate each curve's even function at them."""
    parameters = model.column_parameter[block.first_column :]
    for column in range(block.column_count):
        work.column_index[parameters[column]] = column
        work.position[column] = work.point[parameters[column]]
    for index in range(model.curve_count):
        shape, width = model.curves[index].shape, model.curves[index].width
        start, inverse = index * model.max_column_count, 1.0 / width
        even, derivative, second_derivative = (
            work.even[start:],
            work.even_derivative[start:],
            work.even_second_derivative[start:],
        )
        for column in range(block.column_count):
            x = work.position[column] * inverse
            square, sign = x * x, 1.0 if x >= 0.0 else -1.0
            if shape == KINK:
                value, first, second = abs(x), sign, 0.0
            elif shape == SMOOTH:
                value, first, second = expand_smooth_abs(x)
            elif square >= 1.0:
                value, first, second = 2.0 * abs(x) - 1.0, 2.0 * sign, 0.0
            else:
                value, first, second = square, 2.0 * x, 2.0
            even[column], derivative[column], second_derivative[column] = (
                width * value,
                first,
                second * inverse,
            )


@kernel
def get_curve_offset(model: Model, variation: Variation) -> int:
    return variation.curve * model.max_column_count + variation.first_column


@kernel
def compute_shape_shift(model: Model, work: Workspace, shape: Variation, row: int) -> float:
    odd = model.coefficients[shape.coefficients + 2 * row * shape.column_count :]
    even = odd[shape.column_count :]
    position, curve = (
        work.position[shape.first_column :],
        work.even[get_curve_offset(model, shape) :],
    )
    shift = 0.0
    for column in range(shape.column_count):
        shift += odd[column] * position[column] + even[column] * curve[column]
    return shift


@kernel
def add_shape_derivatives(
    model: Model,
    work: Workspace,
    shape: Variation,
    row: int,
    jacobian_row: Floats,
    scale: float,
    adjoint: float,
) -> None:
    """Add `scale` times the gradient of the shift in `row` to `jacobian_row`.

    Also add `adjoint` times its even coefficients to `work.even_adjoint`.
    """
    odd = model.coefficients[shape.coefficients + 2 * row * shape.column_count :]
    even, target = odd[shape.column_count :], jacobian_row[shape.first_column :]
    start = get_curve_offset(model, shape)
    curve_derivative, even_adjoint = work.even_derivative[start:], work.even_adjoint[start:]
    for column in range(shape.column_count):
        even_part = even[column]
        target[column] += scale * (odd[column] + even_part * curve_derivative[column])
        if adjoint != 0.0:  # callers that pass zero then skip a load and a store
            even_adjoint[column] += adjoint * even_part


@kernel
def compute_rate_factor(model: Model, work: Workspace, rate: Variation) -> float:
    """Return the factor, and store the first two derivatives of its logarithm in `work`."""
    if rate.curve == POLYNOMIAL:
        return compute_polynomial_factor(model, work, rate)
    width, start = rate.column_count, get_curve_offset(model, rate)
    planes = model.coefficients[rate.coefficients :]
    odd, even = planes[LOG_ODD * width :], planes[LOG_EVEN * width :]
    log_derivative, log_second_derivative = (
        work.log_derivative[rate.derivative_offset :],
        work.log_second_derivative[rate.derivative_offset :],
    )
    for column in range(width):
        log_derivative[column] = odd[column] + even[column] * work.even_derivative[start + column]
        log_second_derivative[column] = even[column] * work.even_second_derivative[start + column]
    return math.exp(compute_shape_shift(model, work, rate, 0))


@kernel
def compute_polynomial_factor(model: Model, work: Workspace, rate: Variation) -> float:
    """As `compute_rate_factor`: a polynomial of degree 6 in (-1, 1), and exponential outside."""
    width = rate.column_count
    planes, position = model.coefficients[rate.coefficients :], work.position[rate.first_column :]
    odd, even, c1 = planes[LOG_ODD * width :], planes[LOG_EVEN * width :], planes[POWERS * width :]
    c2, c3, c4 = c1[width:], c1[2 * width :], c1[3 * width :]
    c5, c6 = c1[4 * width :], c1[5 * width :]
    log_derivative, log_second_derivative = (
        work.log_derivative[rate.derivative_offset :],
        work.log_second_derivative[rate.derivative_offset :],
    )
    product, exponent = 1.0, 0.0
    for k in range(width):
        is_inside = 1.0 if abs(position[k]) < 1.0 else 0.0
        x = is_inside * position[k]
        value = 1.0 + x * (
            c1[k] + x * (c2[k] + x * (c3[k] + x * (c4[k] + x * (c5[k] + x * c6[k]))))
        )
        first = c1[k] + x * (
            2.0 * c2[k]
            + x * (3.0 * c3[k] + x * (4.0 * c4[k] + x * (5.0 * c5[k] + x * 6.0 * c6[k])))
        )
        second = 2.0 * c2[k] + x * (
            6.0 * c3[k] + x * (12.0 * c4[k] + x * (20.0 * c5[k] + x * 30.0 * c6[k]))
        )
        inverse = is_inside / value
        power = (1.0 - is_inside) * (odd[k] + math.copysign(1.0, position[k]) * even[k])
        product *= value
        exponent += power * position[k]
        log_derivative[k] = first * inverse + power
        log_second_derivative[k] = (second - first * first * inverse) * inverse
    return product if exponent == 0.0 else product * math.exp(exponent)
