"""Which parameters the parameter of interest depends on most."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from specmodel._utils.tolerances import WIDTH_FRACTION, Scope, declare_tolerance
from specmodel.analyses.shared.analysis import analysis
from specmodel.analyses.shared.preparation import (
    choose_poi,
    collect_fit_warnings,
    format_names,
    prepare,
)
from specmodel.diagnostics.breakdown import Breakdown, Uncertainty, compute_breakdown, find_groups
from specmodel.diagnostics.prefit import compute_prefit, find_side_widths
from specmodel.diagnostics.pulls import Pull, compute_pulls
from specmodel.diagnostics.ranking import ImpactRanking
from specmodel.errors import AnalysisError
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.covariance import compute_covariance
from specmodel.optimize.profile import Profile
from specmodel.options import OneOrMoreNames, PoiOptions, StoredAs
from specmodel.results import Result, Table


class ImpactsOptions(PoiOptions):
    group: Annotated[Mapping[str, str | Sequence[str]], StoredAs(dict[str, OneOrMoreNames])] = (
        Field(
            default_factory=dict,
            description=(
                "Put parameters in a group of the breakdown, by name or pattern: JES=JET_*."
            ),
        )
    )
    per_bin: int = Field(
        default=200,
        ge=0,
        description="Maximum number of per-bin parameters to refit, by correlation with the POI.",
    )


def _get_poi_width(scope: Scope) -> float:
    total = scope["uncertainty"]["total"]
    return max(total[key] or 0.0 for key in ("error", "down", "up"))


POI_VALUE = declare_tolerance(absolute=lambda _, scope: WIDTH_FRACTION * _get_poi_width(scope))
POI_SHIFT = declare_tolerance(
    absolute=lambda _, scope: 0.002 * _get_poi_width(scope), relative=WIDTH_FRACTION
)


@dataclass(frozen=True)
class Impact(Pull):
    """How far the POI moves with the parameter held one error above and below its best value."""

    prefit_up: float | None = field(metadata=POI_SHIFT)
    prefit_down: float | None = field(metadata=POI_SHIFT)
    postfit_up: float | None = field(metadata=POI_SHIFT)
    postfit_down: float | None = field(metadata=POI_SHIFT)
    refitted: bool  # if not, the shifts are from the covariance

    @property
    def size(self) -> float:
        return max(abs(self.postfit_up or 0.0), abs(self.postfit_down or 0.0))


@dataclass(frozen=True, kw_only=True)
class ImpactsResult(Result):
    poi: str
    value: float = field(metadata=POI_VALUE)
    uncertainty: Breakdown = field(metadata=POI_SHIFT)
    parameters: Mapping[str, Impact]  # the largest post-fit impact first

    def tables(self) -> list[Table]:
        parts = {key: getattr(self.uncertainty, key) for key in ("total", "statistical")}
        rows = [(name, *astuple(part)) for name, part in parts.items()]
        rows.append(("systematic", *astuple(self.uncertainty.systematic)))
        rows += [(f"  {name}", *astuple(part)) for name, part in self.uncertainty.groups.items()]
        columns = ("value", "error", "pull", "constraint", "pre +", "pre -", "post +", "post -")
        ranking = [(name, *astuple(impact)[:-1]) for name, impact in self.parameters.items()]
        return [
            Table(f"Uncertainty of {self.poi} = {self.value:.5g}", ("", "error", "-", "+"), rows),
            Table(f"Impacts on {self.poi}", ("parameter", *columns), ranking),
        ]


@analysis(ImpactsOptions)
def impacts(likelihood: Likelihood, options: ImpactsOptions) -> ImpactsResult:
    """Pulls, constraints and impacts by refitting, ranked; and the uncertainty by group."""
    poi = choose_poi(likelihood, options, options.poi)
    likelihood, fitter, warnings = prepare(likelihood, options)
    prefit, profile = compute_prefit(likelihood), Profile(likelihood, [poi], fitter)
    groups = find_groups(likelihood, poi, prefit.widths, options.group)
    while True:
        best, covariance = profile.best, compute_covariance(likelihood, profile.best)
        if covariance.is_flat[profile.indices[0]]:
            raise AnalysisError(
                f"the data do not determine {poi}, so nothing has an impact on it. Check that its "
                "channels are not masked, and that no free parameter is degenerate with it."
            )
        errors = (
            np.where(
                covariance.is_free & ~covariance.is_flat, covariance.compute_variances(), np.nan
            )
            ** 0.5
        )
        side_errors = np.column_stack([errors, errors])
        for index in np.flatnonzero(prefit.is_asymmetric & (errors > 0)).tolist():
            side_errors[index] = find_side_widths(likelihood, fitter, best, index, errors[index])
        ranking = ImpactRanking(profile, covariance, np.hstack([prefit.side_widths, side_errors]))
        ranking.refit_parameters(options.per_bin, options.workers)
        if profile.best is best:
            break
    impact_by_name = {
        name: Impact(*astuple(pull), *_get_shift_fields(ranking, likelihood.index(name)))
        for name, pull in compute_pulls(likelihood, prefit, best.point, errors).items()
        if name != poi
    }
    uncertainty = compute_breakdown(profile, groups)
    # Rounding keeps ties in order of name. It is relative, as the POI may have any unit.
    largest = max((impact.size for impact in impact_by_name.values()), default=0.0) or 1.0
    warnings += collect_fit_warnings(likelihood, best, has_other_minima=profile.has_other_minima)
    warnings += _collect_warnings(ranking, uncertainty.total)
    return ImpactsResult(
        poi=poi,
        value=float(profile.center[0]),
        uncertainty=uncertainty,
        parameters=dict(
            sorted(impact_by_name.items(), key=lambda item: -round(item[1].size / largest, 8))
        ),
        warnings=tuple(warnings),
    )


def _get_shift_fields(ranking: ImpactRanking, index: int) -> list[Any]:
    shifts = [None if math.isnan(shift) else shift for shift in ranking.shifts[index].tolist()]
    return [*shifts, ranking.is_refitted.item(index)]


def _collect_warnings(ranking: ImpactRanking, total: Uncertainty) -> list[str]:
    names, warnings = np.array(ranking.likelihood.names, dtype=object), []
    likelihood, poi = ranking.likelihood, ranking.poi_index
    shifts = np.append(ranking.shifts[ranking.is_ranked], (0.0, -total.down, total.up))
    shifted_values = ranking.best.point[poi] + shifts
    bounds = np.array([likelihood.lower[poi], likelihood.upper[poi]])
    bounds = bounds[np.isfinite(bounds)]
    if (np.abs(shifted_values[:, None] - bounds) <= 1e-6 * ranking.variances[poi] ** 0.5).any():
        warnings.append(
            f"{names[ranking.poi_index]} cannot move past its bound, which hides impacts. Widen "
            "its range, or rank on Asimov data with --asimov."
        )
    if ranking.is_clipped.any():
        clipped_names = format_names(names[ranking.is_clipped])
        warnings.append(f"The shifts of {clipped_names} stop at the end of their range.")
    if (
        has_failed := (np.isnan(ranking.shifts) & ~np.isnan(ranking.shifted_values)).any(axis=1)
    ).any():
        warnings.append(
            f"A fit failed with {format_names(names[has_failed])} shifted, so that impact has no "
            "value."
        )
    if skipped_count := np.count_nonzero(ranking.is_ranked & ~ranking.is_refitted):
        warnings.append(
            f"The impacts of the {skipped_count} least correlated per-bin parameters are from the "
            "covariance. Raise --per-bin to refit them too."
        )
    return warnings
