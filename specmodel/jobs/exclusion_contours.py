"""The exclusion lines of CLs values or limits over the points of a patch set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats, Ints
from specmodel._utils.gaussian import invert_normal_tail
from specmodel.jobs.grid_interpolation import Line, is_planar, trace_zero_lines, triangulate_grid
from specmodel.results import PYTHON_ONLY, Result

#: A point is excluded if its CLs is under this.
CLS_THRESHOLD = 0.05


class ExclusionSurface(NamedTuple):
    points: Floats
    triangles: Ints
    margins: Floats  # an observed row and five expected ones; above 0 where a point is excluded


@dataclass(frozen=True)
class ExclusionContours:
    """Lines of `(x, y)` on the axes `labels`. The expected ones follow the band of the results."""

    labels: tuple[str, ...]
    observed: tuple[Line, ...]
    expected_minus_2_sigma: tuple[Line, ...]
    expected_minus_1_sigma: tuple[Line, ...]
    expected: tuple[Line, ...]
    expected_plus_1_sigma: tuple[Line, ...]
    expected_plus_2_sigma: tuple[Line, ...]
    surface: ExclusionSurface = field(metadata=PYTHON_ONLY, compare=False, repr=False)


def find_exclusion_test(result: Any) -> Any:
    """Return `result`, or its first nested result, that has CLs or a limit; else None."""
    parts = result.results.values() if hasattr(result, "results") else [result]
    keys = ("cls_expected", "limit_expected")
    return next((part for key in keys for part in parts if hasattr(part, key)), None)


def tabulate_tests(tests: Sequence[Any]) -> tuple[str, Floats]:
    """Return "cls" or "limit", and one observed and five expected rows, with NaN if missing."""
    key = "cls" if any(hasattr(test, "cls_expected") for test in tests) else "limit"
    columns = [
        (getattr(test, key), *getattr(test, f"{key}_expected"))
        if hasattr(test, f"{key}_expected")
        else (None,) * 6
        for test in tests
    ]
    return key, np.array(columns, dtype=float).T


def get_varying_coordinates(
    labels: Sequence[str], points: Sequence[Sequence[float | str]]
) -> dict[str, Floats]:
    """Return the coordinates that vary, by label; empty if any of them is a string."""
    columns = zip(labels, zip(*points, strict=False), strict=False)
    varying = {label: values for label, values in columns if len(set(values)) > 1}
    if any(isinstance(value, str) for values in varying.values() for value in values):
        return {}
    return {label: np.array(values, float) for label, values in varying.items()}


def compute_exclusion_contours(
    labels: Sequence[str],
    points: Mapping[str, Sequence[float | str]],
    results: Mapping[str, Result],
) -> ExclusionContours | None:
    """Return the contours, or None unless the points span a plane and have CLs or limits.

    CLs is interpolated as a Z value and a limit as a logarithm, since both are then nearly linear.
    Triangles with a vertex that has no result are excluded.
    """
    coordinates = get_varying_coordinates(labels, list(points.values()))
    plane = np.array(list(coordinates.values())).T
    tests = [find_exclusion_test(results.get(name)) for name in points]
    if not any(tests) or not is_planar(plane):
        return None
    key, rows = tabulate_tests(tests)
    has_result = np.array([hasattr(test, f"{key}_expected") for test in tests])
    if key == "cls":
        z_values = np.vectorize(invert_normal_tail)(
            np.nan_to_num(rows, nan=1.0).clip(1e-15, 1 - 1e-6)
        )
        margins = z_values - invert_normal_tail(CLS_THRESHOLD)
    else:
        margins = -np.log(np.nan_to_num(rows, nan=1e6).clip(1e-6))
    triangles = triangulate_grid(plane)
    triangles = triangles[has_result[triangles].all(axis=1)]
    lines: list[Any] = [trace_zero_lines(plane, triangles, row) for row in margins]
    surface = ExclusionSurface(plane, triangles, np.where(has_result, margins, np.nan))
    return ExclusionContours(tuple(coordinates), *lines, surface=surface)  # type: ignore[misc]
