"""Stacked samples against the data, with an uncertainty band and a ratio panel."""

import re
from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from specmodel._utils.array_types import Floats
from specmodel.analyses.yields import ChannelYields, YieldsResult, compute_garwood_errors
from specmodel.plots.dispatch import create_views
from specmodel.plots.style import (
    GUIDE_LINE_STYLE,
    PALETTE,
    RED,
    LegendEntries,
    View,
    add_legend,
    add_lower_panel,
    format_label,
    get_nan_max,
    set_log_scale,
    style_axes,
)

STAGE_LABELS = {"postfit": "Post-fit", "prefit": "Pre-fit"}
MAX_SUMMARY_BINS = 40  # above this count, the summary plot has one bin per channel
MAX_ERROR_BARS = 400
MIN_VISIBLE_YIELD = 0.05  # an empty bin with a lower expected yield gets no data point
OTHER_SAMPLES_COLOR = "#d9dbde"
BACKGROUND_COLORS = [color for color in PALETTE if color != RED]
BAND_STYLE: dict[str, Any] = {"facecolor": "none", "edgecolor": "#444444", "hatch": "////", "lw": 0}
DATA_LABELS = {"fitted": "Data", "masked": "Data, not fitted", "asimov": "Asimov data"}


class Stack(NamedTuple):
    edges: Floats
    samples: Mapping[str, Floats]
    errors: Floats
    observed: Floats  # NaN where blind
    status: Floats  # each bin's `ChannelYields.data`


@create_views.register(YieldsResult)
def create_yields_views(result: YieldsResult) -> dict[str, View]:
    """Return `postfit` and `prefit` for all channels, and `STAGE:NAME` for each channel."""
    channels, colors, views = result.channels, assign_sample_colors(result), {}
    for stage, stage_label in STAGE_LABELS.items():
        if len(channels) > 1:
            caption = f"{stage_label} yields against the data, in all channels."
            size = (
                min(max(6.8 + 0.12 * len(channels), 7.4), 14.0),
                7.4 if len(channels) > 16 else 5.6,
            )
            views[stage] = View(partial(_draw_summary, channels, colors, stage), caption, size)
    for name, full_channel in channels.items():
        projections = {name: full_channel} | {
            f"{name}:{key}": projection for key, projection in full_channel.projections.items()
        }
        for (view_name, channel), (stage, stage_label) in product(
            projections.items(), STAGE_LABELS.items()
        ):
            draw = partial(_draw_channel, name, channel, colors, stage)
            caption = f"{stage_label} yields against the data in {name}."
            is_only_view = len(channels) == 1 and channel is full_channel
            is_supplementary = not is_only_view and (
                stage == "prefit" or len(channel.postfit.total.bins) == 1
            )
            views[stage if is_only_view else f"{stage}:{view_name}"] = View(
                draw, caption, (7.4, 4.8), is_supplementary
            )
    return views


def assign_sample_colors(result: YieldsResult) -> dict[str, str]:
    """Return colors by sample in stacking order. The smallest samples may get no color."""
    fractions: dict[str, float] = {}
    for channel in result.channels.values():
        for name, sample in channel.prefit.samples.items():
            fraction = abs(sample.value / (channel.prefit.total.value or 1.0))
            fractions[name] = fractions.get(name, 0.0) + fraction
    signals = {name for channel in result.channels.values() for name in channel.signal}
    ranked = sorted(fractions, key=lambda name: (name not in signals, -fractions[name]))
    palette = [RED, *BACKGROUND_COLORS] if signals else list(PALETTE)
    if len(signals) > len(PALETTE) // 2:  # reserve colors for the backgrounds
        ranked = [ranked[0], *sorted(ranked[1:], key=lambda name: -fractions[name])]
    colors = dict(zip(ranked, palette, strict=False))
    order = sorted(colors, key=lambda name: (name in signals, fractions[name]))
    return {name: colors[name] for name in order}


def _build_stack(channel: ChannelYields, stage: str, sum_bins: bool = False) -> Stack:
    prediction = getattr(channel, stage)
    errors = np.array([prediction.total.error] if sum_bins else prediction.total.bin_errors)
    counts = np.array(channel.observed or [np.nan] * len(prediction.total.bins))
    samples = {
        name: np.array(y.value if sum_bins else y.bins) for name, y in prediction.samples.items()
    }
    edges = np.array(channel.edges or np.arange(len(errors) + 1) - 0.5)
    observed = counts.sum(keepdims=True) if sum_bins else counts
    return Stack(edges, samples, errors, observed, np.full(len(errors), channel.data))


