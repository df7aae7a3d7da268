"""Pre-fit values and widths of the parameters, from the auxiliary measurements alone."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specmodel._utils.array_types import Floats, Ints
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.terms import Term
from specmodel.optimize.covariance import FactoredCovariance
from specmodel.optimize.fitter import Fitter
from specmodel.optimize.minimum import Minimum
from specmodel.optimize.profile import Profile


class Prefit(NamedTuple):
    """A parameter that no measurement determines is at the spec's value, with a width of zero."""

    point: Floats
    widths: Floats  # the mean of each row of `side_widths`
    covariance: FactoredCovariance
    side_widths: Floats  # a row for each parameter: one standard deviation up, and one down
    is_asymmetric: NDArray[np.bool_]


def compute_prefit(likelihood: Likelihood) -> Prefit:
    """Fit without the channels, so that formulas and correlations in measurements count too."""
    auxiliary = _select_auxiliary_terms(likelihood)
    lower, upper = auxiliary.bounds
    is_unmeasured = (auxiliary.compute_block_hessian().diagonal() == 0) & (
        auxiliary.gradient() == 0
    )
    bounds = (
        np.where(is_unmeasured, auxiliary.start, lower),
        np.where(is_unmeasured, auxiliary.start, upper),
    )
    point = Fitter(search="local").minimise(auxiliary, None, bounds).point
    # A measured count of zero has no curvature; it is given that of a count of one.
    parameter_info = likelihood.structure.parameters.values()
    declared_widths = np.array([info.width or 0.0 for info in parameter_info]) * ~auxiliary.fixed
    curvature = auxiliary.compute_block_hessian(point)
    lacks_curvature = (curvature.diagonal() == 0) & (declared_widths > 0)
    shared, local = (np.flatnonzero(lacks_curvature[indices]) for indices in curvature[:2])
    curvature.shared_block[shared, shared] = declared_widths[curvature.shared[shared]] ** -2
    curvature.local_blocks[local, curvature.rank[local]] = (
        declared_widths[curvature.local[local]] ** -2
    )
    covariance = FactoredCovariance(curvature, ~auxiliary.fixed & ~is_unmeasured)
    if covariance.is_flat.any():
        point = np.where(covariance.is_flat, auxiliary.start, point)
        covariance = FactoredCovariance(curvature, covariance.is_free & ~covariance.is_flat)
    widths = np.sqrt(covariance.compute_variances())
    side_widths = np.column_stack([widths, widths])
    is_asymmetric = _find_asymmetric_parameters(auxiliary, point, widths)
    is_asymmetric |= _find_non_gaussian_parameters(auxiliary, point, widths)
    conditional = auxiliary.with_fixed(
        {auxiliary.names[i]: point[i] for i in np.flatnonzero(widths == 0)}
    )
    fitter = Fitter(search="local")
    for index in np.flatnonzero(is_asymmetric).tolist():
        unbounded = conditional.with_range(auxiliary.names[index], -math.inf, math.inf)
        minimum = fitter.minimise(unbounded, point)
        side_widths[index] = find_side_widths(unbounded, fitter, minimum, index, widths[index])
        ratio = side_widths[index].mean() / widths[index]
        covariance.shared_factor[index] *= ratio
        covariance.local_factor[index] *= ratio
    return Prefit(point, side_widths.mean(axis=1), covariance, side_widths, is_asymmetric)


def _select_auxiliary_terms(likelihood: Likelihood) -> Likelihood:
    """Without channels, the function terms that use a POI are the main measurement."""
    structure, data = likelihood.structure, likelihood.data
    if structure.channels:
        return likelihood.with_masked(structure.channels)
    poi = set(structure.poi or structure.names)
    functions = (t if poi.isdisjoint(t.objective.names) else t.deactivate() for t in data.functions)
    return likelihood.with_terms(replace(data, functions=tuple(functions)))


def _find_non_gaussian_parameters(
    likelihood: Likelihood, point: Floats, widths: Floats
) -> NDArray[np.bool_]:
    """The parameters of function terms in which `nll` is asymmetric about the minimum `point`."""
    is_asymmetric = np.zeros(len(point), dtype=bool)
    for term in likelihood.data.functions:
        for index in term.indices[widths[term.indices] > 0].tolist() if term.is_active else ():
            shift = np.zeros(len(point))
            bound_distance = min(
                point[index] - likelihood.lower[index], likelihood.upper[index] - point[index]
            )
            shift[index] = min(widths[index], bound_distance)
            difference = likelihood.nll(point + shift) - likelihood.nll(point - shift)
            is_asymmetric[index] |= not abs(difference) < 1e-4
    return is_asymmetric


def find_side_widths(
    likelihood: Likelihood, fitter: Fitter, minimum: Minimum, index: int, error: float
) -> Floats:
    """The distances up and down from `minimum` at which the profile statistic of a parameter is 1.

    A side on which the statistic stays below 1 gets the symmetric `error`.
    """
    profile = Profile(likelihood, [likelihood.names[index]], fitter, minimum)
    origin = minimum.point[[index]]
    side_widths = np.full(2, error)
    for side, (sign, bound) in enumerate([(1, likelihood.upper), (-1, likelihood.lower)]):
        step_count = profile.find_crossing_distance(origin, np.array([sign * error]), 1.0, 1.0)
        if step_count < abs(bound[index] - origin[0]) / error * (1 - 1e-9):
            side_widths[side] = step_count * error
    return side_widths


def _find_asymmetric_parameters(
    likelihood: Likelihood, point: Floats, widths: Floats
) -> NDArray[np.bool_]:
    """The parameters that change a normal measurement's sigma, or its mean non-linearly.

    Counts keep the symmetric width of the usual convention, their square root.
    """
    kinds = likelihood.structure.kinds
    is_asymmetric = np.zeros(len(point), dtype=bool)
    is_normal = np.isin(kinds, (Term.PULL, Term.MEAN, Term.LOG_MEAN, Term.SIGMA))
    center = likelihood.compute_means(point)[is_normal]

    def is_non_linear(indices: Ints) -> bool:
        shift = np.zeros(len(point))
        # Unequal steps keep the effects of different parameters from cancelling.
        shift[indices] = widths[indices] / np.sqrt(1 + np.arange(len(indices)) / len(indices))
        up, down = (
            likelihood.compute_means(point + sign * shift)[is_normal] - center for sign in (1, -1)
        )
        tolerance = 1e-6 * np.abs(up) + 1e-12 * np.abs(center)
        is_linear = np.where(kinds[is_normal] == Term.SIGMA, up == 0, True)
        return not (is_linear & (np.abs(up + down) <= tolerance)).all()

    descriptions = likelihood.structure.parameters.values()
    candidates = np.flatnonzero((widths > 0) & [info.width is None for info in descriptions])
    pending = [candidates] if len(candidates) else []
    while pending:
        if is_non_linear(indices := pending.pop()):
            if len(indices) == 1:
                is_asymmetric[indices] = True
            else:
                pending += np.array_split(indices, 2)
    return is_asymmetric
