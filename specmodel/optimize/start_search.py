"""A derivative-free search for start values at which an unbinned fit can begin.

Where the density at an event underflows, the likelihood is zero and has no gradient. A density far
wider than its range has almost no gradient either.
"""

import math
from operator import itemgetter

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.compiled import Likelihood

MOVES_PER_PARAMETER = 3
MAX_MOVES = 12
SCALE_FACTORS = 10.0 ** np.arange(-12, 13)
#: From a finite `nll`, moves grow a value by at most this factor: a density that is many orders of
#: magnitude wider than its range has rounding errors that would pass for an improvement.
MAX_GROWTH = 100.0
RANGE_FRACTIONS = np.linspace(0, 1, 17)
#: A width or position beyond this multiple of an observable's extent may be on a plateau.
FAR_EXTENT_RATIO = 100.0


def is_far_outside_ranges(
    likelihood: Likelihood, point: Floats, bounds: tuple[Floats, Floats]
) -> bool:
    """Return True if a free parameter, other than a yield, is far larger than an observable."""
    ranges = [ends for events in likelihood.data.external for ends in events.model.ranges]
    if not ranges:
        return False
    extent = min(max(abs(low), abs(high)) for low, high in ranges)
    is_far = (np.abs(point) > FAR_EXTENT_RATIO * extent) & (bounds[0] < bounds[1])
    return bool(is_far.any() and (is_far & ~likelihood.find_normalizations()).any())


def search_start_point(likelihood: Likelihood, bounds: tuple[Floats, Floats]) -> Floats | None:
    """Return a point with a finite `nll`, or None if the search finds none.

    Each move changes one parameter of an unbinned channel. It is the move that leaves the fewest
    events with a density of zero, or among those that leave none, the one with the lowest `nll`.
    """
    event_lists = [events for events in likelihood.data.external if events.total]
    if not event_lists:
        return None

    def compute_score(point: Floats) -> tuple[int, float]:
        if math.isfinite(nll := likelihood.nll(point)):
            return 0, nll
        spectra = (likelihood.spectrum(events.model.channel, point) for events in event_lists)
        pairs = zip(event_lists, spectra, strict=True)
        return sum(events.count_impossible(spectrum) for events, spectrum in pairs), math.inf

    def compute_inputs(point: Floats) -> Floats:
        means = likelihood.compute_means(point)
        return np.concatenate([means[events.rows] for events in event_lists])

    columns = [column for events in event_lists for column in events.columns.values()]
    data_scales = [value for column in columns for value in (np.median(column), column.std())]
    best = likelihood.start.clip(*bounds)
    best_score = compute_score(best)

    def list_moves(origin: Floats, index: int) -> Floats:
        """Try multiples of the value, the scales of the events, and a grid over the range."""
        is_feasible = math.isfinite(best_score[1])
        factors = SCALE_FACTORS[SCALE_FACTORS <= MAX_GROWTH] if is_feasible else SCALE_FACTORS
        values = [*(origin[index] or 1.0) * factors, 0.0, -origin[index], *data_scales]
        lower, upper = bounds[0][index], bounds[1][index]
        if math.isfinite(upper - lower):
            values.extend(lower + (upper - lower) * RANGE_FRACTIONS)
        values = np.unique(np.clip(values, lower, upper)).tolist()
        points = np.tile(origin, (len(values), 1))
        points[:, index] = values
        return points

    inputs = compute_inputs(best)
    indices = [
        index
        for index in np.flatnonzero(bounds[0] < bounds[1]).tolist()
        if any(
            (compute_inputs(extreme_point) != inputs).any()
            for extreme_point in list_moves(best, index)[[0, -1]]
        )
    ]
    for _ in range(min(MOVES_PER_PARAMETER * len(indices), MAX_MOVES)):
        moves = (point for index in indices for point in list_moves(best, index))
        score, point = min(((compute_score(move), move) for move in moves), key=itemgetter(0))
        if score >= best_score:
            break
        best, best_score = point, score
    return best if math.isfinite(best_score[1]) else None
