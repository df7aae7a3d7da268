"""Coverage curves, and the spread of estimates over toys."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from specmodel.analyses.coverage import CoveragePoint, CoverageResult
from specmodel.analyses.ensemble import EnsembleResult
from specmodel.plots.dispatch import create_views
from specmodel.plots.style import (
    BLUE,
    PALETTE,
    RED,
    LegendEntries,
    View,
    add_legend,
    draw_histogram,
    format_label,
    style_axes,
)

MAX_REPORT_PARAMETERS = 3


@create_views.register(CoverageResult)
def create_coverage_views(result: CoverageResult) -> dict[str, View]:
    caption = "How often the confidence set contains the true values."
    return {"coverage": View(partial(_draw_coverage, result), caption)}


@create_views.register(EnsembleResult)
def create_ensemble_views(result: EnsembleResult) -> dict[str, View]:
    views = {}
    likelihood = result.provenance and result.provenance.likelihood
    poi = likelihood.structure.poi if likelihood else ()
    ranked = sorted(result.parameters.items(), key=lambda item: item[0] not in poi)
    for index, (name, estimator) in enumerate(ranked):
        size, is_supplementary = (6.4, 4.4), index >= MAX_REPORT_PARAMETERS
        draw = partial(_draw_estimates, result, name)
        views[f"estimates:{name}"] = View(
            draw, f"Estimates of {name} in toys.", size, is_supplementary
        )
        if estimator.pull_mean is not None:
            draw = partial(_draw_pulls, result, name)
            views[f"pull:{name}"] = View(draw, f"Pulls of {name} in toys.", size, is_supplementary)
    return views


def _draw_coverage(result: CoverageResult, ax: Axes) -> None:
    """Plot against the parameter with the most values, with one line per value of the others."""
    value_counts = {name: len({p.at[name] for p in result.points}) for name in result.points[0].at}
    x_name = max(value_counts, key=value_counts.__getitem__, default="")
    other_names = [name for name, count in value_counts.items() if count > 1 and name != x_name]
    lines: dict[str, list[CoveragePoint]] = defaultdict(list)
    for point in sorted(result.points, key=lambda point: point.at.get(x_name, 0.0)):
        lines[", ".join(f"{name} = {point.at[name]:g}" for name in other_names)].append(point)
    entries: LegendEntries = []
    for index, (label, points) in enumerate(lines.items()):
        x, y, error = np.array(
            [(p.at.get(x_name, 0), p.coverage, p.coverage_error) for p in points]
        ).T
        line_style: dict[str, Any] = {
            "color": PALETTE[index % len(PALETTE)],
            "ms": 4 * (len(x) < 100),
            "lw": 1,
        }
        entries.append(
            (ax.errorbar(x, y, error, fmt="o-", **line_style), format_label(label) or "Coverage")
        )
    entries = entries if len(entries) <= len(PALETTE) else []
    minimum_line = ax.axhline(result.coverage, color="black", linestyle=":", linewidth=1)
    entries.append((minimum_line, f"{'Lowest: ' * (len(result.points) > 1)}{result.coverage:.4g}"))
    if result.cl:
        entries.append((ax.axhline(result.cl, color=RED, ls="--"), f"Nominal: {result.cl:.4g}"))
    ax.margins(y=0.15)
    if not x_name:
        ax.set_xticks([])
    style_axes(ax, x_name and f"True {x_name}", "Coverage")
    add_legend(ax, entries, outside=True)


def _draw_estimates(result: EnsembleResult, name: str, ax: Axes) -> None:
    estimator = result.parameters[name]
    toy_histogram = draw_histogram(ax, result.estimates[name], BLUE)
    true_value_line = ax.axvline(estimator.truth, color="black")
    style_axes(ax, f"Estimate of {name}", "Probability density")
    bias_label = f"Toys: bias {estimator.bias:.3g} ± {estimator.bias_error:.2g}"
    add_legend(
        ax,
        [(toy_histogram, bias_label), (true_value_line, f"True value: {estimator.truth:.4g}")],
        loc="upper right",
    )


def _draw_pulls(result: EnsembleResult, name: str, ax: Axes) -> None:
    estimator, x = result.parameters[name], np.linspace(-4, 4, 161)
    toy_histogram = draw_histogram(ax, result.pulls[name], BLUE)
    (normal,) = ax.plot(x, np.exp(-x * x / 2) / math.sqrt(2 * math.pi), "--", color="black")
    style_axes(ax, f"Pull of {name}", "Probability density")
    summary = f"Toys: mean {estimator.pull_mean:.3f}, width {estimator.pull_width or math.nan:.3f}"
    add_legend(ax, [(toy_histogram, summary), (normal, "Unit normal")], loc="upper right")
