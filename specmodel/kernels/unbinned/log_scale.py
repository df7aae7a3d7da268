"""Chooses the scale factor of a density from the maximum of its logarithm, by branch and bound."""

import math

from specmodel.kernels.runtime.linear_algebra import copy
from specmodel.kernels.runtime.native import kernel
from specmodel.kernels.unbinned.event_tape import (
    FIRST_OBSERVABLE,
    EventWorkspace,
    Program,
    get_slot,
    run_program,
)
from specmodel.kernels.unbinned.interval_bounds import bound_program
from specmodel.kernels.unbinned.quadrature import Partition

#: A density whose maximum lies within exp(+-MAX_UNSCALED_LOG) is not scaled.
MAX_UNSCALED_LOG = 100.0
#: The search ends once the maximum of the logarithm is known to within this.
LOG_TOLERANCE = 30.0
MAX_SPLITS_PER_AXIS = 64
#: A logarithm below this comes from a value of 0.
MIN_LOG = -1e90


@kernel
def probe_box(work: EventWorkspace, partition: Partition, program: Program, index: int) -> float:
    """Store an upper bound of `program` over box `index`, and return its value at the center."""
    box_limits = partition.box_limits[2 * program.axis_count * index :]
    for axis in range(program.axis_count):
        observable = work.tape.axes[program.first_axis + axis]
        get_slot(work, FIRST_OBSERVABLE + observable)[0] = 0.5 * (
            box_limits[2 * axis] + box_limits[2 * axis + 1]
        )
    partition.boxes[index].upper_bound = bound_program(work, program, box_limits)[1]  # type: ignore[misc]
    value = run_program(work, program, 1, False)[0]
    return value if MIN_LOG < value < math.inf else -math.inf


@kernel
def find_log_scale(work: EventWorkspace, partition: Partition, program: Program) -> float:
    """Return roughly the maximum of `program` over its range, or 0 if no scaling is needed."""
    size, box_count = 2 * program.axis_count, program.initial_box_count
    copy(
        partition.box_limits, work.tape.initial_boxes[program.first_initial_box :], size * box_count
    )
    max_value, upper_bound = -math.inf, math.inf
    for index in range(box_count):
        max_value = max(max_value, probe_box(work, partition, program, index))
    for _ in range(MAX_SPLITS_PER_AXIS * program.axis_count):
        best_box = 0
        for index in range(box_count):
            if partition.boxes[index].upper_bound > partition.boxes[best_box].upper_bound:
                best_box = index
        upper_bound = partition.boxes[best_box].upper_bound
        if max_value > -MAX_UNSCALED_LOG and upper_bound < MAX_UNSCALED_LOG:
            return 0.0
        if upper_bound <= max_value + LOG_TOLERANCE:
            break
        lower_half, upper_half = (
            partition.box_limits[size * best_box :],
            partition.box_limits[size * box_count :],
        )
        longest_axis, longest_fraction = 0, 0.0
        for axis in range(program.axis_count):
            span = work.tape.span[work.tape.axes[program.first_axis + axis]]
            fraction = (lower_half[2 * axis + 1] - lower_half[2 * axis]) / span
            if fraction > longest_fraction:
                longest_axis, longest_fraction = axis, fraction
        copy(upper_half, lower_half, size)
        middle = 0.5 * (lower_half[2 * longest_axis] + lower_half[2 * longest_axis + 1])
        lower_half[2 * longest_axis + 1] = upper_half[2 * longest_axis] = middle
        max_value = max(max_value, probe_box(work, partition, program, best_box))
        max_value = max(max_value, probe_box(work, partition, program, box_count))
        box_count += 1
    return (
        max_value
        if max_value > MAX_UNSCALED_LOG or (upper_bound < 0.0 and max_value > MIN_LOG)
        else 0.0
    )
