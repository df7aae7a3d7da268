"""Finds the points at which a density is lowest, where its positivity constrains a fit.

The quantity minimized is the margin: the density over its sensitivity to relative changes of the
inputs. Unlike the density, it stays negative in a far tail, and next to a point where the density
is zero for all inputs. The search works in angles, x = middle - half_width * cos(angle), in which
the ends of a range and square roots that vanish there are smooth.
"""

import math

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.runtime.linear_algebra import copy, fill
from specmodel.kernels.runtime.native import Struct, entry, kernel
from specmodel.kernels.unbinned.event_tape import (
    FIRST_OBSERVABLE,
    LANE_COUNT,
    Program,
    get_slot,
    run_program,
)
from specmodel.kernels.unbinned.extended_likelihood import EventContext
from specmodel.kernels.unbinned.quadrature import load_quadrature_points, refine_partition

MIN_SENSITIVITY = 1e-7  # relative to the density's mean; keeps rounding errors out of the margin
MAX_ITERATIONS = 40
STEP_REDUCTION = 0.1
LINE_POINT_COUNT, MAX_LINE_LENGTH = 8, 4.0  # the length is in Newton steps
MIN_STEP_RATIO = 1e-5  # of the last step of a descent to its first
MIN_DECREASE = 1e-15
#: A descent stops when its margin is above this multiple of the variation over its stencil.
SAFE_MARGIN_RATIO = 3.0
#: A box is skipped if its lowest sampled value is above this fraction of its upper bound.
SAFE_BOX_FRACTION = 0.1
#: The columns of a row of `ProbeTable.rows`. The gradient in the inputs follows them.
MARGIN, VALUE, FIRST_ANGLE, FIRST_STEP, MEAN, FIRST_GRADIENT = 0, 1, 2, 6, 10, 11


class ProbeTable(Struct):
    """Points at which one program is evaluated. The first `static_count` rows are not moved."""

    ranges: Floats  # the lower and upper limit of each observable
    rows: Floats
    row_size: int
    row_count: int
    static_count: int
    capacity: int
    is_scanned: int  # whether the whole range is searched for new minima
    mean: float  # of the program's absolute value; a scan sets it
    margins: Floats  # by lane
    steps: Floats  # by axis
    direction: Floats  # by axis
    hessian: Floats
    digits: Ints  # by axis and lane, the stencil's offsets in {0, 1, 2}, which mean 0, +1 and -1


@kernel
def convert_to_position(table: ProbeTable, observable: int, angle: float) -> float:
    low, high = table.ranges[2 * observable], table.ranges[2 * observable + 1]
    return min(low + (high - low) * math.sin(0.5 * angle) ** 2, high)


@kernel
def convert_to_angle(table: ProbeTable, observable: int, position: float) -> float:
    low, high = table.ranges[2 * observable], table.ranges[2 * observable + 1]
    return 2.0 * math.atan2(
        math.sqrt(max(position - low, 0.0)), math.sqrt(max(high - position, 0.0))
    )


@kernel
def compute_margins(
    context: EventContext, table: ProbeTable, program: Program, inputs: Floats, count: int
) -> int:
    """Fill `table.margins` for the points in the slots. Return the lane of the lowest."""
    work, tape, margins = context.work, context.work.tape, table.margins
    values, result = run_program(work, program, count, True), tape.nodes[program.result]
    fill(margins, 0.0, count)
    for index in range(result.first_derivative, result.end_derivative):
        derivative = tape.derivatives[index]
        slot, factor = get_slot(work, derivative.slot), inputs[derivative.input] / table.mean
        for i in range(count):
            margins[i] += (factor * slot[i]) ** 2
    lowest = 0
    for i in range(count):
        sensitivity = math.sqrt(margins[i]) if margins[i] < 1e200 else 1e100
        margin = values[i] / table.mean / (sensitivity / (1.0 + sensitivity) + MIN_SENSITIVITY)
        margins[i] = margin if margin < 1e200 else 1e200
        lowest = i if margins[i] < margins[lowest] - MIN_DECREASE else lowest
    return lowest


@kernel
def evaluate_stencil(
    context: EventContext,
    table: ProbeTable,
    program: Program,
    inputs: Floats,
    row: Floats,
    count: int,
) -> int:
    """Evaluate `count` points around `row`, the first at it. Return the lane of the lowest."""
    work = context.work
    for axis in range(program.axis_count):
        observable, angle = work.tape.axes[program.first_axis + axis], row[FIRST_ANGLE + axis]
        slot, step = get_slot(work, FIRST_OBSERVABLE + observable), table.steps[axis]
        center = convert_to_position(table, observable, angle)
        above = convert_to_position(table, observable, angle + step)
        below = convert_to_position(table, observable, angle - step)
        for i in range(count):
            digit = table.digits[axis * LANE_COUNT + i]
            slot[i] = center if digit == 0 else above if digit == 1 else below
    return compute_margins(context, table, program, inputs, count)


