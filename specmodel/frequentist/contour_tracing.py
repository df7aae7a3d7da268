"""Traces the boundary of the set where the profile statistic of two parameters is small."""

import math

import numpy as np
lazy from contourpy import contour_generator

from specmodel._utils import progress
from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError
from specmodel.optimize.covariance import compute_covariance
from specmodel.optimize.profile import Profile
from specmodel.optimize.region import find_spans
from specmodel.optimize.roots import find_root

Point = tuple[float, float]

MAX_POINTS_PER_LINE = 5000


def trace_along_rays(profile: Profile, threshold: float, ray_count: int) -> list[Floats]:
    """The boundary of a connected set, as one counterclockwise line.

    Rays from the best fit, evenly spaced on the error ellipse, give a first polygon. Refinement
    adds its corners on the parameters' bounds, and the curved parts that no ray reaches.
    """
    tracer = _BoundaryTracer(profile, threshold, ray_count)
    points, length = [], 1.0
    with progress.track_task("Contour", ray_count) as advance:
        for angle in np.linspace(0, 2 * math.pi, ray_count, endpoint=False):
            ray = tracer.axes @ (math.cos(angle), math.sin(angle))
            point, length = tracer.find_exit(profile.center, ray, length or 1.0)
            points.append(point)
            advance(1)
    return [np.array(tracer.refine_polygon(list(dict.fromkeys(points))))]


class _BoundaryTracer:
    """Lengths and normals are measured in the frame in which the error ellipse is a unit circle."""

    def __init__(self, profile: Profile, threshold: float, ray_count: int) -> None:
        self.profile, self.threshold = profile, threshold
        self.lower = profile.likelihood.lower[profile.indices]
        self.upper = profile.likelihood.upper[profile.indices]
        covariance = compute_covariance(profile.likelihood, profile.best)
        axes: Floats = np.diag(profile.estimate_errors())
        if (covariance.is_free & ~covariance.is_flat)[profile.indices].all():
            axes = np.linalg.cholesky(covariance.compute_submatrix(profile.indices))
        self.axes = math.sqrt(threshold) * axes
        self.inverse_axes = np.linalg.inv(self.axes)
        self.angle_step = 2 * math.pi / ray_count
        # Twice the distance between a circle and its polygon, in the root of the statistic.
        self.tolerance = 2 * (1 - math.cos(self.angle_step / 2)) * math.sqrt(threshold)

    def find_exit(self, origin: Floats, direction: Floats, guess: float) -> tuple[Point, float]:
        """Where the ray leaves the set or the ranges, and its length in units of `direction`."""
        length = self.profile.find_crossing_distance(origin, direction, self.threshold, guess)
        if length == math.inf:
            raise _create_unbounded_error(self.profile)
        point = origin + length * direction
        for bound in (self.lower, self.upper):
            point = np.where(np.abs(point - bound) <= 1e-12 * np.abs(point - origin), bound, point)
        x, y = self.profile.clip_to_bounds(point).tolist()
        return (x, y), length

    def refine_polygon(self, points: list[Point]) -> list[Point]:
        """Split edges until each follows the boundary. The set is on the left of each edge."""
        successors = dict(zip(points, points[1:] + points[:1], strict=True))
        pending = list(points)
        while pending:
            start = pending.pop()
            end = successors[start]
            point = (
                self._find_corner(start, end, 1)
                or self._find_corner(end, start, -1)
                or self._find_point_between(start, end)
            )
            if point is not None and point not in successors:
                successors[start], successors[point] = point, end
                pending += (start, point)
            if len(successors) > MAX_POINTS_PER_LINE:
                raise AnalysisError(
                    f"the confidence set is too thin to trace with {MAX_POINTS_PER_LINE} points. "
                    "Raise --points, or narrow the ranges with --range."
                )
        polygon = [points[0]]
        while len(polygon) < len(successors):
            polygon.append(successors[polygon[-1]])
        return polygon

    def is_on_polygon(self, point: Point, polygon: Floats) -> bool:
        """Whether `point` is within a tenth of an edge's length of that edge."""
        starts = (polygon - point) @ self.inverse_axes.T
        edges = np.roll(starts, -1, axis=0) - starts
        squared_lengths = np.vecdot(edges, edges).clip(1e-300)
        fractions = (-np.vecdot(starts, edges) / squared_lengths).clip(0, 1)
        offsets = starts + fractions[:, None] * edges
        return bool((np.vecdot(offsets, offsets) <= 0.01 * squared_lengths).any())

    def _find_corner(self, point: Point, neighbor: Point, orientation: int) -> Point | None:
        """Where the boundary leaves a bound that holds `point` but not `neighbor`.

        `orientation` is 1 if `neighbor` follows counterclockwise, and -1 if it precedes.
        """
        sides = ((0, self.lower, -1), (1, self.lower, 1), (0, self.upper, 1), (1, self.upper, -1))
        for axis, bound, sign in sides:
            if point[axis] == bound[axis] != neighbor[axis] and self._get_excess(point) < -1e-5:
                direction = np.eye(2)[1 - axis] * sign * orientation
                direction /= math.hypot(*self.inverse_axes @ direction)
                corner, length = self.find_exit(np.array(point), direction, self.angle_step)
                if length > 0:
                    return corner
        return None

    def _find_point_between(self, start: Point, end: Point) -> Point | None:
        """A point of the boundary beside an edge; None if the edge is within tolerance."""
        endpoints = np.array([start, end])
        dx, dy = self.inverse_axes @ (endpoints[1] - endpoints[0])
        length = math.hypot(dx, dy) / self.angle_step
        is_on_bound = (
            (endpoints == self.lower).all(axis=0) | (endpoints == self.upper).all(axis=0)
        ).any()
        if is_on_bound or length < 1e-3:
            return None
        # The boundary can cross a long edge at its midpoint, and deviate on both sides of it.
        for fraction in (0.5, 0.25) if length > 2 else (0.5,):
            origin = endpoints[0] + fraction * (endpoints[1] - endpoints[0])
            if point := self._project_onto_boundary(origin, self.axes @ (dy, -dx)):
                return point
        return None

    def _project_onto_boundary(self, origin: Floats, outward: Floats) -> Point | None:
        """The nearest crossing along `outward`; None if `origin` is within tolerance."""
        excess = self._get_excess(tuple(origin.tolist()))
        if excess < -self.tolerance:
            return self.find_exit(origin, outward, 0.1)[0]
        if excess > self.tolerance:
            inward_excess = self.profile.make_excess_function(origin, -outward, self.threshold)

            def get_deficit(length: float) -> tuple[float, float]:
                value, derivative = inward_excess(length)
                return -value, -derivative

            if (length := find_root(get_deficit, 1e-3, 100.0)) is not None:
                x, y = self.profile.clip_to_bounds(origin - length * outward).tolist()
                return x, y
        return None

    def _get_excess(self, point: tuple[float, ...]) -> float:
        return math.sqrt(self.profile.compute_statistic(*point)) - math.sqrt(self.threshold)


