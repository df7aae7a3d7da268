"""A Gaussian core with a power-law tail on one side or both."""

import math
from typing import Literal

from pydantic import Field, model_validator

from specmodel.expressions import Value, apply_operation
from specmodel.expressions.composite import compute_exprel, compute_log1p, require_positive
from specmodel.spec.base import Expression
from specmodel.spec.densities.base import Arguments, Curve, find_offset_to_range
from specmodel.spec.densities.normal import SERIES_EXPONENT_CHANGE, integrate_gaussian

#: Up to this power, the rounding error of a tail's base, times the power, is negligible.
MAX_PLAIN_POWER = 1e4
#: A tail is exponential from this power on; its derivative in the power would be noise.
MAX_POWER = 1e10


class CrystalBall(Curve):
    """exp(-z**2 / 2) up to |z| = alpha, then times (1 + alpha (|z| - alpha) / n)**-n."""

    FORMULAS = ("mean", "sigma", "alpha_low", "n_low", "alpha_high", "n_high")
    PEAK = ("mean", "sigma")

    type: Literal["crystal_ball"]
    mean: Expression = Field(description="The position of the peak.")
    sigma: Expression = Field(description="The standard deviation of the core.")
    alpha_low: Expression | None = Field(None, description="Sigmas to the start of the low tail.")
    n_low: Expression | None = Field(None, description="The power of the low tail.")
    alpha_high: Expression | None = Field(None, description="Sigmas to the start of the high tail.")
    n_high: Expression | None = Field(None, description="The power of the high tail.")

    @model_validator(mode="after")
    def _check_tails(self) -> CrystalBall:
        is_set = [x is not None for x in (self.alpha_low, self.n_low, self.alpha_high, self.n_high)]
        if not any(is_set) or is_set[0] != is_set[1] or is_set[2] != is_set[3]:
            raise ValueError("give 'alpha_low' with 'n_low', 'alpha_high' with 'n_high', or both")
        return self

    def add_derived_arguments(self, arguments: Arguments) -> None:
        tails = (
            (-1.0, arguments.alpha_low, arguments.n_low),
            (1.0, arguments.alpha_high, arguments.n_high),
        )
        arguments.tails = [
            (side, require_positive(alpha), require_positive(n))
            for side, alpha, n in tails
            if alpha is not None
        ]
        arguments.has_small_powers = all(
            _is_at_most(n, MAX_PLAIN_POWER, arguments) for _, _, n in tails if n is not None
        )
        if not arguments.has_small_powers:
            arguments.tails = [
                (side, alpha, apply_operation("min", n, MAX_POWER))
                for side, alpha, n in arguments.tails
            ]
        arguments.positive_sigma = require_positive(arguments.sigma)
        arguments.core_offset = arguments.log_maximum = 0.0
        slope: Value = 1.0  # at least that of the shape's logarithm in z, at its maximum
        if offset := find_offset_to_range(arguments.mean, arguments):
            z_offset = offset / arguments.positive_sigma
            arguments.core_offset = _clip_to_core(z_offset, arguments)
            arguments.log_maximum = _compute_log_shape(z_offset, arguments)
            log_base = sum(
                _compute_log_base(side * z_offset, alpha, n, arguments)
                for side, alpha, n in arguments.tails
            )
            slope = 1.0 + apply_operation("abs", arguments.core_offset)
            slope *= apply_operation("exp", -log_base)
        length, arguments.is_flat = arguments.high - arguments.low, 0.0
        if offset or not _is_at_most(arguments.sigma, length / SERIES_EXPONENT_CHANGE, arguments):
            exponent_change = slope * length / arguments.positive_sigma
            arguments.is_flat = apply_operation("step", SERIES_EXPONENT_CHANGE - exponent_change)

    def shape(self, x: Value, arguments: Arguments) -> Value:
        """Its maximum in the range is 1, however far away the mean is."""
        z = (x - arguments.mean) / arguments.sigma
        return apply_operation("exp", _compute_log_shape(z, arguments) - arguments.log_maximum)

    def integral(self, start: float, end: float, arguments: Arguments) -> Value:
        z_start, z_end = ((x - arguments.mean) / arguments.positive_sigma for x in (start, end))
        # If the maximum lies in a tail, the core's scale is wrong, but its integral is 0.
        core_start, core_end = _clip_to_core(z_start, arguments), _clip_to_core(z_end, arguments)
        area = integrate_gaussian(core_start, core_end, arguments.core_offset)
        for side, alpha, n in arguments.tails:
            z_inner, z_outer = (z_start, z_end) if side > 0 else (-z_end, -z_start)
            inner, outer = (_compute_log_base(z, alpha, n, arguments) for z in (z_inner, z_outer))
            # This exceeds 0, and could overflow, only for a tail that is outside the range.
            log_height = apply_operation(
                "min", -0.5 * alpha**2 - arguments.log_maximum - n * inner, 1.0
            )
            length = outer - inner
            level = apply_operation("exp", log_height + inner) * (n / alpha)
            area += level * length * compute_exprel((1.0 - n) * length)
        area *= arguments.positive_sigma
        if not arguments.is_flat:
            return area
        # Where the shape is nearly flat, the differences above cancel; the midpoint rule does not.
        midpoint_area = (end - start) * self.shape(0.5 * (start + end), arguments)
        return arguments.is_flat * midpoint_area + (1.0 - arguments.is_flat) * area


def _is_at_most(value: Value, limit: float, arguments: Arguments) -> bool:
    """Whether the parameters' ranges guarantee that `value` does not exceed `limit`."""
    return bool(arguments.bounds and arguments.bounds.is_within(value, -math.inf, limit))


def _compute_log_shape(z: Value, arguments: Arguments) -> Value:
    log_shape = -0.5 * _clip_to_core(z, arguments) ** 2
    for side, alpha, n in arguments.tails:
        log_shape -= n * _compute_log_base(side * z, alpha, n, arguments)
    return log_shape


def _clip_to_core(z: Value, arguments: Arguments) -> Value:
    for side, alpha, _ in arguments.tails:
        z = apply_operation("min" if side > 0 else "max", z, side * alpha)
    return z


def _compute_log_base(z: Value, alpha: Value, n: Value, arguments: Arguments) -> Value:
    """The logarithm of the base of an upper tail's power: 0 in the core."""
    excess = apply_operation("max", 0.0, z - alpha) * (alpha / n)
    return (
        apply_operation("log", 1.0 + excess)
        if arguments.has_small_powers
        else compute_log1p(excess)
    )
