"""The state that the checks share: each sample's effects, the names in use, the start values."""

import graphlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from specmodel._utils.findings import JsonPath
from specmodel.expressions import parse_formula
from specmodel.spec.base import as_tuple
from specmodel.spec.bin_parameters import BinParameters, build_bin_parameters
from specmodel.spec.channels import Channel, Sample
from specmodel.spec.model import Spec
from specmodel.spec.parameters import Parameter
from specmodel.validation.checks.effects_recorder import (
    EffectsRecorder,
    Expression,
    iter_formulas,
    record_effects,
)


class SampleSite(NamedTuple):
    """A sample in its channel."""

    channel: str
    path: JsonPath
    sample: Sample
    effects: EffectsRecorder


class BinSetUse(NamedTuple):
    """A modifier that uses a set of per-bin parameters."""

    site: SampleSite
    path: JsonPath
    modifier: Any


class ValidationContext:
    def __init__(self, spec: Spec, repaired_paths: Set[JsonPath] = frozenset()) -> None:
        self.spec = spec
        #: Names of entries that error recovery removed. Their absence is not reported.
        self.repaired_names = {path[-1] for path in repaired_paths if len(path) in (2, 4, 6)}
        #: The channels, samples, parameters and other entries that contain an error.
        self.invalid_parts: set[JsonPath] = set()
        self.mark_invalid(repaired_paths)
        self.has_repairs = bool(repaired_paths)
        self.channels: dict[str, Channel] = dict(spec.channels)
        self.sites = {
            name: [
                SampleSite(name, ("channels", name, "samples", key), sample, record_effects(sample))
                for key, sample in channel.samples.items()
            ]
            for name, channel in self.channels.items()
        }
        self.all_sites = [site for sites in self.sites.values() for site in sites]
        self.bin_counts = {
            name: _infer_bin_count(channel) for name, channel in self.channels.items()
        }
        self.bin_set_uses: dict[str, list[BinSetUse]] = defaultdict(list)
        for site in self.all_sites:
            for key, name in site.effects.bin_sets:
                path = (*site.path, "modifiers", key)
                self.bin_set_uses[name].append(BinSetUse(site, path, site.sample.modifiers[key]))

    @cached_property
    def components(self) -> dict[tuple[str, str], list[str]] | None:
        """The per-bin parameters of each (channel, set); None if errors make them unknown."""
        return self._per_bin.components if self._per_bin else None

    @cached_property
    def per_bin_names(self) -> Set[str]:
        return self._per_bin.parameters.keys() if self._per_bin else set()

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The declared parameters, and those that per-bin modifiers define."""
        return {**self.spec.parameters, **(self._per_bin.parameters if self._per_bin else {})}

    @cached_property
    def _per_bin(self) -> BinParameters | None:
        for site, _, modifier in chain.from_iterable(self.bin_set_uses.values()):
            if hasattr(modifier, "errors"):
                lengths = {site.sample.bin_count, len(as_tuple(modifier.errors))}
                if site.effects.has_formula_yields or lengths != {
                    self.channels[site.channel].bin_count
                }:
                    return None
        return build_bin_parameters(self.spec)

    def is_hidden_by_error(self, name: str) -> bool:
        """Whether `name` may be missing because of an error that is reported elsewhere."""
        set_name = name.rpartition("[")[0]
        return bool({name, set_name} & self.repaired_names) or (
            self.components is None and set_name in self.bin_set_uses
        )

    @cached_property
    def formulas(self) -> list[tuple[JsonPath, str]]:
        """Every formula of the likelihood, with its path."""
        return [
            *iter_formulas(self.spec.definitions, ("definitions",)),
            *(
                (site.path + path, formula)
                for site in self.all_sites
                for path, formula in site.effects.formulas
            ),
            *iter_formulas(self.spec.auxiliary, ("auxiliary",)),
        ]

    def sort_definitions(self) -> list[str]:
        """The names of the definitions in dependency order. Raises graphlib.CycleError."""
        definitions = self.spec.definitions
        dependencies = {
            name: [
                dependency
                for dependency in parse_formula(formula).names
                if dependency in definitions
            ]
            for name, formula in definitions.items()
        }
        return list(graphlib.TopologicalSorter(dependencies).static_order())

    @cached_property
    def start_values(self) -> dict[str, float]:
        """The start values of the parameters, then of the definitions that can be evaluated."""
        starts = ((name, parameter.start) for name, parameter in self.parameters.items())
        values = {name: start for name, start in starts if math.isfinite(start)}
        with suppress(graphlib.CycleError):
            for name in self.sort_definitions():
                formula = parse_formula(self.spec.definitions[name])
                if name not in values and all(dependency in values for dependency in formula.names):
                    values[name] = formula.evaluate(values)
        return values

    def mark_invalid(self, paths: Iterable[Any]) -> None:
        self.invalid_parts |= {path[:depth] for path in paths for depth in (2, 4)}

    def is_evaluable(self, *part: str) -> bool:
        """Whether the channel or auxiliary measurement has no errors, and all its start values."""
        sites = self.sites.get(part[1], []) if part[0] == "channels" else []
        if self.invalid_parts & {(), part} or (sites and self.components is None):
            return False
        used_names = self._names_by_part[part].union(
            *(site.effects.varied_parameters for site in sites)
        )
        return used_names <= self.start_values.keys()

    @cached_property
    def _names_by_part(self) -> dict[JsonPath, set[str]]:
        used_names: dict[JsonPath, set[str]] = defaultdict(set)
        for path, formula in self.formulas:
            used_names[path[:2]].update(self.list_formula_names(path, formula))
        return used_names

    def list_formula_names(self, path: JsonPath, formula: str) -> list[str]:
        """The names in `formula`, excluding the channel's observables if it is in a density."""
        observables = self.channels[str(path[1])].observables if path[4:5] == ("density",) else ()
        return [name for name in parse_formula(formula).names if name not in observables]

    def evaluate_at_start(self, value: Expression) -> float:
        return parse_formula(value).evaluate(self.start_values) if isinstance(value, str) else value


def _infer_bin_count(channel: Channel) -> int:
    """The most common list length in `channel`, so that only deviating lists are reported."""
    if channel.observables:
        return channel.bin_count
    lengths = [sample.bin_count for sample in channel.samples.values()]
    if channel.observed is not None:
        lengths.append(len(as_tuple(channel.observed)))
    return Counter(lengths).most_common(1)[0][0]
