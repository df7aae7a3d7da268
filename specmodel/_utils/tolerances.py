"""Tolerances for `verify`, declared as metadata on the fields of result dataclasses.

    pull: float = field(metadata=UNITLESS)
    width: float = field(metadata=declare_tolerance(relative=0.02))

A declaration covers everything inside its field that has no declaration of its own. Without one,
an integer must be equal and a float agree to 0.1% of itself. A field KEY with a sibling KEY_error
is a Monte Carlo estimate, and gets 6 recomputed standard errors in addition.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
#: The JSON values of the enclosing dataclasses by field name, the innermost first. The entry
#: `key` is the name under which the values themselves are stored.
Scope = Mapping[str, Any]
#: Maps a field's values, with NaN for null, to one number or to one for each value.
ScaleFunction = Callable[[Values, Scope], Any]
#: Maps recorded and recomputed values, and their scopes, to each recorded value's counterpart.
AlignFunction = Callable[[Values, Values, Scope, Scope], Values]

METADATA_KEY = "tolerance"
#: Fits stop within 5e-4 standard deviations of the minimum; these two leave a margin above that.
WIDTH_FRACTION = 0.01
DEFAULT_RELATIVE = 0.001
#: Two independent runs differ by sqrt(2) standard errors; this is 4.2 times that.
STANDARD_ERROR_COUNT = 6
#: An error from a few toys in a tail, or from the slope between two points, is itself noisy.
NOISY_ERROR_FACTOR = 10.0
#: A record holds ten significant digits, so a smaller relative difference is rounding.
ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class ToleranceRule:
    """A recorded x agrees with a recomputed y if |x - y| <= absolute(y) + relative * |x|.

    Attributes:
        absolute: A constant, or a function of the recomputed result.
        relative: Below 1, so that an arbitrarily large recorded value cannot agree.
        min_error: A lower bound on KEY_error, for a run that underestimates it. It applies unless
            the recomputation reproduces the recorded KEY_error.
        error_factor: The factor by which KEY_error itself may differ between independent runs.
        rerun: The looser rule for a run that did not reproduce the recorded estimates digit for
            digit. It marks a value that depends on the individual run, such as an ESS.
        is_curve: The values are points on closed lines, which another run may distribute otherwise.
        is_uniform: All values inside the field have one tolerance, which a record lists once.
        align: For arrays whose grid depends on the run.
    """

    absolute: float | ScaleFunction = 0.0
    relative: float = DEFAULT_RELATIVE
    min_error: float | ScaleFunction = 0.0
    error_factor: float = 3.0
    rerun: ToleranceRule | None = None
    is_curve: bool = False
    is_uniform: bool = False
    align: AlignFunction | None = None


def declare_tolerance(**settings: Any) -> dict[str, ToleranceRule]:
    """Return field metadata that holds a `ToleranceRule` with these attributes."""
    return {METADATA_KEY: ToleranceRule(**settings)}


def declare_run_dependent(
    absolute: float | ScaleFunction,
    relative: float = DEFAULT_RELATIVE,
    align: AlignFunction | None = None,
    *,
    is_uniform: bool = False,
) -> dict[str, ToleranceRule]:
    """Return metadata for a value that gets this tolerance unless the run was reproduced."""
    rerun = ToleranceRule(absolute=absolute, relative=relative, align=align)
    return declare_tolerance(absolute=1e-12, rerun=rerun, is_uniform=is_uniform)


def declare_factor_of_three(margin: float | ScaleFunction = 0.0) -> dict[str, ToleranceRule]:
    """Return metadata for a positive diagnostic that varies between runs by a factor, ± margin."""
    return declare_run_dependent(
        lambda values, scope: np.abs(values) / 2 + evaluate_scale(margin, values, scope), 0.5
    )


def evaluate_scale(scale: float | ScaleFunction, values: Values, scope: Scope) -> Values:
    """Return the constant or the function's value, with 0 where it is undefined."""
    if not callable(scale):
        return np.asarray(scale, dtype=float)
    with np.errstate(all="ignore"):
        result = np.asarray(scale(values, scope), dtype=float)
    return np.where(np.isfinite(result), np.abs(result), 0.0)


