"""The exponential."""

import math
from typing import Any, Literal

from pydantic import Field
lazy import numpy as np

from specmodel.expressions import Value, apply_operation
from specmodel.expressions.composite import compute_exprel
from specmodel.spec.base import Expression
from specmodel.spec.densities.base import Arguments, Curve


class Exponential(Curve):
    """exp(-rate * x)."""

    FORMULAS = ("rate",)

    type: Literal["exponential"]
    rate: Expression = Field(
        description="Inverse of the mean lifetime; a negative rate gives an increasing density."
    )

    def shape(self, x: Value, arguments: Arguments) -> Value:
        return apply_operation(
            "exp",
            (x - _select_maximum_endpoint(arguments.low, arguments.high, arguments.rate))
            * -arguments.rate,
        )

    def integral(self, start: float, end: float, arguments: Arguments) -> Value:
        maximum, length = (
            self.shape(_select_maximum_endpoint(start, end, arguments.rate), arguments),
            end - start,
        )
        return maximum * length * compute_exprel(-length * apply_operation("abs", arguments.rate))

    def quantile(self, fraction: Any, arguments: Arguments) -> Any:
        rate, length = (
            math.copysign(max(abs(arguments.rate), 1e-200), arguments.rate),
            arguments.high - arguments.low,
        )
        origin, probability = (
            (arguments.low, fraction) if rate > 0 else (arguments.high, 1 - fraction)
        )
        return origin - np.log1p(probability * math.expm1(-abs(rate) * length)) / rate


def _select_maximum_endpoint(start: float, end: float, rate: Value) -> Value:
    """The endpoint where the density is highest. Using it as the origin prevents overflow."""
    return end - (end - start) * apply_operation("step", rate)
