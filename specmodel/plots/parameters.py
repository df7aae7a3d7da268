"""Pulls, the ranking, the breakdown of an uncertainty, and correlations."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from specmodel.analyses.fit import MAX_CORRELATION_SIZE, FitResult
from specmodel.analyses.impacts import ImpactsResult
from specmodel.analyses.plot_data import (
    compute_fit_pulls,
    get_result_inputs,
    run_related_analysis,
    select_strongest_correlations,
)
from specmodel.diagnostics.pulls import Pull
from specmodel.plots import style
from specmodel.plots.dispatch import create_views
from specmodel.plots.stack import create_yields_views
from specmodel.plots.style import (
    BLUE,
    GUIDE_LINE_STYLE,
    ORANGE,
    View,
    add_legend,
    format_label,
    style_axes,
)

PULLS_PER_PAGE = 40
IMPACTS_PER_PAGE = 20
MAX_REPORT_PAGES = 2
PULL_LABEL = "(fit \N{MINUS SIGN} pre-fit value) / pre-fit error"


@create_views.register(FitResult)
def create_fit_views(fit: FitResult) -> dict[str, View]:
    """Return plots of the data with the fitted model, the pulls and the correlations."""
    views: dict[str, View] = {}
    estimated_count = sum(bool(estimate.error) for estimate in fit.parameters.values())
    if get_result_inputs(fit)[0].structure.channels:
        views |= create_yields_views(run_related_analysis(fit, "yields"))
    views |= create_pull_views(compute_fit_pulls(fit))
    if estimated_count > 1:
        side_length = 4.0 + 0.25 * min(estimated_count, MAX_CORRELATION_SIZE)
        caption = (
            f"{'The strongest' if estimated_count > MAX_CORRELATION_SIZE else 'The'} correlations."
        )
        views["correlations"] = View(
            partial(_draw_correlations, fit), caption, (side_length + 1, side_length)
        )
    return views


@create_views.register(ImpactsResult)
def create_impacts_views(result: ImpactsResult) -> dict[str, View]:
    caption = f"The parameters that shift {result.poi} most, with their pulls."
    draw_ranking = partial(_draw_ranking, result)
    views = _paginate_views(
        "ranking", list(result.parameters), IMPACTS_PER_PAGE, draw_ranking, caption, 1
    )
    caption = f"The uncertainty of {result.poi}, by group."
    size = (6.4, 2.0 + 0.3 * len(result.uncertainty.groups))
    views["breakdown"] = View(partial(_draw_breakdown, result), caption, size)
    return views | create_pull_views(result.parameters)


def create_pull_views(pulls: Mapping[str, Pull]) -> dict[str, View]:
    """Return pages of pulls, sorted by name if one page suffices, else by pull and constraint."""
    names = sorted(name for name, pull in pulls.items() if pull.pull is not None)
    if len(names) > PULLS_PER_PAGE:
        names.sort(key=lambda n: -abs(pulls[n].pull or 0) - abs(1 - (pulls[n].constraint or 1)))
    caption = "Pulls and constraints."
    draw = partial(_draw_pulls, pulls)
    return _paginate_views("pulls", names, PULLS_PER_PAGE, draw, caption, MAX_REPORT_PAGES)


def _paginate_views(
    kind: str,
    names: list[str],
    page_size: int,
    draw: Callable[..., None],
    caption: str,
    report_page_count: int,
) -> dict[str, View]:
    """Split `names` into views keyed KIND, KIND:2, ...; reports show `report_page_count` pages."""
    views = {}
    for page, start in enumerate(range(0, len(names), page_size), 1):
        page_names = names[start : start + page_size]
        page_label = f"{start + 1} to {start + len(page_names)} of {len(names)}" * (
            len(names) > page_size
        )
        size = (7.6, 1.6 + len(page_names) * (0.17 if page_size == PULLS_PER_PAGE else 0.24))
        view = View(partial(draw, page_names, page_label), caption, size, page > report_page_count)
        views[kind if page == 1 else f"{kind}:{page}"] = view
    return views


def _label_rows(ax: Axes, names: Sequence[str]) -> Any:
    """Label the y axis with `names` from top to bottom, and return the row positions."""
    rows = np.arange(len(names))
    ax.set_yticks(rows, [format_label(name) for name in names], fontsize="small")
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0, right=False)
    return rows


def _collect_attribute(entries: Sequence[Any], key: str) -> Any:
    return np.array([getattr(entry, key) for entry in entries], dtype=float)


def _draw_pull_points(ax: Axes, pulls: Sequence[Pull]) -> Any:
    values, errors = (
        _collect_attribute(pulls, "pull"),
        np.nan_to_num(_collect_attribute(pulls, "constraint")),
    )
    x_limit = style.get_nan_max(np.abs(values) + errors, 2.3)
    ax.set_xlim(-1.1 * x_limit, 1.1 * x_limit)
    return ax.errorbar(values, range(len(pulls)), xerr=errors, fmt="o", color="black", ms=4, lw=1)


def _draw_pulls(pulls: Mapping[str, Pull], names: list[str], page_label: str, ax: Axes) -> None:
    ax.axvspan(-2, 2, color=style.TWO_SIGMA_BAND, alpha=0.7, lw=0)
    ax.axvspan(-1, 1, color=style.ONE_SIGMA_BAND, alpha=0.7, lw=0)
    ax.axvline(0, color="black", linestyle=":", linewidth=0.8)
    _draw_pull_points(ax, [pulls[name] for name in names])
    style_axes(ax, x=PULL_LABEL, title=page_label and f"Most pulled or constrained: {page_label}")
    _label_rows(ax, names)


def _draw_ranking(result: ImpactsResult, names: list[str], page_label: str, ax: Axes) -> None:
    """Draw the impacts on `ax`, and the pulls on twin axes with the x axis at the top."""
    impacts, entries, x_limit = [result.parameters[name] for name in names], [], 0.0
    rows = _label_rows(ax, names)
    for stage, stage_label in (("prefit", "Pre-fit"), ("postfit", "Post-fit")):
        for side, sign, color in (("up", "+", BLUE), ("down", "\N{MINUS SIGN}", ORANGE)):
            shifts = np.nan_to_num(_collect_attribute(impacts, f"{stage}_{side}"))
            bar_style = {"fill": False, "ec": color} if stage == "prefit" else {"color": color}
            # A narrower bar on top keeps both visible when the shifts have the same sign.
            bars = ax.barh(rows, shifts, 0.76 if side == "up" else 0.56, lw=1, **bar_style)
            entries.append((bars, f"{stage_label} {sign}1{style.SIGMA}"))
            x_limit = max(x_limit, np.abs(shifts).max())
    ax.set_xlim(-1.1 * x_limit or -1, 1.1 * x_limit or 1)
    ax.locator_params("x", nbins=7)
    style_axes(ax, x=f"Shift of {result.poi}" + f" (ranks {page_label})" * bool(page_label))
    ax.tick_params(top=False, right=False)
    pull_axes: Any = ax.twiny()
    pull_axes.vlines([-1, 0, 1], -0.5, len(names), **GUIDE_LINE_STYLE)
    entries.append((_draw_pull_points(pull_axes, impacts), "Pull"))
    pull_axes.set_xlabel(PULL_LABEL, loc="right")
    pull_axes.tick_params(direction="in")
    for row, impact in enumerate(impacts):
        if impact.pull is None:
            note = f"free: {impact.value:.5g}" + (f" ± {impact.error:.3g}" if impact.error else "")
            pull_axes.text(
                0.01, row, note, transform=pull_axes.get_yaxis_transform(), va="center", size=7
            )
    add_legend(ax, entries, outside=True)


def _draw_breakdown(result: ImpactsResult, ax: Axes) -> None:
    totals = [
        (key, getattr(result.uncertainty, key)) for key in ("total", "statistical", "systematic")
    ]
    names, uncertainties = zip(*totals, *result.uncertainty.groups.items(), strict=True)
    down, up = (
        np.nan_to_num(_collect_attribute(uncertainties, side), posinf=0.0)
        for side in ("down", "up")
    )
    colors = [BLUE] * len(totals) + [ORANGE] * (len(uncertainties) - len(totals))
    ax.use_sticky_edges = False
    style_axes(ax, x=f"Uncertainty of {result.poi}")
    ax.barh(_label_rows(ax, names), down + up, 0.6, left=-down, color=colors)
    ax.axvline(0, color="black", linewidth=0.8)


def _draw_correlations(fit: FitResult, ax: Axes) -> None:
    names, matrix = select_strongest_correlations(fit)
    positions = np.arange(len(names))
    mesh = ax.pcolormesh(positions, positions, matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    _label_rows(ax, names)
    rotation_style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(
        positions, [format_label(name) for name in names], fontsize="small", **rotation_style
    )
    ax.tick_params(length=0)
    ax.figure.colorbar(mesh, ax=ax, label="Correlation", aspect=30)
    font_size, min_correlation = (9, 0.0) if len(names) <= 10 else (6.5, 0.1)
    for row, column in np.argwhere(
        (np.abs(matrix) >= min_correlation) & (len(names) <= 25)
    ).tolist():
        value = matrix[row, column]
        label = "1" if row == column else f"{value:.2f}"
        label = label.replace("0.", ".") if min_correlation else label
        color = "white" if abs(value) > 0.6 else "black"
        ax.text(
            column, row, label, ha="center", va="center", size=font_size, c=color, in_layout=False
        )
