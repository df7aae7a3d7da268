"""Validates model files against a user's JSON Schema. Nothing is fetched."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import jsonschema
from referencing.exceptions import Unresolvable

from specmodel._utils.findings import (
    MAX_FINDINGS,
    Finding,
    create_finding,
    format_repr,
    get_value_at_path,
)
from specmodel.errors import Problem, SpecError
from specmodel.formats.document import Document, read_document
from specmodel.loading.pipeline import LoadResult
from specmodel.loading.schema_references import create_registry
from specmodel.spec.blinding import (
    WITHHELD_MESSAGE,
    find_blind_channels,
    is_blind_path,
    strip_event_index,
)
from specmodel.validation.pydantic_errors import describe_value


class UserSchema:
    def __init__(self, schema: Any) -> None:
        self.file = read_document(schema)
        validator_class = _check_schema(self.file, jsonschema.Draft202012Validator)

        def read_referenced_schema(path: Path) -> Any:
            _check_schema(document := read_document(path), validator_class)
            return document.data

        # The default registry would fetch references from the network.
        uri, registry = create_registry(self.file.data, self.file.directory, read_referenced_schema)
        self.validator = validator_class({"$ref": uri}, registry=registry)

    def find_problems(self, model: LoadResult) -> list[Problem]:
        """Validate the JSON of `model` or, for a text format, its native spec."""
        document = model.document
        data = model.spec.to_dict() if document.data is None and model.spec else document.data
        if data is None:
            return []
        try:
            errors = list(islice(self.validator.iter_errors(data), MAX_FINDINGS))
        except Unresolvable as error:
            cause: BaseException | None = error
            while cause := cause and cause.__cause__:
                if isinstance(cause, SpecError):  # A referenced file is invalid.
                    return list(cause.problems)
            return self._report_unusable(
                f"it refers to {format_repr(error.ref)}, which is neither one of its parts nor a "
                "file at a path relative to it; nothing is fetched"
            )
        except (RecursionError, re.error, OverflowError, ValueError) as error:
            return self._report_unusable(f"it cannot be applied: {_format_error(error)}")
        problems, blind_channels = [], find_blind_channels(data)
        for violation in errors:
            description = get_value_at_path(violation.schema, ("description",))
            message = f"{_format_error(violation)}, against {self.file.name or 'the schema'}."
            path = tuple(violation.absolute_path)
            if is_blind_path(path, blind_channels):
                path = strip_event_index(path)
                rule = f"{format_repr(violation.validator)} of {self.file.name or 'the schema'}"
                message = f"this violates the rule {rule}. {WITHHELD_MESSAGE}"
            message += f" {description}" if isinstance(description, str) else ""
            finding = create_finding("schema", path, message, data=data)
            problems.append(document.create_problem(finding))
        return problems

    def _report_unusable(self, reason: str) -> list[Problem]:
        return [
            self.file.create_problem(
                Finding("invalid-schema", (), f"the schema is unusable: {reason}.")
            )
        ]


def _check_schema(document: Document, default_class: Any) -> Any:
    """Return the validator class of a JSON Schema's dialect, or raise SpecError if invalid."""
    if document.problems:
        raise SpecError(document.problems)
    data = document.data
    if not isinstance(data, dict) or not isinstance(data.get("$schema", ""), str):
        document.raise_error("invalid-schema", (), "a schema must be a JSON Schema object.")
    validator_class = jsonschema.validators.validator_for(data, default_class)
    try:
        validator_class.check_schema(data)
    except (jsonschema.SchemaError, RecursionError) as error:
        path = tuple(getattr(error, "absolute_path", ()))
        document.raise_error(
            "invalid-schema", path, f"this is not a JSON Schema: {_format_error(error)}."
        )
    return validator_class


def _format_error(error: Exception) -> str:
    """Return the message of `error`, abbreviating the value that jsonschema embeds in it."""
    message = getattr(error, "message", str(error))
    if isinstance(instance := getattr(error, "instance", None), dict | list):
        message = message.replace(repr(instance), describe_value(instance))
    return message if len(message) <= 300 else message[:297] + "..."
