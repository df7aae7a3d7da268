"""Auxiliary measurements, whose arguments are formulas of the parameters."""

from typing import Annotated, Literal

from pydantic import Field

from specmodel.spec.base import Array, Expression, Integer, Node, NonNegative, Positive


class BaseMeasurement(Node):
    description: str | None = Field(None, description="What was measured.")


class PoissonMeasurement(BaseMeasurement):
    """Poisson(observed | mean)."""

    type: Literal["poisson"]
    observed: NonNegative = Field(description="The count, which need not be an integer.")
    mean: Expression = Field(description="The mean count.")


class ScaledPoissonMeasurement(BaseMeasurement):
    """An estimate B +- dB taken as a count: Poisson(M | k mean), M = (B/dB)^2, k = B/dB^2."""

    type: Literal["scaled_poisson"]
    observed: Positive = Field(description="The estimate B.")
    error: Positive = Field(description="Its uncertainty dB.")
    mean: Expression = Field(description="The quantity that B estimates.")

    @property
    def scale(self) -> float:
        return self.observed / self.error / self.error


class NormalMeasurement(BaseMeasurement):
    """Normal(observed | mean, sigma)."""

    type: Literal["normal"]
    observed: float = Field(description="The measured value.")
    mean: Expression = Field(description="The mean.")
    sigma: Expression = Field(description="The standard deviation.")


class LogNormalMeasurement(BaseMeasurement):
    """ln(observed) is normal, with mean ln(median) and standard deviation sigma."""

    type: Literal["lognormal"]
    observed: Positive = Field(description="The measured value.")
    median: Expression = Field(description="The median.")
    sigma: Expression = Field(description="The standard deviation of the logarithm.")


class BinomialMeasurement(BaseMeasurement):
    """Binomial(observed | trials, probability)."""

    type: Literal["binomial"]
    observed: NonNegative = Field(description="The number of successes.")
    trials: Integer = Field(ge=1, le=2**53, description="The number of trials.")
    probability: Expression = Field(description="The probability of a success.")


class MultivariateNormalMeasurement(BaseMeasurement):
    """Normal(observed | mean, covariance) in several dimensions."""

    type: Literal["multivariate_normal"]
    observed: Array[float] = Field(min_length=1, description="The measured values.")
    mean: Array[Expression] = Field(description="The mean of each.")
    covariance: Array[Array[float]] = Field(description="Symmetric and positive definite.")


Auxiliary = Annotated[
    PoissonMeasurement
    | ScaledPoissonMeasurement
    | NormalMeasurement
    | LogNormalMeasurement
    | BinomialMeasurement
    | MultivariateNormalMeasurement,
    Field(discriminator="type"),
]