def _draw_channel(
    name: str, channel: ChannelYields, colors: Mapping[str, str], stage: str, ax: Axes
) -> None:
    stack = _build_stack(channel, stage)
    ratio_axes, bin_count = (
        _draw_stack(ax, stack, colors, channel.curves.get(stage)),
        len(stack.errors),
    )
    widths = np.diff(stack.edges)
    is_uniform = channel.edges and np.allclose(widths, widths[0])
    unit = "".join(re.findall(r"\[([^\[\]]{1,12})\]$", channel.axis or ""))
    style_axes(ax, y=f"Events / {widths[0]:.3g} {unit}".rstrip() if is_uniform else "Events / bin")
    style_axes(ax, title=f"{name}, {STAGE_LABELS[stage].lower()}")
    style_axes(
        ratio_axes, x=channel.axis or ("Bin" if bin_count > 1 and not channel.labels else None)
    )
    if channel.labels and bin_count <= MAX_SUMMARY_BINS:
        _set_tick_labels(ratio_axes, _compute_centers(stack.edges), channel.labels)
    elif not channel.edges:
        ratio_axes.locator_params("x", integer=True)
        if bin_count == 1:
            ratio_axes.set_xticks([])


def _draw_summary(
    channels: Mapping[str, ChannelYields], colors: Mapping[str, str], stage: str, ax: Axes
) -> None:
    sum_bins = (
        sum(len(channel.postfit.total.bins) for channel in channels.values()) > MAX_SUMMARY_BINS
    )
    stacks = [_build_stack(channel, stage, sum_bins) for channel in channels.values()]
    offsets = np.cumsum([0, *(len(stack.errors) for stack in stacks)])
    samples: dict[str, Floats] = {}
    for stack, start, end in zip(stacks, offsets, offsets[1:], strict=False):
        for name, values in stack.samples.items():
            samples.setdefault(name, np.zeros(offsets[-1]))[start:end] = values
    concatenated = (np.concatenate(arrays) for arrays in list(zip(*stacks, strict=True))[2:])
    ratio_axes = _draw_stack(
        ax, Stack(np.arange(offsets[-1] + 1.0), samples, *concatenated), colors
    )
    style_axes(ax, y="Events", title=STAGE_LABELS[stage])
    stride = len(channels) // 100 + 1  # more than 100 labels would overlap
    _set_tick_labels(ratio_axes, _compute_centers(offsets)[::stride], list(channels)[::stride])
    if offsets[-1] > len(channels):
        for panel in (ax, ratio_axes):
            panel.vlines(
                offsets[1:-1], 0, 1, transform=panel.get_xaxis_transform(), **GUIDE_LINE_STYLE
            )


def _set_tick_labels(ax: Axes, positions: Floats, names: Any) -> None:
    labels = [format_label(name) for name in names]
    needs_rotation = len(labels) * max(map(len, labels)) > 60
    rotation_style = {"rotation": 90 if len(labels) > 16 else 40, "ha": "right", "va": "center"}
    style: dict[str, Any] = rotation_style | {"rotation_mode": "anchor"} if needs_rotation else {}
    ax.set_xticks(positions, labels, fontsize="x-small" if len(labels) > 30 else "small", **style)
    ax.tick_params(axis="x", length=0)


def _draw_stack(
    ax: Axes, stack: Stack, colors: Mapping[str, str], curves: Mapping[str, Floats] | None = None
) -> Axes:
    """Draw `stack` and return the ratio axes. Unbinned `curves` replace the binned samples."""
    ratio_axes = add_lower_panel(ax)

    entries = _draw_layers(ax, stack.edges, curves or stack.samples, colors, bool(curves))
    total = np.sum(list(stack.samples.values()), axis=0)
    edges, band_center, errors = stack.edges, total, stack.errors
    if curves:
        band_center = np.sum(list(curves.values()), axis=0)
        edges = np.linspace(edges[0], edges[-1], len(band_center) + 1)
        errors = np.interp(_compute_centers(edges), _compute_centers(stack.edges), errors)
    band = _fill_steps(ax, edges, band_center - errors, band_center + errors, **BAND_STYLE)
    scale = np.where(total > 0, total, np.nan)
    _fill_steps(
        ratio_axes, stack.edges, 1 - stack.errors / scale, 1 + stack.errors / scale, **BAND_STYLE
    )
    ratio_axes.axhline(1, color="black", linewidth=0.8)
    points = _draw_data(ax, ratio_axes, stack, scale)
    entries = [*points, *entries[::-1], (band, "Uncertainty")]
    add_legend(ax, entries, outside=True)
    _set_axis_limits(ax, ratio_axes, stack, scale, band_center.max())
    if len(total) > MAX_ERROR_BARS:  # vector output would take megabytes
        for artist in (*ax.collections, *ax.lines, *ratio_axes.collections, *ratio_axes.lines):
            artist.set_rasterized(True)
    style_axes(ratio_axes)
    ratio_axes.set_ylabel("Data / model")
    return ratio_axes


