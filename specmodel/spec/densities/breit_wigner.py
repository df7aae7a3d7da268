"""The Breit-Wigner, or Cauchy, resonance."""

from typing import Any, Literal

from pydantic import Field
lazy import numpy as np

from specmodel.expressions import Value, apply_operation
from specmodel.expressions.composite import require_positive
from specmodel.spec.base import Expression
from specmodel.spec.densities.base import Arguments, Curve

#: A range whose length differs from 1 by a larger factor becomes the unit of length, since the
#: second derivatives hold its sixth power.
MAX_UNSCALED_LENGTH = 1e10


class BreitWigner(Curve):
    """1 / ((x - mean)**2 + width**2 / 4)."""

    FORMULAS = PEAK = ("mean", "width")

    type: Literal["breit_wigner"]
    mean: Expression = Field(description="The position of the peak.")
    width: Expression = Field(description="The full width at half maximum.")

    def add_derived_arguments(self, arguments: Arguments) -> None:
        length = arguments.high - arguments.low
        arguments.unit = 1.0 if 1 / MAX_UNSCALED_LENGTH < length < MAX_UNSCALED_LENGTH else length
        arguments.half_width = require_positive(arguments.width) / (2 * arguments.unit)

    def shape(self, x: Value, arguments: Arguments) -> Value:
        return 1.0 / (
            ((x - arguments.mean) / arguments.unit) ** 2
            + (arguments.width / arguments.unit) ** 2 / 4
        )

    def integral(self, start: float, end: float, arguments: Arguments) -> Value:
        return _compute_angle(start, end, arguments) / arguments.half_width * arguments.unit

    def quantile(self, fraction: Any, arguments: Arguments) -> Any:
        # The addition formula for tan keeps the precision for a range far from the peak.
        angle = fraction * _compute_angle(arguments.low, arguments.high, arguments)
        tangent, start = np.tan(angle), (arguments.low - arguments.mean) / (arguments.width / 2)
        return arguments.low + arguments.width / 2 * (1 + start**2) * tangent / (
            1 - start * tangent
        )


def _compute_angle(start: float, end: float, arguments: Arguments) -> Value:
    """The difference of atan((x - mean) / (width / 2)) between `end` and `start`."""
    half, first, last = (
        arguments.half_width,
        *((x - arguments.mean) / arguments.unit for x in (start, end)),
    )
    return apply_operation(
        "atan2", half * ((end - start) / arguments.unit), half * half + first * last
    )
