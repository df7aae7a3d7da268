"""Which parameters and definitions the parts of a spec depend on."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from specmodel.expressions import parse_formula
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.base import ParameterModifier
from specmodel.spec.modifiers.per_bin import PerBinModifier
from specmodel.spec.parameters import Parameter
from specmodel.validation.checks.effects_recorder import iter_formulas, record_effects


class ModifierUse(NamedTuple):
    """A modifier and its location in a spec."""

    channel: str
    sample: str
    key: str
    modifier: Any

    @property
    def parameter(self) -> str | None:
        """The name of its parameter or per-bin set; None if its type has neither."""
        if isinstance(self.modifier, ParameterModifier):
            return self.modifier.parameter or self.key
        return None


def iterate_modifiers(spec: Spec) -> Iterator[ModifierUse]:
    for channel_name, channel in spec.channels.items():
        for sample_name, sample in channel.samples.items():
            for key, modifier in sample.modifiers.items():
                yield ModifierUse(channel_name, sample_name, key, modifier)


def get_all_parameters(spec: Spec) -> dict[str, Parameter]:
    """Return the declared parameters and those of per-bin modifiers."""
    return {**spec.parameters, **build_bin_parameters(spec).parameters}


def get_bin_set_names(spec: Spec) -> set[str]:
    return {name for _, name in build_bin_parameters(spec).components}


def expand_definitions(spec: Spec, names: Iterable[str]) -> set[str]:
    """Return `names` with every name that their definitions use, transitively."""
    expanded, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in expanded:
            expanded.add(name)
            if name in spec.definitions:
                pending += parse_formula(spec.definitions[name]).names
    return expanded


def find_formula_dependencies(spec: Spec, value: Any) -> set[str]:
    """Return the names that the formulas anywhere in `value` depend on."""
    formulas = (formula for _, formula in iter_formulas(value, ()))
    return expand_definitions(
        spec, (name for formula in formulas for name in parse_formula(formula).names)
    )


def find_modifier_parameters(spec: Spec, use: ModifierUse) -> set[str]:
    """Return the parameters that the effect of one modifier depends on."""
    if use.parameter is None:
        return find_formula_dependencies(spec, use.modifier) - spec.definitions.keys()
    if isinstance(use.modifier, PerBinModifier):
        return set(build_bin_parameters(spec).components[use.channel, use.parameter])
    return {use.parameter}


def find_sample_dependencies(spec: Spec, channel_name: str, sample_name: str) -> set[str]:
    """Return the parameters and definitions that a sample's yields and density depend on."""
    channel = spec.channels[channel_name]
    effects, components = (
        record_effects(channel.samples[sample_name]),
        build_bin_parameters(spec).components,
    )
    names = effects.varied_parameters.union(
        *(components[channel_name, set_name] for _, set_name in effects.bin_sets),
        *(parse_formula(formula).names for _, formula in effects.formulas),
    )
    return expand_definitions(spec, names - channel.observables.keys())


def find_channel_dependencies(spec: Spec, channel_name: str) -> set[str]:
    samples = spec.channels[channel_name].samples
    return set().union(*(find_sample_dependencies(spec, channel_name, name) for name in samples))


def find_measurement_dependencies(spec: Spec) -> dict[str, set[str]]:
    """Return the parameters and definitions of each auxiliary measurement."""
    return {
        name: find_formula_dependencies(spec, measurement)
        for name, measurement in spec.auxiliary.items()
    }


def find_connected_names(names: set[str], groups: Iterable[set[str]]) -> set[str]:
    """Return the union of `names` and the `groups` that a chain of shared names links to them."""
    connected, remaining = set(names), list(groups)
    while linked := [group for group in remaining if not group.isdisjoint(connected)]:
        remaining = [group for group in remaining if group.isdisjoint(connected)]
        connected.update(*linked)
    return connected
