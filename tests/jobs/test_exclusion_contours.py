"""Exclusion lines over a patch set, and the triangles that support them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from specmodel.jobs.exclusion_contours import compute_exclusion_contours
from specmodel.jobs.grid_interpolation import trace_zero_lines, triangulate_grid
from tests.helpers.paths import DATA_DIRECTORY


def compute_area(points, triangles):
    return np.abs(np.linalg.det(points[triangles[:, 1:]] - points[triangles[:, :1]])).sum() / 2


def make_tensor_grid(x, y):
    return np.array([(a, b) for a in x for b in y], dtype=float)


def test_no_exclusion_from_thin_triangles_on_hull(cli, examples):
    directory = DATA_DIRECTORY / "regressions"
    patchset = directory / "grid-patchset.json"
    arguments = "--patchset", patchset, "--method", "asymptotic", "--json"
    output = cli("cls", directory / "grid-background.json", *arguments)
    contours = output.json["contours"]
    assert contours.pop("labels") == json.loads(patchset.read_text())["metadata"]["labels"]
    assert len(contours) == 6
    for lines in contours.values():
        (line,) = np.array(lines)
        assert 150 < line[:, 1].max() < 200
        assert 700 < line[:, 0].max() < 800


@pytest.mark.parametrize("y", [np.arange(40), np.geomspace(0.1, 100, 9), [0, 1, 50]])
@pytest.mark.parametrize("shear", [0, 1])
def test_complete_grid_keeps_every_triangle(y, shear):
    points = make_tensor_grid(np.arange(100, 500, 50), y)
    points[:, 1] += shear * points[:, 0]
    area = compute_area(points, triangulate_grid(points))
    assert area == pytest.approx(350 * np.ptp(y))


def test_concave_outline_is_not_filled():
    points = make_tensor_grid(range(12), range(12))
    points = points[points.min(axis=1) <= 2]
    # The L shape, and the half cell in its inner corner.
    assert compute_area(points, triangulate_grid(points)) == pytest.approx(11**2 - 9**2 + 0.5)


def test_closed_line_approximates_circle_in_any_point_order():
    points = make_tensor_grid(np.linspace(-2, 2, 21), np.linspace(-2, 2, 21))
    lines = []
    for order in (np.arange(len(points)), np.random.default_rng(1).permutation(len(points))):
        ordered = points[order]
        (line,) = trace_zero_lines(ordered, triangulate_grid(ordered), 1.1 - np.hypot(*ordered.T))
        assert line[0] == line[-1]
        assert np.hypot(*np.transpose(line)) == pytest.approx(1.1, abs=0.01)
        lines.append(sorted(set(map(tuple, np.round(line, 9).tolist()))))
    assert lines[0] == lines[1]


def test_linear_z_gives_exact_lines_that_stop_at_failed_point():
    points = {f"p{x}_{y}": (x, y) for x in range(6) for y in range(7)}
    results = {
        name: SimpleNamespace(cls=norm.sf(x), cls_expected=norm.sf(x + np.linspace(1, -1, 5)))
        for name, (x, _) in points.items()
    }
    z_threshold = norm.isf(0.05)
    contours = compute_exclusion_contours(("x", "y"), points, results)
    for (line,), offset in [(contours.observed, 0), (contours.expected_minus_2_sigma, -1)]:
        assert np.array(line)[:, 0] == pytest.approx(z_threshold + offset)
    del results["p2_3"]
    lower, upper = compute_exclusion_contours(("x", "y"), points, results).observed
    assert np.array(lower)[:, 1].max() < 3 < np.array(upper)[:, 1].min()
