"""The CLs upper limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from pydantic import Field

from specmodel._utils.gaussian import compute_normal_tail, invert_normal_tail
from specmodel._utils.tolerances import (
    EXACT,
    NOISY_ERROR_FACTOR,
    RUN_DEPENDENT_FLAG,
    declare_tolerance,
)
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.calibration import (
    METHOD_DESCRIPTION,
    CalibratedResult,
    ResultMethod,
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
from specmodel.errors import AnalysisError
from specmodel.frequentist.asymptotic import (
    BAND_SIGMAS,
    ExclusionTest,
    compute_log_cls,
    compute_root_q_tilde,
)
from specmodel.frequentist.calibration import choose_toy_fitter, find_exact_count
from specmodel.frequentist.exclusion import ClsPoint, compute_toy_cls, find_toy_limits
from specmodel.frequentist.reweighting import find_reweighted_limits
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.roots import find_root
from specmodel.options import Poi, Probability
from specmodel.results import Table
from specmodel.toys.options import ToyCount, ToyOptions
from specmodel.toys.runner import ToyRunner


class LimitOptions(ToyOptions):
    poi: Poi = None
    toys: ToyCount = 2000
    cl: Probability = Field(default=0.95, description="Confidence level.")
    method: Literal["auto", "asymptotic", "toys"] = Field(
        default="auto", description=METHOD_DESCRIPTION
    )


#: In a patch set, toys may move an asymptotic limit in this range across 1.
EXCLUSION_LINE_LIMITS = (0.55, 1.25)
LIMIT = declare_tolerance(relative=0.002, error_factor=NOISY_ERROR_FACTOR)


@dataclass(frozen=True, kw_only=True)
class LimitResult(CalibratedResult):
    poi: str
    cl: float = field(metadata=EXACT)
    limit: float = field(metadata=LIMIT)
    limit_error: float | None = None
    # None where nothing would be excluded.
    limit_expected: tuple[float | None, ...] = field(metadata=LIMIT)
    limit_expected_error: tuple[float | None, ...] | None = None
    # Too few toys reached the data: the true limit may be lower.
    is_bound: bool | None = field(default=None, metadata=RUN_DEPENDENT_FLAG)
    points: tuple[ClsPoint, ...] | None = declare_python_only()  # where toys were run

    def tables(self) -> list[Table]:
        title = f"{100 * self.cl:g}% CLs upper limit ({self.method})"
        errors = (self.limit_error, *(self.limit_expected_error or ()))
        other = self.get_distinct_asymptotic()
        values = (self.limit, *self.limit_expected)
        other_values = (other.limit, *other.limit_expected) if other else None
        return [create_band_table(title, self.poi, values, errors, other_values)]


@analysis(LimitOptions)
def limit(likelihood: Likelihood, options: LimitOptions) -> LimitResult:
    """The value at which CLs falls to 1 - cl, and its band for a background-only outcome."""
    poi, size = choose_poi(likelihood, options, options.poi), 1 - options.cl
    is_expected = has_asimov_data(likelihood, options)
    likelihood, fitter, warnings = prepare(likelihood, options, no_signal_in=poi)
    test = ExclusionTest(likelihood, poi, fitter)
    expected = find_expected_limits(test, size)
    observed = find_observed_limit(test, size, expected[2] or expected[0] or 1.0)

    def create_result(
        limits: Sequence[float | None], method: ResultMethod, **fields: Any
    ) -> LimitResult:
        observed, *expected = limits
        if observed is None:
            raise AnalysisError(
                f"no value of {poi} is excluded: CLs stays above {size:g} however large it is. "
                "Check that the signal has yields, and that no free parameter is degenerate with "
                "it."
            )
        values = {"The limit": observed, "The expected band": max(x or 0.0 for x in expected)}
        messages = warnings + collect_exclusion_warnings(
            likelihood, test, poi, values, options.method
        )
        messages += fields.pop("warnings", ())
        if None in expected:
            messages.append(f"Part of the expected band excludes no value of {poi}.")
        return LimitResult(
            method=method,
            poi=poi,
            cl=options.cl,
            limit=observed,
            limit_expected=tuple(expected),
            warnings=tuple(messages),
            **fields,
        )

    def calibrate() -> LimitResult:
        is_auto, guesses = options.method == "auto", (observed, *expected)
        toy_fitter = choose_toy_fitter(test.observed) if is_auto else fitter
        with ToyRunner(likelihood, toy_fitter, options, ensemble_count=None) as runner:
            if is_auto and find_exact_count(test.observed) is None:
                result, toy_count = find_reweighted_limits(runner, test, size, guesses)
            else:
                result = find_toy_limits(partial(compute_toy_cls, runner, test), size, guesses)
                toy_count = options.toys
        if is_auto and is_expected and is_median(observed, expected[2]):
            result = result._replace(
                limits=(result.limits[3], *result.limits[1:]),
                errors=(result.errors[3], *result.errors[1:]),
            )
        bound_warnings = [UPPER_BOUND_WARNING.format("the limit")] * result.is_bound
        return create_result(
            result.limits,
            "toys" if runner.drawn_count else "exact",
            limit_error=result.errors[0],
            limit_expected_error=result.errors[1:],
            is_bound=result.is_bound,
            points=result.points,
            **get_toy_fields(runner, bound_warnings, toy_count),
        )

    if options.method == "toys" and observed is not None:
        return calibrate()
    if options.method == "asymptotic":
        return create_result(
            (observed, *expected), "asymptotic", warnings=check_unused_toys(options)
        )
    asymptotic = create_result((observed, *expected), "asymptotic")
    median, (low, high) = expected[2] or asymptotic.limit, EXCLUSION_LINE_LIMITS
    return choose_result(
        asymptotic,
        test.observed,
        options,
        is_accurate=is_formula_accurate(test, median, asymptotic.limit),
        calibrate=calibrate,
        is_near_exclusion=any(low < value < high for value in (asymptotic.limit, median)),
    )


def find_expected_limits(test: ExclusionTest, size: float) -> tuple[float | None, ...]:
    """Each is where the root of q-tilde on Asimov data, which is near linear, has a set value."""
    limits: list[float | None] = []
    previous_mu, root, derivative = 0.0, 0.0, 1 / float(test.asimov.estimate_errors()[0])
    for sigmas in BAND_SIGMAS:
        target = invert_normal_tail(size * compute_normal_tail(-sigmas)) + sigmas

        def compute_excess(mu: float, target: float = target) -> tuple[float, float]:
            nonlocal previous_mu, root, derivative
            previous_mu, (root, derivative) = mu, compute_root_q_tilde(test.asimov, mu)
            return root - target, derivative

        guess = (
            previous_mu + (target - root) / derivative if 0 < derivative < math.inf else previous_mu
        )
        limits.append(
            None
            if None in limits
            else find_root(compute_excess, guess if guess > 0 else previous_mu)
        )
    return tuple(limits)


def find_observed_limit(test: ExclusionTest, size: float, guess: float) -> float | None:
    """Return the POI value at which the asymptotic CLs equals `size`, or None."""

    def compute_residual(observed: float, asimov: float) -> float:
        log_sb, log_b = compute_log_cls(max(observed, 0.0), max(asimov, 0.0))
        return math.sqrt(2 * max(log_b - log_sb, 0.0)) - math.sqrt(-2 * math.log(size))

    def compute_excess(step: float) -> tuple[float, float]:
        observed, asimov = (
            compute_root_q_tilde(profile, start + step) for profile in (test.observed, test.asimov)
        )
        residual, delta = compute_residual(observed.value, asimov.value), 1e-6 * step
        shifted_residual = compute_residual(
            observed.value + delta * observed.derivative, asimov.value + delta * asimov.derivative
        )
        return residual, (shifted_residual - residual) / delta

    while True:
        best = test.observed.best
        # CLs is at least a half up to the best fit.
        start = float(test.observed.center[0]) if size < 0.5 else 0.0
        step = find_root(compute_excess, guess)
        if test.observed.best is best:
            return None if step is None else start + step
