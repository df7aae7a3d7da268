"""Modifiers that define a parameter for each bin: NAME[0], NAME[1] and so on."""

from typing import Literal

from pydantic import Field

from specmodel.spec.base import NonNegative, PerBin
from specmodel.spec.modifiers.base import Effects, ParameterModifier


class PerBinModifier(ParameterModifier):
    def apply(self, name: str, sample: Effects) -> None:
        sample.scale_by_bin_parameters(self.parameter or name)


class ShapeFactor(PerBinModifier):
    """A free factor for each bin. Channels that share the name share it bin by bin."""

    type: Literal["shapefactor"]


class BinErrors(PerBinModifier):
    errors: PerBin[NonNegative] = Field(description="Absolute uncertainty of each bin's yield.")


class ShapeSys(BinErrors):
    """A constrained factor for each bin of this sample alone."""

    type: Literal["shapesys"]
    constraint: Literal["normal", "poisson"] = Field("poisson", description="Constraint type.")


class StatError(BinErrors):
    """A constrained factor for each bin, shared by the channel's samples that carry the name."""

    type: Literal["staterror"]
    constraint: Literal["normal", "poisson"] = Field("normal", description="Constraint type.")
