"""A confidence interval for one parameter."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Literal

from pydantic import Field

from specmodel._utils.gaussian import compute_wilks_threshold
from specmodel._utils.tolerances import EXACT, INTERVAL_POSITION, INTERVAL_SPANS
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.calibration import METHOD_DESCRIPTION, CalibratedResult
from specmodel.analyses.shared.preparation import choose_poi, collect_fit_warnings, prepare
from specmodel.analyses.shared.toy_results import check_unused_toys, get_toy_fields
from specmodel.errors import AnalysisError
from specmodel.frequentist.feldman_cousins import (
    find_common_threshold_spans,
    find_feldman_cousins_spans,
    is_exact_sum_preferred,
)
from specmodel.frequentist.wilks_accuracy import is_wilks_accurate
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.phase_grid import find_phase_axes
from specmodel.optimize.profile import Profile
from specmodel.optimize.region import Span, find_spans
from specmodel.options import ONE_SIGMA, Poi, Probability
from specmodel.toys.options import ToyOptions
from specmodel.toys.runner import ToyRunner

TARGET_ERROR, MAX_LENGTH_ERROR = 0.022, 0.035  # relative standard errors
TOY_GROWTH = 4
MAX_DEFAULT_TOYS = 200_000
#: Toys of a small binned model are cheap, and its p-value can have plateaus near 1 - cl.
SMALL_MODEL_TERMS, SMALL_MODEL_TOYS = 16, 5000
#: With a floating frequency each toy needs a grid search, so ensembles are this much smaller.
FREQUENCY_TOY_DIVISOR = 4


class IntervalOptions(ToyOptions):
    poi: Poi = None
    cl: Probability = Field(
        default=ONE_SIGMA, description="Confidence level; one sigma by default."
    )
    method: Literal["auto", "profile", "asymptotic", "feldman-cousins"] = Field(
        default="auto", description=f"{METHOD_DESCRIPTION} asymptotic is the same as profile."
    )


@dataclass(frozen=True, kw_only=True)
class IntervalResult(CalibratedResult):
    poi: str
    cl: float = field(metadata=EXACT)
    value: float = field(metadata=INTERVAL_POSITION)
    # None if the data set no bound on that side.
    lower: float | None = field(metadata=INTERVAL_POSITION)
    lower_error: float | None = None
    upper: float | None = field(metadata=INTERVAL_POSITION)
    upper_error: float | None = None
    spans: tuple[Span, ...] = field(metadata=INTERVAL_SPANS)  # more than one if the set has gaps


@analysis(IntervalOptions)
def interval(likelihood: Likelihood, options: IntervalOptions) -> IntervalResult:
    """The values that the profile likelihood ratio does not reject, by Wilks's theorem or toys."""
    poi = choose_poi(likelihood, options, options.poi)
    likelihood, fitter, warnings = prepare(likelihood, options)
    profile = Profile(likelihood, [poi], fitter)
    if options.method == "feldman-cousins":
        return _compute_feldman_cousins(profile, options, [options.toys], warnings)
    threshold = compute_wilks_threshold(options.cl, 1)
    spans = find_spans(profile, threshold)
    if options.method != "auto":
        warnings += check_unused_toys(options, "feldman-cousins")
        return _create_result(profile, options, spans, warnings, method="profile")
    result = asymptotic = _create_result(profile, options, spans, warnings, method="profile")
    is_exact = is_exact_sum_preferred(likelihood, likelihood.index(poi))
    try:
        if is_exact or not is_wilks_accurate(profile, spans, threshold):
            is_size_fixed = is_exact or "toys" in options.model_fields_set
            counts = [options.toys] if is_size_fixed else _list_toy_counts(profile, options.cl)
            result = _compute_feldman_cousins(profile, options, counts, warnings)
    except AnalysisError as cause:
        message = f"The profile interval is not calibrated, since toys are not possible: {cause}"
        result = replace(result, warnings=(*result.warnings, message))
    return result.with_asymptotic(asymptotic)


