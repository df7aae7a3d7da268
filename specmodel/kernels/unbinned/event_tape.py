"""Formulas of observables, evaluated on a block of points at a time, with their derivatives.

Every quantity is stored in a slot of `LANE_COUNT` numbers. A scalar, which depends on no
observable, is computed in the first lane and broadcast to the others. Derivatives are with respect
to the tape's inputs.

The most common operations have vectorized loops here. All others come from the table of operations.
"""

import math
from typing import NamedTuple

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.model.operations import (
    ADD,
    DIV,
    EXP,
    FIRST_UNUSED,
    LOG,
    MAX,
    MIN,
    MUL,
    POW,
    SUB,
    expand_operation,
)
from specmodel.kernels.runtime.linear_algebra import dot, fill
from specmodel.kernels.runtime.native import Struct, Table, kernel
from specmodel.kernels.unbinned.elementary import MIN_POSITIVE, exp, log

LANE_COUNT = 128
INPUT, OBSERVABLE, LOOKUP, INTEGRAL, LOG_SCALE = range(FIRST_UNUSED, FIRST_UNUSED + 5)
ZERO, ONE, MINUS_ONE, FIRST_OBSERVABLE = range(4)  # slots
PIECE_SIZE = 5  # numbers per lookup table piece: its start, then four cubic coefficients


class Node(NamedTuple):
    operation: int
    left: int
    right: int
    constant: float
    source: int  # index of its input or program, or offset of its lookup table
    piece_count: int  # of that lookup table
    is_broadcast: int  # whether it is a scalar that non-scalar nodes use
    first_derivative: int
    end_derivative: int
    # The slots of its value and of its partial derivatives in its operands. Slots may be shared.
    value: int
    left_partial: int
    right_partial: int
    left_left: int
    left_right: int
    right_right: int
    is_nonlinear: int  # in the inputs; only such nodes take part in the reverse pass


class NodeDerivative(NamedTuple):
    """A node's derivative in one input. `left` and `right` are the operands' derivative slots."""

    input: int
    slot: int
    left: int
    right: int
    is_new: int  # 0 if `slot` is shared with another quantity and needs no computation


class Program(NamedTuple):
    """The non-scalar nodes that `result` depends on, and the axes to integrate it over."""

    result: int
    first_node: int
    end_node: int
    first_axis: int
    axis_count: int
    first_initial_box: int  # of the partition that adaptive integration starts from
    initial_box_count: int


class EventTape(Struct):
    """The first inputs are the samples' yields."""

    input_count: int
    sample_count: int
    intensity: int  # the program of the sum over samples of yield times density
    observable_count: int
    slot_count: int
    node_count: int
    nodes: Table[Node]
    derivatives: Table[NodeDerivative]
    programs: Table[Program]
    scalar_count: int
    order: Ints  # the scalars, then the nodes of each program
    axes: Ints
    tables: Floats
    initial_boxes: Floats
    span: Floats  # of each observable
    sign_count: int
    signs: Ints  # a sum of densities can be negative only if one of these nodes is
    is_smooth: int  # whether the second derivatives are integrable


class EventWorkspace(Struct):
    """Scratch space for one thread."""

    tape: EventTape
    slot_values: Floats
    adjoint: Floats  # derivative of the final value with respect to each node, by lane
    weight: Floats
    product: Floats
    bounds: Floats  # the lower and upper bound of each node over a box


@kernel
def get_slot(work: EventWorkspace, slot: int) -> Floats:
    return work.slot_values[slot * LANE_COUNT :]


@kernel
def find_piece(table: Floats, piece_count: int, x: float) -> int:
    """Return the index of the piece of `table` that contains `x`, by binary search."""
    low, high = 0, piece_count - 1
    while low < high:
        middle = (low + high + 1) >> 1
        low, high = (middle, high) if table[middle * PIECE_SIZE] <= x else (low, middle - 1)
    return low


@kernel
def interpolate_table(table: Floats, piece_count: int, x: float) -> float:
    piece = table[find_piece(table, piece_count, x) * PIECE_SIZE :]
    t = (x - piece[0]) / (piece[PIECE_SIZE] - piece[0])
    return piece[1] + t * (piece[2] + t * (piece[3] + t * piece[4]))


