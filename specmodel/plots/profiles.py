"""Likelihood scans and two-dimensional confidence sets."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from specmodel._utils.gaussian import compute_normal_tail
from specmodel.analyses.contour import ContourResult
from specmodel.analyses.interval import IntervalResult
from specmodel.analyses.plot_data import get_result_inputs, run_related_analysis
from specmodel.analyses.scan import ScanResult
from specmodel.plots.dispatch import create_views
from specmodel.plots.style import (
    BLUE,
    GUIDE_LINE_STYLE,
    SIGMA,
    STATISTIC_LABEL,
    View,
    add_legend,
    set_log_scale,
    style_axes,
)


@create_views.register(ScanResult)
def create_scan_views(scan: ScanResult) -> dict[str, View]:
    views = {"scan": View(partial(_draw_scan, scan), f"The profile likelihood of {scan.poi}.")}
    p_value_view = View(
        partial(_draw_local_p_value, scan), f"The local p-value against {scan.poi}."
    )
    return {"p_value": p_value_view, **views} if scan.local_p_value else views


@create_views.register(IntervalResult)
def create_interval_views(interval: IntervalResult) -> dict[str, View]:
    caption = f"The profile likelihood of {interval.poi}, and the interval."
    return {"scan": View(partial(_draw_interval, interval), caption)}


@create_views.register(ContourResult)
def create_contour_views(contour: ContourResult) -> dict[str, View]:
    caption = f"The {contour.cl:.1%} confidence set of {' and '.join(contour.poi)}."
    return {"contour": View(partial(_draw_contour, contour), caption, (5.6, 4.8))}


def _draw_scan(scan: ScanResult, ax: Axes) -> None:
    heights = np.array(scan.statistic)
    ax.plot(scan.values, heights, color="black")
    top = 1.05 * max(heights[np.isfinite(heights)].max(initial=0), 1.2)
    ax.set(xlim=(scan.values[0], scan.values[-1]), ylim=(0, top))
    _draw_sigma_lines(ax, {n: n**2 for n in (1, 2, 3, 5) if top / 40 < n**2 < top})
    style_axes(ax, scan.poi, STATISTIC_LABEL)


def _draw_local_p_value(scan: ScanResult, ax: Axes) -> None:
    p_values = np.array(scan.local_p_value, dtype=float).clip(1e-300)
    ax.plot(scan.values, p_values, color="black")
    set_log_scale(ax)
    bottom = min(np.nanmin(p_values) / 5, 0.01)
    ax.set(xlim=(scan.values[0], scan.values[-1]), ylim=(bottom, 1))
    _draw_sigma_lines(
        ax, {n: compute_normal_tail(n) for n in range(1, 9) if compute_normal_tail(n) > bottom}
    )
    style_axes(ax, scan.poi, "Local p-value")


def _draw_sigma_lines(ax: Axes, heights: dict[int, float]) -> None:
    for sigmas, height in heights.items():
        ax.axhline(height, **GUIDE_LINE_STYLE)
        transform = ax.get_yaxis_transform()
        ax.text(1.01, height, f"{sigmas}{SIGMA}", transform=transform, va="center", size="small")


def _draw_interval(interval: IntervalResult, ax: Axes) -> None:
    lower, upper, value = interval.lower, interval.upper, interval.value
    scan = run_related_analysis(interval, "scan", poi=interval.poi, **_compute_scan_range(interval))
    _draw_scan(scan, ax)
    for span in interval.spans:
        ends = np.clip(span, scan.values[0], scan.values[-1])
        band = ax.axvspan(*ends, color=BLUE, alpha=0.3, lw=0)
    end_labels = (f"{end:.4g}" if end is not None else "no end" for end in (lower, upper))
    best_fit_line = ax.axvline(value, color=BLUE, linewidth=1)
    entries = [
        (best_fit_line, f"Best fit: {value:.4g}"),
        (band, f"{interval.cl:.1%}: {' to '.join(end_labels)}"),
    ]
    if interval.method == "feldman-cousins":
        entries[1] = (band, f"{entries[1][1]} (Feldman-Cousins)")
    add_legend(ax, entries, loc="upper center", frameon=True, edgecolor="none")


def _compute_scan_range(interval: IntervalResult) -> dict[str, float]:
    """Return the interval extended by 80% of its width on each side, within the bounds."""
    likelihood = get_result_inputs(interval)[0]
    index = likelihood.index(interval.poi)
    positions = [end for end in (interval.lower, interval.value, interval.upper) if end is not None]
    margin = 0.8 * (positions[-1] - positions[0]) or max(abs(interval.value), 1.0)
    return {
        "lower": max(positions[0] - margin, likelihood.lower.item(index)),
        "upper": min(positions[-1] + margin, likelihood.upper.item(index)),
    }


def _draw_contour(contour: ContourResult, ax: Axes) -> None:
    lines = np.split(np.array(contour.points), np.cumsum(contour.lines)[:-1])
    outline = Path.make_compound_path(*(Path([*line, line[0]], closed=True) for line in lines))
    region = ax.add_patch(PathPatch(outline, facecolor=f"{BLUE}55", edgecolor=BLUE, lw=1.5))
    (best_fit_marker,) = ax.plot(*contour.value, "+", color="black", markersize=10)
    ax.margins(0.15)
    style_axes(ax, *contour.poi)
    add_legend(
        ax,
        [(best_fit_marker, "Best fit"), (region, f"{contour.cl:.1%} CL")],
        loc="upper right",
        ncols=2,
    )
