"""The discovery test."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from specmodel._utils.gaussian import compute_log_normal_tail, compute_normal_tail
from specmodel._utils.tolerances import (
    LOG10_P_VALUE,
    PROBABILITY,
    RUN_DEPENDENT_FLAG,
    UNITLESS,
    WIDTH_FRACTION,
    Scope,
    Values,
    declare_tolerance,
)
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.calibration import (
    METHOD_DESCRIPTION,
    CalibratedResult,
    choose_result,
    has_asimov_data,
)
from specmodel.analyses.shared.preparation import choose_poi, collect_fit_warnings, prepare
from specmodel.analyses.shared.toy_results import (
    check_p_value_precision,
    check_unused_toys,
    declare_python_only,
    get_p_value_fields,
    get_toy_fields,
)
from specmodel.errors import AnalysisError
from specmodel.frequentist.accuracy import MAX_DISCOVERY_GRANULARITY, measure_granularity
from specmodel.frequentist.asymptotic import check_low_background, create_physical_profile
from specmodel.frequentist.calibration import choose_toy_fitter
from specmodel.frequentist.discovery import (
    Sampling,
    compute_q0_distribution,
    sample_q0_to_precision,
)
from specmodel.frequentist.look_elsewhere import compute_global_log_p
from specmodel.frequentist.signal_space import find_absent_under_null
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.fitter import require_converged
from specmodel.optimize.profile import Profile
from specmodel.options import Poi
from specmodel.toys.distribution import Distribution, ProbabilityEstimate
from specmodel.toys.options import ToyOptions
from specmodel.toys.runner import ToyRunner

#: Up to this global Z, `auto` includes the look-elsewhere effect in its toys.
MAX_GLOBAL_TOY_Z = 2.2
#: Toys can exceed the asymptotic Z by more than this if many means are fitted as 0 by chance.
MAX_TOY_Z_GAIN = 1.0


class SignificanceOptions(ToyOptions):
    poi: Poi = None
    method: Literal["auto", "asymptotic", "toys"] = Field(
        default="auto", description=METHOD_DESCRIPTION
    )
    sampling: Sampling = Field(
        default="auto",
        description="auto uses an exact sum for a single count, and importance sampling for "
        "a small p-value.",
    )


def _scale_best_fit(values: Values, scope: Scope) -> Values:
    """Return 1% of the standard deviation that q0 implies, or the default for a fitted value."""
    if (scope["q0"] or 0.0) > 1e-4:
        return WIDTH_FRACTION * np.abs(values) / np.sqrt(scope["q0"])
    return 0.002 * np.maximum(np.abs(values), 1.0)


BEST_FIT = declare_tolerance(absolute=_scale_best_fit, relative=0.0)


@dataclass(frozen=True, kw_only=True)
class SignificanceResult(CalibratedResult):
    poi: str
    value: float = field(metadata=BEST_FIT)
    q0: float = field(metadata=UNITLESS)
    p_value: float = field(metadata=PROBABILITY)
    p_value_error: float | None = None
    # Still there when the p-value is too small for a float.
    log10_p_value: float = field(metadata=LOG10_P_VALUE)
    z: float = field(metadata=UNITLESS)
    z_error: float | None = None
    # If parameters have no meaning under the null; z is then global.
    local_z: float | None = field(default=None, metadata=UNITLESS)
    # The p-value is an upper bound: no toy reached q0, or the signals are too many for a grid.
    is_bound: bool | None = field(default=None, metadata=RUN_DEPENDENT_FLAG)
    sampling: str | None = None  # "exact", "plain" or "importance"
    distribution: Distribution | None = declare_python_only()


@analysis(SignificanceOptions)
def significance(likelihood: Likelihood, options: SignificanceOptions) -> SignificanceResult:
    """How unlikely an excess this large is if the parameter of interest is zero."""
    poi = choose_poi(likelihood, options, options.poi)
    is_expected = has_asimov_data(likelihood, options)
    likelihood, fitter, warnings = prepare(likelihood, options)
    profile = create_physical_profile(likelihood, poi, fitter)
    null = profile.fit_at(0.0)
    require_converged(likelihood, null, likelihood.with_fixed({poi: 0.0}).bounds)
    q0, value = profile.compute_statistic(0.0), float(profile.center[0])
    z = math.sqrt(q0)
    warnings += collect_fit_warnings(
        profile.likelihood,
        profile.best,
        has_other_minima=profile.has_other_minima,
        ignored_at_zero=poi,
    )
    absent_indices = find_absent_under_null(likelihood, null, poi)

    def create_toy_result(
        runner: ToyRunner, q0: float, distribution: Distribution, toy_count: int
    ) -> SignificanceResult:
        p_value = distribution.estimate_tail(q0)
        return SignificanceResult(
            method="toys" if runner.drawn_count else "exact",
            poi=poi,
            value=value,
            q0=q0,
            log10_p_value=p_value.log_value / math.log(10),
            local_z=math.sqrt(q0) if absent_indices else None,
            sampling=distribution.sampling,
            distribution=distribution,
            **get_p_value_fields(p_value),
            **get_toy_fields(runner, warnings + check_p_value_precision(p_value), toy_count),
        )

    def compute_global_fields(local_z: float) -> dict[str, Any]:
        signal_strength = value if z > 1e-3 else float(profile.estimate_errors()[0])
        arguments = (null.point, likelihood.index(poi), signal_strength, absent_indices)
        p_value = ProbabilityEstimate(
            *compute_global_log_p(likelihood, *arguments, local_z, options.seed)
        )
        log10_p_value = p_value.log_value / math.log(10)
        return get_p_value_fields(p_value) | {"log10_p_value": log10_p_value, "local_z": local_z}

    if options.method == "toys":
        with ToyRunner(likelihood, fitter, options) as runner:
            outcome = compute_q0_distribution(runner, profile, options.sampling, options.toys)
        return create_toy_result(runner, *outcome, options.toys)
    if options.method == "asymptotic":
        warnings += check_low_background(likelihood, null, poi, value) + check_unused_toys(options)
    fields: dict[str, Any] = {
        "p_value": compute_normal_tail(z),
        "log10_p_value": compute_log_normal_tail(z) / math.log(10),
        "z": z,
    }
    if absent_indices:
        fields = compute_global_fields(z)
        fields["is_bound"] = fields["is_bound"] or None
    asymptotic = SignificanceResult(
        method="asymptotic", poi=poi, value=value, q0=q0, warnings=tuple(warnings), **fields
    )
    if options.method == "asymptotic":
        return asymptotic

    def calibrate() -> SignificanceResult:
        # Plain toys do not reach a large global Z. Toys then calibrate the local one.
        is_local = bool(absent_indices) and asymptotic.z > MAX_GLOBAL_TOY_Z
        tested = profile
        if is_local:
            shape = {likelihood.names[i]: profile.best.point.item(i) for i in absent_indices}
            tested = Profile(profile.likelihood.with_fixed(shape), [poi], fitter, profile.best)
        toy_fitter = choose_toy_fitter(tested)
        with ToyRunner(tested.likelihood, toy_fitter, options, ensemble_count=None) as runner:
            can_reweight = is_local or not absent_indices
            outcome = sample_q0_to_precision(
                runner, tested, options.sampling, can_reweight, is_expected
            )
        result = create_toy_result(runner, *outcome)
        formula_z = z if is_local else asymptotic.z
        if result.method == "toys" and result.z > formula_z + MAX_TOY_Z_GAIN:
            raise AnalysisError(
                f"they give Z = {result.z:.2f} for {formula_z:.2f}, a sign that the data determine "
                "the nuisance parameters too poorly to generate toys. The smaller Z is reported."
            )
        if not is_local:
            return result
        global_fields = compute_global_fields(result.z)
        global_fields["is_bound"] = global_fields["is_bound"] or result.is_bound
        field_error = global_fields["z_error"]
        global_fields["z_error"] = math.hypot(field_error, result.z_error or 0.0)
        if field_error:
            global_fields["p_value_error"] *= global_fields["z_error"] / field_error
        return replace(result, distribution=None, **global_fields)

    is_accurate = measure_granularity(profile, 0.0) <= MAX_DISCOVERY_GRANULARITY
    return choose_result(asymptotic, profile, options, is_accurate=is_accurate, calibrate=calibrate)
