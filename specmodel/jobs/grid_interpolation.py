"""Linear interpolation between the points of a signal grid, only where the points support it."""

from collections import defaultdict
from itertools import combinations

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial import Delaunay

from specmodel._utils.array_types import Floats, Ints

Edge = tuple[int, int]
Line = tuple[tuple[float, float], ...]

#: An outer edge is unsupported if other points link its ends in steps under this fraction of it.
MAX_STEP_FRACTION = 0.49
#: It is also unsupported if the cosine of the opposite angle is under this (150 degrees).
MIN_COSINE = -0.866


def is_planar(points: Floats) -> bool:
    """Whether `points` has two columns, and its rows are distinct and not on one line."""
    if points.ndim != 2 or points.shape[1] != 2 or len(np.unique(points, axis=0)) < len(points):
        return False
    scaled = _scale_to_unit_square(points)
    return bool(np.linalg.matrix_rank(scaled - scaled[0], tol=1e-9) == 2)


def triangulate_grid(points: Floats) -> Ints:
    """Delaunay triangles, as rows of point indices, less those that fill the outline's concavities.

    The convex hull joins distant points with thin triangles. Interpolating in those would give a
    region the values of points that are further from it than the grid's own spacing.
    """
    order = np.lexsort(points.T)  # so that the choice of diagonals does not follow the input order
    scaled = _scale_to_unit_square(points)
    triangles = np.sort(order[Delaunay(scaled[order]).simplices], axis=1)
    opposite_vertices: dict[Edge, set[int]] = defaultdict(set)
    for first, second, third in triangles.tolist():
        opposite_vertices[first, second].add(third)
        opposite_vertices[first, third].add(second)
        opposite_vertices[second, third].add(first)
    edges = np.array(list(opposite_vertices))
    lengths = np.hypot(*(scaled[edges[:, 0]] - scaled[edges[:, 1]]).T)

    def is_supported(edge: Edge, vertex: int) -> bool:
        first, second = scaled[list(edge)] - scaled[vertex]
        if first @ second < MIN_COSINE * np.hypot(*first) * np.hypot(*second):
            return False
        steps = edges[lengths < MAX_STEP_FRACTION * np.hypot(*(first - second))]
        graph = coo_array((np.ones(len(steps)), steps.T), shape=(len(points),) * 2)
        components = connected_components(graph, directed=False)[1]
        return bool(components[edge[0]] != components[edge[1]])

    removed = set()
    pending = [edge for edge, vertices in opposite_vertices.items() if len(vertices) == 1]
    while pending:
        edge = pending.pop()
        for vertex in [v for v in opposite_vertices[edge] if not is_supported(edge, v)]:
            removed.add(triangle := tuple(sorted((*edge, vertex))))
            for side in combinations(triangle, 2):
                opposite_vertices[side] -= set(triangle)
                pending.append(side)
    return triangles[[tuple(row) not in removed for row in triangles.tolist()]]


def trace_zero_lines(points: Floats, triangles: Ints, values: Floats) -> tuple[Line, ...]:
    """The lines on which the interpolated `values` are zero. A closed line repeats its start."""
    neighbors: dict[Edge, list[Edge]] = defaultdict(list)
    for triangle in sorted(map(tuple, triangles.tolist())):
        sides = combinations(triangle, 2)
        if crossed := [(i, j) for i, j in sides if (values[i] > 0) != (values[j] > 0)]:
            first, second = crossed
            neighbors[first].append(second)
            neighbors[second].append(first)

    def interpolate_crossing(edge: Edge) -> tuple[float, float]:
        i, j = edge
        x, y = (points[i] + values[i] / (values[i] - values[j]) * (points[j] - points[i])).tolist()
        return x, y

    lines = []
    # Open lines start at an edge with one neighbor, so those come first.
    for start in sorted(neighbors, key=lambda e: (len(neighbors[e]), interpolate_crossing(e))):
        path = [start]
        while neighbors[path[-1]]:
            path.append(neighbors[path[-1]].pop())
            neighbors[path[-1]].remove(path[-2])
        if len(path) > 1:
            lines.append(tuple(map(interpolate_crossing, path)))
    return tuple(lines)


def _scale_to_unit_square(points: Floats) -> Floats:
    return (points - points.min(axis=0)) / np.ptp(points, axis=0)
