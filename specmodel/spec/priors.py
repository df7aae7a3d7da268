"""Prior densities for Bayesian analyses. Each is truncated to its parameter's range."""

import math
from typing import Annotated, Literal

from pydantic import Field

from specmodel.spec.base import FormulaText, Node, Positive


class _Prior(Node):
    @property
    def support(self) -> tuple[float, float]:
        """The interval outside which the density is zero."""
        return -math.inf, math.inf

    @property
    def label(self) -> str:
        """A display label, such as `normal(mean=1, sigma=0.1)`."""
        fields = {k: v for k, v in vars(self).items() if k not in ("type", "min", "max")}
        arguments = ", ".join(f"{key}={value:g}" for key, value in fields.items())
        return vars(self)["type"] + (f"({arguments})" if fields else "")

    def format_log_density(self, x: str) -> str:
        """A formula in `x`. It is normalised over the support, where a constant can do that."""
        raise NotImplementedError


def _format_log_power(base: str, exponent: float) -> str:
    """The logarithm of a power, which must be 0 and not NaN for 0**0."""
    return f"{exponent!r} * log({base})" if exponent else "0"


def _format_normal_log_density(x: str, mean: float, sigma: float) -> str:
    constant = math.log(sigma * math.sqrt(2 * math.pi))
    return f"-0.5 * (({x} - {mean!r}) / {sigma!r})**2 - {constant!r}"


class UniformPrior(_Prior):
    """Flat over the parameter's range, or over a narrower one."""

    type: Literal["uniform"]
    min: float | None = Field(None, description="Lower end; by default the parameter's.")
    max: float | None = Field(None, description="Upper end; by default the parameter's.")

    @property
    def support(self) -> tuple[float, float]:
        lower = -math.inf if self.min is None else self.min
        return lower, math.inf if self.max is None else self.max

    def format_log_density(self, x: str) -> str:
        return "0"


class LogUniformPrior(_Prior):
    """Flat in the logarithm, over the parameter's range or a narrower one."""

    type: Literal["loguniform"]
    min: Positive | None = Field(None, description="Lower end; by default the parameter's.")
    max: Positive | None = Field(None, description="Upper end; by default the parameter's.")

    @property
    def support(self) -> tuple[float, float]:
        return self.min or 0.0, self.max or math.inf

    def format_log_density(self, x: str) -> str:
        return f"-log({x})"


class NormalPrior(_Prior):
    """A Gaussian."""

    type: Literal["normal"]
    mean: float = Field(description="Mean before truncation.")
    sigma: Positive = Field(description="Standard deviation before truncation.")

    def format_log_density(self, x: str) -> str:
        return _format_normal_log_density(x, self.mean, self.sigma)


class LogNormalPrior(_Prior):
    """A Gaussian in the logarithm."""

    type: Literal["lognormal"]
    median: Positive = Field(description="Median before truncation.")
    sigma: Positive = Field(description="Standard deviation of the logarithm.")

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def format_log_density(self, x: str) -> str:
        return (
            _format_normal_log_density(f"log({x})", math.log(self.median), self.sigma)
            + f" - log({x})"
        )


class GammaPrior(_Prior):
    """Proportional to x**(shape - 1) * exp(-rate * x)."""

    type: Literal["gamma"]
    shape: Positive = Field(description="Shape parameter.")
    rate: Positive = Field(description="Inverse of the scale.")

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf

    def format_log_density(self, x: str) -> str:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        return f"{_format_log_power(x, self.shape - 1)} - {self.rate!r} * {x} + {constant!r}"


class BetaPrior(_Prior):
    """Proportional to x**(alpha - 1) * (1 - x)**(beta - 1), between 0 and 1."""

    type: Literal["beta"]
    alpha: Positive = Field(description="First shape parameter.")
    beta: Positive = Field(description="Second shape parameter.")

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def format_log_density(self, x: str) -> str:
        alpha, beta = self.alpha, self.beta
        constant = math.lgamma(alpha + beta) - math.lgamma(alpha) - math.lgamma(beta)
        return (
            f"{_format_log_power(x, alpha - 1)} "
            f"+ {_format_log_power(f'1 - {x}', beta - 1)} + {constant!r}"
        )


class FormulaPrior(_Prior):
    """Proportional to a formula."""

    type: Literal["formula"]
    formula: FormulaText = Field(description="The density up to a constant, in this parameter.")

    @property
    def label(self) -> str:
        return str(self.formula)

    def format_log_density(self, x: str) -> str:
        return f"log({self.formula})"


Prior = Annotated[
    UniformPrior
    | LogUniformPrior
    | NormalPrior
    | LogNormalPrior
    | GammaPrior
    | BetaPrior
    | FormulaPrior,
    Field(discriminator="type"),
]