def get_numbers(scope: Scope, key: str) -> Values:
    """Return a field of `scope` as an array, with NaN for null or for a missing field."""
    return np.asarray(scope.get(key), dtype=float)


def get_max_magnitude(values: Values) -> float:
    """Return the largest finite magnitude, or 0 if there is none."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0.0))


def _scale_fitted_value(values: Values, scope: Scope) -> Any:
    if scope.get("fixed"):
        return 0.0
    if error := scope.get("error"):
        return WIDTH_FRACTION * error
    return 2 * DEFAULT_RELATIVE * np.maximum(np.abs(values), 1.0)


def _scale_interval_position(values: Values, scope: Scope) -> Any:
    ends = np.array([scope["lower"], scope["upper"]], dtype=float)
    width = (
        np.ptp(ends) / 2 if np.isfinite(ends).all() else get_max_magnitude(ends - scope["value"])
    )
    return WIDTH_FRACTION * width if width else _scale_fitted_value(values, scope)


def _scale_interval_spans(values: Values, scope: Scope) -> Any:
    errors = np.array([scope["lower_error"], scope["upper_error"]], dtype=float)
    return _scale_interval_position(values, scope) + STANDARD_ERROR_COUNT * get_max_magnitude(
        errors
    )


def scale_probability(values: Values, scope: Scope) -> Any:
    """A small shift in Z changes a tail probability by a fraction that grows as its logarithm."""
    fraction = DEFAULT_RELATIVE * np.maximum(np.abs(np.log(values)), 2)
    return np.nan_to_num(fraction * values) + 1e-300


def _scale_logarithm(key: str, unit: float) -> ScaleFunction:
    def get_scale(values: Values, scope: Scope) -> Any:
        relative_error = get_numbers(scope, f"{key}_error") / get_numbers(scope, key)
        return (
            2 * DEFAULT_RELATIVE + STANDARD_ERROR_COUNT * get_max_magnitude(relative_error) * unit
        )

    return get_scale


#: Inputs that a result repeats, and observed data.
EXACT = declare_tolerance(relative=0.0)
#: Z, test statistics and pulls, for which 0 is an ordinary value.
UNITLESS = declare_tolerance(absolute=2 * DEFAULT_RELATIVE)
#: The binomial error of a fraction of 1 is 0, although one more toy could change the fraction.
PROBABILITY = declare_tolerance(
    absolute=scale_probability,
    relative=0.0,
    min_error=lambda values, scope: (values == 1) / get_numbers(scope, "toys"),
    error_factor=NOISY_ERROR_FACTOR,
)
LOG10_P_VALUE = declare_tolerance(absolute=_scale_logarithm("p_value", 1 / np.log(10)))
CORRELATION = declare_tolerance(absolute=WIDTH_FRACTION, relative=0.0, is_uniform=True)
#: For a `value` beside its `error`, and for that `error`.
FITTED_VALUE = declare_tolerance(absolute=_scale_fitted_value, relative=0.0)
FITTED_ERROR = declare_tolerance(
    absolute=lambda _, scope: ROUNDING * get_numbers(scope, "value"), relative=2 * WIDTH_FRACTION
)
#: For the `value`, `lower` and `upper` of an interval, and for its `spans`.
INTERVAL_POSITION = declare_tolerance(
    absolute=_scale_interval_position, relative=0.0, error_factor=NOISY_ERROR_FACTOR
)
INTERVAL_SPANS = declare_tolerance(absolute=_scale_interval_spans, relative=0.0)
#: Follows from the seed alone. Whole numbers must be equal.
PSEUDO_DATA = declare_tolerance(
    absolute=lambda values, _: 1e-8 * get_max_magnitude(values) * (values % 1 != 0).any(),
    relative=0.0,
)
#: A boolean that rounding or other random numbers may flip, such as `at_bound`.
RUN_DEPENDENT_FLAG = declare_run_dependent(1.0)
#: The number of rare events in a run, such as failed toys.
RARE_EVENT_COUNT = declare_factor_of_three(margin=STANDARD_ERROR_COUNT)
