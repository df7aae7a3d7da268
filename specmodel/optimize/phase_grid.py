"""Grids along the parameters of periodic functions, at the resolution of the likelihood."""

import math
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.function_term import Bounds
from specmodel.likelihood.phases import PhaseGraph

#: The phase advance between grid points, in radians, in the bin or the event where it is largest.
#: One bin can dominate a likelihood, but one event cannot.
BINNED_PHASE_STEP, UNBINNED_PHASE_STEP = 0.7, 1.2
MAX_BINNED_POINTS, MAX_UNBINNED_POINTS = 200_000, 10_000
MIN_STEP_COUNT = 8
MAX_ANGLE_PHASE = 4.1 * math.tau  # a parameter with more phase in its range is a frequency
CONSTRAINT_WIDTHS = 6.0  # a constrained parameter is searched this far from its center
MIN_CONSTRAINED_PHASE = 2.0  # with less phase in that range, the constraint leaves one minimum
EVENT_SAMPLE_SIZE = 200
#: The fractions of a range between which phases are interpolated linearly.
KNOT_FRACTIONS = np.union1d(np.linspace(0, 1, 97), np.geomspace(1e-9, 1, 96))
#: Irrational, since simple fractions of a period are often stationary points.
GOLDEN_FRACTION = (3 - math.sqrt(5)) / 2


class PhaseAxis(NamedTuple):
    """A floating parameter in the argument of a periodic function."""

    parameter: int
    grid: Floats
    period: float  # infinite if the phases have no common period
    is_frequency: bool  # otherwise, descents from a few starts reach all of its minima


def find_phase_axes(likelihood: Likelihood, bounds: Bounds) -> list[PhaseAxis]:
    """Return an axis for each parameter that floats within `bounds` and changes a phase."""
    if (graph := likelihood.structure.phases) is None:
        return []
    if not (indices := [i for i in graph.parameters if bounds[0][i] < bounds[1][i]]):
        return []
    events, start = sample_events(likelihood), likelihood.start.clip(*bounds)
    ranges = {index: _get_search_range(likelihood, bounds, index) for index in indices}
    references = [start]
    if any(len(parameters & ranges.keys()) > 1 for parameters in graph.parameter_sets):
        # The rate at which one parameter advances a phase can depend on the others.
        for fraction in (0.1, 0.9):
            references.append(reference := start.copy())
            for index, (lower, upper) in ranges.items():
                if upper - lower < math.inf:
                    reference[index] = lower + fraction * (upper - lower)
    is_active = _find_active_parameters(likelihood, bounds, indices)
    axes = (
        _create_axis(likelihood, graph, index, ranges[index], references, events)
        for index in indices
        if is_active[index]
    )
    return [axis for axis in axes if axis]


