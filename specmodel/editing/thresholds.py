"""The sizes of systematics and samples, for pruning below a threshold."""

import math
from collections.abc import Iterable
from typing import Any

from specmodel.editing.references import ModifierUse, find_sample_dependencies
from specmodel.spec.base import as_tuple
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.factors import NormFactor
from specmodel.spec.modifiers.per_bin import BinErrors
from specmodel.spec.modifiers.templates import LogShape, Quadrature
from specmodel.spec.modifiers.variations import HistoSys, NormSys
lazy from specmodel.compiler.compile import compile


def compute_relative_effect(spec: Spec, use: ModifierUse) -> float:
    """Return the largest relative change of a bin at one sigma.

    It is infinite for a modifier that is not a constrained variation or factor.
    """
    modifier, name = use.modifier, use.parameter or ""
    if isinstance(modifier, BinErrors):
        per_bin = build_bin_parameters(spec)
        factors = [per_bin.parameters[key] for key in per_bin.components[use.channel, name]]
        constraints = [factor.measurement for factor in factors if not factor.fixed]
        return _find_largest_ratio((item.width, item.center) for item in constraints if item)
    if not isinstance(modifier, NormFactor | NormSys | HistoSys | LogShape) or name in spec.poi:
        return math.inf
    parameter = spec.parameters.get(name)
    if parameter is None or parameter.measurement is None:
        return math.inf
    if isinstance(modifier, NormFactor):
        nominal_factor = parameter.start if parameter.fixed else parameter.measurement.center
        return _find_largest_ratio([(parameter.measurement.width, nominal_factor)])
    varied = (*as_tuple(modifier.hi), *as_tuple(modifier.lo))
    nominal: Any = [1.0] * len(varied)
    if isinstance(modifier, HistoSys):
        nominal = as_tuple(spec.channels[use.channel].samples[use.sample].yields) * 2
    changes = ((value - base, base) for value, base in zip(varied, nominal, strict=True))
    return parameter.measurement.width * _find_largest_ratio(changes)


def _find_largest_ratio(pairs: Iterable[tuple[float, float]]) -> float:
    ratios = (abs(change / base) if base else math.inf for change, base in pairs if change)
    return max(ratios, default=0.0)


def find_small_samples(spec: Spec, fraction: float) -> set[tuple[str, str]]:
    """Return the (channel, sample) pairs that start below `fraction` of every bin.

    Samples with a density, with `quadrature` errors or with a free parameter are never small.
    """
    likelihood = compile(spec)
    free_names = {
        name
        for name, is_fixed in zip(likelihood.names, likelihood.fixed, strict=True)
        if not is_fixed
        and (likelihood.structure.parameters[name].width is None or name in spec.poi)
    }
    small_samples = set()
    for channel_name, sample_yields in likelihood.expected().items():
        total: Any = sum(sample_yields.values())
        for sample_name, yields in sample_yields.items():
            sample = spec.channels[channel_name].samples[sample_name]
            if (
                sample.density is None
                and not any(isinstance(item, Quadrature) for item in sample.modifiers.values())
                and free_names.isdisjoint(find_sample_dependencies(spec, channel_name, sample_name))
                and (abs(yields) <= fraction * abs(total)).all()
            ):
                small_samples.add((channel_name, sample_name))
    return small_samples
