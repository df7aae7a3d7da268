"""Parameters, and the measurements that constrain one of them directly."""

import math
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from specmodel.spec.base import Name, Node, NonNegative, Positive
from specmodel.spec.priors import Prior


class NormalConstraint(Node):
    """Normal(observed | parameter, sigma)."""

    type: Literal["normal"]
    observed: float = Field(description="The measured value.")
    sigma: Positive = Field(description="Its standard deviation.")

    @property
    def center(self) -> float:
        return self.observed

    @property
    def width(self) -> float:
        return self.sigma


class PoissonConstraint(Node):
    """Poisson(observed | scale * parameter)."""

    type: Literal["poisson"]
    observed: NonNegative = Field(description="The count, which need not be an integer.")
    scale: Positive = Field(description="Mean count for each unit of the parameter.")

    @property
    def center(self) -> float:
        return self.observed / self.scale

    @property
    def width(self) -> float:
        return math.sqrt(self.observed or 1.0) / self.scale


Constraint = NormalConstraint | PoissonConstraint
UNIT_NORMAL = NormalConstraint.model_construct(type="normal", observed=0.0, sigma=1.0)


def _get_constraint_tag(value: Any) -> str:
    return "<short>" if isinstance(value, str) else "<full>"


ConstraintField = Annotated[
    Annotated[Literal["unit_normal"], Tag("<short>")]
    | Annotated[Constraint, Field(discriminator="type"), Tag("<full>")],
    Discriminator(_get_constraint_tag),
]


class Parameter(Node):
    """A parameter. An entry named NAME[i] adjusts bin i of a per-bin modifier."""

    value: float | None = Field(
        None,
        description="Start value, and the parameter's value when it is fixed. With a constraint "
        "it defaults to the constraint's centre.",
    )
    min: float | None = Field(None, description="Lower end of the range; none by default.")
    max: float | None = Field(None, description="Upper end of the range; none by default.")
    fixed: bool = Field(False, description="Fix the parameter at its value.")
    constraint: ConstraintField | None = Field(
        None, description='A measurement of this parameter; "unit_normal" is Normal(0 | it, 1).'
    )
    prior: Prior | None = Field(None, description="Prior density; flat over the range by default.")
    group: Name | None = Field(None, description="Group in breakdowns of the uncertainty.")
    description: str | None = Field(None, description="What the parameter stands for.")

    @property
    def measurement(self) -> Constraint | None:
        """The constraint, with "unit_normal" expanded."""
        return UNIT_NORMAL if isinstance(self.constraint, str) else self.constraint

    @property
    def start(self) -> float:
        """The value, given or implied. A checked spec always has one."""
        if self.value is not None:
            return self.value
        return self.measurement.center if self.measurement else math.nan

    @property
    def range(self) -> tuple[float, float]:
        return (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )
