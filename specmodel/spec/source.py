"""The origin of a spec. It affects neither equality nor the digest."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from specmodel._utils.file_access import InputFile
from specmodel._utils.findings import format_pointer
from specmodel.errors import Problem


class ImpossibleCount(NamedTuple):
    """Events in a bin that can only expect zero: an error unless the channel is masked."""

    channel: str
    bin_index: int
    problem: Problem


@dataclass(frozen=True)
class SourceInfo:
    #: The file as the user named it, if there was one.
    file: str | None = field(default=None, compare=False)
    #: Data files are named relative to this directory.
    directory: Path = field(default=Path(), compare=False)
    #: Warnings that affect numerical results, which every result repeats.
    warnings: tuple[str, ...] = field(default=(), compare=False)
    #: Pointers by (parameter, key), where the file is not laid out as a native spec.
    pointers: Mapping[tuple[str, str], str] | None = field(default=None, compare=False, repr=False)
    #: Errors that an analysis raises if it uses these counts.
    impossible_counts: tuple[ImpossibleCount, ...] = field(default=(), compare=False, repr=False)
    #: Every file that was read for the spec, or that it names.
    inputs: tuple[InputFile, ...] = field(default=(), compare=False, repr=False)
    #: The results whose values were not loaded, since they may reveal blind counts.
    withheld_results: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def get_pointer(self, parameter: str, key: str) -> str:
        """The JSON pointer to `fixed`, `value`, `min` or `max` in the file; empty if unknown."""
        if self.pointers is None:
            return format_pointer(("parameters", parameter, key))
        return self.pointers.get((parameter, key), "")
