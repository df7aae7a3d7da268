"""How often a confidence statement holds."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from specmodel._utils.array_types import Floats
from specmodel._utils.gaussian import compute_wilks_threshold
from specmodel._utils.tolerances import EXACT, declare_tolerance, get_numbers
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.preparation import choose_poi, require_in_range
from specmodel.analyses.shared.toy_results import SampledResult, get_toy_fields, prepare_truth
from specmodel.errors import UsageError
from specmodel.frequentist import coverage_rules as rules
from specmodel.frequentist.exact import (
    compute_exact_distributions,
    find_only_count_term,
    find_single_count_term,
)
from specmodel.frequentist.feldman_cousins import MonotonicCount, require_enough_toys
from specmodel.likelihood.compiled import Likelihood
from specmodel.options import (
    ONE_SIGMA,
    OneOrMoreParameters,
    Probability,
    Ranges,
    RefersTo,
    StoredAs,
)
from specmodel.results import Table
from specmodel.toys.batch import Statistic
from specmodel.toys.distribution import Distribution, ProbabilityEstimate
from specmodel.toys.options import SERIALIZE_BY_NAME, ToyCount, ToyOptions
from specmodel.toys.runner import ToyRunner

MAX_SCAN_POINTS = 100_000


FormulaText = Annotated[str, AfterValidator(rules.validate_formula)]
ScanAxis = Annotated[
    tuple[float, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: value.tolist() if isinstance(value, np.ndarray) else value),
]
ScanValues = Annotated[
    Mapping[str, Sequence[float] | NDArray[Any]],
    StoredAs(dict[str, ScanAxis]),
    RefersTo("parameter"),
]


class CoverageOptions(ToyOptions):
    poi: OneOrMoreParameters = Field(
        default=(), description="Parameter of the set; by default the first POI."
    )
    cl: Probability = Field(
        default=ONE_SIGMA, description="Confidence level; one sigma by default."
    )
    method: Literal["profile", "feldman-cousins", "auto"] = Field(
        default="profile", description="The method of `interval` whose coverage is measured."
    )
    lower: FormulaText | None = Field(
        default=None, description="Lower end of a custom interval: a formula of the data."
    )
    upper: FormulaText | None = Field(
        default=None, description="Upper end of a custom interval: a formula of the data."
    )
    rule: SkipJsonSchema[Annotated[Callable[..., Any] | None, SERIALIZE_BY_NAME]] = Field(
        default=None, description="A custom confidence set: rule(toy, truth) is True if it covers."
    )
    along: ScanValues = Field(
        default_factory=dict, description="True values to scan, as NAME=X,Y,..."
    )
    points: int | None = Field(
        default=None,
        ge=2,
        le=MAX_SCAN_POINTS,
        description="Number of equally spaced true values from X to Y.",
    )
    uniform: Annotated[Ranges, RefersTo("parameter")] = Field(
        default_factory=dict, description="Draw each toy's true value uniformly, as NAME=X,Y."
    )
    distribution: SkipJsonSchema[Annotated[Callable[..., Any] | None, SERIALIZE_BY_NAME]] = Field(
        default=None, description="Draws true values: distribution(rng, count) gives them by name."
    )
    inner_toys: ToyCount = Field(
        default=1000, description="Toys for each toy's Feldman-Cousins test."
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        has_formulas = self.lower is not None or self.upper is not None
        if has_formulas + (self.rule is not None) + (self.method != "profile") > 1:
            raise ValueError("give only one of 'method', 'rule', and 'lower' or 'upper'")
        if len(self.poi) > 1 and (has_formulas or self.method != "profile"):
            raise ValueError("this kind of interval is for one parameter; give one 'poi'")
        if self.points and {len(values) for values in self.along.values()} != {2}:
            raise ValueError("'points' needs the two ends of a scan in 'along', as NAME=X,Y")
        if (
            math.prod(self.points or len(values) for values in self.along.values())
            > MAX_SCAN_POINTS
        ):
            raise ValueError(f"the scan has over {MAX_SCAN_POINTS:,} points; use fewer")
        names = [*self.at, *self.along, *self.uniform]
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(f"{name!r} is in more than one of 'at', 'along' and 'uniform'")
        return self


TOY_FRACTION = declare_tolerance(min_error=lambda _, scope: 1 / get_numbers(scope, "toys"))


@dataclass(frozen=True)
class CoveragePoint:
    at: Mapping[str, float] = field(metadata=EXACT)
    coverage: float = field(metadata=TOY_FRACTION)
    coverage_error: float


@dataclass(frozen=True, kw_only=True)
class CoverageResult(SampledResult):
    poi: tuple[str, ...]
    cl: float | None = field(metadata=EXACT)  # None for the user's own rule
    # Of a scan, the lowest: the confidence level that the rule really has.
    coverage: float = field(metadata=TOY_FRACTION)
    coverage_error: float
    points: tuple[CoveragePoint, ...]

    def tables(self) -> list[Table]:
        title = f"Coverage for {', '.join(self.poi) or 'the rule'}"
        title += f", nominally {self.cl:.4g}" if self.cl else ""
        title += f"; lowest {self.coverage:.4g}" if len(self.points) > 1 else ""
        rows = [(*point.at.values(), point.coverage, point.coverage_error) for point in self.points]
        return [Table(title, (*self.points[0].at, "coverage", "sampling error"), rows)]


@analysis(CoverageOptions)
def coverage(likelihood: Likelihood, options: CoverageOptions) -> CoverageResult:
    """The chance that a confidence set holds the true values."""
    default: list[str | None] = [] if options.rule else [None]
    named = dict.fromkeys(options.poi or default)
    poi = tuple(choose_poi(likelihood, options, name) for name in named)
    likelihood, fitter, warnings = prepare_truth(likelihood, options)
    for name, true_values in (*options.along.items(), *options.uniform.items()):
        for value in (min(true_values), max(true_values)):
            require_in_range(likelihood, {name: value})
    rule, term = _create_rule(likelihood, poi, options)
    axes = [
        np.linspace(values[0], values[-1], options.points).tolist() if options.points else values
        for values in options.along.values()
    ]
    scan = [
        dict(zip(options.along, combination, strict=True))
        for combination in itertools.product(*axes)
    ]
    points = []
    with ToyRunner(likelihood, fitter, options, ensemble_count=len(scan)) as runner:
        for index, values in enumerate(scan):
            truth = likelihood.create_point({**options.at, **values})
            estimate = _estimate_coverage(runner, rule, term, truth, f"point {index}", options)
            reported_names = [
                name for name in poi if not options.distribution and name not in options.uniform
            ]
            at = {name: float(truth[likelihood.index(name)]) for name in reported_names}
            at |= {**options.at, **values}
            points.append(CoveragePoint(at, estimate.value, estimate.error))
    lowest = min(points, key=lambda point: point.coverage)
    has_user_rule = options.rule or options.lower is not None or options.upper is not None
    return CoverageResult(
        poi=poi,
        cl=None if has_user_rule else options.cl,
        coverage=lowest.coverage,
        coverage_error=lowest.coverage_error,
        points=tuple(points),
        **get_toy_fields(runner, warnings),
    )


def _create_rule(
    likelihood: Likelihood, poi: tuple[str, ...], options: CoverageOptions
) -> tuple[Statistic, int | None]:
    """The statement as a statistic, and the count to sum over if it depends on only one."""
    indices = [likelihood.index(name) for name in poi]
    if options.rule:
        return rules.UserRuleCoverage(options.rule), find_only_count_term(likelihood)
    if options.lower is not None or options.upper is not None:
        lower, upper = options.lower or -math.inf, options.upper or math.inf
        return rules.FormulaIntervalCoverage(indices[0], lower, upper), find_only_count_term(
            likelihood
        )
    term = find_single_count_term(likelihood, indices)
    if options.method == "profile":
        return rules.WilksCoverage(indices, compute_wilks_threshold(options.cl, len(indices))), term
    if count := MonotonicCount.from_likelihood(likelihood, indices[0]):
        return rules.ExactFeldmanCousinsCoverage(count, options.cl), term
    require_enough_toys(options.inner_toys, options.cl)
    return rules.ToyFeldmanCousinsCoverage(
        poi[0], options.cl, options.inner_toys, options.seed, options.method == "auto"
    ), term


def _estimate_coverage(
    runner: ToyRunner,
    rule: Statistic,
    term: int | None,
    truth: Floats,
    name: str,
    options: CoverageOptions,
) -> ProbabilityEstimate:
    likelihood = runner.likelihood
    if options.uniform or options.distribution:
        truth_sampler = _TruthSampler(likelihood, truth, options.uniform, options.distribution)
        outcomes = Distribution.from_toys(runner.run_ensemble(name, truth_sampler, rule))
    elif term is None:
        outcomes = Distribution.from_toys(runner.run_ensemble(name, truth, rule))
    else:
        [outcomes] = compute_exact_distributions(likelihood, runner.fitter, term, rule, [truth])
    return outcomes.estimate_probability(outcomes.values == 1)


@dataclass(frozen=True)
class _TruthSampler:
    likelihood: Likelihood
    base_point: Floats
    uniform: Mapping[str, Sequence[float]]
    distribution: Callable[[np.random.Generator, int], Mapping[str, Floats]] | None

    def __call__(self, rng: np.random.Generator, toy_count: int) -> Floats:
        ranges = sorted(self.uniform.items())
        uniform_values = {
            name: rng.uniform(min(bounds), max(bounds), toy_count) for name, bounds in ranges
        }
        user_values = self.distribution(rng, toy_count) if self.distribution else {}
        if not isinstance(user_values, Mapping) or any(
            np.shape(v) != (toy_count,) for v in user_values.values()
        ):
            raise UsageError("distribution(rng, count) must give `count` values for each name.")
        truth = np.tile(self.base_point, (toy_count, 1))
        for name, values in {**uniform_values, **user_values}.items():
            truth[:, self.likelihood.index(name)] = values
            for extreme in (np.min(values), np.max(values)):
                require_in_range(self.likelihood, {name: extreme})
        return truth
