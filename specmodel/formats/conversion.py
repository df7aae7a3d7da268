"""The options and the result of each format's `read` function."""

from collections.abc import Callable, MutableMapping, Set
from dataclasses import dataclass, field
from typing import Any

from specmodel._utils.findings import Finding, JsonPath


@dataclass(frozen=True)
class ReadOptions:
    """The options that select one of the models in a file."""

    measurement: str | None = None
    mass: float | str | None = None
    #: Parts already converted, which the points of a patch set share.
    conversion_cache: MutableMapping[int, Any] = field(default_factory=dict, repr=False)


def get_root_path(path: JsonPath) -> JsonPath:
    return ()


@dataclass(frozen=True)
class Conversion:
    #: The native spec as unvalidated plain data; None if the file cannot be converted.
    data: Any
    #: Format-specific findings, located in the source file.
    findings: list[Finding] = field(default_factory=list)
    #: Maps a path in `data` to a path in the source file or, for a text format, a line number.
    locate: Callable[[JsonPath], JsonPath | int] = get_root_path
    #: False if an invalid part was omitted, so that whole-model checks would be misleading.
    is_complete: bool = True
    #: The native paths from which an invalid part was omitted, where those are known.
    invalid_paths: Set[JsonPath] = frozenset()
    #: The file's measurements other than the converted one.
    other_measurements: tuple[str, ...] = ()
