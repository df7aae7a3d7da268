"""Conversion of arrays and UHI histograms to flat lists of bin contents."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.findings import format_count, format_repr
from specmodel.editing.binning import (
    Axis,
    create_axis_fields,
    describe_axis_difference,
    get_axis_names,
    read_axis,
)
from specmodel.errors import UsageError

#: Underflow and overflow below this fraction of a histogram are rounding errors.
_FLOW_TOLERANCE = 1e-6
_MAX_LISTED_HISTOGRAMS = 5


class BinContents(NamedTuple):
    values: NDArray[np.float64]
    #: A UHI histogram's `variances` method; None for an array.
    get_variances: Callable[[], Any] | None = None


class HistogramReader:
    """Reads the histograms of one channel, and checks that their binnings agree.

    A `label` names a histogram in messages, as in "sample 'top'".
    """

    def __init__(self, channel_name: str) -> None:
        self.channel_name = channel_name
        self._first_shape: tuple[str, tuple[int, ...]] | None = None
        self._first_axes: tuple[str, Sequence[Axis]] | None = None
        self._previous_uhi_axes: list[Any] = []
        self._axis_positions: dict[str, tuple[int, str]] = {}
        self._flow_reports: list[str] = []

    def raise_usage_error(self, label: str, problem: str) -> NoReturn:
        raise UsageError(f"channel {format_repr(self.channel_name)}, {label}: {problem}")

    def read_array(self, values: Any, label: str) -> NDArray[np.float64]:
        try:
            return np.atleast_1d(np.asarray(values, dtype=float))
        except TypeError, ValueError:
            problem = f"expected a histogram or an array of numbers, not {format_repr(values)}"
            self.raise_usage_error(label, problem)

    def read_contents(
        self, histogram: Any, label: str, *, reports_flow: bool = True
    ) -> BinContents:
        """Read a UHI histogram, an array, or the result of a NumPy histogram function."""
        if hasattr(histogram, "axes") and callable(getattr(histogram, "values", None)):
            return self._read_uhi_histogram(histogram, label, reports_flow)
        values, edge_lists = _split_numpy_histogram(histogram)
        array = self.read_array(values, label)
        axes = [Axis(edges=self.read_array(edges, label)) for edges in edge_lists]
        if axes and tuple(len(edges) - 1 for edges in edge_lists) != array.shape:
            self.raise_usage_error(label, "a tuple must hold the bins' values, then their edges")
        self._check_binning(array.shape, axes, label)
        return BinContents(array.ravel())

    def get_axis_fields(self) -> dict[str, Any]:
        return create_axis_fields(self._first_axes[1]) if self._first_axes else {}

    def list_warnings(self) -> Iterator[str]:
        if self._flow_reports:
            reports = self._flow_reports[:_MAX_LISTED_HISTOGRAMS]
            if unlisted_count := len(self._flow_reports) - len(reports):
                reports.append(f"and some in {format_count(unlisted_count, 'other histogram')}")
            yield (
                f"channel {format_repr(self.channel_name)}: events in underflow or overflow are "
                f"left out: {'; '.join(reports)}. Add them to the outer bins to use them."
            )

    def _read_uhi_histogram(self, histogram: Any, label: str, reports_flow: bool) -> BinContents:
        if histogram.kind != "COUNT":
            self.raise_usage_error(label, "this is a profile, which holds means; give counts")
        values, uhi_axes = self.read_array(histogram.values(), label), list(histogram.axes)
        self._check_axis_order(uhi_axes, label)
        # Listing an axis's bins is slow, and comparing it with an axis of its own type is fast.
        is_checked = uhi_axes == self._previous_uhi_axes
        self._check_binning(values.shape, [] if is_checked else [*map(read_axis, uhi_axes)], label)
        self._previous_uhi_axes = uhi_axes
        if reports_flow:
            self._record_flow(histogram, values, label)
        return BinContents(values.ravel(), histogram.variances)

    def _check_axis_order(self, uhi_axes: Sequence[Any], label: str) -> None:
        axis_names = [get_axis_names(axis) for axis in uhi_axes] if uhi_axes[1:] else []
        for position, names in enumerate(axis_names):
            other_names = set().union(*axis_names[:position], *axis_names[position + 1 :])
            for name in sorted(names - other_names):
                expected, first_label = self._axis_positions.setdefault(name, (position, label))
                if position != expected:
                    self.raise_usage_error(
                        label,
                        f"its binning is not that of {first_label}: {format_repr(name)} is axis "
                        f"{position} here and axis {expected} there; put the axes in one order",
                    )

    def _check_binning(self, shape: tuple[int, ...], axes: Sequence[Axis], label: str) -> None:
        first_label, first_shape = self._first_shape = self._first_shape or (label, shape)
        if shape != first_shape:
            problem = f"its bins are {shape}, but those of {first_label} are {first_shape}"
            self.raise_usage_error(label, f"{problem}; rebin it")
        if not axes:
            return
        first_label, first_axes = self._first_axes = self._first_axes or (label, axes)
        for axis, reference in zip(axes, first_axes, strict=True):
            if difference := describe_axis_difference(axis, reference):
                problem = f"its binning is not that of {first_label}: {difference}"
                self.raise_usage_error(label, f"{problem}; fill them with the same axes")

    def _record_flow(self, histogram: Any, values: NDArray[np.float64], label: str) -> None:
        try:
            total = np.asarray(histogram.values(flow=True)).sum(dtype=float)
        except TypeError:  # UHI does not require the keyword.
            return
        flow = total - values.sum()
        if flow and abs(flow) > _FLOW_TOLERANCE * np.abs(values).sum():
            self._flow_reports.append(f"{flow:.6g} of {total:.6g} in {label}")


def _split_numpy_histogram(histogram: Any) -> tuple[Any, list[Any]]:
    """Return the values and edges from `numpy.histogram`, `histogram2d` or `histogramdd`."""
    if not isinstance(histogram, tuple) or len(histogram) < 2:
        return histogram, []
    values, *edge_lists = histogram
    if not all(_is_sequence(edges) and len(edges) > 0 for edges in edge_lists):
        return histogram, []
    if len(edge_lists) == 1 and _is_sequence(edge_lists[0][0]):
        return values, list(edge_lists[0])
    # Three or more rows of equal length are a two-dimensional array.
    is_table = len(edge_lists) > 1 and np.ndim(values) == 1
    return (histogram, []) if is_table else (values, edge_lists)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0
