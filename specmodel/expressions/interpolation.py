"""The interpolation codes: how a variation given at +1 and -1 extends to other parameter values."""

import math
from typing import Literal, NamedTuple

from specmodel.expressions.compilable import mark_compilable


class InterpolationScheme(NamedTuple):
    """The even function g in `a * (up - down) / 2 + g(a) * (up + down) / 2`.

    `kink` is |a|. The others replace it for |a| < `width`: `parabola` by a quadratic, and `smooth`
    by the sixth-order polynomial that matches its value and first two derivatives.
    """

    shape: Literal["kink", "parabola", "smooth"]
    width: float = 1.0


#: By interpolation code. code4 has no even function: see `rate_interpolation.py`.
RATE_CURVES = {
    "code1": InterpolationScheme("kink"),
    "code4": None,
    "combine": InterpolationScheme("smooth", 0.5),
}
SHAPE_CURVES = {
    "code0": InterpolationScheme("kink"),
    "code2": InterpolationScheme("parabola"),
    "code4p": InterpolationScheme("smooth"),
}

#: The `smooth` polynomial is C2 x**2 - C4 x**4 + C6 x**6.
C2, C4, C6 = 15 / 8, 10 / 8, 3 / 8

#: Each even function as a formula of the parameter `a`, the width `w`, and `c`, which is a / w
#: clipped to [-1, 1].
EVEN_FORMULAS = {
    "kink": "abs(a)",
    "parabola": "c * (2 * a - w * c)",
    "smooth": f"a * c * ({C2} + c * c * ({C6} * c * c - {C4}))",
}


@mark_compilable
def expand_smooth_abs(x: float) -> tuple[float, float, float]:
    """The `smooth` even function of width 1, and its first two derivatives."""
    square = x * x
    if square >= 1.0:
        return abs(x), math.copysign(1.0, x), 0.0
    return (
        square * (C2 + square * (C6 * square - C4)),
        x * (2.0 * C2 + square * (6.0 * C6 * square - 4.0 * C4)),
        2.0 * C2 + square * (30.0 * C6 * square - 12.0 * C4),
    )
