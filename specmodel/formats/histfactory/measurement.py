"""The parameters of a HistFactory workspace: defaults by modifier type, and their settings."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import ValidationError

from specmodel._utils.findings import (
    Finding,
    JsonPath,
    Level,
    format_count,
    format_repr,
    get_value_at_path,
    group_findings,
    suggest_remedy,
)
from specmodel.formats.histfactory.workspace import WorkspaceReader
from specmodel.spec.model import FORMAT_VERSION, Spec
from specmodel.spec.parameters import Parameter
from specmodel.validation.checks.validation_context import ValidationContext
from specmodel.validation.spelling import suggest_close_match

_MAX_SPELLING_CHECKS = 20  # unused settings; a pruned workspace can have thousands
_SYSTEMATIC_DEFAULT = Parameter(min=-5.0, max=5.0, constraint="unit_normal")
# pyhf's upper bound of 10 on factors is omitted: it changes results, and no file declares it.
_DEFAULTS = {
    "normsys": _SYSTEMATIC_DEFAULT,
    "histosys": _SYSTEMATIC_DEFAULT,
    "normfactor": Parameter(value=1.0, min=0.0),
    "lumi": Parameter(value=1.0, min=0.0),
}
#: The keys that a setting may have beside `name`, `inits`, `bounds` and `fixed`.
_CONSTRAINT_KEYS = {
    "normsys": ("auxdata",),
    "histosys": ("auxdata",),
    "lumi": ("auxdata", "sigmas"),
    "staterror": ("auxdata", "sigmas"),
    "shapesys": ("auxdata", "factors"),
}
_CONSTRAINT_FIELDS = {"auxdata": "observed", "sigmas": "sigma", "factors": "scale"}
_LIST_KEYS = ("inits", "bounds", *_CONSTRAINT_FIELDS)
_SETTING_KEYS = {"value": "inits", "min": "bounds", "max": "bounds"} | {
    field: key for key, field in _CONSTRAINT_FIELDS.items()
}


class FirstModifierUse(NamedTuple):
    """The type and path of the first modifier that has a given name."""

    type: str
    path: JsonPath


class MeasurementReader:
    def __init__(
        self, reader: WorkspaceReader, name: str | None, uses: dict[str, FirstModifierUse]
    ) -> None:
        self.reader, self.uses = reader, uses
        self.channels: dict[str, Any] = {}
        #: The setting that each parameter has, and its index in the setting's lists.
        self.settings: dict[str, tuple[JsonPath, int]] = {}
        paths = {
            entry["name"]: path for path, entry in reader.iter_valid_entries(("measurements",))
        }
        selected_path = ("measurements", 0) if name is None else paths.get(name)
        self.config_path = (
            (*selected_path, "config")
            if selected_path and selected_path not in reader.invalid_paths
            else None
        )
        self.other_measurements = tuple(
            other for other, path in paths.items() if path != selected_path
        )
        if name is not None and selected_path is None:
            message = f"there is no measurement {format_repr(name)}.{suggest_remedy(name, paths)}"
            reader.add_finding("undeclared-name", ("measurements",), message)

    def convert_parameters(self, channels: dict[str, Any]) -> dict[str, Any]:
        self.channels = channels
        parameters: dict[str, Any] = {
            name: _DEFAULTS[use.type] for name, use in self.uses.items() if use.type in _DEFAULTS
        }
        if self.config_path is None:
            return {"parameters": parameters}
        config, list_path = (
            get_value_at_path(self.reader.workspace, self.config_path),
            (*self.config_path, "parameters"),
        )
        unmatched_paths = {}
        for path, setting in self.reader.iter_valid_entries(list_path):
            if setting["name"] in self.uses:
                parameters |= self.apply_setting(path, setting)
            elif setting["name"] not in (config["poi"], "lumi"):
                unmatched_paths[setting["name"]] = (*path, "name")
        setting_names = self.reader.get_entry_names(list_path)
        for name, use in self.uses.items():
            if use.type == "lumi" and name not in setting_names and None not in setting_names:
                message = (
                    f"the lumi modifier {format_repr(name)} has no width; add an entry such as "
                    '{"name": "lumi", "auxdata": [1], "sigmas": [0.02], "inits": [1]}.'
                )
                self.reader.add_finding("missing-key", list_path, message)
        if not self.reader.invalid_paths:
            self.reader.findings += self.report_unused_settings(unmatched_paths)
        return {
            "parameters": parameters,
            "poi": self.resolve_poi(config["poi"], (*self.config_path, "poi")),
        }

    def report_unused_settings(self, unmatched_paths: dict[str, JsonPath]) -> list[Finding]:
        """Report settings of absent parameters: a caution if likely misspelled, else advice."""
        findings_by_level = defaultdict(list)
        for index, (name, path) in enumerate(unmatched_paths.items()):
            hint = suggest_close_match(name, self.uses) if index < _MAX_SPELLING_CHECKS else ""
            message = f"no modifier has this name, so the settings are ignored.{hint}"
            level: Level = "caution" if hint else "advice"
            findings_by_level[level].append(
                (name, self.reader.create_finding("unused-setting", path, message, level))
            )
        return [
            finding
            for named_findings in findings_by_level.values()
            for finding in group_findings(named_findings)
        ]

    def resolve_poi(self, name: str, path: JsonPath) -> list[str]:
        """Return the parameter of interest `name` as a list of at most one native name."""
        is_bin = name not in self.uses and name.rpartition("[")[0] in self.uses
        names = list(self.get_components(name)) if name in self.uses else [name] * is_bin
        if len(names) > 1:
            message = f"the parameter of interest {format_repr(name)} has {len(names)} components"
            self.reader.add_finding("wrong-length", path, f"{message}; name one, as {names[0]!r}.")
        elif name and name not in self.uses and not is_bin and not self.reader.invalid_paths:
            hint = suggest_close_match(name, self.uses)
            message = (
                "no modifier has the name of the parameter of interest, "
                f"{format_repr(name)}.{hint} A background-only workspace needs its signal patch "
                "before it can be tested."
            )
            self.reader.add_finding("absent-poi", path, message, "caution")
        return names[:1]

    def get_components(self, name: str) -> dict[str, Parameter]:
        """Return the default parameters of the modifier `name`."""
        kind = self.uses[name].type
        return (
            {name: _DEFAULTS[kind]} if kind in _DEFAULTS else self.per_bin_parameters.get(name, {})
        )

    @cached_property
    def per_bin_parameters(self) -> dict[str, dict[str, Parameter]]:
        """The parameters of each per-bin modifier; empty if the channels are invalid."""
        try:
            spec = Spec.model_validate({"specmodel": FORMAT_VERSION, "channels": self.channels})
        except ValidationError:
            return {}
        context = ValidationContext(spec)
        sets: dict[str, dict[str, Parameter]] = defaultdict(dict)
        for (_, name), names in (context.components or {}).items():
            sets[name] |= {component: context.parameters[component] for component in names}
        return sets

    def apply_setting(self, path: JsonPath, setting: Any) -> dict[str, Any]:
        """Return the native parameters that `setting` configures."""
        kind, components = self.uses[setting["name"]].type, self.get_components(setting["name"])
        if not components or not self.validate_setting(path, setting, kind, len(components)):
            return {}
        entries, zero_width_findings = {}, []
        for index, (name, default) in enumerate(components.items()):
            setting_values = {key: setting[key][index] for key in _LIST_KEYS if key in setting}
            entry = _build_parameter(kind, default, setting_values, setting.get("fixed"))
            if setting_values.get("sigmas") == 0 and not setting.get("fixed"):
                message = f"its width is 0, so {format_repr(name)} is fixed at {entry['value']}."
                width_path = (*path, "sigmas", index)
                zero_width_findings.append(
                    self.reader.create_finding("zero-width", width_path, message, "caution")
                )
            if entry:
                entries[name] = entry
            self.settings[name] = (path, index)
        self.reader.findings += group_findings(
            (setting["name"], finding) for finding in zero_width_findings
        )
        return entries

    def validate_setting(self, path: JsonPath, setting: Any, kind: str, size: int) -> bool:
        """Report mismatches between `setting` and its parameter; return True if none."""
        report, initial_finding_count = self.reader.add_finding, len(self.reader.findings)
        for key, values in setting.items():
            if key in _CONSTRAINT_FIELDS and key not in _CONSTRAINT_KEYS.get(kind, ()):
                report("unknown-key", (*path, key), f"a {kind} takes no {key!r}; remove it.")
            elif key in _LIST_KEYS and len(values) != size:
                description = f"{key!r} has {format_count(len(values), 'item')}, but the {kind} has"
                message = f"{description} {format_count(size, 'component')}; give one for each."
                report("wrong-length", (*path, key), message)
        if kind == "lumi" and "auxdata" not in setting:
            report("missing-key", path, "lumi needs 'auxdata', its measured value; add it.")
        is_valid = len(self.reader.findings) == initial_finding_count
        if kind == "lumi" and "sigmas" not in setting:
            message = "lumi has no 'sigmas', so its width is 1, as in pyhf; give the true width."
            report("default-width", path, message, "caution")
        return is_valid

    def get_source_path(self, path: JsonPath) -> JsonPath:
        """Map the path of a native parameter to the corresponding path in the workspace."""
        if path[:1] == ("poi",) and self.config_path:
            return (*self.config_path, "poi")
        name = str(path[1]) if path[1:] else ""
        if name not in self.settings:
            use = self.uses.get(name) or self.uses.get(name.rpartition("[")[0])
            return use.path if use else ()
        setting, index = self.settings[name]
        key = _SETTING_KEYS.get(str(path[-1]), path[-1])
        for suffix in ((key, index), (key,), ("bounds", index) * (key == "inits")):
            if path[2:] and get_value_at_path(self.reader.workspace, setting + suffix) is not None:
                return setting + suffix
        return setting


def _build_parameter(
    kind: str, default: Parameter, setting_values: dict[str, Any], fixed: bool | None
) -> Any:
    """Return a native parameter. A per-bin one has only the keys that differ from `default`."""
    entry = default.model_dump(exclude_defaults=True) if kind in _DEFAULTS else {}
    default_constraint = default.measurement.model_dump() if default.measurement else {}
    if kind == "lumi":
        default_constraint, entry["value"] = (
            {"type": "normal", "sigma": 1.0},
            setting_values["auxdata"],
        )
    constraint = default_constraint | {
        field: setting_values[k] for k, field in _CONSTRAINT_FIELDS.items() if k in setting_values
    }
    # A bin without uncertainty is fixed by default; an explicit constraint frees it.
    if constraint != default_constraint or (default.fixed and fixed is False):
        entry |= {"value": entry.get("value", default.start), "constraint": constraint}
        fixed = default.fixed if fixed is None else fixed
    if "inits" in setting_values and setting_values["inits"] != entry.get("value", default.start):
        entry["value"] = setting_values["inits"]
    if "bounds" in setting_values:
        entry["min"], entry["max"] = setting_values["bounds"]
        fixed = fixed or entry["min"] == entry["max"]
    if setting_values.get("sigmas") == 0:
        center = entry.pop("constraint")["observed"]
        entry["value"], fixed = entry["value"] if fixed else center, True
    return entry | {"fixed": True} if fixed else entry
