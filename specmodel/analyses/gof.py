"""Goodness of fit: the ratio to the saturated model, and tests of unbinned distributions."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
lazy from scipy.special import chdtrc

from specmodel._utils.array_types import Floats
from specmodel._utils.tolerances import PROBABILITY, RUN_DEPENDENT_FLAG, UNITLESS
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.calibration import METHOD_DESCRIPTION, CalibratedResult
from specmodel.analyses.shared.preparation import collect_fit_warnings, format_names, prepare
from specmodel.analyses.shared.toy_results import (
    check_p_value_precision,
    check_unused_toys,
    get_toy_fields,
)
from specmodel.diagnostics.chi_square_accuracy import is_chi_square_accurate
from specmodel.diagnostics.goodness_of_fit import (
    GoodnessOfFitStatistic,
    exclude_untested_terms,
    list_tested_observables,
)
from specmodel.errors import AnalysisError
from specmodel.frequentist.exact import compute_exact_distributions, find_only_count_term
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.terms import Term
from specmodel.optimize.covariance import FactoredCovariance, compute_covariance
from specmodel.optimize.inert import find_empty_terms
from specmodel.optimize.minimum import Minimum
from specmodel.results import PYTHON_ONLY, Table
from specmodel.toys.batch import ToyBatch
from specmodel.toys.distribution import Distribution, ProbabilityEstimate
from specmodel.toys.options import ToyCount, ToyOptions
from specmodel.toys.runner import ToyRunner

MIN_EXPECTED_EVENTS = 5.0
NEGLIGIBLE_STATISTIC = 1e-3  # a saturated statistic below this is the tolerance of the fit
MAX_EXACT_COUNT = 1000
TARGET_Z_ERROR = 0.05
#: `auto` adds toys up to these counts, and up to `MAX_TOY_TERMS` terms in all binned toys.
MAX_BINNED_TOYS, MAX_UNBINNED_TOYS, MAX_TOY_TERMS = 64_000, 4000, 12_000_000


class GofOptions(ToyOptions):
    method: Literal["auto", "asymptotic", "toys"] | None = Field(
        default="auto",
        description=f"{METHOD_DESCRIPTION} None draws toys only for unbinned channels.",
    )
    toys: ToyCount = 1000


@dataclass(frozen=True)
class GofPart:
    statistic: float = field(metadata=UNITLESS)
    p_value: float = field(metadata=PROBABILITY)
    p_value_error: float


@dataclass(frozen=True, kw_only=True)
class GofResult(CalibratedResult):
    test: str  # "saturated", "Kolmogorov-Smirnov" or, for several `parts`, "combined"
    statistic: float = field(metadata=UNITLESS)
    statistic_error: float | None = None  # only a combined one depends on the toys
    dof: int | None  # degrees of freedom; None with unbinned channels
    p_value: float = field(metadata=PROBABILITY)
    p_value_error: float | None = None
    # No toy reached the statistic: the p-value is an upper bound.
    is_bound: bool | None = field(default=None, metadata=RUN_DEPENDENT_FLAG)
    parts: Mapping[str, GofPart] | None = None
    distribution: Distribution | None = field(
        default=None, metadata=PYTHON_ONLY, repr=False, compare=False
    )

    def tables(self) -> list[Table]:
        rows = [(name, *astuple(part)) for name, part in (self.parts or {}).items()]
        parts = Table("Each test alone", ("", "statistic", "p value", "+-"), rows)
        return super().tables() + [parts] * (len(rows) > 1)


@analysis(GofOptions)
def gof(likelihood: Likelihood, options: GofOptions) -> GofResult:
    """How often the fitted model would give data that it describes as badly as these."""
    for term in likelihood.data.functions[:1]:
        raise AnalysisError(
            f"gof needs a saturated model, which the likelihood term {term.name!r} lacks. Write "
            "that term in the spec, or test the compiled likelihood without it."
        )
    blind = [name for name in likelihood.blind_channels if name not in options.mask]
    # Asimov data in a blind channel would add bins that fit perfectly.
    masked_options = options.model_copy(update={"mask": (*options.mask, *blind)})
    likelihood, fitter, warnings = prepare(likelihood, masked_options)
    if blind:
        warnings.append(f"Blind: the test leaves out {format_names(blind)}.")
    is_unbinned = bool(list_tested_observables(likelihood))
    if is_unbinned and options.method == "asymptotic":
        raise AnalysisError("an unbinned channel has no asymptotic test; use --method toys.")
    likelihood, is_untested = exclude_untested_terms(likelihood)
    minimum = fitter.minimise(likelihood)
    warnings += collect_fit_warnings(likelihood, minimum)
    statistic = GoodnessOfFitStatistic.from_fit(likelihood, minimum.point, is_untested)
    with ToyRunner(likelihood, fitter, options) as runner:
        data = np.array([likelihood.data.values])
        observed = statistic(ToyBatch(likelihood, runner.fitter, data, minimum.point))[0]
        if is_unbinned:
            return _compute_with_toys(runner, statistic, observed, None, warnings)
        covariance = compute_covariance(likelihood, minimum)
        dof = _count_degrees_of_freedom(likelihood, minimum, covariance, is_untested)
        if dof <= 0:
            _require_testable_fit(observed[0], options, bool(blind))
        if options.method == "toys":
            return _compute_with_toys(runner, statistic, observed, dof, warnings)
        if options.method != "auto":
            warnings += _check_low_counts(likelihood, minimum) + check_unused_toys(options)
            return _compute_asymptotic(float(observed[0]), dof, warnings)
        result = asymptotic = _compute_asymptotic(float(observed[0]), dof, warnings)
        errors = np.sqrt(np.nan_to_num(covariance.compute_variances(), posinf=0.0))
        is_accurate = dof > 0 and is_chi_square_accurate(
            likelihood, minimum, errors, result.statistic, dof
        )
        term_index = find_only_count_term(likelihood, ~is_untested)
        if term_index is not None and (not is_accurate or data[0, term_index] < MAX_EXACT_COUNT):
            [distribution] = compute_exact_distributions(
                likelihood, runner.fitter, term_index, statistic, [minimum.point]
            )
            result = replace(
                result,
                method="exact",
                p_value=distribution.estimate_tail(result.statistic).value,
                p_value_error=0.0,
                is_bound=False,
                distribution=distribution,
                **get_toy_fields(runner, warnings),
            )
        elif not is_accurate:
            try:
                result = _compute_with_toys(runner, statistic, observed, dof, warnings)
            except AnalysisError as error:
                if dof <= 0:
                    raise
                message = f"The p-value is not calibrated, since toys are not possible: {error}"
                result = replace(result, warnings=(*warnings, message))
    return result.with_asymptotic(asymptotic if dof > 0 else None)


def _compute_asymptotic(statistic: float, dof: int, warnings: list[str]) -> GofResult:

    return GofResult(
        method="asymptotic",
        test="saturated",
        statistic=statistic,
        dof=dof,
        p_value=float(chdtrc(dof, statistic)),
        warnings=tuple(warnings),
    )


def _require_testable_fit(statistic: float, options: GofOptions, has_blind_channels: bool) -> None:
    """Check a fit with no degrees of freedom: only a bound can cause a misfit, which needs toys."""
    if statistic < NEGLIGIBLE_STATISTIC:
        raise AnalysisError(
            "the model has as many free parameters as data, which leaves nothing to test. Fix a "
            "parameter with --fix, or use more bins."
            + " Blind channels are left out."
            * has_blind_channels
        )
    if options.method not in ("auto", "toys"):
        raise AnalysisError(
            "the model has as many free parameters as data, so its statistic has no asymptotic "
            "distribution. Use --method toys, or fix a parameter with --fix."
        )


def _compute_with_toys(
    runner: ToyRunner,
    statistic: GoodnessOfFitStatistic,
    observed: Floats,
    dof: int | None,
    warnings: list[str],
) -> GofResult:
    """Unless `toys` is given, `auto` doubles the ensemble until Z has `TARGET_Z_ERROR`."""
    likelihood, options = runner.likelihood, runner.options
    names, max_count = statistic.list_names(likelihood), options.toys
    if getattr(options, "method", None) == "auto" and "toys" not in options.model_fields_set:
        binned_limit = min(MAX_BINNED_TOYS, MAX_TOY_TERMS // len(likelihood.data.values))
        max_count = MAX_UNBINNED_TOYS if dof is None else binned_limit
    blocks = list(runner.iter_blocks("gof", statistic.start, statistic))
    while True:
        result = _summarize_toys(runner, names, observed, np.concatenate(blocks), dof, warnings)
        p_value = ProbabilityEstimate(
            math.log(result.p_value), (result.p_value_error or 0.0) / result.p_value
        )
        is_precise = p_value.compute_z_error(p_value.z) < TARGET_Z_ERROR
        if is_precise or 2 * (count := runner.drawn_count) > max_count:
            return result
        if result.is_bound and dof is None:
            return result
        blocks += runner.iter_blocks(f"gof {count}", statistic.start, statistic, count)


def _summarize_toys(
    runner: ToyRunner,
    names: list[str],
    observed: Floats,
    toys: Floats,
    dof: int | None,
    warnings: list[str],
) -> GofResult:
    """Several tests are combined by their smallest p-value, which toys calibrate."""
    rows = np.vstack([observed, toys])
    if len(names) > 1 and np.quantile(rows[:, 0], 0.9) < NEGLIGIBLE_STATISTIC > rows[0, 0]:
        names, rows = names[1:], rows[:, 1:]  # free yields match every count
    parts = {}
    for name, column in zip(names, rows.T, strict=True):
        p_value = Distribution.from_toys(column[1:]).estimate_tail(column[0])
        parts[name] = GofPart(float(column[0]), p_value.value, p_value.error)
    test, values = "saturated" if names == ["saturated"] else "Kolmogorov-Smirnov", rows[:, 0]
    if len(names) > 1:
        ranks = np.array([np.searchsorted(np.sort(column), column) for column in rows.T])
        test, values = "combined", -2 * np.log(1 - ranks.max(axis=0) / len(rows))
    distribution = Distribution.from_toys(values[1:])
    p_value, most_significant = (
        distribution.estimate_tail(values[0]),
        min(parts.values(), key=lambda part: part.p_value),
    )
    toy_fields = get_toy_fields(runner, warnings + check_p_value_precision(p_value))
    toy_fields["toys"] = runner.drawn_count
    return GofResult(
        method="toys",
        test=test,
        statistic=float(values[0]),
        statistic_error=2 * most_significant.p_value_error / most_significant.p_value
        if len(parts) > 1
        else None,
        dof=dof,
        p_value=p_value.value,
        p_value_error=p_value.error,
        is_bound=p_value.is_bound,
        parts=parts if dof is None else None,
        distribution=distribution,
        **toy_fields,
    )


def _count_degrees_of_freedom(
    likelihood: Likelihood,
    minimum: Minimum,
    covariance: FactoredCovariance,
    is_untested: NDArray[np.bool_],
) -> int:
    """Return the number of data that can vary, less the number of determined parameters."""
    kinds, values = likelihood.structure.kinds, likelihood.data.values
    is_counted = ~np.isin(kinds, (Term.SIGMA, Term.FAILURES)) & ~np.isnan(values)
    is_empty = (kinds == Term.COUNT) & find_empty_terms(likelihood, minimum.point)
    free_count = np.count_nonzero(~likelihood.fixed)
    if covariance.is_flat.any():
        free_count -= _count_flat_directions(likelihood, minimum)
    return int(np.count_nonzero(is_counted & ~is_empty & ~is_untested) - free_count)


def _count_flat_directions(likelihood: Likelihood, minimum: Minimum) -> int:
    """Count flat directions on Asimov data, since an active bound can also hide curvature."""
    expected = likelihood.with_asimov(minimum.point)
    covariance = FactoredCovariance(
        expected.compute_block_hessian(minimum.point), ~likelihood.fixed
    )
    return covariance.flat_count


def _check_low_counts(likelihood: Likelihood, minimum: Minimum) -> list[str]:
    means = np.where(
        np.isnan(likelihood.data.values), math.inf, likelihood.compute_means(minimum.point)
    )
    bins = np.concatenate(
        [[], *(means[channel.rows] for channel in likelihood.structure.channels.values())]
    )
    if not (low_bin_count := np.count_nonzero((bins > 0) & (bins < MIN_EXPECTED_EVENTS))):
        return []
    return [
        f"Low counts: {low_bin_count} of the bins expect under {MIN_EXPECTED_EVENTS:g} events, "
        "where the statistic need not follow chi-squared. Use --method auto."
    ]
