"""Replacement of systematics by their effect at the nominal values of their parameters."""

from collections.abc import Callable, Sequence
from typing import Any

from specmodel.editing.nominal_values import NominalValues
from specmodel.editing.references import (
    ModifierUse,
    find_formula_dependencies,
    find_modifier_parameters,
)
from specmodel.editing.removal import remove_samples, replace_channels
from specmodel.formats.export import make_unique_name
from specmodel.spec.base import as_tuple
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.channels import Channel
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.factors import FormulaFactor, NormFactor
from specmodel.spec.modifiers.per_bin import PerBinModifier
from specmodel.spec.modifiers.templates import LogShape, Quadrature
from specmodel.spec.modifiers.variations import HistoSys, NormSys
from specmodel.spec.parameters import Parameter


def freeze_systematics(
    spec: Spec, parameter_names: set[str], is_selected: Callable[[ModifierUse], bool]
) -> Spec:
    """Fix `parameter_names` everywhere, and the selected modifiers alone, at nominal values.

    A modifier that then has no effect is removed, as is a parameter that nothing uses.
    """
    freezer = _Freezer(spec, parameter_names, is_selected)
    channels = {name: freezer.freeze_channel(name) for name in spec.channels}
    fixed = spec.model_copy(update={"parameters": freezer.parameters})
    return replace_channels(fixed, channels, parameter_names)


class _Freezer:
    def __init__(
        self, spec: Spec, parameter_names: set[str], is_selected: Callable[[ModifierUse], bool]
    ) -> None:
        self.spec, self.parameter_names, self.is_selected = spec, parameter_names, is_selected
        self.nominal = NominalValues(spec)
        self.parameters = dict(spec.parameters)
        for name in sorted(parameter_names):
            entry = spec.parameters.get(name, Parameter())
            update = {"value": self.nominal[name], "fixed": True}
            self.parameters[name] = entry.model_copy(update=update)
        self.fixed_copies: dict[str, str] = {}

    def freeze_channel(self, channel_name: str) -> Channel:
        channel = self.spec.channels[channel_name]
        samples, empty_samples = {}, set()
        for sample_name, sample in channel.samples.items():
            modifiers, yields = {}, sample.yields
            for key, modifier in sample.modifiers.items():
                use = ModifierUse(channel_name, sample_name, key, modifier)
                if isinstance(modifier, Quadrature):
                    # The yields of such a sample are the pulls that multiply its errors.
                    pulls = find_formula_dependencies(self.spec, yields) - {*self.spec.definitions}
                    if self.should_freeze(use, pulls):
                        yields = self.evaluate_bins(yields)
                        empty_samples |= set() if any(yields) else {sample_name}
                elif self.should_freeze(use, find_modifier_parameters(self.spec, use)):
                    modifier = self.freeze_modifier(use)
                if modifier is not None:
                    modifiers[key] = modifier
            update = {"modifiers": modifiers, "yields": yields}
            samples[sample_name] = sample.model_copy(update=update)
        return remove_samples(channel.model_copy(update={"samples": samples}), empty_samples)

    def evaluate_bins(self, formulas: Any) -> tuple[float, ...]:
        return tuple(map(self.nominal.evaluate_formula, as_tuple(formulas)))

    def should_freeze(self, use: ModifierUse, dependencies: set[str]) -> bool:
        is_constant = bool(dependencies) and dependencies <= self.parameter_names
        return is_constant or self.is_selected(use)

    def freeze_modifier(self, use: ModifierUse) -> Any:
        """Return a constant modifier with the nominal effect, or None if it has no effect."""
        modifier, name = use.modifier, use.parameter
        if isinstance(modifier, FormulaFactor):
            return _create_constant_factor(self.evaluate_bins(modifier.formula))
        if name is None:
            return None
        if isinstance(modifier, NormFactor):
            return _create_constant_factor([self.nominal[name]])
        if isinstance(modifier, PerBinModifier):
            components = build_bin_parameters(self.spec).components[use.channel, name]
            return _create_constant_factor([self.nominal[component] for component in components])
        if isinstance(modifier, NormSys | HistoSys | LogShape) and self.nominal[name] == 0:
            return None
        # The modifier stays, since its nominal effect depends on its interpolation.
        if self.parameters[name].fixed:
            return modifier
        return modifier.model_copy(update={"parameter": self.declare_fixed_copy(name)})

    def declare_fixed_copy(self, name: str) -> str:
        """Return the name of a fixed copy of a parameter that other modifiers may still vary."""
        if name not in self.fixed_copies:
            copy_name = self.fixed_copies[name] = make_unique_name(
                f"{name} (fixed)", self.parameters
            )
            self.parameters[copy_name] = Parameter(value=self.nominal[name], fixed=True)
        return self.fixed_copies[name]


def _create_constant_factor(factors: Sequence[float]) -> FormulaFactor | None:
    if all(factor == 1 for factor in factors):
        return None
    return FormulaFactor(type="formula", formula=tuple(factors) if factors[1:] else factors[0])
