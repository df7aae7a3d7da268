"""The interpolation of a rate: the polynomial of code4, and each code as formula text."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specmodel.expressions.interpolation import C2, C4, C6

#: An even part below this is rounding error of symmetric variations.
MIN_EVEN_PART = 1e-15


def _invert_boundary_conditions() -> NDArray[np.float64]:
    """The matrix from the value and two derivatives at +1 and -1 to the six coefficients."""
    n = np.arange(1.0, 7.0)
    conditions = [
        row for a in (1, -1) for row in (a**n, n * a ** (n - 1), n * (n - 1) * a ** (n - 2))
    ]
    return np.round(np.linalg.inv(conditions) * 16) / 16  # its entries are exact sixteenths


_CODE4_MATRIX = _invert_boundary_conditions()


def compute_code4_coefficients(hi: Any, lo: Any) -> NDArray[np.float64]:
    """The coefficients of a, a**2, ... a**6, for one variation or an array of them.

    The polynomial matches hi**a at a = 1 and lo**-a at a = -1, up to the second derivative.
    """
    log_hi, log_lo = np.log(hi), np.log(lo)
    conditions = [hi - 1, hi * log_hi, hi * log_hi**2, lo - 1, -lo * log_lo, lo * log_lo**2]
    return _CODE4_MATRIX @ np.array(conditions)


def format_rate_factor(a: str, hi: float, lo: float, code: str) -> str:
    """The factor of a normsys with the interpolation `code`, as a formula of the formula `a`.

    The text enters the digest of a model that is read from HS3, so its spelling must not change.
    """
    odd, even = math.log(hi / lo) / 2, math.log(hi * lo) / 2
    is_symmetric = abs(even) < MIN_EVEN_PART
    if code == "code1" or (code == "combine" and is_symmetric):
        return f"exp({odd!r} * {a}" + ("" if is_symmetric else f" + {even!r} * abs({a})") + ")"
    if code == "combine":
        c = f"max(-1, min(1, 2 * {a}))"
        return f"exp({a} * ({odd!r} + {even!r} * {c} * ({C2} - {C4} * {c}**2 + {C6} * {c}**4)))"
    c = f"max(-1, min(1, {a}))"
    terms = "".join(f" + {c} * ({k!r}" for k in compute_code4_coefficients(hi, lo).tolist())
    return f"(1{terms}{')' * 6}) * exp(({a} - {c}) * ({odd!r} + {even!r} * {c}))"
