"""The posterior density in the unbounded coordinates that the sampler and quadrature use.

In these coordinates the posterior is roughly a standard normal. An affine map takes a point to a
position on each axis, and an `AxisTransform` maps that position into the range of one parameter.
"""

import math
from typing import NamedTuple

from specmodel._utils.array_types import Floats
from specmodel.kernels.model.gradient import compute_value_and_gradient
from specmodel.kernels.model.layout import Model, Tape, Workspace
from specmodel.kernels.model.tape import run_tape
from specmodel.kernels.runtime.linear_algebra import add_scaled, copy, dot, fill
from specmodel.kernels.runtime.native import Struct, Table, kernel

MARGIN_WIDTH = math.sqrt(math.pi / 2)  # in units of `margin_scale`


class AxisTransform(NamedTuple):
    """Maps the real line to (`lower`, `upper`): the identity, except in a margin at each bound.

    At distance d into a margin of width w = MARGIN_WIDTH * margin_scale, the result lies
    w * erfc(d / (sqrt(2) * margin_scale)) from the bound. Correlations thus stay linear, and a
    density that peaks at a bound becomes roughly Gaussian. If `expm1_scale` is positive, the
    parameter is `origin + expm1_scale * expm1(result)`, which compresses a heavy tail.
    """

    parameter: int
    lower: float
    upper: float
    margin_scale: float
    origin: float
    expm1_scale: float


class SparseElement(NamedTuple):
    axis: int
    coordinate: int
    value: float


class AffineMap(Struct):
    """position = center + matrix @ point. The first columns are dense, and the others sparse."""

    center: Floats
    dense_column_count: int
    dense: Floats
    element_count: int
    elements: Table[SparseElement]


class PriorTerm(NamedTuple):
    parameter: int
    node: int  # the tape node of the log prior density


class TransformedPosterior(Struct):
    size: int
    axes: Table[AxisTransform]
    map: AffineMap
    model: Model
    work: Workspace
    priors: Table[PriorTerm]  # one for each parameter of the tape
    prior_tape: Tape
    prior_work: Workspace

    position: Floats
    jacobian: Floats  # derivative of each parameter with respect to its position
    log_jacobian_derivative: Floats  # of log(jacobian), with respect to the position
    log_jacobian_second_derivative: Floats
    gradient: Floats  # with respect to the position


@kernel
def transform_point(density: TransformedPosterior, point: Floats) -> float:
    """Set `density.work.point` from `point`, and return the log Jacobian of the axes."""
    size, position, affine_map = density.size, density.position, density.map
    copy(position, affine_map.center, size)
    for column in range(affine_map.dense_column_count):
        add_scaled(position, point[column], affine_map.dense[column * size :], size)
    for index in range(affine_map.element_count):
        element = affine_map.elements[index]
        position[element.axis] += element.value * point[element.coordinate]
    log_jacobian = 0.0
    for index in range(size):
        axis, value = density.axes[index], position[index]
        margin = MARGIN_WIDTH * axis.margin_scale
        log_axis_jacobian = log_derivative = log_second_derivative = 0.0
        below, above = axis.lower + margin - value, value - (axis.upper - margin)
        if below > 0.0 or above > 0.0:
            depth = max(below, above) / axis.margin_scale
            bound_distance = margin * math.erfc(depth / math.sqrt(2.0))
            value = axis.lower + bound_distance if below > 0.0 else axis.upper - bound_distance
            log_axis_jacobian = -0.5 * depth * depth
            log_derivative = (depth if below > 0.0 else -depth) / axis.margin_scale
            log_second_derivative = -1.0 / (axis.margin_scale * axis.margin_scale)
        jacobian = math.exp(log_axis_jacobian) if log_axis_jacobian != 0.0 else 1.0
        if axis.expm1_scale > 0.0:
            expm1_value = math.expm1(value)
            log_axis_jacobian += value + math.log(axis.expm1_scale)
            log_second_derivative += jacobian * log_derivative
            log_derivative += jacobian
            jacobian *= axis.expm1_scale * (1.0 + expm1_value)
            value = axis.origin + axis.expm1_scale * expm1_value
        density.work.point[axis.parameter], density.jacobian[index] = value, jacobian
        density.log_jacobian_derivative[index], density.log_jacobian_second_derivative[index] = (
            log_derivative,
            log_second_derivative,
        )
        log_jacobian += log_axis_jacobian
    return log_jacobian


@kernel
def add_priors(density: TransformedPosterior) -> float:
    """Return the negative log prior, and add its gradient to `density.work.gradient`."""
    tape, work, value = density.prior_tape, density.prior_work, 0.0
    for index in range(tape.parameter_count):
        work.point[index] = density.work.point[density.priors[index].parameter]
    run_tape(tape, work)
    for index in range(tape.parameter_count):
        term = density.priors[index]
        value -= work.node_value[term.node]
        density.work.gradient[term.parameter] -= work.entry_derivative[tape.first_entry[term.node]]
    return value


@kernel
def compute_potential(density: TransformedPosterior, point: Floats, gradient: Floats) -> float:
    """Return the negative log density up to a constant, or infinity where it is undefined."""
    size, affine_map, work = density.size, density.map, density.work
    value = -transform_point(density, point)
    value += compute_value_and_gradient(density.model, work)
    value += add_priors(density)
    position_gradient = density.gradient
    for index in range(size):
        parameter_derivative = work.gradient[density.axes[index].parameter]
        position_gradient[index] = (
            parameter_derivative * density.jacobian[index] - density.log_jacobian_derivative[index]
        )
    fill(gradient, 0.0, size)
    for column in range(affine_map.dense_column_count):
        gradient[column] = dot(affine_map.dense[column * size :], position_gradient, size)
    for index in range(affine_map.element_count):
        element = affine_map.elements[index]
        gradient[element.coordinate] += element.value * position_gradient[element.axis]
    return value if abs(value) < math.inf else math.inf  # fast-math may fold `isfinite` to true
