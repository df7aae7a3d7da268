"""The extended likelihood of a list of events, and the entry points that evaluate densities."""

import math
from typing import NamedTuple

from specmodel._utils.array_types import Floats
from specmodel.kernels.model.operations import CONSTANT
from specmodel.kernels.runtime.linear_algebra import copy, dot, fill
from specmodel.kernels.runtime.native import Struct, Table, entry, kernel
from specmodel.kernels.unbinned.elementary import MIN_POSITIVE, log
from specmodel.kernels.unbinned.event_tape import (
    FIRST_OBSERVABLE,
    INPUT,
    INTEGRAL,
    LANE_COUNT,
    LOG_SCALE,
    EventWorkspace,
    Node,
    Program,
    backpropagate_node,
    backpropagate_program,
    evaluate_node,
    get_slot,
    run_program,
)
from specmodel.kernels.unbinned.log_scale import find_log_scale
from specmodel.kernels.unbinned.quadrature import (
    Partition,
    get_integrand_floor,
    load_quadrature_points,
    refine_partition,
)

ROUNDING_TOLERANCE = 1e-12  # a yield or a fraction this far below zero is not negative
#: Relative to the density's mean. A minimizer may leave a density this far below zero.
NEGATIVE_DENSITY_TOLERANCE = 1e-8
#: An `event_count` that gives a unit curvature, so that the caller's Jacobian is not whitened.
UNIT_CURVATURE = -2


class IntegrationStatus(NamedTuple):
    """The status of the last integration of a program."""

    is_negative: int
    is_resolved: int
    has_negative_bound: int  # if not, interval arithmetic proves that the integrand is non-negative


class EventContext(Struct):
    """One thread's scratch space and events."""

    work: EventWorkspace
    partition: Partition
    statuses: Table[IntegrationStatus]
    ratios: Floats  # derivatives of the log intensity, for a block of events
    event_count: int  # negative if the channel is left out
    events: Floats  # all values of the first observable, then of the second, and so on
    is_weighted: int
    weights: Floats
    unit: float  # multiplies the intensity, to keep the sum of logarithms small


@kernel
def partition_range(context: EventContext, program: Program) -> bool:
    """Integrate `program` in `context.partition`. Return whether it is negative anywhere."""
    partition, tape = context.partition, context.work.tape
    partition.box_count = program.initial_box_count
    copy(
        partition.box_limits,
        tape.initial_boxes[program.first_initial_box :],
        2 * program.axis_count * program.initial_box_count,
    )
    refine_partition(context.work, partition, program)
    mean_value = partition.total
    for axis in range(program.axis_count):
        mean_value /= tape.span[tape.axes[program.first_axis + axis]]
    return partition.min_value < -NEGATIVE_DENSITY_TOLERANCE * mean_value


@kernel
def has_negative_total(context: EventContext) -> bool:
    """Return whether the intensity is negative anywhere.

    With too many observables to partition, any negative term counts as a negative intensity.
    """
    tape = context.work.tape
    for index in range(tape.sign_count):
        if context.work.bounds[2 * tape.signs[index]] < -ROUNDING_TOLERANCE:
            program = tape.programs[tape.intensity]
            return program.initial_box_count == 0 or partition_range(context, program)
    return False


