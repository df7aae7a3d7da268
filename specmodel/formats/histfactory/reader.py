"""Reads HistFactory JSON workspaces with pyhf's semantics."""

from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from specmodel._utils.findings import (
    MAX_FINDINGS,
    JsonPath,
    describe_path,
    format_repr,
    get_value_at_path,
    suggest_remedy,
)
from specmodel.formats.conversion import Conversion, ReadOptions
from specmodel.formats.document import Document
from specmodel.formats.histfactory.measurement import FirstModifierUse, MeasurementReader
from specmodel.formats.histfactory.workspace import SampleLayout, WorkspaceLayout, WorkspaceReader
from specmodel.spec.channels import Sample
from specmodel.spec.model import FORMAT_VERSION


class _ConvertedSample(NamedTuple):
    """A converted sample. Its keys are the modifiers' native keys, with None if invalid."""

    raw: Any
    native: Any
    keys: list[str | None]
    #: The index of the first modifier for each name and family of types.
    uses: dict[tuple[str, str], int]


def read(document: Document, request: ReadOptions) -> Conversion:
    """Convert a workspace and the selected measurement to native spec data."""
    reader = WorkspaceReader(document.data)
    reader.check_layout(WorkspaceLayout, ())
    if () in reader.invalid_paths:
        return Conversion(None, reader.findings)
    importer = _Importer(reader, request.conversion_cache)
    channels = importer.convert_channels()
    measurement = MeasurementReader(reader, request.measurement, importer.uses)
    data = {
        "specmodel": FORMAT_VERSION,
        "channels": channels,
        **measurement.convert_parameters(channels),
    }

    def get_source_path(path: JsonPath) -> JsonPath:
        return (
            importer.get_source_path(path)
            if path[:1] == ("channels",)
            else measurement.get_source_path(path)
        )

    invalid_entries = {path[:2] for path in reader.invalid_paths}
    invalid_paths = {
        (*native_path, "samples")
        for native_path, path in importer.source_paths.items()
        if path in invalid_entries
    }
    invalid_paths |= {("poi",)} if invalid_entries else set()
    return Conversion(
        data,
        reader.findings,
        get_source_path,
        invalid_paths=invalid_paths,
        other_measurements=measurement.other_measurements,
    )


