"""Observables, and lists of events."""

import hashlib
import sys
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field, model_validator
from pydantic_core import core_schema
lazy import numpy as np

from specmodel.spec.base import FrozenDict, Name, Named, Node


@dataclass(frozen=True, repr=False)
class EventColumn:
    """Finite numbers, packed as doubles. It is a list in JSON, and `numpy.asarray` views it."""

    packed: bytes

    def __len__(self) -> int:
        return len(self.packed) // 8

    def __repr__(self) -> str:
        return f"<Column of {len(self):,} numbers>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(np.frombuffer(self.packed), dtype, copy=copy)

    def tolist(self) -> list[float]:
        return array("d", self.packed).tolist()

    def compute_checksum(self) -> str:
        """SHA-256 of the numbers as little-endian doubles."""
        if sys.byteorder == "little":
            return hashlib.sha256(self.packed).hexdigest()
        numbers = array("d", self.packed)
        numbers.byteswap()
        return hashlib.sha256(numbers).hexdigest()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        def pack_column(value: Any, validate_list: Any) -> EventColumn:
            if isinstance(value, EventColumn):
                return value
            numbers = validate_list(value.tolist() if hasattr(value, "tolist") else value)
            return EventColumn(array("d", [number + 0.0 for number in numbers]).tobytes())  # no -0

        number_schema = core_schema.float_schema(strict=True, allow_inf_nan=False)
        list_schema = core_schema.list_schema(number_schema, strict=False, fail_fast=True)
        serializer = core_schema.plain_serializer_function_ser_schema(cls.tolist)
        return core_schema.no_info_wrap_validator_function(
            pack_column, list_schema, serialization=serializer
        )


class Observable(Node):
    """A quantity that is measured in each event. Densities are normalised over its range."""

    min: float = Field(description="Lower end of the range.")
    max: float = Field(description="Upper end of the range.")
    unit: str | None = Field(None, description="For plots.")
    description: str | None = Field(None, description="What is measured.")

    @model_validator(mode="after")
    def _check_range(self) -> Observable:
        if not 0 < self.max - self.min < 1e100:
            raise ValueError(f"'min' ({self.min:g}) must be below 'max' ({self.max:g})")
        return self


class Events(Node):
    """Events, inline or in a file. Loading a spec reads the file into `events`."""

    events: Named[EventColumn] | None = Field(None, description="The values of each observable.")
    file: Name | None = Field(
        None, description="A CSV, NumPy (.npy, .npz) or ROOT file, relative to the spec."
    )
    tree: Name | None = Field(None, description="The tree, if a ROOT file has several.")
    columns: Named[Name] = Field(
        default_factory=FrozenDict,
        description="The file's column for each observable; by default the one of that name.",
    )
    read_from: str | None = Field(None, description="The file that `events` were copied from.")

    @model_validator(mode="after")
    def _check_source(self) -> Events:
        if (self.events is None) == (self.file is None):
            raise ValueError("give either 'file', or 'events' with a list for each observable")
        if len(lengths := {len(column) for column in (self.events or {}).values()}) > 1:
            raise ValueError(
                f"the lists of 'events' have {min(lengths):,} and {max(lengths):,} values; "
                "each needs one for every event"
            )
        return self

    @property
    def event_count(self) -> int:
        return max(map(len, (self.events or {}).values()), default=0)

    def compute_range_mask(self, observables: Mapping[str, Observable]) -> Any:
        """For each event, whether it lies within all the ranges, ends included."""
        is_in_range = np.ones(self.event_count, bool)
        for name, observable in observables.items():
            values = np.asarray((self.events or {})[name])
            is_in_range &= (observable.min <= values) & (values <= observable.max)
        return is_in_range

    def compute_bin_counts(
        self, observables: Mapping[str, Observable], edges: Sequence[float] | None
    ) -> tuple[float, ...]:
        """The event count in each bin of the observable or, without `edges`, in the whole range."""
        if edges is None:
            return (float(self.compute_range_mask(observables).sum()),)
        values = np.asarray((self.events or {})[next(iter(observables))])
        return tuple(np.histogram(values, edges)[0].astype(float).tolist())
