"""The values in a result's JSON data, addressed by the keys that lead to them."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from specmodel._utils.findings import format_pointer


def is_number(value: Any) -> bool:
    """Return True for an int or a float, other than a bool, that fits a finite float."""
    is_numeric = isinstance(value, int | float) and not isinstance(value, bool)
    return is_numeric and abs(value) <= sys.float_info.max


def format_path(keys: Iterable[Any]) -> str:
    """Return the keys as a JSON pointer without its leading slash."""
    return format_pointer(tuple(keys))[1:]


def flatten_array(value: Any) -> Iterator[Any]:
    """Yield the scalars in nested lists, or `value` itself if it is not a list."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from flatten_array(item)
    else:
        yield value


def get_children(value: Any) -> Mapping[str, Any] | None:
    """Return an object, or a list of objects by index; None for a scalar or an array."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, Mapping) else None


def flatten_result(data: Mapping[str, Any], keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return every scalar and array in `data`, by path."""
    values = {}
    for key, value in data.items():
        if (children := get_children(value)) is None:
            values[format_path((*keys, key))] = value
        else:
            values |= flatten_result(children, (*keys, key))
    return values