def trace_on_grid(profile: Profile, threshold: float, point_count: int) -> list[Floats]:
    """The boundaries of a set with islands or holes: found on a grid, then refined."""
    axes = [
        _make_grid_axis(profile, index, threshold, point_count // 2)
        for index in profile.indices.tolist()
    ]
    statistics = np.full((len(axes[1]) + 2, len(axes[0]) + 2), 1e9)  # the border closes every line
    with progress.track_task("Contour", len(axes[1])) as advance:
        for row, y in enumerate(axes[1], 1):
            statistics[row, 1:-1] = [min(profile.compute_statistic(x, y), 1e9) for x in axes[0]]
            advance(1)
    lines = contour_generator(z=statistics).lines(threshold)

    def find_boundary_point(position: Floats) -> Point:
        nodes = [np.floor(position + 1e-12).astype(int), np.ceil(position - 1e-12).astype(int)]
        nodes.sort(key=lambda node: statistics[node[1], node[0]])
        inside, outside = (
            np.array(
                [
                    axis[min(max(i - 1, 0), len(axis) - 1)]
                    for axis, i in zip(axes, node, strict=True)
                ]
            )
            for node in nodes
        )
        fraction = find_root(
            profile.make_excess_function(inside, outside - inside, threshold), 0.5, 1.0
        )
        x, y = outside if fraction is None else inside + fraction * (outside - inside)
        return float(x), float(y)

    tracer, polygons = _BoundaryTracer(profile, threshold, point_count), list[Floats]()
    for line in sorted(map(np.asarray, lines), key=len, reverse=True):
        # contourpy has the higher values on the left of a line.
        points = list(dict.fromkeys(map(find_boundary_point, line[::-1])))
        # The grid cuts a thin set into pieces, and refining one piece covers the others.
        if not any(tracer.is_on_polygon(points[0], polygon) for polygon in polygons):
            polygons.append(np.array(tracer.refine_polygon(points)))
    return polygons


def _make_grid_axis(
    profile: Profile, index: int, threshold: float, point_count: int
) -> list[float]:
    """Grid lines across every span of the set in one parameter."""
    marginal = Profile(profile.likelihood, [profile.likelihood.names[index]], profile.fitter)
    values = [marginal.center]
    for lower, upper in find_spans(marginal, threshold):
        if upper - lower == math.inf:
            raise _create_unbounded_error(profile)
        margin = 0.01 * (upper - lower)
        values.append(
            marginal.clip_to_bounds(np.linspace(lower - margin, upper + margin, point_count))
        )
    return np.unique(np.concatenate(values)).tolist()


def _create_unbounded_error(profile: Profile) -> AnalysisError:
    names = " and ".join(profile.likelihood.names[i] for i in profile.indices)
    return AnalysisError(f"the data do not give a closed contour in {names}; give both a range.")
