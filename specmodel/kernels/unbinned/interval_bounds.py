"""Interval arithmetic on an event tape: lower and upper bounds of a density over a box.

Unlike any finite set of sample points, the bounds cannot miss a narrow peak.
"""

import math

from specmodel._utils.array_types import Floats
from specmodel.expressions.intervals import Interval, bound_magnitude
from specmodel.kernels.model.operations import CODES, MUL, bound_operation
from specmodel.kernels.runtime.native import kernel
from specmodel.kernels.unbinned.event_tape import (
    LOOKUP,
    PIECE_SIZE,
    EventWorkspace,
    Node,
    Program,
    find_piece,
)

SIN, COS = CODES["sin"], CODES["cos"]
MAX_BOX_PHASE = 12.0  # radians that the rule for one axis integrates to rounding error


@kernel
def bound_lookup(table: Floats, piece_count: int, low: float, high: float) -> Interval:
    """Return bounds of the piecewise cubic `table` between `low` and `high`."""
    minimum, maximum, first = math.inf, -math.inf, find_piece(table, piece_count, low)
    for index in range(first, piece_count):
        piece = table[index * PIECE_SIZE :]
        if index > first and piece[0] >= high:
            break
        minimum = min(
            minimum, piece[1] + min(piece[2], 0.0) + min(piece[3], 0.0) + min(piece[4], 0.0)
        )
        maximum = max(
            maximum, piece[1] + max(piece[2], 0.0) + max(piece[3], 0.0) + max(piece[4], 0.0)
        )
    return minimum, maximum


@kernel
def bound_node(work: EventWorkspace, node: Node) -> Interval:
    x = work.bounds[2 * node.left], work.bounds[2 * node.left + 1]
    y = work.bounds[2 * node.right], work.bounds[2 * node.right + 1]
    if node.operation == LOOKUP:
        return bound_lookup(work.tape.tables[node.source :], node.piece_count, x[0], x[1])
    if node.operation == MUL and node.left == node.right:  # a square is never negative
        x = y = bound_magnitude(x)
    return bound_operation(node.operation, x, y)


@kernel
def bound_nodes(work: EventWorkspace, program: Program) -> None:
    for index in range(program.first_node, program.end_node):
        node = work.tape.order[index]
        work.bounds[2 * node], work.bounds[2 * node + 1] = bound_node(work, work.tape.nodes[node])


@kernel
def bound_program(work: EventWorkspace, program: Program, box_limits: Floats) -> Interval:
    """Return bounds of the result of `program` over a box. Observables are the first nodes.

    `box_limits` has the lower and upper limit along each axis.
    """
    tape = work.tape
    for axis in range(program.axis_count):
        node = tape.axes[program.first_axis + axis]
        work.bounds[2 * node], work.bounds[2 * node + 1] = (
            box_limits[2 * axis],
            box_limits[2 * axis + 1],
        )
    bound_nodes(work, program)
    return work.bounds[2 * program.result], work.bounds[2 * program.result + 1]


@kernel
def get_max_phase_width(work: EventWorkspace, program: Program) -> float:
    """Return the widest range in `work.bounds` of a phase that depends on an input."""
    max_width = 0.0
    for index in range(program.first_node, program.end_node):
        node = work.tape.nodes[work.tape.order[index]]
        is_periodic = node.operation in (SIN, COS)
        if is_periodic and node.end_derivative > node.first_derivative:
            max_width = max(max_width, work.bounds[2 * node.left + 1] - work.bounds[2 * node.left])
    return max_width


@kernel
def find_oscillating_axis(work: EventWorkspace, program: Program, box_limits: Floats) -> int:
    """Return an axis along which a phase advances too far in a box, or -1.

    At an amplitude of zero the values are smooth, but their derivatives still oscillate.
    `work.bounds` must be those of the box, and is overwritten.
    """
    max_phase = MAX_BOX_PHASE / program.axis_count
    if not get_max_phase_width(work, program) > max_phase:
        return -1
    if program.axis_count == 1:
        return 0
    for axis in range(program.axis_count):
        for other in range(program.axis_count):
            node = work.tape.axes[program.first_axis + other]
            low, high = box_limits[2 * other], box_limits[2 * other + 1]
            work.bounds[2 * node] = low if other == axis else 0.5 * (low + high)
            work.bounds[2 * node + 1] = high if other == axis else 0.5 * (low + high)
        bound_nodes(work, program)
        if get_max_phase_width(work, program) > max_phase:
            return axis
    return -1
