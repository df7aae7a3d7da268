"""A JSON value of an HS3 file together with its path, for error messages."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from specmodel._utils.findings import Finding, JsonPath, format_count, format_repr

_TYPE_DESCRIPTIONS = {dict: "an object", list: "a list", str: "text", bool: "true or false"}


class Hs3Error(Exception):
    """An error in an HS3 file that stops the conversion."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True)
class JsonNode:
    """A JSON value with type-checked accessors. `value` is None if the key is absent."""

    value: Any
    path: JsonPath
    #: The name of the nearest enclosing object that has one.
    owner_name: str | None = None

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> JsonNode:
        fields = self._require_type(dict) if self else {}
        name = fields.get("name")
        return JsonNode(
            fields.get(key), (*self.path, key), name if isinstance(name, str) else self.owner_name
        )

    def __iter__(self) -> Iterator[JsonNode]:
        items = enumerate(self._require_type(list) if self else ())
        return (JsonNode(item, (*self.path, index), self.owner_name) for index, item in items)

    def as_list(self) -> list[JsonNode]:
        """Return the items of a list; a scalar counts as a list of one."""
        return list(self) if isinstance(self.value, list | None) else [self]

    def keys(self) -> list[str]:
        return list(self._require_type(dict) if self else ())

    def raise_error(self, message: str, code: str = "wrong-type") -> NoReturn:
        object_name = self.value.get("name") if isinstance(self.value, dict) else None
        owner = object_name if isinstance(object_name, str) else self.owner_name
        raise Hs3Error(
            Finding(code, self.path, f"{format_repr(owner)}: {message}" if owner else message)
        )

    def raise_unsupported(self, feature: str) -> NoReturn:
        self.raise_error(f"{feature} cannot be converted.", "unsupported")

    def _require_type(self, *expected_types: type) -> Any:
        if type(self.value) not in expected_types:
            key = next((key for key in reversed(self.path) if isinstance(key, str)), "file")
            if not self:
                self.raise_error(f"{key!r} is missing; add it.", "missing-key")
            self.raise_error(
                f"{key!r} holds {format_repr(self.value, 40)}; give "
                f"{_TYPE_DESCRIPTIONS.get(expected_types[0], 'a number')}."
            )
        return self.value

    @property
    def text(self) -> str:
        return self._require_type(str)

    @property
    def number(self) -> float:
        if not abs(value := self._require_type(float, int)) <= sys.float_info.max:
            self.raise_error(
                f"{format_repr(value, 40)} is not a finite number; correct it.", "not-finite"
            )
        return float(value)

    @property
    def is_true(self) -> bool:
        return bool(self) and bool(self._require_type(bool, int))

    @property
    def name(self) -> str:
        return self["name"].text

    @property
    def type(self) -> str:
        return self["type"].text

    def read_numbers(self, length: int | None = None) -> list[float]:
        """Return a list of finite numbers, which must have `length` items if that is given."""
        values = self._require_type(list)
        if length not in (None, len(values)):
            self.raise_error(
                f"expected {format_count(length or 0, 'value')}, not {len(values)}.", "wrong-length"
            )
        if all(type(item) is float and item - item == 0 for item in values):
            return list(values)
        return [item.number for item in self]

    def read_edges(self, max_bin_count: int = 0) -> list[float]:
        """Return the bin edges of an axis. `max_bin_count` limits `nbins`, to bound memory."""
        if self["edges"]:
            if len(edges := self["edges"].read_numbers()) < 2:
                self["edges"].raise_error("an axis needs two edges or more.", "wrong-length")
            return edges
        low, high, bin_count = (self[key].number for key in ("min", "max", "nbins"))
        if not (1 <= bin_count <= max_bin_count and bin_count.is_integer()):
            self["nbins"].raise_error(
                f"give a whole number of bins, up to the {max_bin_count:,} given.", "out-of-range"
            )
        return [low + (high - low) * index / bin_count for index in range(int(bin_count))] + [high]
