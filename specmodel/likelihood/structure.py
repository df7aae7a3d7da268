"""A likelihood's metadata: parameters, channels, measurements and analysis settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.terms import MeasurementTerms, TermData, find_poisson_terms
lazy from specmodel._utils.file_access import InputFile
lazy from specmodel.likelihood.phases import PhaseGraph
lazy from specmodel.likelihood.unbinned.channel_densities import ChannelDensities
lazy from specmodel.likelihood.unbinned.events import EventList
lazy from specmodel.spec.model import AnalysisEntry, Hypothesis
lazy from specmodel.spec.priors import Prior
lazy from specmodel.spec.source import ImpossibleCount

#: The counts of a binned channel, or the events of an unbinned one.
type ChannelData = "Floats | EventList"


class ParameterInfo(NamedTuple):
    center: float | None  # of the measurement that constrains it directly, if there is one
    width: float | None
    per_bin: bool
    group: str | None
    prior: Prior | None


class ChannelInfo(NamedTuple):
    rows: slice  # its terms
    cells: Mapping[str, slice]  # each sample's slice of the kernel's yields
    is_blind: bool  # the spec gives it no data; `Likelihood.with_data` still can
    edges: tuple[float, ...] | None
    labels: tuple[str, ...] | None
    axis: str | None
    densities: ChannelDensities | None = None  # if a sample has a density
    external: int | None = None  # if it is unbinned, the index of its events in `TermData.external`

    @property
    def is_unbinned(self) -> bool:
        """Its `rows` are then empty, and each sample has one cell: its total yield."""
        return self.external is not None

    def has_data(self, data: TermData) -> bool:
        if self.external is None:
            return not np.isnan(data.values[self.rows.start])
        return data.external[self.external].points is not None

    def get_data(self, data: TermData) -> ChannelData:
        return data.values[self.rows] if self.external is None else data.external[self.external]

    def get_empty_data(self, data: TermData) -> ChannelData:
        """Return the value that leaves this channel out of the likelihood."""
        if self.external is None:
            return np.full(self.rows.stop - self.rows.start, np.nan)
        return data.external[self.external].without_events()


class Adder(Protocol):
    """Compiles the sum of two likelihoods."""

    def add(self, left: Any, right: Any) -> Any: ...


class ConstraintTable(NamedTuple):
    """The constraints as arrays: a term's value times its unit is the measured value."""

    names: tuple[str, ...]
    terms: Ints
    units: Floats


@dataclass(frozen=True, eq=False)
class Structure:
    name: str | None
    parameters: Mapping[str, ParameterInfo]
    index: Mapping[str, int]
    poi: tuple[str, ...]
    channels: Mapping[str, ChannelInfo]
    auxiliary: Mapping[str, MeasurementTerms]
    constraints: Mapping[str, MeasurementTerms]  # by parameter
    constraint_scales: Mapping[str, float]  # as in `Dataset`
    kinds: Ints  # the `Term` of each datum
    constant: float
    hypotheses: Mapping[str, Hypothesis]
    analyses: Mapping[str, AnalysisEntry]
    warnings: tuple[str, ...]
    impossible_counts: tuple[ImpossibleCount, ...]
    input_files: tuple[InputFile, ...]  # which no output may replace
    locate: Callable[[str, str], str]  # a parameter's field, as a pointer into the user's file
    find_digest: Callable[[], str]
    origin: Adder | None
    phases: PhaseGraph | None = None  # if a periodic function depends on a parameter

    def format_location(self, parameter: str, key: str) -> str:
        """Return the JSON pointer of a parameter's field as a message prefix; empty if absent."""
        return f"{pointer}: " if (pointer := self.locate(parameter, key)) else ""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.parameters)

    @cached_property
    def is_poisson(self) -> NDArray[np.bool_]:
        """For each term, whether it is a Poisson count."""
        return find_poisson_terms(self.kinds)

    @cached_property
    def constraint_table(self) -> ConstraintTable:
        measurements = self.constraints.values()
        return ConstraintTable(
            tuple(self.constraints),
            np.array([measurement.terms.start for measurement in measurements], dtype=np.int64),
            np.array([measurement.unit for measurement in measurements], dtype=float),
        )

    def replace_channels(self, data: TermData, channels: Mapping[str, ChannelData]) -> TermData:
        """Return `data` with other counts or events in `channels`."""
        values, external = data.values.copy(), list(data.external)
        for name, channel_data in channels.items():
            if isinstance(channel_data, np.ndarray):
                values[self.channels[name].rows] = channel_data
            elif (index := self.channels[name].external) is not None:
                external[index] = channel_data
        return TermData(values, tuple(external), data.functions)

    @cached_property
    def digest(self) -> str:
        return self.find_digest()

    def __getstate__(self) -> dict[str, Any]:
        # Workers get the digest, not the spec behind it.
        return vars(self) | {"find_digest": self.digest.__str__, "origin": None}
