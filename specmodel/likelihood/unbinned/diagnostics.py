"""Diagnostics for densities that are undefined, negative or not integrable."""

import math
from collections.abc import Iterator

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.expressions import OPERATIONS
from specmodel.kernels.model.operations import STEP
from specmodel.kernels.unbinned.event_tape import INTEGRAL
from specmodel.kernels.unbinned.extended_likelihood import (
    NEGATIVE_DENSITY_TOLERANCE,
    ROUNDING_TOLERANCE,
)
from specmodel.likelihood.unbinned.model import SampleDensity
from specmodel.likelihood.unbinned.spectrum import Spectrum
from specmodel.spec.densities.base import MAX_INTEGRAL_AXES

UNDEFINED_REMEDY = "Check that widths are positive and formulas defined there; narrow the ranges."
NEGATIVE_REMEDY = (
    "Narrow the parameters' ranges, or write max(0, ...) in a formula to clip it at zero."
)
UNRESOLVED_REMEDY = (
    "It has a pole, or varies too rapidly for adaptive integration; smooth it or write it as a sum."
)


def find_density_problem(spectrum: Spectrum, check_total: bool = True) -> str | None:
    """Return a message with the first invalid density and its remedy, or None."""
    model = spectrum.model
    for name, sample in model.samples.items():
        if problem := _find_sample_problem(spectrum, sample):
            return f"the density of sample {name!r} in channel {model.channel!r} {problem}"
    lowest_sample = min(spectrum.yields, key=spectrum.yields.__getitem__)
    has_negative_yield = check_total and spectrum.yields[lowest_sample] < 0
    if has_negative_yield and "is negative" in (
        _scan_program(spectrum, model.intensity, model.axes) or ""
    ):
        return (
            f"the yield of sample {lowest_sample!r}, {spectrum.yields[lowest_sample]:.4g}, makes "
            f"the density of channel {model.channel!r} negative. Give that yield a range that "
            "keeps it positive."
        )
    return None


def _find_sample_problem(spectrum: Spectrum, sample: SampleDensity) -> str | None:
    model, component = spectrum.model, sample.component
    for program in sample.integrals:
        if tuple(spectrum.scratch.statuses[program])[:2] != (False, True):
            first, count = np.asarray(model.tape.programs)[["first_axis", "axis_count"]][program]
            axes = tuple(model.tape.axes[first : first + count].tolist())
            return (
                _scan_program(spectrum, program, axes)
                or f"is zero over its whole range. {UNDEFINED_REMEDY}"
            )
    probe_point = np.mean(model.ranges, axis=1, keepdims=True) + np.diff(model.ranges) * 0.0123
    if not math.isfinite(spectrum.evaluate_program(component.program, probe_point)[0]):
        return f"is undefined, or zero over its whole range. {UNDEFINED_REMEDY}"
    if any(spectrum.get_scalar(node) < -ROUNDING_TOLERANCE for node in sample.signs):
        return _scan_program(spectrum, component.program, component.axes)
    return None


def _scan_program(spectrum: Spectrum, program: int, axes: tuple[int, ...]) -> str | None:
    if len(axes) > MAX_INTEGRAL_AXES:
        return f"is negative in one of its terms. {NEGATIVE_REMEDY}"
    partition = spectrum.partition_range(program, axes)
    mean = partition.boxes["integral"].sum() / partition.boxes["volume"].sum()
    if partition.min_value == -math.inf or partition.min_value < -NEGATIVE_DENSITY_TOLERANCE * mean:
        lowest_slice = slice(partition.min_box_index, partition.min_box_index + 1)
        box_points = partition._replace(
            ends=partition.ends[lowest_slice], boxes=partition.boxes[lowest_slice]
        ).compute_points()[0]
        points = np.zeros((len(spectrum.observables), box_points.shape[1]))
        points[list(axes)] = box_points
        location = describe_point(
            spectrum, axes, box_points[:, np.argmin(spectrum.evaluate_program(program, points))]
        )
        if partition.min_value == -math.inf:
            return f"is undefined at {location}. {UNDEFINED_REMEDY}"
        return f"is negative at {location}. {NEGATIVE_REMEDY}"
    if not (partition.is_resolved and mean < math.inf) and mean != 0:
        max_error_point = partition.ends[np.argmax(np.nan_to_num(partition.boxes["error"]))].mean(
            axis=1
        )
        return (
            f"cannot be normalised near {describe_point(spectrum, axes, max_error_point)}. "
            f"{UNRESOLVED_REMEDY}"
        )
    return None


def describe_point(spectrum: Spectrum, axes: tuple[int, ...], point: Floats) -> str:
    names = list(spectrum.observables)
    return ", ".join(f"{names[axis]} = {x:.6g}" for axis, x in zip(axes, point, strict=True))


def _rescale_integral(spectrum: Spectrum, node: int, reference: Spectrum) -> float:
    """The integral `node` of `spectrum`, with the scale factor that it has in `reference`."""
    log_scale = spectrum.model.log_scales[node]
    log_ratio = spectrum.get_scalar(log_scale) - reference.get_scalar(log_scale)
    return spectrum.get_scalar(node) * OPERATIONS["exp"].evaluate_point(log_ratio)


def iter_moving_discontinuities(spectrum: Spectrum) -> Iterator[tuple[str, int]]:
    """Yield (sample, input index) where the position of a discontinuity depends on the input.

    The computed derivative of such a density's integral lacks the boundary term.
    """
    model, store = spectrum.model, spectrum.scratch.work.slot_values
    nodes, derivatives = np.asarray(model.tape.nodes), np.asarray(model.tape.derivatives)
    for name, sample in model.samples.items() if (nodes["operation"] == STEP).any() else ():
        is_sample_integral = (nodes["operation"] == INTEGRAL) & np.isin(
            nodes["source"], sample.integrals
        )
        for node in np.flatnonzero(is_sample_integral).tolist():
            for index, slot, *_ in derivatives[
                nodes["first_derivative"][node] : nodes["end_derivative"][node]
            ]:
                step = np.zeros_like(spectrum.inputs)
                step[index] = 1e-4 * (abs(spectrum.inputs[index]) or 1.0)
                up, down = (
                    _rescale_integral(Spectrum(model, spectrum.inputs + h), node, spectrum)
                    for h in (step, -step)
                )
                integral, boundary_term = (
                    spectrum.get_scalar(node),
                    (up - down) / 2 - store[slot, 0] * step[index],
                )
                if abs(boundary_term) > 1e-7 * integral + 10 * abs(up + down - 2 * integral):
                    yield name, index
