"""Adaptive integration of a program over boxes.

Negative values are recorded. Along one axis they count as zero, which keeps a likelihood bounded
outside the model. Along several they count as they are, since resolving the kink at zero would
take thousands of boxes.
"""

import math
from typing import NamedTuple

from specmodel._utils.array_types import Floats
from specmodel.kernels.runtime.linear_algebra import copy, dot
from specmodel.kernels.runtime.native import Struct, Table, kernel
from specmodel.kernels.unbinned.event_tape import (
    FIRST_OBSERVABLE,
    LANE_COUNT,
    EventWorkspace,
    Program,
    get_slot,
    run_program,
)
from specmodel.kernels.unbinned.interval_bounds import bound_program, find_oscillating_axis

MIN_RELATIVE_WIDTH = 1e-14  # of a box, relative to the range or to its distance from zero
SINGULARITY_TOLERANCE = 1e-6  # for a box's error, relative to its own integral
OSCILLATION_ERROR = 3e-4  # the least relative error of a box whose rule cannot resolve a phase
MAX_RELATIVE_ERROR = 1e-3  # of the null rules' estimate, which is far above the true error


class QuadratureRule(NamedTuple):
    """A product rule on the unit box. Its coefficients are planes of one value for each point.

    The planes are the weights, then the coordinates along each axis, then for each axis two null
    rules, which give zero for a polynomial of low order and so estimate the error.
    """

    point_count: int
    start: int
    tolerance: float  # for a box's error, relative to the whole integral
    unsampled_tolerance: float  # the same for the bound on what lies between its points
    max_split_count: int  # for one integral


class Box(NamedTuple):
    volume: float
    integral: float
    error: float
    unsampled_bound: float  # volume times the gap between the interval bounds and sampled values
    lower_bound: float
    upper_bound: float
    min_value: float
    max_error_axis: int
    longest_axis: int


class Partition(Struct):
    """Boxes that cover a range. A thread needs its own."""

    rules: Table[QuadratureRule]  # by the number of axes
    rule_coefficients: Floats
    box_count: int
    box_limits: Floats  # for each box and axis, the lower and upper limit
    boxes: Table[Box]
    values: Floats
    total: float
    min_value: float
    min_value_box: int
    is_resolved: int


@kernel
def get_integrand_floor(program: Program) -> float:
    """Return the value to which lower values of the integrand are raised."""
    return 0.0 if program.axis_count == 1 else -math.inf


@kernel
def load_quadrature_points(
    work: EventWorkspace, partition: Partition, program: Program, box: int, first: int, count: int
) -> None:
    """Write points of `box` to the observables' slots, and their weights to `work.weight`."""
    rule, box_limits = (
        partition.rules[program.axis_count],
        partition.box_limits[2 * program.axis_count * box :],
    )
    coefficients, volume = partition.rule_coefficients[rule.start + first :], 1.0
    for axis in range(program.axis_count):
        target = get_slot(work, FIRST_OBSERVABLE + work.tape.axes[program.first_axis + axis])
        low, width = box_limits[2 * axis], box_limits[2 * axis + 1] - box_limits[2 * axis]
        coordinates, volume = coefficients[(1 + axis) * rule.point_count :], volume * width
        for i in range(count):
            target[i] = low + width * coordinates[i]
    for i in range(count):
        work.weight[i] = volume * coefficients[i]


