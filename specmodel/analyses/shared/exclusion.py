"""The table and the warnings that `cls` and `limit` share."""

import math
from collections.abc import Mapping, Sequence

from specmodel.analyses.shared.preparation import collect_fit_warnings, format_names
from specmodel.frequentist.accuracy import MAX_EXCLUSION_GRANULARITY, measure_granularity
from specmodel.frequentist.asymptotic import BAND_SIGMAS, ExclusionTest, check_low_background
from specmodel.frequentist.signal_space import find_absent_under_null
from specmodel.likelihood.compiled import Likelihood
from specmodel.results import Cell, Table

UPPER_BOUND_WARNING = (
    "The observed deficit is larger than in nearly all toys, so {} is an upper bound. Run more "
    "toys."
)


def create_band_table(
    title: str,
    quantity: str,
    values: Sequence[float | None],
    errors: Sequence[float | None],
    asymptotic_values: Sequence[float | None] | None,
) -> Table:
    """Each sequence has the observed entry, then the band."""
    labels = ["observed", *(f"expected {n:+d} sigma" if n else "expected" for n in BAND_SIGMAS)]
    columns: list[tuple[str, Sequence[Cell]]] = [("", labels), (quantity, values)]
    if any(errors):
        columns.append(("sampling error", errors))
    if asymptotic_values:
        columns.append(("asymptotic", asymptotic_values))
    headers, cells = zip(*columns, strict=True)
    return Table(title, headers, list(zip(*cells, strict=True)))


def is_median(observed: float | None, median: float | None) -> bool:
    """Whether asymptotic results show that Asimov data stand for the median without signal.

    Their counts lie between the possible outcomes, so `auto` then gives that median instead.
    """
    return bool(observed and median and math.isclose(observed, median, rel_tol=0.01))


def is_formula_accurate(test: ExclusionTest, expected_mu: float, observed_mu: float) -> bool:
    """Whether the asymptotic formula holds for Asimov and observed data at these POI values."""
    granularities = [measure_granularity(test.asimov, expected_mu)]
    if observed_mu > test.observed.center[0]:
        granularities.append(measure_granularity(test.observed, observed_mu))
    return max(granularities) <= MAX_EXCLUSION_GRANULARITY


def collect_exclusion_warnings(
    likelihood: Likelihood, test: ExclusionTest, poi: str, values: Mapping[str, float], method: str
) -> list[str]:
    """`values` maps a label to each POI value that the result reports, the main one first."""
    observed, upper_bound = test.observed, likelihood.upper[likelihood.index(poi)]
    has_other_minima = observed.has_other_minima or test.asimov.has_other_minima
    warnings = collect_fit_warnings(
        observed.likelihood, observed.best, has_other_minima=has_other_minima, ignored_at_zero=poi
    )
    if method == "asymptotic":
        warnings += check_low_background(likelihood, test.null, poi, next(iter(values.values())))
    if absent_indices := find_absent_under_null(likelihood, test.null, poi):
        warnings.append(
            "No meaning without signal: "
            f"{format_names(likelihood.names[i] for i in absent_indices)}. They float in every "
            "fit, so this result holds for their least excluded values, and its expected band is "
            "approximate. Fix them with --fix to test one signal."
        )
    for label in [label for label, value in values.items() if value > upper_bound][:1]:
        warnings.append(
            f"{label}, {values[label]:.6g}, is beyond the declared range of {poi}, whose upper "
            f"bound is {upper_bound:g}. The model is extrapolated past that bound."
        )
    return warnings
