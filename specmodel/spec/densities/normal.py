"""The Gaussian."""

import math
from typing import Any, Literal

from pydantic import Field
lazy import numpy as np

from specmodel.expressions import Value, apply_operation
from specmodel.expressions.composite import compute_sign, require_positive
from specmodel.spec.base import Expression
from specmodel.spec.densities.base import Arguments, Curve, find_offset_to_range

#: From this many standard deviations on, `quantile` works with logarithms of probabilities.
LOG_QUANTILE_DISTANCE = 20.0
#: If the exponent changes by less than this over the range, the difference of two error functions
#: loses more digits than a Taylor series of the integral does.
SERIES_EXPONENT_CHANGE = 1e-5


class Normal(Curve):
    """exp(-z**2 / 2), with z = (x - mean) / sigma."""

    FORMULAS = PEAK = ("mean", "sigma")

    type: Literal["normal"]
    mean: Expression = Field(description="The position of the peak.")
    sigma: Expression = Field(description="The standard deviation.")

    def add_derived_arguments(self, arguments: Arguments) -> None:
        arguments.offset = find_offset_to_range(arguments.mean, arguments)
        arguments.positive_sigma = require_positive(arguments.sigma)
        arguments.z_offset = arguments.offset and arguments.offset / arguments.positive_sigma
        arguments.mode = (
            _clip_to_range(arguments.mean, arguments) if arguments.offset else arguments.mean
        )
        z_length = (arguments.high - arguments.low) / arguments.positive_sigma
        exponent_change = z_length * (1.0 + apply_operation("abs", arguments.z_offset))
        arguments.is_flat = apply_operation("step", SERIES_EXPONENT_CHANGE - exponent_change)

    def shape(self, x: Value, arguments: Arguments) -> Value:
        """Its maximum in the range is 1, however far away the mean is."""
        distance = x - arguments.mode
        squares = (
            distance**2 + 2.0 * arguments.offset * distance if arguments.offset else distance**2
        )
        return apply_operation("exp", squares * (-0.5 / arguments.sigma**2))

    def integral(self, start: float, end: float, arguments: Arguments) -> Value:
        sigma = arguments.positive_sigma
        first, last = ((x - arguments.mode) / sigma for x in (start, end))
        area = sigma * _integrate_from_offset(first, last, arguments.z_offset)
        middle = arguments.is_flat * 0.5 * (first + last)
        series = (end - start) * (1.0 - middle * (arguments.z_offset + 0.5 * middle))
        return arguments.is_flat * series + (1.0 - arguments.is_flat) * area

    def quantile(self, fraction: Any, arguments: Arguments) -> Any:
        # Work in the lower tail, where probabilities keep their precision.
        special = arguments.special
        scale = arguments.sigma * (1 if 2 * arguments.mean > arguments.low + arguments.high else -1)
        z_ends = (np.array([arguments.low, arguments.high]) - arguments.mean) / scale
        if z_ends.max() > -LOG_QUANTILE_DISTANCE:
            first, last = special.ndtr(z_ends)
            return arguments.mean + scale * special.ndtri(first + fraction * (last - first))
        log_ends = special.log_ndtr(z_ends)
        first, last = np.exp(log_ends - log_ends.max())
        with np.errstate(divide="ignore"):
            log_probability = log_ends.max() + np.log(first + fraction * (last - first))
        z = special.ndtri_exp(log_probability).clip(z_ends.min(), z_ends.max())
        # One Newton step, since ndtri_exp is imprecise far in the tail. The derivative is about -z.
        z += np.nan_to_num((special.log_ndtr(z) - log_probability) / z, neginf=0.0)
        return arguments.mean + scale * z


def integrate_gaussian(start: Value, end: Value, offset: Value) -> Value:
    """The integral of exp((offset**2 - z**2) / 2) from `start` to `end`, accurate in both tails.

    `offset` is 0, or lies between 0 and both limits.
    """
    return _integrate_from_offset(start - offset, end - offset, offset)


def _integrate_from_offset(start: Value, end: Value, offset: Value) -> Value:
    """`integrate_gaussian`, with `start` and `end` measured from `offset` to keep their digits."""
    side = compute_sign(start + end + 2.0 * offset) * math.sqrt(0.5)
    first, last = (apply_operation("scaled_erfc", side * z, side * offset) for z in (start, end))
    return math.sqrt(math.pi) * side * (first - last)


def _clip_to_range(position: Value, arguments: Arguments) -> Value:
    """`position + offset`, without the cancellation of that sum."""
    is_below = apply_operation("step", arguments.low - position)
    is_above = 1.0 - apply_operation("step", arguments.high - position)
    return (
        is_below * arguments.low
        + is_above * arguments.high
        + (1.0 - is_below - is_above) * position
    )
