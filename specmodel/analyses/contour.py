"""The confidence set of two parameters, by Wilks's theorem."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from specmodel._utils.gaussian import compute_wilks_threshold
from specmodel._utils.tolerances import (
    EXACT,
    WIDTH_FRACTION,
    Scope,
    Values,
    declare_factor_of_three,
    declare_tolerance,
    get_numbers,
)
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.preparation import choose_poi, collect_fit_warnings, prepare
from specmodel.errors import AnalysisError
from specmodel.frequentist.contour_tracing import trace_along_rays, trace_on_grid
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.profile import Profile
from specmodel.optimize.region import may_be_disconnected
from specmodel.options import ONE_SIGMA, Options, ParameterNames, Probability
from specmodel.results import Result, Table

Pair = tuple[float, float]


class ContourOptions(Options):
    poi: ParameterNames = Field(
        default=(), description="Two parameters; by default the first two POIs."
    )
    cl: Probability = Field(
        default=ONE_SIGMA, description="Confidence level; one sigma by default."
    )
    points: int = Field(
        default=60, ge=8, le=1000, description="Roughly the number of points on a line."
    )


def _scale_by_extent(values: Values, scope: Scope) -> Values:
    """Return 1% of the contour's half-width along each axis."""
    return WIDTH_FRACTION * np.ptp(get_numbers(scope, "points"), axis=0) / 2 + 1e-12


CENTER = declare_tolerance(absolute=_scale_by_extent, relative=0.0)
CURVE = declare_tolerance(absolute=_scale_by_extent, relative=0.0, is_curve=True)
POINT_COUNT = declare_factor_of_three()


@dataclass(frozen=True, kw_only=True)
class ContourResult(Result):
    poi: tuple[str, ...]
    cl: float = field(metadata=EXACT)
    threshold: float
    value: Pair = field(metadata=CENTER)
    points: tuple[Pair, ...] = field(metadata=CURVE)
    # How many of the points, in turn, make each closed line.
    lines: tuple[int, ...] = field(metadata=POINT_COUNT)

    def tables(self) -> list[Table]:
        title = f"{self.cl:.2%} confidence set, -2 ln ratio <= {self.threshold:.6g}"
        return [Table(title, self.poi, self.points)]


@analysis(ContourOptions)
def contour(likelihood: Likelihood, options: ContourOptions) -> ContourResult:
    """The boundary of the set where the profile statistic is under the chi-squared quantile."""
    names = options.poi or likelihood.structure.poi[:2]
    if len(names) != 2 or names[0] == names[1]:
        raise AnalysisError(
            f"a contour needs two different parameters, not {list(names)}; give --poi twice."
        )
    names = tuple(choose_poi(likelihood, options, name) for name in names)
    likelihood, fitter, warnings = prepare(likelihood, options)
    profile, threshold = Profile(likelihood, names, fitter), compute_wilks_threshold(options.cl, 2)
    while True:
        best, is_disconnected = profile.best, may_be_disconnected(profile)
        lines = (trace_on_grid if is_disconnected else trace_along_rays)(
            profile, threshold, options.points
        )
        if profile.best is best and is_disconnected == may_be_disconnected(profile):
            break
    points = np.concatenate(lines)
    ranges = likelihood.lower[profile.indices], likelihood.upper[profile.indices]
    if any((np.abs(points - bound) <= 1e-9 * np.ptp(points, axis=0)).any() for bound in ranges):
        warnings.append("The set reaches a bound of the ranges, and the contour follows it there.")
    return ContourResult(
        poi=names,
        cl=options.cl,
        threshold=threshold,
        value=tuple(profile.center.tolist()),
        points=tuple(map(tuple, points.tolist())),
        lines=tuple(map(len, lines)),
        warnings=(
            *warnings,
            *collect_fit_warnings(likelihood, best, has_other_minima=profile.has_other_minima),
        ),
    )