@kernel
def expand_positive_powers(x: Floats, y: Floats, out: Floats, lane_count: int) -> None:
    """Write x**y and its five derivatives to consecutive slots of `out`. Invalid for x <= 0."""
    for i in range(lane_count):
        out[2 * LANE_COUNT + i] = log(x[i])
    for i in range(lane_count):
        out[i] = exp(y[i] * out[2 * LANE_COUNT + i])
    for i in range(lane_count):
        value, log_x, inverse = out[i], out[2 * LANE_COUNT + i], 1.0 / x[i]
        reduced = value * inverse
        out[LANE_COUNT + i], out[2 * LANE_COUNT + i] = y[i] * reduced, value * log_x
        out[3 * LANE_COUNT + i] = y[i] * (y[i] - 1.0) * reduced * inverse
        out[4 * LANE_COUNT + i], out[5 * LANE_COUNT + i] = (
            reduced * (1.0 + y[i] * log_x),
            value * log_x * log_x,
        )


@kernel
def compute_with_derivatives(
    node: Node, x: Floats, y: Floats, out: Floats, lane_count: int
) -> None:
    """Write the value and five partial derivatives to `out`. Those not written stay zero."""
    left_partial, right_partial, left_left = (
        out[LANE_COUNT:],
        out[2 * LANE_COUNT :],
        out[3 * LANE_COUNT :],
    )
    left_right, right_right = out[4 * LANE_COUNT :], out[5 * LANE_COUNT :]
    if node.operation == DIV:
        for i in range(lane_count):
            inverse = 1.0 / y[i]
            value = x[i] * inverse
            out[i], left_partial[i], right_partial[i] = value, inverse, -value * inverse
            left_right[i], right_right[i] = -inverse * inverse, 2.0 * value * inverse * inverse
    elif node.operation == LOG:
        for i in range(lane_count):
            inverse = 1.0 / x[i] if x[i] > MIN_POSITIVE else 0.0
            out[i], left_partial[i], left_left[i] = log(x[i]), inverse, -inverse * inverse
    elif node.operation == MIN or node.operation == MAX:
        sign = 1.0 if node.operation == MAX else -1.0
        for i in range(lane_count):
            is_right = sign * x[i] < sign * y[i] or y[i] != y[i]  # a NaN on either side is kept
            out[i], left_partial[i], right_partial[i] = (
                (y[i], 0.0, 1.0) if is_right else (x[i], 1.0, 0.0)
            )
    else:
        is_power = node.operation == POW
        if is_power:
            expand_positive_powers(x, y, out, lane_count)
        for i in range(lane_count):
            if not (is_power and MIN_POSITIVE < x[i] < math.inf):
                expansion = expand_operation(node.operation, x[i], y[i])
                (
                    out[i],
                    left_partial[i],
                    right_partial[i],
                    left_left[i],
                    left_right[i],
                    right_right[i],
                ) = expansion


@kernel
def evaluate_node(
    work: EventWorkspace, node: Node, lane_count: int, with_derivatives: bool
) -> None:
    """Evaluate `node` in `lane_count` lanes, and optionally its derivatives in the inputs."""
    tape, out = work.tape, get_slot(work, node.value)
    x, y = get_slot(work, tape.nodes[node.left].value), get_slot(work, tape.nodes[node.right].value)
    if node.operation == MUL:
        for i in range(lane_count):
            out[i] = x[i] * y[i]
    elif node.operation == ADD or node.operation == SUB:
        sign = 1.0 if node.operation == ADD else -1.0
        for i in range(lane_count):
            out[i] = x[i] + sign * y[i]
    elif node.operation == EXP:
        for i in range(lane_count):
            out[i] = exp(x[i])
    elif node.operation == LOOKUP:
        for i in range(lane_count):
            out[i] = interpolate_table(tape.tables[node.source :], node.piece_count, x[i])
    else:
        compute_with_derivatives(node, x, y, out, lane_count)
    left_partial, right_partial = (
        get_slot(work, node.left_partial),
        get_slot(work, node.right_partial),
    )
    for index in range(node.first_derivative, node.end_derivative if with_derivatives else 0):
        derivative = tape.derivatives[index]
        out, left, right = (
            get_slot(work, derivative.slot),
            get_slot(work, derivative.left),
            get_slot(work, derivative.right),
        )
        if derivative.is_new and (derivative.left == ZERO or derivative.right == ZERO):
            partial, inner = (
                (left_partial, left) if derivative.right == ZERO else (right_partial, right)
            )
            for i in range(lane_count):
                out[i] = partial[i] * inner[i]
        elif derivative.is_new:
            for i in range(lane_count):
                out[i] = left_partial[i] * left[i] + right_partial[i] * right[i]


