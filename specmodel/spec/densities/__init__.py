"""Densities of a sample's events. To register a density, add it to the `Density` union."""

from typing import Annotated, Literal

from pydantic import Field, Strict, model_validator

from specmodel.spec.base import Array, Expression
from specmodel.spec.densities.base import BaseDensity
from specmodel.spec.densities.bernstein import Bernstein
from specmodel.spec.densities.breit_wigner import BreitWigner
from specmodel.spec.densities.crystal_ball import CrystalBall
from specmodel.spec.densities.exponential import Exponential
from specmodel.spec.densities.normal import Normal
from specmodel.spec.densities.tables import HistogramDensity, KernelEstimate
from specmodel.spec.densities.uniform import Uniform


class FormulaDensity(BaseDensity):
    """Any formula. It is normalised over all the observables that it uses."""

    FORMULAS = ("formula",)

    type: Literal["formula"]
    formula: Expression = Field(description="The density, up to a factor.")


class SumDensity(BaseDensity):
    """A mixture of normalised densities."""

    FORMULAS = ("fractions",)

    type: Literal["sum"]
    densities: Annotated[tuple[Density, ...], Strict(False)] = Field(
        min_length=2, description="The components."
    )
    fractions: Array[Expression] = Field(
        description="Fraction of each density but the last, which takes the remainder."
    )

    @model_validator(mode="after")
    def _check_fraction_count(self) -> SumDensity:
        if len(self.fractions) != len(self.densities) - 1:
            raise ValueError(
                f"{len(self.densities)} densities need {len(self.densities) - 1} 'fractions', "
                f"not {len(self.fractions)}: the last density takes the rest"
            )
        return self


class ProductDensity(BaseDensity):
    """A product. Factors that share an observable are normalised again, together."""

    type: Literal["product"]
    densities: Annotated[tuple[Density, ...], Strict(False)] = Field(
        min_length=2, description="The factors."
    )


Density = Annotated[
    Normal
    | Exponential
    | Uniform
    | CrystalBall
    | BreitWigner
    | Bernstein
    | HistogramDensity
    | KernelEstimate
    | FormulaDensity
    | SumDensity
    | ProductDensity,
    Field(discriminator="type"),
]
