"""The options that every analysis shares, and the types and parser of all options.

An option is declared once, as a field. The field gives its keyword, its flag and its spec entry.
Type checkers see a default only in the forms `= VALUE` and `Field(default=VALUE)`. Jedi sees
inherited fields only through single inheritance.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import CoreSchema

from specmodel.errors import UsageError, suggest_name

ONE_SIGMA = 0.6826894921370859


class RefersTo:
    """Marks an option whose value, items or keys are names of model parts, for validation."""

    def __init__(
        self, part: Literal["parameter", "parameter range", "hypothesis", "channel"]
    ) -> None:
        self.part = part


class StoredAs:
    """Marks an option that is validated as `stored_type`. Its annotation is what callers pass."""

    def __init__(self, stored_type: Any) -> None:
        self.stored_type = stored_type

    def __get_pydantic_core_schema__(self, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return handler(self.stored_type)


def get_stored_type(field: FieldInfo) -> Any:
    """Return the type of an option's value after validation."""
    markers = (item for item in field.metadata if isinstance(item, StoredAs))
    return next((marker.stored_type for marker in markers), field.annotation)


# Not `Sequence[str]`, which a single string would satisfy.
Names = Annotated[list[str] | tuple[str, ...], StoredAs(tuple[str, ...])]
#: A single name or a list of names.
OneOrMoreNames = Annotated[
    str | Sequence[str],
    StoredAs(tuple[str, ...]),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]
ParameterName = Annotated[str, RefersTo("parameter")]
ParameterNames = Annotated[Names, RefersTo("parameter")]
OneOrMoreParameters = Annotated[OneOrMoreNames, RefersTo("parameter")]
ParameterValues = Annotated[Mapping[str, float], StoredAs(dict[str, float]), RefersTo("parameter")]
Ranges = Annotated[Mapping[str, Sequence[float]], StoredAs(dict[str, tuple[float, float]])]
ParameterRanges = Annotated[Ranges, RefersTo("parameter range")]
HypothesisName = Annotated[str, RefersTo("hypothesis")]
ChannelNames = Annotated[Names, RefersTo("channel")]
Probability = Annotated[float, Field(gt=0, lt=1)]
Poi = Annotated[
    ParameterName | None,
    Field(description="The parameter of interest; by default the model's first."),
]
OutputPath = Annotated[str | PathLike[str] | None, StoredAs(Path | None), SkipJsonSchema()]


class Options(BaseModel):
    """Options of every analysis. A field with `exclude=True` never changes a result."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    fix: ParameterValues = Field(default_factory=dict, description="Fix a parameter at a value.")
    range: ParameterRanges = Field(
        default_factory=dict, description="Give a parameter another range, as NAME=LOW,HIGH."
    )
    mask: ChannelNames = Field(default=(), description="Leave a channel out of the likelihood.")
    asimov: bool = Field(
        default=False, description="Use Asimov data in place of the observed data."
    )
    at: ParameterValues = Field(
        default_factory=dict, description="True value of a parameter, for Asimov data and toys."
    )
    minimizer: Literal["newton", "minuit"] = Field(default="newton", description="The minimiser.")
    search: Literal["global", "local"] = Field(
        default="global",
        description="Search for the global minimum, or minimise once from the start values.",
    )
    workers: int | None = Field(
        default=None,
        ge=1,
        le=4096,
        exclude=True,
        description="Maximum number of threads; by default one for each core.",
    )


class PoiOptions(Options):
    """Options of an analysis of one parameter of interest."""

    poi: Poi = None


def parse_options[Parsed: BaseModel](
    function_name: str, options_class: type[Parsed], keywords: Mapping[str, Any]
) -> Parsed:
    """Validate `keywords`, or raise a UsageError with one line for each invalid option."""
    try:
        return options_class(**keywords)
    except ValidationError as error:
        raise create_usage_error(function_name, options_class, error) from None


def create_usage_error(
    function_name: str, options_class: type[BaseModel], error: ValidationError
) -> UsageError:
    lines = (_format_error(function_name, options_class, entry) for entry in error.errors())
    return UsageError("\n".join(lines))


def _format_error(function_name: str, options_class: type[BaseModel], error: Any) -> str:
    name = str(error["loc"][0]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        fields = options_class.model_fields
        remedy = suggest_name(name, fields) or f" Its options are {', '.join(fields)}."
        return f"{function_name} has no option {name!r}.{remedy}"
    if error["type"] == "missing":
        return f"{function_name} needs the option {name!r}."
    value_text = f" option {name!r} is {error['input']!r}:" if name else ""
    is_percentage = error.get("ctx") == {"lt": 1} and 1 < float(error["input"]) < 100
    remedy = f" For a percentage, give {float(error['input']) / 100:g}." if is_percentage else ""
    return f"{function_name}:{value_text} {error['msg'].removeprefix('Value error, ')}.{remedy}"
