"""Decides, without toys, whether Wilks's theorem gives an accurate interval.

Every criterion uses fitted means and likelihood ratios, so none depends on start values or units.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.terms import Term
from specmodel.optimize.profile import Profile
from specmodel.optimize.region import Span

#: The number of events by which the discreteness of a count can move one end of an interval.
DISCRETENESS_SHIFT = 0.4
MAX_RELATIVE_SHORTFALL = 0.085
MIN_EFFECTIVE_COUNT = 5.0
#: Profiling a parameter of a single term with a mean below `SPARSE_MEAN` biases the statistic.
SPARSE_MEAN, MAX_SPARSE_FRACTION = 3.0, 0.1
#: Toys rarely reach a solution that is this many standard deviations beyond the threshold.
ISOLATION_MARGIN = 2.5
#: Minima whose statistics differ by less than this are mirror images.
MIRROR_TOLERANCE = 1e-3
MAX_QUADRATURE_AXES, EVENTS_PER_SAMPLE = 2, 1000


class ScoreSummary(NamedTuple):
    """Properties of the log-likelihood ratio of two points, as a weighted sum of the data."""

    variance: float
    effective_count: float  # the mean of a single count with the same kurtosis
    sparse_fraction: float  # of its variance, from measurements of sparse bins' parameters


def is_wilks_accurate(profile: Profile, spans: Sequence[Span], threshold: float) -> bool:
    """Return whether the profile interval `spans` needs no calibration by toys."""
    likelihood, [index] = profile.likelihood, profile.indices.tolist()
    center, z = float(profile.center[0]), math.sqrt(threshold)
    if likelihood.data.functions:  # their distribution is unknown
        return False
    span = min(spans, key=lambda span: max(span.lower - center, center - span.upper))
    is_nuisance = np.arange(len(likelihood.names)) != index
    length = shortfall = 0.0  # in standard deviations
    for end in span:
        if math.isinf(end):
            length += z
        elif end != center:
            fit = profile.fit_at(end)
            summary = summarize_score(likelihood, profile.best.point, fit.point)
            is_at_bound = fit.is_at_bound(likelihood) | profile.best.is_at_bound(likelihood)
            if (
                not fit.is_feasible
                or summary.effective_count < MIN_EFFECTIVE_COUNT
                or summary.sparse_fraction > MAX_SPARSE_FRACTION
                or (is_at_bound & is_nuisance).any()
            ):
                return False
            length += math.sqrt(profile.compute_statistic(end))
            if likelihood.lower[index] < end < likelihood.upper[index]:
                shortfall += DISCRETENESS_SHIFT / math.sqrt(summary.effective_count)
    if shortfall > MAX_RELATIVE_SHORTFALL * length:
        return False
    is_nonlinear = likelihood.hints.is_nonlinear or len(likelihood.hints.peaks)
    return not (is_nonlinear or len(spans) > 1) or _is_minimum_isolated(profile, spans, span, z)


@np.errstate(over="ignore", invalid="ignore")
def summarize_score(likelihood: Likelihood, first: Floats, second: Floats) -> ScoreSummary:
    """Summarize ln L(`second`) - ln L(`first`), for data generated midway between the points."""
    kinds, has_data = likelihood.structure.kinds, ~np.isnan(likelihood.data.values)
    means = np.array([likelihood.compute_means(first), likelihood.compute_means(second)])
    shifts = means[1] - means[0]
    normal_terms = np.flatnonzero((kinds == Term.MEAN) | (kinds == Term.LOG_MEAN))
    shifts[normal_terms] /= means[0, normal_terms + 1]
    shifts[~has_data] = 0.0
    is_count = likelihood.structure.is_poisson & has_data
    variances = np.where(np.isin(kinds, (Term.PULL, Term.MEAN, Term.LOG_MEAN)), shifts**2, 0.0)
    variances[is_count], cumulants = _compute_poisson_cumulants(means[:, is_count])
    is_sparse = is_count & (means.mean(axis=0) < SPARSE_MEAN)
    sparse_variance = variances[_find_sparse_measurements(likelihood, is_sparse)].sum()
    variance, cumulant = variances.sum(), cumulants.sum()
    for name, channel in likelihood.structure.channels.items():
        if channel.is_unbinned and channel.has_data(likelihood.data):
            variances, cumulants = _compute_poisson_cumulants(
                _discretize_intensities(likelihood, name, first, second)
            )
            variance, cumulant = variance + variances.sum(), cumulant + cumulants.sum()
    if not math.isfinite(cumulant):
        return ScoreSummary(0.0, 0.0, 1.0)
    if not cumulant:
        return ScoreSummary(float(variance), math.inf, 0.0)
    return ScoreSummary(
        *map(float, (variance, variance / cumulant * variance, sparse_variance / variance))
    )


def _find_sparse_measurements(likelihood: Likelihood, is_sparse: NDArray[np.bool_]) -> Ints:
    """Return the terms that measure per-bin parameters, where they or their bins are sparse.

    That is the parameter's constraint, or the bin itself if it has none.
    """
    if not is_sparse.any():
        return np.zeros(0, np.int64)
    table, structure = likelihood.tabulate_local_parameters(), likelihood.structure
    ranks, bins = np.nonzero((table >= 0) & ~likelihood.fixed[table])
    constraint_terms, constraints = np.full(len(likelihood.names), -1), structure.constraint_table
    constraint_terms[[structure.index[name] for name in constraints.names]] = constraints.terms
    terms = constraint_terms[table[ranks, bins]]
    terms = np.where(terms < 0, bins, terms)
    return np.unique(terms[is_sparse[bins] | is_sparse[terms]])


def _compute_poisson_cumulants(means: Floats) -> tuple[Floats, Floats]:
    """Return each count's second and fourth cumulant of the log ratio of two rows of means."""
    means = means.clip(0)
    average = means.mean(axis=0)
    # This symmetric form of ln(second / first) stays finite where one mean is zero.
    weights = (means[1] - means[0]) / np.where(average > 0, average, 1.0)
    return weights**2 * average, weights**4 * average


