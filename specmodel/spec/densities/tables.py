"""Densities that come from data: a histogram and a kernel estimate."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag, model_validator

from specmodel.spec.base import Array, Expression, Name, PerBin, Positive
from specmodel.spec.densities.base import BaseDensity
from specmodel.spec.events import Events

MIN_RELATIVE_BANDWIDTH = 1e-4  # of the observable's range


def _get_edges_tag(value: Any) -> str:
    is_nested = isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple)
    return "<list>" if is_nested else "<one>"


class HistogramDensity(BaseDensity):
    """Constant within each bin, and zero outside the edges."""

    FORMULAS = ("contents",)

    type: Literal["histogram"]
    observable: PerBin[Name] | None = Field(
        None,
        description="One observable or several. Required if the channel has several observables.",
    )
    edges: Annotated[
        Annotated[Array[float], Tag("<one>")] | Annotated[Array[Array[float]], Tag("<list>")],
        Discriminator(_get_edges_tag),
    ] = Field(description="Increasing bin edges: a list of them for each observable.")
    contents: Array[Expression] = Field(
        description="Integral over each bin (not its height), in row-major order."
    )

    @property
    def axes(self) -> tuple[tuple[float, ...], ...]:
        return self.edges if _get_edges_tag(self.edges) == "<list>" else (self.edges,)  # type: ignore[return-value]

    @model_validator(mode="after")
    def _check_edges_and_contents(self) -> HistogramDensity:
        if any(len(axis) < 2 or any(a >= b for a, b in pairwise(axis)) for axis in self.axes):
            raise ValueError("'edges' must hold two or more increasing numbers")
        if (bin_count := math.prod(len(axis) - 1 for axis in self.axes)) != len(self.contents):
            raise ValueError(
                f"the edges make {bin_count:,} bins but there are {len(self.contents):,} 'contents'"
            )
        return self


class KernelEstimate(BaseDensity):
    """Gaussian kernels on the points that lie in range, mirrored at its ends."""

    type: Literal["kernel"]
    observable: Name | None = Field(
        None, description="Required if the channel has several observables."
    )
    points: Events = Field(description="The events to smooth, inline or in a file.")
    weight: Name | None = Field(None, description="The column of their weights, if any.")
    bandwidth: Positive | None = Field(
        None, description="The kernels' standard deviation; by default Silverman's rule."
    )
