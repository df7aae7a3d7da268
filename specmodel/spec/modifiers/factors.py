"""Modifiers that multiply a sample by a parameter or a formula."""

from typing import Literal

from pydantic import Field

from specmodel.expressions import quote
from specmodel.spec.base import Expression, PerBin
from specmodel.spec.modifiers.base import BaseModifier, Effects, ParameterModifier


class NormFactor(ParameterModifier):
    """Multiplies the sample by a parameter. For `lumi`, give that parameter a constraint."""

    type: Literal["normfactor", "lumi"]

    def apply(self, name: str, sample: Effects) -> None:
        sample.scale(quote(self.parameter or name))


class FormulaFactor(BaseModifier):
    """Multiplies the sample by a formula."""

    type: Literal["formula"]
    formula: PerBin[Expression] = Field(description="One factor for all bins, or one for each.")

    def apply(self, name: str, sample: Effects) -> None:
        if isinstance(self.formula, tuple):
            sample.scale_bins(self.formula)
        else:
            sample.scale(self.formula)
