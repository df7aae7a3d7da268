"""The axes on which data were recorded, and the check that a model has the same ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from specmodel._utils.arguments import convert_to_array, require_mapping
from specmodel._utils.bin_edges import compare_edges
from specmodel._utils.findings import format_number
from specmodel.errors import UsageError
from specmodel.likelihood.structure import ChannelInfo, Structure
from specmodel.likelihood.terms import TermData


def export_axes(structure: Structure, data: TermData) -> dict[str, dict[str, Any]]:
    """Return `Dataset.axes` for the channels that have data."""
    return {
        name: axes
        for name, channel in structure.channels.items()
        if channel.has_data(data) and (axes := _get_channel_axes(channel, data))
    }


def require_compatible_axes(name: str, channel: ChannelInfo, data: TermData, axes: Any) -> None:
    """Raise UsageError if values recorded on `axes` mean something else in channel `name`."""
    location = f"'axes' of channel {name!r}"
    require_mapping(axes, location, "'edges', 'labels' or 'ranges'")
    expected = _get_channel_axes(channel, data)
    describers: dict[str, Callable[[Any, Any, str], str | None]] = {
        "edges": _describe_edge_difference,
        "labels": _describe_label_difference,
        "ranges": _describe_range_difference,
    }
    for key, describe_difference in describers.items():
        if key in axes and key in expected:
            difference = describe_difference(axes[key], expected[key], f"{key!r} in {location}")
            if difference:
                raise UsageError(
                    f"channel {name!r} has {difference}; give both models the same {key}, or "
                    f"delete axes[{name!r}] from the data if the values apply as they are."
                )


def _get_channel_axes(channel: ChannelInfo, data: TermData) -> dict[str, Any]:
    if channel.external is not None:
        observables = data.external[channel.external].model.observables
        return {"ranges": {name: [item.min, item.max] for name, item in observables.items()}}
    declared = {"edges": channel.edges, "labels": channel.labels}
    return {key: list(values) for key, values in declared.items() if values}


def _describe_edge_difference(values: Any, expected: list[float], location: str) -> str | None:
    edges = convert_to_array(values, location)
    if edges.shape != (len(expected),):
        return f"{edges.size} edges in the data, but {len(expected)} in the model"
    for index in np.flatnonzero(~compare_edges(edges, np.array(expected))):
        return (
            f"edge {index} at {format_number(edges.item(index))} in the data, but at "
            f"{format_number(expected[index])} in the model"
        )
    return None


def _describe_label_difference(labels: Any, expected: list[str], location: str) -> str | None:
    """Only a label that both have, at different indices, shows that the bins differ."""
    if not isinstance(labels, list | tuple) or not all(isinstance(item, str) for item in labels):
        raise UsageError(f"{location} is not a list of strings; give one for each bin.")
    indices = {label: index for index, label in enumerate(expected)}
    for index, (label, expected_label) in enumerate(zip(labels, expected, strict=False)):
        if label != expected_label and label in indices:
            return f"bin {label!r} at index {index} in the data, but {indices[label]} in the model"
    return None


def _describe_range_difference(
    ranges: Any, expected: Mapping[str, list[float]], location: str
) -> str | None:
    """Data from a narrower range lack events. A wider one is checked event by event."""
    require_mapping(ranges, location, "observable")
    for name, (lower, upper) in expected.items():
        bounds = convert_to_array(ranges.get(name, [lower, upper]), location)
        if bounds.shape != (2,):
            raise UsageError(f"{location} has {bounds.size} values for {name!r}; give [min, max].")
        if not compare_edges(bounds.clip(lower, upper), np.array([lower, upper])).all():
            return (
                f"{name!r} from {format_number(bounds.item(0))} to "
                f"{format_number(bounds.item(1))} in the data, but from {format_number(lower)} to "
                f"{format_number(upper)} in the model"
            )
    return None
