"""Modifiers for the template models of CMS Combine."""

from typing import Literal

from pydantic import Field

from specmodel.spec.base import Named, NonNegative, PerBin, Positive, as_tuple
from specmodel.spec.modifiers.base import (
    BaseModifier,
    Effects,
    InterpolationScheme,
    ParameterModifier,
)
from specmodel.spec.modifiers.variations import Width


class LogShape(ParameterModifier):
    """Varies each bin by a factor, whose logarithm follows the curve of code4p."""

    type: Literal["logshape"]
    hi: PerBin[Positive] = Field(description="Each bin's factor when the parameter is +1.")
    lo: PerBin[Positive] = Field(description="Each bin's factor when the parameter is -1.")
    width: Width = 1.0

    def apply(self, name: str, sample: Effects) -> None:
        curve = InterpolationScheme("smooth", self.width)
        sample.vary_bins(self.parameter or name, as_tuple(self.hi), as_tuple(self.lo), curve)


class Renormalise(BaseModifier):
    """Undoes the change that histosys, logshape and the floor make to the sample's total."""

    type: Literal["renormalise"]

    def apply(self, name: str, sample: Effects) -> None:
        sample.keep_total()


class Quadrature(BaseModifier):
    """Multiplies each bin by other samples' errors, scaled as they are and added in quadrature."""

    type: Literal["quadrature"]
    errors: Named[PerBin[NonNegative]] = Field(
        min_length=1,
        description="Absolute errors, by sample of this channel. Each is multiplied by the "
        "factors that act on the whole of its sample; with one sample, their sign is kept.",
    )

    def apply(self, name: str, sample: Effects) -> None:
        sample.scale_by_errors({key: as_tuple(errors) for key, errors in self.errors.items()})