@kernel
def integrate_node(context: EventContext, node: Node, adjoint: float, curvature: Floats) -> None:
    """Set an integral's value and gradient. If `adjoint` is not 0, also add to `curvature`."""
    work, partition, tape = context.work, context.partition, context.work.tape
    program, status = tape.programs[node.source], context.statuses[node.source]
    result, point_count = (
        tape.nodes[program.result],
        partition.rules[program.axis_count].point_count,
    )
    status.is_negative = partition_range(context, program)  # type: ignore[misc]
    status.is_resolved = partition.is_resolved  # type: ignore[misc]
    status.has_negative_bound = False  # type: ignore[misc]
    for box in range(partition.box_count):
        status.has_negative_bound |= not partition.boxes[box].lower_bound >= 0.0  # type: ignore[misc]
    get_slot(work, node.value)[0] = partition.total if partition.is_resolved else math.nan
    for index in range(node.first_derivative, node.end_derivative):
        get_slot(work, tape.derivatives[index].slot)[0] = 0.0
    for box in range(partition.box_count if node.end_derivative > node.first_derivative else 0):
        for first in range(0, point_count, LANE_COUNT):
            count = min(LANE_COUNT, point_count - first)
            load_quadrature_points(work, partition, program, box, first, count)
            values = run_program(work, program, count, True)
            for i in range(count):
                work.weight[i] *= values[i] >= get_integrand_floor(program)
            for index in range(node.end_derivative - node.first_derivative):
                derivative = get_slot(work, tape.derivatives[result.first_derivative + index].slot)
                total = get_slot(work, tape.derivatives[node.first_derivative + index].slot)
                total[0] += dot(work.weight, derivative, count)
            if adjoint != 0.0:
                for i in range(count):
                    work.weight[i] *= adjoint
                backpropagate_program(work, program, curvature, count)


@kernel
def broadcast_slot(work: EventWorkspace, slot: int) -> None:
    fill(get_slot(work, slot), get_slot(work, slot)[0], LANE_COUNT)


@kernel
def evaluate_scalars(context: EventContext, inputs: Floats, end_node: int) -> bool:
    """Evaluate the scalar nodes before `end_node`. Return whether an integrand was negative."""
    work, tape, is_negative = context.work, context.work.tape, False
    for order_index in range(tape.scalar_count):
        index = tape.order[order_index]
        if index >= end_node:
            break
        node = tape.nodes[index]
        value = get_slot(work, node.value)
        if node.operation == CONSTANT:
            value[0] = node.constant
        elif node.operation == INPUT:
            value[0] = inputs[node.source]
        elif node.operation == INTEGRAL:
            integrate_node(context, node, 0.0, inputs)
            is_negative |= context.statuses[node.source].is_negative != 0
        elif node.operation == LOG_SCALE:
            value[0] = find_log_scale(work, context.partition, tape.programs[node.source])
        else:
            evaluate_node(work, node, 1, True)
        work.bounds[2 * index] = work.bounds[2 * index + 1] = value[0]
        if node.is_broadcast:
            broadcast_slot(work, node.value)
            for derivative_index in range(node.first_derivative, node.end_derivative):
                broadcast_slot(work, tape.derivatives[derivative_index].slot)
    return is_negative


@kernel
def backpropagate_scalars(context: EventContext, curvature: Floats) -> None:
    work, tape = context.work, context.work.tape
    for order_index in range(tape.scalar_count - 1, -1, -1):
        index = tape.order[order_index]
        node, adjoint, total = tape.nodes[index], work.adjoint[index * LANE_COUNT :], 0.0
        if not node.is_nonlinear:
            continue
        for i in range(LANE_COUNT):
            total, adjoint[i] = total + adjoint[i], 0.0
        if node.operation == INTEGRAL:
            integrate_node(context, node, total, curvature)
        else:
            adjoint[0] = total
            backpropagate_node(work, index, curvature, 1)


@kernel
def load_points(work: EventWorkspace, points: Floats, point_count: int, first: int) -> int:
    """Copy one block of `points`, from index `first`, to the slots. Return the block's size."""
    count = min(LANE_COUNT, point_count - first)
    for axis in range(work.tape.observable_count):
        copy(get_slot(work, FIRST_OBSERVABLE + axis), points[axis * point_count + first :], count)
    return count


