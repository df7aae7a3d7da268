"""Functions that are composed of several operations, on symbols or floats."""

from specmodel.expressions.graph import Symbol, Value, apply_operation

#: Below this magnitude, `compute_exprel` uses its Taylor series.
EXPREL_SERIES_RADIUS = 0.05


def compute_sign(value: Value) -> Value:
    """1 for `value` >= 0, and -1 below."""
    return 2.0 * apply_operation("step", value) - 1.0


def require_positive(value: Value) -> Value:
    """`value` where it is positive, and NaN where it is negative."""
    if isinstance(value, Symbol) or value <= 0:
        return apply_operation("exp", apply_operation("log", value))
    return value


def compute_log1p(u: Value) -> Value:
    """log(1 + u) for u >= 0, with a first-order correction for the rounding of 1 + u."""
    base = 1.0 + u
    return apply_operation("log", base) + (u - (base - 1.0)) / base


def compute_exprel(u: Value) -> Value:
    """(exp(u) - 1) / u, without cancellation near 0."""
    is_large = apply_operation("step", apply_operation("abs", u) - EXPREL_SERIES_RADIUS)
    large_u, small_u = is_large * u + (1.0 - is_large), (1.0 - is_large) * u
    series: Value = 1.0
    for order in range(9, 1, -1):
        series = 1.0 + series * small_u / order
    return is_large * (apply_operation("exp", large_u) - 1.0) / large_u + (1.0 - is_large) * series
