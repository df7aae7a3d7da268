"""Records the files that a job reads, to protect them from its outputs and its outputs from them.

No output may replace an input or another output. A job that copies data into an output refuses an
external data file: one outside the spec's directory, the working directory and every data root.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Literal

from specmodel.errors import UsageError

FilePath = str | os.PathLike[str]
DataRoot = FilePath | Iterable[FilePath] | None
#: A `document` is any other file that is parsed: a datacard, a workspace, a patch, a schema.
#: `data` are events or templates. `blind data` are named by a spec, and never opened.
Role = Literal["native spec", "document", "data", "blind data"]

#: The options of an analysis that name a file to write.
OUTPUT_OPTIONS = ("checkpoint", "save_draws")
#: Replaces a reader's error about an external file, which could quote its content.
EXTERNAL_FILE_ERROR = (
    "it is missing or does not hold what the model needs. It is outside the spec's directory and "
    "the working directory, so the details are withheld; allow it with --data-root DIR to see them."
)


@dataclass(frozen=True)
class InputFile:
    #: Absolute, with symbolic links resolved.
    path: str
    #: As the user or the spec wrote it.
    name: str
    role: Role
    is_external: bool = False


@dataclass(frozen=True)
class _Scope:
    outputs: tuple[FilePath, ...] = ()
    data_roots: tuple[str, ...] = ()
    copies_data: bool = False
    #: One list for each enclosing `track_files` block.
    input_lists: tuple[list[InputFile], ...] = ()


_current_scope = ContextVar("file_access_scope", default=_Scope())  # noqa: B039


@contextmanager
def track_files(
    *,
    outputs: Iterable[FilePath | None] = (),
    data_root: DataRoot = None,
    copies_data: bool = False,
) -> Iterator[list[InputFile]]:
    """Yield the list of files that are read in the block. Nested blocks inherit the arguments.

    Recording one of `outputs` as an input, or with `copies_data` an external data file, raises
    UsageError.
    """
    outer = _current_scope.get()
    output_paths = tuple(path for path in outputs if path is not None)
    check_outputs(output_paths, ())
    inputs: list[InputFile] = []
    scope = _Scope(
        outer.outputs + output_paths,
        outer.data_roots + _resolve_data_roots(data_root),
        outer.copies_data or copies_data,
        (*outer.input_lists, inputs),
    )
    token = _current_scope.set(scope)
    try:
        yield inputs
    finally:
        _current_scope.reset(token)


def get_recorded_inputs() -> tuple[InputFile, ...]:
    """The files read so far in the innermost `track_files` block."""
    input_lists = _current_scope.get().input_lists
    return tuple(input_lists[-1]) if input_lists else ()


def record_inputs(inputs: Iterable[InputFile]) -> None:
    """Record files that were read earlier, such as those of a spec that is already loaded."""
    scope = _current_scope.get()
    for file in inputs:
        for output in scope.outputs:
            _require_different_file(output, file)
        if scope.copies_data and file.is_external and not _is_inside(file.path, scope.data_roots):
            raise UsageError(
                f"the data file {file.name!r} is {file.path}, outside the spec's directory and the "
                "working directory, so it is not copied into an output. To allow that, give its "
                "directory as --data-root DIR (data_root= in Python)."
            )
        for input_list in scope.input_lists:
            if file not in input_list:
                input_list.append(file)


def record_input(path: FilePath, role: Role = "document") -> None:
    """Record a file that the user named; "-" is the file, if any, behind standard input."""
    name = os.fsdecode(path)
    record_inputs([InputFile(_resolve_path("/dev/stdin" if name == "-" else name), name, role)])


def record_data_file(path: FilePath, name: str, spec_directory: FilePath) -> InputFile:
    """Record events or templates that a spec calls `name`. Call it before opening `path`."""
    resolved_path = _resolve_path(path)
    roots = (_resolve_path(spec_directory), _resolve_path("."), *_current_scope.get().data_roots)
    file = InputFile(resolved_path, name, "data", not _is_inside(resolved_path, roots))
    record_inputs([file])
    return file


def list_data_files(inputs: Iterable[InputFile]) -> tuple[str, ...]:
    """The names of the events and template files among `inputs`."""
    return tuple(sorted({file.name for file in inputs if file.role == "data"}))


def check_outputs(outputs: Iterable[FilePath | None], inputs: Iterable[InputFile]) -> None:
    """Raise UsageError if an output is the same file as an input, or as another output."""
    output_paths = [path for path in outputs if path is not None]
    for first, second in combinations(output_paths, 2):
        if is_same_file(first, second):
            raise UsageError(
                f"the outputs {os.fspath(first)} and {os.fspath(second)} are the same file; "
                "give each its own."
            )
    for file in inputs:
        for output in output_paths:
            _require_different_file(output, file)


def is_same_file(first: FilePath, second: FilePath) -> bool:
    """Whether two paths name one regular file, existing or not. Devices and pipes never match."""
    if os.path.exists(first) and os.path.exists(second):
        return os.path.isfile(first) and os.path.samefile(first, second)
    return _resolve_path(first) == _resolve_path(second)


def _require_different_file(output: FilePath, file: InputFile) -> None:
    if is_same_file(output, file.path):
        alias = "" if os.fspath(output) == file.name else f" ({file.name!r})"
        raise UsageError(
            f"{os.fspath(output)} is an input{alias}, which the output would replace; "
            "write to another file."
        )


def _resolve_path(path: FilePath) -> str:
    name = os.fsdecode(path)
    return name if "\0" in name else os.path.realpath(name)  # The reader reports a null character.


def _resolve_data_roots(data_root: DataRoot) -> tuple[str, ...]:
    roots = [data_root] if isinstance(data_root, str | os.PathLike) else list(data_root or ())
    for root in roots:
        if not os.path.isdir(root):
            raise UsageError(f"the data root {os.fspath(root)!r} is not a directory.")
    return tuple(map(_resolve_path, roots))


def _is_inside(path: str, directories: Iterable[str]) -> bool:
    return any(map(Path(path).is_relative_to, directories))
