"""JSON Patches (RFC 6902). The patched data share with the original whatever is unchanged."""

import dataclasses
import re
from functools import reduce
from typing import Any, NamedTuple

import jsonpatch
from pydantic_core import PydanticSerializationError, to_json

from specmodel._utils.findings import (
    JsonPath,
    format_count,
    format_pointer,
    format_repr,
    get_value_at_path,
    suggest_remedy,
)
from specmodel.formats.document import MAX_DEPTH, Document, read_document
from specmodel.spec.blinding import find_blind_channels, is_blind_path
from specmodel.validation.pydantic_errors import describe_value

#: Without a limit, forty `copy` operations that each double the model would fill any memory.
MAX_COPIED_BYTES = 2**22

_POINTER = re.compile(rf"(?:/(?:[^/~]|~[01])*+){{0,{MAX_DEPTH}}}")
_INDEX = re.compile("0|[1-9][0-9]{0,15}")
_REQUIRED_KEYS = {
    "add": "value",
    "remove": "path",
    "replace": "value",
    "move": "from",
    "copy": "from",
    "test": "value",
}


def read_patches(patch: Any) -> list[Document]:
    """`patch` is a path or a list of operations, or several of either."""
    is_sequence = isinstance(patch, list | tuple) and not any(
        isinstance(source, dict) for source in patch
    )
    sources = patch if is_sequence else [] if patch is None else [patch]
    return [dataclasses.replace(read_document(source), is_patch=True) for source in sources]


def apply_patches(document: Document, patch: Any) -> Document:
    return reduce(apply_patch, read_patches(patch), document)


def apply_patch(document: Document, patch: Document, operations_path: JsonPath = ()) -> Document:
    """Apply the list of operations at `operations_path` in `patch`."""
    operations = get_value_at_path(patch.data, operations_path)
    if document.data is None:
        document.raise_error(
            "invalid-patch", (), "a patch needs a JSON file; convert this one first."
        )
    if not isinstance(operations, list | tuple):
        hint = (
            " Give a patch set as --patchset."
            if get_value_at_path(operations, ("patches",))
            else ""
        )
        patch.raise_error(
            "invalid-patch", operations_path, f"a patch must be a JSON list of operations.{hint}"
        )
    patcher = _Patcher(document, patch)
    for index, operation in enumerate(operations):
        try:
            patcher.apply_operation(operation, (*operations_path, index))
        except RecursionError, PydanticSerializationError:
            message = f"the patch nests the model deeper than the limit of {MAX_DEPTH}."
            patch.raise_error("too-deep", (*operations_path, index), message)
    problems = document.problems + patch.problems
    return Document(
        document.name, None, patcher.data, document.directory, problems, patcher.trace_origin
    )


class _Step(NamedTuple):
    """An applied operation, with its resolved paths and its own path in the patch."""

    operation: str
    target: JsonPath
    source: JsonPath
    operation_path: JsonPath


