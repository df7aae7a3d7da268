"""Converts pydantic's errors to findings, each with a JSON path and a remedy."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args, get_type_hints, is_typeddict

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from specmodel._utils.findings import (
    MAX_FINDINGS,
    Finding,
    JsonPath,
    create_finding,
    format_number,
    format_repr,
    get_value_at_path,
    suggest_remedy,
)
from specmodel.errors import suggest_name

_TYPE_DESCRIPTIONS = {
    "float": "a number",
    "int": "a whole number",
    "string": "text in quotes",
    "bool": "true or false",
    "none": "null",
    "list": "a list",
    "tuple": "a list",
    "dict": "an object",
    "model": "an object",
}
_LIMIT_DESCRIPTIONS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


class StructuralProblem(NamedTuple):
    """A validation error. For an unknown key, `intended_key` is the known key that it resembles."""

    code: str
    path: JsonPath
    message: str
    intended_key: str | None = None

    def to_finding(self, parent_path: JsonPath = (), data: Any = None) -> Finding:
        return create_finding(self.code, parent_path + self.path, self.message, data=data)


def convert_validation_error(
    error: ValidationError, model: Any, data: Any
) -> list[StructuralProblem]:
    """Convert the `error` that was raised when validating `data` as `model`."""
    details = error.errors(include_url=False)[:MAX_FINDINGS]
    problems = [_convert_error_details(detail, model, data) for detail in details]
    explained_by_typo = {
        (problem.path[:-1], _format_missing_key(problem.intended_key))
        for problem in problems
        if problem.intended_key
    }
    return [
        problem for problem in problems if (problem.path, problem.message) not in explained_by_typo
    ]


def _convert_error_details(detail: ErrorDetails, model: Any, data: Any) -> StructuralProblem:
    error_type, location = detail["type"], detail["loc"]
    context = detail.get("ctx", {})
    path = _strip_union_tags(location, data)
    if error_type == "missing":
        return StructuralProblem("missing-key", path, _format_missing_key(location[-1]))
    if error_type == "extra_forbidden":
        key, allowed = str(location[-1]), _list_allowed_keys(model, location[:-1])
        absent = [name for name in allowed if name not in get_value_at_path(data, path[:-1])]
        intended_key = next(
            (name for name in absent if repr(name) in suggest_name(key[:99], absent)), None
        )
        remedy = suggest_remedy(key, absent if intended_key else allowed)
        return StructuralProblem(
            "unknown-key", path, f"{format_repr(key)} is not a known key.{remedy}", intended_key
        )
    if error_type == "union_tag_not_found" and isinstance(detail["input"], dict):
        similar_keys = [
            key for key in map(str, detail["input"]) if suggest_name(key[:99], ["type"])
        ]
        hint = f" Is {format_repr(similar_keys[0])} meant to be 'type'?" if similar_keys else ""
        return StructuralProblem("missing-key", path, _format_missing_key("type") + hint)
    if error_type in ("union_tag_invalid", "literal_error"):
        path += ("type",) * (error_type == "union_tag_invalid")
        value = get_value_at_path(data, path)
        allowed = re.findall("'(.*?)'", context.get("expected_tags") or context["expected"])
        text = value if isinstance(value, str) else describe_value(value)
        message = (
            f"{_describe_subject(path)} cannot be {format_repr(text)}."
            f"{suggest_remedy(text, allowed)}"
        )
        return StructuralProblem("unknown-choice", path, message)
    if location[-1:] == ("[key]",):
        return StructuralProblem(
            "invalid-name", path, f"this name is not valid: {_lowercase_first(detail['msg'])}."
        )
    if error_type == "value_error":
        code = (
            "invalid-formula" if "Formula" in type(context["error"]).__name__ else "invalid-value"
        )
        text = str(context["error"])
        return StructuralProblem(code, path, text if text.endswith((".", "?")) else f"{text}.")
    code, rule = _describe_rule(error_type, context) or (
        "invalid-value",
        f"{_lowercase_first(detail['msg'])}",
    )
    return StructuralProblem(
        code, path, f"{_describe_subject(path)} is {describe_value(detail['input'])}, but {rule}."
    )


def _describe_rule(error_type: str, context: dict[str, Any]) -> tuple[str, str] | None:
    if error_type == "finite_number":
        return "not-finite", "must be a finite number"
    if error_type == "union_tag_not_found":
        return "wrong-type", "must be an object"
    if error_type.partition("_")[0] in _TYPE_DESCRIPTIONS and error_type.endswith(
        ("_type", "_required", "_from_float")
    ):
        return "wrong-type", f"must be {_TYPE_DESCRIPTIONS[error_type.partition('_')[0]]}"
    if error_type == "too_short":
        return "wrong-length", f"must hold at least {context['min_length']}"
    if error_type == "too_long":
        return "wrong-length", f"must hold at most {context['max_length']}"
    for key, relation in _LIMIT_DESCRIPTIONS.items():
        if key in context:
            is_sign_rule = (key, context[key]) == ("ge", 0)
            rule = (
                "cannot be negative"
                if is_sign_rule
                else f"must be {relation} {format_number(context[key])}"
            )
            return "out-of-range", rule
    return None


def _format_missing_key(key: Any) -> str:
    return f"the key {key!r} is missing; add it."


def _lowercase_first(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def _describe_subject(path: JsonPath) -> str:
    if not path:
        return "this"
    if isinstance(path[-1], int):
        return f"item {path[-1]} of {_describe_subject(path[:-1])}"
    return format_repr(path[-1])


def describe_value(value: Any) -> str:
    """Describe `value` for a message: a scalar as JSON, and a container by its type."""
    if isinstance(value, list | tuple | dict) and value:
        return "an object" if isinstance(value, dict) else f"a list of {len(value):,}"
    if isinstance(value, int) and abs(value) > 1e300:
        return "too large"
    if isinstance(value, str):
        return f"the text {format_repr(value)}"
    try:
        return json.dumps(value)
    except TypeError:
        return f"a Python {type(value).__name__}"


def _strip_union_tags(location: JsonPath, data: Any) -> JsonPath:
    """Remove the union tags from pydantic's `location`, by comparing it with `data`."""
    path: list[str | int] = []
    has_seen_tag = False
    for index, key in enumerate(location, 1):
        if isinstance(data, dict):
            is_tag = (
                not has_seen_tag
                and index < len(location)
                and get_value_at_path(data, ("type",)) == key
            )
            is_data_key = key in data and not is_tag
            has_seen_tag |= is_tag
        else:
            is_data_key = (
                isinstance(data, list | tuple) and isinstance(key, int) and key < len(data)
            )
        if is_data_key:
            path.append(key)
            data, has_seen_tag = data[key], False
    return tuple(path)


def _list_allowed_keys(model: Any, location: JsonPath) -> list[str]:
    """The keys that `model` allows in the object at `location`."""
    candidates = list(_iter_object_fields(model))
    for key in location:
        tagged = [fields for fields in candidates if key in get_args(fields.get("type"))]
        nested = [
            part for fields in candidates for part in _iter_object_fields(fields.get(str(key)))
        ]
        candidates = tagged or nested or candidates
    return list(dict.fromkeys(key for fields in candidates for key in fields))


def _iter_object_fields(annotation: Any) -> Iterator[dict[str, Any]]:
    """The fields of each kind of object that an annotation admits, in any container."""
    if is_typeddict(annotation):
        yield get_type_hints(annotation)
    elif arguments := get_args(annotation):
        for argument in arguments:
            yield from _iter_object_fields(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield {f.alias or name: f.annotation for name, f in annotation.model_fields.items()}
