"""The parameters that per-bin modifiers define, with their constraints."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from specmodel.spec.base import as_tuple, memoize_on_node
from specmodel.spec.channels import Sample
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.per_bin import PerBinModifier, ShapeFactor, ShapeSys, StatError
from specmodel.spec.parameters import Constraint, NormalConstraint, Parameter, PoissonConstraint

MIN_BIN_FACTOR = 1e-10


@dataclass(frozen=True)
class BinParameters:
    """`parameters` holds each NAME[i]; `components` lists them for each (channel, NAME)."""

    parameters: dict[str, Parameter] = field(default_factory=dict)
    components: dict[tuple[str, str], list[str]] = field(default_factory=dict)


@memoize_on_node
def build_bin_parameters(spec: Spec) -> BinParameters:
    """Indices of a constrained set continue across the channels that use it, in name order."""
    result = BinParameters()
    next_index: dict[str, int] = defaultdict(int)
    for channel_name, channel in sorted(spec.channels.items()):
        uses_by_name: dict[str, list[tuple[Sample, PerBinModifier]]] = defaultdict(list)
        for _, sample in sorted(channel.samples.items()):
            for key, modifier in sample.modifiers.items():
                if type(modifier) in (ShapeFactor, ShapeSys, StatError):
                    uses_by_name[modifier.parameter or key].append((sample, modifier))  # type: ignore
        for name, uses in uses_by_name.items():
            constrained = [(s, m) for s, m in uses if isinstance(m, ShapeSys | StatError)]
            names = [f"{name}[{next_index[name] + i}]" for i in range(channel.bin_count)]
            if constrained:
                next_index[name] += channel.bin_count
                defaults = _create_constrained_factors(constrained)
            else:
                defaults = [Parameter(value=1.0, min=0.0)] * channel.bin_count
            result.components[channel_name, name] = names
            for component, default in zip(names, defaults, strict=True):
                result.parameters[component] = _apply_overrides(
                    default, spec.parameters.get(component)
                )
    return result


def _create_constrained_factors(uses: list[tuple[Sample, ShapeSys | StatError]]) -> list[Parameter]:
    constraint_type = uses[0][1].constraint
    yields = zip(*(as_tuple(sample.yields) for sample, _ in uses), strict=True)
    errors = zip(*(as_tuple(modifier.errors) for _, modifier in uses), strict=True)
    factors = []
    for bin_yields, bin_errors in zip(yields, errors, strict=True):
        total = sum(map(float, bin_yields))
        relative_error = math.hypot(*bin_errors) / total if total > 0 else 0.0
        # If the yield or the error is zero, the factor is fixed at 1.
        is_fixed = not 1e-100 < relative_error < 1e100
        constraint = _create_constraint(constraint_type, 1.0 if is_fixed else relative_error)
        factors.append(
            Parameter(value=1.0, min=MIN_BIN_FACTOR, fixed=is_fixed, constraint=constraint)
        )
    return factors


def _create_constraint(constraint_type: str, relative_error: float) -> Constraint:
    if constraint_type == "normal":
        return NormalConstraint(type="normal", observed=1.0, sigma=relative_error)
    count = relative_error**-2
    return PoissonConstraint(type="poisson", observed=count, scale=count)


def _apply_overrides(default: Parameter, entry: Parameter | None) -> Parameter:
    """Return `default` with the fields that the spec's `entry` sets explicitly."""
    if entry is None:
        return default
    overrides = {key: value for key, value in entry if value is not None}
    overrides["fixed"] = entry.fixed or (default.fixed and entry.constraint is None)
    return default.model_copy(update=overrides)
