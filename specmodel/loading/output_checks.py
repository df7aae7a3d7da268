"""Loads the model for a function that copies it into an output, and refuses an unsafe output."""

import os
from collections.abc import Iterable
from typing import Any

from specmodel._utils.file_access import (
    DataRoot,
    FilePath,
    check_outputs,
    is_same_file,
    record_inputs,
    track_files,
)
from specmodel._utils.findings import format_names
from specmodel.errors import UsageError
from specmodel.loading.load import resolve_spec
from specmodel.spec.model import Spec


def load_for_output(
    source: Any,
    path: FilePath | None,
    *,
    data_root: DataRoot,
    writes_native_spec: bool,
    other_outputs: Iterable[FilePath | None] = (),
) -> Spec:
    """Load `source`. Raise UsageError if writing it to `path` would leak or lose data.

    No output may be a file that the spec was read from. The exception, with `writes_native_spec`,
    is the spec's own native file, unless that holds blind counts.
    """
    with track_files(data_root=data_root, copies_data=True):
        spec = resolve_spec(source)
        record_inputs(spec.source.inputs)
    other_outputs = list(other_outputs)
    check_outputs([path, *other_outputs], ())
    check_outputs(other_outputs, spec.source.inputs)
    if path is None or not (writes_native_spec and is_own_native_file(spec, path)):
        check_outputs([path], spec.source.inputs)
    elif names := [n for n, c in spec.channels.items() if c.blind and c.observed is not None]:
        raise UsageError(
            f"{os.fspath(path)} holds blind counts ({format_names(names)}), which the output would "
            "lose; write to another file."
        )
    return spec


def is_own_native_file(spec: Spec, path: FilePath) -> bool:
    """Whether `path` is the one native spec that `spec` was read or derived from."""
    return spec.source.file is not None and any(
        file.role == "native spec" and is_same_file(path, file.path) for file in spec.source.inputs
    )
