"""Normal tails in logarithms. SciPy has these, but takes longer to import than a limit takes."""

import math
from statistics import NormalDist

lazy from scipy.special import chdtri

_STANDARD_NORMAL = NormalDist()


def compute_normal_tail(z: float) -> float:
    """P(x > z)."""
    return 0.5 * math.erfc(z / math.sqrt(2))


def compute_log_normal_tail(z: float) -> float:
    if z < 35:
        return math.log(compute_normal_tail(z))
    series = 1 - z**-2 * (1 - 3 * z**-2 * (1 - 5 * z**-2))
    return -0.5 * z * z - math.log(z * math.sqrt(2 * math.pi) / series)


def invert_normal_tail(p: float) -> float:
    """The inverse of `compute_normal_tail`, for 0 < p < 1."""
    return -_STANDARD_NORMAL.inv_cdf(p)


def compute_wilks_threshold(cl: float, dimension_count: int) -> float:
    """The chi-squared quantile."""
    if dimension_count > 2:
        return float(chdtri(dimension_count, 1 - cl))
    return invert_normal_tail((1 - cl) / 2) ** 2 if dimension_count == 1 else -2 * math.log1p(-cl)


def invert_log_normal_tail(log_p: float) -> float:
    """The inverse of `compute_log_normal_tail`, for p < 1."""
    if log_p > -700:
        return invert_normal_tail(math.exp(log_p))
    z = math.sqrt(-2 * log_p)
    for _ in range(4 if z < math.inf else 0):  # Newton's method
        z += (compute_log_normal_tail(z) - log_p) / (z + 1 / z)
    return z
