"""exp and log without branches or calls, so that loops over events vectorize."""

import math

import numpy as np

from specmodel.kernels.runtime.native import from_bits, kernel, to_bits

LN2, LOG2_E = math.log(2.0), 1.0 / math.log(2.0)
ROUNDING_OFFSET = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits
SQRT_HALF_BITS = to_bits(math.sqrt(0.5))
EXPONENT_BIAS, FRACTION_BITS = 1023, 52
MIN_POSITIVE = 1e-307  # near the smallest normal float
LOG_OF_ZERO = -1e100  # finite, so that 0 * LOG_OF_ZERO is 0


@kernel
def exp(x: float) -> float:
    exponent = to_bits(x * LOG2_E + ROUNDING_OFFSET)
    r = x - LN2 * float(np.int32(exponent))  # only 32-bit conversions vectorize
    square = r * r
    even = 1 / 40320 + square * (1 / 3628800 + square * (1 / 479001600))
    even = 1.0 + square * (1 / 2 + square * (1 / 24 + square * (1 / 720 + square * even)))
    odd = 1 / 5040 + square * (1 / 362880 + square * (1 / 39916800))
    odd = 1.0 + square * (1 / 6 + square * (1 / 120 + square * odd))
    value = (even + r * odd) * from_bits((exponent + EXPONENT_BIAS) << FRACTION_BITS)
    # The cut at e**-600 keeps products away from subnormal numbers, which are slow.
    return 0.0 if x < -600.0 else math.inf if x > 709.0 else value


@kernel
def log(x: float) -> float:
    exponent = (to_bits(x) - SQRT_HALF_BITS) >> FRACTION_BITS
    mantissa = from_bits(to_bits(x) - (exponent << FRACTION_BITS))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    high_order_terms = 1 / 11 + square * (
        1 / 13 + square * (1 / 15 + square * (1 / 17 + square * (1 / 19)))
    )
    series = 1 / 3 + square * (
        1 / 5 + square * (1 / 7 + square * (1 / 9 + square * high_order_terms))
    )
    value = LN2 * float(np.int32(exponent)) + 2.0 * s * (1.0 + square * series)
    value = value if x < math.inf else x
    return math.nan if x < 0.0 else LOG_OF_ZERO if x < MIN_POSITIVE else value
