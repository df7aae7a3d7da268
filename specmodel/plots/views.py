"""Finds the plots of a result, and draws one on axes or into a file."""

import io
import math
import os
from functools import partial
from importlib import import_module

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from specmodel._utils.files import write_atomically
from specmodel.errors import AnalysisError, UsageError, suggest_name
from specmodel.jobs.batch import Batch
from specmodel.plots.dispatch import create_views
from specmodel.plots.style import View, format_label, get_subplot_spec
from specmodel.results import Result

#: Importing one registers its plots. The slowest to import come last.
PLOT_MODULES = (
    "parameters",
    "exclusion",
    "profiles",
    "ensembles",
    "patchset",
    "selection",
    "posterior",
)
IMAGE_FORMATS = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "webp")
DOTS_PER_INCH = 150


def get_views(result: Result) -> dict[str, View]:
    """Return the plots by kind, the default first. Imports only as many plot modules as needed."""
    for module_name in PLOT_MODULES:
        if type(result) in create_views.registry:
            break
        import_module(f"specmodel.plots.{module_name}")
    return create_views(result)


def select_view(result: Result, kind: str | None) -> View:
    """Return the view named `kind`, or the default view if `kind` is None."""
    views = get_views(result)
    if not views:
        raise AnalysisError("this result has nothing to plot; its table contains all its values.")
    if kind is not None and kind not in views:
        remedy = suggest_name(kind, views) + f" It has {', '.join(list(views)[:12])}"
        raise UsageError(f"this result has no plot {kind!r}.{remedy}{', ...' * (len(views) > 12)}.")
    return views[kind or next(iter(views))]


def plot_result(result: Result, ax: Axes | None, kind: str | None) -> Axes:
    view = select_view(result, kind)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=view.size, layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise UsageError(f"plot takes matplotlib axes, not {ax!r}; name a plot with kind=.")
    view.draw(ax)
    return ax


def render_view(view: View, image_format: str) -> bytes:
    """Return the bytes of an image file. Uses neither a display nor pyplot's figure registry."""
    figure, image = Figure(view.size, layout="constrained"), io.BytesIO()
    view.draw(figure.add_subplot())
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(image_format)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "specmodel"}):
        figure.savefig(image, format=image_format, dpi=DOTS_PER_INCH, metadata=metadata)
    return image.getvalue()


def save_plot(result: Result, path: str, kind: str | None = None) -> None:
    suffix = os.path.splitext(path)[1][1:].lower() or "png"
    if suffix not in IMAGE_FORMATS:
        raise UsageError(f"cannot draw a .{suffix} file; use .png, .pdf or .svg.")
    write_atomically(path, render_view(select_view(result, kind), suffix))


@create_views.register(Batch)
def create_batch_views(batch: Batch) -> dict[str, View]:
    """Return a grid of each analysis's default plot, and single plots as NAME or NAME:KIND."""
    views_by_analysis = {
        name: views for name, result in batch.results.items() if (views := get_views(result))
    }
    default_views = {name: next(iter(views.values())) for name, views in views_by_analysis.items()}
    named_views = {
        f"{name}:{kind}": views_by_analysis[name][kind]
        for name in views_by_analysis
        for kind in views_by_analysis[name]
    }
    if len(default_views) < 2:
        return default_views | named_views
    column_count = math.ceil(math.sqrt(len(default_views) / 1.5))
    width, height = (max(view.size[i] for view in default_views.values()) for i in range(2))
    size = (column_count * width, math.ceil(len(default_views) / column_count) * height)
    grid = View(partial(_draw_grid, default_views, column_count), "Every analysis.", size)
    return {"all": grid} | default_views | named_views


def _draw_grid(views: dict[str, View], column_count: int, ax: Axes) -> None:
    grid = get_subplot_spec(ax).subgridspec(math.ceil(len(views) / column_count), column_count)
    ax.set_subplotspec(grid[0])
    for index, (name, view) in enumerate(views.items()):
        panel = ax.figure.add_subplot(grid[index]) if index else ax
        view.draw(panel)
        panel.set_title(format_label(name), loc="right", fontsize="medium", fontweight="bold")