def sample_events(likelihood: Likelihood) -> list[Floats]:
    """Return a subset of each event list that includes the extremes of each observable."""
    samples = []
    for events in likelihood.data.external:
        points = np.array(list(events.columns.values()))
        if events.weights is not None and points.size:
            points = points[:, events.weights > 1e-6 * events.weights.max()]
        if (event_count := points.shape[1]) > EVENT_SAMPLE_SIZE:
            stride = event_count if len(points) == 1 else event_count // EVENT_SAMPLE_SIZE
            subset = range(0, event_count, min(stride, event_count // 16))
            points = points[:, [*points.argmin(axis=1), *points.argmax(axis=1), *subset]]
        samples.append(points)
    return samples


def require_searchable(likelihood: Likelihood, indices: list[int], point_count: float) -> None:
    """Raise if a grid of `point_count` points over the parameters `indices` is too large."""
    max_count = MAX_UNBINNED_POINTS if likelihood.data.external else MAX_BINNED_POINTS
    if point_count <= max_count:
        return
    ranges = " and ".join(
        f"{likelihood.names[i]} ({likelihood.lower[i]:g} to {likelihood.upper[i]:g})"
        for i in indices
    )
    count = f"{point_count:,.0f}" if point_count < 1e15 else "infinitely many"
    raise AnalysisError(
        f"the range of {ranges} is too fine to search: the model oscillates along it, so the "
        f"search for the lowest minimum needs {count} grid points, and the limit is "
        f"{max_count:,}. Narrow the range with 'min' and 'max', fix the parameter, or use "
        "--search local for the minimum nearest to the start values."
    )


def _get_search_range(likelihood: Likelihood, bounds: Bounds, index: int) -> tuple[float, float]:
    lower, upper = bounds[0].item(index), bounds[1].item(index)
    info = likelihood.structure.parameters[likelihood.names[index]]
    if info.center is None or info.width is None:
        return lower, upper
    center, distance = min(max(info.center, lower), upper), CONSTRAINT_WIDTHS * info.width
    return max(lower, center - distance), min(upper, center + distance)


def _find_active_parameters(
    likelihood: Likelihood, bounds: Bounds, indices: list[int]
) -> np.ndarray:
    """Return a mask that is False where a fixed zero amplitude or a mask removes a parameter."""
    lower, upper = bounds
    start, is_active = likelihood.start.clip(*bounds), np.zeros(len(lower), dtype=bool)
    scale = np.where(upper - lower < math.inf, upper - lower, np.abs(start) + 1.0)
    with likelihood.open_evaluator() as evaluator:
        for fraction in (1e-3, -1e-3, 0.1, -0.1):
            point = (start + fraction * GOLDEN_FRACTION * scale).clip(*bounds)
            is_active |= not evaluator.evaluate(point) < math.inf
            is_active |= evaluator.gradient != 0
            if is_active[indices].all():
                break
    return is_active


def _create_axis(
    likelihood: Likelihood,
    graph: PhaseGraph,
    index: int,
    search_range: tuple[float, float],
    references: list[Floats],
    events: list[Floats],
) -> PhaseAxis | None:
    (lower, upper), start = search_range, references[0]
    period = graph.find_period(start, index, events)
    if upper - lower == math.inf and period < math.inf:  # one period has all distinct minima
        lower = min(max(start[index] - period / 2, lower), upper - period)
        upper = lower + period
    is_unbounded = upper - lower == math.inf
    if is_unbounded:  # the phase may still be bounded, as in sin(atan(x))
        offsets = (abs(start[index]) or 1.0) * np.geomspace(1e-6, 1e12, 96)
        knots = np.unique((start[index] + np.append(offsets, -offsets)).clip(lower, upper))
    else:
        knots = lower + (upper - lower) * KNOT_FRACTIONS
        knots[-1] = upper
    steps = np.max([graph.compute_phase_steps(p, index, knots, events) for p in references], axis=0)
    total_phase = float(steps.sum())
    is_constrained = likelihood.structure.parameters[likelihood.names[index]].width is not None
    if total_phase <= (MIN_CONSTRAINED_PHASE if is_constrained else 0.0):
        return None
    step_count = total_phase / (
        UNBINNED_PHASE_STEP if likelihood.data.external else BINNED_PHASE_STEP
    )
    is_open_ended = is_unbounded and step_count > MAX_UNBINNED_POINTS
    require_searchable(likelihood, [index], math.inf if is_open_ended else step_count)
    # Where the phase is slow, the other factors of the formula still need a few points.
    if not is_unbounded:
        steps = steps + 0.05 * total_phase * np.diff(KNOT_FRACTIONS)
    phases = np.append(0.0, steps.cumsum())
    targets = np.linspace(0.0, phases[-1], max(math.ceil(1.05 * step_count), MIN_STEP_COUNT) + 1)
    phase_per_period = total_phase * (1.0 if is_unbounded else min(period / (upper - lower), 1.0))
    is_frequency = phase_per_period > MAX_ANGLE_PHASE and not is_constrained
    return PhaseAxis(index, np.interp(targets, phases, knots), period, is_frequency)