def _discretize_intensities(
    likelihood: Likelihood, channel: str, first: Floats, second: Floats
) -> Floats:
    """Return the expected events at integration nodes, with a row for each of the two points."""
    spectra = [likelihood.spectrum(channel, point) for point in (first, second)]
    spectrum = spectra[1]
    if len(spectrum.observables) <= MAX_QUADRATURE_AXES:
        nodes, weights = spectrum.build_quadrature()
    else:
        rng = np.random.default_rng(0)
        samples = [spectrum.draw(name, EVENTS_PER_SAMPLE, rng) for name in spectrum.yields]
        nodes = np.hstack([np.array(list(sample.values())) for sample in samples])
        columns = dict(zip(spectrum.observables, nodes, strict=True))
        densities = [spectrum.density(name, columns) for name in spectrum.yields]
        weights = 1 / (EVENTS_PER_SAMPLE * np.sum(densities, axis=0))
    return weights * np.array([s.evaluate_program(s.model.intensity, nodes) for s in spectra])


def _is_minimum_isolated(profile: Profile, spans: Sequence[Span], span: Span, z: float) -> bool:
    """Return whether toys near the best fit, in `span`, see one nearly parabolic minimum."""
    likelihood, [index] = profile.likelihood, profile.indices.tolist()
    center, far_z = float(profile.center[0]), z + ISOLATION_MARGIN
    best_nll = likelihood.nll(profile.best.point)
    statistics = [2 * (likelihood.nll(point) - best_nll) for point in profile.best.other_minima]
    if any(MIRROR_TOLERANCE < statistic < far_z**2 for statistic in statistics):
        return False
    if len(spans) > 1 + len(statistics) or not np.isfinite(span).all():
        return False
    is_linear = likelihood.find_normalizations()[index] and not len(likelihood.hints.peaks)
    for end in () if is_linear else span:
        probe = center + (end - center) * far_z / z
        clipped_probe = float(profile.clip_to_bounds(np.array([probe]))[0])
        root = math.sqrt(profile.compute_statistic(clipped_probe))
        if root < (far_z if clipped_probe != probe else (z + far_z) / 2):
            return False
    return True
