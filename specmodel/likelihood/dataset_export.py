"""Conversion of the kernels' `TermData` to values by name."""

from typing import Any

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.likelihood.dataset import Dataset, EventColumns
from specmodel.likelihood.dataset_axes import export_axes
from specmodel.likelihood.structure import ChannelInfo, Structure
from specmodel.likelihood.terms import Term, TermData


def export_dataset(structure: Structure, data: TermData) -> Dataset:
    """Return copies of the values in `data`, omitting the channels that have none."""
    table = structure.constraint_table
    measured = data.values[table.terms] * table.units
    return Dataset(
        channels={
            name: export_channel(channel, data)
            for name, channel in structure.channels.items()
            if channel.has_data(data)
        },
        auxiliary=export_auxiliary(structure, data.values),
        constraints=dict(zip(table.names, measured.tolist(), strict=True)),
        constraint_scales=dict(structure.constraint_scales),
        spreads=_export_spreads(structure, data.values),
        functions=export_functions(data),
        axes=export_axes(structure, data),
    )


def export_channel(channel: ChannelInfo, data: TermData) -> Any:
    """Return a copy of the channel's counts, or of its events as `EventColumns`."""
    if channel.external is None:
        return data.values[channel.rows].copy()
    events = data.external[channel.external]
    return EventColumns(
        {name: column.copy() for name, column in events.columns.items()},
        None if events.weights is None else events.weights.copy(),
        has_data=events.points is not None,
    )


def export_functions(data: TermData) -> dict[str, Any]:
    return {term.name: term.data for term in data.functions if term.data is not None}


def export_auxiliary(structure: Structure, values: Floats) -> dict[str, Floats]:
    return {
        name: measurement.read(values, structure.kinds)
        for name, measurement in structure.auxiliary.items()
    }


def _export_spreads(structure: Structure, values: Floats) -> dict[str, float]:
    spreads = {}
    for name, measurement in structure.auxiliary.items():
        kind = structure.kinds[term := measurement.terms.start]
        if kind in (Term.MEAN, Term.LOG_MEAN) and values[term + 1]:
            # The spread of a logarithm is relative; a data set holds it in the measured units.
            unit = np.exp(values[term]) if kind == Term.LOG_MEAN else 1.0
            spreads[name] = float(values[term + 1] * unit)
    return spreads