class _Patcher:
    def __init__(self, document: Document, patch: Document) -> None:
        self.document, self.patch = document, patch
        self.data = document.data
        self.private_copies: dict[int, Any] = {}
        self.steps: list[_Step] = []
        self.copied_bytes = 0

    def apply_operation(self, operation: Any, path: JsonPath) -> None:
        kind = self.validate_operation(operation, path)
        source: JsonPath = ()
        value = operation.get("value")
        if _REQUIRED_KEYS[kind] == "from":
            source = self.resolve_pointer(operation["from"], (*path, "from"))
            value = get_value_at_path(self.data, source)
        if kind == "move":
            if operation["path"].startswith(operation["from"] + "/"):
                self.patch.raise_error("invalid-patch", path, "a value cannot move into itself.")
            self._run_jsonpatch({"op": "remove", "path": operation["from"]}, path)
        elif kind == "copy":
            self.count_copied_bytes(value, path)
        is_insertion = kind in ("add", "move", "copy")
        target = self.resolve_pointer(operation["path"], (*path, "path"), may_be_new=is_insertion)
        # The library would copy the value deeply, so it inserts only a placeholder.
        tested_value = value if kind == "test" else None
        self._run_jsonpatch(
            {
                "op": "add" if is_insertion else kind,
                "path": operation["path"],
                "value": tested_value,
            },
            path,
        )
        if not target and kind != "test":
            self.data = value
        elif kind not in ("test", "remove"):
            get_value_at_path(self.data, target[:-1])[target[-1]] = value
        self.steps.append(_Step(kind, target, source, path))

    def _run_jsonpatch(self, operation: dict[str, Any], path: JsonPath) -> None:
        try:
            self.data = jsonpatch.apply_patch(self.data, [operation], in_place=True)
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError) as error:
            reason = format_repr(str(error))
            if isinstance(error, jsonpatch.JsonPatchTestFailed):
                is_blind = self.is_blind(tuple(jsonpatch.JsonPointer(operation["path"]).parts))
                expected = "the tested value" if is_blind else describe_value(operation["value"])
                reason = f"the model does not have {expected} there"
            message = f"cannot {operation['op']} {format_repr(operation['path'])}: {reason}."
            self.patch.raise_error("invalid-patch", path, f"{message} Is the patch for this model?")

    def is_blind(self, path: JsonPath) -> bool:
        return is_blind_path(path, find_blind_channels(self.data))

    def count_copied_bytes(self, value: Any, path: JsonPath) -> None:
        """Count the size of `value` against `MAX_COPIED_BYTES`."""
        self.copied_bytes += len(to_json(value, serialize_unknown=True))
        # The value will have two references, so no existing container may be mutated again.
        self.private_copies.clear()
        if self.copied_bytes > MAX_COPIED_BYTES:
            message = f"the patch copies more than the limit of {MAX_COPIED_BYTES:,} bytes"
            self.patch.raise_error("too-large", path, f"{message}; use 'add' instead.")

    def validate_operation(self, operation: Any, path: JsonPath) -> str:
        """Check that `operation` has the required keys, and return its `op`."""
        kind = get_value_at_path(operation, ("op",))
        if not isinstance(kind, str) or kind not in _REQUIRED_KEYS:
            message = f"an operation needs an 'op', and this has {describe_value(kind)}."
            self.patch.raise_error(
                "invalid-patch", (*path, "op"), message + suggest_remedy(str(kind), _REQUIRED_KEYS)
            )
        for key in ("path", _REQUIRED_KEYS[kind]):
            if key not in operation:
                self.patch.raise_error("invalid-patch", path, f"{kind!r} needs the key {key!r}.")
            if key != "value" and not _is_pointer(operation[key]):
                message = (
                    f"{key!r} is {describe_value(operation[key])}, but must be like '/channels/0'."
                )
                self.patch.raise_error("invalid-patch", (*path, key), message)
        return kind

    def resolve_pointer(
        self, json_pointer: str, operation_path: JsonPath, may_be_new: bool = False
    ) -> JsonPath:
        """Convert a JSON pointer to a path, copying the containers along it on write."""
        parts = jsonpatch.JsonPointer(json_pointer).parts
        resolved_path: JsonPath = ()
        container = self.data = self.copy_on_write(self.data)
        for depth, part in enumerate(parts, 1):
            is_new = may_be_new and depth == len(parts)
            key = _parse_key(container, part, is_new)
            if key is None:
                # The length of a blind event list would reveal the event count.
                is_hidden = isinstance(container, list) and self.is_blind(resolved_path)
                message = _describe_missing_key(
                    None if is_hidden else container, resolved_path, part
                )
                self.patch.raise_error("invalid-patch", operation_path, message)
            resolved_path += (key,)
            if depth < len(parts):
                container[key] = container = self.copy_on_write(container[key])
        return resolved_path

    def copy_on_write(self, value: Any) -> Any:
        """Return a shallow copy of the container `value`, unless it is already a copy."""
        if isinstance(value, dict | list | tuple) and id(value) not in self.private_copies:
            value = dict(value) if isinstance(value, dict) else list(value)
            self.private_copies[id(value)] = value
        return value

    def trace_origin(self, path: JsonPath) -> tuple[Document, JsonPath]:
        """Return the document and path that the value at `path` came from."""
        for kind, target, source, operation_path in reversed(self.steps):
            is_inside = path[: len(target)] == target
            if is_inside and kind in ("add", "replace"):
                return self.patch, (*operation_path, "value", *path[len(target) :])
            if is_inside and kind in ("move", "copy"):
                path = source + path[len(target) :]
                continue
            if kind in ("add", "move", "copy"):
                path = _shift_index(path, target, -1)
            if kind in ("remove", "move"):
                path = _shift_index(path, source or target, +1)
        return self.document, path


def _is_pointer(path: Any) -> bool:
    return isinstance(path, str) and bool(_POINTER.fullmatch(path))


def _parse_key(container: Any, part: str, is_new: bool) -> str | int | None:
    if isinstance(container, dict):
        return part if is_new or part in container else None
    if not isinstance(container, list):
        return None
    index = len(container) if part == "-" else int(part) if _INDEX.fullmatch(part) else None
    return index if index is not None and index < len(container) + is_new else None


def _describe_missing_key(container: Any, path: JsonPath, part: str) -> str:
    message = f"the model has nothing at {format_repr(format_pointer((*path, part)))}."
    if isinstance(container, dict):
        return message + suggest_remedy(part, [str(key) for key in container])
    if isinstance(container, list):
        return f"{message} That list has {format_count(len(container), 'item')}, numbered from 0."
    return f"{message} Is the patch for this model?"


def _shift_index(path: JsonPath, item_path: JsonPath, offset: int) -> JsonPath:
    """Add `offset` to the list index in `path` if it is at or after `item_path`."""
    depth = len(item_path) - 1
    if depth < 0 or len(path) <= depth or path[:depth] != item_path[:depth]:
        return path
    index, first = path[depth], item_path[depth]
    if isinstance(index, int) and isinstance(first, int) and index >= first:
        return (*path[:depth], index + offset, *path[depth + 1 :])
    return path
