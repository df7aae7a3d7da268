"""Channels and their samples."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from specmodel.spec.base import (
    Array,
    Expression,
    FrozenDict,
    Named,
    Node,
    NonNegative,
    PerBin,
    as_tuple,
)
from specmodel.spec.densities import Density
from specmodel.spec.events import Events, Observable
from specmodel.spec.modifiers import Modifier


def _get_observed_tag(value: Any) -> str:
    return "<events>" if isinstance(value, dict | Events) else "<counts>"


Observed = Annotated[
    Annotated[PerBin[NonNegative], Tag("<counts>")] | Annotated[Events, Tag("<events>")],
    Discriminator(_get_observed_tag),
]


class Sample(Node):
    """One process that contributes to a channel."""

    yields: PerBin[Expression] = Field(
        description="Mean count in each bin: a number or a formula. With a density, the total."
    )
    density: Density | None = Field(
        None, description="The probability density of its events over the observables."
    )
    modifiers: Named[Modifier] = Field(default_factory=FrozenDict, description="By name.")
    floor: float | None = Field(
        None, description="Lowest value of a bin's yield plus shifts, before factors apply."
    )
    description: str | None = Field(None, description="What the process is.")

    @property
    def bin_count(self) -> int:
        return len(as_tuple(self.yields))


class Channel(Node):
    """A region of the data, independent of the others."""

    observables: Named[Observable] = Field(
        default_factory=FrozenDict, description="By name. Without `edges` the channel is unbinned."
    )
    observed: Observed | None = Field(
        None, description="Count in each bin, or events. Leave it out of a blind channel."
    )
    samples: Named[Sample] = Field(min_length=1, description="By name.")
    edges: Array[float] | None = Field(
        None, description="Increasing bin edges, one more than bins."
    )
    labels: Array[str] | None = Field(None, description="A label for each bin.")
    axis: str | None = Field(None, description="Title of the binned quantity, for plots.")
    blind: bool = Field(False, description="Keep the observed counts out of every output.")
    description: str | None = Field(None, description="What the region is.")

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """The fields that `repr`, `str` and pretty printers show: no blind `observed`."""
        for name, value in super().__repr_args__():
            if not (self.blind and name == "observed"):
                yield name, value

    @property
    def counts(self) -> tuple[float, ...] | None:
        """The observed count of each bin, or None if blind or absent. Events are histogrammed."""
        if self.blind or self.observed is None:
            return None
        if isinstance(self.observed, Events):
            return self.observed.compute_bin_counts(self.observables, self.edges)
        return as_tuple(self.observed)

    @property
    def is_unbinned(self) -> bool:
        return bool(self.observables) and self.edges is None

    @property
    def bin_count(self) -> int:
        """The number of bins. For its modifiers, an unbinned channel has one."""
        if self.observables and self.edges:
            return len(self.edges) - 1
        return next(iter(self.samples.values())).bin_count
