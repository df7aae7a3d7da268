"""The renaming that keeps the parts of different models independent in a combination."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from specmodel._utils.findings import format_repr
from specmodel.editing.bin_statistics import find_bin_statistics
from specmodel.editing.name_map import NameMap, list_namespaces
from specmodel.editing.patterns import select_names
from specmodel.editing.references import (
    expand_definitions,
    find_measurement_dependencies,
    get_all_parameters,
    iterate_modifiers,
)
from specmodel.errors import UsageError
from specmodel.expressions import quote
from specmodel.formats.export import make_unique_name
from specmodel.spec.base import as_tuple
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.model import Spec


def create_name_maps(
    specs: Sequence[Spec], prefixes: Sequence[str | None], patterns: Sequence[str]
) -> list[NameMap]:
    """Return the renaming of each spec. A parameter of interest matches only its exact name."""
    symbols = [list_symbols(spec) for spec in specs]
    known_names = set().union(*symbols, *(spec.auxiliary for spec in specs))
    selected = select_names(patterns, known_names, "parameter")
    if selected and not any(prefixes):
        raise UsageError("'separate' needs prefixes; name the models as PREFIX=FILE")
    poi_names = set().union(*(expand_definitions(spec, spec.poi) for spec in specs))
    separate_symbols = selected - poi_names.difference(patterns)
    statistics = _find_colliding_statistics(specs, symbols, has_prefixes=any(prefixes))

    used_names, name_maps = set(known_names), []
    for index, (spec, prefix) in enumerate(zip(specs, prefixes, strict=True)):
        new_names = {}
        for name in sorted(separate_symbols & symbols[index] - statistics[index]) if prefix else ():
            new_names[name] = f"{prefix}_{name}"
        # Without a prefix, the first channel's name is unique among the inputs.
        stem = prefix or min(spec.channels, default=f"model{index + 1}")
        for name in sorted(statistics[index]):
            new_names[name] = make_unique_name(f"{stem}_{name}", used_names)
            used_names.add(new_names[name])
        definitions, measurements = _find_dependent_parts(spec, new_names)
        new_names |= {name: f"{stem}_{name}" for name in definitions - poi_names - {*new_names}}
        measurements |= selected & spec.auxiliary.keys() if prefix else set()
        name_maps.append(
            NameMap(
                symbols=new_names,
                auxiliary=_prefix_names(stem, measurements),
                channels=_prefix_names(prefix, spec.channels),
                analyses=_prefix_names(prefix, spec.analyses),
            )
        )
    _require_distinct_names(symbols, name_maps)
    return name_maps


def list_symbols(spec: Spec) -> set[str]:
    """Return the names of the parameters, definitions and per-bin sets, without single bins."""
    return set(list_namespaces(spec)["symbols"]) - build_bin_parameters(spec).parameters.keys()


def _prefix_names(prefix: str | None, names: Collection[str]) -> dict[str, str]:
    return {name: f"{prefix}_{name}" for name in names} if prefix else {}


def _find_colliding_statistics(
    specs: Sequence[Spec], symbols: Sequence[set[str]], *, has_prefixes: bool
) -> list[set[str]]:
    """Return, for each spec, its simulation statistics and totals that another spec names too.

    A `staterror` in every spec needs no new name, since its indices run on through the channels.
    """
    channel_counts = Counter(name for spec in specs for name in spec.channels)
    repeated_channels = {name for name, count in channel_counts.items() if count > 1}
    symbol_counts = Counter(name for names in symbols for name in names)
    modifier_types = defaultdict(set)
    for spec in specs:
        for use in iterate_modifiers(spec):
            modifier_types[use.parameter].add(use.modifier.type)
    # Without prefixes, a repeated `shapesys` stays the error that it is within one model.
    exempt_types = [{"staterror"}] if has_prefixes else [{"staterror"}, {"shapesys"}]
    return [
        {
            name
            for name in find_bin_statistics(spec, repeated_channels) | _find_channel_totals(spec)
            if symbol_counts[name] > 1 and modifier_types[name] not in exempt_types
        }
        for spec in specs
    ]


def _find_channel_totals(spec: Spec) -> set[str]:
    """Return the free totals, `CHANNEL_events`, of HS3 distributions that are not extended."""
    return {
        name
        for name, parameter in spec.parameters.items()
        if (match := re.fullmatch(r"(.+)_events(_\d+)?", name))
        and not (parameter.constraint or name in spec.poi)
        for channel_name, channel in spec.channels.items()
        if channel_name.endswith(match[1])  # An earlier combination may have prefixed the channel.
        and [as_tuple(sample.yields) for sample in channel.samples.values()] == [(quote(name),)]
    }


def _find_dependent_parts(spec: Spec, names: Collection[str]) -> tuple[set[str], set[str]]:
    """Return the definitions that use `names`, and the measurements of nothing but `names`."""
    components = build_bin_parameters(spec).components
    separate = set(names).union(*(bins for (_, key), bins in components.items() if key in names))
    definitions = {name for name in spec.definitions if separate & expand_definitions(spec, [name])}
    floating = {name for name, entry in get_all_parameters(spec).items() if not entry.fixed}
    measurements = {
        name
        for name, dependencies in find_measurement_dependencies(spec).items()
        if dependencies & separate and dependencies & floating <= separate
    }
    return definitions, measurements


def _require_distinct_names(symbols: Sequence[set[str]], name_maps: Sequence[NameMap]) -> None:
    """Raise UsageError if a prefixed name would be shared with a different parameter."""
    old_names: dict[str, str] = {}
    for names, name_map in zip(symbols, name_maps, strict=True):
        for name in sorted(names):
            new_name = name_map.symbols.get(name, name)
            if (other := old_names.setdefault(new_name, name)) != name:
                raise UsageError(
                    f"with the prefixes, {format_repr(other)} and {format_repr(name)} would both "
                    f"be named {format_repr(new_name)}; choose another prefix, or rename one"
                )