def _compute_centers(edges: Floats) -> Floats:
    return (edges[:-1] + edges[1:]) / 2


def _fill_steps(ax: Axes, edges: Floats, low: Floats, high: Floats, **style: Any) -> Any:
    low, high = np.append(low, low[-1]), np.append(high, high[-1])
    return ax.fill_between(edges, low, high, step="post", **style)


def _draw_layers(
    ax: Axes,
    edges: Floats,
    samples: Mapping[str, Floats],
    colors: Mapping[str, str],
    is_smooth: bool,
) -> LegendEntries:
    """Stack the samples, and merge those without a color into one bottom layer."""
    other_samples = [values for name, values in samples.items() if name not in colors]
    layers = (
        [
            (
                f"{len(other_samples)} other{'s' * (len(other_samples) > 1)}",
                OTHER_SAMPLES_COLOR,
                np.sum(other_samples, 0),
            )
        ]
        if other_samples
        else []
    )
    layers += [
        (format_label(name, 30), colors[name], samples[name]) for name in colors if name in samples
    ]
    top, entries = np.zeros_like(layers[0][2]), []
    fine_edges = np.linspace(edges[0], edges[-1], len(top) + 1)
    for label, color, values in layers:
        fill_style = {"color": color, "alpha": 0.6 if is_smooth else 1.0, "linewidth": 0}
        entries.append(
            (
                _fill_steps(
                    ax, fine_edges if is_smooth else edges, top, top + values, **fill_style
                ),
                label,
            )
        )
        top = top + values
    if is_smooth:
        entries.append((ax.plot(_compute_centers(fine_edges), top, "k", linewidth=1)[0], "Model"))
    return entries


def _draw_data(ax: Axes, ratio_axes: Axes, stack: Stack, scale: Floats) -> LegendEntries:
    centers = _compute_centers(stack.edges)
    entries: LegendEntries = []
    is_visible = (stack.observed > 0) | (scale > MIN_VISIBLE_YIELD) | (len(centers) < 10)
    for status, label in DATA_LABELS.items():
        if not (mask := is_visible & (stack.status == status)).any():
            continue
        counts, omit_error_bars = stack.observed[mask], len(centers) > MAX_ERROR_BARS
        errors = None if omit_error_bars else compute_garwood_errors(counts)
        style: dict[str, Any] = {"fmt": "o", "color": "black", "elinewidth": 1}
        style["markersize"] = 1 if omit_error_bars else 4 if len(centers) < 60 else 2.5
        style["markerfacecolor"] = "white" if status == "masked" else "black"
        entries.append((ax.errorbar(centers[mask], counts, errors, **style), label))
        relative_errors = None if errors is None else errors / scale[mask]
        ratio_axes.errorbar(centers[mask], counts / scale[mask], relative_errors, **style)
    if (is_blind := stack.status == "blind").any():
        is_blind_edge = np.append(is_blind, False) | np.append(False, is_blind)
        heights = np.append(is_blind, is_blind[-1])
        fill_options: dict[str, Any] = {
            "where": is_blind_edge,
            "step": "post",
            "transform": ratio_axes.get_xaxis_transform(),
        }
        entries.append(
            (
                ratio_axes.fill_between(stack.edges, heights, color="#0002", lw=0, **fill_options),
                "Blind",
            )
        )
    return entries


def _set_axis_limits(ax: Axes, ratio_axes: Axes, stack: Stack, total: Floats, peak: float) -> None:
    ax.set_xlim(stack.edges[0], stack.edges[-1])
    data_upper = stack.observed + np.sqrt(stack.observed + 1) + 1
    top = max(get_nan_max([total + np.nan_to_num(stack.errors), data_upper]), peak, 1e-3)
    bottom = -get_nan_max(-total, -top)
    if top > 50 * max(bottom, MIN_VISIBLE_YIELD):
        set_log_scale(ax)
        ax.set_ylim(max(bottom / 10, min(MIN_VISIBLE_YIELD, top / 1e3)), top * 2)
    else:
        ax.set_ylim(0, 1.1 * top)
    deviations = np.abs([stack.observed - total, stack.errors]) + np.sqrt(
        stack.observed * [[1], [0]]
    )
    half_range = 1.2 * get_nan_max([*deviations, stack.errors] / total) or 0.5
    ratio_axes.set_ylim(max(1 - half_range, 0), 1 + min(half_range, 2.5))
    ratio_axes.locator_params("y", nbins=4)
