"""The layout of a HistFactory JSON workspace. Its numbers are checked once they are in a spec."""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    Level,
    create_finding,
    format_repr,
    get_value_at_path,
)
from specmodel.validation.pydantic_errors import convert_validation_error

_forbid_extra_keys = with_config(ConfigDict(strict=True, extra="forbid"))
_NON_EMPTY = Field(min_length=1)
Numbers = Annotated[list[float], _NON_EMPTY]
UncheckedList = Annotated[list[Any], _NON_EMPTY]


@_forbid_extra_keys
class NormSysData(TypedDict):
    hi: Any
    lo: Any


@_forbid_extra_keys
class HistoSysData(TypedDict):
    hi_data: UncheckedList
    lo_data: UncheckedList


@_forbid_extra_keys
class NormSysLayout(TypedDict):
    name: str
    type: Literal["normsys"]
    data: NormSysData


@_forbid_extra_keys
class HistoSysLayout(TypedDict):
    name: str
    type: Literal["histosys"]
    data: HistoSysData


@_forbid_extra_keys
class FactorLayout(TypedDict):
    name: str
    type: Literal["normfactor", "shapefactor", "lumi"]
    data: None


@_forbid_extra_keys
class BinErrorsLayout(TypedDict):
    name: str
    type: Literal["staterror", "shapesys"]
    data: UncheckedList


@_forbid_extra_keys
class SampleLayout(TypedDict):
    name: str
    data: Numbers
    modifiers: list[
        Annotated[
            NormSysLayout | HistoSysLayout | FactorLayout | BinErrorsLayout,
            Field(discriminator="type"),
        ]
    ]


@_forbid_extra_keys
class ChannelLayout(TypedDict):
    name: str
    samples: UncheckedList  # one at a time, so that a patch set checks each only once


@_forbid_extra_keys
class ObservationLayout(TypedDict):
    name: str
    data: UncheckedList


@_forbid_extra_keys
class SettingLayout(TypedDict):
    name: str
    inits: NotRequired[Numbers]
    bounds: NotRequired[list[Annotated[list[float], Field(min_length=2, max_length=2)]]]
    fixed: NotRequired[bool]
    auxdata: NotRequired[Numbers]
    sigmas: NotRequired[Numbers]
    factors: NotRequired[Numbers]


@_forbid_extra_keys
class ConfigLayout(TypedDict):
    poi: str
    parameters: list[SettingLayout]


@_forbid_extra_keys
class MeasurementLayout(TypedDict):
    name: str
    config: ConfigLayout


@_forbid_extra_keys
class WorkspaceLayout(TypedDict):
    channels: Annotated[list[ChannelLayout], _NON_EMPTY]
    observations: list[ObservationLayout]
    measurements: Annotated[list[MeasurementLayout], _NON_EMPTY]
    version: Literal["1.0.0"]


_ENTRY_LIST_KEYS = {
    "channels",
    "samples",
    "modifiers",
    "observations",
    "measurements",
    "parameters",
}
_get_adapter = cache(TypeAdapter)


class WorkspaceReader:
    """Collects findings about a workspace, and skips malformed entries."""

    def __init__(self, workspace: Any) -> None:
        self.workspace = workspace
        self.findings: list[Finding] = []
        self.invalid_paths: set[JsonPath] = set()

    def create_finding(self, code: str, path: JsonPath, message: str, level: Level) -> Finding:
        return create_finding(code, path, message, level, data=self.workspace)

    def add_finding(self, code: str, path: JsonPath, message: str, level: Level = "error") -> None:
        self.findings.append(self.create_finding(code, path, message, level))

    def check_layout(self, layout: Any, path: JsonPath) -> None:
        """Validate the value at `path` against `layout`, and mark the invalid entries."""
        data = get_value_at_path(self.workspace, path)
        try:
            _get_adapter(layout).validate_python(data)
        except ValidationError as error:
            for error_detail in convert_validation_error(error, layout, data):
                self.findings.append(error_detail.to_finding(path, self.workspace))
                full_path = path + error_detail.path
                is_extra_key = error_detail.code == "unknown-key" and not error_detail.intended_key
                if not is_extra_key and "'version'" not in error_detail.message:
                    self.invalid_paths.add(_get_entry_path(full_path))

    def get_entry_names(self, path: JsonPath) -> set[str | None]:
        """Return the names of all entries at `path`, with None for an invalid name."""
        names = (
            get_value_at_path(entry, ("name",)) for entry in get_value_at_path(self.workspace, path)
        )
        return {name if isinstance(name, str) else None for name in names}

    def iter_valid_entries(self, path: JsonPath) -> Iterator[tuple[JsonPath, Any]]:
        """Yield the path and value of each valid entry at `path`; report duplicate names."""
        seen = set()
        for index, entry in enumerate(get_value_at_path(self.workspace, path)):
            entry_path = (*path, index)
            if entry_path in self.invalid_paths:
                continue
            if entry["name"] in seen:
                message = (
                    f"the name {format_repr(entry['name'])} appears twice; remove or rename one."
                )
                self.add_finding("duplicate-name", (*entry_path, "name"), message)
                self.invalid_paths.add(entry_path)
            else:
                seen.add(entry["name"])
                yield entry_path, entry


def _get_entry_path(path: JsonPath) -> JsonPath:
    """Return the path of the innermost named entry that contains `path`."""
    while path and not (isinstance(path[-1], int) and path[-2] in _ENTRY_LIST_KEYS):
        path = path[:-1]
    return path
