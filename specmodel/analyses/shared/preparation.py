"""Applies the options that all analyses share, and builds their common warnings."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from specmodel.errors import AnalysisError, SpecError, UsageError
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import Fitter
from specmodel.optimize.inert import find_empty_terms
from specmodel.optimize.minimum import Minimum
from specmodel.options import Options

MAX_LISTED_NAMES = 6
SEVERAL_MINIMA_WARNING = "The likelihood has several local minima; the lowest found is used."


class AnalysisSetup(NamedTuple):
    likelihood: Likelihood
    fitter: Fitter
    warnings: list[str]


def apply_restrictions(likelihood: Likelihood, options: Options) -> AnalysisSetup:
    """Apply `range`, `fix` and `mask`. Blind channels are still without data."""
    for name, (lower, upper) in options.range.items():
        if not lower < upper:
            raise UsageError(
                f"the range of {name!r} is {lower:g} to {upper:g}; put the lower end first."
            )
        likelihood = likelihood.with_range(name, lower, upper)
    require_in_range(likelihood, options.fix)
    require_in_range(likelihood, options.at)
    if options.fix:
        likelihood = likelihood.with_fixed(options.fix)
    if options.mask:
        likelihood = likelihood.with_masked(options.mask)
    _require_possible_counts(likelihood)
    fitter = Fitter(options.minimizer, options.search)
    return AnalysisSetup(
        likelihood, fitter, [*likelihood.structure.warnings, *likelihood.data_warnings]
    )


def _require_possible_counts(likelihood: Likelihood) -> None:
    """Raise the `impossible-count` errors of the spec whose bins are unmasked and have events."""
    channels, values = likelihood.structure.channels, likelihood.data.values
    if problems := [
        problem
        for channel, bin_index, problem in likelihood.structure.impossible_counts
        if values[channels[channel].rows][bin_index] > 0
    ]:
        raise SpecError(problems)


def prepare(
    likelihood: Likelihood, options: Options, no_signal_in: str | None = None
) -> AnalysisSetup:
    """Apply the shared options, and set Asimov data where requested or where a channel is blind.

    Asimov data are generated at the spec's values and `options.at`. The parameter that
    `no_signal_in` names, the POI of an exclusion test, is 0 unless that option sets it.
    """
    likelihood, fitter, warnings = apply_restrictions(likelihood, options)
    blind = likelihood.blind_channels
    if not (options.asimov or blind):
        if options.at:
            raise UsageError("'at' gives the true values of Asimov data; add 'asimov' or drop it.")
        return AnalysisSetup(likelihood, fitter, warnings)
    truth = ({no_signal_in: 0.0} if no_signal_in else {}) | dict(options.at)
    point = likelihood.create_point(truth)
    if not options.asimov:
        warnings.append(
            f"Blind: {format_names(blind)}. Asimov data replace the observed data, so this is an "
            "expected result."
        )
        if len(blind) + len(likelihood.masked_channels) < len(likelihood.structure.channels):
            fixed_values = {
                name: point[likelihood.index(name)] for name in likelihood.structure.poi
            }
            point = fitter.minimise(likelihood.with_fixed(fixed_values | truth)).point
    likelihood = likelihood.with_expected(blind, point)
    if options.asimov:
        likelihood = likelihood.with_asimov(point)
    return AnalysisSetup(likelihood, fitter, warnings)


def choose_poi(likelihood: Likelihood, options: Options, name: str | None) -> str:
    """The named parameter of interest, or the model's first. It must float."""
    structure = likelihood.structure
    if name is None and not structure.poi:
        causes = [
            warning for warning in structure.warnings if "interest" in warning or "POI" in warning
        ]
        raise AnalysisError(
            " ".join(["this needs a parameter of interest (POI); name one with --poi.", *causes])
        )
    name = structure.poi[0] if name is None else name
    index = likelihood.index(name)
    if name in options.fix:
        raise AnalysisError(f"the parameter of interest {name!r} is fixed by 'fix'; it must float.")
    if likelihood.fixed[index] or likelihood.lower[index] == likelihood.upper[index]:
        raise AnalysisError(
            f"{structure.format_location(name, 'fixed')}the parameter of interest {name!r} is "
            "fixed, but a likelihood ratio needs it to float. Free it, or name another with --poi."
        )
    return name


def require_in_range(likelihood: Likelihood, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        index = likelihood.index(name)
        lower, upper = likelihood.lower[index], likelihood.upper[index]
        if not lower <= value <= upper:
            raise AnalysisError(
                f"{name} = {value:g} is outside its range, {lower:g} to {upper:g}. "
                "Choose a value inside it, or widen it."
            )


def collect_fit_warnings(
    likelihood: Likelihood,
    minimum: Minimum,
    *,
    has_other_minima: bool = False,
    ignored_at_zero: str | None = None,
) -> list[str]:
    """Return warnings about other local minima and active bounds.

    The parameter `ignored_at_zero` is not reported when it is on a bound of 0.
    """
    warnings = [SEVERAL_MINIMA_WARNING] if has_other_minima or minimum.has_other_minima else []
    at_bound = [
        f"{likelihood.names[i]} = {minimum.point[i]:g}"
        for i in np.flatnonzero(minimum.is_at_bound(likelihood))
        if not (likelihood.names[i] == ignored_at_zero and minimum.point[i] == 0)
    ]
    if at_bound:
        warnings.append(f"At a bound in the best fit: {format_names(at_bound)}.")
    if minimum.density_edge:
        warnings.append(f"The best fit is at the bound of zero density in {minimum.density_edge}.")
    if (likelihood.data.values == 0).any():
        has_zero_mean = likelihood.structure.is_poisson & (likelihood.data.values == 0)
        has_zero_mean &= likelihood.compute_means(minimum.point) == 0
        if has_zero_mean.any():
            has_zero_mean &= ~find_empty_terms(likelihood, minimum.point)
        if (indices := np.flatnonzero(has_zero_mean)).size:
            terms = map(likelihood.describe_term, indices[: MAX_LISTED_NAMES + 1].tolist())
            warnings.append(
                f"The best fit is at the bound of no expected events in {format_names(terms)}."
            )
    return warnings


def format_names(names: Iterable[str]) -> str:
    items = list(names)
    return ", ".join(items[:MAX_LISTED_NAMES]) + (
        " and more" if len(items) > MAX_LISTED_NAMES else ""
    )
