"""The axes of the histograms in one channel, and the check that they agree."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.bin_edges import compare_edges
from specmodel._utils.findings import format_number, format_repr


class Axis(NamedTuple):
    """A continuous axis has `edges`, and a discrete one has `labels`."""

    edges: NDArray[np.float64] | None = None
    labels: list[Any] | None = None


def read_axis(axis: Iterable[Any]) -> Axis:
    """Convert a UHI axis, whose items are pairs of edges or labels."""
    bins = list(axis)
    if bins and np.ndim(bins[0]) == 1:
        return Axis(edges=np.array([bins[0][0], *(upper for _, upper in bins)], dtype=float))
    return Axis(labels=bins)


def get_axis_names(axis: Any) -> set[str]:
    """Return any name and title of a hist, boost-histogram or uproot axis."""
    names = [getattr(axis, attribute, None) for attribute in ("name", "label", "metadata")]
    with suppress(AttributeError, KeyError):
        names.append(axis.member("fTitle"))
    return {str(name) for name in names if isinstance(name, str) and name}


def describe_axis_difference(axis: Axis, reference: Axis) -> str | None:
    """Return the first difference between two axes with equally many bins, or None."""
    if axis.labels is not None and reference.labels is not None:
        for label, expected in zip(axis.labels, reference.labels, strict=True):
            if label != expected:
                return (
                    f"it has the category {format_repr(label)} in place of {format_repr(expected)}"
                )
        return None
    if axis.edges is None or reference.edges is None:
        return "one has edges and the other has categories"
    for index in np.flatnonzero(~compare_edges(axis.edges, reference.edges)):
        edge, expected = axis.edges.item(index), reference.edges.item(index)
        return f"it has an edge at {format_number(edge)} in place of {format_number(expected)}"
    return None


def create_axis_fields(axes: Sequence[Axis]) -> dict[str, Any]:
    """Return a channel's `edges` or `labels`. Several axes and infinite edges give neither."""
    if len(axes) != 1:
        return {}
    edges, labels = axes[0]
    if edges is None:
        return {"labels": [str(label) for label in labels or ()]}
    return {"edges": edges.tolist()} if np.isfinite(edges).all() else {}
