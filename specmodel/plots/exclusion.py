"""CLs along the parameter of interest, with its expected bands."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from specmodel.analyses.cls import ClsResult
from specmodel.analyses.limit import LimitResult
from specmodel.analyses.plot_data import compute_cls_curve
from specmodel.plots.dispatch import create_views
from specmodel.plots.distributions import FIGURE_SIZE, draw_statistic
from specmodel.plots.style import (
    ONE_SIGMA_BAND,
    RED,
    SIGMA,
    TWO_SIGMA_BAND,
    View,
    add_legend,
    style_axes,
)

DEFAULT_TEST_SIZE = 0.05
CURVE_POINT_COUNT = 200


@create_views.register(ClsResult)
def create_cls_views(result: ClsResult) -> dict[str, View]:
    views = {}
    if result.q is not None:
        distributions = {
            f"{result.poi} = {result.mu:g}": result.signal_distribution,
            "Background only": result.background_distribution,
        }
        annotation = f"CLs = {result.cls:.3g}"
        draw_distributions = partial(
            draw_statistic, distributions, result.q, "Signed q-tilde", annotation, None
        )
        caption = "q-tilde with and without signal; negative if the best fit is above the value."
        views["statistic"] = View(draw_distributions, caption, FIGURE_SIZE)
    if asymptotic := result if result.method == "asymptotic" else result.asymptotic:
        label = f"{'Asymptotic ' * bool(views)}CLs = {asymptotic.cls:.3g} at {result.mu:g}"
        draw = partial(_draw_curve, result, DEFAULT_TEST_SIZE, (result.mu, asymptotic.cls, label))
        caption = f"Asymptotic CLs against {result.poi}, observed and expected without signal."
        views["cls"] = View(draw, caption)
    return views


@create_views.register(LimitResult)
def create_limit_views(result: LimitResult) -> dict[str, View]:
    test_size = 1 - result.cl
    marker = (result.limit, test_size, f"{100 * result.cl:g}% limit: {result.limit:.4g}")
    draw = partial(_draw_curve, result, test_size, marker)
    return {"cls": View(draw, f"CLs against {result.poi}, observed and expected without signal.")}


def draw_bands(ax: Axes, x: Any, observed: Any, expected: Any, **line_style: Any) -> list[Any]:
    """Draw the observed line over the expected median and bands. Return the legend entries."""
    outer_band = ax.fill_between(x, expected[0], expected[4], color=TWO_SIGMA_BAND, lw=0)
    inner_band = ax.fill_between(x, expected[1], expected[3], color=ONE_SIGMA_BAND, lw=0)
    (median,) = ax.plot(x, expected[2], "--", color="black", linewidth=1.2)
    (line,) = ax.plot(x, observed, color="black", **line_style)
    ax.margins(x=0)
    bands = [(inner_band, f"Expected ±1{SIGMA}"), (outer_band, f"Expected ±2{SIGMA}")]
    return [(line, "Observed"), (median, "Expected"), *bands]


def _draw_curve(
    result: ClsResult | LimitResult, test_size: float, marker: tuple[float, float, str], ax: Axes
) -> None:
    if points := getattr(result, "points", None):  # the POI values at which toys were run
        values, observed, expected = zip(*sorted(points), strict=True)
        # CLs falls about exponentially, so its logarithm is interpolated. That does not hold
        # between 0 and the first tested value, so no curve is drawn there.
        grid = np.union1d(values, np.linspace(values[0], values[-1], CURVE_POINT_COUNT))
        curve, *band = (
            np.exp(np.interp(grid, values, np.log(np.maximum(row, 1e-300))))
            for row in (observed, *np.transpose(expected))
        )
        marked_indices = np.searchsorted(grid, values).tolist()
        entries = draw_bands(ax, grid, curve, band, marker=".", markevery=marked_indices)
    else:
        entries = draw_bands(ax, *compute_cls_curve(result, result.poi, test_size, marker[0]))
    ax.axhline(test_size, color=RED, linewidth=1)
    (point,) = ax.plot(*marker[:2], "o", color=RED, clip_on=False)
    ax.set_ylim(0, 1.05)
    style_axes(ax, result.poi, "CLs")
    add_legend(ax, [*entries, (point, marker[2])], loc="upper right")
