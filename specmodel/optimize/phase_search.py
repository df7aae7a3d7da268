"""The search for all low minima along frequencies and angles.

A frequency is fixed at each point of its grid while the other parameters are fitted, so an
amplitude of zero hides nothing. Each dip of that profile is then minimized with all parameters
free. An angle has few minima, and each point of its grid starts a descent.
"""

import math
from dataclasses import replace
from itertools import product
from operator import itemgetter

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.engine import MINIMUM_RESOLUTION
from specmodel.likelihood.function_term import Bounds
from specmodel.optimize.minimum import Minimum
from specmodel.optimize.phase_grid import (
    GOLDEN_FRACTION,
    PhaseAxis,
    find_phase_axes,
    require_searchable,
    sample_events,
)

PROFILE_TOLERANCE, DESCENT_TOLERANCE = 3e-3, 1e-8
#: Minima this far above the lowest are reported: for intervals and posteriors, and for toys.
ALL_MINIMA_MARGIN, LOWEST_MINIMUM_MARGIN = 25.0, 0.5
MAX_ROUNDS = 5
ANGLE_START_COUNT, JOINT_ANGLE_START_COUNT = 3, 6  # at each frequency: one angle, and several
#: Minima closer than a grid step are found by descents from these offsets, in steps.
NEIGHBOR_OFFSETS = np.array([-1.5, -0.8, -0.3, 0.3, 0.8, 1.5])
NEIGHBOR_MINIMUM_COUNT = 3
WINDOW_OFFSETS = np.array([-9.0, 9.0])  # in steps; too narrow to count as a frequency
MAX_SUMMARY_PHASE = 1000.0  # over an observable; the summary of events does not resolve more