@kernel
def run_program(
    work: EventWorkspace, program: Program, lane_count: int, with_derivatives: bool
) -> Floats:
    """Return the result of `program` at the points in the observables' slots."""
    tape = work.tape
    for index in range(program.first_node, program.end_node):
        evaluate_node(work, tape.nodes[tape.order[index]], lane_count, with_derivatives)
    return get_slot(work, tape.nodes[program.result].value)


@kernel
def add_second_order_term(
    work: EventWorkspace,
    node: Node,
    other_node: Node,
    adjoint: Floats,
    slot: int,
    curvature: Floats,
    lane_count: int,
    is_mixed: bool,
) -> None:
    """Add `adjoint * slot value * outer(grad node, grad other_node)`, summed over lanes.

    Each symmetric pair is added once, doubled. Unless `is_mixed`, `other_node` must be `node`.
    """
    tape, second_derivative = work.tape, get_slot(work, slot)
    if slot == ZERO or other_node.end_derivative == other_node.first_derivative:
        return
    for first in range(node.first_derivative, node.end_derivative):
        derivative = get_slot(work, tape.derivatives[first].slot)
        row = curvature[tape.derivatives[first].input * tape.input_count :]
        for i in range(lane_count):
            work.product[i] = adjoint[i] * second_derivative[i] * derivative[i]
        for second in range(
            other_node.first_derivative if is_mixed else first, other_node.end_derivative
        ):
            total = dot(work.product, get_slot(work, tape.derivatives[second].slot), lane_count)
            row[tape.derivatives[second].input] += (
                2.0 * total if is_mixed or second > first else total
            )


@kernel
def backpropagate_node(
    work: EventWorkspace, index: int, curvature: Floats, lane_count: int
) -> None:
    """Propagate a node's adjoint to its operands, and add its second derivatives to `curvature`.

    Only the symmetric part of `curvature` has a meaning.
    """
    tape, node, adjoint = work.tape, work.tape.nodes[index], work.adjoint[index * LANE_COUNT :]
    left, right = tape.nodes[node.left], tape.nodes[node.right]
    for operand, slot in ((node.left, node.left_partial), (node.right, node.right_partial)):
        if slot != ZERO and tape.nodes[operand].is_nonlinear:
            target, partial = work.adjoint[operand * LANE_COUNT :], get_slot(work, slot)
            for i in range(lane_count):
                target[i] += adjoint[i] * partial[i]
    add_second_order_term(work, left, left, adjoint, node.left_left, curvature, lane_count, False)
    add_second_order_term(
        work, right, right, adjoint, node.right_right, curvature, lane_count, False
    )
    # Each derivative of the first operand costs one more pass than each of the second.
    if left.end_derivative - left.first_derivative > right.end_derivative - right.first_derivative:
        left, right = right, left
    add_second_order_term(work, left, right, adjoint, node.left_right, curvature, lane_count, True)
    fill(adjoint, 0.0, lane_count)


@kernel
def backpropagate_program(
    work: EventWorkspace, program: Program, curvature: Floats, lane_count: int
) -> None:
    """Add the result's Hessian, weighted by `work.weight`, to `curvature`. Run forward first."""
    adjoint = work.adjoint[program.result * LANE_COUNT :]
    for i in range(lane_count):
        adjoint[i] += work.weight[i]
    for index in range(program.end_node - 1, program.first_node - 1, -1):
        node = work.tape.nodes[work.tape.order[index]]
        if node.is_nonlinear:
            backpropagate_node(work, work.tape.order[index], curvature, lane_count)