@kernel
def is_duplicate(table: ProbeTable, program: Program, index: int, margin: float) -> bool:
    """Whether an earlier descent ended, no higher, within the stencil around row `index`."""
    row = table.rows[index * table.row_size :]
    for other_index in range(table.static_count, index):
        other = table.rows[other_index * table.row_size :]
        is_near = other[MARGIN] <= margin
        for axis in range(program.axis_count):
            distance = abs(other[FIRST_ANGLE + axis] - row[FIRST_ANGLE + axis])
            is_near &= distance <= table.steps[axis]
        if is_near:
            return True
    return False


@kernel
def compute_newton_direction(table: ProbeTable, axis_count: int) -> None:
    """Set `table.direction` from the stencil's margins, in units of its steps.

    Negative pivots are replaced by their magnitudes, so the direction is downhill.
    """
    margins, matrix, direction, stride = table.margins, table.hessian, table.direction, 1
    for i in range(axis_count):
        direction[i], other = 0.5 * (margins[2 * stride] - margins[stride]), 1
        matrix[i * axis_count + i] = margins[stride] + margins[2 * stride] - 2.0 * margins[0]
        for j in range(i):
            equal = margins[stride + other] + margins[2 * stride + 2 * other]
            opposite = margins[stride + 2 * other] + margins[2 * stride + other]
            matrix[i * axis_count + j] = matrix[j * axis_count + i] = 0.25 * (equal - opposite)
            other *= 3
        stride *= 3
    for i in range(axis_count):
        pivot = max(abs(matrix[i * axis_count + i]), 1e-4 * abs(direction[i]), MIN_DECREASE)
        matrix[i * axis_count + i] = pivot
        for j in range(i + 1, axis_count):
            factor = matrix[j * axis_count + i] / pivot
            direction[j] -= factor * direction[i]
            for k in range(i + 1, axis_count):
                matrix[j * axis_count + k] -= factor * matrix[i * axis_count + k]
    for i in range(axis_count - 1, -1, -1):
        for j in range(i + 1, axis_count):
            direction[i] -= matrix[i * axis_count + j] * direction[j]
        direction[i] /= matrix[i * axis_count + i]


@kernel
def shift_angle(table: ProbeTable, row: Floats, axis: int, length: float) -> float:
    angle = row[FIRST_ANGLE + axis] + length * table.direction[axis] * table.steps[axis]
    return min(angle, math.pi) if angle > 0.0 else 0.0


@kernel
def evaluate_line(
    context: EventContext, table: ProbeTable, program: Program, inputs: Floats, row: Floats
) -> int:
    """Evaluate points along `table.direction`, at lengths that halve. Return the lowest's lane."""
    work = context.work
    for axis in range(program.axis_count):
        observable, length = work.tape.axes[program.first_axis + axis], MAX_LINE_LENGTH
        slot = get_slot(work, FIRST_OBSERVABLE + observable)
        for i in range(LINE_POINT_COUNT):
            slot[i] = convert_to_position(table, observable, shift_angle(table, row, axis, length))
            length *= 0.5
    return compute_margins(context, table, program, inputs, LINE_POINT_COUNT)


@kernel
def descend(
    context: EventContext,
    table: ProbeTable,
    program: Program,
    inputs: Floats,
    index: int,
    is_new: bool,
) -> bool:
    """Move row `index` to a local minimum. Return False if it duplicates an earlier row.

    Each iteration takes the best point of a stencil and of the Newton direction that it gives. A
    new row stops early where the margin cannot reach zero.
    """
    row, count, ratio = table.rows[index * table.row_size :], 1, 1.0 if is_new else 0.01
    for _ in range(program.axis_count):
        count *= 3
    for _ in range(MAX_ITERATIONS):
        for axis in range(program.axis_count):
            table.steps[axis] = ratio * row[FIRST_STEP + axis]
        lowest = evaluate_stencil(context, table, program, inputs, row, count)
        margin, variation = table.margins[lowest], 0.0
        if is_new and is_duplicate(table, program, index, margin):
            return False
        for i in range(count):
            variation = max(variation, table.margins[i] - margin)
        compute_newton_direction(table, program.axis_count)
        lane, length = evaluate_line(context, table, program, inputs, row), MAX_LINE_LENGTH
        if table.margins[lane] < margin - MIN_DECREASE:
            variation = max(variation, margin - table.margins[lane])
            margin, distance = table.margins[lane], 0.0
            for _ in range(lane):
                length *= 0.5
            for axis in range(program.axis_count):
                distance = max(distance, abs(length * table.direction[axis]))
            ratio *= min(max(STEP_REDUCTION * distance, 0.02), 1.0)
        else:
            length = 1.0
            for axis in range(program.axis_count):
                digit = table.digits[axis * LANE_COUNT + lowest]
                table.direction[axis] = -1.0 if digit == 2 else 1.0 * digit
            ratio *= 1.0 if lowest else STEP_REDUCTION
        for axis in range(program.axis_count):
            row[FIRST_ANGLE + axis] = shift_angle(table, row, axis, length)
        if ratio < MIN_STEP_RATIO or (is_new and margin > SAFE_MARGIN_RATIO * variation):
            break
    return True


