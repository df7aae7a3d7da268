"""Results over the points of a patch set: exclusion contours, or a line along one coordinate."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.tri import Triangulation

from specmodel._utils.array_types import Floats
from specmodel.jobs.exclusion_contours import (
    CLS_THRESHOLD,
    ExclusionContours,
    find_exclusion_test,
    get_varying_coordinates,
    tabulate_tests,
)
from specmodel.jobs.run_patchset import PatchSetResult
from specmodel.plots import style
from specmodel.plots.dispatch import create_views
from specmodel.plots.exclusion import draw_bands
from specmodel.plots.style import RED, View, add_legend, format_label, set_log_scale, style_axes

MAX_TICK_LABELS = 60


class GridPoints(NamedTuple):
    names: list[str]
    coordinates: dict[str, Floats]  # only the numeric coordinates that differ between points


@create_views.register(PatchSetResult)
def create_patchset_views(result: PatchSetResult) -> dict[str, View]:
    """Return one plot per table column, and `exclusion` if the points have CLs or limits."""
    if not result.results:
        return {}
    names, views = list(result.results), {}
    coordinates = get_varying_coordinates(result.labels, [result.points[name] for name in names])
    points = GridPoints(names, coordinates)
    if any(tests := [find_exclusion_test(result.results[name]) for name in names]):
        draw = (
            partial(_draw_contours, result.contours, tests)
            if result.contours
            else partial(_draw_line, points, tests)
        )
        caption = "Exclusion over the points, observed and expected without signal."
        views["exclusion"] = View(draw, caption, (7.0, 5.0))
    table = result.tables()[0]
    rows = {row[0]: row for row in table.rows}
    for index, column in list(enumerate(table.columns))[1 + len(result.labels) :]:
        values = np.array([rows[name][index] for name in names], dtype=float)
        views[column] = View(partial(_draw_values, points, column, values), f"{column}.", (7, 5))
    return views


def _describe_tests(tests: list[Any]) -> tuple[str, float, str]:
    """Return the name of the tested quantity, its exclusion threshold, and a plot title."""
    key = tabulate_tests(tests)[0]
    test = next(test for test in tests if hasattr(test, f"{key}_expected"))
    if key == "cls":
        return "CLs", CLS_THRESHOLD, f"95% CL exclusion of {test.poi} = {test.mu:g}"
    quantity = f"{100 * test.cl:g}% limit on {test.poi}"
    return quantity, 1.0, f"{quantity} below 1"


def _draw_contours(contours: ExclusionContours, tests: list[Any], ax: Axes) -> None:
    points, triangles, margins = contours.surface
    # Each expected exclusion region lies inside the previous one, and is drawn on top of it.
    colors = style.TWO_SIGMA_BAND, style.ONE_SIGMA_BAND, style.TWO_SIGMA_BAND, ax.get_facecolor()
    for margin, color in zip(np.nan_to_num(margins[[1, 2, 4, 5]]), colors, strict=True):
        if len(triangles):
            mesh = Triangulation(points[:, 0], points[:, 1], triangles)
            ax.tricontourf(mesh, margin, [0, 1e3], colors=[color])
    entries: list[Any] = []
    for label, lines, line_style in (
        ("Observed", contours.observed, "-"),
        ("Expected", contours.expected, "--"),
    ):
        for line in lines:
            ax.plot(*np.transpose(line), line_style, color="black", linewidth=1.5)
        entries.append((ax.plot([], [], line_style, color="black")[0], label))
    for sigmas, color in ((1, style.ONE_SIGMA_BAND), (2, style.TWO_SIGMA_BAND)):
        entries.append((Patch(color=color), f"Expected ±{sigmas}{style.SIGMA}"))
    for label, selected, marker, color in (
        ("Excluded", margins[0] > 0, "x", "#555555"),
        ("Not excluded", margins[0] <= 0, ".", "#555555"),
        ("No result", np.isnan(margins[0]), "s", RED),
    ):
        if selected.any():
            entries.append((*ax.plot(*points[selected].T, marker, color=color, ms=3.5), label))
    ax.use_sticky_edges = False
    ax.margins(0.03)
    style_axes(ax, *contours.labels)
    style_axes(ax, title=_describe_tests(tests)[2])
    add_legend(ax, entries, outside=True)


def _set_up_x_axis(points: GridPoints, ax: Axes) -> tuple[Floats, Any]:
    """Label the x axis. Return the ascending x positions and the matching point indices."""
    if len(points.coordinates) == 1:
        ((label, values),) = points.coordinates.items()
        style_axes(ax, label)
        return np.sort(values), np.argsort(values)
    order, stride = np.arange(len(points.names)), len(points.names) // MAX_TICK_LABELS + 1
    labels = [format_label(name, 32) for name in points.names[::stride]]
    ax.set_xticks(order[::stride], labels, rotation=90, fontsize="x-small")
    return order.astype(float), order


def _draw_line(points: GridPoints, tests: list[Any], ax: Axes) -> None:
    lines, (quantity, threshold, _) = tabulate_tests(tests)[1], _describe_tests(tests)
    x, order = _set_up_x_axis(points, ax)
    observed, *expected = lines[:, order].clip(1e-12)
    entries = draw_bands(ax, x, observed, expected, marker="o", markersize=3)
    ax.axhline(threshold, color=RED, linewidth=1)
    set_log_scale(ax)
    style_axes(ax, y=quantity)
    add_legend(ax, entries, outside=True)


def _draw_values(points: GridPoints, column: str, values: Floats, ax: Axes) -> None:
    if len(points.coordinates) == 2:
        x, y = points.coordinates.values()
        markers = ax.scatter(x, y, c=values, cmap="viridis")
        ax.figure.colorbar(markers, ax=ax, label=format_label(column))
        style_axes(ax, *points.coordinates)
    else:
        x, order = _set_up_x_axis(points, ax)
        ax.plot(x, values[order], "o", color="black")
        style_axes(ax, y=column)
