"""Base classes and field types of the spec's models: strict, finite and immutable."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Strict,
    Tag,
)

from specmodel._utils.findings import MAX_NAME_LENGTH
from specmodel.expressions import FormulaString as FormulaString

# For the aliases below: as `type` statements they would add named definitions to the JSON Schema.
Item = TypeVar("Item")


class Node(BaseModel):
    """An object in a spec."""

    # A slot is neither copied, compared nor pickled, so memoized values cannot become stale.
    __slots__ = ("__memo__",)

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        hide_input_in_errors=True,  # An input may hold blind counts.
    )


def memoize_on_node[NodeType: Node, Value](
    function: Callable[[NodeType], Value],
) -> Callable[[NodeType], Value]:
    """Cache the result of `function` on its node, which the specs of a patch set may share."""

    @wraps(function)
    def get_memoized_value(node: NodeType) -> Value:
        if (memo := getattr(node, "__memo__", None)) is None:
            object.__setattr__(node, "__memo__", memo := {})
        if function not in memo:
            memo[function] = function(node)
        return memo[function]

    return get_memoized_value


class FrozenDict[Value](dict[str, Value]):
    """An immutable dictionary."""

    def _reject_mutation(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a spec is immutable; apply a patch, or load an edited copy of to_dict()")

    __setitem__ = __delitem__ = __ior__ = _reject_mutation
    clear = pop = popitem = setdefault = update = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def _parse_formula_text(text: str) -> str:
    return FormulaString(text)


def _convert_integral_float(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _get_expression_tag(value: Any) -> str:
    return "<formula>" if isinstance(value, str) else "<number>"


def _get_per_bin_tag(value: Any) -> str:
    return "<list>" if isinstance(value, (list, tuple)) else "<one>"


def as_tuple[Item](value: Item | tuple[Item, ...]) -> tuple[Item, ...]:
    """The bins of a `PerBin` field, where a scalar means one bin."""
    return value if isinstance(value, tuple) else (value,)


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Integer = Annotated[int, BeforeValidator(_convert_integral_float)]
FormulaText = Annotated[str, AfterValidator(_parse_formula_text)]
Array = Annotated[tuple[Item, ...], Strict(False)]
Named = Annotated[dict[Name, Item], AfterValidator(FrozenDict)]

# Union tags are in angle brackets, which distinguishes them from keys in an error's location.
Expression = Annotated[
    Annotated[float, Tag("<number>")] | Annotated[FormulaText, Tag("<formula>")],
    Discriminator(_get_expression_tag),
]
PerBin = Annotated[
    Annotated[Item, Tag("<one>")] | Annotated[Array[Item], Field(min_length=1), Tag("<list>")],
    Discriminator(_get_per_bin_tag),
]
