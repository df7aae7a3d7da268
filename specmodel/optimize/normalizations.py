"""The parameters that scale yields, which a fit from a distant start must minimize first.

While a yield is wrong by orders of magnitude, so is a Newton step in its shape parameters.
That step can reach a plateau of the likelihood, from which no local minimizer returns.
"""

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats

FAR_RATIO = 30.0


def find_far_starts(start: Floats, best: Floats) -> NDArray[np.bool_]:
    """Which start values are over `FAR_RATIO` times larger or smaller than the fitted ones."""
    start, best = np.abs(start), np.abs(best)
    return np.maximum(start, best) / FAR_RATIO > np.minimum(start, best)
