"""Removal of channels, samples and systematics, with whatever only they used."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from specmodel._utils.findings import format_names
from specmodel.editing.derived_spec import load_derived_spec
from specmodel.editing.freezing import freeze_systematics
from specmodel.editing.name_map import list_namespaces, serialize_spec
from specmodel.editing.patterns import Patterns, list_patterns, select_names
from specmodel.editing.references import (
    ModifierUse,
    expand_definitions,
    find_modifier_parameters,
    get_all_parameters,
    iterate_modifiers,
)
from specmodel.editing.removal import remove_samples, replace_channels
from specmodel.editing.thresholds import compute_relative_effect, find_small_samples
from specmodel.errors import UsageError
from specmodel.loading.load import resolve_spec
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.input_types import SpecSource
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.templates import Renormalise


def prune(
    source: SpecSource,
    *,
    channels: Patterns = (),
    samples: Patterns = (),
    systematics: Patterns = (),
    types: Patterns = (),
    below: float | None = None,
    samples_below: float | None = None,
) -> Spec:
    """Return a spec without some of its parts. In names, * matches any text.

    Removing a systematic is equivalent to fixing its parameter at the nominal value.

    Args:
        source: A spec, or a path or dict in any format that `load` reads.
        channels: The channels to remove.
        samples: The samples to remove.
        systematics: The modifiers, parameters or groups to remove.
        types: The modifier types to remove.
        below: Remove a systematic from each sample whose every bin it changes by less than this
            fraction at one sigma.
        samples_below: Remove samples that start under this fraction of every bin, unless an
            unconstrained parameter scales them.
    """
    original = spec = resolve_spec(source)
    for keyword, fraction in (("below", below), ("samples_below", samples_below)):
        if fraction is not None and not 0 <= fraction < 1:
            raise UsageError(
                f"{keyword!r} is a fraction, such as 0.005 for half a percent, not {fraction}"
            )
    selection = _SystematicSelection(spec, list_patterns(systematics), types)
    sample_names = select_names(samples, list_namespaces(spec)["samples"], "sample")
    channel_names = select_names(channels, spec.channels, "channel")
    small_samples = defaultdict(set)
    for channel_name, name in find_small_samples(spec, samples_below) if samples_below else ():
        small_samples[channel_name].add(name)

    # Systematics go first, while the names of bin parameters are still those that the user gave.
    if selection.names or selection.types:
        spec = freeze_systematics(spec, selection.parameter_names, selection.includes_modifier)
    if channel_names or sample_names or small_samples:
        remaining_channels = {
            name: remove_samples(channel, sample_names | small_samples[name])
            for name, channel in spec.channels.items()
            if name not in channel_names
        }
        spec = replace_channels(spec, remaining_channels)
    if below:
        spec = freeze_systematics(spec, set(), partial(_is_below_threshold, spec, below))
    return load_derived_spec(serialize_spec(spec), [original], _describe_losses(original, spec))


def _is_below_threshold(spec: Spec, threshold: float, use: ModifierUse) -> bool:
    return compute_relative_effect(spec, use) < threshold


class _SystematicSelection:
    """The parameters and modifiers that `patterns` and `types` select.

    Only its exact name selects a parameter of interest, its modifier, or a `renormalise`.
    """

    def __init__(self, spec: Spec, patterns: list[str], types: Patterns) -> None:
        self.spec, self.exact_names = spec, set(patterns)
        self.poi_names = expand_definitions(spec, spec.poi)
        uses, parameters = list(iterate_modifiers(spec)), get_all_parameters(spec)
        members = _list_group_members(spec)
        for (_, set_name), components in build_bin_parameters(spec).components.items():
            members[set_name].update(components)
        known_names = {use.key for use in uses}.union(parameters, members)
        self.names = select_names(patterns, known_names, "systematic")
        self.types = select_names(types, {use.modifier.type for use in uses}, "modifier of type")
        named = self.names.union(*(members.get(name, ()) for name in self.names))
        self.parameter_names = (named & parameters.keys()) - (self.poi_names - self.exact_names)
        self.modifier_keys = self.names - parameters.keys()

    def includes_modifier(self, use: ModifierUse) -> bool:
        if use.modifier.type in self.types:
            return True
        if use.key not in self.modifier_keys:
            return False
        return use.key in self.exact_names or (
            not isinstance(use.modifier, Renormalise)
            and self.poi_names.isdisjoint(find_modifier_parameters(self.spec, use))
        )


def _list_group_members(spec: Spec) -> defaultdict[str, set[str]]:
    members = defaultdict(set)
    for name, parameter in spec.parameters.items():
        if parameter.group:
            members[parameter.group].add(name)
    # A datacard may put a parameter in several groups, which only the metadata can hold.
    card_groups = spec.metadata.get("groups")
    for group, names in card_groups.items() if isinstance(card_groups, dict) else ():
        if isinstance(names, list):
            members[group].update(name for name in names if isinstance(name, str))
    return members


def _describe_losses(original: Spec, pruned: Spec) -> Iterator[str]:
    if poi_names := [name for name in original.poi if name not in pruned.poi]:
        yield f"pruning removed these parameters of interest: {format_names(poi_names)}"
    if analysis_names := [name for name in original.analyses if name not in pruned.analyses]:
        yield f"pruning removed these analyses: {format_names(analysis_names)}"
    if hypothesis_names := [
        name
        for name, hypothesis in original.hypotheses.items()
        if len(pruned.hypotheses[name].fix) < len(hypothesis.fix)
    ]:
        yield (
            "pruning removed parameters that these hypotheses fix: "
            f"{format_names(hypothesis_names)}"
        )
