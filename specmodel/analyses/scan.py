"""The profile likelihood along one parameter."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydantic import Field

from specmodel._utils import progress
from specmodel._utils.gaussian import compute_normal_tail
from specmodel._utils.tolerances import PROBABILITY, UNITLESS, declare_tolerance, get_numbers
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.preparation import (
    choose_poi,
    collect_fit_warnings,
    format_names,
    prepare,
    require_in_range,
)
from specmodel.errors import AnalysisError
from specmodel.frequentist.signal_space import find_absent_under_null, get_search_range
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.minimum import Minimum
from specmodel.optimize.profile import Profile
from specmodel.optimize.region import find_spans, get_phase_grid
from specmodel.options import PoiOptions
from specmodel.results import Result, Table

DEFAULT_THRESHOLD = 9.0  # three standard deviations
DEFAULT_POINT_COUNT, MAX_DEFAULT_POINT_COUNT = 41, 401
MAX_PHASE_POINT_COUNT = 2001  # by default, along a frequency


class ScanOptions(PoiOptions):
    lower: float | None = Field(
        default=None, description="First value; by default three sigma below."
    )
    upper: float | None = Field(
        default=None, description="Last value; by default three sigma above."
    )
    points: int | None = Field(
        default=None,
        ge=2,
        le=100_000,
        description=f"Number of values: {DEFAULT_POINT_COUNT}, or enough for a peak.",
    )


POSITION = declare_tolerance(
    absolute=lambda _, scope: 0.001 * np.ptp(get_numbers(scope, "values")), relative=0.0
)
#: A shift of the grid by 0.005 standard deviations changes the statistic q by 0.01 sqrt(q).
STATISTIC = declare_tolerance(absolute=lambda values, _: 0.002 + 0.01 * np.sqrt(np.abs(values)))


@dataclass(frozen=True, kw_only=True)
class ScanResult(Result):
    poi: str
    value: float = field(metadata=POSITION)
    values: tuple[float, ...] = field(metadata=POSITION)
    # -2 ln of the ratio; infinite where data are impossible, NaN where a fit failed (both null).
    statistic: tuple[float, ...] = field(metadata=STATISTIC)
    #: For a parameter with no meaning under the null: the discovery test at each of its values.
    local_p_value: tuple[float, ...] | None = field(default=None, metadata=PROBABILITY)
    local_z: tuple[float, ...] | None = field(default=None, metadata=UNITLESS)

    def tables(self) -> list[Table]:
        columns = {self.poi: self.values, "-2 ln ratio": self.statistic}
        if self.local_p_value and self.local_z:
            columns |= {"local p-value": self.local_p_value, "local Z": self.local_z}
        rows = list(zip(*columns.values(), strict=True))
        return [Table(f"Profile, lowest at {self.value:.6g}", tuple(columns), rows)]


@analysis(ScanOptions)
def scan(likelihood: Likelihood, options: ScanOptions) -> ScanResult:
    """-2 ln of the profile likelihood ratio, on an even grid; along a mass, the local p-value."""
    poi = choose_poi(likelihood, options, options.poi)
    likelihood, fitter, warnings = prepare(likelihood, options)
    profile = Profile(likelihood, [poi], fitter)
    lower, upper, point_count = options.lower, options.upper, options.points
    if search := _PeakSearch.from_profile(profile):
        search_bounds = [
            bound if math.isfinite(bound) else None
            for bound in get_search_range(likelihood, likelihood.index(poi))
        ]
        lower, upper = (
            search_bounds[0] if lower is None else lower,
            search_bounds[1] if upper is None else upper,
        )
        point_count = point_count or search.choose_point_count()
    if lower is None or upper is None:
        spans = find_spans(profile, DEFAULT_THRESHOLD)
        lower = spans[0].lower if lower is None else lower
        upper = spans[-1].upper if upper is None else upper
    if not 0 < upper - lower < math.inf:
        raise AnalysisError(
            f"cannot scan {poi} from {lower:g} to {upper:g}; give 'lower' and a larger 'upper'."
        )
    for bound in (lower, upper):
        require_in_range(likelihood, {poi: bound})
    if not options.points and (grid := get_phase_grid(profile)) is not None:
        step_count = 2 * np.count_nonzero((lower <= grid) & (grid <= upper))
        point_count = min(max(int(step_count) + 1, DEFAULT_POINT_COUNT), MAX_PHASE_POINT_COUNT)
    values = np.linspace(lower, upper, point_count or DEFAULT_POINT_COUNT).tolist()
    errors: dict[float, AnalysisError] = {}
    with progress.track_task("Scan", len(values)) as advance:
        for value in values:
            try:
                profile.fit_at(value)
            except AnalysisError as error:
                errors[value] = error
            advance(1)
    if len(errors) == len(values):
        raise errors[values[0]]
    if errors:
        warnings.append(
            f"{len(errors)} of {len(values)} points have no statistic. At the first, "
            f"{next(iter(errors.values()))}"
        )

    def tabulate(compute: Callable[[float], float]) -> tuple[float, ...]:
        return tuple(math.nan if value in errors else compute(value) for value in values)

    local_z = tabulate(search.compute_local_z) if search else None
    warnings += search.collect_warnings() if search else []
    return ScanResult(
        poi=poi,
        value=float(profile.center[0]),
        values=tuple(values),
        statistic=tabulate(profile.compute_statistic),
        local_p_value=tuple(map(compute_normal_tail, local_z)) if local_z else None,
        local_z=local_z,
        warnings=(
            *warnings,
            *collect_fit_warnings(
                likelihood, profile.best, has_other_minima=profile.has_other_minima
            ),
        ),
    )


class _PeakSearch(NamedTuple):
    """A scan along a parameter that has no meaning when the first POI is zero."""

    profile: Profile  # with that POI not negative
    null: Minimum
    absent_indices: list[int]

    @classmethod
    def from_profile(cls, profile: Profile) -> _PeakSearch | None:
        likelihood, index = profile.likelihood, int(profile.indices[0])
        name, (lower, upper) = likelihood.names[index], likelihood.bounds
        signal = next((poi for poi in likelihood.structure.poi if poi != name), None)
        if signal is None or likelihood.structure.parameters[name].width is not None:
            return None
        if not lower[signal_index := likelihood.index(signal)] <= 0 < upper[signal_index]:
            return None
        null = profile.fitter.try_minimize(likelihood.with_fixed({signal: 0.0}))
        absent_indices = find_absent_under_null(likelihood, null, signal) if null.converged else []
        if index not in absent_indices:
            return None
        if lower[signal_index] < 0:
            profile = Profile(
                likelihood.with_range(signal, 0.0, upper[signal_index]), [name], profile.fitter
            )
        return cls(profile, null, absent_indices)

    def choose_point_count(self) -> int:
        """Return twice the number of points that the search for the narrowest peak uses."""
        peaks = self.profile.likelihood.hints.peaks
        is_line_end = peaks["is_scan_end"][peaks["parameter"] == self.profile.indices[0]]
        return min(
            max(2 * int(np.argmax([*is_line_end, 1])) + 1, DEFAULT_POINT_COUNT),
            MAX_DEFAULT_POINT_COUNT,
        )

    def compute_local_z(self, value: float) -> float:
        return math.sqrt(max(2 * (self.null.value - self.profile.fit_at(value).value), 0.0))

    def collect_warnings(self) -> list[str]:
        names = self.profile.likelihood.names
        other_names = [names[i] for i in self.absent_indices if i != self.profile.indices[0]]
        suffix = f", nor for the best choice of {format_names(other_names)}" if other_names else ""
        return [
            "Local p-values are not corrected for the search in "
            f"{names[self.profile.indices[0]]}{suffix}. `significance` gives the global one."
        ]
