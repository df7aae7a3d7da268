"""Writing a model in any format."""

import json
import os
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from specmodel._utils.file_access import DataRoot, list_data_files
from specmodel._utils.files import format_json, write_atomically
from specmodel._utils.findings import format_names, suggest_remedy
from specmodel.errors import UsageError
from specmodel.loading.output_checks import is_own_native_file, load_for_output
from specmodel.spec.input_types import SpecSource
from specmodel.spec.model import Spec
from specmodel.validation.checks import require_valid

#: The module in `specmodel.formats` with a `write(spec, approximate)` for each outside format.
WRITERS = ("histfactory", "hs3")
TARGET_FORMATS = ("specmodel", *WRITERS)


@dataclass(frozen=True)
class Converted:
    """A converted model. `data` is its JSON data, and `warnings` include what was omitted.

    `files_read` names the events and template files whose data it holds.
    """

    data: dict[str, Any] = field(repr=False)
    warnings: tuple[str, ...]
    files_read: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return format_json(self.data)


def convert(
    source: SpecSource,
    path: str | os.PathLike[str] | None = None,
    *,
    to: str = "specmodel",
    approximate: bool = False,
    data_root: DataRoot = None,
) -> Converted:
    """Convert a model to the format `to`, and write it to `path` if given.

    Raises SpecError if the format cannot represent the model exactly.

    Args:
        source: A spec, or a path or dict in any format that `load` reads.
        path: The file to write; by default none.
        to: The format: "specmodel", "histfactory" or "hs3".
        approximate: Give interpolations and floors the format's defaults, with a warning, where it
            cannot hold them.
        data_root: Directories whose events and templates may be copied into an output.
    """
    if to not in TARGET_FORMATS:
        raise UsageError(
            f"there is no format {to!r} to write.{suggest_remedy(str(to), TARGET_FORMATS)}"
        )
    spec = load_for_output(source, path, data_root=data_root, writes_native_spec=to == "specmodel")
    require_valid(spec)
    if to == "specmodel":
        data, warnings = _serialize_native_spec(spec)
    else:
        data, warnings = import_module(f"specmodel.formats.{to}").write(spec, approximate)
        data = json.loads(json.dumps(data))  # The writers pass on the spec's tuples.
    converted = Converted(
        data, (*spec.source.warnings, *warnings), list_data_files(spec.source.inputs)
    )
    if path is not None:
        if warnings and is_own_native_file(spec, path):
            raise UsageError(
                f"writing over {os.fspath(path)} would lose part of it ({warnings[0]})"
            )
        write_atomically(path, converted.text)
    return converted


def _serialize_native_spec(spec: Spec) -> tuple[dict[str, Any], list[str]]:
    """Return the native JSON data of `spec` without blind counts, and warnings about omissions."""
    data = spec.to_dict()
    for channel in data.get("channels", {}).values():
        channel["samples"] = channel.pop("samples")  # Move the longest value to the end.
        for sample in channel["samples"].values():
            for key, modifier in sample.get("modifiers", {}).items():
                sample["modifiers"][key] = {"type": modifier["type"]} | modifier
    blind_channels = [
        name
        for name, channel in data.get("channels", {}).items()
        if channel.get("blind") and channel.pop("observed", None) is not None
    ]
    warnings = [f"left out the counts of blind channels: {format_names(blind_channels)}"] * bool(
        blind_channels
    )
    if withheld := [name for name in spec.source.withheld_results if name in spec.results]:
        warnings.append(
            "left out the values of results that may reveal blind counts: "
            f"{format_names(withheld)}; publish the spec again"
        )
    return data, warnings
