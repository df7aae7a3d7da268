"""The types of the arguments that public functions share."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Protocol

lazy from numpy.typing import ArrayLike

lazy from specmodel.spec.model import Spec


class UhiHistogram(Protocol):
    """A histogram of hist, boost-histogram, uproot or another library that follows UHI."""

    def values(self) -> Any: ...


class ColumnTable(Protocol):
    """Columns by name, such as a dictionary of arrays or a data frame."""

    def __getitem__(self, name: str, /) -> Any: ...


#: A path, or a parsed JSON object.
type JsonSource = str | PathLike[str] | Mapping[str, Any]
#: A model in any format that `load` reads, or a loaded one.
type SpecSource = JsonSource | Spec
#: A JSON Patch: a path, or a list of operations.
type Patch = str | PathLike[str] | Sequence[Mapping[str, Any]]
#: A point of a patch set: its name, or its value for each label.
type Point = str | float | Sequence[float | str]
#: Bin contents, the result of `numpy.histogram`, or a histogram object.
type Histogram = ArrayLike | Sequence[ArrayLike] | UhiHistogram
#: A file of events, or their columns.
type EventTable = str | PathLike[str] | ColumnTable
