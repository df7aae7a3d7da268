"""Checks the entries in a spec's 'analyses' against the options that each analysis declares."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import ValidationError

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    create_finding,
    format_repr,
    get_value_at_path,
    suggest_remedy,
)
from specmodel.analyses.registry import ANALYSES, find_analysis
from specmodel.options import RefersTo
from specmodel.validation.checks import names
from specmodel.validation.checks.hypotheses import check_fixed_values
from specmodel.validation.checks.validation_context import ValidationContext
from specmodel.validation.pydantic_errors import convert_validation_error, describe_value


def check_analyses(context: ValidationContext) -> Iterator[Finding]:
    """Yield findings for unknown analyses, invalid options and undeclared names."""
    for name, entry in context.spec.analyses.items():
        path = ("analyses", name)
        if entry.type not in ANALYSES:
            message = (
                "there is no analysis "
                f"{format_repr(entry.type)}.{suggest_remedy(entry.type, ANALYSES)}"
            )
            yield create_finding("unknown-choice", (*path, "type"), message)
            continue
        analysis, raw_options, options = find_analysis(entry.type), entry.options, None
        options_class = analysis.options
        for key in analysis.find_options_forbidden_in_specs(raw_options):
            del raw_options[key]
            message = f"a spec may not set {key!r}; give it with the command instead."
            yield create_finding("unknown-key", (*path, key), message)
        try:
            options = options_class.model_validate(raw_options)
        except ValidationError as error:
            yield from (
                error_detail.to_finding(path)
                for error_detail in convert_validation_error(error, options_class, raw_options)
            )
        for key, field in options_class.model_fields.items():
            if raw_options.get(key) is not None:
                yield from _find_coerced_values(
                    (*path, key), raw_options[key], getattr(options, key, None)
                )
                for part in set(_iter_referenced_kinds([*field.metadata, field.annotation])):
                    yield from _check_references(context, (*path, key), raw_options[key], part)
        needs_poi = (
            "poi" in options_class.model_fields
            and options_class.model_fields["poi"].default is None
        )
        if needs_poi and not (raw_options.get("poi") or context.spec.poi):
            message = "it has no parameter of interest; give 'poi' here or in the spec."
            yield create_finding("absent-poi", path, message, "advice")


def _find_coerced_values(path: JsonPath, raw_value: Any, parsed_value: Any) -> Iterator[Finding]:
    """Report values that validation coerced; only the command line may give numbers as text."""
    if isinstance(raw_value, dict | list):
        for key in raw_value if isinstance(raw_value, dict) else range(len(raw_value)):
            yield from _find_coerced_values(
                (*path, key), raw_value[key], get_value_at_path(parsed_value, (key,))
            )
    elif isinstance(parsed_value, int | float):
        kind = "true or false" if isinstance(parsed_value, bool) else "a number"
        if isinstance(raw_value, str) or isinstance(raw_value, bool) != isinstance(
            parsed_value, bool
        ):
            yield create_finding(
                "wrong-type",
                path,
                f"{path[-1]!r} is {describe_value(raw_value)}, but must be {kind}.",
            )


def _iter_referenced_kinds(annotations: Any) -> Iterator[str]:
    """Yield the kind of model part that each `RefersTo` marker in `annotations` names."""
    for annotation in annotations:
        if isinstance(annotation, RefersTo):
            yield annotation.part
        yield from _iter_referenced_kinds(get_args(annotation))


def _check_references(
    context: ValidationContext, path: JsonPath, value: Any, part: str
) -> Iterator[Finding]:
    """Report each name in `value` that is not a declared `part` of the model."""
    if isinstance(value, dict) and part == "parameter":
        yield from check_fixed_values(
            context, path, {str(key): item for key, item in value.items()}
        )
    elif isinstance(value, dict | list | tuple):
        for index, item in enumerate(value):
            key = item if isinstance(value, dict) else index
            yield from _check_references(context, (*path, key), item, part)
    elif isinstance(value, str) and part.startswith("parameter"):
        yield from names.check_parameter_declared(context, path, value)
    elif isinstance(value, str):
        valid_names = context.spec.hypotheses if part == "hypothesis" else context.spec.channels
        if value not in valid_names and value not in context.repaired_names:
            message = (
                f"there is no {part} {format_repr(value)}.{suggest_remedy(value, valid_names)}"
            )
            yield create_finding("undeclared-name", path, message)
