"""Colors, labels and axes helpers that all plots share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec, SubplotSpec
from matplotlib.ticker import FuncFormatter, NullFormatter

from specmodel._utils.text import escape_unprintable

#: matplotlib's `petroff10` sequence, which stays distinct under colour-vision deficiency.
PALETTE = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
BLUE, ORANGE, RED, GRAY = PALETTE[:4]
#: The conventional green and yellow, which also differ in lightness.
ONE_SIGMA_BAND, TWO_SIGMA_BAND = "#6f9f58", "#ffdf7f"
GUIDE_LINE_STYLE: dict[str, Any] = {"color": "#717581", "linewidth": 0.8, "linestyle": ":"}
MAX_LABEL_LENGTH = 44
STATISTIC_LABEL = "\N{MINUS SIGN}2 ln \N{GREEK SMALL LETTER LAMDA}"
SIGMA = "\N{GREEK SMALL LETTER SIGMA}"

_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class View(NamedTuple):
    """One plot of a result, not yet drawn."""

    draw: Callable[[Axes], object]
    caption: str
    size: tuple[float, float] = (6.4, 4.4)  # inches
    is_supplementary: bool = False  # omitted from reports


#: Pairs of an artist and its legend label.
LegendEntries = list[tuple[Any, str]]


def format_label(name: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Escape math syntax in `name`, and elide its middle if it is longer than `max_length`."""
    name = escape_unprintable(name)
    if len(name) > max_length:
        name = f"{name[: max_length // 2]}…{name[len(name) - max_length // 2 + 1 :]}"
    return name.replace("$", r"\$")


def style_axes(
    ax: Axes, x: str | None = None, y: str | None = None, title: str | None = None
) -> None:
    """Put inward ticks on all four sides, and set the given axis labels and title."""
    ax.tick_params(which="both", direction="in", top=True, right=True)
    if x:
        ax.set_xlabel(format_label(x, 80), loc="right")
    if y:
        ax.set_ylabel(format_label(y, 60), loc="top")
    if title:
        ax.set_title(format_label(title, 80), loc="left", fontsize="medium", y=1.0)


def add_legend(
    ax: Axes, entries: Sequence[tuple[Any, str]] = (), outside: bool = False, **legend_options: Any
) -> None:
    """Add a legend. Labels in explicit `entries` may start with an underscore."""
    handles, labels = zip(*entries, strict=True) if entries else ax.get_legend_handles_labels()
    if outside:
        legend_options |= {"loc": "upper left", "bbox_to_anchor": (1.0, 1.0)}
    legend_options.setdefault("frameon", False)
    ax.legend(handles, labels, fontsize="small", **legend_options)


def set_log_scale(ax: Axes, axis_name: str = "y") -> None:
    """Set a log scale with plain-text labels, since loading mathtext is slower than a plot."""
    getattr(ax, f"set_{axis_name}scale")("log")
    axis = getattr(ax, f"{axis_name}axis")
    axis.set_major_formatter(FuncFormatter(_format_power_of_ten))
    axis.set_minor_formatter(NullFormatter())


def _format_power_of_ten(value: float, _: object) -> str:
    if 0.01 <= value <= 100:
        return f"{value:g}"
    return "10" + str(round(math.log10(value))).translate(_SUPERSCRIPT)


def get_nan_max(values: Any, initial: float = 0.0) -> float:
    """Return the maximum of `initial` and `values`, ignoring NaN."""
    return float(np.fmax.reduce(values, axis=None, initial=initial))


def create_fill_style(color: str) -> dict[str, Any]:
    """Return matplotlib keywords for a translucent filled histogram."""
    return {"fill": True, "facecolor": f"{color}55", "edgecolor": color, "linewidth": 1.2}


def compute_bin_edges(values: Any, bin_count: int) -> Any:
    """Return uniform bin edges that cover the central 99.9% of `values`."""
    low, high = np.quantile(values, [5e-4, 1 - 5e-4]) if len(values) else (0.0, 0.0)
    return np.histogram_bin_edges([low, high], bin_count)


def draw_histogram(ax: Axes, values: Any, color: str, bin_count: int = 50) -> Any:
    """Draw the density of the finite `values`, and leave space above it for a legend."""
    values = values[np.isfinite(values)]
    edges = compute_bin_edges(values, min(bin_count, 5 + math.isqrt(len(values))))
    heights = np.histogram(values, edges)[0] / np.diff(edges) / max(len(values), 1)
    ax.set_ylim(0, 1.3 * heights.max() or 1)
    return ax.stairs(heights, edges, **create_fill_style(color))


def get_subplot_spec(ax: Axes) -> SubplotSpec:
    """Return the region of the figure that `ax` occupies, for subdivision into panels."""
    left, bottom, right, top = ax.get_position().extents
    return ax.get_subplotspec() or GridSpec(1, 1, None, left, bottom, right, top)[0]


def add_lower_panel(ax: Axes) -> Axes:
    """Split off the bottom quarter of `ax` as new axes that share its x axis."""
    grid = get_subplot_spec(ax).subgridspec(2, 1, height_ratios=(3, 1), hspace=0.03)
    ax.set_subplotspec(grid[0])
    ax.tick_params(labelbottom=False)
    return ax.figure.add_subplot(grid[1], sharex=ax)
