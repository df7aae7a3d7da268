"""A single count with nothing to profile: every outcome is summed, and no toy is drawn."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError, ConvergenceError
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.terms import Term
from specmodel.optimize.fitter import Fitter
from specmodel.toys.batch import Statistic, ToyBatch
from specmodel.toys.distribution import Distribution

MAX_COUNT = 1e8  # above it toys cost less than the sum
CHUNK_ELEMENT_COUNT = 2**20
PROBE_FACTORS = (-1e30, -1e6, -10.3, 0.0, 0.63, 1.41, 14.7, 1e6, 1e30)
WINDOW_SIGMAS = 9  # standard deviations on each side; what lies beyond is under 1e-18
_IS_LEGACY_MASKING = ContextVar("is_legacy_masking", default=False)


@contextmanager
def use_legacy_masking() -> Iterator[None]:
    """In this thread, draw toys if a masked channel has parameters, to verify records of 0.1.0."""
    token = _IS_LEGACY_MASKING.set(True)
    try:
        yield
    finally:
        _IS_LEGACY_MASKING.reset(token)


def find_single_count_term(likelihood: Likelihood, varied_indices: Sequence[int]) -> int | None:
    """Return the index of the only term that depends on `varied_indices`, or None.

    The term must be a count, and no other parameter may float. Constraints of fixed
    parameters and bins of known background are ignored, as are parameters that affect only
    masked channels.
    """
    lower, upper = likelihood.bounds
    is_floating = lower < upper
    is_floating[list(varied_indices)] = False
    if is_floating.any():
        if not likelihood.masked_channels or _IS_LEGACY_MASKING.get():
            return None
        term = find_only_count_term(likelihood, _find_dependent_terms(likelihood, varied_indices))
        return None if term is None or _affects_counts(likelihood, is_floating, term) else term
    term = find_only_count_term(likelihood)
    return (
        find_only_count_term(likelihood, _find_dependent_terms(likelihood, varied_indices))
        if term is None
        else term
    )


def _affects_counts(likelihood: Likelihood, is_selected: np.ndarray, term: int) -> bool:
    """Whether the selected parameters change the mean of `term` or of an unmasked bin."""
    rows = np.zeros(len(likelihood.data.values), bool)
    rows[term] = True
    for name, channel in likelihood.structure.channels.items():
        rows[channel.rows] |= name not in likelihood.masked_channels
    point = likelihood.create_point()
    point[(point == 0) & (~likelihood.fixed)] = 1.0  # a zero hides products
    means = likelihood.compute_means(point)[rows]
    # Distinct exponents keep the ratio of two parameters from staying constant.
    exponents = np.linspace(1, 1.5, np.count_nonzero(is_selected))
    for factor in PROBE_FACTORS:
        scaled_point = point.copy()
        scaled_point[is_selected] *= np.sign(factor) * abs(factor) ** exponents
        if (likelihood.compute_means(scaled_point)[rows] != means).any():
            return True
    return False


def find_only_count_term(
    likelihood: Likelihood, is_candidate: np.ndarray | bool = True
) -> int | None:
    """Return the index of the term if the model's data are a single count, or None."""
    if likelihood.data.functions:
        return None
    terms = np.flatnonzero(~np.isnan(likelihood.data.values) & is_candidate)
    has_events = any(
        events.points is not None or _IS_LEGACY_MASKING.get() for events in likelihood.data.external
    )
    if has_events or likelihood.structure.kinds[terms].tolist() != [Term.COUNT]:
        return None
    return int(terms[0]) if likelihood.data.values[terms[0]] <= MAX_COUNT else None


def _find_dependent_terms(likelihood: Likelihood, varied_indices: Sequence[int]) -> np.ndarray:
    """Which terms' means change with one of the `varied_indices` parameters."""
    point = likelihood.create_point()
    point[list(varied_indices)] = [
        value or 1.0 for value in point[list(varied_indices)]
    ]  # a zero hides products
    means, is_changed = likelihood.compute_means(point), np.zeros(len(likelihood.data.values), bool)
    for index in varied_indices:
        for factor in PROBE_FACTORS:
            scaled_point = point.copy()
            scaled_point[index] *= factor
            is_changed |= likelihood.compute_means(scaled_point) != means
    return is_changed


def list_relevant_counts(means: Iterable[float]) -> Floats:
    """Return every count with a non-negligible Poisson probability at any of `means`."""
    windows = []
    for mean in means:
        half_width = WINDOW_SIGMAS * (math.sqrt(mean) + 3)
        windows.append(
            np.arange(max(math.floor(mean - half_width), 0), mean + half_width, dtype=float)
        )
    return np.unique(np.concatenate(windows))


def compute_log_poisson(counts: Floats, mean: float) -> Floats:
    if mean == 0:
        return np.where(counts == 0, 0.0, -math.inf)
    return counts * math.log(mean) - mean - np.array(list(map(math.lgamma, counts + 1)))


def compute_exact_distributions(
    likelihood: Likelihood,
    fitter: Fitter,
    term: int,
    statistic: Statistic,
    points: Sequence[Floats],
) -> list[Distribution]:
    """The statistic's exact distribution at each point, over the same outcomes."""
    data = likelihood.data.values
    means = [float(likelihood.compute_valid_means(point)[term]) for point in points]
    if max(means) > 100 * MAX_COUNT:
        raise AnalysisError(
            f"a mean of {max(means):.3g} events has too many outcomes to sum. Asymptotic formulae "
            "are accurate there."
        )
    counts, fitter = list_relevant_counts([*means, data[term]]), replace(fitter, minimizer="newton")
    chunk_outcomes = []
    for chunk in np.array_split(counts, 1 + len(counts) * len(data) // CHUNK_ELEMENT_COUNT):
        values = np.tile(data, (len(chunk), 1))
        values[:, term] = chunk
        chunk_outcomes.append(np.ravel(statistic(ToyBatch(likelihood, fitter, values, points[0]))))
    outcomes = np.concatenate(chunk_outcomes)
    log_probabilities, is_defined = (
        np.array([compute_log_poisson(counts, mean) for mean in means]),
        ~np.isnan(outcomes),
    )
    for count in counts[~is_defined & (log_probabilities > -math.inf).any(axis=0)][:1]:
        raise ConvergenceError(f"the statistic has no value for a count of {count:g}.")
    return [
        Distribution.from_log_weights(outcomes[is_defined], log_weights[is_defined], ())
        for log_weights in log_probabilities
    ]
