"""The test of one named hypothesis against another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from specmodel._utils.tolerances import (
    PROBABILITY,
    RUN_DEPENDENT_FLAG,
    STANDARD_ERROR_COUNT,
    UNITLESS,
    Scope,
    Values,
    declare_run_dependent,
    declare_tolerance,
)
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.preparation import collect_fit_warnings, prepare
from specmodel.analyses.shared.toy_results import (
    SampledResult,
    check_p_value_precision,
    declare_python_only,
    get_p_value_fields,
    get_toy_fields,
)
from specmodel.errors import AnalysisError, UsageError, suggest_name
from specmodel.frequentist.discovery import Sampling
from specmodel.frequentist.exact import (
    compute_exact_distributions,
    find_only_count_term,
    find_single_count_term,
)
from specmodel.frequentist.hypotheses import estimate_power, sample_distributions
from specmodel.frequentist.signal_space import find_absent_under_null
from specmodel.frequentist.statistics import EventCount, HypothesisRatio, UserStatistic
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import require_converged
from specmodel.options import HypothesisName, Options, Probability
from specmodel.toys.batch import Statistic
from specmodel.toys.distribution import Distribution
from specmodel.toys.options import SERIALIZE_BY_NAME, ToyOptions
from specmodel.toys.runner import ToyRunner


class HypothesisTestOptions(ToyOptions):
    null: HypothesisName = Field(description="The hypothesis under test.")
    alternative: HypothesisName = Field(
        description="The hypothesis that large values of the statistic favour."
    )
    statistic: Annotated[
        Literal["likelihood-ratio", "count"] | SkipJsonSchema[Callable[[Any], float]],
        SERIALIZE_BY_NAME,
    ] = Field(default="likelihood-ratio", description="What orders the outcomes.")
    size: Probability = Field(
        default=0.05,
        description="Probability of rejecting a true null, at which the power is computed.",
    )
    sampling: Sampling = Field(
        default="auto",
        description="auto uses an exact sum for a single count, and importance sampling for "
        "a small p-value.",
    )


def _align_histogram(recorded: Values, recomputed: Values, old: Scope, new: Scope) -> Values:
    """Clip each recorded probability to the range that the recomputed bins allow for its bin."""
    if new["key"] == "edges" or recorded.shape != recomputed.shape:
        return recomputed
    # The first and the last bin include the tails.
    old_edges, new_edges = (
        np.array([-np.inf, *scope["histogram"]["edges"][1:-1], np.inf], dtype=float)
        for scope in (old, new)
    )
    lower, upper = old_edges[:-1, None], old_edges[1:, None]
    contained = (new_edges[:-1] >= lower) & (new_edges[1:] <= upper)
    overlapping = (new_edges[1:] > lower) & (new_edges[:-1] < upper)
    return np.nan_to_num(recorded).clip(contained @ recomputed, overlapping @ recomputed)


def _scale_histogram(values: Values, scope: Scope) -> Values:
    if not (toy_count := scope["toys"]):
        return np.array(1e-6 * np.ptp(values))
    if scope["key"] == "edges":  # They span the extreme toys.
        return np.array(np.ptp(values) / 2)
    # Importance sampling gives the bulk of a distribution fewer effective toys.
    return STANDARD_ERROR_COUNT * np.sqrt(3 * (values + 3 / toy_count) / toy_count)


#: For a discrete statistic the error is 0 in one run, and a whole step in another.
CRITICAL_VALUE = declare_tolerance(
    absolute=0.002,
    min_error=lambda _, scope: np.ptp(scope["histogram"]["edges"]) / np.sqrt(9 * scope["toys"]),
)
HISTOGRAM = declare_run_dependent(_scale_histogram, align=_align_histogram)


@dataclass(frozen=True, kw_only=True)
class HypothesisTestResult(SampledResult):
    null: str
    alternative: str
    observed: float = field(metadata=UNITLESS)  # the statistic
    p_value: float = field(metadata=PROBABILITY)
    p_value_error: float
    z: float = field(metadata=UNITLESS)
    z_error: float
    # No toy reached the observed value: the p-value is an upper bound.
    is_bound: bool = field(metadata=RUN_DEPENDENT_FLAG)
    power: float = field(metadata=PROBABILITY)
    power_error: float
    # That of the critical value: with few outcomes, less than was asked for.
    size: float = field(metadata=PROBABILITY)
    size_error: float
    # The null is rejected from here up; infinite (null) if it never is.
    critical: float = field(metadata=CRITICAL_VALUE)
    critical_error: float
    sampling: str  # "exact", "plain" or "importance"
    # Edges, and each hypothesis's probability by bin.
    histogram: Mapping[str, tuple[float, ...]] = field(metadata=HISTOGRAM)
    null_distribution: Distribution = declare_python_only()
    alternative_distribution: Distribution = declare_python_only()


@analysis(HypothesisTestOptions)
def test(likelihood: Likelihood, options: HypothesisTestOptions) -> HypothesisTestResult:
    """The p-value of the null, and the power against the alternative."""
    fixed_values = [
        _get_fixed_values(likelihood, name, options) for name in (options.null, options.alternative)
    ]
    if fixed_values[0] == fixed_values[1]:
        raise UsageError(
            f"the hypotheses {options.null!r} and {options.alternative!r} fix the same values, so "
            "no data can distinguish them. Name two that differ."
        )
    likelihood, fitter, warnings = prepare(likelihood, options)
    models, fits = [likelihood.with_fixed(values) for values in fixed_values], []
    for model in models:
        fits.append(fit := fitter.try_minimize(model))
        if fit.is_feasible:
            require_converged(model, fit)
            warnings += collect_fit_warnings(model, fit)
    if not any(fit.is_feasible for fit in fits):
        require_converged(models[1], fits[1])
    points, term = (fits[0].point, fits[1].point), find_only_count_term(likelihood)
    statistic: Statistic
    if callable(options.statistic):
        statistic = UserStatistic(options.statistic)
    elif options.statistic == "count":
        statistic = EventCount.from_hypotheses(likelihood, *points)
    else:
        statistic = HypothesisRatio(points, (models[0].bounds, models[1].bounds))
        if term is None:
            term = find_single_count_term(
                likelihood, [likelihood.index(n) for n in fixed_values[0] | fixed_values[1]]
            )
    with ToyRunner(likelihood, fitter, options, ensemble_count=2) as runner:
        observed = runner.compute_observed(statistic)
        if term is not None and options.sampling == "auto":
            null, alternative = compute_exact_distributions(
                likelihood, runner.fitter, term, statistic, points
            )
        else:
            # Importance sampling covers the tail only if it lies towards one alternative.
            is_composite = (
                callable(options.statistic)
                or fixed_values[0].keys() != fixed_values[1].keys()
                or find_absent_under_null(models[0], fits[0], "")
            )
            sampling = "plain" if is_composite and options.sampling == "auto" else options.sampling
            null, alternative = sample_distributions(
                runner, statistic, points, observed, options.size, sampling
            )
    p_value, power = null.estimate_tail(observed), estimate_power(null, alternative, options.size)
    if null.strata and null.is_in_tail(null.get_upper_quantile(options.size)).sum() < 10:
        warnings.append(f"Too few toys for the power at a size of {options.size:g}. Run more.")
    edges = null.choose_bin_edges(alternative)
    return HypothesisTestResult(
        null=options.null,
        alternative=options.alternative,
        observed=observed,
        sampling=null.sampling,
        histogram={
            "edges": tuple(edges.tolist()),
            "null": null.compute_histogram(edges),
            "alternative": alternative.compute_histogram(edges),
        },
        null_distribution=null,
        alternative_distribution=alternative,
        **power._asdict(),
        **get_p_value_fields(p_value, null.compute_signed_z(observed)),
        **get_toy_fields(runner, warnings + check_p_value_precision(p_value)),
    )


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it where imported


def _get_fixed_values(likelihood: Likelihood, name: str, options: Options) -> dict[str, float]:
    hypotheses = likelihood.structure.hypotheses
    if name not in hypotheses:
        remedy = (
            f" It has {', '.join(hypotheses)}."
            if hypotheses
            else ' Declare two under "hypotheses".'
        )
        raise AnalysisError(
            f"the model has no hypothesis {name!r}.{suggest_name(name, hypotheses) or remedy}"
        )
    fixed_values = dict(hypotheses[name].fix)
    for parameter in sorted(fixed_values.keys() & options.fix.keys()):
        if fixed_values[parameter] != options.fix[parameter]:
            raise UsageError(
                f"the hypothesis {name!r} holds {parameter} at {fixed_values[parameter]:g}, but "
                f"'fix' at {options.fix[parameter]:g}. Drop it from 'fix'."
            )
    return fixed_values
