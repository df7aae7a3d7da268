"""Removal of channels and samples, and of the parts that only they used."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from specmodel._utils.findings import format_repr
from specmodel.editing.name_map import renumber_bin_parameters
from specmodel.editing.references import (
    expand_definitions,
    find_channel_dependencies,
    find_connected_names,
    find_measurement_dependencies,
)
from specmodel.errors import UsageError
from specmodel.spec.channels import Channel
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.templates import Quadrature


def remove_samples(channel: Channel, sample_names: Collection[str]) -> Channel:
    """Remove samples, their `quadrature` errors, and the samples that had no other errors."""
    samples = {}
    for name, sample in channel.samples.items():
        modifiers, is_removed = dict(sample.modifiers), name in sample_names
        for key, modifier in sample.modifiers.items():
            if isinstance(modifier, Quadrature):
                errors = {k: v for k, v in modifier.errors.items() if k not in sample_names}
                modifiers[key] = modifier.model_copy(update={"errors": errors})
                is_removed |= not errors
        if not is_removed:
            samples[name] = sample.model_copy(update={"modifiers": modifiers})
    return channel.model_copy(update={"samples": samples})


def replace_channels(
    spec: Spec, channels: Mapping[str, Channel], pruned_parameters: Collection[str] = ()
) -> Spec:
    """Return `spec` with reduced `channels`, and without the parts that they no longer use.

    Parts that no channel used in the first place stay, except for `pruned_parameters`.
    """
    for name, channel in channels.items():
        if not channel.samples:
            raise UsageError(f"no sample is left in channel {format_repr(name)}; prune it too")
    candidates = _find_used_names(spec).union(pruned_parameters)
    candidates &= {*spec.parameters, *spec.definitions}
    edited = spec.model_copy(update={"channels": dict(channels)})
    edited, detached = renumber_bin_parameters(spec, edited, channels)
    unused = (candidates | detached) - _find_used_names(edited)
    # A measurement stays whole while any floating parameter that it measures stays.
    floating = {name for name, entry in edited.parameters.items() if not entry.fixed}
    measurements = find_measurement_dependencies(edited).values()
    unused -= find_connected_names(floating - unused, measurements)
    unused |= {name for name in edited.definitions if unused & expand_definitions(edited, [name])}
    return _remove_names(edited, unused, spec.channels.keys() - channels.keys())


def _find_used_names(spec: Spec) -> set[str]:
    """Return what the channels and measured POIs depend on, also through measurements."""
    measurements = find_measurement_dependencies(spec).values()
    used = set().union(*(find_channel_dependencies(spec, name) for name in spec.channels))
    used |= expand_definitions(spec, spec.poi) & set().union(*measurements)
    fixed = {name for name, parameter in spec.parameters.items() if parameter.fixed}
    return used | find_connected_names(used - fixed, measurements)


def _remove_names(spec: Spec, symbols: set[str], channel_names: set[str]) -> Spec:
    """Remove `symbols`, and the parts that refer to them or to `channel_names`."""

    def drop_symbols(items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: item for name, item in items.items() if name not in symbols}

    dependencies = find_measurement_dependencies(spec)
    sections = {
        "poi": tuple(name for name in spec.poi if name not in symbols),
        "parameters": drop_symbols(spec.parameters),
        "definitions": drop_symbols(spec.definitions),
        "auxiliary": {
            name: measurement
            for name, measurement in spec.auxiliary.items()
            if symbols.isdisjoint(dependencies[name])
        },
        "hypotheses": {
            name: hypothesis.model_copy(update={"fix": drop_symbols(hypothesis.fix)})
            for name, hypothesis in spec.hypotheses.items()
        },
        "analyses": {
            name: analysis
            for name, analysis in spec.analyses.items()
            if (symbols | channel_names).isdisjoint(_iterate_strings([*analysis.options.values()]))
        },
    }
    return spec.model_copy(update=sections)


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
