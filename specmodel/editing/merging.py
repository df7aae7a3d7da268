"""The union of several specs, in which parts with the same name are shared."""

import math
from collections.abc import Sequence
from typing import Any

from specmodel._utils.findings import MAX_FINDINGS, format_repr
from specmodel.editing.name_map import create_conflict
from specmodel.errors import Problem, SpecError
from specmodel.spec.digest import encode_canonical
from specmodel.spec.model import FORMAT_VERSION, Hypothesis, Spec
from specmodel.spec.parameters import Parameter

#: Each format gives a unit-normal nuisance its own default range, with at least this half-width.
MIN_DEFAULT_HALF_WIDTH = 4.0
_SECTIONS = ("parameters", "definitions", "channels", "auxiliary", "hypotheses", "analyses")
_REMEDIES = {
    "channels": "give the models prefixes (PREFIX=FILE)",
    "parameters": "make them agree, or keep them apart with prefixes and --separate",
}


class _MergeConflictError(Exception):
    """Two parts with the same name are incompatible. The message gives the difference."""


def merge_specs(specs: Sequence[Spec], labels: Sequence[str]) -> dict[str, Any]:
    """Return the data of the union. Raise SpecError, naming the `labels`, for each conflict."""
    data: dict[str, Any] = {"specmodel": FORMAT_VERSION}
    data["poi"] = list(dict.fromkeys(name for spec in specs for name in spec.poi))
    problems: list[Problem] = []
    for section in _SECTIONS:
        parts = data[section] = {}
        first_labels: dict[str, str] = {}
        for spec, label in zip(specs, labels, strict=True):
            for name, part in getattr(spec, section).items():
                first_label = first_labels.setdefault(name, label)
                try:
                    parts[name] = (
                        _merge_parts(section, parts[name], part) if name in parts else part
                    )
                except _MergeConflictError as difference:
                    remedy = _REMEDIES.get(section, "rename one")
                    message = f"{difference} in {first_label} and {label}; {remedy}."
                    problems.append(create_conflict((section, name), message))
    if problems:
        raise SpecError(problems[:MAX_FINDINGS])
    descriptions = [
        spec.model_dump(include={"name", "description", "metadata"}, exclude_defaults=True)
        for spec in specs
    ]
    if any(descriptions):
        data["metadata"] = {"combines": descriptions}
    return data


def _merge_parts(section: str, first: Any, second: Any) -> Any:
    if section == "parameters":
        return _merge_parameters(first, second)
    if section == "hypotheses":
        for name in first.fix.keys() & second.fix.keys():
            _merge_values(f"the value of {format_repr(name)}", first.fix[name], second.fix[name])
        probability = _merge_values("its probability", first.probability, second.probability)
        return Hypothesis(
            fix=first.fix | second.fix, probability=probability, description=first.description
        )
    if section == "channels":
        raise _MergeConflictError("it is both")
    if first != second and (
        section == "analyses" or encode_canonical(first) != encode_canonical(second)
    ):
        raise _MergeConflictError("it differs")
    return first  # A measurement that both models use counts once.


def _merge_values(label: str, first: Any, second: Any) -> Any:
    """Return whichever value is not None. Two different values are a conflict."""
    if first is not None and second is not None and first != second:
        values = (
            value.model_dump() if hasattr(value, "model_dump") else value
            for value in (first, second)
        )
        raise _MergeConflictError(f"{label} is {' and '.join(map(format_repr, values))}")
    return second if first is None else first


def _merge_parameters(first: Parameter, second: Parameter) -> Parameter:
    _merge_values("the constraint", first.measurement, second.measurement)
    _merge_values("'fixed'", first.fixed, second.fixed)
    starts = (None if math.isnan(item.start) else item.start for item in (first, second))
    _merge_values("the value", *starts)
    keys, merged = ["prior", "group"], {}
    if _has_default_range(first) and _has_default_range(second):
        wider = max(first, second, key=lambda parameter: parameter.range[1])
        merged = {"min": wider.min, "max": wider.max}
    else:
        keys += ["min", "max"]
    for key in keys:
        merged[key] = _merge_values(repr(key), getattr(first, key), getattr(second, key))
    for key in ("value", "constraint", "description"):
        merged[key] = getattr(second, key) if getattr(first, key) is None else getattr(first, key)
    return first.model_copy(update=merged)


def _has_default_range(parameter: Parameter) -> bool:
    lower, upper = parameter.range
    return parameter.constraint == "unit_normal" and -lower == upper >= MIN_DEFAULT_HALF_WIDTH
