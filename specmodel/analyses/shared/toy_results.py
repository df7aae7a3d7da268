"""Result fields and warnings that the analyses with toys share."""

import math
from dataclasses import dataclass, field
from typing import Any

from specmodel._utils.tolerances import RARE_EVENT_COUNT
from specmodel.analyses.shared.preparation import AnalysisSetup, apply_restrictions
from specmodel.errors import UsageError
from specmodel.likelihood.compiled import Likelihood
from specmodel.options import Options
from specmodel.results import PYTHON_ONLY, Result
from specmodel.toys.distribution import BOUND_CONFIDENCE_LEVEL, ProbabilityEstimate
from specmodel.toys.options import ToyOptions
from specmodel.toys.runner import ToyRunner

MAX_RELATIVE_ERROR = 1 / 3  # that of a tail with nine toys


@dataclass(frozen=True, kw_only=True)
class SampledResult(Result):
    """The toy counts are 0 for an exact sum, and None for asymptotic formulae."""

    toys: int | None = None  # in each ensemble
    failed_toys: int | None = field(default=None, metadata=RARE_EVENT_COUNT)  # in all of them


def prepare_truth(likelihood: Likelihood, options: Options) -> AnalysisSetup:
    """Prepare a study that needs no observed data, so blind channels are included."""
    if options.asimov:
        raise UsageError("this analysis draws its own data at the values of 'at'; drop 'asimov'.")
    likelihood, fitter, warnings = apply_restrictions(likelihood, options)
    likelihood = likelihood.with_expected(likelihood.blind_channels, options.at)
    return AnalysisSetup(likelihood, fitter, warnings)


def declare_python_only() -> Any:
    """A field for toys' values, which JSON leaves out."""
    return field(default=None, metadata=PYTHON_ONLY, repr=False, compare=False)


def get_toy_fields(
    runner: ToyRunner, warnings: list[str], toy_count: int | None = None
) -> dict[str, Any]:
    """The fields of a `SampledResult`."""
    toy_count = (toy_count or runner.options.toys) if runner.drawn_count else 0
    return {
        "toys": toy_count,
        "failed_toys": runner.failed_count,
        "warnings": (*warnings, *runner.warnings),
    }


def get_p_value_fields(p_value: ProbabilityEstimate, z: float | None = None) -> dict[str, Any]:
    z = p_value.z if z is None else z
    return {
        "p_value": p_value.value,
        "p_value_error": p_value.error,
        "z": z,
        "z_error": p_value.compute_z_error(z),
        "is_bound": p_value.is_bound,
    }


def check_p_value_precision(p_value: ProbabilityEstimate) -> list[str]:
    message = (
        f"No toy reached the observed value, so the p-value is an upper bound, and Z a lower one, "
        f"at {BOUND_CONFIDENCE_LEVEL:.0%} confidence. Run more toys."
    )
    if p_value.log_value == -math.inf:
        return ["The data are impossible under the null, so the p-value is 0 and Z has no value."]
    if p_value.relative_error > MAX_RELATIVE_ERROR and not p_value.is_bound:
        return [
            "Few toys reached the observed value, so the error estimate is also imprecise. Run "
            "more toys."
        ]
    return [message] if p_value.is_bound else []


def check_unused_toys(options: ToyOptions, method: str = "toys") -> list[str]:
    is_requested = options.toys != type(options).model_fields["toys"].default or options.checkpoint
    return [f"No toys were drawn: that needs --method {method}."] if is_requested else []
