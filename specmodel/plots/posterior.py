"""Marginal posteriors, corner plots, chains, and the probabilities of hypotheses."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
lazy from scipy.ndimage import gaussian_filter

from specmodel.analyses.compare import CompareResult
from specmodel.analyses.posterior import PosteriorResult
from specmodel.plots import style
from specmodel.plots.dispatch import create_views
from specmodel.plots.style import (
    BLUE,
    GRAY,
    PALETTE,
    RED,
    View,
    add_legend,
    draw_histogram,
    format_label,
    style_axes,
)

MAX_CORNER_PARAMETERS = 5
MAX_TRACE_POINTS = 1000
CORNER_BINS = 40
CREDIBLE_LEVELS = (0.9545, 0.6827)


@create_views.register(PosteriorResult)
def create_posterior_views(result: PosteriorResult) -> dict[str, View]:
    names = sorted(result.parameters, key=lambda name: name not in result.poi)
    views = {}
    if names:
        views["posterior"] = View(
            partial(_draw_marginal, result, names[0]), f"The posterior of {names[0]}."
        )
    if len(corner_names := _select_corner_parameters(result, names)) > 1:
        caption = "Posteriors alone and in pairs, with regions that hold 68% and 95%."
        side_length = 2.4 + 1.2 * len(corner_names)
        views["corner"] = View(
            partial(_draw_corner, result, corner_names), caption, (side_length, side_length)
        )
    for name in names:
        is_supplementary = name == names[0] or name not in result.poi
        draw = partial(_draw_marginal, result, name)
        views[f"posterior:{name}"] = View(
            draw, f"The posterior of {name}.", is_supplementary=is_supplementary
        )
        draw = partial(_draw_chains, result, name)
        views[f"chains:{name}"] = View(
            draw, f"The chains of {name}.", is_supplementary=name != names[0]
        )
    return views


@create_views.register(CompareResult)
def create_compare_views(result: CompareResult) -> dict[str, View]:
    caption = "The probability of each hypothesis, before and after the data."
    size = (6.4, 1.8 + 0.5 * len(result.posterior))
    return {"hypotheses": View(partial(_draw_hypotheses, result), caption, size)}


def _select_corner_parameters(result: PosteriorResult, names: list[str]) -> list[str]:
    """Return the parameters of interest, then the parameters most correlated with the first."""
    correlations = result.correlations.get(names[0], {}) if names else {}
    ranked = sorted(names, key=lambda n: (n not in result.poi, -abs(correlations.get(n) or 0.0)))
    return ranked[:MAX_CORNER_PARAMETERS]


def _draw_marginal(result: PosteriorResult, name: str, ax: Axes) -> None:
    summary = result.parameters[name]
    curve = draw_histogram(ax, result.draws[name].ravel(), BLUE)
    curve.set_facecolor("none")
    heights, edges, _ = curve.get_data()
    interval_patch = ax.stairs(
        heights, edges.clip(summary.lower, summary.upper), fill=True, color=f"{BLUE}66"
    )
    interval_label = f"Central {result.cl:.1%}: {summary.lower:.4g} to {summary.upper:.4g}"
    entries = [
        (ax.axvline(summary.median, 0, 0.78, color="black"), f"Median: {summary.median:.4g}"),
        (interval_patch, interval_label),
    ]
    if name in result.poi:
        limit_line = ax.axvline(summary.upper_limit, 0, 0.78, color=RED, linestyle="--")
        entries.append((limit_line, f"95% upper limit: {summary.upper_limit:.4g}"))
    style_axes(ax, name, "Posterior density")
    add_legend(ax, entries, loc="upper right")


def _draw_chains(result: PosteriorResult, name: str, ax: Axes) -> None:
    chains, summary = result.draws[name], result.parameters[name]
    steps = np.arange(0, chains.shape[1], chains.shape[1] // MAX_TRACE_POINTS + 1)
    for chain, color in zip(chains, PALETTE, strict=False):
        ax.plot(steps, chain[steps], color=color, linewidth=0.5, alpha=0.8)
    ax.margins(x=0)
    style_axes(ax, "Draw", name, f"R-hat {summary.r_hat:.3f}, effective size {summary.ess:.0f}")


def _draw_corner(result: PosteriorResult, names: list[str], ax: Axes) -> None:
    parameter_count = len(names)
    grid = style.get_subplot_spec(ax).subgridspec(
        parameter_count, parameter_count, wspace=0, hspace=0
    )
    ax.set_subplotspec(grid[0, 0])
    draws = [result.draws[name].ravel() for name in names]
    edges = [style.compute_bin_edges(values, CORNER_BINS) for values in draws]
    for row, column in np.transpose(np.tril_indices(parameter_count)).tolist():
        panel = ax.figure.add_subplot(grid[row, column]) if row else ax
        if row == column:
            draw_histogram(panel, draws[row], BLUE, CORNER_BINS)
            panel.set_yticks([])
        else:
            _draw_regions(panel, draws[column], draws[row], (edges[column], edges[row]))
        panel.set_xlim(edges[column][[0, -1]])
        panel.locator_params(nbins=3)
        panel.tick_params(direction="in", labelsize="small")
        panel.tick_params(labelbottom=row == parameter_count - 1, labelleft=column == 0)
        if row == parameter_count - 1:
            panel.set_xlabel(format_label(names[column], 22), fontsize="small")
        if row and not column:
            panel.set_ylabel(format_label(names[row], 22), fontsize="small")


def _draw_regions(ax: Axes, x: Any, y: Any, edges: tuple[Any, Any]) -> None:
    """Fill the highest-density regions of the smoothed histogram of `x` and `y`."""
    counts = gaussian_filter(np.histogram2d(x, y, edges)[0].T, 4.5 * len(x) ** (-1 / 6))
    sorted_counts = np.sort(counts, axis=None)[::-1]
    indices = np.searchsorted(sorted_counts.cumsum(), np.multiply(CREDIBLE_LEVELS, len(x)))
    centers = [(axis_edges[:-1] + axis_edges[1:]) / 2 for axis_edges in edges]
    for level, alpha_hex in zip(
        sorted_counts[indices.clip(max=len(sorted_counts) - 1)], ("55", "cc"), strict=True
    ):
        ax.contourf(*centers, counts, [level, 2 * sorted_counts[0] + 1], colors=BLUE + alpha_hex)


def _draw_hypotheses(result: CompareResult, ax: Axes) -> None:
    names, rows = list(result.posterior), np.arange(len(result.posterior))
    priors = [result.hypotheses[name].prior for name in names]
    for offset, label, values, color in (
        (-0.2, "Prior", priors, GRAY),
        (0.2, "Posterior", list(result.posterior.values()), BLUE),
    ):
        bars = ax.barh(rows + offset, values, 0.38, color=color, label=label)
        ax.bar_label(bars, fmt="%.4g", padding=3, fontsize="small")
    ax.set_yticks(rows, map(format_label, names))
    ax.set(xlim=(0, 1.18), ylim=(len(names) - 0.5, -0.5), xticks=np.linspace(0, 1, 6))
    style_axes(ax, "Probability", title=f"Bayes factor: {result.bayes_factor:.4g}")
    add_legend(ax, outside=True)
