"""Interval arithmetic, shared by the checks of a spec and the adaptive quadrature.

A `bound_*` function returns an interval that contains, up to rounding, every defined value of its
operation on the operand intervals. None raises, so Python and the kernels give the same result.
"""

import math
import sys
from collections.abc import Callable

from specmodel.expressions.compilable import mark_compilable

Interval = tuple[float, float]
UnaryBound = Callable[[Interval], Interval]

UNBOUNDED = (-math.inf, math.inf)
MAX_EXPONENT = math.log(sys.float_info.max)


def bound_values(*values: float) -> Interval:
    """The smallest interval that contains `values`; unbounded if one is NaN."""
    return UNBOUNDED if any(map(math.isnan, values)) else (min(values), max(values))


@mark_compilable
def bound_corners(a: float, b: float, c: float, d: float) -> Interval:
    """`bound_values` with a fixed argument count, which the kernels need."""
    if math.isnan(a) or math.isnan(b) or math.isnan(c) or math.isnan(d):
        return UNBOUNDED
    return min(a, b, c, d), max(a, b, c, d)


@mark_compilable
def bound_sum(x: Interval, y: Interval) -> Interval:
    low, high = x[0] + y[0], x[1] + y[1]
    return (low, high) if low <= high else UNBOUNDED


@mark_compilable
def bound_difference(x: Interval, y: Interval) -> Interval:
    return bound_sum(x, (-y[1], -y[0]))


@mark_compilable
def _multiply_endpoints(a: float, b: float) -> float:
    """An infinite endpoint stands for arbitrarily large finite values, so 0 * inf is 0."""
    return 0.0 if a == 0.0 or b == 0.0 else a * b


@mark_compilable
def bound_product(x: Interval, y: Interval) -> Interval:
    return bound_corners(
        _multiply_endpoints(x[0], y[0]),
        _multiply_endpoints(x[0], y[1]),
        _multiply_endpoints(x[1], y[0]),
        _multiply_endpoints(x[1], y[1]),
    )


@mark_compilable
def bound_quotient(x: Interval, y: Interval) -> Interval:
    if y[0] > 0.0 or y[1] < 0.0:
        return bound_product(x, (1.0 / y[1], 1.0 / y[0]))
    return UNBOUNDED


@mark_compilable
def bound_magnitude(x: Interval) -> Interval:
    return max(x[0], -x[1], 0.0), max(-x[0], x[1])


@mark_compilable
def _raise_endpoint(base: float, exponent: float) -> float:
    """base**exponent, with infinity at a pole or an overflow."""
    if base == 0.0:
        return math.inf if exponent < 0.0 else 1.0 if exponent == 0.0 else 0.0
    if exponent * math.log(abs(base)) >= MAX_EXPONENT:
        return -math.inf if base < 0.0 and exponent % 2.0 == 1.0 else math.inf
    return math.pow(base, exponent)


@mark_compilable
def bound_power(x: Interval, y: Interval) -> Interval:
    low, high = x
    if low < 0.0:
        parity = y[0] % 2.0
        if y[0] != y[1] or (parity == 1.0 and y[0] < 0.0 <= high):
            return UNBOUNDED
        if parity == 0.0:
            low, high = bound_magnitude(x)
        elif parity != 1.0:  # a fractional power of a negative base is undefined
            low, high = 0.0, max(high, 0.0)
    return bound_corners(
        _raise_endpoint(low, y[0]),
        _raise_endpoint(low, y[1]),
        _raise_endpoint(high, y[0]),
        _raise_endpoint(high, y[1]),
    )


@mark_compilable
def bound_maximum(x: Interval, y: Interval) -> Interval:
    return max(x[0], y[0]), max(x[1], y[1])


@mark_compilable
def bound_angle(x: Interval, y: Interval) -> Interval:
    if x[0] <= 0.0 <= x[1] and y[0] <= 0.0:  # the box touches the branch cut
        return -math.pi, math.pi
    first, last = math.atan2(x[0], y[0]), math.atan2(x[1], y[1])
    return bound_corners(first, math.atan2(x[0], y[1]), math.atan2(x[1], y[0]), last)


@mark_compilable
def bound_tangent(x: Interval) -> Interval:
    if not x[1] - x[0] < math.pi:
        return UNBOUNDED
    low, high = math.tan(x[0]), math.tan(x[1])
    return (low, high) if low <= high else UNBOUNDED


def make_monotonic_bound(
    function: Callable[[float], float],
    domain: Interval = UNBOUNDED,
    limits: Interval = UNBOUNDED,
    is_even: bool = False,
) -> UnaryBound:
    """The bound of a `function` that is monotonic in x or, if `is_even`, in |x|.

    `function` is only called strictly inside `domain`, where it must be finite. `limits` are its
    values at and beyond the two ends of `domain`.
    """
    (start, end), (at_start, at_end) = domain, limits

    def bound_monotonic(x: Interval) -> Interval:
        low, high = bound_magnitude(x) if is_even else x
        first = at_start if low <= start else at_end if low >= end else function(low)
        last = at_start if high <= start else at_end if high >= end else function(high)
        return bound_corners(first, first, last, last)

    return bound_monotonic


def make_sinusoid_bound(function: Callable[[float], float]) -> UnaryBound:
    """The bound of a `function` whose value and derivative lie in [-1, 1]."""

    def bound_sinusoid(x: Interval) -> Interval:
        radius = 0.5 * (x[1] - x[0])
        if not radius < 2.0:
            return -1.0, 1.0
        middle = function(x[0] + radius)
        return max(middle - radius, -1.0), min(middle + radius, 1.0)

    return bound_sinusoid