class PhaseSearch:
    """The search on one data set. `minima` has (value, point) of each distinct minimum found."""

    def __init__(
        self, likelihood: Likelihood, bounds: Bounds, axes: list[PhaseAxis], margin: float
    ) -> None:
        self.likelihood, self.bounds, self.axes, self.margin = likelihood, bounds, axes, margin
        self.angles = [axis for axis in axes if not axis.is_frequency]
        self.minima: list[tuple[float, Floats]] = []
        self._indices = [axis.parameter for axis in axes]
        self._resolution = np.array([1e-3 * np.diff(axis.grid).min() for axis in axes])

    @property
    def best_value(self) -> float:
        return self.minima[0][0] if self.minima else math.inf

    def find_minima(self, point: Floats) -> list[tuple[float, Floats]]:
        """Return the minima within the margin, lowest first. On a tie, that nearest `point` is."""
        self._descend_from(point[None])
        origin = self._reset_formula_parameters(point)
        groups = self._group_frequencies()
        if len(self.angles) > 1 and not groups:
            self._descend_from(self._spread_angles(origin, min(8 * len(self.angles), 48)))
        for round_index in range(MAX_ROUNDS):
            previous_value = self.best_value
            for group in groups if round_index == 0 or len(groups) > 1 else ():
                self._scan_frequencies(group, origin)
                origin = self._get_best_point(origin) if len(groups) > 1 else origin
            for axis in self.angles:
                is_first = round_index == 0 and not groups
                self._descend_along(origin if is_first else self._get_best_point(origin), axis)
            self._descend_near_minima()
            origin = self._get_best_point(origin)
            if len(self.axes) == 1 or (round_index and self.best_value > previous_value - 1e-4):
                break
        self.minima = [item for item in self.minima if item[0] <= self.best_value + self.margin]
        return self.minima

    def search_angle_in_rows(self, values: Floats, points: Floats) -> None:
        """Search the only angle in all rows of term `values` at once, and update `points`."""
        likelihood, [(index, grid, *_)] = self.likelihood, self.axes
        best_values = np.full(len(points), math.inf)

        def descend_from(origins: Floats, angles: float | Floats) -> None:
            trials = origins.copy()
            trials[:, index] = angles
            fits = likelihood.minimize_batch(
                values, trials, self.bounds, DESCENT_TOLERANCE, "local"
            )
            is_lower = fits.values < best_values - 10 * DESCENT_TOLERANCE
            points[is_lower], best_values[is_lower] = trials[is_lower], fits.values[is_lower]

        start = self._reset_formula_parameters(likelihood.start.clip(*self.bounds))
        origins = np.where(likelihood.find_normalizations() & np.isfinite(points), points, start)
        descend_from(points, points[:, index])
        for angle in grid[:-1] + GOLDEN_FRACTION * np.diff(grid):
            descend_from(origins, angle)
        steps, origins = np.arange(len(grid)), points.copy()
        positions = np.interp(origins[:, index], grid, steps)
        for offset in NEIGHBOR_OFFSETS:
            descend_from(origins, np.interp(positions + offset, steps, grid))

    def list_other_minima(self, result: Minimum) -> tuple[Floats, ...]:
        """Return the minima of this search and of `result` other than its own, lowest first."""
        likelihood, distinct = self.likelihood, [(result.value, result.point)]
        distinct += [item for item in self.minima if self._is_distinct(*item, distinct[0])]
        for point in result.other_minima:
            value = likelihood.nll(point) - likelihood.constant
            if all(self._is_distinct(value, point, other) for other in distinct):
                distinct.append((value, point))
        return tuple(point for _, point in sorted(distinct[1:], key=itemgetter(0)))

    def _get_best_point(self, default: Floats) -> Floats:
        return self.minima[0][1] if self.minima else default

    def _reset_formula_parameters(self, point: Floats) -> Floats:
        """Restore start values, since a fit at a wrong frequency suppresses the oscillation."""
        likelihood, (lower, upper) = self.likelihood, self.bounds
        assert likelihood.structure.phases
        start = likelihood.start.clip(lower, upper)
        if not np.isfinite(point).all():
            return start
        is_reset = np.zeros(len(point), dtype=bool)
        is_reset[list(likelihood.structure.phases.formula_parameters)] = True
        is_reset &= ~likelihood.find_normalizations()
        origin = np.where(is_reset, start, point)
        # Zero is a stationary point of an amplitude that enters squared.
        offset = 0.1 * np.minimum(upper - lower, 1.0) * np.where(upper > 0, 1, -1)
        shifted = np.where(is_reset & (origin == 0), offset, origin).clip(lower, upper)
        return next((p for p in (shifted, origin) if likelihood.nll(p) < math.inf), point)

    def _group_frequencies(self) -> list[list[PhaseAxis]]:
        """Frequencies in one phase, as in a chirp, form a group that needs a joint grid."""
        assert self.likelihood.structure.phases
        axes = {axis.parameter: axis for axis in self.axes if axis.is_frequency}
        groups = {
            frozenset(parameters & axes.keys())
            for parameters in self.likelihood.structure.phases.parameter_sets
        }
        maximal = [sorted(g) for g in groups if g and not any(g < other for other in groups)]
        for group in maximal:
            require_searchable(self.likelihood, group, math.prod(len(axes[i].grid) for i in group))
        return [[axes[index] for index in group] for group in sorted(maximal)]

    def _spread_angles(self, origin: Floats, count: int) -> Floats:
        """Return `count` copies of `origin` that sample one period of each angle evenly."""
        points, rng = np.tile(origin, (count, 1)), np.random.default_rng(0)
        for axis in self.angles:
            fractions = (rng.permutation(count) + GOLDEN_FRACTION) / count
            grid = axis.grid[axis.grid <= axis.grid[0] + 1.001 * axis.period]
            points[:, axis.parameter] = np.quantile(grid, fractions)
        return points

    def _scan_frequencies(self, group: list[PhaseAxis], origin: Floats) -> None:
        """Profile the likelihood on the grid of `group`, and descend from its dips."""
        count = (1, ANGLE_START_COUNT, JOINT_ANGLE_START_COUNT)[min(len(self.angles), 2)]
        starts, indices = self._spread_angles(origin, count), [axis.parameter for axis in group]
        likelihood, shape = self._summarize_events(origin), [len(axis.grid) for axis in group]
        data = np.tile(likelihood.data.values, (count, 1))
        lower, upper = (bound.copy() for bound in self.bounds)
        points = np.tile(starts, (math.prod(shape), 1, 1))
        values = np.empty(points.shape[:2])
        for row, position in enumerate(product(*(axis.grid.tolist() for axis in group))):
            lower[indices] = upper[indices] = position
            values[row] = likelihood.minimize_batch(
                data, points[row], (lower, upper), PROFILE_TOLERANCE, "local"
            ).values
        floors = _estimate_dip_floors(values.reshape(*shape, count)).ravel()
        # The summary's values can be offset from those of the events.
        offset = 0.0 if likelihood is self.likelihood else 1.0
        for row in np.argsort(floors, kind="stable").tolist():
            if not floors[row] < self.best_value + self.margin + offset:
                break
            self._descend_from(points.reshape(len(floors), -1)[None, row])

    def _summarize_events(self, origin: Floats) -> Likelihood:
        """Return the likelihood of the event summaries, or of all events if those are needed."""
        likelihood, data = self.likelihood, self.likelihood.data
        if all(events.summary is events for events in data.external):
            return likelihood
        assert likelihood.structure.phases
        extents, events = [], sample_events(likelihood)
        for end in (0, -1):
            point = origin.copy()
            point[self._indices] = [axis.grid[end] for axis in self.axes]
            extents.append(likelihood.structure.phases.compute_phase_extent(point, events))
        if max(extents) < MAX_SUMMARY_PHASE:
            external = tuple(events.summary for events in data.external)
        else:  # weighted events are never summarized
            external = tuple(
                e if e.summary is e else replace(e, weights=np.ones(int(e.total)))
                for e in data.external
            )
        return likelihood.with_terms(replace(data, external=external))

    def _descend_along(self, origin: Floats, axis: PhaseAxis) -> None:
        points = np.tile(origin, (len(axis.grid) - 1, 1))
        points[:, axis.parameter] = axis.grid[:-1] + GOLDEN_FRACTION * np.diff(axis.grid)
        self._descend_from(points)

    def _descend_near_minima(self) -> None:
        for value, point in self.minima[:NEIGHBOR_MINIMUM_COUNT]:
            if value > self.best_value + max(self.margin, 3.0):
                break
            for index, grid, *_ in self.axes:
                steps = np.arange(len(grid))
                points = np.tile(point, (len(NEIGHBOR_OFFSETS), 1))
                position = np.interp(point[index], grid, steps)
                points[:, index] = np.interp(position + NEIGHBOR_OFFSETS, steps, grid)
                self._descend_from(points)

    def _descend_from(self, starts: Floats) -> None:
        points, likelihood = starts.copy(), self.likelihood
        data = np.tile(likelihood.data.values, (len(points), 1))
        fits = likelihood.minimize_batch(data, points, self.bounds, DESCENT_TOLERANCE, "local")
        for value, is_converged, point in zip(
            fits.values.tolist(), fits.is_converged, points, strict=True
        ):
            # The caller finishes the lowest fit, even if it has not converged.
            if value < self.best_value - MINIMUM_RESOLUTION:
                if self.minima and not self._is_distinct(value, point, self.minima[0]):
                    del self.minima[0]
                self.minima.insert(0, (value, point))
            elif (
                is_converged
                and value < self.best_value + max(self.margin, 3.0)
                and all(self._is_distinct(value, point, other) for other in self.minima)
            ):
                self.minima[1:] = sorted([*self.minima[1:], (value, point)], key=itemgetter(0))

    def _is_distinct(self, value: float, point: Floats, other: tuple[float, Floats]) -> bool:
        """Minima of similar value are distinct if a barrier separates them within one period."""
        if abs(value - other[0]) > 1e-2:
            return True
        distances = np.abs(point - other[1])[self._indices]
        if (distances <= self._resolution).all():
            return False
        between = self.likelihood.nll(point + GOLDEN_FRACTION * (other[1] - point))
        return between - self.likelihood.constant > max(value, other[0]) + MINIMUM_RESOLUTION


