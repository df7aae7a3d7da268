"""The uncertainty of a parameter of interest, split by groups of the other parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError, suggest_name
from specmodel.likelihood.compiled import Likelihood
from specmodel.optimize.covariance import compute_covariance
from specmodel.optimize.profile import Profile
from specmodel.optimize.region import find_spans

PER_BIN, UNGROUPED = "per-bin", "ungrouped"


@dataclass(frozen=True)
class Uncertainty:
    """`error` is from the curvature, `down` and `up` from the profile. NaN if there is none."""

    error: float
    down: float
    up: float


@dataclass(frozen=True)
class Breakdown:
    total: Uncertainty
    statistical: Uncertainty
    systematic: Uncertainty
    groups: Mapping[str, Uncertainty]


def find_groups(
    likelihood: Likelihood, poi: str, widths: Floats, patterns: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """The floating members of each group. A constrained parameter is always in one."""
    parameter_info = likelihood.structure.parameters
    group_by_name = {name: info.group for name, info in parameter_info.items()}
    for group, pattern in [
        (key, group_pattern) for key in patterns for group_pattern in patterns[key]
    ]:
        matched = [name for name in parameter_info if name == pattern or fnmatchcase(name, pattern)]
        if not matched:
            raise AnalysisError(
                f"group {group!r}: no parameter matches "
                f"{pattern!r}.{suggest_name(pattern, parameter_info)}"
            )
        group_by_name |= dict.fromkeys(matched, group)
    groups: dict[str, list[str]] = {}
    for (name, assigned_group), width, is_fixed in zip(
        group_by_name.items(), widths, likelihood.fixed, strict=True
    ):
        if (
            (assigned_group or (width and name not in likelihood.structure.poi))
            and not is_fixed
            and name != poi
        ):
            default = PER_BIN if parameter_info[name].per_bin else UNGROUPED
            groups.setdefault(assigned_group or default, []).append(name)
    return groups


def compute_breakdown(profile: Profile, groups: Mapping[str, Sequence[str]]) -> Breakdown:
    """A group's contribution is the reduction, in quadrature, from fixing it at the best fit."""
    total = _compute_errors_with_fixed(profile, [])
    statistical = _compute_errors_with_fixed(
        profile, [name for names in groups.values() for name in names]
    )

    def subtract_in_quadrature(remaining: Floats) -> Uncertainty:
        with np.errstate(invalid="ignore"):
            return Uncertainty(*np.sqrt((total**2 - remaining**2).clip(0)).tolist())

    contributions = {
        group: subtract_in_quadrature(_compute_errors_with_fixed(profile, names))
        for group, names in groups.items()
    }
    return Breakdown(
        total=Uncertainty(*total.tolist()),
        statistical=Uncertainty(*statistical.tolist()),
        systematic=subtract_in_quadrature(statistical),
        groups=dict(sorted(contributions.items(), key=lambda item: -(item[1].down + item[1].up))),
    )


def _compute_errors_with_fixed(profile: Profile, names: Sequence[str]) -> Floats:
    """Return the POI's symmetric, lower and upper errors with `names` fixed at the best fit."""
    full_likelihood, best, index = profile.likelihood, profile.best, profile.indices[0]
    likelihood = full_likelihood.with_fixed(
        {name: best.point[full_likelihood.index(name)] for name in names}
    )
    covariance, value = compute_covariance(likelihood, best), best.point[index]
    is_determined = covariance.is_free[index] and not covariance.is_flat[index]
    spans = find_spans(
        Profile(likelihood, [full_likelihood.names[index]], profile.fitter, best), 1.0
    )
    error = math.sqrt(covariance.compute_variances()[index]) if is_determined else math.nan
    return np.array([error, value - spans[0].lower, spans[-1].upper - value])
