"""f(u, s) = erfc(s + u) * exp(s**2), for s >= 0: a normal tail that does not underflow.

The first operand is the offset from `s`, so that no derivative is a difference of large terms.
"""

import math

from specmodel.expressions.compilable import mark_compilable
from specmodel.expressions.intervals import Interval

ERF_DERIVATIVE_AT_ZERO = 2.0 / math.sqrt(math.pi)
#: From this argument on, a continued fraction of this depth has full precision.
CONTINUED_FRACTION_START, CONTINUED_FRACTION_DEPTH = 6.0, 20


@mark_compilable
def _compute_erfcx(t: float) -> tuple[float, float, float]:
    """erfc(t) * exp(t**2) and its first two derivatives, for large `t`.

    The ratios r[n] of successive repeated integrals of erfc obey r[n-1] = 1 / (2 t + 2 n r[n]).
    """
    ratio = next_ratio = second_next_ratio = 0.0
    for order in range(CONTINUED_FRACTION_DEPTH, 0, -1):
        ratio, next_ratio, second_next_ratio = 0.5 / (t + order * ratio), ratio, next_ratio
    value = ERF_DERIVATIVE_AT_ZERO * ratio
    return value, -2.0 * value * next_ratio, 8.0 * value * next_ratio * second_next_ratio


@mark_compilable
def compute_scaled_erfc(u: float, s: float) -> float:
    if s == 0.0:
        return math.erfc(u)
    if min(s, s + u) < CONTINUED_FRACTION_START:
        return math.erfc(s + u) * math.exp(s * s)
    return math.exp(-u * (u + 2.0 * s)) * _compute_erfcx(s + u)[0]


@mark_compilable
def differentiate_scaled_erfc(
    value: float, u: float, s: float
) -> tuple[float, float, float, float, float]:
    decay = math.exp(-u * (u + 2.0 * s))
    by_u = -ERF_DERIVATIVE_AT_ZERO * decay
    if min(s, s + u) < CONTINUED_FRACTION_START:
        by_s = 2.0 * s * value + by_u
        by_s_s = 2.0 * (value + s * by_s - u * by_u)
    else:
        erfcx, first, second = _compute_erfcx(s + u)
        by_s = decay * (first - 2.0 * u * erfcx)
        by_s_s = decay * (second - 4.0 * u * (first - u * erfcx))
    return by_u, by_s, -2.0 * (s + u) * by_u, -2.0 * u * by_u, by_s_s


@mark_compilable
def bound_scaled_erfc(u: Interval, s: Interval) -> Interval:
    """f falls with `u` everywhere, and with `s` where u >= 0."""
    if s[0] >= 0.0 and (u[0] >= 0.0 or s[1] == 0.0):
        return compute_scaled_erfc(u[1], s[1]), compute_scaled_erfc(u[0], s[0])
    return 0.0, math.inf