def _estimate_dip_floors(values: Floats) -> Floats:
    """Return a low estimate of the profile near each local minimum, and infinity elsewhere.

    The last axis of `values` is the start of the angles, and the others are the grid. A parabola
    dips below its lowest sample by at most 1/8 of the rise to the higher neighbor. The estimate
    allows for all of that rise.
    """
    is_dip, rise = np.isfinite(values), np.zeros(values.shape)
    for axis in range(values.ndim - 1):
        positions = np.arange(values.shape[axis])
        for neighbors in (np.abs(positions - 1), positions[-1] - np.abs(positions[-2] - positions)):
            with np.errstate(invalid="ignore"):
                difference = values.take(neighbors, axis) - values
            is_dip &= difference >= 0
            rise = np.fmax(rise, difference)
    floors = np.full(values.shape, math.inf)
    is_dip &= rise > 1e-5
    floors[is_dip] = values[is_dip] - rise[is_dip] - 2 * PROFILE_TOLERANCE
    return floors


def find_frequency_window(likelihood: Likelihood, best: Minimum) -> Bounds | None:
    """Return bounds that confine the frequencies to `best`, if all its low minima lie there.

    `best` must come from a search. A conditional minimum less than `ALL_MINIMA_MARGIN` above it
    lies in the basin of one of its minima, so a conditional fit needs no further scan.
    """
    lower, upper = (bound.copy() for bound in likelihood.bounds)
    axes = [axis for axis in find_phase_axes(likelihood, likelihood.bounds) if axis.is_frequency]
    min_nll = best.value + likelihood.constant + ALL_MINIMA_MARGIN
    for index, grid, *_ in axes:
        steps, points = np.arange(len(grid)), np.tile(best.point, (2, 1))
        position = np.interp(best.point[index], grid, steps)
        points[:, index] = np.interp(position + WINDOW_OFFSETS, steps, grid)
        lower[index], upper[index] = points[:, index]
        # Without a strong signal, the basin of `best` can span the whole range.
        if not all(likelihood.nll(point) > min_nll for point in points):
            return None
    outside = (p for p in best.other_minima if ((p < lower) | (p > upper)).any())
    is_confined = axes and all(likelihood.nll(point) > min_nll for point in outside)
    return (lower, upper) if is_confined else None


def move_to_lowest_minima(
    likelihood: Likelihood, values: Floats, points: Floats, bounds: Bounds
) -> bool:
    """Search each row of term `values`, and replace that row of `points` by the lowest minimum.

    Return False if there is no parameter to search.
    """
    if not (axes := find_phase_axes(likelihood, bounds)):
        return False
    has_only_terms = not (likelihood.data.external or likelihood.data.functions)
    if has_only_terms and len(axes) == 1 and not axes[0].is_frequency:
        PhaseSearch(likelihood, bounds, axes, 0.0).search_angle_in_rows(values, points)
        return True
    for row, point in zip(values, points, strict=True):
        toy = likelihood.with_terms(replace(likelihood.data, values=row))
        if minima := PhaseSearch(toy, bounds, axes, LOWEST_MINIMUM_MARGIN).find_minima(point):
            point[:] = minima[0][1]
    return True
