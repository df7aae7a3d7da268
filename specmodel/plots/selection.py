"""The ROC curve, and the significance against the cut."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from specmodel.plots.dispatch import create_views
from specmodel.plots.style import (
    BLUE,
    GUIDE_LINE_STYLE,
    ORANGE,
    RED,
    View,
    add_legend,
    get_nan_max,
    get_subplot_spec,
    style_axes,
)
from specmodel.selection.result import SelectResult


@create_views.register(SelectResult)
def create_select_views(result: SelectResult) -> dict[str, View]:
    roc_caption, significance_caption = (
        "Power against size.",
        "Expected significance against the cut.",
    )
    return {
        "both": View(
            partial(_draw_roc_and_significance, result),
            f"{roc_caption} {significance_caption}",
            (11.0, 4.6),
        ),
        "roc": View(partial(_draw_roc, result), roc_caption, (5.4, 4.8), is_supplementary=True),
        "significance": View(
            partial(_draw_significance, result), significance_caption, is_supplementary=True
        ),
    }


def _draw_roc_and_significance(result: SelectResult, ax: Axes) -> None:
    grid = get_subplot_spec(ax).subgridspec(1, 2, width_ratios=(4, 5))
    ax.set_subplotspec(grid[0])
    _draw_roc(result, ax)
    _draw_significance(result, ax.figure.add_subplot(grid[1]))


def _draw_roc(result: SelectResult, ax: Axes) -> None:
    curve, best = result.curve, result.best
    ax.plot([0, 1], [0, 1], **GUIDE_LINE_STYLE)
    ax.plot([0, *curve.size], [0, *curve.power], color=BLUE, label=f"Area: {result.auc:.4f}")
    ax.plot(best.size, best.power, "o", color=RED, label="Best cut", clip_on=False)
    if cut := result.at_size:
        label = f"Size {cut.size:.3g}: power {cut.power:.3g}"
        ax.plot(cut.size, cut.power, "s", color="black", mfc="none", label=label, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    style_axes(ax, "Size (background efficiency)", "Power (signal efficiency)")
    add_legend(ax, loc="lower right")


def _draw_significance(result: SelectResult, ax: Axes) -> None:
    curve, best = result.curve, result.best
    z, s_over_sqrt_b = (np.array(values, dtype=float) for values in (curve.z, curve.s_over_sqrt_b))
    # A cut between two discriminant values selects the same events as a cut at the higher value.
    ax.plot(
        curve.cut,
        z,
        color=BLUE,
        drawstyle=(draw_style := _choose_draw_style(curve.cut)),
        label="Expected Z",
    )
    ax.plot(curve.cut, s_over_sqrt_b, "--", color=ORANGE, drawstyle=draw_style, label="s / √b")
    ax.axhline(
        result.z_whole, label=f"Whole discriminant: {result.z_whole:.3g}", **GUIDE_LINE_STYLE
    )
    ax.plot(best.cut, best.z, "o", color=RED, label=f"Best cut, {best.cut:.4g}: {best.z:.3g}")
    ax.set_ylim(0, 1.4 * max(result.z_whole, min(get_nan_max(s_over_sqrt_b), 2 * best.z)) or 1)
    style_axes(ax, f"Cut on {result.discriminant}", "Significance")
    add_legend(ax, loc="upper left", ncols=2)


def _choose_draw_style(cuts: tuple[float, ...]) -> str:
    return "steps-post" if len(cuts) < 50 else "default"