@kernel
def store_value_and_gradient(
    context: EventContext, table: ProbeTable, program: Program, inputs: Floats, row: Floats
) -> None:
    work, tape = context.work, context.work.tape
    evaluate_stencil(context, table, program, inputs, row, 1)
    result = tape.nodes[program.result]
    row[MARGIN], row[VALUE] = table.margins[0], get_slot(work, result.value)[0]
    row[MEAN] = table.mean
    fill(row[FIRST_GRADIENT:], 0.0, tape.input_count)
    for index in range(result.first_derivative, result.end_derivative):
        derivative = tape.derivatives[index]
        row[FIRST_GRADIENT + derivative.input] = get_slot(work, derivative.slot)[0]


@kernel
def start_in_box(
    context: EventContext, table: ProbeTable, program: Program, inputs: Floats, box: int
) -> None:
    """Write the quadrature point of `box` with the lowest margin to the first unused row."""
    work, partition, row = (
        context.work,
        context.partition,
        table.rows[table.row_count * table.row_size :],
    )
    point_count, min_margin = partition.rules[program.axis_count].point_count, math.inf
    limits = partition.box_limits[2 * program.axis_count * box :]
    for first in range(0, point_count, LANE_COUNT):
        count = min(LANE_COUNT, point_count - first)
        load_quadrature_points(work, partition, program, box, first, count)
        lowest = compute_margins(context, table, program, inputs, count)
        for axis in range(program.axis_count if table.margins[lowest] < min_margin else 0):
            observable = work.tape.axes[program.first_axis + axis]
            position = get_slot(work, FIRST_OBSERVABLE + observable)[lowest]
            row[FIRST_ANGLE + axis] = convert_to_angle(table, observable, position)
            row[FIRST_STEP + axis] = 0.2 * (
                convert_to_angle(table, observable, limits[2 * axis + 1])
                - convert_to_angle(table, observable, limits[2 * axis])
            )
        min_margin = min(min_margin, table.margins[lowest])


@kernel
def partition_program(context: EventContext, table: ProbeTable, program: Program) -> None:
    """Fill `context.partition`, and set `table.mean`."""
    work, partition, tape = context.work, context.partition, context.work.tape
    source = program if program.initial_box_count else tape.programs[tape.intensity]
    partition.box_count = source.initial_box_count
    size = 2 * source.axis_count * source.initial_box_count
    copy(partition.box_limits, tape.initial_boxes[source.first_initial_box :], size)
    refine_partition(work, partition, program)
    total = volume = 0.0
    for box in range(partition.box_count):
        total += abs(partition.boxes[box].integral)
        volume += partition.boxes[box].volume
    table.mean = max(total / volume, -partition.min_value, 1e-150)


@entry
def find_lowest_points(
    context: EventContext, table: ProbeTable, program_index: int, inputs: Floats
) -> None:
    """Update the rows of `table`, and add the minima in boxes where the program may be negative.

    `set_inputs` must have been called with `inputs`.
    """
    partition, program = context.partition, context.work.tape.programs[program_index]
    if table.is_scanned:
        partition_program(context, table, program)
    for index in range(table.row_count):
        if index >= table.static_count:
            descend(context, table, program, inputs, index, False)
        store_value_and_gradient(
            context, table, program, inputs, table.rows[index * table.row_size :]
        )
    for offset in range(partition.box_count if table.is_scanned else 0):
        box = (partition.min_value_box + offset) % partition.box_count  # the lowest is first
        record = partition.boxes[box]
        if record.lower_bound >= 0.0 or record.min_value > SAFE_BOX_FRACTION * record.upper_bound:
            continue
        index = table.row_count
        start_in_box(context, table, program, inputs, box)
        if descend(context, table, program, inputs, index, True):
            row = table.rows[index * table.row_size :]
            store_value_and_gradient(context, table, program, inputs, row)
            if index + 1 < table.capacity:
                table.row_count += 1
            else:
                replace_highest_row(table, row)


@kernel
def replace_highest_row(table: ProbeTable, row: Floats) -> None:
    """Overwrite the highest row in the last half of the table, if `row` has a lower margin."""
    highest = table.rows[(table.row_count - 1) * table.row_size :]
    for index in range(table.capacity // 2, table.row_count):
        other = table.rows[index * table.row_size :]
        highest = other if other[MARGIN] > highest[MARGIN] else highest
    if row[MARGIN] < highest[MARGIN]:
        copy(highest, row, table.row_size)
