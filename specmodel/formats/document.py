"""An input file: its text, and its parsed data if it is JSON."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import jiter

from specmodel._utils.file_access import record_input
from specmodel._utils.findings import (
    MAX_FINDINGS,
    Finding,
    JsonPath,
    create_finding,
    format_pointer,
    format_repr,
)
from specmodel._utils.memory import pause_garbage_collection
from specmodel.errors import Problem, SpecError
from specmodel.formats.line_index import JsonLineIndex, iter_duplicate_keys
from specmodel.formats.python_data import convert_to_json_types

MAX_BYTES = 2**30
#: The maximum compression ratio, applied above the next limit. Real patch sets reach about 25.
MAX_EXPANSION = 200
MIN_DECOMPRESSION_LIMIT = 2**25
#: The JSON parser's own limit.
MAX_DEPTH = 200


@dataclass(frozen=True, eq=False)
class Document:
    """`data` is None unless the text is a JSON object or array; `text` is None for Python data."""

    name: str | None
    text: str | None = field(default=None, repr=False)
    data: Any = field(default=None, repr=False)
    directory: Path = Path()
    #: Errors in the text that did not prevent parsing.
    problems: tuple[Problem, ...] = ()
    #: For a patched document: maps a path to the document and path that its value came from.
    origin: Callable[[JsonPath], tuple[Document, JsonPath]] | None = field(default=None, repr=False)
    is_patch: bool = False

    @cached_property
    def lines(self) -> JsonLineIndex:
        return JsonLineIndex(self.text or "")

    def create_problem(self, finding: Finding) -> Problem:
        """Return `finding` as a Problem at its source file and line, tracing patches."""
        code, path, message, level = finding
        severity: Any = "error" if level == "error" else "warning"
        if isinstance(path, int):
            return Problem(code, message, "", severity, self.name, path)
        document, source_path = self, path
        while document.origin:
            document, source_path = document.origin(source_path)
        if document.is_patch and document is not self:
            message += f" A patch wrote this to {format_pointer(path) or 'the model'}."
        is_json = document.text and document.data is not None
        line = document.lines.find_line(source_path) if is_json else None
        return Problem(code, message, format_pointer(source_path), severity, document.name, line)

    def raise_error(self, code: str, path: JsonPath | int, message: str) -> NoReturn:
        raise SpecError([self.create_problem(Finding(code, path, message))])


def read_document(source: Any) -> Document:
    """Read a path, or "-" for standard input; anything else is taken as parsed JSON."""
    if isinstance(source, Document):
        return source
    if not isinstance(source, str | os.PathLike):
        try:
            return Document(None, data=convert_to_json_types(source))
        except RecursionError:
            message = f"the data contain themselves, or nest deeper than the limit of {MAX_DEPTH}."
            Document(None).raise_error("too-deep", (), message)
    unread_document = Document("<stdin>" if source == "-" else os.fsdecode(source))
    try:
        text = _decode_text(
            _decompress_content(_read_bytes(source, unread_document), unread_document),
            unread_document,
        )
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        unread_document.raise_error("unreadable", (), f"cannot read the file: {reason}.")
    document = replace(unread_document, text=text, directory=Path(source).absolute().parent)
    with pause_garbage_collection():
        document = _parse_json(document) if re.match(r"\s*[{\[]", text) else document
    is_native = isinstance(document.data, dict) and "specmodel" in document.data
    record_input(source, "native spec" if is_native else "document")
    return document


def _read_bytes(source: Any, document: Document) -> bytes:
    if source == "-":
        if sys.stdin is None:
            raise OSError("standard input is closed")
        content = _read_with_limit(MAX_BYTES, sys.stdin.buffer)
    elif "\0" in os.fsdecode(source):
        raise OSError("its name holds a null character")
    elif os.path.getsize(source) > MAX_BYTES:
        _raise_too_large(document)
    else:
        with open(source, "rb") as file:
            content = _read_with_limit(MAX_BYTES, file)
    if len(content) > MAX_BYTES:
        _raise_too_large(document)
    return content


def _read_with_limit(limit: int, stream: BinaryIO | gzip.GzipFile) -> bytes:
    """Read to the end or just past `limit`, in chunks: `read_document(limit)` would preallocate."""
    content = io.BytesIO()
    while content.tell() <= limit and (chunk := stream.read(2**18)):
        content.write(chunk)
    return content.getvalue()


def _raise_too_large(document: Document) -> NoReturn:
    limit = f"the file is larger than the limit of {MAX_BYTES:,} bytes"
    document.raise_error(
        "too-large", (), f"{limit}; remove white space, or keep events in a data file."
    )


def _decompress_content(content: bytes, document: Document) -> bytes:
    if content.startswith(b"\x1f\x8b"):
        limit = min(MAX_BYTES, max(MIN_DECOMPRESSION_LIMIT, MAX_EXPANSION * len(content)))
        content = _read_with_limit(limit, gzip.GzipFile(fileobj=io.BytesIO(content)))
        if len(content) > limit:
            message = f"the file unpacks to more than its limit of {limit:,} bytes."
            document.raise_error("too-large", (), f"{message} If you trust it, unpack it first.")
    if content[257:262] == b"ustar" and b"\0" in content[:257]:
        document.raise_error(
            "unknown-format", (), "this is a tar archive; unpack it and name one file."
        )
    return content


def _decode_text(content: bytes, document: Document) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = f"the byte {error.object[error.start]:#x} is not {error.encoding.upper()} text"
        document.raise_error("encoding", line, f"{message}; save the file as UTF-8.")


def _parse_json(document: Document) -> Document:
    content = (document.text or "").encode()
    try:
        return replace(document, data=jiter.from_json(content, catch_duplicate_keys=True))
    except ValueError as error:
        reason = str(error)
    if "duplicate key" in reason:
        try:
            return _add_duplicate_key_problems(replace(document, data=jiter.from_json(content)))
        except ValueError as error:
            reason = str(error)
    line = int(line_match[1]) if (line_match := re.search(r"line (\d+)", reason)) else 1
    if "recursion limit" in reason:
        document.raise_error(
            "too-deep", line, f"the JSON nests deeper than the limit of {MAX_DEPTH}."
        )
    remedy = "JSON takes double quotes and decimal points, and no comments or trailing commas."
    document.raise_error("invalid-json", line, f"this is not valid JSON: {reason}. {remedy}")


def _add_duplicate_key_problems(document: Document) -> Document:
    problems = []
    for path, line in islice(iter_duplicate_keys(document.text or ""), MAX_FINDINGS):
        message = f"the key {format_repr(path[-1])} appears twice; remove or rename one."
        message = create_finding("duplicate-key", path, message, data=document.data).message
        problems.append(
            Problem("duplicate-key", message, format_pointer(path), "error", document.name, line)
        )
    return replace(document, problems=tuple(problems))
