"""The values of one parameter at which the profile statistic is under a threshold."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.optimize.profile import Profile
from specmodel.optimize.roots import find_root
lazy from specmodel.optimize.minuit import run_minos
lazy from specmodel.optimize.phase_grid import find_phase_axes

PROBE_COUNT = 41


class Span(NamedTuple):
    lower: float
    upper: float


def may_be_disconnected(profile: Profile) -> bool:
    """Return whether the profile may have more than one local minimum."""
    is_nonlinear = profile.likelihood.hints.is_nonlinear
    return profile.fitter.search == "global" and bool(profile.has_other_minima or is_nonlinear)


def find_spans(profile: Profile, threshold: float) -> list[Span]:
    """Return the region's disjoint intervals, sorted. An end may be a bound, or infinite."""
    while True:
        best = profile.best
        if (grid := get_phase_grid(profile)) is not None:
            spans = _find_spans_on_grid(profile, grid, threshold)
        else:
            spans = [_find_enclosing_span(profile, float(profile.center[0]), threshold)]
        if grid is None and may_be_disconnected(profile):
            for candidate in _find_candidate_minima(profile, spans[0]):
                is_covered = any(span.lower <= candidate <= span.upper for span in spans)
                if not is_covered and profile.compute_statistic(candidate) < threshold:
                    spans.append(_find_enclosing_span(profile, candidate, threshold))
        if profile.best is best:
            return _merge_spans(spans)


def get_phase_grid(profile: Profile) -> Floats | None:
    """Return the search grid of the profile's parameter, if it is a frequency or an angle."""
    likelihood = profile.likelihood
    if profile.fitter.search == "local" or likelihood.structure.phases is None:
        return None
    axes = find_phase_axes(likelihood, likelihood.bounds)
    return next((axis.grid for axis in axes if axis.parameter == profile.indices[0]), None)


def _find_spans_on_grid(profile: Profile, grid: Floats, threshold: float) -> list[Span]:
    """Step outward from each minimum below `threshold`, so that no step jumps over a barrier."""
    likelihood, index, best = profile.likelihood, profile.indices[0], profile.best
    max_nll = best.value + likelihood.constant + threshold / 2
    others = [point for point in best.other_minima if likelihood.nll(point) < max_nll]
    centers = np.unique([point[index] for point in (best.point, *others)])
    knots = np.unique([*grid, *centers, *(centers[1:] + centers[:-1]) / 2]).tolist()

    def find_end(position: int, direction: int) -> float:
        while 0 <= position + direction < len(knots):
            inside, candidate = knots[position], knots[position + direction]
            if profile.compute_statistic(candidate) > threshold:
                step = np.array([candidate - inside])
                compute_excess = profile.make_excess_function(np.array([inside]), step, threshold)
                fraction = find_root(compute_excess, 1.0, 1.0)
                return candidate if fraction is None else inside + fraction * step.item(0)
            position += direction
        # The grid of a constrained parameter or of an unbounded angle ends inside the range.
        origin, step = np.array([knots[position]]), np.array([direction * np.diff(grid).max()])
        is_full_period = all(profile.compute_statistic(knot) <= threshold for knot in knots)
        if (
            is_full_period
            and likelihood.structure.parameters[likelihood.names[index]].width is None
        ):
            return float(likelihood.upper[index] if direction > 0 else likelihood.lower[index])
        distance = profile.find_crossing_distance(origin, step, threshold, 1.0)
        return float(profile.clip_to_bounds(origin + distance * step)[0])

    spans: list[Span] = []
    for center in centers.tolist():
        if not (spans and center <= spans[-1].upper):
            position = knots.index(center)
            spans.append(Span(find_end(position, -1), find_end(position, 1)))
    return spans


def _find_enclosing_span(profile: Profile, interior_value: float, threshold: float) -> Span:
    origin, step = np.array([interior_value]), profile.estimate_errors() * math.sqrt(threshold)
    guesses = None
    if profile.fitter.minimizer == "minuit" and interior_value == profile.center[0]:
        # MINOS stops within 1% of the threshold; the fits below finish its work.
        guesses = run_minos(profile.likelihood, profile.best, int(profile.indices[0]), threshold)
    up = profile.find_crossing_distance(
        origin, step, threshold, guesses[1] / step[0] if guesses else 1.0
    )
    guess = guesses[0] / step[0] if guesses else min(up, 1e3) or 1.0
    down = profile.find_crossing_distance(origin, -step, threshold, guess)
    lower, upper = (float(profile.clip_to_bounds(origin + t * step)[0]) for t in (-down, up))
    return Span(lower, upper)


def _find_candidate_minima(profile: Profile, first_span: Span) -> list[float]:
    """Return a grid of feasible values, and the profile's local minima between them."""
    likelihood, index, center = profile.likelihood, profile.indices[0], float(profile.center[0])
    width = first_span.upper - first_span.lower
    half_width = 4 * (width if width < math.inf else float(profile.estimate_errors()[0]))
    probes = np.linspace(center - half_width, center + half_width, PROBE_COUNT // 2).tolist()
    restarts = likelihood.hints.restarts
    starts = restarts["value"][restarts["parameter"] == index]
    if len(starts):
        lower, upper = likelihood.lower[index], likelihood.upper[index]
        if upper - lower == math.inf:
            lower, upper = -2 * center, 2 * center
        probes += [*np.linspace(lower, upper, PROBE_COUNT), *starts]
    probes += [minimum[index] for minimum in profile.best.other_minima]
    probes = np.unique(profile.clip_to_bounds(np.array(probes))).tolist()
    fits = [(probe, fit) for probe in probes if (fit := profile.fit_at(probe)).is_feasible]
    candidates = [probe for probe, _ in fits]
    local_fitter = replace(profile.fitter, search="local")
    for (left, left_fit), (right, right_fit) in pairwise(fits):
        if left_fit.gradient[index] < 0 < right_fit.gradient[index] and not left < center < right:
            restricted = likelihood.with_range(likelihood.names[index], left, right)
            candidates.append(
                float(local_fitter.try_minimize(restricted, left_fit.point).point[index])
            )
    return candidates


def _merge_spans(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.lower <= merged[-1].upper:
            merged[-1] = Span(merged[-1].lower, max(merged[-1].upper, span.upper))
        else:
            merged.append(span)
    return merged
