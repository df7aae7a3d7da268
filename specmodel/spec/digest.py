"""The digest of a model: SHA-256 of its canonical JSON (RFC 8785).

The canonical model omits default values and fields that affect no result, writes a list
of one item as that item, and writes formulas without white space. A column of events is written
as the SHA-256 of its numbers.
"""

import hashlib
import re
from collections.abc import Collection
from decimal import Decimal
from functools import cache
from typing import Any

from pydantic_core import to_json

from specmodel.errors import UsageError
from specmodel.expressions import normalize_formula
from specmodel.spec.base import FormulaString, Node, memoize_on_node
from specmodel.spec.channels import Sample
from specmodel.spec.events import EventColumn
from specmodel.spec.model import Spec

_NON_MODEL_FIELDS = {"schema_url", "name", "metadata", "analyses", "results"}
_ZERO, _E, _MINUS, _QUOTE = b'0e-"'
_EXPONENT_NOTATION = re.compile(rb"[0-9.]+e[-+]?[0-9]+")


def digest(spec: Spec) -> str:
    """64 hexadecimal digits, the same for every way of writing the same model.

    Args:
        spec: The result of `load`.
    """
    if not isinstance(spec, Spec):
        raise UsageError(f"digest takes the result of specmodel.load, not {type(spec).__name__}")
    return _compute_digest(spec)


@memoize_on_node
def _compute_digest(spec: Spec) -> str:
    return hashlib.sha256(encode_canonical(spec)).hexdigest()


def encode_canonical(value: Any) -> bytes:
    value_type = type(value)
    if value_type is str:
        return to_json(value)
    if value_type is float:
        text = to_json(value)
        return _normalize_numbers(text + b"]")[:-1] if text[-1] == _ZERO or _E in text else text
    if value_type is tuple:
        return _encode_array(value)
    if value_type is Sample:
        return _encode_sample(value)
    if isinstance(value, Node):
        return _encode_node(value)
    if isinstance(value, dict):
        keys = _sort_keys(value)
        return b"{%b}" % b",".join(
            [to_json(key) + b":" + encode_canonical(value[key]) for key in keys]
        )
    if value_type is EventColumn:
        return to_json(value.compute_checksum())
    if value_type is FormulaString:
        return to_json(normalize_formula(value, lambda number: encode_canonical(number).decode()))
    return to_json(value)


def _encode_node(node: Node) -> bytes:
    values = node.__dict__
    if values.get("blind"):
        values = values | {"observed": None}
    members = [
        label + encode_canonical(value)
        for name, label, default in _list_digest_fields(type(node))
        if (value := values[name]) != default
    ]
    return b"{%b}" % b",".join(members)


_encode_sample = memoize_on_node(_encode_node)


@cache
def _list_digest_fields(node_class: type[Node]) -> list[tuple[str, bytes, Any]]:
    skipped = {"description", "read_from"} | (_NON_MODEL_FIELDS if node_class is Spec else set())
    fields = {field.alias or name: (name, field) for name, field in node_class.model_fields.items()}
    return [
        (name, to_json(key) + b":", field.get_default(call_default_factory=True))
        for key in _sort_keys(fields)
        for name, field in [fields[key]]
        if name not in skipped
    ]


def _sort_keys(keys: Collection[str]) -> list[str]:
    is_ascii = all(map(str.isascii, keys))
    return sorted(keys) if is_ascii else sorted(keys, key=lambda key: key.encode("utf-16-be"))


def _encode_array(items: tuple[Any, ...]) -> bytes:
    if len(items) == 1:
        return encode_canonical(items[0])
    if items and type(items[0]) is float and _QUOTE not in (text := to_json(items)):
        return _normalize_numbers(text)
    return b"[%b]" % b",".join(map(encode_canonical, items))


def _normalize_numbers(numbers: bytes) -> bytes:
    """Convert a JSON array from pydantic's number format to ECMAScript's, as RFC 8785 requires."""
    text = (numbers[:-1] + b",").replace(b".0,", b",")
    if _MINUS in text:
        text = text.replace(b"-0,", b"0,")
    if _E in text:
        text = _EXPONENT_NOTATION.sub(_format_ecmascript_number, text)
    return text[:-1] + b"]"


def _format_ecmascript_number(match: re.Match[bytes]) -> bytes:
    number = Decimal(match[0].decode())
    return format(number, "f" if -7 < number.adjusted() < 21 else "e").encode()