@kernel
def integrate_box(work: EventWorkspace, partition: Partition, program: Program, index: int) -> None:
    """Integrate over box `index`, and store its error estimates and the axes to split along."""
    rule, box_limits = (
        partition.rules[program.axis_count],
        partition.box_limits[2 * program.axis_count * index :],
    )
    coefficients, min_value, max_value = partition.rule_coefficients[rule.start :], math.inf, 0.0
    floor = get_integrand_floor(program)
    for first in range(0, rule.point_count, LANE_COUNT):
        count = min(LANE_COUNT, rule.point_count - first)
        load_quadrature_points(work, partition, program, index, first, count)
        values = run_program(work, program, count, False)
        for i in range(count):
            min_value, max_value = min(min_value, values[i]), max(max_value, values[i])
            partition.values[first + i] = floor if values[i] < floor else values[i]
    volume, error, max_axis_error, max_relative_width, max_error_axis, longest_axis = (
        1.0,
        0.0,
        0.0,
        0.0,
        -1,
        -1,
    )
    for axis in range(program.axis_count):
        null_rules = coefficients[(1 + program.axis_count + 2 * axis) * rule.point_count :]
        axis_error = abs(dot(null_rules, partition.values, rule.point_count))
        axis_error += abs(dot(null_rules[rule.point_count :], partition.values, rule.point_count))
        width = box_limits[2 * axis + 1] - box_limits[2 * axis]
        span = work.tape.span[work.tape.axes[program.first_axis + axis]]
        volume, error = volume * width, error + axis_error
        if width > MIN_RELATIVE_WIDTH * max(span, 100.0 * abs(box_limits[2 * axis])):
            if axis_error > max_axis_error:
                max_axis_error, max_error_axis = axis_error, axis
            if width / span > max_relative_width:
                max_relative_width, longest_axis = width / span, axis
    lower_bound, upper_bound = bound_program(work, program, box_limits)
    unsampled_bound = (
        max(upper_bound - max_value, min_value - max(lower_bound, 0.0))
        if upper_bound == upper_bound
        else math.inf
    )
    box = partition.boxes[index]
    integral = volume * dot(coefficients, partition.values, rule.point_count)
    if error * volume < OSCILLATION_ERROR * integral and longest_axis >= 0:
        oscillating_axis = find_oscillating_axis(work, program, box_limits)
        if oscillating_axis >= 0:
            error, max_error_axis = OSCILLATION_ERROR * integral / volume, oscillating_axis
    box.volume, box.integral = volume, integral  # type: ignore[misc]
    box.error, box.min_value = volume * error, min_value  # type: ignore[misc]
    box.unsampled_bound = volume * unsampled_bound  # type: ignore[misc]
    box.lower_bound = lower_bound  # type: ignore[misc]
    box.upper_bound = max(upper_bound, max_value) if unsampled_bound < math.inf else 2.0 * max_value  # type: ignore[misc]
    box.max_error_axis, box.longest_axis = max_error_axis, longest_axis  # type: ignore[misc]


@kernel
def split_box(
    work: EventWorkspace, partition: Partition, program: Program, index: int, axis: int
) -> None:
    size = 2 * program.axis_count
    lower_half, upper_half = (
        partition.box_limits[size * index :],
        partition.box_limits[size * partition.box_count :],
    )
    copy(upper_half, lower_half, size)
    lower_half[2 * axis + 1] = upper_half[2 * axis] = 0.5 * (
        lower_half[2 * axis] + lower_half[2 * axis + 1]
    )
    integrate_box(work, partition, program, index)
    integrate_box(work, partition, program, partition.box_count)
    partition.box_count += 1


@kernel
def summarize_partition(partition: Partition, rule: QuadratureRule) -> None:
    total = error = unsampled_bound = 0.0
    partition.min_value, partition.min_value_box = math.inf, 0
    for index in range(partition.box_count):
        box = partition.boxes[index]
        total, error = total + box.integral, error + box.error
        unsampled_bound = (
            max(unsampled_bound, box.unsampled_bound)
            if box.unsampled_bound < math.inf
            else unsampled_bound
        )
        if box.min_value < partition.min_value or (
            math.isnan(box.integral) and partition.min_value > -math.inf
        ):
            partition.min_value = -math.inf if math.isnan(box.integral) else box.min_value
            partition.min_value_box = index
    partition.total = total
    partition.is_resolved = (
        error <= MAX_RELATIVE_ERROR * total
        and unsampled_bound <= 10.0 * rule.unsampled_tolerance * total
    )


@kernel
def refine_partition(work: EventWorkspace, partition: Partition, program: Program) -> None:
    """Bisect the boxes of `partition` until each meets both tolerances, or the split limit."""
    rule, previous_box_count = partition.rules[program.axis_count], 0
    max_box_count = partition.box_count + rule.max_split_count
    for index in range(partition.box_count):
        integrate_box(work, partition, program, index)
    while previous_box_count < partition.box_count:
        summarize_partition(partition, rule)
        previous_box_count = partition.box_count
        for index in range(previous_box_count if 0.0 <= partition.total < math.inf else 0):
            box = partition.boxes[index]
            is_inaccurate = box.error > rule.tolerance * partition.total and box.max_error_axis >= 0
            is_undersampled = (
                box.unsampled_bound > rule.unsampled_tolerance * partition.total
                and box.longest_axis >= 0
            )
            if not work.tape.is_smooth and program.axis_count == 1:
                # Where the derivative is infinite, even the narrowest box affects the gradient.
                is_undersampled |= (
                    box.longest_axis >= 0 and box.error > SINGULARITY_TOLERANCE * box.integral
                )
                is_undersampled |= (
                    box.longest_axis >= 0 and box.integral == 0.0 < box.unsampled_bound
                )
            if (is_inaccurate or is_undersampled) and partition.box_count < max_box_count:
                split_box(
                    work,
                    partition,
                    program,
                    index,
                    box.max_error_axis if is_inaccurate else box.longest_axis,
                )
