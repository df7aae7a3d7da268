"""The result fields and the choice of method in the analyses whose default is `auto`."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from specmodel.analyses.shared.toy_results import SampledResult, check_unused_toys
from specmodel.errors import AnalysisError
from specmodel.frequentist.calibration import (
    MAX_PREFERRED_EXACT_COUNT,
    find_exact_count,
    is_grid_point,
)
from specmodel.likelihood.compiled import Likelihood
from specmodel.likelihood.function_objective import has_method
from specmodel.optimize.profile import Profile
from specmodel.results import NESTED_RESULT, Table
from specmodel.toys.options import ToyOptions

ResultMethod = Literal["exact", "toys", "asymptotic", "profile", "feldman-cousins"]

METHOD_DESCRIPTION = (
    "auto sums exactly where it can, uses the asymptotic formula where that is accurate, and "
    "otherwise draws toys."
)
GRID_POINT_WARNING = (
    "Far from the exclusion line, so the asymptotic formula stands in for toys. Run this point "
    "alone for a calibrated value."
)


@dataclass(frozen=True, kw_only=True)
class CalibratedResult(SampledResult):
    """`method` gave the numbers. Under `auto`, `asymptotic` has the formula's, by the same keys."""

    method: ResultMethod
    asymptotic: Self | None = field(default=None, repr=False, metadata=NESTED_RESULT)

    def with_asymptotic(self, asymptotic: Self | None) -> Self:
        """Return the result of `auto`. If the formula was kept, `asymptotic` is this result."""
        return replace(self, asymptotic=asymptotic and replace(asymptotic, warnings=()))

    def get_distinct_asymptotic(self) -> Self | None:
        """Return `asymptotic` if another method gave this result, and else None."""
        return (
            self.asymptotic if self.asymptotic and self.asymptotic.method != self.method else None
        )

    def tables(self) -> list[Table]:
        """One row for each scalar field, with the asymptotic value if the method is another."""
        if (asymptotic := self.get_distinct_asymptotic()) is None:
            return super().tables()
        rows = [
            (name.replace("_", " "), value, "" if other is None else other)
            for name in (entry.name for entry in dataclasses.fields(self))
            if isinstance(value := getattr(self, name), str | int | float)
            for other in [getattr(asymptotic, name)]
        ]
        return [Table("", ("quantity", "value", "asymptotic"), rows)]


def has_asimov_data(likelihood: Likelihood, options: ToyOptions) -> bool:
    """Whether `prepare` gives `likelihood` Asimov data, so that the result is an expected one."""
    return options.asimov or not set(likelihood.blind_channels) <= set(options.mask)


def choose_result[Output: CalibratedResult](
    asymptotic: Output,
    profile: Profile,
    options: ToyOptions,
    *,
    is_accurate: bool,
    calibrate: Callable[[], Output],
    is_near_exclusion: bool = True,
) -> Output:
    """Return the result of `auto` for a test of one parameter.

    Args:
        asymptotic: The result of the formula.
        profile: The profile of the tested parameter.
        options: The options of the analysis.
        is_accurate: Whether the formula is accurate enough.
        calibrate: Returns the result of an exact sum or of toys.
        is_near_exclusion: Whether the result can move the exclusion line of a patch set.
    """
    count = find_exact_count(profile)
    names = [
        term.name
        for term in profile.likelihood.data.functions
        if not (has_method(term.generator, "sample") and has_method(term.generator, "with_data"))
    ]
    if is_accurate and (count is None or count >= MAX_PREFERRED_EXACT_COUNT):
        warnings = check_unused_toys(options)
    elif names:
        warnings = [
            f"The asymptotic formula may be inaccurate here, but the likelihood term {names[0]!r} "
            "has no 'sample' to draw toys with."
        ]
    elif count is None and is_grid_point() and not is_near_exclusion:
        warnings = [GRID_POINT_WARNING]
    else:
        try:
            return calibrate().with_asymptotic(asymptotic)
        except AnalysisError as error:
            if options.checkpoint:  # The error may be about the file, which the user must fix.
                raise
            warnings = [f"The asymptotic formula may be inaccurate here, but toys failed: {error}"]
    result = replace(asymptotic, warnings=(*asymptotic.warnings, *warnings))
    return result.with_asymptotic(asymptotic)
