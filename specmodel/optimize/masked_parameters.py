"""Parameters that affect only masked channels, and would not exist if those were deleted."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from specmodel.likelihood.compiled import Likelihood

RELATIVE_STEPS = (-0.37, 0.41, 13.7)


def find_masked_only_parameters(likelihood: Likelihood, candidates: Iterable[int]) -> list[int]:
    """Return the `candidates` that change a mean in a masked channel, and no other mean."""
    if not likelihood.masked_channels:
        return []
    is_masked = np.zeros(len(likelihood.data.values), dtype=bool)
    for name in likelihood.masked_channels:
        channel = likelihood.structure.channels[name]
        is_masked[likelihood.events(name).rows if channel.is_unbinned else channel.rows] = True
    indices = list(candidates)
    return [
        index
        for index, is_changed in zip(
            indices, iterate_dependent_terms(likelihood, indices), strict=True
        )
        if is_changed.any() and not is_changed[~is_masked].any()
    ]


def iterate_dependent_terms(
    likelihood: Likelihood, indices: Iterable[int]
) -> Iterator[NDArray[np.bool_]]:
    """Yield, for each parameter in `indices`, which terms have a mean that changes with it."""
    # At the start values a factor of zero, such as a signal strength, could hide a dependence.
    point = likelihood.create_point()
    is_zero = (point == 0) & ~likelihood.fixed
    point[is_zero] = np.linspace(0.3, 0.7, np.count_nonzero(is_zero))
    means = likelihood.compute_means(point)
    for index in indices:
        is_changed = np.zeros(len(means), dtype=bool)
        for step in RELATIVE_STEPS:
            shifted_point = point.copy()
            shifted_point[index] = point[index] * (1 + step) or step
            is_changed |= likelihood.compute_means(shifted_point) != means
        yield is_changed
