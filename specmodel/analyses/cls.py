"""The CLs test of one signal strength."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import Field

from specmodel._utils.tolerances import (
    EXACT,
    NOISY_ERROR_FACTOR,
    PROBABILITY,
    RUN_DEPENDENT_FLAG,
    Scope,
    Values,
    declare_tolerance,
    get_numbers,
    scale_probability,
)
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.calibration import (
    METHOD_DESCRIPTION,
    CalibratedResult,
    choose_result,
    has_asimov_data,
)
from specmodel.analyses.shared.exclusion import (
    UPPER_BOUND_WARNING,
    collect_exclusion_warnings,
    create_band_table,
    is_formula_accurate,
    is_median,
)
from specmodel.analyses.shared.preparation import choose_poi, prepare
from specmodel.analyses.shared.toy_results import (
    check_unused_toys,
    declare_python_only,
    get_toy_fields,
)
from specmodel.frequentist.asymptotic import (
    BAND_SIGMAS,
    ExclusionTest,
    compute_expected_cls,
    compute_log_cls,
    compute_root_q_tilde,
)
from specmodel.frequentist.calibration import choose_toy_fitter, find_exact_count
from specmodel.frequentist.exclusion import ToyCls, compute_toy_cls
from specmodel.frequentist.reweighting import compute_reweighted_cls
from specmodel.likelihood.compiled import Likelihood
from specmodel.options import Poi
from specmodel.results import Table
from specmodel.toys.distribution import Distribution
from specmodel.toys.options import ToyOptions
from specmodel.toys.runner import ToyRunner

WEAK_SIGNAL_THRESHOLD = 0.01  # below this sqrt(q), the default tolerance biases 1 - CLs
#: In a patch set, toys may move an asymptotic CLs in this range across 0.05.
EXCLUSION_LINE_CLS = (0.005, 0.12)


class ClsOptions(ToyOptions):
    poi: Poi = None
    mu: float = Field(
        default=1.0, ge=0, description="The value of the parameter of interest to test."
    )
    method: Literal["auto", "asymptotic", "toys"] = Field(
        default="auto", description=METHOD_DESCRIPTION
    )


def _get_min_band_error(values: Values, scope: Scope) -> Values:
    """The band's lowest value rests on 2.3% of the toys, whose scatter understates its error."""
    return 2 * values * (values == values.min()) / (0.023 * get_numbers(scope, "toys")) ** 0.5


EXPECTED_BAND = declare_tolerance(
    absolute=scale_probability,
    relative=0.0,
    min_error=_get_min_band_error,
    error_factor=NOISY_ERROR_FACTOR,
)


@dataclass(frozen=True, kw_only=True)
class ClsResult(CalibratedResult):
    poi: str
    mu: float = field(metadata=EXACT)
    cls: float = field(metadata=PROBABILITY)
    cls_error: float | None = None
    cls_expected: tuple[float, ...] = field(metadata=EXPECTED_BAND)
    cls_expected_error: tuple[float, ...] | None = None
    cl_sb: float = field(metadata=PROBABILITY)
    cl_sb_error: float | None = None
    cl_b: float = field(metadata=PROBABILITY)
    cl_b_error: float | None = None
    # Too few toys reached the data: CLs is an upper bound.
    is_bound: bool | None = field(default=None, metadata=RUN_DEPENDENT_FLAG)
    q: float | None = declare_python_only()
    signal_distribution: Distribution | None = declare_python_only()
    background_distribution: Distribution | None = declare_python_only()

    def tables(self) -> list[Table]:
        title = f"CLs at {self.poi} = {self.mu:g} ({self.method})"
        values, other = (self.cls, *self.cls_expected), self.get_distinct_asymptotic()
        errors = (self.cls_error, *(self.cls_expected_error or ()))
        other_values = (other.cls, *other.cls_expected) if other else None
        return [create_band_table(title, "CLs", values, errors, other_values)]


