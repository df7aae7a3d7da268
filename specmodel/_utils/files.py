"""Atomic file writes, and human-readable JSON formatting."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from specmodel.errors import SpecmodelError

LINE_WIDTH = 100
INDENT = "  "

_encode_compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace the file at `path` atomically: a failure or an interrupt leaves it unchanged."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # A device or a pipe must not be replaced.
        else:
            _replace_file(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise SpecmodelError(f"cannot write {os.fspath(path)}: {error.strerror}.") from None


def _replace_file(target: Path, data: bytes) -> None:
    temporary_path = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.part")
    try:
        with open(temporary_path, "xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


def format_json(data: Any) -> str:
    """Format `data` as strict JSON in insertion order, with small flat containers on one line."""
    return _format_value(data, "", 0) + "\n"


def _format_value(value: Any, indent: str, column: int) -> str:
    """Format `value`, which starts at `column` of a line that is indented by `indent`."""
    if not _is_nested(value) or not value:
        return _encode_compact(_convert_whole_float(value))
    item_indent = indent + INDENT
    if isinstance(value, Mapping):
        opening, closing = "{}"
        keys = [f"{_encode_compact(str(key))}: " for key in value]
        items = [
            key + _format_value(item, item_indent, len(item_indent + key))
            for key, item in zip(keys, value.values(), strict=True)
        ]
        is_flat = not any(isinstance(item, Mapping) and item for item in value.values())
    else:
        opening, closing = "[]"
        is_flat = not any(map(_is_nested, value))
        if is_flat and not any(isinstance(item, str) for item in value):
            items = _wrap_numbers(
                _encode_compact(list(map(_convert_whole_float, value)))[1:-1],
                LINE_WIDTH - len(item_indent) - 1,
            )
        else:
            items = [_format_value(item, item_indent, len(item_indent)) for item in value]
    if is_flat and column + sum(len(item) + 2 for item in items) < LINE_WIDTH:
        return opening + ", ".join(items) + closing
    return f"{opening}\n{item_indent}" + f",\n{item_indent}".join(items) + f"\n{indent}{closing}"


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | Mapping)


def _convert_whole_float(value: Any) -> Any:
    """Convert an integral float to int, so that 25.0 is written as 25."""
    is_integer = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return int(value) if is_integer else value


def _wrap_numbers(numbers: str, width: int) -> list[str]:
    """Split comma-separated `numbers` into lines of at most `width` characters."""
    lines, start, width = [], 0, max(width, 40)
    while len(numbers) - start > width:
        end = numbers.rfind(", ", start, start + width + 2)
        if end < 0:
            break
        lines.append(numbers[start:end])
        start = end + 2
    return [*lines, numbers[start:]]
