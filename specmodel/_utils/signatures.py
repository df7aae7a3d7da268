"""Builds the signature and the docstring of a function whose keywords are a model's fields."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

DOCSTRING_WIDTH = 88


def declare_keywords(function: Callable[..., Any], fields: Mapping[str, FieldInfo]) -> None:
    """Replace the variadic parameters of `function` with `fields`, for `inspect` and `help`.

    The descriptions are appended to the docstring, which must end with its `Args:` section.
    """
    signature = inspect.signature(function)
    parameters = [
        parameter
        for parameter in signature.parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    lines = [inspect.cleandoc(function.__doc__ or "")]
    for name, field in fields.items():
        default = field.get_default(call_default_factory=True)
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.is_required() else default,
                annotation=_strip_metadata(field.annotation),
            )
        )
        lines += textwrap.wrap(
            f"{name}: {field.description or ''}",
            DOCSTRING_WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
    function.__doc__ = "\n".join(lines)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    function.__annotations__["return"] = signature.return_annotation
    function.__dict__["__signature__"] = signature.replace(parameters=parameters)


def _strip_metadata(annotation: Any) -> Any:
    """Return `annotation` without any `Annotated` wrapper, at any depth."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _strip_metadata(arguments[0])
    if origin in (Union, Mapping, dict, list, tuple):
        return origin[tuple(map(_strip_metadata, arguments))]
    return annotation
