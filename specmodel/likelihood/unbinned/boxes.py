"""Quadrature rules, and the boxes that adaptive integration works on."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError
from specmodel.kernels.runtime.native import Table, get_dtype
from specmodel.kernels.unbinned.quadrature import Box, Partition, QuadratureRule
from specmodel.spec.densities.base import MAX_INTEGRAL_AXES

#: By the number of axes: points along each, then the last three fields of `QuadratureRule`.
_RULES = {
    1: (16, 1e-10, 1e-3, 4096),
    2: (10, 1e-7, 1e-2, 2048),
    3: (7, 1e-5, 0.05, 2048),
    4: (6, 1e-4, 0.1, 1024),
}
MAX_INTEGRAL_POINTS = 20_000_000


@cache
def compute_gauss_legendre(order: int) -> tuple[Floats, Floats, Floats]:
    """Gauss-Legendre points and weights on (0, 1), and the Legendre polynomials there, by row."""
    degree = np.arange(1.0, order)
    points, vectors = np.linalg.eigh(np.diag(degree / np.sqrt(4 * degree**2 - 1), -1))
    return (points + 1) / 2, vectors[0] ** 2, vectors / vectors[0]


@cache
def build_rule_array(axis_count: int) -> Floats:
    """Return the rows of a tensor-product `QuadratureRule`: weights, coordinates and null rules."""
    points, weights, polynomials = compute_gauss_legendre(_RULES[axis_count][0])
    index = np.indices([len(points)] * axis_count).reshape(axis_count, -1)
    product = reduce(np.multiply, weights[index])
    null_rules = [
        product * polynomial[axis_indices]
        for axis_indices in index
        for polynomial in polynomials[-2:]
    ]
    return np.array([product, *points[index], *null_rules])


@cache
def _build_rule_table(max_axis_count: int) -> tuple[Any, Floats]:
    rules, rule_values = [QuadratureRule(0, 0, 0.0, 0.0, 0)], np.zeros(0)
    for axis_count in range(1, max_axis_count + 1):
        rules.append(
            QuadratureRule(
                build_rule_array(axis_count).shape[1], len(rule_values), *_RULES[axis_count][1:]
            )
        )
        rule_values = np.append(rule_values, build_rule_array(axis_count))
    return np.array(rules, get_dtype(Table[QuadratureRule])), rule_values


def allocate_partition(initial_box_count: int, max_axis_count: int) -> Partition:
    rules, rule_values = _build_rule_table(max_axis_count)
    capacity = initial_box_count + rules["max_split_count"].max()
    return Partition(
        rules=rules,
        rule_coefficients=rule_values,
        box_count=initial_box_count,
        box_limits=np.empty(2 * max_axis_count * capacity),
        boxes=np.empty(capacity, get_dtype(Table[Box])),  # type: ignore[arg-type]
        values=np.empty(rules["point_count"].max()),
        total=0.0,
        min_value=0.0,
        min_value_box=0,
        is_resolved=0,
    )


def create_initial_boxes(
    axes: Sequence[int], ranges: Sequence[tuple[float, float]], cuts: Mapping[int, Floats]
) -> Floats:
    """Return the grid that `cuts` define, as (box, axis, lower and upper end)."""
    if len(axes) > MAX_INTEGRAL_AXES:
        raise AnalysisError(
            f"this needs an integral over {len(axes)} observables at once, and the limit is "
            f"{MAX_INTEGRAL_AXES}. Fits of observed events and of toys (--method toys) need none."
        )
    edges = [np.union1d(ranges[axis], np.clip(cuts.get(axis, []), *ranges[axis])) for axis in axes]
    shape = [len(axis_edges) - 1 for axis_edges in edges]
    if math.prod(shape) * build_rule_array(len(axes)).shape[1] > MAX_INTEGRAL_POINTS:
        raise AnalysisError(
            f"an integral over {math.prod(shape):,} cells is too large; use fewer histogram bins."
        )
    index: Any = np.indices(shape).reshape(len(axes), -1)
    return np.stack(
        [
            axis_edges[cell_indices[:, None] + [0, 1]]
            for axis_edges, cell_indices in zip(edges, index, strict=True)
        ],
        1,
    )
