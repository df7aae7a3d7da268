"""Combination of several models into one likelihood."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from specmodel.editing import rename as renaming
from specmodel.editing.derived_spec import load_derived_spec
from specmodel.editing.merging import merge_specs
from specmodel.editing.name_map import apply_name_map, renumber_bin_parameters
from specmodel.editing.patterns import Patterns, list_patterns
from specmodel.editing.separation import create_name_maps
from specmodel.editing.workspace_ranges import widen_workspace_ranges
from specmodel.errors import UsageError
from specmodel.loading.load import resolve_spec
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.input_types import SpecSource
from specmodel.spec.model import Spec


class Combination(NamedTuple):
    """A combined spec, and the names of the parts that two or more of its inputs share."""

    spec: Spec
    shared_parameters: list[str]
    shared_measurements: list[str]


def combine(
    sources: Sequence[SpecSource] | Mapping[str, SpecSource],
    *,
    prefixes: Sequence[str | None] = (),
    rename: Mapping[str, str] | None = None,
    separate: Patterns = (),
) -> Spec:
    """Join specs, or whatever `load` reads. Parameters with the same name are shared.

    Parameters for simulation statistics are never shared.

    Args:
        sources: The models, in a list or by prefix.
        prefixes: For each model, the text that goes before its channels' names and those that match
            `separate`.
        rename: New names by old name. It applies first, to every model.
        separate: Names that are not shared, where * matches any text. A wildcard never separates a
            parameter of interest.
    """
    if isinstance(sources, Mapping):
        prefixes = list(sources.keys())
        sources = list(sources.values())
    return build_combination(sources, prefixes, rename or {}, list_patterns(separate)).spec


def build_combination(
    sources: Sequence[Any],
    prefixes: Sequence[str | None],
    new_names: Mapping[str, str],
    separate_patterns: Sequence[str],
) -> Combination:
    """Do the work of `combine`, and also return what the inputs share."""
    if not (isinstance(sources, list | tuple) and sources and len(prefixes) in (0, len(sources))):
        raise UsageError("give a list of models, and either no prefixes or one for each")
    inputs = [resolve_spec(source) for source in sources]
    specs = _rename_inputs(inputs, new_names) if new_names else inputs
    name_maps = create_name_maps(specs, prefixes or [None] * len(specs), separate_patterns)
    specs = [
        Spec.model_validate(apply_name_map(spec, name_map))
        if any(vars(name_map).values())
        else spec
        for spec, name_map in zip(specs, name_maps, strict=True)
    ]
    channels = {name: channel for spec in specs for name, channel in spec.channels.items()}
    specs = [renumber_bin_parameters(spec, spec, channels)[0] for spec in specs]
    specs = widen_workspace_ranges(specs, inputs)
    labels = [spec.source.file or f"model {number}" for number, spec in enumerate(inputs, 1)]
    combined = load_derived_spec(merge_specs(specs, labels), inputs)
    return Combination(
        combined,
        _find_repeated_names(_list_parameters(spec, combined) for spec in specs),
        _find_repeated_names(spec.auxiliary for spec in specs),
    )


def _rename_inputs(specs: Sequence[Spec], new_names: Mapping[str, str]) -> list[Spec]:
    part_names = [renaming.list_part_names(spec) for spec in specs]
    renaming.require_known_names(new_names, set().union(*part_names))
    return [
        renaming.rename(spec, {old: new for old, new in new_names.items() if old in names})
        for spec, names in zip(specs, part_names, strict=True)
    ]


def _list_parameters(spec: Spec, combined: Spec) -> list[str]:
    """Return the parameters of one input, with the bin indices that they have in `combined`."""
    components = build_bin_parameters(combined).components
    per_bin = (names for (channel, _), names in components.items() if channel in spec.channels)
    return list(dict.fromkeys(chain(spec.parameters, *per_bin)))


def _find_repeated_names(name_lists: Iterable[Iterable[str]]) -> list[str]:
    counts = Counter(chain.from_iterable(name_lists))
    return [name for name, count in counts.items() if count > 1]
