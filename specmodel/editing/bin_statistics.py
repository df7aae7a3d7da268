"""Detection of the parameters that describe the finite size of a model's own simulation.

Their names derive from a channel's name, so two inputs often use the same ones, although the
simulations are independent.
"""

import re
from collections import defaultdict
from collections.abc import Collection

from specmodel.editing.references import iterate_modifiers
from specmodel.spec.bin_parameters import build_bin_parameters
from specmodel.spec.model import Spec
from specmodel.spec.modifiers.per_bin import BinErrors, ShapeFactor

#: The group of a datacard's bin parameters. Conversion to another format drops it.
_DATACARD_GROUP = "autoMCStats"
#: The names that Combine and ROOT's HistFactory generate, after any prefix.
_GENERATED_NAME = re.compile(r"prop_bin.+_bin\d+|gamma_stat_.+_bin_\d+")
_STATISTICS_SET_NAME = re.compile(r"stat|gamma", re.IGNORECASE)


def find_bin_statistics(spec: Spec, repeated_channels: Collection[str]) -> set[str]:
    """Return the names of the parameters and per-bin sets for simulation statistics.

    HS3 and HistFactory JSON sometimes hold a `staterror` as a `shapefactor` with explicit
    constraints. It counts as one if it acts in one channel, and either its name says so or that
    channel is among the `repeated_channels`, whose names occur in other inputs.
    """
    per_bin = build_bin_parameters(spec)
    names = {
        name
        for name, parameter in spec.parameters.items()
        if name not in per_bin.parameters
        and (parameter.group == _DATACARD_GROUP or _GENERATED_NAME.search(name))
    }
    shapefactor_channels = defaultdict(set)
    for use in iterate_modifiers(spec):
        if use.parameter and isinstance(use.modifier, BinErrors):
            names.add(use.parameter)
        elif use.parameter and isinstance(use.modifier, ShapeFactor):
            shapefactor_channels[use.parameter].add(use.channel)
    for name, channels in shapefactor_channels.items():
        # HistFactory JSON holds the Poisson constraints of a shared set as a channel of counts.
        if any(channel.endswith(f"{name}_constraint") for channel in channels):
            names.add(name)
        elif len(channels) == 1:
            (channel,) = channels
            factors = [per_bin.parameters[key] for key in per_bin.components[channel, name]]
            is_named = channel in repeated_channels or _STATISTICS_SET_NAME.search(name)
            if is_named and any(factor.constraint for factor in factors):
                names.add(name)
    return names - set(spec.poi)