class _Importer:
    def __init__(self, reader: WorkspaceReader, conversion_cache: MutableMapping[int, Any]) -> None:
        self.reader = reader
        self.conversion_cache = conversion_cache
        self.uses: dict[str, FirstModifierUse] = {}
        self.seen: set[tuple[str, str]] = set()
        #: The source path of each channel, observation and sample, by its native path.
        self.source_paths: dict[JsonPath, JsonPath] = {}
        self.modifier_keys: dict[JsonPath, list[str | None]] = {}

    def convert_channels(self) -> dict[str, Any]:
        channels = {}
        for path, channel in self.reader.iter_valid_entries(("channels",)):
            name = channel["name"]
            self.source_paths["channels", name] = path
            if samples := self.convert_samples(("channels", name, "samples"), (*path, "samples")):
                channels[name] = {"samples": samples}
        self.add_observations(channels)
        self.check_bin_name_clashes()
        return channels

    def add_observations(self, channels: dict[str, Any]) -> None:
        reader = self.reader
        unmatched_paths = {}
        for path, observation in reader.iter_valid_entries(("observations",)):
            if (name := observation["name"]) in channels:
                channels[name]["observed"] = observation["data"]
                self.source_paths["channels", name, "observed"] = (*path, "data")
            else:
                unmatched_paths[name] = (*path, "name")
        names_by_section = {
            key: reader.get_entry_names((key,)) for key in ("channels", "observations")
        }
        channels_without_data = [
            name for name in channels if name not in names_by_section["observations"]
        ]
        for name, path in list(unmatched_paths.items())[:MAX_FINDINGS]:
            if name in names_by_section["channels"] or None in names_by_section["channels"]:
                continue
            if channels_without_data:
                message = f"no channel has this name.{suggest_remedy(name, channels_without_data)}"
                reader.add_finding("undeclared-name", path, message)
            else:
                reader.add_finding("unused-setting", path, "no channel has this name.", "advice")
        for name in channels_without_data if None not in names_by_section["observations"] else ():
            message = "it has no data; add an entry with its name to 'observations'."
            reader.add_finding("missing-observation", self.source_paths["channels", name], message)

    def convert_samples(self, native_path: JsonPath, list_path: JsonPath) -> dict[str, Any]:
        reader, samples = self.reader, {}
        cached_samples: dict[Any, _ConvertedSample] = {}
        for index, raw in enumerate(get_value_at_path(reader.workspace, list_path)):
            if (converted := self.conversion_cache.get(id(raw))) and converted.raw is raw:
                cached_samples[index] = converted
            else:
                reader.check_layout(SampleLayout, (*list_path, index))
        for path, raw in reader.iter_valid_entries(list_path):
            converted = cached_samples.get(path[-1]) or self.convert_sample(path, raw)
            samples[raw["name"]] = converted.native
            self.source_paths[*native_path, raw["name"]] = path
            self.modifier_keys[path] = converted.keys
            for use in [use for use in converted.uses if use not in self.seen]:
                self.record_modifier_use(use, (*path, "modifiers", converted.uses[use]))
        return samples

    def convert_sample(self, path: JsonPath, raw: Any) -> _ConvertedSample:
        reader, raw_modifiers = self.reader, raw["modifiers"]
        if reader.invalid_paths:
            invalid_indices = {
                i
                for i in range(len(raw_modifiers))
                if (*path, "modifiers", i) in reader.invalid_paths
            }
            raw_modifiers = [
                None if index in invalid_indices else raw_modifier
                for index, raw_modifier in enumerate(raw_modifiers)
            ]
        modifiers: dict[str, Any] = {}
        keys: list[str | None] = []
        uses: dict[tuple[str, str], int] = {}
        existing_names = {
            raw_modifier["name"]
            for raw_modifier in raw_modifiers
            if raw_modifier and raw_modifier["type"] != "histosys"
        }
        for index, modifier in enumerate(raw_modifiers):
            key = None
            if modifier:
                key, native, family = _convert_modifier(modifier, existing_names)
                uses.setdefault((modifier["name"], family), index)
                if key in modifiers:
                    self.report_duplicate_modifier(
                        (*path, "modifiers", index), modifiers[key], native
                    )
                    key = None
                else:
                    modifiers[key] = native
            keys.append(key)
        sample: Any = {"yields": raw["data"], "modifiers": modifiers}
        # If this fails, validating the whole spec fails too, and reports the error.
        with suppress(ValidationError):
            sample = Sample.model_validate(sample)
        converted = _ConvertedSample(raw, sample, keys, uses)
        if not reader.findings:
            self.conversion_cache[id(raw)] = converted
        return converted

    def report_duplicate_modifier(self, path: JsonPath, first: Any, second: Any) -> None:
        self.reader.invalid_paths.add(path)
        if first["type"] == second["type"]:
            message = f"the sample has this {first['type']} twice; remove or rename one."
            self.reader.add_finding("duplicate-name", path, message)

    def record_modifier_use(self, use: tuple[str, str], path: JsonPath) -> None:
        """Record the first use of a modifier name, and report uses with a conflicting type."""
        self.seen.add(use)
        kind = get_value_at_path(self.reader.workspace, (*path, "type"))
        first = self.uses.setdefault(use[0], FirstModifierUse(kind, path))
        if first.path != path:
            first_location = describe_path(first.path[:-2], self.reader.workspace)
            message = (
                f"{format_repr(use[0])} is a {kind} here but a {first.type} in {first_location}; "
                "rename one."
            )
            self.reader.add_finding("name-clash", path, message)

    def check_bin_name_clashes(self) -> None:
        """Report a modifier named like 'stat[0]', which would clash with bin 0 of 'stat'."""
        for name, use in self.uses.items():
            owner = self.uses.get(name.rpartition("[")[0])
            if owner and owner.type in ("shapefactor", "shapesys", "staterror"):
                message = f"{format_repr(name)} is the name of a bin of a {owner.type}; rename one."
                self.reader.add_finding("name-clash", use.path, message)

    def get_source_path(self, path: JsonPath) -> JsonPath:
        """Map a path in the native channels to the corresponding path in the workspace."""
        channel, remaining_path = self.source_paths.get(path[:2], ("channels",)), path[2:]
        if remaining_path[:1] == ("observed",):
            return self.source_paths[path[:3]] + remaining_path[1:]
        if (sample := self.source_paths.get(path[:4])) is None or not remaining_path[1:]:
            return channel
        if not path[5:] or path[4] == "yields":
            return (*sample, "data", *path[5:]) if path[4:5] == ("yields",) else sample
        modifier = (*sample, "modifiers", self.modifier_keys[sample].index(path[5]))  # type: ignore[arg-type]
        if not path[6:]:
            return modifier
        kind = get_value_at_path(self.reader.workspace, (*modifier, "type"))
        field = {"histosys": (f"{path[6]}_data",), "normsys": path[6:7]}.get(kind, ())
        return (*modifier, "data", *field, *path[7:])


def _convert_modifier(modifier: Any, existing_names: set[str]) -> tuple[str, dict[str, Any], str]:
    """Return the native key, native form and type family. Only one family may use a name."""
    name, kind, data = modifier["name"], modifier["type"], modifier["data"]
    if kind == "normsys":
        return name, {"type": kind, "hi": data["hi"], "lo": data["lo"]}, "systematic"
    if kind == "histosys":
        key, native = name, {"type": kind, "hi": data["hi_data"], "lo": data["lo_data"]}
        while key in existing_names:
            key += " (shape)"
            native["parameter"] = name
        return key, native, "systematic"
    return name, {"type": kind} if data is None else {"type": kind, "errors": data}, kind