@analysis(ClsOptions)
def cls(likelihood: Likelihood, options: ClsOptions) -> ClsResult:
    """CLs with the statistic q-tilde, and its band for a background-only outcome."""
    poi, mu = choose_poi(likelihood, options, options.poi), options.mu
    is_expected = has_asimov_data(likelihood, options)
    likelihood, fitter, warnings = prepare(likelihood, options, no_signal_in=poi)
    test = ExclusionTest(likelihood, poi, fitter)
    values = {"The tested value": mu}
    if options.method == "toys":
        with ToyRunner(likelihood, fitter, options, ensemble_count=2) as runner:
            toy_result = compute_toy_cls(runner, test, mu)
        warnings += collect_exclusion_warnings(likelihood, test, poi, values, options.method)
        return _create_toy_result(runner, toy_result, options.toys, poi, mu, warnings)
    if compute_root_q_tilde(test.asimov, mu).value < WEAK_SIGNAL_THRESHOLD:
        test = ExclusionTest(likelihood, poi, replace(fitter, tolerance=1e-18))
    asimov = compute_root_q_tilde(test.asimov, mu).value
    log_sb, log_b = compute_log_cls(compute_root_q_tilde(test.observed, mu).value, asimov)
    warnings += collect_exclusion_warnings(likelihood, test, poi, values, options.method)
    asymptotic = ClsResult(
        method="asymptotic",
        poi=poi,
        mu=mu,
        cls=math.exp(log_sb - log_b),
        cls_expected=tuple(compute_expected_cls(asimov, sigmas) for sigmas in BAND_SIGMAS),
        cl_sb=math.exp(log_sb),
        cl_b=math.exp(log_b),
        warnings=tuple(warnings),
    )
    if options.method == "asymptotic":
        return replace(asymptotic, warnings=(*warnings, *check_unused_toys(options)))

    def calibrate() -> ClsResult:
        toy_fitter = choose_toy_fitter(test.observed)
        with ToyRunner(likelihood, toy_fitter, options, ensemble_count=None) as runner:
            if find_exact_count(test.observed) is None:
                toy_result, toy_count = compute_reweighted_cls(runner, test, mu)
            else:
                toy_result, toy_count = compute_toy_cls(runner, test, mu), 0
        if is_expected and is_median(asymptotic.cls, asymptotic.cls_expected[2]):
            toy_result = toy_result._replace(q=toy_result.background.get_upper_quantile(0.5))
        return _create_toy_result(runner, toy_result, toy_count, poi, mu, warnings)

    low, high = EXCLUSION_LINE_CLS
    return choose_result(
        asymptotic,
        test.observed,
        options,
        is_accurate=is_formula_accurate(test, mu, mu),
        calibrate=calibrate,
        is_near_exclusion=any(low < x < high for x in (asymptotic.cls, asymptotic.cls_expected[2])),
    )


def _create_toy_result(
    runner: ToyRunner, toy_result: ToyCls, toy_count: int, poi: str, mu: float, warnings: list[str]
) -> ClsResult:
    observed, band = toy_result.estimate_observed(), toy_result.estimate_expected()
    cl_sb, cl_b = (
        toy_result.with_signal.estimate_tail(toy_result.threshold),
        toy_result.background.estimate_tail(toy_result.threshold),
    )
    return ClsResult(
        method="toys" if runner.drawn_count else "exact",
        poi=poi,
        mu=mu,
        cls=observed.value,
        cls_error=observed.error,
        cls_expected=tuple(estimate.value for estimate in band),
        cls_expected_error=tuple(estimate.error for estimate in band),
        cl_sb=cl_sb.value,
        cl_sb_error=cl_sb.error,
        cl_b=cl_b.value,
        cl_b_error=cl_b.error,
        is_bound=observed.is_bound,
        q=toy_result.q,
        signal_distribution=toy_result.with_signal,
        background_distribution=toy_result.background,
        **get_toy_fields(
            runner, warnings + [UPPER_BOUND_WARNING.format("CLs")] * observed.is_bound, toy_count
        ),
    )
