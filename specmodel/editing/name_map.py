"""Replacement of names throughout a spec, with one mapping for each namespace."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from specmodel._utils.findings import JsonPath, create_finding, format_pointer, format_repr
from specmodel.editing.patterns import match_pattern
from specmodel.editing.references import get_all_parameters, get_bin_set_names
from specmodel.errors import Problem, SpecError
from specmodel.expressions import quote, substitute_names
from specmodel.formats.export import make_unique_name
from specmodel.spec.base import FormulaString, Node
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.channels import Channel
from specmodel.spec.model import FORMAT_VERSION, AnalysisEntry, Spec
from specmodel.spec.modifiers.per_bin import PerBinModifier

#: The namespace of the keys of each field that is keyed by name.
_FIELD_NAMESPACES = {
    "parameters": "symbols",
    "definitions": "symbols",
    "fix": "symbols",
    "channels": "channels",
    "samples": "samples",
    "errors": "samples",
    "auxiliary": "auxiliary",
    "hypotheses": "hypotheses",
    "analyses": "analyses",
}
#: The namespace of the names in an analysis option. Options that are not listed name symbols.
_OPTION_NAMESPACES = {
    "mask": "channels",
    "channel": "channels",
    "signal": "samples",
    "null": "hypotheses",
    "alternative": "hypotheses",
    "among": "hypotheses",
}
#: Options whose text is one of a fixed set of choices, and never a name.
_CHOICE_OPTIONS = {"method", "minimizer", "search", "statistic", "sampling", "propagation"}
#: Options whose text is a formula of the data, in which channels and measurements have names.
_DATA_FORMULA_OPTIONS = {"lower", "upper"}


@dataclass(frozen=True, kw_only=True)
class NameMap:
    """New names by old name. `symbols` are parameters, definitions and per-bin sets."""

    symbols: Mapping[str, str] = field(default_factory=dict)
    channels: Mapping[str, str] = field(default_factory=dict)
    samples: Mapping[str, str] = field(default_factory=dict)
    auxiliary: Mapping[str, str] = field(default_factory=dict)
    hypotheses: Mapping[str, str] = field(default_factory=dict)
    analyses: Mapping[str, str] = field(default_factory=dict)


def list_namespaces(spec: Spec) -> dict[str, Collection[str]]:
    """Return the names that `spec` defines, by field of NameMap."""
    return {
        "symbols": {*get_all_parameters(spec), *spec.definitions, *get_bin_set_names(spec)},
        "channels": spec.channels,
        "samples": {name for channel in spec.channels.values() for name in channel.samples},
        "auxiliary": spec.auxiliary,
        "hypotheses": spec.hypotheses,
        "analyses": spec.analyses,
    }


def serialize_spec(spec: Spec) -> dict[str, Any]:
    """Return `spec` as data for `load`, without its results."""
    return _Rewriter(spec, NameMap()).rewrite_node(spec, ())


def apply_name_map(spec: Spec, name_map: NameMap) -> dict[str, Any]:
    """Serialize `spec` with new names. Bin parameters follow their set and the channel order."""
    symbols = dict(name_map.symbols)
    if components := build_bin_parameters(spec).components:
        channels = {name: _keep_bin_modifiers(channel) for name, channel in spec.channels.items()}
        reduced = Spec.model_construct(specmodel=FORMAT_VERSION, channels=channels)
        data = _Rewriter(spec, name_map).rewrite_node(reduced, ())
        renamed = build_bin_parameters(Spec.model_validate(data)).components
        for (channel, set_name), old_names in components.items():
            key = name_map.channels.get(channel, channel), name_map.symbols.get(set_name, set_name)
            symbols.update(zip(old_names, renamed[key], strict=True))
    return _Rewriter(spec, replace(name_map, symbols=symbols)).rewrite_node(spec, ())


def _keep_bin_modifiers(channel: Channel) -> Channel:
    """Drop the modifiers that do not affect the numbering of bin parameters, for speed."""
    samples = {}
    for name, sample in channel.samples.items():
        modifiers = {k: v for k, v in sample.modifiers.items() if isinstance(v, PerBinModifier)}
        samples[name] = sample.model_copy(update={"modifiers": modifiers})
    return channel.model_copy(update={"samples": samples})


def renumber_bin_parameters(
    original: Spec, edited: Spec, all_channels: Mapping[str, Channel]
) -> tuple[Spec, set[str]]:
    """Give the bin parameters in `edited` the indices that they have among `all_channels`.

    The indices of a `staterror` run on through the channels, so adding or removing a channel
    shifts them. `edited` still uses those of `original`. A bin parameter that no modifier brings
    any longer becomes an ordinary parameter, since a formula may use it; their names are returned.
    """
    before = build_bin_parameters(original)
    bare = Spec.model_construct(specmodel=FORMAT_VERSION, channels=dict(all_channels))
    after = build_bin_parameters(bare).components
    new_names: dict[str, str] = {}
    for key, old_names in before.components.items():
        new_names.update(zip(old_names, after.get(key, ()), strict=False))
    detached = {name: entry for name, entry in before.parameters.items() if name not in new_names}
    new_names |= {
        name: make_unique_name(f"{name} (removed)", edited.parameters) for name in detached
    }
    symbols = {old: new for old, new in new_names.items() if old != new}
    if not symbols:
        return edited, set()
    edited = edited.model_copy(update={"parameters": {**edited.parameters, **detached}})
    data = _Rewriter(original, NameMap(symbols=symbols)).rewrite_node(edited, ())
    return Spec.model_validate(data), {symbols[name] for name in detached}


def create_conflict(path: JsonPath, message: str) -> Problem:
    return Problem(
        "conflict", create_finding("conflict", path, message).message, format_pointer(path)
    )


class _Rewriter:
    """Converts nodes to plain data with new names. Patterns in options refer to `spec`."""

    def __init__(self, spec: Spec, name_map: NameMap) -> None:
        self.spec, self.name_map = spec, name_map

    def map_name(self, namespace: str, name: str) -> str:
        return getattr(self.name_map, namespace).get(name, name)

    def rewrite_node(self, node: Node, path: JsonPath) -> dict[str, Any]:
        if isinstance(node, AnalysisEntry):
            options = {key: self.rewrite_option(key, value) for key, value in node.options.items()}
            return node.model_dump(exclude_defaults=True) | options
        data: dict[str, Any] = {}
        for key, field_info in type(node).model_fields.items():
            value = getattr(node, key)
            if key not in node.model_fields_set or key == "results" or value is None:
                continue
            if key == "modifiers":
                data[key] = self.rewrite_modifiers(value, (*path, key))
            elif key == "poi":
                data[key] = list(dict.fromkeys(self.map_name("symbols", name) for name in value))
            elif key in _FIELD_NAMESPACES and isinstance(value, dict):
                data[key] = self.rewrite_named(value, _FIELD_NAMESPACES[key], (*path, key))
            else:
                data[field_info.alias or key] = self.rewrite_value(value, (*path, key))
        return data

    def rewrite_value(self, value: Any, path: JsonPath) -> Any:
        if isinstance(value, FormulaString):
            return substitute_names(value, lambda name: quote(self.map_name("symbols", name)))
        if isinstance(value, Node):
            return self.rewrite_node(value, path)
        if isinstance(value, tuple):
            return [
                item if type(item) is float else self.rewrite_value(item, path) for item in value
            ]
        if isinstance(value, dict):
            return {key: self.rewrite_value(item, (*path, key)) for key, item in value.items()}
        return value

    def rewrite_named(self, items: Mapping[str, Any], namespace: str, path: JsonPath) -> Any:
        data: dict[str, Any] = {}
        for old_name, item in items.items():
            name = self.map_name(namespace, old_name)
            rewritten = self.rewrite_value(item, (*path, old_name))
            # Giving two equal parameters one name correlates them.
            if name in data and (path[-1] not in ("parameters", "fix") or data[name] != rewritten):
                message = (
                    f"{format_repr(old_name)} would take a name that is in use; choose another."
                )
                raise SpecError([create_conflict((*path, name), message)])
            data[name] = rewritten
        return data

    def rewrite_modifiers(self, modifiers: Mapping[str, Any], path: JsonPath) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for key, modifier in modifiers.items():
            entry = self.rewrite_node(modifier, path)
            old = getattr(modifier, "parameter", None) or key
            if hasattr(modifier, "parameter") and (new := self.map_name("symbols", old)) != old:
                new_key = new + key.removeprefix(old) if key.startswith(old) else key
                key = key if new_key in modifiers or new_key in data else new_key
                entry["parameter"] = None if key == new else new
            data[key] = entry
        return data

    def rewrite_option(self, option: str, value: Any) -> Any:
        if option in _CHOICE_OPTIONS:
            return value
        if option in _DATA_FORMULA_OPTIONS and isinstance(value, str):
            return substitute_names(value, lambda name: quote(self.map_data_name(name)))
        namespace = _OPTION_NAMESPACES.get(option, "symbols")
        if option == "group" and isinstance(value, dict):  # Its keys are titles.
            return {title: self.rewrite_option("", members) for title, members in value.items()}
        if isinstance(value, dict):
            return {
                name: item
                for pattern, item in value.items()
                for name in self.map_pattern(namespace, pattern)
            }
        if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
            return [name for pattern in value for name in self.map_pattern(namespace, pattern)]
        return self.map_name(namespace, value) if isinstance(value, str) else value

    def map_data_name(self, name: str) -> str:
        new_names = {**self.name_map.symbols, **self.name_map.auxiliary, **self.name_map.channels}
        owner, bracket, index = name.rpartition("[")
        if name not in new_names and owner in new_names:
            return new_names[owner] + bracket + index
        return new_names.get(name, name)

    def map_pattern(self, namespace: str, pattern: str) -> list[str]:
        """Return the new name or, for a wildcard whose matches are renamed, all their names."""
        new_names = getattr(self.name_map, namespace)
        if pattern in new_names or not match_pattern(pattern, new_names):
            return [new_names.get(pattern, pattern)]
        names = set(list_namespaces(self.spec)[namespace])
        names -= get_bin_set_names(self.spec) if namespace == "symbols" else set()
        return sorted({new_names.get(name, name) for name in match_pattern(pattern, names)})
