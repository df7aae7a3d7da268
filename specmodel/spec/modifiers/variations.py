"""Systematics given by their effects at +1 and -1 of a parameter."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from specmodel.expressions.interpolation import RATE_CURVES, SHAPE_CURVES, InterpolationScheme
from specmodel.spec.base import PerBin, Positive, as_tuple
from specmodel.spec.modifiers.base import Effects, ParameterModifier

Width = Annotated[
    float, Field(gt=0, le=1, description="The curve is smoothed within this distance of 0.")
]


class NormSys(ParameterModifier):
    """Varies the sample's rate."""

    type: Literal["normsys"]
    hi: Positive = Field(description="The factor when the parameter is +1.")
    lo: Positive = Field(description="The factor when the parameter is -1.")
    interpolation: Literal["code1", "code4", "combine"] = Field(
        "code4",
        description="code1: two powers joined at 0. code4: a polynomial within +-1. "
        "combine: the logarithm is a polynomial within +-0.5, as for CMS Combine's lnN.",
    )

    def apply(self, name: str, sample: Effects) -> None:
        sample.vary_rate(self.parameter or name, self.hi, self.lo, RATE_CURVES[self.interpolation])


class HistoSys(ParameterModifier):
    """Varies the sample's yields bin by bin."""

    type: Literal["histosys"]
    hi: PerBin[float] = Field(description="The yields when the parameter is +1.")
    lo: PerBin[float] = Field(description="The yields when the parameter is -1.")
    interpolation: Literal["code0", "code2", "code4p"] = Field(
        "code4p",
        description="code0: two lines joined at 0. code2: a parabola within +-1. "
        "code4p: a sixth-order polynomial within +-1. All are linear outside.",
    )
    width: Width = 1.0

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.width != 1.0 and self.interpolation != "code4p":
            raise ValueError(f"only code4p takes a 'width', not {self.interpolation}; remove one")
        return self

    def apply(self, name: str, sample: Effects) -> None:
        curve = (
            SHAPE_CURVES[self.interpolation]
            if self.width == 1
            else InterpolationScheme("smooth", self.width)
        )
        sample.vary_shape(self.parameter or name, as_tuple(self.hi), as_tuple(self.lo), curve)
