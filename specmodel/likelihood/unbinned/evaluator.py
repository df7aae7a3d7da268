"""Evaluates and integrates the programs of a channel's event tape."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.kernels.unbinned.extended_likelihood import (
    evaluate_at_points,
    refine_boxes,
    set_inputs,
)
from specmodel.likelihood.unbinned.boxes import (
    allocate_partition,
    build_rule_array,
    create_initial_boxes,
)
from specmodel.likelihood.unbinned.model import CompiledComponent, DensityModel, ScratchLease


class BoxPartition(NamedTuple):
    """The boxes that adaptive integration of a density produced."""

    axes: tuple[int, ...]
    ends: Floats  # (box, axis, lower and upper end)
    boxes: Any  # a `Box` record for each
    is_resolved: bool
    min_value: float  # of the values seen; minus infinity if one was undefined
    min_box_index: int

    def compute_points(self) -> tuple[Floats, Floats]:
        """The rule's points in every box, as (axis, point), and their weights."""
        rule, low = build_rule_array(len(self.axes)), self.ends[:, :, :1]
        points = low + (self.ends[:, :, 1:] - low) * rule[1 : 1 + len(self.axes)]
        weights = np.outer(self.boxes["volume"], rule[0])
        return points.transpose(1, 0, 2).reshape(len(self.axes), -1), weights.ravel()


class DensityEvaluator:
    """A `DensityModel` at fixed `inputs`, accessed by tape node and program. Not thread-safe."""

    def __init__(self, model: DensityModel, inputs: Floats, end_node: int | None = None) -> None:
        """With `end_node`, only the nodes before it can be used, which can save integrals."""
        if inputs.shape != (model.tape.input_count,):
            raise ValueError(f"the inputs do not fit channel {model.channel!r}")
        self.model, self.observables = model, model.observables
        self.inputs = inputs.copy()
        self.yields = dict(zip(model.samples, self.inputs.tolist(), strict=False))
        self._lease = ScratchLease(model)
        self.scratch = self._lease.scratch
        set_inputs(self.scratch, self.inputs, end_node or model.tape.node_count)

    def get_scalar(self, node: int) -> float:
        return self.scratch.work.bounds.item(2 * node)

    def evaluate_program(self, program: int, points: Floats) -> Floats:
        """`points` are (observable, point)."""
        if points.shape[:-1] != (len(self.model.axes),):
            raise ValueError(f"the points do not fit channel {self.model.channel!r}")
        values, points = np.empty(points.shape[1]), np.ascontiguousarray(points, float)
        evaluate_at_points(self.scratch, program, points, len(values), values)
        return values

    def partition_range(
        self, program: int, axes: tuple[int, ...], cuts: Mapping[int, Floats] | None = None
    ) -> BoxPartition:
        discontinuities = self.model.discontinuities
        merged_cuts = {
            axis: np.append(discontinuities.get(axis, []), positions)
            for axis, positions in (cuts or {}).items()
        }
        initial_boxes = create_initial_boxes(axes, self.model.ranges, discontinuities | merged_cuts)
        partition = allocate_partition(len(initial_boxes), len(axes))
        partition.box_limits[: initial_boxes.size] = initial_boxes.ravel()
        refine_boxes(self.scratch, program, partition)
        ends, boxes = (
            partition.box_limits.reshape(-1, len(axes), 2)[: partition.box_count],
            partition.boxes[: partition.box_count],
        )
        return BoxPartition(
            axes,
            ends,
            boxes,
            bool(partition.is_resolved),
            partition.min_value,
            partition.min_value_box,
        )

    def project_component(self, component: CompiledComponent, axis: int, edges: Floats) -> Floats:
        if component.weights:
            pairs = zip(component.weights, component.children, strict=True)
            return np.sum(
                [
                    self.get_scalar(w) * self.project_component(child, axis, edges)
                    for w, child in pairs
                ],
                0,
            )
        if component.children:
            return self.project_component(
                next(factor for factor in component.children if axis in factor.axes), axis, edges
            )
        partition = self.partition_range(component.program, component.axes, {axis: edges})
        bins = np.searchsorted(
            edges, partition.ends[:, component.axes.index(axis), 0], side="right"
        )
        return np.bincount(bins, partition.boxes["integral"], len(edges) + 1)[1:-1].astype(float)
