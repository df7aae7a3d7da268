"""Comparison of bin edges up to rounding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Edges agree within this relative tolerance, which allows for single precision ...
_EDGE_TOLERANCE = 1e-6
#: ... but never by more than this fraction of an adjacent bin's width.
_WIDTH_TOLERANCE = 1e-2


def compare_edges(edges: NDArray[np.float64], reference: NDArray[np.float64]) -> Any:
    """Return, for each edge, whether it agrees. An infinite edge agrees only with itself."""
    with np.errstate(invalid="ignore"):
        widths = np.abs(np.diff(reference, prepend=-np.inf, append=np.inf))
        adjacent_width = np.fmin(widths[:-1], widths[1:])
        adjacent_width[~np.isfinite(adjacent_width)] = np.nan
        scale = np.fmax(np.abs(reference), adjacent_width)
        tolerance = np.fmin(_EDGE_TOLERANCE * scale, _WIDTH_TOLERANCE * adjacent_width)
        is_close = np.isfinite(reference) & (np.abs(edges - reference) <= tolerance)
    return is_close | (edges == reference)
