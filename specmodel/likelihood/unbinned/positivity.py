"""The condition that densities are non-negative, as constraints on the parameters."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats, Ints
from specmodel.kernels.unbinned.event_tape import LANE_COUNT
from specmodel.kernels.unbinned.positivity import (
    FIRST_ANGLE,
    FIRST_GRADIENT,
    MARGIN,
    MEAN,
    VALUE,
    ProbeTable,
    find_lowest_points,
)
from specmodel.likelihood.unbinned.evaluator import DensityEvaluator
from specmodel.likelihood.unbinned.model import DensityModel
from specmodel.spec.densities.base import MAX_INTEGRAL_AXES

MAX_NEW_PROBES = 96  # for one program
#: A density is negative if it is below both: as a margin, and relative to its mean.
MARGIN_TOLERANCE, ROUNDING_TOLERANCE = 1e-10, 1e-13
SCAN_TOLERANCE_FACTOR = 10.0  # so that a scan accepts the minima that tracking has just accepted
#: A probe is the columns of `ProbeTable.rows` before the gradient, then these two. A negative
#: program stands for the scalar node ~program.
CHANNEL, PROGRAM = FIRST_GRADIENT, FIRST_GRADIENT + 1
NO_PROBES = np.zeros((0, PROGRAM + 1))

type Probes = Floats  # a row for each point at which a density is constrained


class Constraints(NamedTuple):
    """Linearized constraints `values + jacobian @ step >= 0`, one for each probed point."""

    values: Floats  # a value that is negative within the tolerance is zero
    jacobian: Floats
    is_violated: NDArray[np.bool_]
    probes: Probes


def can_be_negative(model: DensityModel, inputs: Floats) -> bool:
    """Return False if the signs of the yields prove that no density is negative."""
    return model.has_signed_shapes or min(inputs[: len(model.samples)].tolist()) < 0


def has_negative_density(model: DensityModel, inputs: Floats) -> bool:
    evaluator = DensityEvaluator(model, inputs)
    return any(
        _probe_program(evaluator, program, NO_PROBES, 0, True)[1].any()
        for program in _iter_suspect_programs(evaluator)
    )


def linearize_densities(
    channels: list[tuple[DensityModel, Floats, Floats]],
    probes: Probes,
    static_count: int,
    scan: bool,
) -> Constraints:
    """Return the constraints of `channels`, each a model, its inputs and their Jacobian.

    There is a row for each of `probes`. The first `static_count` stay at their points, and the rest
    move to local minima. With `scan`, the other minima that may be negative follow.
    """
    parts = [(np.zeros(0), np.zeros((0, channels[0][2].shape[1])), np.zeros(0, bool), NO_PROBES)]
    order = [np.zeros(0, int)]
    for channel, (model, inputs, input_jacobian) in enumerate(channels):
        is_in_channel = probes[:, CHANNEL] == channel
        programs = set(probes[is_in_channel, PROGRAM].astype(int).tolist())
        results = np.asarray(model.tape.programs)["result"]
        last_node = max((results.item(p) if p >= 0 else ~p for p in programs), default=0)
        evaluator = DensityEvaluator(model, inputs, None if scan else last_node + 1)
        programs.update(_iter_suspect_programs(evaluator) if scan else ())
        for program in sorted(programs):
            indices = np.flatnonzero(is_in_channel & (probes[:, PROGRAM] == program))
            rows, is_violated = _probe_program(
                evaluator, program, probes[indices], int(indices.searchsorted(static_count)), scan
            )
            moved = np.empty((len(rows), NO_PROBES.shape[1]))
            moved[:, :FIRST_GRADIENT] = rows[:, :FIRST_GRADIENT]
            moved[:, CHANNEL], moved[:, PROGRAM] = channel, program
            jacobian = rows[:, FIRST_GRADIENT:] @ input_jacobian
            parts.append((rows[:, VALUE], jacobian, is_violated, moved))
            order += [indices, np.full(len(rows) - len(indices), len(probes))]
    ranks = np.argsort(np.concatenate(order), kind="stable")
    return Constraints(*(np.concatenate(arrays)[ranks] for arrays in zip(*parts, strict=True)))


def describe_probe(model: DensityModel, probe: Floats) -> str:
    """Name the density and the point of one constraint."""
    program = int(probe[PROGRAM])
    channel = f"channel {model.channel!r}"
    if program < 0:
        return f"a yield or a fraction of {channel}"
    first, count = np.asarray(model.tape.programs)[["first_axis", "axis_count"]][program]
    coordinates = []
    for axis, angle in zip(
        model.tape.axes[first : first + count], probe[FIRST_ANGLE:], strict=False
    ):
        low, high = model.ranges[axis]
        position = low + (high - low) * round(np.sin(angle / 2) ** 2, 5)
        coordinates.append(f"{list(model.observables)[axis]} = {position:.5g}")
    for name, sample in model.samples.items():
        if program == sample.component.program or program in sample.integrals:
            return f"sample {name!r} of {channel} at {', '.join(coordinates)}"
    return f"{channel} at {', '.join(coordinates)}"


def _iter_suspect_programs(evaluator: DensityEvaluator) -> Iterator[int]:
    """Yield the programs whose signs and interval bounds leave open that they are negative.

    With too many observables to search, each yield and fraction must be non-negative itself.
    """
    model = evaluator.model
    is_searchable = len(model.axes) <= MAX_INTEGRAL_AXES
    has_negative_bound = np.asarray(evaluator.scratch.statuses)["has_negative_bound"].tolist()
    for sample in model.samples.values():
        yield from (program for program in sample.integrals if has_negative_bound[program])
        if is_searchable and any(
            node in model.per_event_signs or evaluator.get_scalar(node) < 0 for node in sample.signs
        ):
            yield sample.component.program
    if not is_searchable:
        scalar_signs = set(model.tape.signs.tolist()) - model.per_event_signs
        yield from (~node for node in scalar_signs if evaluator.get_scalar(node) < 0)
    elif min(evaluator.yields.values()) < 0:
        yield model.intensity


def _probe_program(
    evaluator: DensityEvaluator, program: int, probes: Probes, static_count: int, scan: bool
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return rows for `probes` and for new minima, and which are negative."""
    model, count = evaluator.model, len(probes)
    if program < 0:
        return _probe_scalar(evaluator, ~program, max(count, 1))
    rows = np.zeros((2 * MAX_NEW_PROBES + 2 * count, FIRST_GRADIENT + model.tape.input_count))
    rows[:count, :FIRST_GRADIENT] = probes[:, :FIRST_GRADIENT]
    table = ProbeTable(
        ranges=np.ravel(model.ranges),
        rows=rows,
        row_size=rows.shape[1],
        row_count=count,
        static_count=static_count,
        capacity=len(rows),
        is_scanned=scan,
        mean=probes[-1, MEAN] if count else 0.0,
        margins=np.empty(LANE_COUNT),
        steps=np.empty(MAX_INTEGRAL_AXES),
        direction=np.empty(MAX_INTEGRAL_AXES),
        hessian=np.empty(MAX_INTEGRAL_AXES**2),
        digits=_build_stencil_digits(),
    )
    find_lowest_points(evaluator.scratch, table, program, evaluator.inputs)
    rows, rounding_error = rows[: table.row_count], ROUNDING_TOLERANCE * table.mean
    factor = SCAN_TOLERANCE_FACTOR if scan else 1.0
    is_violated = rows[:, MARGIN] < -factor * MARGIN_TOLERANCE
    is_violated &= rows[:, VALUE] < -factor * rounding_error
    # The offset keeps a point where the density is always zero from constraining anything.
    rows[:, VALUE] = np.where(is_violated, rows[:, VALUE], rows[:, VALUE].clip(rounding_error / 50))
    return rows, is_violated


def _probe_scalar(
    evaluator: DensityEvaluator, node: int, row_count: int
) -> tuple[Floats, NDArray[np.bool_]]:
    tape, value = evaluator.model.tape, evaluator.get_scalar(node)
    first, end = np.asarray(tape.nodes)[["first_derivative", "end_derivative"]][node]
    derivatives = np.asarray(tape.derivatives)[first:end]
    rows = np.zeros((row_count, FIRST_GRADIENT + tape.input_count))
    slot_values = evaluator.scratch.work.slot_values
    rows[:, FIRST_GRADIENT + derivatives["input"]] = slot_values[derivatives["slot"], 0]
    is_violated = value < -ROUNDING_TOLERANCE
    rows[:, VALUE] = value if is_violated else max(value, 0.0)
    return rows, np.full(row_count, is_violated)


@cache
def _build_stencil_digits() -> Ints:
    return np.arange(LANE_COUNT) // 3 ** np.arange(MAX_INTEGRAL_AXES)[:, None] % 3
