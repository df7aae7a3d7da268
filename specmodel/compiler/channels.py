"""Lowers binned channels and their samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from specmodel.compiler.builder import ModelBuilder
from specmodel.compiler.samples import SampleBuilder
from specmodel.compiler.tape import Product, TapeBuilder
from specmodel.compiler.templates import Range, lower_joint_effects
from specmodel.kernels.model import layout
from specmodel.likelihood.structure import ChannelInfo
from specmodel.likelihood.terms import Term
from specmodel.spec.base import as_tuple
from specmodel.spec.channels import Channel, Sample
from specmodel.spec.events import Events

BinNames = Mapping[str, list[str]]


def lower_sample(
    tape: TapeBuilder, sample: Sample, bin_names: BinNames, yields: Sequence[Product] = ()
) -> SampleBuilder:
    """Apply the sample's modifiers. `yields`, if given, replace `sample.yields`."""
    declared_yields: tuple[Any, ...] = () if yields else as_tuple(sample.yields)
    lowered = SampleBuilder(
        tape, yields or [tape.lower_formula(formula) for formula in declared_yields], bin_names
    )
    if sample.floor is not None:
        lowered.floor = sample.floor
    for name in sorted(sample.modifiers):
        sample.modifiers[name].apply(name, lowered)
    return lowered


def lower_binned_channel(
    builder: ModelBuilder,
    channel: Channel,
    bin_names: BinNames,
    ranges: Sequence[Range],
    lowered: Mapping[str, SampleBuilder] | None = None,
) -> ChannelInfo:
    """Add the block of `channel`. `lowered` holds the samples that are already lowered."""
    bin_count, first_cell = channel.bin_count, builder.cell_count
    samples = {
        name: (lowered or {}).get(name) or lower_sample(builder.tape, sample, bin_names)
        for name, sample in sorted(channel.samples.items())
    }
    lower_joint_effects(builder.tape, samples, ranges)
    data = channel.counts or (math.nan,) * bin_count
    return ChannelInfo(
        rows=builder.add_block(
            layout.POISSON, [Term.COUNT] * bin_count, data, list(samples.values())
        ),
        cells={
            name: slice(first_cell + index * bin_count, first_cell + (index + 1) * bin_count)
            for index, name in enumerate(samples)
        },
        is_blind=math.isnan(data[0]),
        edges=channel.edges,
        labels=channel.labels,
        axis=channel.axis,
    )


def iter_out_of_range_warnings(channels: Mapping[str, Channel]) -> Iterator[str]:
    """Yield a warning for each channel that has events outside its observables' ranges."""
    for name, channel in sorted(channels.items()):
        if channel.blind or not isinstance(events := channel.observed, Events):
            continue
        if outside_count := events.event_count - int(
            events.compute_range_mask(channel.observables).sum()
        ):
            yield (
                f"Channel {name!r}: {outside_count} of {events.event_count} events lie outside "
                f"the range of {' or '.join(sorted(channel.observables))}, and are left out."
            )
