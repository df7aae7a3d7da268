"""Modifiers of a sample's yields. To register a modifier, add it to the `Modifier` union."""

from typing import Annotated

from pydantic import Field

from specmodel.spec.modifiers.factors import FormulaFactor, NormFactor
from specmodel.spec.modifiers.per_bin import ShapeFactor, ShapeSys, StatError
from specmodel.spec.modifiers.templates import LogShape, Quadrature, Renormalise
from specmodel.spec.modifiers.variations import HistoSys, NormSys

Modifier = Annotated[
    NormFactor
    | FormulaFactor
    | NormSys
    | HistoSys
    | ShapeFactor
    | ShapeSys
    | StatError
    | LogShape
    | Renormalise
    | Quadrature,
    Field(discriminator="type"),
]
