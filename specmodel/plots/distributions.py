"""Distributions of test statistics, with the observed value."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from specmodel.analyses.gof import GofResult
from specmodel.analyses.significance import SignificanceResult
from specmodel.analyses.test import HypothesisTestResult
from specmodel.plots.dispatch import create_views
from specmodel.plots.style import (
    BLUE,
    ORANGE,
    LegendEntries,
    View,
    add_legend,
    create_fill_style,
    format_label,
    set_log_scale,
    style_axes,
)

FIGURE_SIZE = (7.6, 4.4)
BIN_COUNT = 50
TAIL_FRACTION = 1e-4  # the probability that the x range may exclude on each side


class AsymptoticDistribution(NamedTuple):
    """A chi-squared density. `weight` is its weight in the distribution of the statistic."""

    dof: int
    weight: float = 1.0
    label: str = "Asymptotic"


@create_views.register(SignificanceResult)
def create_significance_views(result: Any) -> dict[str, View]:
    annotation = f"p = {result.p_value:.3g}, Z = {result.z:.3g}"
    distributions = {"Background only": result.distribution} if result.distribution else {}
    asymptotic: AsymptoticDistribution | None = AsymptoticDistribution(1, 0.5)
    if result.local_z is not None:  # the look-elsewhere effect invalidates the chi-squared form
        asymptotic, annotation = (
            None if distributions else AsymptoticDistribution(1, 0.5, "Without the search"),
            f"Global {annotation}",
        )
    draw = partial(draw_statistic, distributions, result.q0, "q₀", annotation, asymptotic)
    return {
        "statistic": View(
            draw, "The discovery statistic without signal, and its value.", FIGURE_SIZE
        )
    }


@create_views.register(HypothesisTestResult)
def create_hypothesis_test_views(result: Any) -> dict[str, View]:
    distributions = {
        result.null: result.null_distribution,
        result.alternative: result.alternative_distribution,
    }
    annotation = f"p = {result.p_value:.3g}, power {result.power:.3g}"
    draw = partial(
        draw_statistic, distributions, result.observed, "Test statistic", annotation, None
    )
    return {
        "statistic": View(
            draw, "The test statistic under both hypotheses, and its value.", FIGURE_SIZE
        )
    }


@create_views.register(GofResult)
def create_gof_views(result: Any) -> dict[str, View]:
    distributions = {"Toys": result.distribution} if result.distribution else {}
    asymptotic = AsymptoticDistribution(result.dof) if (result.dof or 0) > 0 else None
    label, annotation = f"Statistic ({result.test})", f"p = {result.p_value:.3g}"
    draw = partial(draw_statistic, distributions, result.statistic, label, annotation, asymptotic)
    return {
        "statistic": View(draw, "The goodness-of-fit statistic if the model is right.", FIGURE_SIZE)
    }


def draw_statistic(
    distributions: Mapping[str, Any],
    observed: float,
    label: str,
    annotation: str,
    asymptotic: AsymptoticDistribution | None,
    ax: Axes,
) -> None:
    """Draw toy distributions, any asymptotic density, and the `observed` value on a log scale."""
    x_extremes = [observed] if math.isfinite(observed) else []
    for distribution in distributions.values():
        finite_values = distribution.values[np.isfinite(distribution.values)]
        quantiles = [
            distribution.get_upper_quantile(1 - TAIL_FRACTION),
            distribution.get_upper_quantile(TAIL_FRACTION),
        ]
        x_extremes += (
            np.clip(quantiles, finite_values.min(), finite_values.max()).tolist()
            if finite_values.size
            else []
        )
    if asymptotic:
        sigma = math.sqrt(2 * asymptotic.dof)
        x_extremes += [max(asymptotic.dof - 4 * sigma, 0), asymptotic.dof + 5 * sigma]
    low, high = min(x_extremes, default=0.0), max(x_extremes, default=1.0)
    edges = np.linspace(low, high + 0.05 * (high - low or 1.0), BIN_COUNT + 1)
    entries: LegendEntries = []
    heights = []
    for (name, distribution), color in zip(distributions.items(), (BLUE, ORANGE), strict=False):
        heights.append(np.array(distribution.compute_histogram(edges)) / np.diff(edges))
        entries.append(
            (ax.stairs(heights[-1], edges, **create_fill_style(color)), format_label(name))
        )
    if asymptotic:
        x = np.linspace(edges[0], edges[-1], 400)[2:]
        heights.append(asymptotic.weight * _compute_chi2_density(x, asymptotic.dof))
        entries.append((ax.plot(x, heights[-1], "--", color="black", lw=1.2)[0], asymptotic.label))
    line = ax.axvline(min(max(observed, edges[0]), edges[-1]), color="black", linewidth=2)
    entries.append((line, f"Observed: {observed:.4g}\n{annotation}"))
    # The y range extends below the density at the observed value, but excludes the far tails.
    all_heights = np.concatenate(heights)
    tail_probabilities = [
        distribution.estimate_tail(observed).value for distribution in distributions.values()
    ]
    min_density = min(
        [TAIL_FRACTION, *tail_probabilities]
        if tail_probabilities
        else [TAIL_FRACTION, heights[-1][-1]]
    ) / (edges[-1] - edges[0])
    set_log_scale(ax)
    ax.set(
        xlim=edges[[0, -1]],
        ylim=(max(all_heights[all_heights > 0].min() / 2, min_density / 10), 3 * all_heights.max()),
    )
    style_axes(ax, label, "Probability density")
    add_legend(ax, entries, outside=True)


def _compute_chi2_density(x: Any, dof: int) -> Any:
    return np.exp((dof / 2 - 1) * np.log(x / 2) - x / 2 - math.lgamma(dof / 2)) / 2
