"""Converts a caller's NumPy arrays, NumPy scalars and tuples to the types of parsed JSON."""

import gc
from typing import Any

_JSON_TYPES = frozenset({dict, list, str, int, float, bool, type(None)})
#: Deeper than any model, and small enough to end the scan of data that contain themselves.
_MAX_SCANNED_DEPTH = 16


def convert_to_json_types(data: Any) -> Any:
    """Return `data` with lists and Python scalars. Other types are left for validation to report.

    Raises:
        RecursionError: `data` contains itself.
    """
    return data if _has_only_json_types(data) else _convert_value(data)


def _has_only_json_types(data: Any) -> bool:
    """Scan one level at a time, without a Python loop over the items."""
    level = [data]
    for _ in range(_MAX_SCANNED_DEPTH):
        if not _JSON_TYPES.issuperset(map(type, level)):
            return False
        if not (level := gc.get_referents(*level)):
            return True
    return False


def _convert_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {_convert_key(key): _convert_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_value(item) for item in value]
    if not (hasattr(value, "dtype") and hasattr(value, "tolist")):
        return value
    match getattr(value.dtype, "kind", None):
        case "f":  # `tolist` alone would keep a long double.
            return value.astype(float, copy=False).tolist()
        case "b" | "i" | "u" | "U" | "T":
            return value.tolist()
        case "O":
            return _convert_value(value.tolist())
    return value


def _convert_key(key: Any) -> Any:
    return key if isinstance(key, tuple) else _convert_value(key)
