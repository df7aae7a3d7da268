"""Maps JSON paths to line numbers in well-formed JSON text, scanning only on demand."""

import bisect
import json
import re
import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any

from specmodel._utils.findings import JsonPath

_SEPARATORS = re.compile(r"[\s,:]*")
_STRUCTURE = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"(\s*:)?|[{}\[\]]')
# Skipping a value needs none of its numbers.
_decode_value = json.JSONDecoder(parse_float=len, parse_int=len, object_pairs_hook=len).raw_decode

# The points of a patch set may fail in several threads at once.
_SCAN_LOCK = threading.Lock()

_Members = Iterator[tuple[str | int, int]]


class JsonLineIndex:
    def __init__(self, text: str) -> None:
        self.text = text
        self.scanned_containers: dict[int, tuple[dict[str | int, int], _Members]] = {}

    @cached_property
    def newline_offsets(self) -> list[int]:
        return [
            match.start() for match in re.finditer("\n" if "\n" in self.text else "\r", self.text)
        ]

    def get_line_at_offset(self, offset: int) -> int:
        return bisect.bisect_left(self.newline_offsets, offset) + 1

    def find_line(self, path: JsonPath) -> int:
        """Return the line of the value at `path` or, if absent, of its nearest ancestor."""
        offset = self.skip_separators(0)
        if not self.newline_offsets or self.newline_offsets[0] >= len(self.text) - 2:
            return 1
        with _SCAN_LOCK:
            for key in path:
                if (
                    self.text[offset] not in "{["
                    or (member_offset := self.find_member_offset(offset, key)) is None
                ):
                    break
                offset = member_offset
        return self.get_line_at_offset(offset)

    def find_member_offset(self, start: int, key: str | int) -> int | None:
        """Return the offset of member `key` of the container at `start`, scanning lazily."""
        offsets, remaining_members = self.scanned_containers.setdefault(
            start, ({}, self.iter_members(start))
        )
        while key not in offsets and (entry := next(remaining_members, None)):
            offsets[entry[0]] = entry[1]
        return offsets.get(key)

    def iter_members(self, start: int) -> _Members:
        offset = start + 1
        for index in count():
            key: Any = index
            offset = self.skip_separators(offset)
            if self.text[offset] in "}]":
                return
            if self.text[start] == "{":
                key, offset = _decode_value(self.text, offset)
                offset = self.skip_separators(offset)
            yield key, offset
            offset = _decode_value(self.text, offset)[1]

    def skip_separators(self, offset: int) -> int:
        return _SEPARATORS.match(self.text, offset).end()  # type: ignore[union-attr]


def iter_duplicate_keys(text: str) -> Iterator[tuple[JsonPath, int]]:
    """Yield the path and line of each key that is repeated within an object."""
    lines = JsonLineIndex(text)
    path: list[Any] = []
    seen: list[set[str] | None] = []
    end = 0
    for token in _STRUCTURE.finditer(text):
        if seen and seen[-1] is None:
            path[-1] += text.count(",", end, token.start())
        end = token.end()
        if token[0] in "{[":
            path.append(0)
            seen.append(set() if token[0] == "{" else None)
        elif token[0] in "}]":
            del path[-1], seen[-1]
        elif token[1] and (keys := seen[-1]) is not None:
            path[-1] = _decode_value(text, token.start())[0]
            if path[-1] in keys:
                yield tuple(path), lines.get_line_at_offset(token.start())
            keys.add(path[-1])
