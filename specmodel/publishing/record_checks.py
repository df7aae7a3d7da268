"""Checks the parts of a published record other than its values: options, tolerances, warnings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from specmodel._utils.findings import format_repr
from specmodel._utils.tolerances import ROUNDING
from specmodel.analyses.registry import find_analysis
from specmodel.publishing.comparison import are_equal
from specmodel.publishing.releases.catalog import ReleasedAnalysis
from specmodel.publishing.tolerances import Quantity, compute_tolerances
from specmodel.spec.model import AnalysisEntry
from specmodel.spec.records import Record, RecordedProvenance, Tolerance

#: Recorded tolerances have two significant digits.
TOLERANCE_ROUNDING = 0.11
_NUMBER_PATTERN = re.compile(r"[-+]?\d[\d,.]*(e[-+]?\d+)?")


def apply_released_defaults(
    entry: AnalysisEntry, release: ReleasedAnalysis | None
) -> AnalysisEntry:
    """Return `entry` with each default that has changed since `release` set to its old value."""
    if release is None:
        return entry
    current = find_analysis(entry.type).parse_keywords(entry.options).model_dump(mode="json")
    changed = {
        key: value
        for key, value in release.defaults.items()
        if key not in entry.options and not are_equal(current.get(key), value)
    }
    return entry.model_copy(update=changed)


def check_options(
    origin: RecordedProvenance, entry: AnalysisEntry, release: ReleasedAnalysis | None
) -> Iterator[str]:
    """Yield each difference between `origin` and the declared options plus the defaults."""
    if origin.analysis != entry.type:
        yield (
            f"it was recorded for {format_repr(origin.analysis)}, but declares the type "
            f"{entry.type!r}."
        )
        return
    analysis = find_analysis(entry.type)
    expected = analysis.parse_keywords(apply_released_defaults(entry, release).options).model_dump(
        mode="json"
    )
    if release is not None:
        for key in sorted(entry.options.keys() & expected.keys() - release.defaults.keys()):
            yield f"it declares the option {key!r}, which version {origin.version} did not have."
        expected = {key: expected.get(key) for key in release.defaults}
    for key in dict.fromkeys([*expected, *origin.options]):
        if key not in expected:
            yield f"it records the option {format_repr(key)}, which {entry.type} does not have."
        elif key not in origin.options:
            yield f"it does not record the option {key!r}."
        elif not are_equal(origin.options[key], expected[key]):
            source = "declared" if key in entry.options else "default"
            yield (
                f"the option {key!r} is recorded as {format_repr(origin.options[key])}, but its "
                f"{source} value is {format_repr(expected[key])}."
            )
    if origin.seed != expected.get("seed"):
        yield f"its seed is recorded as {origin.seed}, but the options give {expected.get('seed')}."


def check_tolerances(
    record: Record,
    recomputed: Mapping[str, Any],
    quantities: Sequence[Quantity],
    release: ReleasedAnalysis | None,
) -> Iterator[str]:
    """Yield each recorded tolerance that follows from neither the record nor the recomputation.

    The recorded values must already agree with the recomputed ones.
    """
    if release is None:
        from_result = compute_tolerances(quantities)
        if from_result == dict(record.tolerances):
            return
        from_record = compute_tolerances([quantity.swap_sides() for quantity in quantities])
    else:
        provenance = {"provenance": recomputed["provenance"]}
        from_record = release.compute_tolerances(record.result | provenance)
        from_result = release.compute_tolerances(recomputed)
    values = {quantity.path: quantity.recorded for quantity in quantities}
    for path in dict.fromkeys([*from_record, *record.tolerances]):
        stated, *expected = (
            source.get(path, Tolerance())
            for source in (record.tolerances, from_record, from_result)
        )
        if path not in from_record and path not in from_result and path not in values:
            yield f"it records a tolerance for {format_repr(path)}, which is not in the result."
        elif not _is_between(stated, expected, values.get(path)):
            yield (
                f"the tolerance of {path} is recorded as {_format_tolerance(stated)}, but its "
                f"values give {_format_tolerance(expected[0])}."
            )


def _is_between(stated: Tolerance, expected: Sequence[Tolerance], value: Any) -> bool:
    """A tolerance that is a difference of recorded values inherits the rounding of `value`."""
    stated_parts, *expected_parts = (
        np.append(tolerance.absolute, tolerance.relative) for tolerance in (stated, *expected)
    )
    bounds = [parts for parts in expected_parts if parts.shape == stated_parts.shape]
    if not bounds:
        return False
    margin = 0.01 * ROUNDING * abs(value) if isinstance(value, float) else 0.0
    lower = np.min(bounds, axis=0) * (1 - TOLERANCE_ROUNDING) - margin
    upper = np.max(bounds, axis=0) * (1 + TOLERANCE_ROUNDING) + margin
    return bool(((lower <= stated_parts) & (stated_parts <= upper)).all())


def _format_tolerance(tolerance: Tolerance) -> str:
    absolute = [float(f"{item:.2g}") for item in np.ravel(tolerance.absolute)]
    absolute_text = format_repr(absolute if len(absolute) > 1 else absolute[0])
    return f"absolute {absolute_text}, relative {tolerance.relative:.2g}"


def compare_warnings(
    recorded: Sequence[str], recomputed: Sequence[str], *, ignore_numbers: bool
) -> Iterator[str]:
    """Yield a message for each warning that only one side has."""
    old, new = (
        {_NUMBER_PATTERN.sub("#", text) if ignore_numbers else text: text for text in side}
        for side in (recorded, recomputed)
    )
    for key in [key for key in new if key not in old]:
        yield f"the recomputation gives a warning that is not recorded: {new[key]}"
    for key in [key for key in old if key not in new]:
        yield f"the recomputation does not give the recorded warning {format_repr(old[key])}."