@kernel
def add_events(
    context: EventContext, program: Program, first: int, output: Floats, is_exact: bool
) -> float:
    """Add one block of events to the gradient and curvature in `output`, and return its -ln L."""
    work, tape = context.work, context.work.tape
    gradient, curvature = output[1:], output[1 + tape.input_count :]
    count = load_points(work, context.events, context.event_count, first)
    intensity, result = run_program(work, program, count, True), tape.nodes[program.result]
    if context.is_weighted:
        copy(work.weight, context.weights[first:], count)
    else:
        fill(work.weight, 1.0, count)
    value, inverse, unit = 0.0, context.ratios, context.unit
    for i in range(count):
        value -= work.weight[i] * (
            log(intensity[i] * unit) if intensity[i] > MIN_POSITIVE else -math.inf
        )
    for i in range(count):
        inverse[i] = 1.0 / intensity[i]
    derivative_count = result.end_derivative - result.first_derivative
    for row_index in range(derivative_count):
        row = tape.derivatives[result.first_derivative + row_index].input
        derivative, ratio = (
            get_slot(work, tape.derivatives[result.first_derivative + row_index].slot),
            inverse[(1 + row_index) * LANE_COUNT :],
        )
        total = 0.0
        for i in range(count):
            ratio[i] = derivative[i] * inverse[i]
            work.product[i] = ratio[i] * work.weight[i]
            total += work.product[i]
        gradient[row] -= total
        for column_index in range(row_index + 1):
            inner_product = dot(work.product, inverse[(1 + column_index) * LANE_COUNT :], count)
            column = tape.derivatives[result.first_derivative + column_index].input
            curvature[row * tape.input_count + column] += (
                inner_product if column_index == row_index else 2.0 * inner_product
            )
    if is_exact:
        for i in range(count):
            work.weight[i] *= -inverse[i]
        backpropagate_program(work, program, curvature, count)
    return value


@entry
def evaluate_extended_likelihood(context: EventContext, inputs: Floats, output: Floats) -> None:
    """The hook of an unbinned channel: see `evaluate_external_block`."""
    tape, is_strict = context.work.tape, output[1] != 0.0
    is_exact = output[0] != 0.0 and tape.is_smooth != 0
    output[0] = output[1] = 0.0
    if context.event_count < 0:
        for row in range(tape.input_count if context.event_count == UNIT_CURVATURE else 0):
            output[1 + tape.input_count + row * (tape.input_count + 1)] = 1.0
        return
    is_negative = evaluate_scalars(context, inputs, tape.node_count)
    if is_strict and (is_negative or has_negative_total(context)):
        output[0] = math.inf
    if is_exact:
        fill(context.work.adjoint, 0.0, tape.node_count * LANE_COUNT)
    for sample in range(tape.sample_count):
        output[0] += inputs[sample]
        output[1 + sample] = 1.0
    # Summing in two levels reduces the rounding error.
    for group in range(0, context.event_count, LANE_COUNT * LANE_COUNT):
        value = 0.0
        for first in range(
            group, min(group + LANE_COUNT * LANE_COUNT, context.event_count), LANE_COUNT
        ):
            value += add_events(context, tape.programs[tape.intensity], first, output, is_exact)
        output[0] += value
    curvature = output[1 + tape.input_count :]
    if is_exact:
        backpropagate_scalars(context, curvature)
    for row in range(tape.input_count):
        for column in range(row):
            below, above = row * tape.input_count + column, column * tape.input_count + row
            curvature[below] = curvature[above] = 0.5 * (curvature[below] + curvature[above])


@entry
def set_inputs(context: EventContext, inputs: Floats, end_node: int) -> None:
    """Evaluate the scalars before `end_node`, as `evaluate_at_points` and `refine_boxes` need."""
    evaluate_scalars(context, inputs, end_node)


@entry
def evaluate_at_points(
    context: EventContext, program: int, points: Floats, point_count: int, out: Floats
) -> None:
    for first in range(0, point_count, LANE_COUNT):
        count = load_points(context.work, points, point_count, first)
        copy(
            out[first:],
            run_program(context.work, context.work.tape.programs[program], count, False),
            count,
        )


@entry
def refine_boxes(context: EventContext, program: int, partition: Partition) -> None:
    refine_partition(context.work, partition, context.work.tape.programs[program])


@entry
def sum_moments(
    values: Floats, count: int, low: float, scale: float, bin_count: int, sums: Floats
) -> None:
    """For each bin, sum the powers 0 to 3 of each value's fractional position in the bin."""
    for i in range(count):
        position = (values[i] - low) * scale
        index = min(max(int(position), 0), bin_count - 1)
        t, moments = position - index, sums[4 * index :]
        moments[0], moments[1], moments[2], moments[3] = (
            moments[0] + 1.0,
            moments[1] + t,
            moments[2] + t * t,
            moments[3] + t * t * t,
        )
