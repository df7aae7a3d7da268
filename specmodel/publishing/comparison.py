"""Compares recorded and quoted values with recomputed ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from specmodel._utils.findings import format_count, format_repr
from specmodel._utils.quantities import flatten_result, is_number
from specmodel._utils.tolerances import ROUNDING, ToleranceRule, Values, get_max_magnitude
from specmodel.errors import suggest_name
from specmodel.publishing.tolerances import Absent, Quantity, convert_to_array
from specmodel.results import Cell, to_json_data
from specmodel.spec.model import AnalysisEntry
from specmodel.spec.records import Record

#: A run is reproduced if its estimates agree to this fraction of themselves,
REPRODUCED_RELATIVE = 1e-8
#: or, for those that are not 0, to this fraction of their tolerance. For a sampled estimate that
#: is 3e-4 standard errors: above the precision of the fits, and below the effect of one toy.
REPRODUCED_TOLERANCE_FRACTION = 5e-5
#: A quoted tolerance above this multiple of max(|recomputed|, 1) constrains nothing.
MAX_QUOTED_TOLERANCE = 10
#: A quoted number that is further off than this fraction is reported, whatever its tolerance.
LOOSE_QUOTE_FRACTION = 0.5

#: The index suffix of the path, the recorded and recomputed value, the tolerance, and agreement.
ComparisonOutcome = tuple[str, Cell, Cell, float, bool]


@dataclass(frozen=True)
class Comparison:
    """One quantity. For an array, `quantity` ends in the index of the item that agrees least."""

    analysis: str
    quantity: str
    recorded: Cell
    recomputed: Cell
    tolerance: float
    agrees: bool
    quoted: bool = False
    #: For a quoted number, the method that gave `recomputed`, if the analysis has several.
    method: str | None = None

    def __str__(self) -> str:
        verb = "quoted" if self.quoted else "recorded"
        margin = f" (tolerance {self.tolerance:.2g})" if self.tolerance else ""
        margin += f" with the method {self.method!r}" if self.method else ""
        return (
            f"result {self.analysis!r}: {self.quantity} is {verb} as {self.recorded!r}, "
            f"but is recomputed as {self.recomputed!r}{margin}."
        )

    @property
    def is_loose_quote(self) -> bool:
        """Whether a quoted number agrees only because its tolerance is comparable to the value."""
        quoted, value = convert_to_array(self.recorded), convert_to_array(self.recomputed)
        if not (self.quoted and self.agrees) or quoted is None or value is None:
            return False
        return bool(quoted and abs(quoted - value) > LOOSE_QUOTE_FRACTION * abs(value))


def compare_quotes(
    name: str, entry: AnalysisEntry, record: Record, result: Mapping[str, Any]
) -> list[Comparison]:
    """Compare the numbers that the author typed with the JSON data of a result.

    If `entry` declares no method, each may match the result or its `asymptotic` counterpart.
    """
    comparisons = list(_iterate_quotes(name, record, result))
    if "method" in entry.options or not result.get("asymptotic"):
        return comparisons
    alternatives = _iterate_quotes(name, record, result["asymptotic"])
    return [
        alternative if alternative.agrees and not comparison.agrees else comparison
        for comparison, alternative in zip(comparisons, alternatives, strict=True)
    ]


def _iterate_quotes(name: str, record: Record, result: Mapping[str, Any]) -> Iterator[Comparison]:
    values = flatten_result(result) if record.quoted else {}
    for path, quote in record.quoted.items():
        array_path = path.rpartition("/")[0]
        if isinstance(values.get(array_path), list):
            values |= {f"{array_path}/{i}": item for i, item in enumerate(values[array_path])}
        value = values.get(path, f"no such quantity.{suggest_name(path, values)}")
        quoted, recomputed = np.asarray(quote.value, dtype=float), convert_to_array(value)
        if recomputed is None or recomputed.size != quoted.size:
            outcome = _describe_mismatch(to_json_data(quote.value), value)
        else:
            tolerance = np.asarray(quote.tolerance, dtype=float)
            if tolerance.size != quoted.size:
                tolerance = tolerance.min()
            limit = MAX_QUOTED_TOLERANCE * max(get_max_magnitude(recomputed), 1.0)
            # A tolerance above `limit` is replaced by a fraction of the recomputed value.
            recomputed = recomputed.reshape(quoted.shape)
            tolerance = np.where(tolerance > limit, LOOSE_QUOTE_FRACTION * recomputed, tolerance)
            allowed = np.abs(tolerance).reshape(-1) + ROUNDING * np.abs(quoted).reshape(-1)
            outcome = _compare_arrays(quoted, recomputed, allowed.reshape(quoted.shape))
        source = result.get("asymptotic") if path.startswith("asymptotic/") else result
        method = (source or {}).get("method")
        yield Comparison(name, path + outcome[0], *outcome[1:], quoted=True, method=method)


def is_run_reproduced(quantities: Sequence[Quantity]) -> bool:
    """Return True if the recomputation gave the recorded estimates, up to rounding."""
    for quantity in quantities:
        if quantity.rule.rerun or are_equal(quantity.recorded, quantity.recomputed):
            continue
        if (recomputed := convert_to_array(quantity.recomputed)) is None:
            continue
        recorded = convert_to_array(quantity.recorded)
        if recorded is None or recorded.shape != recomputed.shape:
            return False
        tolerance = quantity.compute_absolute_tolerance(quantity.rule, recomputed)
        allowed = REPRODUCED_RELATIVE * np.abs(recomputed) + (
            REPRODUCED_TOLERANCE_FRACTION * tolerance * (recorded != 0) * (recomputed != 0)
        )
        if not _compare_arrays(recorded, recomputed, allowed)[-1]:
            return False
    return True


def compare_quantity(name: str, quantity: Quantity, *, is_reproduced: bool) -> Comparison:
    """Compare one quantity, with a tolerance that follows from the recomputed result alone."""
    suffix, *outcome = _apply_rule(quantity, quantity.rule)
    if not outcome[-1] and not is_reproduced and quantity.rule.rerun:
        suffix, *outcome = _apply_rule(quantity, quantity.rule.rerun)
    return Comparison(name, quantity.path + suffix, *outcome)  # type: ignore[arg-type]


def are_equal(first: Any, second: Any) -> bool:
    """Compare JSON data up to rounding. Unlike `==`, this distinguishes true from 1."""
    if is_number(first) and is_number(second):
        return first == second or bool(second % 1 and abs(first - second) <= ROUNDING * abs(second))
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(are_equal(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(are_equal, first, second, strict=True))
    return type(first) is type(second) and first == second


def _apply_rule(quantity: Quantity, rule: ToleranceRule) -> ComparisonOutcome:
    old, new = quantity.recorded, quantity.recomputed
    if isinstance(old, bool) and isinstance(new, bool):
        return "", old, new, 0.0, old == new or rule.absolute == 1
    recorded, recomputed = convert_to_array(old), convert_to_array(new)
    if recorded is None or recomputed is None:
        return _describe_mismatch(old, new)
    if rule.min_error and quantity.is_error_reproduced:
        rule = replace(rule, min_error=0.0)
    if rule.is_curve and _is_curve(recorded) and _is_curve(recomputed):
        allowed = quantity.compute_absolute_tolerance(rule, recomputed)
        return _compare_curves(recorded, recomputed, allowed)
    if rule.align:
        # An edited record may lack what the function reads. Its values are then compared as is.
        with suppress(TypeError, ValueError, KeyError, OverflowError):
            recomputed = rule.align(recorded, recomputed, quantity.recorded_scope, quantity.scope)
    if recorded.shape != recomputed.shape or not recorded.size:
        return _describe_mismatch(old, new)
    # `publish` does not round whole numbers, so exact counts stay exact at any size.
    rounding = ROUNDING * np.abs(recomputed) * (recomputed % 1 != 0)
    allowed = quantity.compute_absolute_tolerance(rule, recomputed) + rounding
    return _compare_arrays(recorded, recomputed, allowed + rule.relative * np.abs(recorded))


def _compare_arrays(recorded: Values, recomputed: Values, allowed: Values) -> ComparisonOutcome:
    """Return the outcome for the item that agrees least. NaN stands for null, and equals itself."""
    if not recorded.size:
        return "", "0 values", "0 values", 0.0, True
    if not recorded.ndim:
        return "", *_compare_scalars(float(recorded), float(recomputed), float(allowed))
    allowed = np.broadcast_to(allowed, recorded.shape)
    is_equal = (recorded == recomputed) | (np.isnan(recorded) & np.isnan(recomputed))
    with np.errstate(all="ignore"):
        excess = np.where(is_equal, 0.0, np.abs(recorded - recomputed) / allowed)
    index = int(excess.argmax())  # NaN, where only one side is null, counts as the largest
    suffix = "".join(f"/{item}" for item in np.unravel_index(index, recorded.shape))
    return suffix, *_compare_scalars(
        recorded.item(index), recomputed.item(index), float(allowed.item(index))
    )


def _compare_scalars(old: float, new: float, allowed: float) -> tuple[Cell, Cell, float, bool]:
    if not (math.isfinite(old) and math.isfinite(new)):
        return to_json_data(old), to_json_data(new), 0.0, math.isnan(old) and math.isnan(new)
    return old, new, allowed, abs(old - new) <= allowed


def _is_curve(points: Values) -> bool:
    return points.ndim == 2 and points.shape[1] == 2 and bool(np.isfinite(points).all())


def _compare_curves(recorded: Values, recomputed: Values, allowed: Values) -> ComparisonOutcome:
    """Each point must lie near the other closed line, so that no part is added or missing."""
    old, new = recorded / allowed, recomputed / allowed
    with np.errstate(all="ignore"):
        on_recomputed, on_recorded = _project_points(old, new), _project_points(new, old)
    outcome = _compare_arrays(recorded, on_recomputed * allowed, allowed)
    if not outcome[-1]:
        return outcome
    reverse = _compare_arrays(on_recorded * allowed, recomputed, allowed)
    return outcome if reverse[-1] else reverse


def _project_points(points: Values, vertices: Values) -> Values:
    """Return the nearest position on the closed polygon `vertices` for each point."""
    edges = np.roll(vertices, -1, axis=0) - vertices
    squared_lengths = np.maximum((edges**2).sum(axis=1), 1e-300)
    projections = np.empty_like(points)
    for index, point in enumerate(points):
        fractions = np.clip(((point - vertices) * edges).sum(axis=1) / squared_lengths, 0, 1)
        candidates = vertices + fractions[:, None] * edges
        projections[index] = candidates[np.abs(candidates - point).max(axis=1).argmin()]
    return projections


def _describe_mismatch(recorded: Any, recomputed: Any) -> ComparisonOutcome:
    """Compare values that are not numeric arrays of equal shape."""
    return (
        "",
        _format_cell(recorded),
        _format_cell(recomputed),
        0.0,
        are_equal(recorded, recomputed),
    )


def _format_cell(value: Any) -> Cell:
    if isinstance(value, Absent):
        return value.value
    if isinstance(value, list) and not any(isinstance(item, str) for item in value):
        return format_count(len(value), "value")
    return value if is_number(value) or isinstance(value, str | bool | None) else format_repr(value)
