"""Polynomials in the Bernstein basis, which are positive if their coefficients are."""

import math
from typing import Literal

from pydantic import Field

from specmodel.expressions import Value
from specmodel.spec.base import Array, Expression
from specmodel.spec.densities.base import Arguments, Curve


class Bernstein(Curve):
    """The sum of c[k] C(n, k) t**k (1 - t)**(n - k), where t runs from 0 to 1 over the range."""

    FORMULAS = ("coefficients",)

    type: Literal["bernstein"]
    coefficients: Array[Expression] = Field(
        min_length=1, max_length=50, description="Only their ratios matter, so fix one."
    )

    def shape(self, x: Value, arguments: Arguments) -> Value:
        t, degree = (
            (x - arguments.low) / (arguments.high - arguments.low),
            len(self.coefficients) - 1,
        )
        return sum(
            coefficient * math.comb(degree, k) * (t**k * (1.0 - t) ** (degree - k))
            for k, coefficient in enumerate(arguments.coefficients)
        )