def _list_toy_counts(profile: Profile, cl: float) -> list[int]:
    """Return the ensemble sizes to try. The first gives the critical Z `TARGET_ERROR`."""
    z = math.sqrt(compute_wilks_threshold(cl, 1))
    density = 2 * NormalDist().pdf(z)
    toy_count = 100 * math.ceil(cl * (1 - cl) / (TARGET_ERROR * z * density) ** 2 / 100)
    if toy_count > MAX_DEFAULT_TOYS:
        raise AnalysisError(
            f"a level of {cl:.9g} needs about {toy_count:,} in each ensemble. Set --toys for that."
        )
    if _list_frequencies(profile):
        return [toy_count // FREQUENCY_TOY_DIVISOR]
    data = profile.likelihood.data
    is_small = len(data.values) <= SMALL_MODEL_TERMS and not (data.external or data.functions)
    toy_count = max(toy_count, SMALL_MODEL_TOYS * is_small)
    counts = [toy_count * TOY_GROWTH**power for power in range(3 if is_small else 2)]
    return [count for count in counts if count <= MAX_DEFAULT_TOYS]


def _list_frequencies(profile: Profile) -> list[int]:
    """Return the indices of the floating parameters that need a grid search."""
    if profile.fitter.search == "local":
        return []
    axes = find_phase_axes(profile.likelihood, profile.likelihood.bounds)
    return [axis.parameter for axis in axes if axis.is_frequency]


def _compute_feldman_cousins(
    profile: Profile, options: IntervalOptions, toy_counts: list[int], warnings: list[str]
) -> IntervalResult:
    """Use the first of `toy_counts` that gives the length `MAX_LENGTH_ERROR`, or else the last."""
    is_auto = options.method == "auto"
    has_common_threshold = (
        is_auto
        and not is_exact_sum_preferred(profile.likelihood, int(profile.indices[0]))
        and profile.indices[0] in _list_frequencies(profile)
    )
    with ToyRunner(profile.likelihood, profile.fitter, options, ensemble_count=None) as runner:
        for toy_count in toy_counts:
            if has_common_threshold:
                accepted = find_common_threshold_spans(runner, profile, options.cl, toy_count)
            else:
                accepted = find_feldman_cousins_spans(
                    runner, profile, options.cl, toy_count, reuse_critical_value=is_auto
                )
            length = sum(span.upper.value - span.lower.value for span in accepted)
            error = math.hypot(accepted[0].lower.error, accepted[-1].upper.error)
            if error <= MAX_LENGTH_ERROR * length:
                break
    toy_fields = get_toy_fields(runner, warnings)
    toy_fields["toys"] = runner.drawn_count and toy_count
    return _create_result(
        profile,
        options,
        [Span(span.lower.value, span.upper.value) for span in accepted],
        toy_fields.pop("warnings"),
        method="feldman-cousins",
        lower_error=accepted[0].lower.error,
        upper_error=accepted[-1].upper.error,
        **toy_fields,
    )


def _create_result(
    profile: Profile,
    options: IntervalOptions,
    spans: list[Span],
    earlier_warnings: Iterable[str],
    **fields: Any,
) -> IntervalResult:
    likelihood, [index] = profile.likelihood, profile.indices.tolist()
    poi, warnings = likelihood.names[index], list(earlier_warnings)
    lower, upper, value = spans[0].lower, spans[-1].upper, float(profile.center[0])
    warnings += collect_fit_warnings(
        likelihood, profile.best, has_other_minima=profile.has_other_minima
    )
    if len(spans) > 1:
        parts = " and ".join(f"{span.lower:.6g} to {span.upper:.6g}" for span in spans)
        warnings.append(f"The confidence set has gaps: it is {parts}.")
    for side, endpoint, bound in (
        ("lower", lower, likelihood.lower),
        ("upper", upper, likelihood.upper),
    ):
        if math.isinf(endpoint):
            warnings.append(f"The data set no {side} end for {poi}.")
        elif math.isclose(
            endpoint, bound[index], rel_tol=1e-12, abs_tol=1e-12 * abs(endpoint - value)
        ):
            warnings.append(
                f"The {side} end is the bound of the range of {poi}, not a crossing of the "
                "confidence threshold."
            )
    return IntervalResult(
        poi=poi,
        cl=options.cl,
        value=value,
        lower=lower if math.isfinite(lower) else None,
        upper=upper if math.isfinite(upper) else None,
        spans=tuple(spans),
        warnings=tuple(warnings),
        **fields,
    )
