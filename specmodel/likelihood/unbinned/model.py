"""The compiled densities of one channel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.kernels.runtime.native import Table, get_dtype
from specmodel.kernels.unbinned.event_tape import (
    LANE_COUNT,
    MINUS_ONE,
    ONE,
    EventTape,
    EventWorkspace,
)
from specmodel.kernels.unbinned.extended_likelihood import (
    EventContext,
    IntegrationStatus,
    evaluate_extended_likelihood,
)
from specmodel.likelihood.unbinned.boxes import allocate_partition
from specmodel.spec.densities.base import Curve
from specmodel.spec.events import Observable

_load_hook_address = cache(evaluate_extended_likelihood.load)


class CompiledComponent(NamedTuple):
    """A `DensityComponent` on the tape. Its arguments and weights are nodes."""

    program: int
    axes: tuple[int, ...]
    curve: Curve | None
    arguments: Mapping[str, int]
    children: tuple[CompiledComponent, ...]
    weights: tuple[int, ...]


class SampleDensity(NamedTuple):
    component: CompiledComponent
    signs: list[int]  # see `ComponentBuilder`
    integrals: list[int]  # their programs


@dataclass(eq=False, repr=False, kw_only=True)
class DensityModel:
    """Its inputs are the samples' yields, then the values of `formulas`."""

    channel: str
    observables: dict[str, Observable]  # sorted by name
    ranges: list[tuple[float, float]]  # by axis
    discontinuities: dict[int, Floats]  # by axis
    formulas: list[str]
    axes: tuple[int, ...]
    intensity: int  # the program of the sum of yield times density
    unweighted_sum: int  # the program of the sum of the densities
    samples: dict[str, SampleDensity]
    #: By the node of each integral, the node of its shape's log scale.
    log_scales: dict[int, int]
    tape: EventTape
    idle: list[EventContext] = field(default_factory=list)
    envelopes: dict[Any, Any] = field(default_factory=dict)  # for toys, at the last inputs

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"idle": [], "envelopes": {}}

    @cached_property
    def has_signed_shapes(self) -> bool:
        """Whether a sample's own density may be negative for some inputs."""
        return any(sample.integrals or sample.signs for sample in self.samples.values())

    @cached_property
    def per_event_signs(self) -> frozenset[int]:
        """The nodes of `tape.signs` that depend on an observable."""
        scalars = self.tape.order[: self.tape.scalar_count]
        return frozenset(self.tape.signs.tolist()).difference(scalars.tolist())

    def allocate_scratch(self) -> EventContext:
        tape, programs = self.tape, np.asarray(self.tape.programs)
        store = np.zeros((tape.slot_count, LANE_COUNT))
        store[ONE], store[MINUS_ONE] = 1.0, -1.0
        work = EventWorkspace(
            tape=tape,
            slot_values=store,
            adjoint=np.zeros(tape.node_count * LANE_COUNT),
            weight=np.zeros(LANE_COUNT),
            product=np.zeros(LANE_COUNT),
            bounds=np.zeros(2 * tape.node_count),
        )
        max_axis_count = programs["axis_count"][programs["initial_box_count"] > 0].max(initial=0)
        return EventContext(
            work=work,
            partition=allocate_partition(programs["initial_box_count"].max(), max_axis_count),
            statuses=np.zeros(len(programs), get_dtype(Table[IntegrationStatus])),  # type: ignore[arg-type]
            ratios=np.zeros((1 + tape.input_count) * LANE_COUNT),
            event_count=-1,
            events=np.zeros(0),
            is_weighted=0,
            weights=np.zeros(0),
            unit=1.0,
        )


class ScratchLease:
    """A `Hook` that reserves scratch space for one thread and releases it on deletion."""

    def __init__(self, model: DensityModel) -> None:
        self._idle = model.idle
        try:
            self.scratch = self._idle.pop()
        except IndexError:
            self.scratch = model.allocate_scratch()
        self.address, self.context = _load_hook_address(), self.scratch.address

    def __del__(self) -> None:
        self._idle.append(self.scratch)
